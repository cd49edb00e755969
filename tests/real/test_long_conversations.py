"""What agents do to an engine: a token limit beyond its window, a full window, images, and a reply that they begin."""

import httpx
import pytest

from tests.support.llamacpp import grammar
from tests.support.ollama import RealOllama
from tests.support.proxy import QUESTION, Proxy

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}
TOOL = {"name": "look", "input_schema": {"type": "object"}}
LONG_REPLY = "".join(chr(0x4E00 + number) for number in range(300))


class Real:
    """A real engine behind toolmend, whose next reply can be chosen."""

    def __init__(self, server, proxy: Proxy, window):
        self.server, self.proxy, self.window = server, proxy, window

    def ask(self, messages, reply="Fine.", path="/v1/messages", **fields):
        if isinstance(self.server, str):
            fields["grammar"] = grammar(reply)
        else:
            self.server.script(reply)
        body = {"model": "m", "max_tokens": 32000, "temperature": 0, "messages": messages, "tools": [TOOL], **fields}
        return self.proxy.post(path, body)

    def prompt(self):
        if isinstance(self.server, str):
            return httpx.get(f"{self.server}/slots", trust_env=False).json()[0]["prompt"]
        return self.server.prompts()[-1]

    def leaving(self, room):
        """A question that leaves about that much of the window."""
        short, longer = (self.count(" x" * size) for size in (10, 20))
        size = 10 + (self.window - room - short) * 10 // (longer - short)
        return [{"role": "user", "content": " x" * size}]

    def count(self, text):
        return self.ask([{"role": "user", "content": text}], path="/v1/messages/count_tokens").json()["input_tokens"]


@pytest.fixture(params=["parrot", "ollama", "old_llama", "new_llama"])
def real(request, before):
    server = request.getfixturevalue(request.param)
    if request.param == "parrot":
        return Real(server, request.getfixturevalue("scripted"), 8192)
    return Real(server, before(server, max_context=0), 4096)


def text(response):
    assert response.status_code == 200, response.text
    return response.json()["content"][0]["text"]


def test_a_limit_beyond_the_window_is_no_fault_but_a_full_window_is(real):
    assert text(real.ask(real.leaving(1500))) == "Fine."
    for room in (-100, 40):
        response = real.ask(
            real.leaving(room), "word " * 200 if not isinstance(real.server, RealOllama) else LONG_REPLY
        )
        assert response.status_code == 400, (room, response.text)
        assert response.json()["error"]["message"].startswith("prompt is too long")


def test_an_image_before_a_model_that_takes_none(real):
    used = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "look", "input": {}}]}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [IMAGE]}]}
    assert text(real.ask([QUESTION, used, result])) == "Fine."
    assert "image was left out here" in real.prompt()
    refused = real.ask([{"role": "user", "content": [IMAGE]}])
    assert (refused.status_code, "of type image" in refused.json()["error"]["message"]) == (400, True)


def test_a_last_assistant_message_is_continued(real):
    assert text(real.ask([QUESTION, {"role": "assistant", "content": "It is"}], " wet.")) == " wet."
    assert real.prompt().endswith("It is")


def test_any_effort_is_taken(real):
    assert text(real.ask([QUESTION], output_config={"effort": "xhigh"})) == "Fine."


def test_llamacpp_shows_its_window(scripted):
    assert scripted.http.get("/v1/models").json()["data"][0]["max_model_len"] == 8192
