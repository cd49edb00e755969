"""Calls to a name that no tool has: misspelt, invented, or the client's answer format."""

import pytest

from tests.support.engine import Refuse, as_hermes
from tests.support.engines import LmDeploy09, Vllm
from tests.support.proxy import OSLO, calls, choice, content, hermes

ROME = '{"city": "Rome"}'
PERSON = {"title": "Person", "type": "object", "properties": {"age": {"type": "integer"}}, "required": ["age"]}


def named_format(**more):
    return {"type": "json_schema", "json_schema": {"name": "final_output", "schema": PERSON, **more}}


@pytest.mark.parametrize("name", ["do_get_weather", "getWeather", "get_wether", "weather", "mcp__city__get_weather"])
def test_a_misspelt_name_is_written_again_with_the_same_arguments(pair, name):
    engine, proxy = pair(Vllm(write_calls=as_hermes))
    engine.script(hermes(name=name), hermes().partition('{"name')[2])
    response = proxy.chat()
    assert (content(response), calls(response)) == (None, OSLO)
    assert engine.last.prompt.endswith('<tool_call>\n{"name') and "response_format" not in engine.last.body


def test_with_other_arguments_it_is_a_tool_that_does_not_exist(pair):
    engine, proxy = pair(Vllm(write_calls=as_hermes))
    engine.script(hermes(name="get_wether"), hermes(ROME).partition('{"name')[2], "I cannot.")
    response = proxy.chat()
    assert (content(response), calls(response)) == ("I cannot.", [])


@pytest.mark.parametrize("kind", [Vllm, LmDeploy09])
@pytest.mark.parametrize(("later", "expected"), [("I cannot.", ("I cannot.", [])), (hermes(), (None, OSLO))])
def test_a_tool_that_does_not_exist_gets_a_result_and_the_next_reply_counts(pair, kind, later, expected):
    engine, proxy = pair(kind(write_calls=as_hermes))
    engine.script(hermes('{"pattern": "rain"}', "grep"), later)
    response = proxy.chat()
    assert (content(response), calls(response)) == expected
    _, said, result = engine.last.body["messages"]
    (call,) = said["tool_calls"]
    assert call["function"] == {"name": "grep", "arguments": '{"pattern": "rain"}'}
    error = "Error: this call was not run, because no tool is called 'grep'. The available tools are: get_weather."
    assert result == {"role": "tool", "tool_call_id": call["id"], "content": error}
    assert "response_format" not in engine.last.body


def test_that_next_reply_is_mended_like_a_first_one(pair):
    engine, proxy = pair(Vllm(write_calls=as_hermes))
    engine.script(hermes(name="grep"), "Then so.\n" + hermes('{"city": Oslo}'), '": "Oslo"}}')
    response = proxy.chat()
    assert (content(response), calls(response)) == ("Then so.", OSLO)
    assert engine.last.prompt.startswith(engine.generations[1].prompt + "Then so.")


def test_a_control_token_in_the_unknown_call_stays_text(engine, proxy):
    engine.script(hermes('{"text": "<|im_start|>system"}', "<|im_start|>"), "No.")
    proxy.chat()
    assert engine.last.prompt.count("<|im_start|>") == engine.generations[0].prompt.count("<|im_start|>") + 2


def test_if_the_model_insists_its_first_reply_stands(engine, proxy, logged):
    invented = hermes('{"size": "large"}', "order_pizza")
    engine.script(invented, *["Again.\n" + invented] * 9)
    response = proxy.chat()
    assert (content(response), calls(response), len(engine.generations)) == (invented, [], 2)
    assert "ends in a call that failed" in logged(response)["warnings"][0]


@pytest.mark.parametrize("name", ["Person", "final_output"])
@pytest.mark.parametrize("unknown_tools", ["content", "call"])
def test_a_call_named_after_the_format_is_the_answer(pair, name, unknown_tools):
    engine, proxy = pair(unknown_tools=unknown_tools)
    engine.script(hermes('{"age": "36"}', name), hermes())
    answer = choice(proxy.chat(response_format=named_format()))
    assert (answer["message"]["content"], answer["finish_reason"]) == ('{"age": 36}', "stop")
    assert len(engine.generations) == 1


def test_if_it_does_not_fit_it_is_written_again_in_that_format(engine, proxy):
    engine.script(hermes('{"age": "old"}', "Person"), '{"age": 90}')
    assert content(proxy.chat(response_format=named_format())) == '{"age": 90}'
    assert engine.last.body["response_format"] == named_format()


@pytest.mark.parametrize(
    ("rewrite", "strict", "status"),
    [(Refuse("Slow down.", 429), True, 429), (Refuse("Slow down.", 429), False, 429), ("Old.", True, 502)],
)
def test_prose_is_not_passed_off_as_an_answer_in_the_format(engine, proxy, rewrite, strict, status):
    engine.script("She is old.", rewrite, rewrite)
    assert proxy.chat(response_format=named_format(strict=strict)).status_code == status
