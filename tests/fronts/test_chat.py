import json

import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from tests.support.cases import CASES, Reading, case_id, check, declare, prompt_end
from tests.support.engine import USAGE, Refuse, Say, chunk, sse
from tests.support.engines import Vllm
from tests.support.proxy import (
    ARGUMENTS,
    OSLO,
    QUESTION,
    WEATHER,
    calls,
    chat_body,
    choice,
    deltas,
    events,
    hermes,
    in_thread,
)


@pytest.fixture(scope="module")
def changing_pair():
    """Its prompts change from case to case, which must not stay in the probes of the shared proxy."""
    with Vllm() as engine, in_thread(engine.url) as proxy:
        yield engine, proxy


@pytest.mark.parametrize("case", CASES, ids=case_id)
def test_not_streamed_equals_streamed(changing_pair, case):
    engine, proxy = changing_pair
    engine.prompt_end = prompt_end(case)
    fields = {"messages": [*case.get("history", []), QUESTION], "tools": declare(case["tools"])}
    fields |= case.get("request", {})
    engine.script(Say(case.get("deltas") or [case["raw"]], case.get("finish", "stop")))
    whole = proxy.chat(**fields)
    message = choice(whole)["message"]
    reading = Reading(message["content"] or "", message.get("reasoning_content", ""), calls(whole))
    engine.script(Say(case.get("deltas") or list(case["raw"]), case.get("finish", "stop")))
    parts = deltas(proxy.chat(stream=True, **fields))
    texts = ["".join(part.get(key, "") for part in parts) for key in ("content", "reasoning_content")]
    sent = [tuple(call["function"].values()) for part in parts for call in part.get("tool_calls", [])]
    assert Reading(*texts, sent) == reading
    reading.finish = choice(whole)["finish_reason"]
    check(reading, case, asked_again=len(engine.generations) > 1)


def test_the_stream_has_the_shape_that_every_client_takes(engine, proxy):
    engine.script(Say(["<think>Hm.</think>On it.\n", hermes(), hermes(), "\nDone."]))
    *chunks, done = events(proxy.chat(stream=True, stream_options={"include_usage": True}))
    for one in chunks:
        ChatCompletionChunk.model_validate(one, strict=True)
    parts = [one["choices"][0]["delta"] for one in chunks[:-1]]
    ids = [call.pop("id") for part in parts for call in part.get("tool_calls", [])]
    call = {"type": "function", "function": {"name": "get_weather", "arguments": ARGUMENTS}}
    assert parts == [
        {"role": "assistant"},
        {"reasoning_content": "Hm."},
        {"content": "On it."},
        {"content": "\nDone."},
        {"tool_calls": [{"index": 0, **call}]},
        {"tool_calls": [{"index": 1, **call}]},
        {},
    ]
    assert len(set(ids)) == 2 and all(one[-9:].isalnum() for one in ids)
    usage = USAGE | {"completion_tokens_details": {"reasoning_tokens": 3}}
    assert (chunks[-2]["choices"][0]["finish_reason"], chunks[-1]["usage"], done) == ("tool_calls", usage, "[DONE]")


def test_a_whole_response_is_a_chat_completion(engine, proxy):
    engine.script(hermes())
    completion = ChatCompletion.model_validate(proxy.chat().json(), strict=True)
    assert (completion.model, completion.choices[0].message.content, completion.usage.total_tokens) == ("m", None, 18)


def test_unknown_fields_and_the_key_reach_the_engine_unchanged(engine, proxy):
    engine.script("Yes.")
    odd = {"top_k": 3, "mine": {"huge": 10**40 + 1, "half": "a\ud83d", "low": float("-inf")}}
    proxy.chat({"authorization": "Bearer secret", "x-tenant": "a"}, **odd)
    assert {key: engine.last.body[key] for key in odd} == odd
    assert (engine.last.headers["authorization"], engine.last.headers["x-tenant"]) == ("Bearer secret", "a")
    assert engine.last.body["stream"] is True


def test_half_a_surrogate_pair_and_a_huge_integer_come_back_unchanged(engine, proxy):
    arguments = '{"city": "\\ud83d", "n": 123456789012345678901234567890, "x": 1.10}'
    engine.script("a\ud83d" + hermes(arguments))
    response = proxy.chat()
    assert (choice(response)["message"]["content"], calls(response)) == ("a\ud83d", [("get_weather", arguments)])


def test_logprobs_are_passed_on(engine, proxy):
    entries = [{"token": token, "logprob": -1.0, "bytes": None, "top_logprobs": []} for token in ("a", "b")]
    stream = sse(*(chunk({"content": e["token"]}, logprobs={"content": [e]}) for e in entries), chunk(finish="stop"))
    engine.script(lambda handler: handler.stream(stream))
    assert choice(proxy.chat(logprobs=True))["logprobs"] == {"content": entries}


