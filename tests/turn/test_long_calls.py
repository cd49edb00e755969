"""By default a long call goes out as it is written, and becomes valid JSON only when its reply has ended well."""

import json
import random
import threading

import pytest

from proxy.core.delivery.live import LONG_CALL
from proxy.core.rules import Live
from tests.support.engine import DONE, Say, chunk, sse
from tests.support.proxy import QUESTION, WEATHER, chat_body, deltas, events, hermes
from tests.support.reading import read

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}, "text": {"type": "string"}}}
WRITE = {"type": "function", "function": {"name": "write", "parameters": SCHEMA}}
TEXT = "".join(f'line {at}: "a" < b\n' for at in range(200)).strip()
ARGUMENTS = {"path": "a.py", "text": TEXT}
WHOLE = {"x-toolmend-stream-arguments": "false"}


def xml(text=TEXT, name="write"):
    values = f"<parameter=path>\na.py\n</parameter>\n<parameter=text>\n{text}\n</parameter>"
    return f"<tool_call>\n<function={name}>\n{values}\n</function>\n</tool_call>"


def pieces(text, size=50):
    return [text[at : at + size] for at in range(0, len(text), size)]


def fragments(response):
    return [call for delta in deltas(response) for call in delta.get("tool_calls", ())]


def joined(response):
    texts = {}
    for call in fragments(response):
        texts[call["index"]] = texts.get(call["index"], "") + call["function"]["arguments"]
    return list(texts.values())


def test_the_name_and_the_text_show_before_the_model_has_finished(engine, proxy):
    seen = threading.Event()

    def slowly(handler):
        handler.start()
        handler.send(sse(chunk({"content": xml()[:2000]})))
        assert seen.wait(10)
        handler.send(sse(chunk({"content": xml()[2000:]}, "stop")) + DONE)
        handler.send(b"")

    engine.script(slowly)
    with proxy.http.stream("POST", "/v1/chat/completions", json=chat_body(tools=[WRITE], stream=True)) as response:
        text = ""
        for line in response.iter_lines():
            text += line
            if '"name":"write"' in text and "line 50" in text:
                seen.set()
    assert '"finish_reason":"tool_calls"' in text


def test_calls_keep_their_order_and_the_words_after_a_long_one_follow_it(engine, proxy):
    engine.script(Say(pieces(f"On it.\n{xml()}\nAnd:\n{hermes()}")))
    response = proxy.chat(tools=[WRITE, WEATHER], stream=True)
    assert list(map(json.loads, joined(response))) == [ARGUMENTS, {"city": "Oslo"}]
    kinds = [next(iter(delta)) for delta in deltas(response) if delta]
    assert kinds[:3] == ["role", "content", "tool_calls"] and kinds[-3:] == ["tool_calls", "content", "tool_calls"]


@pytest.mark.parametrize(
    ("reply", "fields", "headers"),
    [
        (xml("short"), {}, None),
        (hermes(json.dumps(ARGUMENTS), "write"), {}, None),
        (hermes() + xml(), {}, None),
        (xml(), {"tools": [WRITE | {"function": WRITE["function"] | {"strict": True}}]}, None),
        (xml(), {"tool_choice": "required"}, None),
        (xml(), {}, WHOLE),
    ],
    ids=["short", "JSON", "second", "strict", "forced", "turned off"],
)
def test_other_calls_come_whole(engine, proxy, reply, fields, headers):
    engine.script(Say(pieces(reply)))
    sent = fragments(proxy.chat(headers, **{"tools": [WRITE, WEATHER], "stream": True} | fields))
    assert sent and all(json.loads(call["function"]["arguments"]) for call in sent)


def broken_off(handler):
    handler.start()
    handler.send(sse(chunk({"content": xml() + "\nNow"})))
    handler.hang_up()


STRICT_WEATHER = WEATHER | {"function": WEATHER["function"] | {"strict": True}}


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (Say(pieces(xml()[:-500]), "length"), "tool_call_cut_off"),
        (broken_off, "engine_failed"),
        (xml() + hermes("{}"), "invalid_tool_call"),
        (xml() + "\nMore of it.\n</parameter>\n</function>\n</tool_call>", "invalid_tool_call"),
    ],
    ids=["cut off", "the engine fails after it", "a later call breaks a strict schema", "it went on"],
)
def test_before_an_error_it_never_becomes_valid(engine, proxy, reply, code):
    engine.script(reply)
    response = proxy.chat(tools=[WRITE, STRICT_WEATHER], stream=True)
    assert events(response)[-1]["error"]["code"] == code
    with pytest.raises(ValueError):
        json.loads(*joined(response))


def test_on_messages_a_cut_off_call_is_withheld_as_claude_code_needs(engine, proxy):
    engine.script(Say(pieces(xml()[:-500]), "length"))
    body = {"model": "m", "max_tokens": 9999, "stream": True, "messages": [QUESTION]}
    text = proxy.post("/v1/messages", body | {"tools": [{"name": "write", "input_schema": SCHEMA}]}).text
    assert '"stop_reason":"max_tokens"' in text and "tool_use" not in text


def test_a_short_call_after_a_long_one_is_still_mended(engine, proxy):
    engine.script(xml() + hermes('{"city": Oslo}'), '": "Oslo"}}')
    response = proxy.chat(tools=[WRITE, WEATHER], stream=True)
    assert list(map(json.loads, joined(response))) == [ARGUMENTS, {"city": "Oslo"}]


@pytest.mark.parametrize("seed", range(30))
def test_the_text_alone_decides_whether_a_call_goes_live(seed):
    draw = random.Random(seed)
    raw = xml(TEXT[: LONG_CALL + draw.randint(-130, -70)]) + draw.choice(["", "\nDone.", xml("x")])
    whole = read(raw, {"write": SCHEMA})
    readings = [read(raw, {"write": SCHEMA}, size=size, live=Live.LONG) for size in (1, 7, 300, None)]
    assert all(one.streamed_calls == whole.reading.calls and one.reading == whole.reading for one in readings)
    assert len({len(one.reply.findings.live_calls) for one in readings}) == 1
