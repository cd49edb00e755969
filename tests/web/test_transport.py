import asyncio
import threading
import time
from contextlib import asynccontextmanager

import pytest

from proxy.errors import EngineError
from proxy.upstream import transport
from proxy.upstream.http import Upstream
from proxy.upstream.sse import EventSplitter, Repeats
from tests.support.engine import DONE, Engine, chunk, sse
from tests.support.proxy import chat_body, hermes

OK = b"HTTP/1.1 200 OK\r\n"
LLAMACPP = OK + b"Server: llama.cpp\r\n"
CHUNKED = OK + b"transfer-encoding: chunked\r\n\r\n"


@asynccontextmanager
async def answering(*pieces, closes=False):
    """An engine that sends these bytes after every request's head."""
    connections = []

    async def serve(reader, writer):
        connections.append(writer)
        while await reader.read(65536):
            for piece in pieces:
                writer.write(piece)
                await asyncio.sleep(0.001)
            if closes:
                return writer.close()
        return None

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    upstream = Upstream(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", idle_timeout=10)
    try:
        yield upstream, connections
    finally:
        await upstream.close()
        server.close()
        for writer in connections:
            writer.transport.abort()


async def fetch(upstream, method="GET"):
    download = await upstream.send(method, b"/", [], b"")
    return download.status, await download.whole(1 << 30)


@pytest.mark.parametrize(
    ("response", "closes", "used"),
    [
        (OK + b"content-length: 5\r\n\r\nhello", False, 1),
        (CHUNKED + b"2\r\nhe\r\n3\r\nllo\r\n0\r\nx-trailer: 1\r\n\r\n", False, 1),
        (b"HTTP/1.1 103 Early Hints\r\nlink: x\r\n\r\n" + OK + b"content-length: 5\r\n\r\nhello", False, 1),
        (OK + b"connection: close\r\ncontent-length: 5\r\n\r\nhello", False, 2),
        (LLAMACPP + b"content-length: 5\r\n\r\nhello", False, 1),
        (LLAMACPP + b"transfer-encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n", False, 2),
        (b"HTTP/1.0 200 OK\r\n\r\nhello", True, 2),
    ],
)
@pytest.mark.parametrize("size", [1, 1000])
async def test_every_framing_in_any_pieces(response, closes, used, size):
    pieces = [response[at : at + size] for at in range(0, len(response), size)]
    async with answering(*pieces, closes=closes) as (upstream, connections):
        assert [await fetch(upstream), await fetch(upstream)] == [(200, b"hello")] * 2
    assert len(connections) == used


async def test_head_waits_for_no_body():
    async with answering(OK + b"content-length: 5\r\n\r\n") as (upstream, _):
        assert [await fetch(upstream, "HEAD"), await fetch(upstream, "HEAD")] == [(200, b"")] * 2


async def test_a_response_too_many_is_nobodys_answer():
    async with answering(OK + b"content-length: 1\r\n\r\na" + OK + b"content-length: 1\r\n\r\nb") as (upstream, used):
        assert [await fetch(upstream), await fetch(upstream)] == [(200, b"a")] * 2
    assert len(used) == 2


@pytest.mark.parametrize(
    "response", [b"SSH-2.0-OpenSSH\r\n", b"", OK, OK + b"content-length: 9\r\n\r\nhello", CHUNKED + b"2\r\nhe\r\n"]
)
async def test_what_is_cut_short_or_not_http_is_an_error(response):
    async with answering(response, closes=True) as (upstream, connections):
        with pytest.raises(EngineError, match=r"broke|not valid HTTP"):
            await fetch(upstream)
    assert len(connections) == 1


async def test_what_is_not_read_stays_with_the_engine():
    size = 64 << 20
    async with answering(OK + b"content-length: %d\r\n\r\n" % size, bytes(size)) as (upstream, connections):
        download = await upstream.send("GET", b"/", [], b"")
        await asyncio.sleep(0.3)
        assert connections[0].transport.get_write_buffer_size() > size // 2
        assert len(await download.whole(2 * size)) == size


def test_several_repeated_events_in_one_read():
    def event(text, finish="null"):
        return f'data: {{"choices":[{{"delta":{{"content":{text}}},"finish_reason":{finish}}}]}}\n\n'.encode()

    repeats = Repeats.of(event('"a"') + event('"b"'), "b")
    assert repeats.text_in(event('"x\\n\\n"') + event('"y"')) == "x\n\ny"
    assert repeats.text_in(event('"x"') + event('"y"', '"stop"')) is None
    assert repeats.text_in(event('"x"') + event('"y"')[:-1]) is None


def test_a_connection_in_steady_use_is_replaced(pair, monkeypatch):
    monkeypatch.setattr(transport, "MAX_AGE", 0.2)
    engine, proxy = pair(Engine())
    ports = set()

    def answer(handler):
        ports.add(handler.client_address[1])
        handler.stream(sse(chunk({"content": "Hi."}, "stop")), DONE)

    engine.script(*[answer] * 10)
    for _ in range(10):
        proxy.chat()
        time.sleep(0.06)
    assert len(ports) > 1


async def test_a_nap_ends_with_the_response_and_frees_its_connection():
    pieces = [CHUNKED + b"1\r\na\r\n", *[b"1\r\nb\r\n"] * 100, b"0\r\n\r\n"]
    async with answering(*pieces) as (upstream, connections), asyncio.timeout(30):
        for _ in range(2):
            download = await upstream.send("GET", b"/", [], b"")
            first = await download.read()
            await download.nap(3600)
            assert first + await download.whole(1000) == b"a" + b"b" * 100
    assert len(connections) == 1


async def test_a_nap_ends_when_much_has_gathered():
    much = b"x" * (1 << 20)
    pieces = [CHUNKED + b"1\r\na\r\n", *[b"1\r\nb\r\n"] * 50, b"%x\r\n%b\r\n" % (len(much), much)]
    async with answering(*pieces) as (upstream, _), asyncio.timeout(30):
        download = await upstream.send("GET", b"/", [], b"")
        await download.read()
        await download.nap(3600)
        assert 0 < len(await download.read()) < len(much)
        await download.close()


def test_words_after_a_call_arrive_while_the_engine_is_silent(engine, proxy):
    seen = threading.Event()

    def with_a_pause(handler):
        handler.start()
        for piece in (*hermes('{"city": "Oslo"}').partition("{"), "\nI have asked."):
            handler.send(sse(chunk({"content": piece})))
            time.sleep(0.02)
        assert seen.wait(10)
        handler.send(sse(chunk({}, "stop")) + DONE)
        handler.send(b"")

    engine.script(with_a_pause)
    with proxy.http.stream("POST", "/v1/chat/completions", json=chat_body(stream=True)) as response:
        lines = response.iter_lines()
        assert any("I have asked." in line for line in lines)
        seen.set()
        assert any("Oslo" in line for line in lines)


@pytest.mark.parametrize("ending", [b"", DONE])
def test_events_read_the_same_together_and_byte_by_byte(ending):
    texts = ["a", "}\n\ndata: {", "", "é"]
    data = b"".join(sse(chunk({"content": text})) for text in texts) + ending
    for reads in ([data], [data[at : at + 1] for at in range(len(data))]):
        splitter, events = EventSplitter(), []
        for read in reads:
            splitter.feed(read, events)
        assert [event["choices"][0]["delta"]["content"] for event in events] == texts
        assert splitter.done == bool(ending)
