import json
from pathlib import Path

import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.support.engine import Refuse, Say, chunk, sse
from tests.support.proxy import (
    CITY,
    events,
    hermes,
)

REQUESTS = Path(__file__).parents[1] / "requests"
TOOL = {"type": "function", "name": "get_weather", "parameters": CITY, "strict": False}
EVENT = TypeAdapter(ResponseStreamEvent)


def ask(proxy, **fields):
    return proxy.post("/v1/responses", {"model": "m", "input": "Weather?", "tools": [TOOL], **fields})


def real(name):
    return json.loads((REQUESTS / f"responses-{name}.json").read_text("utf-8"))


def test_events_come_in_the_order_that_clients_need_and_fit_the_sdks_types(engine, proxy):
    engine.script("<think>Hm.</think>On it." + hermes())
    sent = events(ask(proxy, stream=True))
    assert [EVENT.validate_python(event).sequence_number for event in sent] == list(range(len(sent)))
    added, done = ["output_item.added", "content_part.added"], ["content_part.done", "output_item.done"]
    assert [event["type"].removeprefix("response.") for event in sent] == [
        *("created", "in_progress"),
        *(*added, "reasoning_text.delta", "reasoning_text.done", *done),
        *(*added, "output_text.delta", "output_text.done", *done),
        *("output_item.added", "function_call_arguments.delta", "function_call_arguments.done", "output_item.done"),
        "completed",
    ]


def test_a_whole_response_fits_the_sdks_type(engine, proxy):
    engine.script("On it." + hermes(), Say("Half", "length"))
    response = Response.model_validate(ask(proxy).json())
    assert ([item.type for item in response.output], response.usage.total_tokens) == (["message", "function_call"], 18)
    cut = Response.model_validate(ask(proxy).json())
    assert (cut.status, cut.incomplete_details.reason, cut.output_text) == ("incomplete", "max_output_tokens", "Half")


def test_a_failure_ends_the_stream_with_failed(engine, proxy):
    engine.script(lambda handler: handler.stream(sse(chunk({"content": "Half"}))))
    error, failed = map(EVENT.validate_python, events(ask(proxy, stream=True))[-2:])
    assert (error.type, failed.response.status, failed.response.error.code) == ("error", "failed", "server_error")


def test_the_request_becomes_a_chat(engine, proxy):
    engine.script('{"a": 1}')
    image = {"type": "input_image", "image_url": "data:image/png;base64,QUJD", "detail": "auto"}
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": "Look."}]},
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]},
        {"role": "assistant", "content": [{"type": "output_text", "text": "On it."}]},
        {"type": "function_call", "call_id": "c1", "name": "get_weather", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c1", "output": [{"type": "input_text", "text": "wet"}, image]},
    ]
    wanted = {"type": "json_schema", "name": "out", "schema": {"type": "object"}}
    fields = {"max_output_tokens": 9, "reasoning": {"effort": "low"}, "text": {"format": wanted}, "top_k": 2}
    ask(proxy, instructions="Be brief.", input=items, tools=[], **fields)
    body = engine.last.body
    call = {"id": "c1", "type": "function", "function": {"name": "get_weather", "arguments": "{}"}}
    assert body["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Look."},
        {"role": "assistant", "content": "On it.", "reasoning": "Hm.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "wet"},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": image["image_url"]}}]},
    ]
    assert (body["max_tokens"], body["reasoning_effort"], body["top_k"]) == (9, "low", 2)
    assert body["response_format"]["json_schema"] == {"name": "out", "schema": {"type": "object"}}


def test_a_call_into_a_namespace_names_it_apart(engine, proxy):
    engine.script(hermes("{}", "goals__get_goal"))
    (item,) = events(proxy.post("/v1/responses", real("codex-namespace") | {"model": "m"}))[-1]["response"]["output"]
    assert (item["namespace"], item["name"], item["status"]) == ("goals", "get_goal", "completed")


@pytest.mark.parametrize("live", ["true", "false"])
def test_a_custom_tool_gets_raw_input(engine, proxy, live):
    engine.script(Say(list(hermes('{"input": "*** Begin\\n"}', "apply_patch"))))
    response = proxy.post("/v1/responses", real("codex-custom-tool"), {"x-toolmend-stream-arguments": live})
    (item,) = events(response)[-1]["response"]["output"]
    assert (item["type"], item["input"]) == ("custom_tool_call", "*** Begin\n")
    assert "start: /.+/s" in engine.last.prompt and "Patch text" in engine.last.prompt


def test_an_unknown_item_reference_is_an_error(proxy):
    response = proxy.post("/v1/responses", real("ai-sdk-item-reference"))
    assert (response.status_code, response.json()["error"]["code"]) == (404, "item_not_found")


def test_allowed_tools_may_name_a_hosted_tool_and_a_namespace_keeps_its_description(engine, proxy):
    member = {"type": "function", "name": "find", "description": "Finds one."}
    crm = {"type": "namespace", "name": "crm", "description": "About customers.", "tools": [member]}
    allowed = [{"type": "web_search"}, {"type": "function", "name": "find", "namespace": "crm"}]
    engine.script("Done.")
    choice = {"type": "allowed_tools", "mode": "auto", "tools": allowed}
    assert ask(proxy, tools=[{"type": "web_search"}, crm], tool_choice=choice).status_code == 200
    assert engine.last.body["tools"][0]["function"]["description"] == "About customers.\n\nFinds one."


@pytest.mark.parametrize(
    ("fields", "param", "advice"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "not found"),
        ({"conversation": "conv_1"}, "conversation", "previous_response_id"),
        ({"input": None}, "input", "required"),
        ({"input": [{"role": "user", "content": [{"type": "input_file"}]}]}, "input[0].content[0].type", "text"),
        ({"tool_choice": {"type": "web_search"}}, "tool_choice.type", "function"),
    ],
)
def test_what_cannot_be_done_is_a_400_that_says_what_to_do(proxy, fields, param, advice):
    response = ask(proxy, **fields)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)
    assert advice in response.json()["error"]["message"]


@pytest.mark.parametrize("step", [1, -1])
def test_a_function_and_a_custom_tool_of_one_name_are_refused(proxy, step):
    response = ask(proxy, tools=[TOOL, {"type": "custom", "name": "get_weather"}][::step])
    assert (response.status_code, response.json()["error"]["param"]) == (400, "tools[1].name")


def test_a_field_of_responses_that_cannot_be_honoured_is_refused_or_logged(pair, logged):
    engine, proxy = pair()
    for field in ("context_management", "moderation", "image"):
        assert proxy.post("/v1/responses", {"input": "Hi.", field: [{"a": 1}]}).json()["error"]["param"] == field
    engine.script(Refuse("prompt_cache_key: Extra inputs are not permitted"), "Hi.")
    response = proxy.post("/v1/responses", {"input": "Hi.", "storage_routing": {"a": 1}, "prompt_cache_key": "k"})
    assert logged(response)["warnings"] == ["The field storage_routing has no effect here."]
    assert [seen.body.keys() & {"storage_routing", "prompt_cache_key"} for seen in engine.generations] == [
        {"prompt_cache_key"},
        set(),
    ]
