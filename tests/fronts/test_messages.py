import json
from pathlib import Path

import pytest
from anthropic.types import ErrorResponse, Message, RawMessageStreamEvent
from pydantic import TypeAdapter

from tests.support.engine import Engine, Refuse, Say
from tests.support.proxy import CITY, QUESTION, events, hermes

REQUESTS = Path(__file__).parents[1] / "requests"
TOOL = {"name": "get_weather", "input_schema": CITY}


def ask(proxy, path="/v1/messages", headers=None, **fields):
    return proxy.post(path, {"model": "m", "max_tokens": 9, "messages": [QUESTION], "tools": [TOOL], **fields}, headers)


def test_events_fit_the_sdks_types(engine, proxy):
    engine.script("<think>Hm.</think>On it." + hermes())
    response = ask(proxy, stream=True)
    sent = [TypeAdapter(RawMessageStreamEvent).validate_python(event) for event in events(response)]
    assert [event.type for event in sent] == [line[7:] for line in response.text.split("\n") if line[:7] == "event: "]
    kinds = [event.delta.type for event in sent if event.type == "content_block_delta"]
    assert kinds == ["thinking_delta", "signature_delta", "text_delta", "input_json_delta"]
    assert (sent[-2].delta.stop_reason, sent[-2].usage.input_tokens, sent[-2].usage.output_tokens) == (
        "tool_use",
        11,
        7,
    )


def test_a_whole_message_keeps_the_digits_of_its_input(engine, proxy):
    engine.script(hermes('{"city": "Oslo", "x": 1.10}'))
    response = ask(proxy)
    assert Message.model_validate(response.json()).content[0].input == {"city": "Oslo", "x": 1.1}
    assert "1.10" in response.text


@pytest.mark.parametrize(
    ("say", "expected"),
    [
        (Say("A", end={"stop_reason": None}), ("end_turn", None)),
        (Say("A", end={"stop_reason": "X"}), ("stop_sequence", "X")),
        (Say("A", "length"), ("max_tokens", None)),
    ],
)
def test_stop_reasons(engine, proxy, say, expected):
    engine.script(say)
    message = ask(proxy, stop_sequences=["X"]).json()
    assert ((message["stop_reason"], message["stop_sequence"]), engine.last.body["stop"]) == (expected, ["X"])


def test_a_real_clients_history_becomes_a_chat(engine, proxy):
    engine.script("Done.")
    body = json.loads((REQUESTS / "messages-opencode-thinking.json").read_text("utf-8"))
    body["messages"][-1]["content"].append(
        {"type": "image", "source": {"type": "base64", "media_type": "a/b", "data": "QQ"}}
    )
    proxy.post("/v1/messages", body | {"thinking": {"type": "disabled"}}, {"x-api-key": "secret"})
    system, _, assistant, result, image = engine.last.body["messages"]
    assert (system["content"], assistant["reasoning"], result["content"]) == (
        "You help with code.",
        "THINK",
        "Tool result.",
    )
    assert json.loads(assistant["tool_calls"][0]["function"]["arguments"])["filePath"] == "notes.txt"
    assert image["content"] == [{"type": "image_url", "image_url": {"url": "data:a/b;base64,QQ"}}]
    assert engine.last.body["chat_template_kwargs"]["enable_thinking"] is False
    assert engine.last.headers["authorization"] == "Bearer secret"


def test_any_forces_a_call(engine, proxy):
    engine.script('{"name": "get_weather", "arguments": {"city": "Oslo"}}')
    assert ask(proxy, tool_choice={"type": "any"}).json()["stop_reason"] == "tool_use"
    assert "response_format" in engine.last.body


def test_tokens_are_counted_by_the_tokenizer_or_else_by_usage(engine, proxy, pair):
    counts = [ask(proxy, "/v1/messages/count_tokens", tools=tools).json()["input_tokens"] for tools in ([], [TOOL])]
    assert 0 < counts[0] < counts[1] and not engine.generations
    generic, other = pair(Engine())
    generic.script("A")
    assert ask(other, "/v1/messages/count_tokens").json() == {"input_tokens": 11}
    assert generic.last.body["max_tokens"] == 1


def test_a_thread_gets_the_refusal_that_makes_the_sdk_send_its_history(proxy):
    response = proxy.http.post("/v1/messages", content=(REQUESTS / "messages-anthropic-thread.json").read_bytes())
    assert (response.status_code, response.json()["error"]["details"]) == (
        400,
        {"error_code": "thread_unsupported_request"},
    )


def test_errors_have_this_apis_shape(engine, proxy):
    engine.script(Refuse("Slow down.", 429))
    error = ErrorResponse.model_validate(ask(proxy).json()).error
    assert (error.type, error.message) == ("rate_limit_error", "Slow down.")
    error = ErrorResponse.model_validate(ask(proxy, tools=[{"name": "f"}]).json()).error
    assert error.type == "invalid_request_error" and "tools[0].input_schema" in error.message


def change(kind, **tool):
    return {"role": "system", "content": [{"type": kind, "tool": tool}]}


def test_system_messages_add_and_withdraw_tools(engine, proxy):
    tides = {"name": "tide_table", "input_schema": CITY, "input_examples": [{"city": "Oban"}]}
    added = change("tool_addition", type="tool_definition", definition=tides) | {"output_config": {"effort": "low"}}
    withdrawn = change("tool_removal", type="tool_reference", name="get_weather")
    back = change("tool_addition", type="tool_reference", name="get_weather")
    engine.script("Fine.", "Fine.")
    ask(proxy, messages=[QUESTION, added, withdrawn])
    assert [tool["function"]["name"] for tool in engine.last.body["tools"]] == ["tide_table"]
    assert engine.last.body["tools"][0]["function"]["description"] == 'Example input: {"city": "Oban"}'
    assert (engine.last.body["messages"], engine.last.body["reasoning_effort"]) == ([QUESTION], "low")
    ask(proxy, messages=[QUESTION, withdrawn, back])
    assert [tool["function"]["name"] for tool in engine.last.body["tools"]] == ["get_weather"]
    unknown = ask(proxy, messages=[QUESTION, change("tool_addition", type="tool_reference", name="other")])
    assert unknown.status_code == 400


@pytest.mark.parametrize("stream", [False, True])
def test_a_limit_of_zero_fills_the_cache_and_gives_no_reply(engine, proxy, stream):
    engine.script(Say("It", "length"))
    response = ask(proxy, max_tokens=0, stream=stream, tool_choice={"type": "any"})
    assert [seen.body["max_tokens"] for seen in engine.generations] == [1]
    if stream:
        assert not any(event["type"].startswith("content_block") for event in events(response))
    else:
        message = response.json()
        assert (message["content"], message["stop_reason"], message["usage"]["output_tokens"]) == ([], "max_tokens", 0)
