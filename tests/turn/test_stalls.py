"""Replies with which the model ends its turn too early, and calls where only words are allowed."""

import pytest

from tests.support.engine import Say, as_hermes
from tests.support.engines import LlamaCpp6800, LmDeploy09, Sglang, Vllm
from tests.support.proxy import OSLO, calls, choice, content, deltas, hermes, streamed_text

CONTINUING = [Vllm, Sglang, LlamaCpp6800]
OPENER = "I will look.\n<tool_call>"
START = "<|im_start|>assistant\n"


@pytest.mark.parametrize("kind", CONTINUING)
@pytest.mark.parametrize(
    ("prompt_end", "first", "goes_on_after"),
    [
        (START, "", START + "\n"),
        (START + "<think>\n", "Hm.", "<think>\nHm.\n</think>\n\n"),
        (START, "<think>Hm.", "<think>\nHm.\n</think>\n\n"),
        (START, "<think>Hm.</think>", "<think>\nHm.\n</think>\n\n"),
    ],
)
def test_after_nothing_or_only_reasoning_the_model_goes_on(pair, kind, prompt_end, first, goes_on_after):
    engine, proxy = pair(kind(write_calls=as_hermes, prompt_end=prompt_end))
    engine.script(first, "Looking.\n" + hermes())
    response = proxy.chat()
    assert (content(response), calls(response)) == ("Looking.", OSLO)
    assert choice(response)["message"].get("reasoning_content") == ("Hm." if first else None)
    assert engine.last.prompt.endswith(goes_on_after)
    assert not engine.last.body.keys() & {"response_format", "json_schema"}


@pytest.mark.parametrize("kind", CONTINUING)
@pytest.mark.parametrize(
    ("first", "goes_on_after", "rest", "text"),
    [
        ("So.\n<tool_call>", "So.\n<tool_call>", hermes().removeprefix("<tool_call>") + "\nDone.", "So.\nDone."),
        ("Looking.\n<tool_call>\n", "Looking.\n<tool_call>\n", hermes().removeprefix("<tool_call>\n"), "Looking."),
        ("Looking. <tool_call>", "Looking. <tool_call>", hermes().removeprefix("<tool_call>"), "Looking."),
        ("<tool_call>\n</tool_call>", START + "<tool_call>\n", hermes().removeprefix("<tool_call>\n"), None),
    ],
)
def test_after_a_lone_opener_the_model_goes_on_with_nothing_added(pair, kind, first, goes_on_after, rest, text):
    engine, proxy = pair(kind(write_calls=as_hermes))
    engine.script(first, rest)
    response = proxy.chat()
    assert (content(response), calls(response), choice(response)["finish_reason"]) == (text, OSLO, "tool_calls")
    assert engine.last.prompt.endswith(goes_on_after) and engine.last.body["temperature"] == 0


def test_after_its_own_next_step_the_model_goes_on_with_nothing_added(engine, proxy):
    engine.script("Let me look it up.", "\n" + hermes())
    response = proxy.chat()
    assert (content(response), calls(response)) == ("Let me look it up.", OSLO)
    assert engine.last.prompt.endswith(START + "Let me look it up.")


@pytest.mark.parametrize("first", [OPENER, "Let me look it up."])
@pytest.mark.parametrize("words", [" But do not run it:\n", "No.\n", " I will look.\n"])
def test_a_call_after_more_words_is_not_taken(engine, proxy, first, words):
    engine.script(first, words + hermes(), hermes())
    response = proxy.chat()
    assert (content(response), calls(response), len(engine.generations)) == (first, [], 2)


def test_an_engine_that_cannot_continue_is_never_reminded_to_call(pair, logged):
    engine, proxy = pair(LmDeploy09())
    engine.script(OPENER, hermes())
    response = proxy.chat()
    assert (calls(response), len(engine.generations)) == ([], 1)
    assert "a call seems to be due" in logged(response)["warnings"][0]


