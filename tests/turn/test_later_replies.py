"""A reply that follows an answer of ours counts like a first one, within the same budgets."""

import pytest

from tests.support.engine import DONE, Say, as_hermes, chunk, sse
from tests.support.engines import LmDeploy09, Vllm
from tests.support.proxy import OSLO, calls, choice, content, hermes

THINKING = "<|im_start|>assistant\n<think>\n"
WORDS = [f" w{at}" for at in range(300)]
LOOP = ["Wait,", " let", " me", " check", " that", " again. "] * 400
UNKNOWN = hermes('{"size": "large"}', "order_pizza")


@pytest.mark.parametrize("budget", [5, 20])
@pytest.mark.parametrize("first", [[""], [UNKNOWN]], ids=["empty", "unknown tool"])
def test_the_thinking_budget_holds_for_a_later_reply(pair, budget, first):
    engine, proxy = pair(Vllm(write_calls=as_hermes))
    engine.script(*first, Say(["<think>", *WORDS]), hermes())
    response = proxy.chat(thinking_budget_tokens=budget)
    assert calls(response) == OSLO and len(choice(response)["message"]["reasoning_content"].split()) <= budget


def test_the_thinking_budget_is_for_all_replies_together(pair):
    engine, proxy = pair(Vllm(write_calls=as_hermes, prompt_end=THINKING))
    engine.script(Say([*WORDS[:8], "</think>", UNKNOWN]), Say(WORDS), hermes())
    response = proxy.chat(thinking_budget_tokens=10)
    assert calls(response) == OSLO and choice(response)["message"]["reasoning_content"].count("w") == 10


@pytest.mark.parametrize("second", ["", "<think>Hm.", Say(["<think>", *LOOP])], ids=["empty", "a thought", "a loop"])
def test_a_later_reply_that_stalls_is_rescued_too(pair, second):
    engine, proxy = pair(Vllm(write_calls=as_hermes))
    engine.script(UNKNOWN, second, hermes())
    response = proxy.chat()
    assert (content(response), calls(response)) == (None, OSLO)
    assert "order_pizza" in engine.last.prompt


@pytest.mark.parametrize("reask", [0, 1, 3])
@pytest.mark.parametrize(
    "replies",
    [[UNKNOWN], [hermes('{"city": Oslo}')], [UNKNOWN, hermes("{oops}")]],
    ids=["unknown", "unreadable", "both"],
)
def test_the_model_is_told_as_often_as_reask_says(pair, reask, replies):
    engine, proxy = pair(LmDeploy09(), reask=reask)
    engine.script(*replies * 9)
    assert (content(proxy.chat()), len(engine.generations)) == (replies[0], 1 + reask)


@pytest.mark.parametrize(
    ("reply", "fields"),
    [
        (hermes(), {"tool_choice": "none"}),
        ("It rains.", {"response_format": {"type": "json_object"}}),
        (UNKNOWN, {}),
        ("", {}),
        (hermes('{"city": true}'), {}),
        ("It rains.", {}),
    ],
    ids=["forbidden call", "prose under a format", "unknown tool", "empty", "off its schema", "prose"],
)
def test_observing_says_would_ask_again_exactly_if_mending_does(pair, logged, reply, fields):
    engine, proxy = pair(Vllm(parser=True))
    engine.script(reply, "{}", "{}")
    proxy.chat(**fields)
    was_asked_again = len(engine.generations) > 1
    engine.script(lambda handler: handler.stream(sse(chunk({"content": reply}, "stop")), DONE))
    observed = logged(proxy.chat({"x-toolmend-mode": "observe"}, stream=True, **fields))
    assert (observed.get("would") == ["ask_again"]) is was_asked_again


def test_a_refusal_of_a_later_attempt_leaves_no_headers_on_the_response(engine, proxy):
    def first(handler):
        handler.json({"choices": [{"message": {"content": UNKNOWN}, "finish_reason": "stop"}]}, **{"x-attempt": "1"})

    def refusal(handler):
        handler.json({"error": {"message": "Busy"}}, 429, **{"x-attempt": "2", "x-ratelimit-remaining": "0"})

    engine.script(first, refusal)
    response = proxy.chat()
    assert (content(response), response.headers["x-attempt"]) == (UNKNOWN, "1")
    assert "x-ratelimit-remaining" not in response.headers
