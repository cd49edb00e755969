"""tool_choice, strict, response_format and the second chance."""

import json

import jsonschema_rs
import pytest

from proxy.core.tools.toolset import Tool
from proxy.prompt.constraint import Constraint
from tests.support.engine import Engine, Refuse, Say, as_hermes, chunk, sse
from tests.support.engines import LlamaCpp6800, LmDeploy09, Sglang, Vllm
from tests.support.proxy import (
    ARGUMENTS,
    CITY,
    OSLO,
    WEATHER,
    calls,
    choice,
    content,
    events,
    hermes,
    streamed_text,
)

BARE = f'{{"name": "get_weather", "arguments": {ARGUMENTS}}}'
UNREADABLE, OFF_SCHEMA = hermes('{"city": Oslo}'), hermes('{"town": "Oslo"}')
STRICT = [{"type": "function", "function": WEATHER["function"] | {"strict": True}}]
CLOCK = {"type": "function", "function": {"name": "now", "parameters": {"type": "object"}}}
NAMED = {"type": "function", "function": {"name": "get_weather"}}
ANSWER = {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]}
FORMAT = {"type": "json_schema", "json_schema": {"name": "out", "schema": ANSWER}}


def admits(seen, name, arguments):
    schema = seen.body["response_format"]["json_schema"]["schema"]
    return jsonschema_rs.is_valid(schema, {"name": name, "arguments": arguments})


def test_required_and_named_are_constrained_to_the_tools_that_they_admit(engine, proxy):
    engine.script(BARE + "  \n", BARE)
    assert calls(proxy.chat(tools=[WEATHER, CLOCK], tool_choice="required")) == OSLO
    assert admits(engine.last, "now", {}) and admits(engine.last, "get_weather", {"city": "x"})
    assert calls(proxy.chat(tools=[WEATHER, CLOCK], tool_choice=NAMED, response_format={"type": "json_object"})) == OSLO
    assert not admits(engine.last, "now", {}) and not admits(engine.last, "get_weather", {})


def test_the_definitions_of_several_tools_stay_apart_in_a_constraint():
    def tool(name, kind):
        properties = {"$ref": {"$ref": "#/$defs/V"}, "self": {"$ref": "#"}, "far": {"$ref": "http://127.0.0.1:1/x"}}
        return Tool(name, {"type": "object", "properties": properties, "$defs": {"V": {"type": kind}}})

    schema = Constraint((tool("a", "string"), tool("b", "integer"))).schema()
    verdicts = [jsonschema_rs.is_valid(schema, {"name": name, "arguments": {"self": {"$ref": 1}}}) for name in "ab"]
    assert verdicts == [False, True]
    assert "127.0.0.1" not in json.dumps(schema)


def test_a_schema_that_the_engine_cannot_compile_is_loosened(engine, proxy):
    engine.script(lambda handler: handler.stream(sse({"error": {"message": "Invalid grammar", "code": 400}})), BARE)
    assert calls(proxy.chat(tool_choice="required")) == OSLO
    assert admits(engine.last, "get_weather", {})


def opens_itself(body):
    off = (body.get("chat_template_kwargs") or {}).get("enable_thinking") is False
    return "<|im_start|>assistant\n" + ("<think>\n\n</think>\n\n" if off else "")


@pytest.mark.parametrize("kind", [Vllm, Sglang, LlamaCpp6800])
@pytest.mark.parametrize(
    ("prompt_end", "thought"), [("<|im_start|>assistant\n<think>\n", "Hm."), (opens_itself, "<think>\nHm.")]
)
def test_a_thinking_model_thinks_before_a_forced_call(pair, kind, prompt_end, thought):
    engine, proxy = pair(kind(prompt_end=prompt_end, write_calls=as_hermes))
    engine.script(Say(thought, end={"stop_reason": "</think>"}), hermes().partition("get_weather")[2])
    response = proxy.chat(tool_choice="required", max_tokens=100)
    assert (calls(response), choice(response)["message"]["reasoning_content"]) == (OSLO, "Hm.")
    first, second = engine.generations
    assert first.body["stop"] == ["</think>"] and not first.body.keys() & {"response_format", "json_schema"}
    assert second.prompt.endswith('assistant\n<think>\nHm.\n</think>\n\n<tool_call>\n{"name": "get_weather')
    assert second.body.get("max_tokens", second.body.get("n_predict")) == 93
    assert response.json()["usage"]["completion_tokens"] == 14


