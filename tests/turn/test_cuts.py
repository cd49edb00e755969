"""A thought that we end, or that holds a stop string, changes nothing else in the turn."""

import random

import pytest

from proxy.core.reader import Delta, Reader
from proxy.core.scan.cursor import run_to_end
from proxy.profile import Profile, PromptEnd
from proxy.prompt.ask import Ask
from proxy.prompt.stops import Stops
from proxy.request.chat import read_request
from proxy.trace import AttemptRecord
from proxy.turn.attempt import Attempt, rules_for
from proxy.turn.choice import Choice
from proxy.turn.policy import Policy
from proxy.turn.thought_watch import ThoughtWatch
from tests.support.engine import DONE, Refuse, Say, as_hermes, chunk, sse
from tests.support.engines import LlamaCpp6800, Sglang, Vllm
from tests.support.proxy import OSLO, calls, chat_body, choice, content, hermes

OPENS = "<|im_start|>assistant\n<think>\n"
ROME = hermes('{"city": "Rome"}')
WORDS = [f" w{at}" for at in range(300)]
THINKING = [
    *("Let me see. ", "Or not.\n\n", f"Maybe\n{ROME}\nNo. ", f"I could write `{ROME.replace(chr(10), '')}`. "),
    *(f"Like this:\n```\n{ROME}\n```\n", "```py\nx = [1]\n```\n", '{"name": "get_weather", "arguments": {}} is bad. '),
    *("get_weather(city='Rome') would do. ", "> a quote\n\n", 'It is "hot". ', "A `b` c. "),
]
ANSWERS = ["Shall I?", hermes(), f"On it.\n{hermes()}", f"Like this: `{ROME.replace(chr(10), '')}`", hermes() + ROME]
BLOCKS = [("<think>", "</think>"), ("[THINK]", "[/THINK]"), ("<|channel>thought", "<channel|>")]


def delivered(text, block, budget):
    """Runs one choice without an engine. After each cut, the model writes the very rest of `text`."""
    profile = Profile(continues=True, prompt_end=PromptEnd(block[0]), reasoning_block=block)
    policy = Policy()
    turn = Choice(read_request(chat_body(thinking_budget_tokens=budget)), policy)
    rest, events = iter(text), []
    while isinstance(ask := run_to_end(turn.next(profile)), Ask):
        reader = Reader(rules_for(ask, policy, profile, live=False), None if ask.opening else block[0])
        attempt = Attempt(ask, profile, reader, AttemptRecord(ask.cause, ask.step))
        watch = ThoughtWatch(attempt, policy, None)
        for letter in rest:
            events += (new := run_to_end(attempt.read(Delta(letter))))
            if cause := watch.trigger(new):
                events += run_to_end(attempt.stop_in_the_thought(cause)) + attempt.close()
                break
        else:
            events += run_to_end(attempt.read(Delta(finish="stop")))
        run_to_end(turn.receive(attempt))
    said = "".join(event.text for event in [*events, *ask.words] if type(event).__name__ == "Text")
    return [(call.name, call.arguments) for call in ask.calls], said


@pytest.mark.parametrize("seed", range(30))
def test_wherever_a_thought_is_cut_the_calls_are_the_same_and_no_marker_shows(seed):
    draw = random.Random(seed)
    block, answer = draw.choice(BLOCKS), draw.choice(ANSWERS)
    thought = "".join(draw.choices(THINKING, k=3)) + "So."
    text = f"{thought}\n{block[1]}\n\n{answer}"
    uncut, _ = delivered(text, block, None)
    for budget in range(1, len(thought) + 1):
        made, said = delivered(text, block, budget)
        assert (made, block[1] in said) == (uncut, False), (text, budget)


@pytest.mark.parametrize("fields", [{"thinking_budget_tokens": 5}, {"max_tokens": 240}, {}])
def test_a_call_that_is_only_weighed_after_the_cut_is_not_sent(pair, fields):
    engine, proxy = pair(Vllm(write_calls=as_hermes, prompt_end=OPENS))
    engine.script(Say(WORDS), f"Maybe {hermes()} No.</think>Shall I?")
    response = proxy.chat(**fields)
    assert (calls(response), content(response)) == ([], "Maybe No.Shall I?")
    assert response.json()["toolmend"]["withheld"] == ["draft"]


