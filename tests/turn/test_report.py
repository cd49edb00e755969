"""The field `toolmend` is there if and only if something was changed or is known to be faulty."""

import json

import pytest

from tests.support.engine import Say, as_hermes
from tests.support.engines import Vllm, Windowed
from tests.support.proxy import CITY, QUESTION, chat_body, events, hermes

APIS = {
    "/v1/chat/completions": chat_body(),
    "/v1/responses": {
        "model": "m",
        "input": "Go.",
        "tools": [{"type": "function", "name": "get_weather", "parameters": CITY}],
    },
    "/v1/messages": chat_body(max_tokens=99, tools=[{"name": "get_weather", "input_schema": CITY}]),
    "/api/chat": chat_body(),
}
OFF_SCHEMA = {"kind": "schema", "reason": '/city: true is not of type "string"', "call": 1}
UNKNOWN = hermes(name="grep")


def last_event(response):
    if "ndjson" in response.headers["content-type"]:
        *earlier, last = map(json.loads, response.text.splitlines())
    else:
        *earlier, last = (event for event in events(response) if event != "[DONE]")
    assert "toolmend" not in str([list(event) for event in earlier])
    return last.get("response", last)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", APIS)
@pytest.mark.parametrize(("reply", "expected"), [(hermes(), None), (hermes("{'city': 'Oslo'}"), ["python_literal"])])
def test_it_is_on_every_api_and_in_the_last_event(engine, proxy, path, stream, reply, expected):
    engine.script(reply)
    response = proxy.post(path, APIS[path] | {"stream": stream})
    whole = last_event(response) if stream else response.json()
    assert whole.get("toolmend") == (expected and {"repairs": expected})


def test_it_follows_the_usage_and_is_stored_with_a_response(engine, proxy):
    engine.script(*[hermes("{city: 'Oslo'}")] * 2)
    last = last_event(proxy.chat(stream=True, stream_options={"include_usage": True}))
    stored = proxy.post("/v1/responses", APIS["/v1/responses"]).json()
    assert last["usage"] and proxy.http.get(f"/v1/responses/{stored['id']}").json()["toolmend"] == last["toolmend"]


@pytest.mark.parametrize(
    ("replies", "fields", "expected"),
    [
        (["It rains."], {}, None),
        (["<think>Hm.</think>It rains."], {}, None),
        (['", "arguments": {"city": "Oslo"}}'], {"tool_choice": "required"}, None),
        ([hermes() + hermes('{"city": true}')], {}, {"faults": [OFF_SCHEMA]}),
        ([hermes('{"city": Oslo}'), '": "Oslo"}}'], {}, {"attempts": ["faulty_call"]}),
        ([UNKNOWN, "I cannot."], {}, {"attempts": ["unknown_tool"]}),
        (
            [UNKNOWN, UNKNOWN],
            {},
            {"attempts": ["unknown_tool"], "faults": [{"kind": "unknown_tool", "reason": "no tool is called 'grep'"}]},
        ),
        ([Say(["<think>", "a", "b", "c"]), "Yes."], {"thinking_budget_tokens": 2}, {"ended_thoughts": ["budget"]}),
        ([Say(hermes()[:-20], "length")], {}, {"withheld": ["cut_off"]}),
        ([hermes() + hermes()], {"parallel_tool_calls": False}, {"withheld": ["not_first"]}),
        (
            ["It rains.", "{}"],
            {"response_format": {"type": "json_object"}},
            {"attempts": ["format"], "withheld": ["words"]},
        ),
        (['", "arguments": {}}', hermes()], {"tool_choice": "required"}, {"attempts": ["faulty_call"]}),
    ],
)
def test_it_names_what_happened(pair, replies, fields, expected):
    engine, proxy = pair(Vllm(write_calls=as_hermes))
    engine.script(*replies)
    assert proxy.chat(**fields).json().get("toolmend") == expected


def test_it_tells_of_turns_that_were_left_out(pair):
    engine, proxy = pair(Windowed())
    engine.script(*["Yes."] * 9)
    history = [{"role": role, "content": "x" * 500} for _ in range(9) for role in ("user", "assistant")]
    response = proxy.post("/v1/responses", {"model": "m", "input": [*history, QUESTION], "truncation": "auto"})
    assert response.json()["toolmend"] == {"left_out": ["turns"]}
