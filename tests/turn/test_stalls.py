"""Replies with which the model ends its turn too early, and calls where only words are allowed."""

import pytest

from tests.support.engine import Say, as_hermes
from tests.support.engines import LlamaCpp6800, LmDeploy09, Sglang, Vllm
from tests.support.proxy import OSLO, calls, choice, content, deltas, hermes, streamed_text

CONTINUING = [Vllm, Sglang, LlamaCpp6800]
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
        ("I will look.", "I will look.", "\n" + hermes() + "\nDone.", "I will look.\nDone."),
        ("Good. **Let me check if it rains:** \n", "rains:** \n", hermes(), "Good. **Let me check if it rains:** \n"),
        ("I’ll look.<|im_end|>", "I’ll look.", hermes(), "I’ll look."),
        ("好的。让我查一下天气。", "让我查一下天气。", hermes(), "好的。让我查一下天气。"),
        ("Looking.\n<tool_call>\n", "Looking.\n<tool_call>\n", hermes().removeprefix("<tool_call>\n"), "Looking."),
        ("Looking. <tool_call>", "Looking. <tool_call>", hermes().removeprefix("<tool_call>"), "Looking."),
        ("<tool_call>\n</tool_call>", START + "<tool_call>\n", hermes().removeprefix("<tool_call>\n"), None),
    ],
)
def test_after_an_announcement_the_model_goes_on_with_nothing_added(pair, kind, first, goes_on_after, rest, text):
    engine, proxy = pair(kind(write_calls=as_hermes))
    engine.script(first, rest)
    response = proxy.chat()
    assert (content(response), calls(response), choice(response)["finish_reason"]) == (text, OSLO, "tool_calls")
    assert engine.last.prompt.endswith(goes_on_after) and engine.last.body["temperature"] == 0


@pytest.mark.parametrize("words", [" But do not run it:\n", "\n<tool_call>Do not run it.\n", " I will look.\n"])
def test_a_call_after_more_words_is_not_taken(engine, proxy, words):
    engine.script("I will look.", words + hermes(), hermes())
    response = proxy.chat()
    assert (content(response), calls(response), len(engine.generations)) == ("I will look.", [], 2)


def test_an_engine_that_cannot_continue_is_never_reminded_to_call(pair, logged):
    engine, proxy = pair(LmDeploy09())
    engine.script("I will look.", hermes())
    response = proxy.chat()
    assert (calls(response), len(engine.generations)) == ([], 1)
    assert "a call seemed to be due" in logged(response)["warnings"][0]


def test_after_an_empty_reply_such_an_engine_is_told_at_once(pair):
    engine, proxy = pair(LmDeploy09())
    engine.script("", hermes())
    assert calls(proxy.chat()) == OSLO
    assert engine.last.body["messages"][-1]["role"] == "user" and "response_format" not in engine.last.body


def test_an_announced_call_is_mended_too(engine, proxy):
    engine.script("I will look:", hermes('{"city": Oslo}'), '": "Oslo"}}')
    assert calls(proxy.chat()) == OSLO


@pytest.mark.parametrize(("first", "later", "steps"), [("", "", 2), ("Let me list them:", " Oslo and Rome.", 1)])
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
        ("Which city?", {}),
        ("This deletes it. Type YES to confirm:", {}),
        ("The cities are:", {}),
        ("Let me know the city.", {}),
        ("I will look if that is fine.", {}),
        ("I'll look tomorrow.", {}),
        ("I will not look.", {}),
        ("Is Oslo right? Then I'll look.", {}),
        ("I'll send you the weather.", {}),
        ('She said: "I will look."', {}),
        ("Let me look. It rains.", {}),
        ("如果需要，我将查询天气。", {}),
        ("Write <tool_call>", {}),
        (Say("I will look:", "length"), {}),
        (Say("I will look:", end={"stop_reason": "X"}), {"stop": ["X"]}),
        (hermes() + "\nAnd then:", {}),
        ("I will look:", {"tools": None}),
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
