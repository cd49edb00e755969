"""Ending a thought, on the stand-ins for vLLM and SGLang."""

import random

import pytest

from proxy.core.mending.loops import Loops
from proxy.recording.capture import result_of
from proxy.recording.format import load
from proxy.recording.replay import differences, replay
from tests.support.engine import Refuse, Say, as_hermes
from tests.support.engines import LlamaCpp6800, LmDeploy09, Sglang, Vllm
from tests.support.proxy import OSLO, QUESTION, calls, choice, content, eventually, hermes

START = "<|im_start|>assistant\n"
WORDS = [f" w{at}" for at in range(400)]
LOOP = ["Wait,", " let", " me", " check", " that", " again. "] * 200
CLOSED = "\n</think>\n\n"


@pytest.fixture(params=[Vllm, Sglang])
def thinker(request, pair):
    return lambda **options: pair(request.param(write_calls=as_hermes, prompt_end=START + "<think>\n"), **options)


def reasoning(response):
    return choice(response)["message"]["reasoning_content"]


@pytest.mark.parametrize(
    ("trigger", "fields", "thought", "kept"),
    [
        ("budget", {"thinking_budget_tokens": 10}, WORDS, 10),
        ("budget", {"reasoning_budget_tokens": 10}, WORDS, 10),
        ("token_limit", {"max_tokens": 240}, WORDS, 180),
        ("token_limit", {"max_tokens": 100}, WORDS, 52),
        ("loop", {}, LOOP, None),
        ("only_thought", {}, WORDS[:5], 5),
    ],
)
def test_each_trigger_closes_the_block_and_the_model_goes_on(thinker, logged, trigger, fields, thought, kept):
    engine, proxy = thinker()
    engine.script(Say(thought), hermes())
    response = proxy.chat(**fields)
    assert (calls(response), len(engine.generations)) == (OSLO, 2)
    assert reasoning(response) == "".join(thought[:kept]).strip() if kept else 4000 <= len(reasoning(response)) < 4600
    assert engine.last.prompt == engine.generations[0].prompt + reasoning(response) + CLOSED
    assert logged(response)["ended_thoughts"] == [trigger]
    assert proxy.metric(f'toolmend_ended_thoughts_total{{model="m",trigger="{trigger}"}}') == 1


def test_the_budget_of_messages_holds_even_without_second_attempts(thinker):
    engine, proxy = thinker(reask=0)
    engine.script(Say(WORDS), "Sunny.")
    thinking = {"type": "enabled", "budget_tokens": 3}
    body = {"model": "m", "max_tokens": 50, "messages": [QUESTION], "thinking": thinking}
    blocks = proxy.post("/v1/messages", body).json()["content"]
    assert [block.get("thinking") or block["text"] for block in blocks] == ["w0 w1 w2", "Sunny."]


@pytest.mark.parametrize(("fields", "thought"), [({"max_tokens": 100}, WORDS), ({}, LOOP), ({}, WORDS[:5])])
def test_nothing_else_ends_a_thought_without_second_attempts(thinker, fields, thought):
    engine, proxy = thinker(reask=0)
    engine.script(Say(thought), hermes())
    assert (reasoning(proxy.chat(**fields)), len(engine.generations)) == ("".join(thought).strip(), 1)


def test_the_operators_budget_holds_unless_the_client_has_one(thinker):
    engine, proxy = thinker(reasoning_budget=2)
    for fields, expected in ({}, "w0 w1"), ({"thinking_budget_tokens": 3}, "w0 w1 w2"):
        engine.script(Say(WORDS), "Sunny.")
        assert reasoning(proxy.chat(**fields)) == expected


def test_where_we_cannot_go_on_vllms_own_budget_is_left_to_it(pair):
    engine, proxy = pair(Vllm(prompt_end=START + "<think>\n", version=(0, 8, 5)))
    engine.script(Say([*WORDS[:9], "</think>", "Sunny."]))
    assert content(proxy.chat(thinking_token_budget=3)) == "Sunny."
    assert [one.body["thinking_token_budget"] for one in engine.generations] == [3]


def test_an_answer_is_never_stopped_and_without_tools_the_limit_is_the_clients(thinker):
    engine, proxy = thinker()
    engine.script(Say(["Hm.", "</think>", *LOOP]))
    assert content(proxy.chat(max_tokens=2000, thinking_budget_tokens=5)).split() == "".join(LOOP).split()
    engine.script(Say(WORDS[:100], "length"))
    assert (choice(proxy.chat(tools=None, max_tokens=100))["finish_reason"], len(engine.generations)) == ("length", 1)


@pytest.mark.parametrize("fields", [{"tools": None}, {"tool_choice": "none"}])
def test_a_reply_that_is_only_a_thought_goes_on_without_tools_and_is_not_told_to_call(thinker, fields):
    engine, proxy = thinker()
    engine.script("Hm.", "Sunny.")
    assert content(proxy.chat(**fields)) == "Sunny."
    engine.script("Hm.", "", "Sunny.")
    assert (content(proxy.chat(**fields)), len(engine.generations)) == ("", 2)


