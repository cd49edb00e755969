"""Behind a router: handoffs between prefill and decode, health, adapters, and what a client's header may reach."""

import json

import pytest

from tests.support.engine import DONE, Engine, Refuse, chunk, sse
from tests.support.engines import Sglang, Vllm
from tests.support.proxy import OSLO, QUESTION, calls, chat_body, content, hermes

OBSERVE = {"x-toolmend-mode": "observe"}
UNREADABLE = hermes('{"city": Oslo}')
HANDOFF = {"remote_block_ids": [1, 2]}
BODIES = {
    "/v1/chat/completions": {"messages": [QUESTION], "max_tokens": 1},
    "/v1/messages": {"messages": [QUESTION], "max_tokens": 1},
    "/v1/responses": {"input": "Hi.", "max_output_tokens": 1},
}


class Routes(Vllm):
    """It answers the paths in `statuses` with that status, and any unknown one with 200."""

    statuses = None

    def route(self, handler, path, body):
        if status := (self.statuses or {}).get(path):
            return handler.json({"error": {"message": "So it is."}}, status)
        try:
            return super().route(handler, path, body)
        except Refuse as refusal:
            if refusal.status != 404:
                raise
            return {}


@pytest.mark.parametrize("path", BODIES)
def test_a_prefill_is_not_streamed_and_its_handoff_comes_back_on_every_api(engine, proxy, path):
    answer = {"choices": [{"text": "A", "finish_reason": "length"}], "kv_transfer_params": HANDOFF}
    engine.script(lambda handler: handler.json(answer))
    response = proxy.post(path, BODIES[path] | {"model": "m", "kv_transfer_params": {"do_remote_decode": True}})
    assert (response.json()["kv_transfer_params"], engine.last.body["stream"]) == (HANDOFF, False)


def test_a_handoff_serves_only_the_first_generation(engine, proxy):
    engine.script(UNREADABLE, '": "Oslo"}}')
    assert calls(proxy.chat(kv_transfer_params=HANDOFF)) == OSLO
    assert [seen.body.get("kv_transfer_params") for seen in engine.generations] == [HANDOFF, None]


def test_under_sglangs_handoff_the_model_is_neither_stopped_nor_asked_again(pair, logged):
    engine, proxy = pair(Sglang(), reasoning_budget=1)
    engine.script("<think>Let me see.</think>" + UNREADABLE, hermes())
    response = proxy.chat(bootstrap_room=7)
    assert (content(response), len(engine.generations)) == (UNREADABLE, 1)
    assert "serves one generation" in str(logged(response))


@pytest.mark.parametrize("path", ["/health", "/ping"])
@pytest.mark.parametrize(("status", "expected"), [(200, 200), (503, 503), (500, 500), (404, 200)])
def test_a_sidecar_is_as_healthy_as_its_engine_says(pair, path, status, expected):
    _, proxy = pair(Routes(owner="sglang", statuses={path: status}), sidecar=True)
    assert proxy.http.get(path).status_code == expected
    proxy.service.draining = True
    assert proxy.http.get(path).status_code == 503


@pytest.mark.parametrize("sidecar", [False, True])
def test_an_engine_that_wants_a_key_can_still_be_sick(pair, sidecar):
    _, proxy = pair(Routes(statuses={"/v1/models": 401, "/health": 503, "/ping": 503}), sidecar=sidecar)
    assert [proxy.http.get(path).status_code for path in ("/health", "/readyz")] == [503, 503]


def test_metrics_say_when_the_engines_own_are_missing(pair):
    _, proxy = pair(Routes(statuses={"/metrics": 503}), sidecar=True)
    assert "\ntoolmend_engine_metrics_up 0\n" in proxy.http.get("/metrics").text


@pytest.mark.parametrize("mode", ["mend", "observe"])
def test_sagemakers_header_chooses_the_adapter(pair, mode):
    engine, proxy = pair(Engine(), mode=mode)
    engine.script("Wet.")
    proxy.post("/invocations", {"messages": [QUESTION]}, {"X-Amzn-SageMaker-Adapter-Identifier": "sql"})
    assert engine.last.body["model"] == "sql"


@pytest.mark.parametrize("body", [b"1,2\n3,4\n", b"[1, 2]"])
def test_what_is_no_chat_passes_through_invocations(pair, body):
    engine, proxy = pair(Routes(), sidecar=True)
    assert proxy.http.post("/invocations", content=body).status_code == 200
    assert (engine.requests[-1].path, engine.requests[-1].raw) == ("/invocations", body)


@pytest.mark.parametrize(
    "naming",
    [
        '"mod\\u0065l": "other"',
        '"model": "a", "Model": "other"',
        '"model"' + " " * 99 + ': "other"',
        '"model": "only", "\\u006dodel": "other"',
        '"user": "none"',
    ],
)
def test_no_spelling_of_the_model_escapes_upstream_model(pair, naming):
    engine, proxy = pair(Engine(), upstream_model="only")
    body = f'{{{naming}, "messages": {json.dumps([QUESTION])}}}'
    proxy.http.post("/v1/chat/completions", content=body, headers=OBSERVE)
    assert {key: value for key, value in engine.last.body.items() if key.lower() == "model"} == {"model": "only"}


def test_a_body_that_cannot_be_renamed_does_not_reach_the_engine(pair):
    engine, proxy = pair(Engine(), upstream_model="only", mode="observe")
    response = proxy.http.post("/v1/chat/completions", content=json.dumps(chat_body()) + "{}")
    assert (response.status_code, engine.requests) == (400, [])


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("GET", "/v1/responses/resp_1", None),
        ("POST", "/v1/messages/batches", {}),
        ("POST", "/v1/responses", {"input": "Hi.", "previous_response_id": "resp_1"}),
        ("POST", "/v1/responses", {"input": "Hi.", "background": True}),
        ("POST", "/v1/responses", {"input": "Hi.", "tools": [{"type": "code_interpreter"}]}),
    ],
)
def test_the_header_reaches_nothing_that_mending_does_not(pair, method, path, body):
    engine, proxy = pair(Routes())
    assert proxy.http.request(method, path, json=body, headers=OBSERVE).status_code in (400, 404)
    assert engine.requests == []


def test_an_operator_can_turn_the_header_off(pair):
    engine, proxy = pair(mode_header=False)
    response = proxy.chat(OBSERVE)
    assert (response.status_code, engine.requests) == (400, []) and "--no-mode-header" in response.text


def test_an_observed_stream_passes_whatever_it_holds(pair, logged):
    engine, proxy = pair(Engine(), mode="observe")
    data = sse(chunk({"content": "A"})).replace(b'"index": 0', b'"index": 1e999') + sse(chunk(finish="stop")) + DONE
    engine.script(lambda handler: handler.stream(data))
    response = proxy.chat(stream=True)
    assert response.content == data and "no verdict" in logged(response)["warnings"][0]


def test_fields_of_messages_that_cannot_be_honoured_do_not_reach_the_engine(engine, proxy):
    body = BODIES["/v1/messages"] | {"model": "m"}
    assert "`compaction`" in proxy.post("/v1/messages", body | {"compaction": {"type": "summarize"}}).text
    engine.script("A")
    proxy.post("/v1/messages", body | {"diagnostics": {"a": 1}, "fallbacks": [{"model": "b"}]})
    assert not engine.last.body.keys() & {"diagnostics", "fallbacks"}
