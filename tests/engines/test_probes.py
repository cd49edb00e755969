import asyncio

import httpx
import pytest
import respx

from proxy.core.dialects.vocabulary import vocabulary
from proxy.engines.backend import Backend, Overrides
from proxy.engines.probes import FRESH_FOR, RETRY_AFTER, Facts, Probes
from proxy.errors import ProxyError, RefusalError
from proxy.upstream.http import Upstream


class Clocked:
    """A fact whose probes give these answers in turn: a status to refuse with, an event to wait for, or a value."""

    def __init__(self, *answers):
        self.now, self.answers = 0.0, list(answers)
        self.probes = Probes(lambda: self.now)

    async def get(self, key="key", credentials=b"a", recheck=False, **options):
        link = Upstream("http://127.0.0.1:1").link([(b"authorization", credentials)])
        try:
            return await Facts(self.probes, link, recheck=recheck).get(key, self._probe, **options)
        except ProxyError as error:
            return error.status

    async def _probe(self, link):
        await asyncio.sleep(0)
        if isinstance(answer := self.answers.pop(0), int):
            raise RefusalError(answer, "no")
        if isinstance(answer, asyncio.Event):
            await answer.wait()
            return "late"
        return answer

    async def settle(self):
        for _ in range(10):
            await asyncio.sleep(0)


async def test_a_route_that_is_missing_is_tried_again_after_a_while():
    cache = Clocked(500, "learnt")
    assert [await cache.get(), await cache.get()] == [500, 500]
    cache.now += RETRY_AFTER
    assert await cache.get() == "learnt"


async def test_an_answer_outlives_a_failed_check_of_it():
    cache = Clocked("learnt", 500)
    await cache.get()
    cache.now += 2 * FRESH_FOR
    assert (await cache.get(), cache.answers) == ("learnt", [])


async def test_a_fact_in_use_is_checked_in_the_background():
    cache = Clocked("old", "new")
    await cache.get()
    cache.now += FRESH_FOR
    assert await cache.get() == "old"
    await cache.settle()
    assert await cache.get() == "new"


async def test_a_fact_that_lay_unused_is_checked_first_but_not_for_long(monkeypatch):
    monkeypatch.setattr("proxy.engines.probes.GRACE", 0.05)
    cache = Clocked("old", "new", asyncio.Event())
    await cache.get()
    for _ in range(2):
        cache.now += 2 * FRESH_FOR
        assert await cache.get() == "new"
    await cache.probes.close()


@pytest.mark.parametrize("status", [401, 403, 404, 429])
async def test_one_clients_refusal_is_not_anothers(status):
    cache = Clocked(status, "learnt")
    assert await asyncio.gather(cache.get(), cache.get(credentials=b"b")) == [status, "learnt"]


async def test_a_slow_probe_is_a_503_and_goes_on():
    cache = Clocked(answered := asyncio.Event())
    assert await cache.get(patience=0.01) == 503
    answered.set()
    await cache.settle()
    assert await cache.get() == "late"


async def test_requests_that_come_together_share_one_probe():
    cache = Clocked("learnt")
    assert await asyncio.gather(*(cache.get() for _ in range(20))) == ["learnt"] * 20


async def test_a_flood_of_keys_or_of_rechecks_costs_the_others_nothing():
    cache = Clocked("learnt", "rechecked", *["other"] * 600)
    await cache.get()
    assert [await cache.get(recheck=True) for _ in range(5)] == ["rechecked"] * 5
    for number in range(600):
        await cache.get(number, common=False)
    assert await cache.get() == "rechecked"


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
    backend = Backend(upstream, vocabulary(), Overrides())
    assert (await backend.engine(backend.facts(()))).name == name
