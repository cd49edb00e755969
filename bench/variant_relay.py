"""Candidate stacks for load.py. Each re-encodes the request and every chunk with orjson.

A measuring aid, not product code: it forwards no headers, statuses or errors.
"""

import argparse
import asyncio
import functools
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

import orjson

PATH, HEADERS = "/v1/chat/completions", {"content-type": "application/json"}
SSE = [(b"content-type", b"text/event-stream")]
CLIENTS = [
    "aiohttp",
    "httpx",
    "httpx-keepalive",
    "httpx2",
    "httpx-aiohttp",
    "httpx-pyreqwest",
    "pyreqwest",
]
Source = Callable[[bytes], AsyncGenerator[bytes, None]]


def make_source(kind: str, url: str) -> Source:
    """Return a function that posts a body and yields the reply's bytes as they arrive."""
    client: Any
    if kind == "aiohttp":
        import aiohttp

        connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=None)
        client = aiohttp.ClientSession(connector=connector, timeout=timeout)

        async def via_aiohttp(body: bytes) -> AsyncGenerator[bytes, None]:
            async with client.post(url, data=body, headers=HEADERS) as response:
                while data := await response.content.readany():
                    yield data

        return via_aiohttp
    if kind == "pyreqwest":
        from pyreqwest.client import ClientBuilder

        client = ClientBuilder().no_proxy().build()

        async def via_pyreqwest(body: bytes) -> AsyncGenerator[bytes, None]:
            request = client.post(url).headers(HEADERS).body_bytes(body)
            async with request.streamed_read_buffer_limit(0).build_streamed() as response:
                while (data := await response.body_reader.read_chunk()) is not None:
                    yield bytes(data)

        return via_pyreqwest

    httpx: Any = __import__("httpx2" if kind == "httpx2" else "httpx")
    keepalive = None if kind in ("httpx-keepalive", "httpx2") else 20
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=keepalive)
    transport: Any = None
    if kind == "httpx-aiohttp":
        from httpx_aiohttp import AiohttpTransport

        transport = AiohttpTransport(limits=limits)
    elif kind == "httpx-pyreqwest":
        from pyreqwest.compatibility.httpx import HttpxTransport

        transport = HttpxTransport()
    client = httpx.AsyncClient(timeout=None, limits=limits, transport=transport, trust_env=False)

    async def via_httpx(body: bytes) -> AsyncGenerator[bytes, None]:
        async with client.stream("POST", url, content=body, headers=HEADERS) as response:
            async for data in response.aiter_raw():
                yield data

    return via_httpx


async def rewrite(source: Source, request: bytes) -> AsyncGenerator[bytes, None]:
    """Yield once per upstream read, so that a proxy that falls behind makes fewer writes."""
    pending = b""
    async with aclosing(source(orjson.dumps(orjson.loads(request)))) as reads:
        async for data in reads:
            *events, pending = (pending + data).split(b"\n\n")
            out = b""
            for event in events:
                if event.startswith(b"data: {"):
                    event = b"data: " + orjson.dumps(orjson.loads(event[6:]))
                out += event + b"\n\n"
            if out:
                yield out


def make_app(args: argparse.Namespace) -> Any:
    source = functools.cache(lambda: make_source(args.client, args.upstream + PATH))

    async def plain(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            return
        parts = [await receive()]
        while parts[-1].get("more_body"):
            parts.append(await receive())
        chunks = rewrite(source(), b"".join(part.get("body", b"") for part in parts))
        parts.clear()

        async def pump() -> None:
            await send({"type": "http.response.start", "status": 200, "headers": SSE})
            async with aclosing(chunks):
                async for out in chunks:
                    await send({"type": "http.response.body", "body": out, "more_body": True})
            await send({"type": "http.response.body", "body": b""})

        # After the body, receive() returns only when the client has left or the reply is over.
        tasks = [asyncio.create_task(pump())]
        if not args.no_watch:
            tasks.append(asyncio.ensure_future(receive()))
        finished, unfinished = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in unfinished:
            task.cancel()
        for task in finished:
            task.result()

    if args.app == "plain":
        return plain

    from fastapi import FastAPI, Request
    from fastapi.responses import StreamingResponse

    app = FastAPI()

    @app.post(PATH)
    async def chat(request: Request) -> StreamingResponse:
        chunks = rewrite(source(), await request.body())
        return StreamingResponse(chunks, media_type="text/event-stream")

    if args.app == "fastapi-middleware":

        @app.middleware("http")
        async def passthrough(request: Request, call_next: Any) -> Any:
            return await call_next(request)

    return app


def serve_aiohttp(args: argparse.Namespace) -> None:
    from aiohttp import web

    source = functools.cache(lambda: make_source(args.client, args.upstream + PATH))

    async def chat(request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        async with aclosing(rewrite(source(), await request.read())) as chunks:
            await response.prepare(request)
            async for out in chunks:
                await response.write(out)
        return response

    app = web.Application(client_max_size=16 << 20)
    app.router.add_post(PATH, chat)
    loop = __import__(args.loop).new_event_loop()
    web.run_app(app, host="127.0.0.1", port=args.port, loop=loop, backlog=2048, handler_cancellation=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--upstream", required=True)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--client", choices=CLIENTS, default="aiohttp")
    parser.add_argument("--server", choices=["uvicorn", "granian", "aiohttp"], default="uvicorn")
    parser.add_argument("--app", choices=["plain", "fastapi", "fastapi-middleware"], default="plain")
    parser.add_argument("--loop", choices=["uvloop", "asyncio"], default="uvloop")
    parser.add_argument("--http", choices=["httptools", "h11"], default="httptools")
    parser.add_argument("--no-watch", action="store_true", help="ignore client disconnects")
    args = parser.parse_args()
    if args.server == "aiohttp":
        serve_aiohttp(args)
    elif args.server == "granian":
        from granian import Granian
        from granian.constants import Interfaces, Loops

        Granian(
            "unused",
            address="127.0.0.1",
            port=args.port,
            interface=Interfaces.ASGINL,
            loop=Loops(args.loop),
            log_enabled=False,
        ).serve(target_loader=functools.partial(make_app, args), wrap_loader=False)
    else:
        import uvicorn

        options = {"loop": args.loop, "http": args.http, "log_level": "warning", "lifespan": "off"}
        uvicorn.run(make_app(args), host="127.0.0.1", port=args.port, **options)


if __name__ == "__main__":
    main()
