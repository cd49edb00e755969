"""Busy engines, gateways and other clients' mistakes: nothing about the engine is guessed, or forgotten."""

import threading

import pytest

from proxy.cli import main
from tests.support.engine import Engine, Refuse, Say, chunk, sse
from tests.support.engines import LlamaCpp6800, Sglang, Vllm
from tests.support.proxy import (
    ARGUMENTS,
    OSLO,
    QUESTION,
    calls,
    choice,
    content,
    events,
    eventually,
    hermes,
    past_call,
    second_turn,
)

CHAT = "/v1/chat/completions"
BARE = f'{{"name": "get_weather", "arguments": {ARGUMENTS}}}'
OPENS = "assistant\n<think>\n"
CONSIDERED = f"Perhaps\n{hermes()}\nNo.\n</think>It rains."
HARMONY_END = "<|start|>system<|message|>Channels: analysis, final<|end|><|start|>assistant"
PARSED_CALL = Say([{"tool_calls": [{"function": {"name": "get_weather", "arguments": ARGUMENTS}}]}])


def refusing(kind, paths, status, **traits):
    """An engine that refuses these paths for as long as they are in its `refused`."""

    class Refusing(kind):
        def route(self, handler, path, body):
            if path in self.refused:
                raise Refuse("No.", status)
            return super().route(handler, path, body)

    return Refusing(refused=set(paths), **traits)


class Queued(Vllm):
    """Its probes stay in the queue until the test ends."""

    def __init__(self, **traits):
        super().__init__(done=threading.Event(), **traits)

    def next_reply(self, handler, prompt):
        if "Hello." in prompt:
            self.done.wait(20)
        return super().next_reply(handler, prompt)


class WithReasoningParser(Vllm):
    def generate(self, handler, body, prompt, alter=lambda text: text):
        if "prompt" in body:
            return super().generate(handler, body, prompt, alter)
        reasoning, _, answer = self.next_reply(handler, prompt).pieces.partition("</think>")
        return handler.stream(sse(chunk({"reasoning": reasoning}), chunk({"content": answer}, "stop")))


def test_with_probes_in_the_queue_the_route_that_suits_any_flags_is_taken(pair, logged):
    engine, proxy = pair(Queued(parser=True))
    engine.script(hermes())
    response = proxy.chat()
    engine.done.set()
    assert (calls(response), engine.last.path) == (OSLO, "/v1/completions")
    assert "not known yet" in logged(response)["fallbacks"][0]


@pytest.mark.parametrize(
    ("kind", "path"),
    [(Vllm, "/v1/models"), (Vllm, "/version"), (Sglang, "/detokenize"), (LlamaCpp6800, "/apply-template")],
)
def test_a_fact_that_a_busy_engine_withholds_is_a_503_and_no_default(pair, kind, path):
    engine, proxy = pair(refusing(kind, [path], 503, prompt_end=OPENS))
    engine.script(CONSIDERED)
    assert (proxy.chat().status_code, engine.generations) == (503, [])
    engine.refused.clear()
    response = proxy.chat()
    assert (content(response), calls(response)) == ("It rains.", [])


@pytest.mark.parametrize("make", [Engine, lambda **traits: refusing(Sglang, ["/tokenize"], 404, **traits)])
def test_where_the_prompt_cannot_be_seen_a_considered_call_is_still_not_sent(pair, logged, make):
    engine, proxy = pair(make(prompt_end=OPENS))
    engine.script(CONSIDERED)
    response = proxy.chat()
    assert (calls(response), logged(response)["rejected"]) == ([], ["draft"])


TURN = ["/tokenize", "/detokenize", "/v1/completions"]
MISHAPS = {
    "queue full": Refuse("The queue is full.", 503),
    "rate limit": Refuse("Slow down.", 429),
    "no such model": Refuse("The model does not exist.", 404),
    "broken stream": lambda handler: handler.stream(sse(chunk({"content": "It"}))),
}


@pytest.mark.parametrize("mishap", MISHAPS.values(), ids=MISHAPS)
def test_one_turns_failure_makes_no_knowledge_stale(pair, mishap):
    engine, proxy = pair()
    engine.script("One.", mishap, "Three.")
    proxy.chat()
    engine.requests.clear()
    assert proxy.chat().status_code != 200
    assert content(proxy.chat()) == "Three."
    assert not [seen for seen in engine.requests if seen.method == "GET" or b"Hello." in seen.raw]


def test_a_flood_of_model_names_causes_no_probes(pair):
    engine, proxy = pair()
    engine.script(*["Fine."] * 31)
    proxy.chat()
    engine.requests.clear()
    for number in range(30):
        proxy.chat(model=f"model-{number}")
    assert [seen.path for seen in engine.requests] == TURN * 30


@pytest.mark.parametrize(
    ("path", "status"), [("/tokenize", 403), ("/detokenize", 500), ("/v1/completions", 500), ("/v1/completions", 400)]
)
def test_behind_a_gateway_that_breaks_the_token_route_chat_is_used(pair, path, status):
    engine, proxy = pair(refusing(Vllm, [path], status, parser=True))
    engine.script(PARSED_CALL)
    assert (calls(proxy.chat()), engine.last.path) == (OSLO, CHAT)


