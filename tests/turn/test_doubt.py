"""Second attempts for what looks like a failed call, and replies that run away, over real sockets."""

import json
import threading
from contextlib import suppress

import pytest

from tests.support.engine import Say, chunk, sse
from tests.support.engines import LlamaCpp6800, LmDeploy09
from tests.support.proxy import ARGUMENTS, OSLO, calls, choice, content, deltas, eventually, hermes, streamed_text

BARE = f'{{"name": "get_weather", "arguments": {ARGUMENTS}}}'
LIVE = {"x-toolmend-stream-arguments": "true"}
KNOWN_TOOL = {
    "leftover": hermes('{"city": "O"}}slo"}'),
    "garbled tag": "<tool_call>\n<function=get_weather\n<parameter=city>\nOslo</parameter></function></tool_call>",
    "positional": '<tool_call>get_weather("Oslo")</tool_call>',
    "no opener": "<function name=get_weather<param name=city>Oslo</param></function>",
    "body of a message": "<|end|><|start|>assistant<|channel|>commentary to=functions.get_weather<|message|>Oslo",
}


@pytest.mark.parametrize("markup", KNOWN_TOOL.values(), ids=KNOWN_TOOL)
def test_failed_markup_is_replaced_by_a_second_attempt(pair, markup):
    engine, proxy = pair(LmDeploy09())
    engine.script(Say(list("Looking.\n" + markup)), BARE)
    response = proxy.chat()
    assert (content(response), calls(response)) == ("Looking.", OSLO)
    assert "cannot be read" in engine.last.body["messages"][-1]["content"]


def test_an_undeclared_call_after_prose_is_asked_for_again(engine, proxy):
    engine.script(*["I will patch it.\n" + hermes(name="apply_patch"), "I cannot."], hermes(name="search"), hermes())
    assert streamed_text(proxy.chat(stream=True)) == "I will patch it.\n\nI cannot."
    assert "response_format" not in engine.last.body
    assert calls(proxy.chat()) == OSLO


def test_sound_calls_stand_and_are_not_doubled_by_a_free_second_attempt(engine, proxy):
    rome = hermes('{"city": "Rome"}')
    engine.script(hermes() + hermes('{"city": "Rome"}', "lookup"), hermes() + rome)
    response = proxy.chat()
    assert (content(response), calls(response)) == (None, [*OSLO, ("get_weather", '{"city": "Rome"}')])


def test_a_failed_second_attempt_leaves_the_markup_and_a_warning(engine, proxy, logged):
    reply = "I will patch it.\n" + hermes(name="apply_patch")
    engine.script(reply, reply, reply, reply)
    response = proxy.chat()
    assert content(response) == reply
    assert "ends in a call that failed" in logged(response)["warnings"][0]


def test_a_live_call_with_leftovers_never_gets_its_last_brace(engine, proxy):
    engine.script(Say(list(KNOWN_TOOL["leftover"])))
    response = proxy.chat(LIVE, stream=True)
    sent = "".join(c["function"]["arguments"] for delta in deltas(response) for c in delta.get("tool_calls", []))
    assert "}" not in sent and "cannot be finished" in response.text


def test_plain_prose_after_a_call_does_not_wait_for_the_end(engine, proxy):
    seen = threading.Event()

    def reply(handler):
        handler.start()
        handler.send(sse(chunk({"content": hermes() + "\nI have asked."})))
        handler.send(sse(chunk(finish="stop" if seen.wait(10) else "abort")))
        handler.send(b"")

    engine.script(reply)
    body = {"model": "m", "messages": [{"role": "user", "content": "Go."}], "stream": True}
    body["tools"] = [{"type": "function", "function": {"name": "get_weather"}}]
    with proxy.http.stream("POST", "/v1/chat/completions", json=body) as response:
        lines = [seen.set() or line if "asked" in line else line for line in response.iter_lines()]
    assert '"finish_reason":"tool_calls"' in "".join(lines)


RUNAWAYS = {"invented result": [hermes(), "\n<tool_response>\n", "rain", " and", " wind"], "loop": [hermes()] * 34}


@pytest.mark.parametrize("pieces", RUNAWAYS.values(), ids=RUNAWAYS)
@pytest.mark.parametrize("native", [False, True], ids=["vllm", "llama.cpp"])
def test_an_engine_that_counts_as_it_goes_is_stopped(pair, pieces, native):
    left = []

    def endless(handler):
        handler.start()
        for count, text in enumerate(pieces, 1):
            usage = {"prompt_tokens": 9, "completion_tokens": count, "total_tokens": 9 + count}
            event = {"content": text, "stop": False, "tokens_evaluated": 9, "tokens_predicted": count}
            event = event if native else chunk({"content": text}) | {"usage": usage}
            with suppress(ConnectionError):  # the proxy may leave before the last piece
                handler.send(b"data: %b\n\n" % json.dumps(event, separators=(",", ":")).encode())
        left.append(handler.peer_left())

    engine, proxy = pair(LlamaCpp6800() if native else None)
    engine.script(endless)
    response = proxy.chat()
    assert (content(response), calls(response), choice(response)["finish_reason"]) == (None, OSLO, "tool_calls")
    assert len(pieces) - 3 <= response.json()["usage"]["completion_tokens"] <= len(pieces)
    assert eventually(lambda: left) == [True]
    assert native or engine.last.body["stream_options"]["continuous_usage_stats"]


@pytest.mark.parametrize("pieces", RUNAWAYS.values(), ids=RUNAWAYS)
def test_another_engine_is_read_to_its_end_for_its_counts(engine, proxy, logged, pieces):
    engine.script(Say(pieces))
    response = proxy.chat()
    assert (content(response), calls(response), response.json()["usage"]["completion_tokens"]) == (None, OSLO, 7)
    assert logged(response)["rejected"] in (["invented_result"], ["repeated"])
