"""Engines and clients that fail, over real sockets."""

import http.client
import json
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.engine import DONE, Handler, Refuse, chunk, sse
from tests.support.engines import LlamaCpp6800, Vllm
from tests.support.proxy import (
    OSLO,
    QUESTION,
    accepts,
    calls,
    chat_body,
    content,
    deltas,
    events,
    eventually,
    free_port,
    hermes,
    in_process,
    in_thread,
    streamed_text,
)

TEXT, CALL, STOP = chunk({"content": "On it."}), chunk({"content": hermes()}), chunk(finish="stop")


def killed(handler):
    handler.start()
    handler.send(sse(TEXT, CALL))
    handler.hang_up()


BREAKS = {
    "killed after a whole call": killed,
    "no finish reason": lambda handler: handler.stream(sse(TEXT, CALL), DONE),
    "error event": lambda handler: handler.stream(sse(TEXT, CALL, {"error": {"message": "Out of memory"}}), DONE),
    "flat error event": lambda handler: handler.stream(sse(TEXT, CALL, {"object": "error", "message": "No"})),
    "abort": lambda handler: handler.stream(sse(TEXT, CALL, chunk(finish="abort")), DONE),
    "not JSON": lambda handler: handler.stream(sse(TEXT, CALL), b"data: <html>\n\n", sse(STOP)),
    "unknown shape": lambda handler: handler.stream(sse(TEXT, CALL, {"choices": [7]}, STOP)),
}


@pytest.mark.parametrize("reply", BREAKS.values(), ids=BREAKS)
def test_a_reply_that_breaks_off_is_an_error_with_no_call_and_the_next_request_works(engine, proxy, reply):
    engine.script(reply, reply, hermes())
    streamed = proxy.chat(stream=True)
    assert streamed_text(streamed) == "On it." and "tool_calls" not in streamed.text
    assert events(streamed)[-1]["error"]["type"] == "server_error"
    assert proxy.chat().status_code == 502
    assert calls(proxy.chat()) == OSLO


def test_an_error_as_the_first_event_becomes_the_status(engine, proxy):
    engine.script(*[lambda handler: handler.stream(sse({"error": {"message": "Bad value", "code": 400}}), DONE)] * 2)
    response = proxy.chat(stream=True)
    assert (response.status_code, response.json()["error"]["message"]) == (400, "Bad value")