@pytest.mark.parametrize("fields", [{}, {"tools": None}, {"include_reasoning": False}])
def test_an_answer_after_a_block_that_closes_at_once_is_no_reasoning(pair, fields):
    engine, proxy = pair(WithReasoningParser(prompt_end=OPENS))
    engine.script("</think>Hi.")
    assert choice(proxy.chat(**fields))["message"] == {"role": "assistant", "content": "Hi."}


def test_a_probe_whose_only_token_is_swallowed_decides_nothing(pair):
    class Swallowing(Vllm):
        def next_reply(self, handler, prompt):
            return Say("") if "Hello." in prompt else super().next_reply(handler, prompt)

    engine, proxy = pair(Swallowing(prompt_end=OPENS))
    engine.script(CONSIDERED)
    response = proxy.chat()
    assert (content(response), calls(response), engine.last.path) == ("It rains.", [], "/v1/completions")


def test_reasoning_is_left_out_if_the_client_does_not_want_it(engine, proxy):
    engine.script(*["<think>Hm.</think>Hi."] * 2)
    assert choice(proxy.chat(include_reasoning=False))["message"] == {"role": "assistant", "content": "Hi."}
    assert "Hm." not in proxy.chat(include_reasoning=False, stream=True).text


def test_gpt_oss_gets_its_effort_and_without_tools_the_chat_route(pair):
    engine, proxy = pair(Vllm(model="openai/gpt-oss-20b", prompt_end=HARMONY_END))
    engine.script("Hi.", "{}")
    proxy.chat(reasoning_effort="high")
    assert [seen.body.get("reasoning_effort") for seen in engine.requests if seen.path == "/tokenize"][-1] == "high"
    proxy.chat(tools=None, response_format={"type": "json_object"})
    assert (engine.last.path, engine.last.body["response_format"]) == (CHAT, {"type": "json_object"})


def test_gpt_oss_keeps_all_calls_and_its_reasoning_in_the_jinja_template_of_older_versions(pair):
    engine, proxy = pair(Vllm(model="openai/gpt-oss-20b", prompt_end=HARMONY_END, version=(0, 32, 0)))
    engine.script("Hi.")
    history = second_turn(past_call("a"), past_call("b"))
    history[1]["reasoning"] = "Hm."
    proxy.chat(messages=history)
    turns = [seen.body["messages"] for seen in engine.requests if seen.path == "/tokenize"][-1][1::2]
    assert [(turn["content"], len(turn["tool_calls"])) for turn in turns] == [("Hm.", 1), ("", 1)]


@pytest.mark.parametrize("traits", [{"model": "moonshotai/Kimi-K3"}, {"prompt_end": "<|message_model|>"}])
def test_a_model_that_heeds_none_is_not_told_so(pair, traits):
    engine, proxy = pair(Vllm(**traits))
    engine.script(hermes())
    assert (calls(proxy.chat()), engine.last.path) == (OSLO, "/v1/completions")


def test_a_truncated_prompt_leaves_room_for_the_reply(pair):
    engine, proxy = pair(Vllm(parser=True))
    engine.script("Hi.")
    proxy.chat(messages=[{"role": "user", "content": "x" * 40_000}], truncate_prompt_tokens=100)
    assert engine.last.body["max_tokens"] == 32768 - 100


def test_sglangs_grammar_is_told_not_to_wait_for_reasoning_that_has_ended(pair):
    engine, proxy = pair(Sglang(prompt_end=OPENS))
    engine.script(Say("Hm.", end={"matched_stop": "</think>"}), BARE)
    assert calls(proxy.chat(tool_choice="required")) == OSLO
    assert engine.last.body["chat_template_kwargs"]["enable_thinking"] is False
    assert engine.last.prompt.endswith("<think>\nHm.\n</think>\n\n")


def test_the_request_id_goes_on_to_the_engine_but_not_with_probes(pair):
    engine, proxy = pair()
    engine.script("Hi.")
    proxy.chat({"x-request-id": "mine"})
    assert [seen.path for seen in engine.requests if seen.headers.get("x-request-id") == "mine"] == TURN


def test_fields_that_the_engine_adds_come_back(engine, proxy):
    added = {"system_fingerprint": "fp_1", "timings": {"predicted_ms": 2}}
    usage = {"prompt_tokens": 1, "completion_tokens": 2, "completion_tokens_details": {"reasoning_tokens": 1}}
    engine.script(*[lambda h: h.stream(sse(chunk({"content": "Hi."}, "stop") | added | {"usage": usage}))] * 2)
    assert proxy.chat().json().items() >= (added | {"usage": usage}).items()
    assert events(proxy.chat(stream=True))[-2].items() >= added.items()


def test_a_bare_string_among_the_parts_of_a_message_is_text(engine, proxy):
    engine.script("Hi.")
    proxy.chat(messages=[QUESTION | {"content": ["a", {"type": "text", "text": "b"}]}])
    assert "a\nb" in engine.last.prompt


def test_a_failed_probe_is_recorded_so_that_the_turn_replays(pair, tmp_path):
    _, proxy = pair(refusing(Vllm, ["/v1/models"], 503), record=tmp_path)
    assert proxy.chat().status_code == 503
    eventually(lambda: list(tmp_path.glob("*.jsonl")))
    assert main(["replay", str(tmp_path)]) == 0
