"""Each trigger for ending a thought, stop strings, and reasoning that is given back, on the real vLLM."""

import pytest

from tests.support.proxy import OSLO, calls, choice, content, past_call, second_turn
from tests.support.vllm import FAMILIES

ENDLESS = " ".join(map(str, range(900)))
LOG = "worker 3 could not reach the database, retrying\n" * 90
TRIGGERS = {
    "budget": ({"thinking_budget_tokens": 30}, ENDLESS),
    "token_limit": ({"max_tokens": 400}, ENDLESS),
    "loop": ({}, "Wait, let me check that again. Or is it 12? " * 200),
    "only_thought": ({}, "Hm."),
}


def begun(family, thought):
    return family.thought.partition("{}")[0] + thought


@pytest.mark.parametrize("trigger", TRIGGERS)
@pytest.mark.parametrize("name", FAMILIES)
def test_each_trigger_lets_the_model_go_on(vllms, before, name, trigger):
    family, engine, (fields, thought) = FAMILIES[name], vllms(name, "both parsers"), TRIGGERS[trigger]
    engine.script(begun(family, thought), family.call)
    response = before(engine).chat(**fields)
    assert (calls(response), response.json()["toolmend"]["ended_thoughts"]) == (OSLO, [trigger])
    first, second = engine.prompts()
    assert second.startswith(first) and choice(response)["message"]["reasoning_content"] in second


@pytest.mark.parametrize("trigger", TRIGGERS)
@pytest.mark.parametrize("name", ["Qwen3.6", "Gemma 4"])
def test_a_call_that_is_only_weighed_after_the_cut_is_not_sent(vllms, before, name, trigger):
    family, engine, (fields, thought) = FAMILIES[name], vllms(name, "both parsers"), TRIGGERS[trigger]
    closer = family.thought.partition("{}")[2]
    engine.script(begun(family, thought), f"Maybe\n{family.call}\nNo.{closer}Shall I?")
    response = before(engine).chat(**fields)
    assert calls(response) == [] and content(response).endswith("Shall I?") and closer.strip() not in content(response)


def test_the_budget_holds_when_the_model_opens_another_block(vllms, before):
    engine = vllms("Qwen3", "both parsers")
    engine.script(f"<think>{ENDLESS}", f"<think>{ENDLESS}", FAMILIES["Qwen3"].call)
    response = before(engine, reasoning_budget=20).chat()
    assert calls(response) == OSLO and len(choice(response)["message"]["reasoning_content"]) < 600


def test_a_copy_of_the_prompt_is_no_loop(vllms, before):
    engine = vllms("Qwen3.6", "both parsers")
    engine.script(f"{LOG}</think>90 lines.")
    response = before(engine).chat(tools=None, messages=[{"role": "user", "content": f"Count them.\n{LOG}"}])
    assert (content(response), "toolmend" in response.json()) == ("90 lines.", False)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_stop_string_waits_for_the_answer(vllms, before, name):
    family, engine = FAMILIES[name], vllms(name, "both parsers")
    engine.script(family.thought.format("The Task: is easy.") + family.answer.format(f"Wet. Task: {ENDLESS}"))
    response = before(engine).chat(stop=["Task:"])
    assert (content(response), choice(response)["stop_reason"]) == ("Wet. ", "Task:")
    assert response.json()["usage"]["completion_tokens"] < 500, "the engine was stopped"


@pytest.mark.parametrize(("words", "is_shown"), [(200, True), (900, False)])
def test_reasoning_is_given_back_while_the_reply_keeps_its_room(vllms, before, words, is_shown):
    family, engine = FAMILIES["Qwen3.6"], vllms("Qwen3.6", "both parsers")
    proxy = before(engine)
    thought = " ".join(ENDLESS.split()[:words])
    engine.script(family.thought.format(thought) + family.call, "Hm.</think>Wet.")
    call_id = choice(proxy.chat())["message"]["tool_calls"][0]["id"]
    assert content(proxy.chat(messages=second_turn(past_call(call_id)))) == "Wet."
    assert (thought in engine.prompts()[-1]) == is_shown