def test_without_constraints_a_missing_call_is_asked_for_again(pair):
    engine, proxy = pair(Engine())
    engine.script("It may rain.", hermes())
    response = proxy.chat(tool_choice="required")
    assert (content(response), calls(response)) == ("It may rain.", OSLO)


def test_none_takes_the_tools_out_of_the_prompt(engine, proxy):
    engine.script("It rains.")
    assert content(proxy.chat(tool_choice="none")) == "It rains."
    assert "get_weather" not in engine.last.prompt


def test_allowed_tools_admits_only_those(engine, proxy):
    engine.script(hermes("{}", "now") + hermes())
    subset = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [NAMED]}}
    assert calls(proxy.chat(tools=[WEATHER, CLOCK], tool_choice=subset)) == OSLO


def test_an_engine_that_cannot_continue_is_told_the_reason_at_once(pair):
    engine, proxy = pair(LmDeploy09())
    engine.script("Looking.\n" + UNREADABLE, BARE)
    response = proxy.chat(tools=[WEATHER, CLOCK])
    assert (content(response), calls(response)) == ("Looking.", OSLO)
    usage = response.json()["usage"]
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (len(engine.generations[0].prompt), 14)
    said, result = engine.last.body["messages"][-2:]
    assert said["content"] == "Looking." and "cannot be read" in result["content"]


def test_mended_calls_take_the_places_of_the_bad_ones(engine, proxy):
    rome = UNREADABLE.replace("Oslo", "Rome")
    engine.script(UNREADABLE + hermes("{}", "now") + rome, '": "Oslo"}}', '": "Rome"}}')
    response = proxy.chat(tools=[WEATHER, CLOCK])
    assert calls(response) == [*OSLO, ("now", "{}"), ("get_weather", '{"city": "Rome"}')]


FAILURES = {
    "refused": Refuse("no", 500),
    "as bad": UNREADABLE,
    "cut off": Say(BARE[:-5], "length"),
    "broken off": lambda handler: handler.stream(sse(chunk({"content": BARE}))),
}


@pytest.mark.parametrize("second", FAILURES.values(), ids=FAILURES)
def test_if_the_second_attempt_fails_the_first_reading_stands(engine, proxy, second):
    engine.script(UNREADABLE, second, second)
    assert choice(proxy.chat())["message"] == {"role": "assistant", "content": UNREADABLE}


@pytest.mark.parametrize(
    "reply",
    [
        UNREADABLE + "\nThat is the form.",
        UNREADABLE.replace("</tool_call>", "That is the form."),
        "So:\n" + hermes(name="other") + "\nShall I?",
        Say(UNREADABLE, "length"),
        "So: `" + BARE,
    ],
)
def test_examples_and_cut_off_replies_are_not_asked_again(engine, proxy, reply):
    engine.script(reply, BARE)
    assert calls(proxy.chat()) == []
    assert len(engine.generations) == 1


def test_a_lone_call_to_no_tool_is_asked_again_without_a_constraint(engine, proxy):
    engine.script(hermes(name="search"), "I cannot search.")
    assert streamed_text(proxy.chat(stream=True)) == "I cannot search."
    assert "response_format" not in engine.last.body
    assert "'search'" in engine.last.body["messages"][-1]["content"]


@pytest.mark.parametrize(("count", "expected"), [(0, []), (1, []), (2, OSLO)])
def test_the_number_of_second_chances_is_a_setting(pair, count, expected):
    engine, proxy = pair(LmDeploy09(), reask=count)
    engine.script(UNREADABLE, UNREADABLE, BARE)
    assert calls(proxy.chat()) == expected
    assert len(engine.generations) == count + 1


def test_a_strict_call_is_valid_or_an_error(engine, proxy):
    engine.script(OFF_SCHEMA, BARE, *[OFF_SCHEMA] * 2, hermes() + OFF_SCHEMA, OFF_SCHEMA)
    assert calls(proxy.chat(tools=STRICT)) == OSLO
    response = proxy.chat(tools=STRICT)
    assert (response.status_code, response.json()["error"]["code"]) == (502, "invalid_tool_call")
    streamed = proxy.chat(tools=STRICT, stream=True)
    assert "error" in events(streamed)[-1] and "tool_calls" not in streamed.text