@pytest.mark.parametrize(
    ("setting", "keys"), [("reasoning", {"reasoning"}), ("both", {"reasoning", "reasoning_content"})]
)
def test_the_reasoning_field_is_a_setting(pair, setting, keys):
    engine, proxy = pair(reasoning_field=setting)
    engine.script(*["<think>Hm.</think>Hi."] * 2)
    assert choice(proxy.chat())["message"].keys() - {"role", "content"} == keys
    assert deltas(proxy.chat(stream=True))[1] == dict.fromkeys(keys, "Hm.")


def test_live_arguments_are_a_setting_that_a_header_overrides(pair):
    engine, proxy = pair(Vllm(), stream_arguments=True)
    engine.script(*[Say(list(hermes()))] * 2)

    def fragments(headers):
        parts = deltas(proxy.chat(headers, stream=True))
        return [part["tool_calls"][0]["function"]["arguments"] for part in parts if "tool_calls" in part]

    live = fragments(None)
    assert len(live) > 5 and "".join(live) == ARGUMENTS
    assert fragments({"x-toolmend-stream-arguments": "false"}) == [ARGUMENTS]


def test_a_started_call_that_breaks_a_strict_schema_is_an_error_and_is_not_asked_again(engine, proxy):
    engine.script(Say(list(hermes('{"town": "Oslo"}'))), hermes())
    tools = [{"function": WEATHER["function"] | {"strict": True}}]
    response = proxy.chat({"x-toolmend-stream-arguments": "1"}, stream=True, tools=tools)
    assert events(response)[-1]["error"]["type"] == "invalid_request_error"
    sent = "".join(part["tool_calls"][0]["function"]["arguments"] for part in deltas(response) if "tool_calls" in part)
    assert (sent, len(engine.generations)) == ('{"town": "Oslo', 1)


@pytest.mark.parametrize("stream", [False, True])
def test_a_refusal_keeps_its_status_and_wording(engine, proxy, stream):
    wording = "This model's maximum context length is 8 tokens."
    engine.script(Refuse(wording, 422))
    response = proxy.chat(stream=stream)
    assert (response.status_code, response.json()["error"]["message"]) == (422, wording)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": None}, "messages"),
        ({"messages": []}, "messages"),
        ({"messages": ["hi"]}, "messages[0]"),
        ({"messages": [{"content": "x"}]}, "messages[0].role"),
        ({"messages": [{"role": "user", "content": 5}]}, "messages[0].content"),
        ({"messages": [{"role": "user", "content": [{"type": "text"}]}]}, "messages[0].content[0].text"),
        ({"messages": [{"role": "assistant", "tool_calls": [{}]}]}, "messages[0].tool_calls[0].function.name"),
        ({"tools": {}}, "tools"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type"),
        ({"tools": [{"function": {}}]}, "tools[0].function.name"),
        ({"tools": [{"function": {"name": "f", "parameters": "{}"}}]}, "tools[0].function.parameters"),
        ({"tool_choice": "always"}, "tool_choice"),
        ({"tool_choice": {"type": "function", "function": {"name": "other"}}}, "tool_choice"),
        ({"tools": [], "tool_choice": "required"}, "tool_choice"),
        ({"stream": "yes"}, "stream"),
        ({"n": 0}, "n"),
        ({"stop": [1]}, "stop"),
        ({"max_tokens": "9"}, "max_tokens"),
        ({"model": 1}, "model"),
    ],
)
def test_a_bad_request_names_its_field(proxy, fields, param):
    response = proxy.chat(**fields)
    error = response.json()["error"]
    assert (response.status_code, error["type"], error["param"]) == (400, "invalid_request_error", param)
    assert param in error["message"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "JSON"),
        (b'{"a": 1', "JSON"),
        (b"[]", "object"),
        (b'{"a": "\xff"}', "UTF-8"),
        (b"[" * 100_000, "nested"),
        (json.dumps(chat_body())[:-1].encode() + b', "a": ' + b"[" * 200 + b"]" * 200 + b"}", "nested"),
    ],
    ids=range(6),
)
def test_a_body_that_cannot_be_read_says_why(proxy, body, cause):
    response = proxy.http.post("/v1/chat/completions", content=body)
    assert response.status_code == 400 and cause in response.json()["error"]["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_the_engines_response_headers_pass(engine, proxy, stream):
    def answer(handler):
        whole = {"choices": [{"message": {"content": "Hi."}, "finish_reason": "stop"}]}
        handler.json(whole, **{"x-ratelimit-remaining-tokens": "7", "access-control-allow-origin": "*"})

    engine.script(answer)
    response = proxy.chat(stream=stream)
    assert response.headers["x-ratelimit-remaining-tokens"] == "7" and "Hi." in response.text
    assert "access-control-allow-origin" not in response.headers
    assert ("event-stream" in response.headers["content-type"]) == stream


def test_a_field_that_cannot_be_streamed_is_answered_whole(engine, proxy):
    ids = {"token_ids": [5, 6], "response_token_ids": [5, 6], "meta_info": {"a": 1}}
    engine.script(lambda h: h.json({"choices": [{"message": {"content": hermes()}, "finish_reason": "stop", **ids}]}))
    response = proxy.chat(return_meta_info=True)
    assert calls(response) == OSLO and ids.items() <= choice(response).items()
    assert engine.last.body["stream"] is False and "stream_options" not in engine.last.body