def test_after_an_empty_reply_such_an_engine_is_told_at_once(pair):
    engine, proxy = pair(LmDeploy09())
    engine.script("", hermes())
    assert calls(proxy.chat()) == OSLO
    assert engine.last.body["messages"][-1]["role"] == "user" and "response_format" not in engine.last.body


def test_the_call_after_a_lone_opener_is_mended_too(engine, proxy):
    engine.script(OPENER, hermes('{"city": Oslo}').removeprefix("<tool_call>"), '": "Oslo"}}')
    assert calls(proxy.chat()) == OSLO


@pytest.mark.parametrize(("first", "later", "steps"), [("", "", 2), (OPENER, " Oslo and Rome.", 1)])
@pytest.mark.parametrize("reask", [0, 1])
def test_a_stall_that_remains_is_a_warning_and_is_counted(pair, logged, first, later, steps, reask):
    engine, proxy = pair(reask=reask)
    engine.script(first, later, later, hermes())
    response = proxy.chat()
    assert (content(response), calls(response), len(engine.generations)) == (first, [], 1 + steps * reask)
    assert "ended its turn" in logged(response)["warnings"][-1]
    assert proxy.metric("toolmend_stalls_total") == 1


@pytest.mark.parametrize(
    ("first", "fields"),
    [
        ("Let me know if you need more.", {}),
        ("This deletes it. Type YES to confirm:", {}),
        ("A call starts with this tag:\n<tool_call>", {}),
        ("I will look if that is fine.\n<tool_call>", {}),
        ("I will not look.\n<tool_call>", {}),
        ("Is Oslo right? Then I'll look.\n<tool_call>", {}),
        ("如果需要，我将查询天气。\n<tool_call>", {}),
        ("Write <tool_call>", {}),
        (Say(OPENER, "length"), {}),
        (Say(OPENER, end={"stop_reason": "X"}), {"stop": ["X"]}),
        (hermes() + "\nAnd then:", {}),
        (OPENER, {"tools": None}),
        ("", {"tool_choice": "none"}),
    ],
)
def test_other_endings_are_no_stall(engine, proxy, first, fields):
    engine.script(first, hermes())
    assert proxy.chat(**fields).status_code == 200 and len(engine.generations) == 1


FRAMED_CALL = '<|channel|>commentary to=functions.get_weather<|message|>{"city": "Oslo"}<|call|>'
PARSED_CALL = {"tool_calls": [{"index": 0, "function": {"name": "get_weather", "arguments": '{"city": "Oslo"}'}}]}


@pytest.mark.parametrize("call", [FRAMED_CALL, f"<think>I will look. {hermes()}</think>", Say([PARSED_CALL])])
def test_under_none_a_call_is_seen_although_the_content_does_not_show_it(engine, proxy, call):
    engine.script(call, "It rains.")
    assert streamed_text(proxy.chat(tool_choice="none", stream=True)) == "It rains."


@pytest.mark.parametrize("second", [FRAMED_CALL, Say([PARSED_CALL])])
def test_under_none_another_call_is_no_answer_in_words(engine, proxy, second):
    engine.script(hermes(), second)
    assert content(proxy.chat(tool_choice="none")) == hermes()


@pytest.mark.parametrize("call", [hermes(), '{"name": "get_weather", "arguments": {}}', hermes("{oops}")])
def test_under_none_a_reply_that_is_only_a_call_is_asked_for_in_words(engine, proxy, call):
    engine.script(Say(list(call)), "It rains.")
    assert streamed_text(proxy.chat(tool_choice="none", stream=True)) == "It rains."
    engine.script(call, call)
    assert content(proxy.chat(tool_choice="none")) == call


@pytest.mark.parametrize("text", ["Like this:\n" + hermes(), hermes() + "\nThat is the form.", "It rains a lot."])
def test_under_none_a_reply_with_words_streams_untouched(engine, proxy, text):
    engine.script(Say(list(text)))
    response = proxy.chat(tool_choice="none", stream=True)
    assert (streamed_text(response), len(engine.generations), "tool_calls" in str(deltas(response))) == (text, 1, False)
