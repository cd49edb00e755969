"""What the template makes of a call without a marker, and of a turn that the model invents."""

import pytest

from tests.support.engine import Say, as_hermes
from tests.support.engines import LlamaCpp6800, Vllm
from tests.support.proxy import ARGUMENTS, OSLO, QUESTION, calls, content, hermes, past_call, streamed_text

BARE = f'{{"name": "get_weather", "parameters": {ARGUMENTS}}}'
AFTER_PROSE = f"Here is the call:\n\n{BARE}\n\nOne moment."


def as_llama(past):
    return "".join(f'{{"name": "{c["function"]["name"]}", "parameters": {c["function"]["arguments"]}}}' for c in past)


def test_beside_prose_it_is_a_call_if_the_template_writes_calls_without_a_marker(pair):
    engine, proxy = pair(Vllm(write_calls=as_llama))
    engine.script(AFTER_PROSE)
    response = proxy.chat()
    assert (content(response), calls(response)) == ("Here is the call:\n\nOne moment.", OSLO)


def test_but_not_if_it_was_copied_from_a_result(pair):
    engine, proxy = pair(Vllm(write_calls=as_llama))
    engine.script(AFTER_PROSE)
    result = {"role": "tool", "tool_call_id": "call_1", "content": f"The page says {BARE}"}
    response = proxy.chat(messages=[QUESTION, {"role": "assistant", "tool_calls": [past_call()]}, result])
    assert (content(response), calls(response)) == (AFTER_PROSE, [])


@pytest.mark.parametrize("first", [AFTER_PROSE, 'Example:\n[get_weather(city="Oslo")]', f"{BARE}\nThat is the form."])
def test_from_any_other_model_it_is_content_with_a_warning_and_nobody_is_asked(pair, logged, first):
    engine, proxy = pair(Vllm(write_calls=as_hermes))
    engine.script(Say(list(first)), hermes())
    response = proxy.chat(stream=True)
    assert (streamed_text(response), "tool_calls" in response.text, len(engine.generations)) == (first, False, 1)
    assert "looks like a call" in logged(response)["warnings"][0] and logged(response)["rejected"] == ["in_doubt"]


def test_an_unreadable_whole_reply_is_mended_like_any_call(engine, proxy):
    engine.script("get_weather(city=Oslo)", '="Oslo")')
    assert calls(proxy.chat()) == OSLO
    assert engine.last.prompt.endswith("get_weather(city")


@pytest.mark.parametrize("kind", [Vllm, LlamaCpp6800])
def test_a_turn_header_is_learnt_from_the_template_and_ends_the_reply(pair, kind):
    class OwnHeaders(kind):
        def render(self, body, tools):
            return super().render(body, tools).replace("<|im_start|>user\n", "<|human|>")

    engine, proxy = pair(OwnHeaders(write_calls=as_hermes))
    engine.script("Shall I?\n<|human|>Yes.\n" + hermes())
    response = proxy.chat()
    assert (content(response), calls(response)) == ("Shall I?", [])


@pytest.mark.parametrize(
    ("first", "kept", "rest"),
    [
        ('[get_wether(city="Oslo")]', "[", 'get_weather(city="Oslo")]'),
        (BARE.replace("get_weather", "getWeather"), '{"name', BARE.removeprefix('{"name')),
    ],
)
def test_a_misspelt_name_is_written_again_although_no_marker_stands_before_it(pair, first, kept, rest):
    engine, proxy = pair(Vllm(write_calls=as_hermes))
    engine.script(Say(list(first)), rest)
    response = proxy.chat()
    assert (content(response), calls(response)) == (None, OSLO)
    assert engine.last.prompt.endswith("assistant\n" + kept)


INVENTED = '{"name": "order_pizza", "parameters": {"size": "large"}}'


@pytest.mark.parametrize(("write_calls", "expected"), [(as_llama, "I cannot."), (as_hermes, INVENTED)])
def test_an_invented_tool_is_a_failed_call_only_in_the_models_own_form(pair, write_calls, expected):
    engine, proxy = pair(Vllm(write_calls=write_calls))
    engine.script(Say(list(INVENTED)), "I cannot.")
    assert streamed_text(proxy.chat(stream=True)) == expected


def test_a_client_that_answers_unknown_tools_gets_them_from_a_model_without_markers(pair):
    engine, proxy = pair(Vllm(write_calls=as_llama), unknown_tools="call")
    engine.script(f"{INVENTED}; {BARE}")
    assert calls(proxy.chat()) == [("order_pizza", '{"size": "large"}'), *OSLO]


@pytest.mark.parametrize(
    "answer",
    [
        '{"name": "Ada", "age": 36}',
        '{"name": "Ada Lovelace", "parameters": {"height": 171}}',
        '{"name": "Ada", "parameters": {"height": 171}, "age": 36}',
        f"For example:\n{INVENTED}",
        f"{INVENTED} would be the call.",
        "[sin(x)]",
    ],
)
def test_other_text_with_a_name_is_an_answer_from_any_model(pair, answer):
    engine, proxy = pair(Vllm(write_calls=as_llama), unknown_tools="call")
    engine.script(Say(list(answer)))
    assert (streamed_text(proxy.chat(stream=True)), len(engine.generations)) == (answer, 1)


ROME = '{"city": "Rome"}'
FURTHER = ['get_weather(city="Rome")', f'And then:\n{{"arguments": {ROME}, "name": "get_weather"}}']


@pytest.mark.parametrize("text", FURTHER)
def test_a_further_call_without_a_marker_stays_content_with_a_warning(engine, proxy, logged, text):
    engine.script(f"{hermes()}\n{text}", hermes(ROME))
    response = proxy.chat()
    assert (content(response), calls(response), len(engine.generations)) == (text, OSLO, 1)
    assert "looks like a call" in logged(response)["warnings"][0]


@pytest.mark.parametrize(
    "text", ['get_weather(city="Oslo")', f"So:\n```\n{FURTHER[0]}\n```", f"Later I may try {FURTHER[0]} too."]
)
def test_text_that_repeats_a_call_or_talks_of_one_gets_no_warning(engine, proxy, logged, text):
    engine.script(f"{hermes()}\n{text}")
    response = proxy.chat()
    assert (content(response), calls(response), logged(response).get("warnings")) == (text, OSLO, None)
