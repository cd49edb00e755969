"""All attempts of a turn share the client's token limit, and a number of generations."""

import asyncio

import pytest

from proxy.recording.capture import result_of
from proxy.recording.format import load
from proxy.recording.replay import differences, replay
from tests.support.engine import Refuse, Say, as_hermes
from tests.support.engines import Vllm
from tests.support.proxy import ARGUMENTS, OSLO, calls, choice, content, eventually, hermes

BARE = f'{{"name": "get_weather", "arguments": {ARGUMENTS}}}'
THINKING = {"write_calls": as_hermes, "prompt_end": "<|im_start|>assistant\n<think>\n"}
THOUGHT = Say("Hm.", end={"stop_reason": "</think>"})
UNREADABLE = hermes('{"city": Oslo}')
FORMAT = {"type": "json_object"}


def limits(engine):
    return [seen.body["max_tokens"] for seen in engine.generations]


@pytest.mark.parametrize(("limit", "expected"), [(100, [100, 93, 86, 79]), (10, [10, 3]), (7, [7])])
def test_each_attempt_gets_what_is_left_of_the_token_limit(engine, proxy, limit, expected):
    engine.script(*[UNREADABLE] * 5)
    assert content(proxy.chat(max_tokens=limit)) == UNREADABLE
    assert limits(engine) == expected


@pytest.mark.parametrize("reask", [0, 1, 3])
def test_a_forced_call_takes_at_most_three_generations_more_than_reask(pair, reask):
    engine, proxy = pair(Vllm(**THINKING), reask=reask)
    engine.script(THOUGHT, *["No."] * 10)
    proxy.chat(tool_choice="required")
    assert len(engine.generations) == 3 + reask


@pytest.mark.parametrize(("limit", "rest"), [(7, []), (8, [Say('",', "length")]), (15, [" no", Say('{"', "length")])])
def test_a_forced_call_without_tokens_left_is_cut_off_and_no_error(pair, limit, rest):
    engine, proxy = pair(Vllm(**THINKING))
    engine.script(THOUGHT, *rest, BARE)
    response = proxy.chat(tool_choice="required", max_tokens=limit)
    assert (content(response) or "", calls(response), choice(response)["finish_reason"]) == ("", [], "length")
    assert len(engine.generations) == 1 + len(rest)


def test_an_answer_that_cannot_be_rewritten_within_the_limit_is_cut_off(engine, proxy):
    engine.script("It rains.", "{}")
    assert choice(proxy.chat(response_format=FORMAT, max_tokens=7))["finish_reason"] == "length"


def test_each_choice_keeps_its_seed_in_a_rewrite(engine, proxy):
    engine.script(*["It rains.", "{}"] * 3)
    proxy.chat(response_format=FORMAT, n=3, seed=7)
    assert [seen.body["seed"] for seen in engine.generations] == [7, 7, 8, 8, 9, 9]


class HiddenCompletions(Vllm):
    def route(self, handler, path, body):
        if path == "/v1/completions":
            raise Refuse("Not Found", 404)
        return super().route(handler, path, body)


@pytest.mark.parametrize(("replies", "fields"), [([BARE], {"tool_choice": "required"}), ([UNREADABLE, BARE], {})])
def test_after_a_fall_back_nothing_is_generated_twice_and_the_turn_replays(pair, tmp_path, replies, fields):
    engine, proxy = pair(HiddenCompletions(write_calls=as_hermes), record=tmp_path)
    engine.script(*replies, BARE.replace("Oslo", "Rome"))
    assert (calls(proxy.chat(**fields)), len(engine.generations)) == (OSLO, len(replies))
    recording = load(eventually(lambda: list(tmp_path.glob("*.jsonl")))[0])
    assert recording.header.recipe.continues and not recording.exchanges[-1].recipe.continues
    assert differences(recording.result, result_of(asyncio.run(replay(recording))[1])) == []
