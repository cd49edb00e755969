"""What only some versions of an engine do, and which of their errors may cost a request anything."""

import json
from pathlib import Path

import pytest

from tests.support.engine import Engine, Refuse, as_hermes
from tests.support.engines import Djl, LmDeploy09, Ollama09
from tests.support.proxy import (
    OSLO,
    QUESTION,
    calls,
    content,
    eventually,
    hermes,
)

DJL = Path(__file__).parents[2] / "recordings" / "djl"
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
EARLIER_IMAGE = [{"role": "user", "content": [IMAGE]}, {"role": "assistant", "content": "A map."}, QUESTION]


@pytest.mark.parametrize("handler", ["rolling", "async"])
@pytest.mark.parametrize(("name", "code"), [("overflow", "context_length_exceeded"), ("bad-option", None)])
def test_djls_refusals_are_a_400(pair, handler, name, code):
    lines = map(json.loads, (DJL / f"{handler}-{name}.jsonl").read_text().splitlines())
    refused = next(line for line in lines if line.get("status") in (424, 500))
    engine, proxy = pair(Djl())
    engine.script(*[Refuse(json.loads("".join(refused["response"]))["error"], refused["status"])] * 9)
    response = proxy.chat()
    assert (response.status_code, response.json()["error"]["code"]) == (400, code)


def test_djls_own_failure_is_a_502(pair):
    engine, proxy = pair(Djl())
    engine.script(Refuse("exception occurred during rolling batch inference", 424))
    assert proxy.chat().status_code == 502


@pytest.mark.parametrize(
    "words", ["CUDA out of memory", "division by zero", "Out of memory in the vision encoder, for 1 image"]
)
def test_a_500_costs_no_image_and_counts_as_the_engines_failure(pair, words):
    engine, proxy = pair(Engine())
    for messages in (EARLIER_IMAGE, EARLIER_IMAGE[:1]):
        engine.script(Refuse(words, 500), "I see none.")
        response = proxy.chat(messages=messages)
        assert (response.status_code, response.json()["error"]["message"]) == (500, words)
    assert eventually(lambda: 'outcome="engine_failed"} 2' in proxy.http.get("/metrics").text)


def test_a_500_that_says_that_images_are_not_taken_costs_the_earlier_ones(pair):
    engine, proxy = pair(Engine())
    engine.script(Refuse("image input is not supported - hint: provide the mmproj", 500), "It rains.")
    assert content(proxy.chat(messages=EARLIER_IMAGE)) == "It rains."
    assert "AAAA" not in json.dumps(engine.last.body)


def test_a_prompt_that_is_not_echoed_is_not_taken_for_an_empty_one(pair):
    def reply(handler):
        choice = {"index": 0, "delta": {"content": "Hi."}, "finish_reason": "stop"}
        handler.stream(b"data: %b\n\n" % json.dumps({"prompt_text": None, "choices": [choice]}).encode())

    engine, proxy = pair(Engine(), inspect=True)
    engine.script(reply)
    assert content(proxy.chat()) == "Hi."
    turn = eventually(lambda: proxy.http.get("/inspect/turns").json())[0]
    assert "missing from the prompt" not in proxy.http.get(f"/inspect/turns/{turn['key']}").raise_for_status().text


class Ollama033(Ollama09):
    """Its raw route keeps no control tokens, and adds the tokenizer's first token."""

    def route(self, handler, path, body):
        if path == "/api/version":
            return {"version": "0.33.0"}
        if path == "/api/show":
            return {"capabilities": ["tools"], "model_info": {"tokenizer.ggml.add_bos_token": True}}
        if path == "/api/chat" and body.get("_debug_render_only"):
            for call in (call for message in body["messages"] for call in message.get("tool_calls", ())):
                call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
            return {"_debug_info": {"rendered_template": "<BOS_TOKEN>" + self.render(body, body.get("tools"))}}
        if path in ("/api/chat", "/api/generate"):
            text = self.next_reply(handler, body.get("prompt", "")).pieces
            return {"response": text, "done": True, "done_reason": "stop"}
        return super().route(handler, path, body)


def in_control_tokens(made):
    return as_hermes(made).replace("<tool_call>", "<|START_ACTION|>").replace("</tool_call>", "<|END_ACTION|>")


@pytest.mark.parametrize(("write_calls", "path"), [(as_hermes, "/api/generate"), (in_control_tokens, "/api/chat")])
def test_a_new_ollama_runs_raw_only_what_needs_no_control_token(pair, write_calls, path):
    engine, proxy = pair(Ollama033(write_calls=write_calls))
    engine.script(hermes())
    assert calls(proxy.chat()) == OSLO
    assert engine.last.path == path
    assert "<BOS_TOKEN>" not in engine.last.prompt
    assert not any("shift" in (seen.body or {}) for seen in engine.requests)


def test_an_engine_that_cannot_render_is_given_the_nearest_effort_that_it_takes(pair):
    engine, proxy = pair(LmDeploy09())
    engine.script(*[Refuse("Unexpected reasoning effort")] * 2, "Hi.")
    assert content(proxy.chat(reasoning_effort="high")) == "Hi."
    assert [seen.body["reasoning_effort"] for seen in engine.generations] == ["high", "xhigh", "medium"]
