import asyncio
import time
from contextlib import asynccontextmanager

import pytest

from proxy.errors import EngineError
from proxy.upstream import transport
from proxy.upstream.http import Upstream
from proxy.upstream.sse import Repeats
from tests.support.engine import DONE, Engine, chunk, sse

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
