"""Each sentence of the inspector about an attempt, beside the request that the real vLLM's core received."""

import json

import pytest

from tests.support.inspector import FORMAT, newest
from tests.support.proxy import OSLO, WEATHER, calls, choice, hermes, past_call, second_turn
from tests.support.vllm import FAMILIES

FAMILY = FAMILIES["Qwen3"]
THOUGHT = FAMILY.thought.format("Hm.")
ENDLESS = "<think>\n" + " ".join(map(str, range(900)))
LOOP = "<think>\n" + "Wait, let me check that again. Or is it 12? " * 200
BROKEN = hermes('{"city": Oslo}')
REST = hermes().partition("get_weather")[2]
WHOLE_CALL = json.dumps([{"name": "get_weather", "arguments": {"city": "Oslo"}}])
STRICT = {"type": "function", "function": WEATHER["function"] | {"strict": True}}
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}

# The request's fields, the model's replies, and the words that the last attempt must be described with.
TURNS = {
    "an unreadable call": ({}, [BROKEN, '": "Oslo"}}'], "from the last sound point"),
    "an unknown tool": ({}, [hermes(name="order_pizza"), hermes()], "the model was told so"),
    "a strict schema": ({"tools": [STRICT]}, [hermes("{}"), hermes()], "the model was told so"),
    "a stall": ({}, ["Let me look it up.", hermes()], "from the end of its reply"),
    "a forbidden call": ({"tool_choice": "none"}, [hermes(), "Sunny."], "the model was told so"),
    "a format": ({"response_format": FORMAT}, ["Sunny.", '{"answer": "sunny"}'], "given a JSON Schema"),
    "a forced call": ({"tool_choice": "required"}, [THOUGHT, REST], "wrote its start"),
    "a constraint": (
        {"tool_choice": "required", **NO_THINKING},
        [REST.replace("city", "town"), WHOLE_CALL],
        "given a JSON Schema",
    ),
    "a budget": ({"thinking_budget_tokens": 30}, [ENDLESS, hermes()], "closed the thought"),
    "a token limit": ({"max_tokens": 400}, [ENDLESS, hermes()], "closed the thought"),
    "a loop": ({}, [LOOP, hermes()], "closed the thought"),
    "only a thought": ({}, ["<think>\nHm.", hermes()], "closed the thought"),
}


@pytest.fixture
def engine(vllms):
    return vllms("Qwen3", "both parsers")


def claims(why):
    words = ("from the last sound point", "from the end of its reply", "closed the thought", "wrote its start")
    return {one for one in (*words, "the model was told so", "given a JSON Schema") if one in why}


def facts(received, first_prompt, first_reply):
    """Returns what the engine's own record shows of a later attempt, in the inspector's words."""
    prompt = received["prompt"]
    is_new_turn = prompt.count("<|im_start|>assistant") > first_prompt.count("<|im_start|>assistant")
    added = "" if is_new_turn or not prompt.startswith(first_prompt) else prompt.removeprefix(first_prompt).strip()
    shown = {
        "from the last sound point": added and first_reply.startswith(added) and added != first_reply,
        "from the end of its reply": added == first_reply,
        "closed the thought": added.endswith("</think>"),
        "wrote its start": "<tool_call>" in added and "<tool_call>" not in first_reply,
        "the model was told so": is_new_turn and not received["grammar"],
        "given a JSON Schema": received["grammar"],
    }
    return {words for words, holds in shown.items() if holds}


@pytest.mark.parametrize(("fields", "replies", "words"), TURNS.values(), ids=TURNS)
def test_each_sentence_about_an_attempt_is_true(engine, before, fields, replies, words):
    proxy = before(engine, inspect=True)
    engine.script(*replies)
    assert proxy.chat(**fields).status_code == 200
    attempts, received = newest(proxy)["attempts"], engine.generations()
    assert len(attempts) == len(received) == 2
    assert claims(attempts[1]["why"]) == facts(received[1], received[0]["prompt"], replies[0]) == {words}
    for attempt, request in zip(attempts, received, strict=True):
        assert ("JSON Schema" in attempt["why"]) == bool(request["grammar"])
        headings = ("Text after", "Added user", "Added tool", "Added system")
        added = [one["text"] for one in attempt["additions"] if one["name"].startswith(headings)]
        assert [text for text in added if text.strip() not in request["prompt"]] == []


def test_it_says_why_a_later_call_was_refused(engine, before):
    proxy = before(engine, inspect=True)
    engine.script(BROKEN, '": "Rome"}}', hermes())
    assert calls(proxy.chat()) == OSLO
    assert [bool(one["refused_because"]) for one in newest(proxy)["attempts"]] == [False, True, False]


def test_an_ended_loop_under_a_forced_call_is_marked(engine, before):
    proxy = before(engine, inspect=True)
    engine.script(LOOP, REST)
    assert calls(proxy.chat(tool_choice="required")) == OSLO
    assert newest(proxy)["state"] == "mended"


@pytest.mark.parametrize(
    "more", [[], [{"role": "user", "content": "And Rome?"}]], ids=["same question", "next question"]
)
def test_reasoning_is_called_put_back_only_if_it_is_in_the_prompt(engine, before, more):
    proxy = before(engine, inspect=True)
    engine.script(FAMILY.thought.format("Oslo is in Norway.") + hermes(), "Sunny.")
    call_id = choice(proxy.chat())["message"]["tool_calls"][0]["id"]
    proxy.chat(messages=[*second_turn(past_call(call_id)), *more])
    is_claimed = any("was put back" in note["text"] for note in newest(proxy, 2)["notes"])
    assert is_claimed == ("Oslo is in Norway." in engine.prompts()[-1]) == (not more)
