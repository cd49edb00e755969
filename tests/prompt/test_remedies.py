"""What is sent after a refusal. The remedies for a template's own rules are in test_history.py."""

import re

import pytest

from proxy.observe.explanations import REMEDIES
from proxy.prompt.remedies import Remedy
from tests.support.engine import Engine, Refuse, Say
from tests.support.engines import Vllm
from tests.support.proxy import (
    ARGUMENTS,
    OSLO,
    QUESTION,
    calls,
    content,
    hermes,
    past_call,
    second_turn,
)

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


def test_a_remedy_comes_before_any_new_probe_and_is_noted(pair, logged):
    engine, proxy = pair()
    engine.script("One.", Refuse("System message must be at the beginning."), "Two.")
    proxy.chat()
    engine.requests.clear()
    response = proxy.chat(messages=[QUESTION, {"role": "system", "content": "Be brief."}])
    assert content(response) == "Two." and not any(b"Hello." in seen.raw for seen in engine.requests)
    assert logged(response)["remedies"] == ["leading_system_only"]
    assert proxy.metric('toolmend_remedies_total{model="m",remedy="leading_system_only"}') == 1


def test_the_history_suggests_a_remedy_where_the_words_do_not(engine, proxy):
    engine.script(Refuse("Bad request."), "Fine.")
    assert content(proxy.chat(messages=second_turn(past_call("a"), past_call("b")))) == "Fine."
    assert [message["role"] for message in engine.last.body["messages"]][1:] == ["assistant", "tool"] * 2


@pytest.mark.parametrize(
    "words", ['Invalid body: {"stream_options": {}, "tool_choice": 1, "schema": 2}', "temperature must be below 2"]
)
def test_an_echo_or_the_clients_own_mistake_is_not_remedied(pair, words):
    engine, proxy = pair(Engine())
    engine.script(*[Refuse(words)] * 9)
    assert proxy.chat(tool_choice="required", temperature=3).json()["error"]["message"] == words
    assert len(engine.generations) == 1


def test_required_without_its_constraint_ends_in_an_error_and_a_warning(engine, proxy, logged):
    engine.script(*[Refuse("response_format is not supported")] * 2, "It may rain.", "It may.")
    response = proxy.chat(tool_choice="required")
    assert (response.status_code, response.json()["error"]["code"]) == (502, "no_tool_call")
    assert "could only be checked" in logged(response)["warnings"][-1]


@pytest.mark.parametrize("words", [Say("It may rain"), Say("It may rain", "length"), Say(["word "] * 200, "abort")])
def test_a_model_that_answers_in_place_of_thinking_is_still_made_to_call(pair, words):
    def opens_itself(body):
        return "assistant\n" + (
            "<think>\n\n</think>\n\n"
            if "chat_template_kwargs" in body and "enable_thinking" in body["chat_template_kwargs"]
            else ""
        )

    engine, proxy = pair(Vllm(prompt_end=opens_itself))
    engine.script(words, BARE)
    response = proxy.chat(tool_choice="required")
    assert (content(response), calls(response)) == (None, OSLO)


def test_every_remedy_is_explained():
    assert REMEDIES.keys() == set(Remedy)
