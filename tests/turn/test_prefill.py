"""Forced calls and second attempts, for a template that shows how the model writes a call."""

import json

import pytest

from tests.support.engine import Refuse, Say, as_hermes
from tests.support.engines import LlamaCpp6800, Sglang, Vllm
from tests.support.proxy import ARGUMENTS, OSLO, WEATHER, calls, choice, content, hermes, past_call, second_turn

pytestmark = pytest.mark.parametrize("kind", [Vllm, Sglang, LlamaCpp6800])

BEGUN = '<tool_call>\n{"name": "get_weather'
CLOCK = {"type": "function", "function": {"name": "now"}}
ROME = '{"city": "Rome"}'
BARE = f'{{"name": "get_weather", "arguments": {ARGUMENTS}}}'


def rest(arguments=ARGUMENTS):
    return f'", "arguments": {arguments}}}\n</tool_call>'


def schema(seen):
    return seen.body.get("json_schema") or seen.body.get("response_format", {}).get("json_schema", {}).get("schema")


def test_a_forced_call_is_begun_and_may_be_several(pair, kind):
    engine, proxy = pair(kind(write_calls=as_hermes))
    engine.script(rest() + "\n" + hermes(ROME))
    response = proxy.chat(tool_choice="required")
    assert (content(response), calls(response)) == (None, [*OSLO, ("get_weather", ROME)])
    assert engine.last.prompt.endswith("assistant\n" + BEGUN) and not schema(engine.last)


def test_among_several_tools_the_model_chooses(pair, kind):
    engine, proxy = pair(kind(write_calls=as_hermes))
    engine.script(f"\n{BARE}\n</tool_call>")
    assert calls(proxy.chat(tools=[CLOCK, WEATHER], tool_choice="required")) == OSLO
    assert engine.last.prompt.endswith("assistant\n<tool_call>")


def test_a_single_call_is_begun_and_its_end_is_left_to_the_model(pair, kind):
    engine, proxy = pair(kind(write_calls=as_hermes))
    engine.script(rest() + "\n" + hermes(ROME))
    assert calls(proxy.chat(tool_choice="required", parallel_tool_calls=False)) == OSLO
    assert engine.last.prompt.endswith(BEGUN) and not schema(engine.last)


def test_a_begun_call_that_breaks_its_schema_is_held_to_it_even_without_second_attempts(pair, kind):
    engine, proxy = pair(kind(write_calls=as_hermes), reask=0)
    engine.script(rest('{"town": "Oslo"}'), BARE)
    assert calls(proxy.chat(tool_choice="required")) == OSLO
    assert schema(engine.last)["$defs"]["call"]["required"] == ["name", "arguments"]


def test_a_model_that_begins_anew_is_read_all_the_same(pair, kind):
    engine, proxy = pair(kind(write_calls=as_hermes))
    engine.script(hermes())
    response = proxy.chat(tool_choice="required")
    assert (content(response), calls(response), len(engine.generations)) == (None, OSLO, 1)


@pytest.mark.parametrize("failure", ["", " is not what I need.", Say(" is", "length")])
def test_the_schema_is_the_last_resort_and_allows_several_calls(pair, kind, failure):
    engine, proxy = pair(kind(write_calls=as_hermes), reask=0)
    engine.script(failure, f"[{BARE}, {BARE.replace('Oslo', 'Rome')}]")
    response = proxy.chat(tool_choice="required")
    assert (content(response), calls(response)) == (None, [*OSLO, ("get_weather", ROME)])
    assert engine.last.prompt.endswith("assistant\n") and schema(engine.last)["anyOf"][1]["type"] == "array"


@pytest.mark.parametrize("written", ["", '", "arguments": {"city": "Os'])
def test_a_begun_call_that_the_limit_cuts_leaves_no_markup(pair, kind, written):
    engine, proxy = pair(kind(write_calls=as_hermes))
    engine.script(Say(written, "length"), Say(BARE[:-4], "length"))
    response = proxy.chat(tool_choice="required")
    assert (content(response) or "", calls(response), choice(response)["finish_reason"]) == ("", [], "length")


def test_a_clients_own_grammar_is_neither_begun_nor_replaced(pair, kind):
    engine, proxy = pair(kind(write_calls=as_hermes))
    engine.script(hermes())
    assert calls(proxy.chat(tool_choice="required", grammar="root ::= .*")) == OSLO
    assert engine.last.prompt.endswith("assistant\n") and not schema(engine.last)
    assert engine.last.body["grammar"] == "root ::= .*"


def test_a_template_that_drops_past_calls_keeps_its_own_tools(pair, kind):
    engine, proxy = pair(kind(write_calls=lambda calls: ""))
    engine.script(hermes(), "It rains.")
    proxy.chat()
    assert content(proxy.chat(messages=second_turn())) == "It rains."
    first, second = engine.generations
    assert second.prompt.startswith(first.prompt) and ARGUMENTS in second.prompt


def test_a_template_that_fails_on_tools_gets_them_written_whatever_it_says(pair, kind):
    class Failing(kind):
        def render(self, body, tools):
            if tools:
                raise Refuse("no such thing", 500)
            return super().render(body, tools)

    engine, proxy = pair(Failing())
    engine.script(hermes())
    assert calls(proxy.chat()) == OSLO
    assert "You can call functions" in engine.last.prompt


def test_a_list_that_is_filled_with_one_call_is_that_call(pair, kind):
    engine, proxy = pair(kind())
    engine.script(f"[{', '.join([BARE] * 8)}]")
    assert calls(proxy.chat(tool_choice="required")) == OSLO


@pytest.mark.parametrize(("parallel", "several"), [(None, False), (True, True)])
def test_a_model_whose_template_has_no_tools_gets_a_list_only_on_request(pair, kind, parallel, several):
    engine, proxy = pair(kind(template_has_tools=False))
    engine.script('{"name": "get_weather", "arguments": {"city": "Oslo"}}')
    assert calls(proxy.chat(tool_choice="required", parallel_tool_calls=parallel)) == OSLO
    assert ("maxItems" in str(engine.last.body)) == several


def as_tags(made):
    def call(function):
        values = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in json.loads(function["arguments"]).items())
        return f"<tool_call>\n<function={function['name']}>\n{values}</function>\n</tool_call>"

    return "\n".join(call(one["function"]) for one in made)


def test_the_start_of_a_forced_call_that_the_model_spoils_never_becomes_content(pair, kind):
    engine, proxy = pair(kind(write_calls=as_tags))
    engine.script(
        "Hm.\n</think>\n\n" + as_tags([past_call()]), '{"name": "get_weather", "arguments": {"city": "Oslo"}}'
    )
    response = proxy.chat(tool_choice="required")
    assert engine.generations[0].prompt.endswith("<function=get_weather")
    assert (calls(response), content(response)) == (OSLO, None)