def test_a_call_that_is_being_weighed_is_not_sent_when_its_thought_is_stopped(thinker):
    engine, proxy = thinker()
    engine.script(Say(["Maybe", f" so.\n{hermes()}", "\nNo."]), "I cannot say.")
    response = proxy.chat(thinking_budget_tokens=2)
    assert (content(response), calls(response)) == ("I cannot say.", [])


@pytest.mark.parametrize(
    ("opener", "ending", "rest"),
    [
        ("<think>", "<think>\nw0 w1" + CLOSED, hermes()),
        ("[THINK]", "[THINK]\nw0 w1\n[/THINK]\n\n", hermes()),
        (
            "<|channel|>analysis<|message|>",
            "<|channel|>analysis<|message|>w0 w1<|end|><|start|>assistant",
            '<|channel|>commentary to=functions.get_weather<|message|>{"city": "Oslo"}',
        ),
    ],
)
def test_a_block_that_the_model_opens_is_closed_in_its_own_form(pair, opener, ending, rest):
    is_harmony = "channel" in opener
    prompt_end = "<|message|>analysis<|end|><|start|>assistant" if is_harmony else START
    engine, proxy = pair(Vllm(prompt_end=prompt_end, model="gpt-oss" if is_harmony else "m"))
    engine.script(Say([opener, *WORDS]), rest)
    assert calls(proxy.chat(thinking_budget_tokens=3)) == OSLO
    assert engine.last.prompt.endswith(prompt_end + ending)


def test_a_forced_call_follows_a_thought_that_was_stopped(thinker):
    engine, proxy = thinker()
    engine.script(Say(WORDS), '", "arguments": {"city": "Oslo"}}\n</tool_call>')
    response = proxy.chat(tool_choice="required", thinking_budget_tokens=2)
    assert (reasoning(response), calls(response)) == ("w0 w1", OSLO)


def test_a_faulty_call_after_the_thought_is_still_mended(thinker):
    engine, proxy = thinker()
    engine.script(Say(WORDS), hermes('{"city": Oslo}'), '": "Oslo"}}')
    assert calls(proxy.chat(thinking_budget_tokens=2)) == OSLO
    assert "w0 w1" + CLOSED + "<tool_call>" in engine.last.prompt


def test_the_client_hears_if_the_engine_fails_after_we_have_stopped_it(thinker):
    engine, proxy = thinker()
    engine.script(Say(WORDS), Refuse("Busy", 429))
    assert proxy.chat(thinking_budget_tokens=2).status_code == 429


def test_nothing_changes_where_the_engine_cannot_continue(pair):
    engine, proxy = pair(LmDeploy09())
    engine.script(Say(["<think>", *LOOP, "</think>", "Sunny."]))
    assert (content(proxy.chat(thinking_budget_tokens=2, max_tokens=99)), len(engine.generations)) == ("Sunny.", 1)


async def test_a_recording_of_an_ended_thought_replays_the_same(thinker, tmp_path):
    engine, proxy = thinker(record=tmp_path)
    engine.script(Say(WORDS), hermes())
    assert calls(proxy.chat(max_tokens=100)) == OSLO
    recording = load(*eventually(lambda: list(tmp_path.glob("*.jsonl"))))
    assert differences(recording.result, result_of((await replay(recording))[1])) == []


@pytest.mark.parametrize("seed", range(20))
def test_a_loop_is_a_stretch_that_says_nothing_new_and_is_not_copied(seed):
    draw = random.Random(seed)
    phrases = ["".join(draw.choices(WORDS, k=12)) + "." for _ in range(4)]
    shuffled = "".join(draw.choices(phrases, k=200))
    log = "".join(f"2027-01-01 worker {phrases[0]}\n" for _ in range(150))
    counted = "".join(f"{at % 10}. {line}\n" for at, line in enumerate(log.splitlines()))

    def is_found(text, prompt=""):
        loops = Loops(lambda: prompt)
        return any(loops.add(text[at : at + 4]) for at in range(0, len(text), 4))

    assert is_found("So. " + phrases[0] * 200) and is_found(shuffled, " ".join(phrases)) and is_found(log)
    assert not is_found("".join(draw.choices(WORDS, k=4000))) and not is_found(phrases[0] * 16)
    assert not is_found(log, log) and not is_found(counted, log)
    assert is_found(log * 5, log), "a copy that never ends is a loop too"


def test_llamacpp_gets_the_tags_for_its_own_budget_also_if_the_template_shows_no_thought(pair):
    engine, proxy = pair(LlamaCpp6800())
    engine.script("Fine.")
    proxy.chat()
    assert [engine.last.body[f"reasoning_budget_{end}_tag"] for end in ("start", "end")] == ["<think>", "</think>"]
