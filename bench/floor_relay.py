"""The floor for load.py: toolmend's HTTP client and server, re-encoding the request and each chunk with orjson.

It streams through FastAPI, which toolmend's turns bypass. It forwards no headers, statuses or errors.
"""

import argparse
import functools
from collections.abc import AsyncIterator

import httpx
import orjson
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse
from httpx_aiohttp import AiohttpTransport

PATH = "/v1/chat/completions"
HEADERS = {"content-type": "application/json"}


@functools.cache
def client() -> httpx.AsyncClient:
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=20)
    return httpx.AsyncClient(timeout=None, limits=limits, transport=AiohttpTransport(limits=limits), trust_env=False)


async def rewrite(url: str, request: bytes) -> AsyncIterator[bytes]:
    """Yield once for each read, so that a proxy that falls behind makes fewer writes."""
    pending = b""
    async with client().stream("POST", url, content=orjson.dumps(orjson.loads(request)), headers=HEADERS) as response:
        async for data in response.aiter_raw():
            *events, pending = (pending + data).split(b"\n\n")
            out = b""
            for event in events:
                if event.startswith(b"data: {"):
                    event = b"data: " + orjson.dumps(orjson.loads(event[6:]))
                out += event + b"\n\n"
            if out:
                yield out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--upstream", required=True)
    parser.add_argument("--port", type=int, required=True)
    options = parser.parse_args()
    app = FastAPI()

    @app.post(PATH)
    async def chat(request: Request) -> StreamingResponse:
        return StreamingResponse(rewrite(options.upstream + PATH, await request.body()), media_type="text/event-stream")

    uvicorn.run(app, host="127.0.0.1", port=options.port, log_level="warning", lifespan="off")


if __name__ == "__main__":
    main()