def test_a_reply_whose_end_has_arrived_is_not_cut(pair):
    engine, proxy = pair(Vllm(write_calls=as_hermes, prompt_end=OPENS))
    engine.script(Say([*WORDS[:180], "</think>", hermes()]))
    assert (calls(proxy.chat(max_tokens=200)), len(engine.generations)) == (OSLO, 1)


def test_only_the_tokens_before_the_cut_are_charged(pair):
    engine, proxy = pair(Vllm(write_calls=as_hermes, prompt_end=OPENS))
    counted = [chunk({"content": word}) | {"usage": {"completion_tokens": at}} for at, word in enumerate(WORDS, 1)]
    engine.script(lambda handler: handler.stream(sse(*counted, chunk(finish="length")) + DONE), hermes())
    assert calls(proxy.chat(max_tokens=300, thinking_budget_tokens=200)) == OSLO
    assert engine.last.body["max_tokens"] == 100


def test_events_of_several_tokens_still_show_that_the_limit_is_near(pair):
    engine, proxy = pair(Sglang(write_calls=as_hermes, prompt_end=OPENS))
    engine.script(Say([f" some {at:03} more" for at in range(100)], "length"), hermes())
    assert calls(proxy.chat(max_tokens=300)) == OSLO


@pytest.mark.parametrize("fields", [{}, {"tools": None, "response_format": {"type": "json_object"}}])
def test_no_thought_is_ended_behind_a_gateway_that_cannot_go_on(pair, fields):
    class Gateway(Vllm):
        def route(self, handler, path, body):
            if path == "/v1/completions":
                raise Refuse("Not Found", 404)
            return super().route(handler, path, body)

    engine, proxy = pair(Gateway(write_calls=as_hermes, prompt_end=OPENS))
    engine.script(Say([{"reasoning": word} for word in WORDS[:200]], "length"))
    response = proxy.chat(max_tokens=200, thinking_budget_tokens=20, **fields)
    assert choice(response)["message"]["reasoning_content"].endswith("w199")


@pytest.mark.parametrize("kind", [Vllm, Sglang, LlamaCpp6800])
@pytest.mark.parametrize("stream", [False, True])
def test_a_stop_string_ends_the_answer_and_not_the_thought(pair, kind, stream):
    engine, proxy = pair(kind(write_calls=as_hermes, prompt_end=OPENS))
    engine.script(Say(list("The Task: is easy.</think>Wet.\nTask: more")))
    body = {"model": "m", "max_tokens": 99, "messages": chat_body()["messages"], "stop_sequences": ["Task:"]}
    text = proxy.post("/v1/messages", body | {"stream": stream}).text
    assert '"stop_sequence":"Task:"' in text and "more" not in text and not engine.last.body.get("stop")
    assert stream or ('"The Task: is easy."' in text and '"Wet.\\n"' in text)


def test_the_blocks_own_closer_and_a_model_that_does_not_think_leave_stop_strings_to_the_engine(pair):
    for prompt_end, stops, sent in ((OPENS, ["</think>", "X"], ["</think>"]), ("assistant\n", ["X"], ["X"])):
        engine, proxy = pair(Vllm(prompt_end=prompt_end))
        engine.script(Say("Hm.", end={"stop_reason": sent[0]}))
        proxy.chat(stop=stops)
        assert [seen.body["stop"] for seen in engine.generations] == [sent]


@pytest.mark.parametrize("seed", range(20))
def test_stop_strings_do_not_depend_on_the_chunks(seed):
    draw = random.Random(seed)
    thought = draw.choice(["", " <think>a END b</think>", "<think></think>"])
    answer = "".join(draw.choices(["x", "EN", "END", "<think>", " "], k=8))
    stops = Stops(["END"], BLOCKS[0], is_open=False, keeps_string=False)
    text = thought + "y" + answer
    cuts = sorted(draw.choices(range(len(text)), k=9))
    deltas = [Delta(text[start:end]) for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    for delta in (*deltas, last := Delta(finish="stop")):
        stops.apply(delta)
    assert "".join(delta.content for delta in (*deltas, last)) == thought + "y" + answer.partition("END")[0]