def test_a_cut_off_call_can_be_an_error(pair):
    engine, proxy = pair(on_cut_off="error")
    cut = hermes()[:-20]
    engine.script(Say(cut, "length"), Say(hermes() + cut, "length"), Say("Words", "length"))
    assert events(proxy.chat(stream=True))[-1]["error"]["type"] == "invalid_request_error"
    assert calls(proxy.chat()) == OSLO
    assert choice(proxy.chat())["finish_reason"] == "length"


@pytest.mark.parametrize(("end", "expected"), [({"stop_reason": "X"}, []), ({}, []), ({"stop_reason": None}, OSLO)])
def test_closers_are_supplied_only_if_no_stop_string_can_have_ended_the_reply(engine, proxy, end, expected):
    engine.script(Say('<tool_call>{"name": "get_weather", "arguments": {"city": "Oslo"', end=end))
    assert calls(proxy.chat(stop=["X"])) == expected


def test_with_tools_and_a_format_the_model_may_call(engine, proxy):
    engine.script(hermes(), BARE, '{"answer": "rain"}')
    assert calls(proxy.chat(response_format=FORMAT)) == calls(proxy.chat(response_format=FORMAT)) == OSLO
    assert content(proxy.chat(response_format=FORMAT)) == '{"answer": "rain"}'
    assert all("response_format" not in seen.body for seen in engine.generations)


def test_with_tools_and_a_format_an_answer_is_made_to_fit(engine, proxy):
    engine.script("It rains.", '{"answer": "rain"}')
    assert streamed_text(proxy.chat(response_format=FORMAT, stream=True)) == '{"answer": "rain"}'
    assert engine.last.body["response_format"] == FORMAT


def test_constrained_json_is_not_reasoning_although_the_prompt_opened_it(pair):
    engine, proxy = pair(Vllm(prompt_end="assistant\n<think>\n"))
    engine.script('{"answer": "rain"}')
    assert content(proxy.chat(tools=None, response_format=FORMAT)) == '{"answer": "rain"}'


def test_unknown_tools_can_be_passed_on(pair):
    engine, proxy = pair(unknown_tools="call")
    engine.script(hermes(name="search"), BARE.replace("get_weather", "Sigrid"))
    assert calls(proxy.chat()) == [("search", ARGUMENTS)]
    assert calls(proxy.chat()) == []


def test_a_narrowed_set_of_dialects_still_reads_forced_calls(pair):
    engine, proxy = pair(dialect=["mistral"])
    engine.script(hermes(), f"[TOOL_CALLS]get_weather[ARGS]{ARGUMENTS}", BARE)
    assert content(proxy.chat()) == hermes()
    assert calls(proxy.chat()) == calls(proxy.chat(tool_choice="required")) == OSLO


def test_a_schema_check_opens_no_connection(engine, proxy):
    schema = CITY | {"properties": {"city": {"$ref": f"{engine.url}/schema.json"}}}
    engine.script(hermes())
    assert calls(proxy.chat(tools=[{"function": {"name": "get_weather", "parameters": schema}}])) == OSLO
    assert "/schema.json" not in [seen.path for seen in engine.requests]


def test_a_users_dialect_does_not_lend_its_name_to_harmony(pair, tmp_path, logged):
    (tmp_path / "acme.toml").write_text('[[dialect]]\nname = "acme"\nshape = "object"\nmessage_ends = ["<acme:end>"]')
    engine, proxy = pair(dialect_file=tmp_path / "acme.toml")
    engine.script(f"<|channel|>commentary to=functions.get_weather<|message|>{ARGUMENTS}")
    assert logged(proxy.chat())["dialects"] == ["harmony"]


def test_the_limit_on_held_text_holds_for_every_choice(pair):
    engine, proxy = pair(max_held=1000)
    long_call = chunk({"content": hermes(json.dumps({"city": "x" * 2000}))}, "stop")
    engine.script(lambda handler: handler.stream(sse(long_call, chunk({"content": "No."}, "stop", 1))))
    assert proxy.chat(n=2).json()["error"]["code"] == "reply_too_large"


def test_each_choice_that_calls_under_none_is_asked_for_words(engine, proxy):
    engine.script(hermes(), "One.", hermes(), "Two.")
    choices = proxy.chat(n=2, tool_choice="none").json()["choices"]
    assert [one["message"]["content"] for one in choices] == ["One.", "Two."]