def test_the_proxy_starts_before_the_engine_and_follows_it_through_loading():
    port = free_port()
    with in_thread(f"http://127.0.0.1:{port}/v1/") as proxy:
        assert proxy.chat().json()["error"]["code"] == "engine_unreachable"
        assert [proxy.http.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
        with Vllm(port, down=True) as engine:
            loading = proxy.chat()
            assert (loading.status_code, loading.json()["error"]["message"]) == (503, "Loading model")
            assert proxy.http.get("/readyz").status_code == 503
            engine.down = False
            engine.script(hermes())
            assert calls(proxy.chat()) == OSLO
            assert engine.last.path == "/v1/completions"
            assert proxy.http.get("/readyz").status_code == 200


def test_a_silent_engine_is_a_timeout_but_a_slow_healthy_one_is_not(pair):
    def slow(handler):
        handler.start()
        for _ in range(8):
            handler.send(sse(TEXT))
            threading.Event().wait(0.2)
        handler.send(sse(STOP))
        handler.send(b"")

    engine, proxy = pair(idle_timeout=1)
    engine.script(lambda handler: handler.peer_left(), slow)
    assert proxy.chat().status_code == 504
    assert content(proxy.chat()) == "On it." * 8


def test_a_connection_that_the_engine_closed_while_idle_is_not_used(engine, proxy):
    closed = threading.Event()

    def then_close(handler):
        handler.stream(sse(TEXT, STOP), DONE)
        handler.connection.shutdown(socket.SHUT_RDWR)
        closed.set()

    engine.script(then_close, "Again.")
    assert content(proxy.chat()) == "On it." and closed.wait(5)
    assert content(proxy.chat()) == "Again."


@pytest.mark.parametrize("ending", [Handler.hang_up, Handler.reset])
def test_a_request_that_the_engine_has_read_is_not_sent_again(engine, proxy, ending):
    engine.script(ending, "Again.")
    assert proxy.chat().status_code == 502
    assert len(engine.generations) == 1


PIECES = [json.dumps(event, ensure_ascii=False) for event in (chunk({"content": "a\u2028b\u0085é"}), STOP)]
FRAMINGS = {
    "CRLF": "data: {}\r\n\r\ndata: {}\r\n\r\ndata: [DONE]\r\n\r\n",
    "CR": "data: {}\r\rdata: {}\r\r",
    "BOM, comments and fields": "\ufeff: ping\n\nevent: message\nid: 1\ndata: {}\n\n:\ndata: {}\n\n",
    "no space": "data:{}\n\ndata:{}",
    "JSON lines": "{}\n{}\n\n",
}


@pytest.mark.parametrize("framing", FRAMINGS.values(), ids=FRAMINGS)
def test_every_framing_is_read_whole_and_byte_by_byte(engine, proxy, framing):
    data = framing.format(*PIECES).encode()
    engine.script(lambda h: h.stream(data), lambda h: h.stream(*(bytes([byte]) for byte in data)))
    assert content(proxy.chat()) == content(proxy.chat()) == "a\u2028b\u0085é"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("before", [None, b"", sse(TEXT), sse(chunk({"content": hermes()[:-20]}))], ids=range(4))
def test_a_client_that_leaves_frees_the_engine(engine, proxy, stream, before):
    waiting, freed = threading.Event(), []

    def reply(handler):
        if before is not None:
            handler.start()
        if before:
            handler.send(before)
        waiting.set()
        freed.append(handler.peer_left())

    engine.script(reply)
    with proxy.connect(stream=stream):
        assert waiting.wait(10)
    assert eventually(lambda: freed) == [True]
    eventually(lambda: proxy.service.open_streams == 0)


def test_a_client_that_stops_reading_stops_the_engine(engine, proxy):
    piece, sent = sse(chunk({"content": "word " * 10_000})), []

    def endless(handler):
        handler.start()
        handler.connection.settimeout(1.5)
        count = 0
        try:
            for count in range(2000):  # noqa: B007
                handler.send(piece)
        finally:
            sent.append(count * len(piece))

    engine.script(endless)
    with proxy.connect(stream=True):
        assert eventually(lambda: sent, 60)[0] < 40 << 20, "more than the sockets' buffers hold was taken"


@pytest.mark.parametrize(
    ("path", "body", "sign"),
    [
        ("/v1/chat/completions", chat_body(), '"delta":{},'),
        ("/v1/responses", {"input": "Go."}, "event: response.in_progress"),
        ("/v1/messages", {"messages": [QUESTION]}, "event: ping"),
    ],
)
def test_keep_alives_flow_before_the_first_token(pair, path, body, sign):
    engine, proxy = pair(keep_alive=0.05)
    enough = threading.Event()
    engine.script(lambda handler: enough.wait(10) and handler.stream(sse(TEXT, STOP)))
    with proxy.http.stream("POST", path, json=body | {"stream": True}) as response:
        text = ""
        for piece in response.iter_text():
            text += piece
            if text.count(sign) >= 3:
                enough.set()
    assert enough.is_set() and "On it." in text


def test_keep_alives_flow_while_a_call_is_held(pair):
    engine, proxy = pair(keep_alive=0.05)
    enough = threading.Event()

    def long_call(handler):
        handler.start()
        handler.send(sse(chunk({"content": hermes()[:-16]})))
        while not enough.wait(0.01):
            handler.send(sse(chunk({"content": "o"})))
        handler.send(sse(chunk({"content": hermes()[-16:]}), STOP))
        handler.send(b"")

    engine.script(long_call)
    with proxy.http.stream("POST", "/v1/chat/completions", json=chat_body(stream=True)) as response:
        lines = []
        for line in response.iter_lines():
            lines.append(line)
            if sum('"delta":{},' in line for line in lines) >= 3:
                enough.set()
    assert sum("get_weather" in line for line in lines) == 1


def test_a_refusal_after_the_first_keep_alive_is_an_error_event(pair):
    def late(handler):
        threading.Event().wait(0.5)
        raise Refuse("Too late.", 429)

    engine, proxy = pair(keep_alive=0.05)
    engine.script(late)
    assert events(proxy.chat(stream=True))[-1]["error"]["message"] == "Too late."


def test_a_connection_that_was_accepted_just_before_sigterm_is_still_answered():
    with Vllm() as engine, in_process(engine.url) as proxy:
        engine.script(hermes())
        assert proxy.http.get("/healthz").status_code == 200
        connection = http.client.HTTPConnection("127.0.0.1", proxy.port)
        connection.connect()
        proxy.process.send_signal(signal.SIGTERM)
        eventually(lambda: not accepts(proxy.port))
        connection.request("POST", "/v1/chat/completions", json.dumps(chat_body()))
        assert b"get_weather" in connection.getresponse().read()
        connection.close()


def test_a_rendering_whose_connection_closes_is_asked_for_again(pair):
    class Closing(LlamaCpp6800):
        closed = False

        def route(self, handler, path, body):
            if path == "/apply-template" and "Oslo" in str(body) and not self.closed:
                self.closed = True
                return handler.hang_up()
            return super().route(handler, path, body)

    engine, proxy = pair(Closing())
    engine.script(hermes())
    assert calls(proxy.chat()) == OSLO
    assert engine.closed


def test_sigterm_stops_readiness_and_lets_streams_finish_up_to_a_time():
    may_finish = threading.Event()

    def finishing(handler):
        handler.start()
        handler.send(sse(TEXT))
        may_finish.wait(20)
        handler.send(sse(CALL, STOP))
        handler.send(b"")

    def endless(handler):
        handler.start()
        handler.send(sse(TEXT))
        handler.peer_left(30)

    flags = ("--drain-delay", 1.5, "--drain-timeout", 2)
    with Vllm() as engine, in_process(engine.url, *flags) as proxy, ThreadPoolExecutor() as pool:
        engine.script(finishing, endless)
        first = pool.submit(proxy.chat, stream=True)
        eventually(lambda: len(engine.generations) == 1)
        second = pool.submit(proxy.chat, stream=True)
        eventually(lambda: len(engine.generations) == 2)
        proxy.process.send_signal(signal.SIGTERM)
        eventually(lambda: proxy.http.get("/readyz").status_code == 503)
        eventually(lambda: not accepts(proxy.port))
        may_finish.set()
        assert deltas(first.result())[-2]["tool_calls"][0]["function"]["name"] == "get_weather"
        assert events(second.result())[-1]["error"]["code"] == "shutting_down"
        assert proxy.process.wait(10) == 0
