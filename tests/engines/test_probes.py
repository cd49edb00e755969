import asyncio

import httpx
import pytest
import respx

from proxy.core.dialects.vocabulary import vocabulary
from proxy.engines.detect import Detector
from proxy.engines.probes import FRESH_FOR, RETRY_AFTER, Probes
from proxy.errors import RefusalError
from proxy.upstream.http import Upstream


class Clocked:
    def __init__(self, *answers):
        self.now, self.answers = 0.0, list(answers)
        self.probes = Probes(lambda: self.now)

    async def get(self):
        return await self.probes.get("key", self._probe, "default")

    async def _probe(self):
        await asyncio.sleep(0)
        if isinstance(answer := self.answers.pop(0), int):
            raise RefusalError(answer, "no")
        return answer


async def test_a_failed_probe_is_tried_again_after_a_while():
    cache = Clocked(500, "learnt")
    assert [await cache.get(), await cache.get()] == ["default", "default"]
    cache.now += RETRY_AFTER
    assert await cache.get() == "learnt"


async def test_an_answer_outlives_a_failed_check_of_it():
    cache = Clocked("learnt", 500)
    await cache.get()
    cache.now += FRESH_FOR
    assert (await cache.get(), cache.answers) == ("learnt", [])


async def test_a_wrong_key_does_not_delay_the_next_clients_probe():
    cache = Clocked(401, "learnt")
    assert [await cache.get(), await cache.get()] == ["default", "learnt"]


async def test_requests_that_come_together_share_one_probe():
    cache = Clocked("learnt")
    assert await asyncio.gather(*(cache.get() for _ in range(20))) == ["learnt"] * 20


@pytest.mark.parametrize(
    ("models", "headers", "name"),
    [
        ({"data": [{"owned_by": "someone"}]}, {"server": "llama.cpp"}, "llamacpp"),
        ({"data": [{"owned_by": "sglang"}]}, {}, "sglang"),
        ({"data": None}, {}, "ollama"),
        ({"data": ["nonsense"]}, {}, "ollama"),
    ],
)
async def test_detection_under_a_path_prefix(models, headers, name):
    router = respx.Router(assert_all_called=False)
    router.get("http://127.0.0.1:1/llm/v1/models").respond(json=models, headers=headers)
    router.get("http://127.0.0.1:1/llm/api/version").respond(json={"version": "1"})
    upstream = Upstream("http://127.0.0.1:1/llm", transport=httpx.MockTransport(router.async_handler))
    assert (await Detector(vocabulary()).engine(upstream.link())).name == name
