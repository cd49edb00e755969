"""What is sent after a refusal. The remedies for a template's own rules are in test_history.py."""

import re

from tests.support.engine import Engine, Refuse
from tests.support.proxy import ARGUMENTS, OSLO, calls, content, hermes, second_turn

BARE = f'{{"name": "get_weather", "arguments": {ARGUMENTS}}}'


def test_ids_get_mistrals_form_when_the_template_demands_it(pair):
    engine, proxy = pair(Engine())
    engine.script(Refuse("Tool call IDs should be alphanumeric strings with length 9!"), "Fine.")
    assert content(proxy.chat(messages=second_turn())) == "Fine."
    _, asked, answered = engine.last.body["messages"]
    assert re.fullmatch("[A-Za-z0-9]{9}", asked["tool_calls"][0]["id"])
    assert answered["tool_call_id"] == asked["tool_calls"][0]["id"]


def test_usage_is_not_asked_of_an_engine_that_refuses_the_option(pair):
    engine, proxy = pair(Engine())
    engine.script(Refuse("Unknown field: stream_options"), "Fine.")
    assert content(proxy.chat()) == "Fine."
    assert ["stream_options" in seen.body for seen in engine.generations] == [True, False]


def test_a_refused_tool_choice_becomes_a_constraint(pair):
    engine, proxy = pair(Engine())
    engine.script(Refuse("tool_choice required is not supported"), BARE)
    assert calls(proxy.chat(tool_choice="required")) == OSLO
    assert "tool_choice" not in engine.last.body
    assert "get_weather" in str(engine.last.body["response_format"])


def test_a_constraint_is_loosened_before_it_is_given_up(engine, proxy):
    engine.script(Refuse("response_format is not supported"), Refuse("response_format is not supported"), BARE)
    assert calls(proxy.chat(tool_choice="required")) == OSLO
    formats = [str(seen.body.get("response_format")) for seen in engine.generations]
    assert [("city" in one, "get_weather" in one) for one in formats] == [(True, True), (False, True), (False, False)]


def test_the_form_that_a_remedy_asks_for_is_read_whichever_dialects_were_chosen(pair):
    engine, proxy = pair(Engine(), dialect=["mistral"])
    engine.script(Refuse("m does not support tools"), hermes())
    assert calls(proxy.chat()) == OSLO
