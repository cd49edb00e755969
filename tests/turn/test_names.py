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
def test_a_misspelt_name_is_written_again_and_the_arguments_stay(pair, logged, name):
    engine, proxy = pair(Vllm(write_calls=as_hermes))
    engine.script(hermes(name=name), hermes(ROME).partition('{"name')[2])
    response = proxy.chat()
    assert (content(response), calls(response), logged(response)["repairs"]) == (None, OSLO, ["name"])
    assert engine.last.prompt.endswith('<tool_call>\n{"name') and "response_format" not in engine.last.body


@pytest.mark.parametrize("name", ["get_weather_history", "set_weather", "get_population"])
def test_with_a_name_of_another_meaning_the_model_is_free_to_decline(engine, proxy, name):
    engine.script(hermes(name=name), "I cannot.")
    response = proxy.chat()
    assert (content(response), calls(response)) == ("I cannot.", [])
    assert engine.last.body["messages"][-1]["content"].endswith("or answer in words: get_weather.")


def test_a_name_is_mended_in_its_place_by_a_complaint_too(pair):
    engine, proxy = pair(LmDeploy09())
    engine.script(hermes(name="lookup") + hermes(ROME), hermes(ROME) + hermes('{"city": "Bergen"}'))
    assert calls(proxy.chat()) == [*OSLO, ("get_weather", ROME)]


@pytest.mark.parametrize("arguments", ['{"size": "large"}', "{}", '{"city": "Oslo", "size": "large"}'])
def test_an_invented_tool_never_becomes_a_real_one(engine, proxy, logged, arguments):
    invented = hermes(arguments, "order_pizza")
    engine.script(invented, hermes(), hermes())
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
