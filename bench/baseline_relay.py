"""The relay that a user would write by hand: FastAPI, uvicorn, httpx and the json module.

It decodes and re-encodes each chunk and repairs nothing. It is the yardstick for load.py: do not
tune it. The loop and the HTTP parser are those of a bare `pip install uvicorn`, pinned so that the
figure does not depend on what else is installed. The one favour is the lifted connection limit,
without which httpx would serve only 100 streams at a time.
"""

import argparse
import json
from collections.abc import AsyncIterator

import httpx
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse


def create_app(upstream: str) -> FastAPI:
    app = FastAPI()
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=20)
    client = httpx.AsyncClient(base_url=upstream, timeout=None, limits=limits, trust_env=False)

    @app.post("/v1/chat/completions")
    async def chat(request: Request) -> StreamingResponse:
        body = await request.json()

        async def events() -> AsyncIterator[str]:
            async with client.stream("POST", "/v1/chat/completions", json=body) as response:
                async for line in response.aiter_lines():
                    if line == "data: [DONE]":
                        yield "data: [DONE]\n\n"
                    elif line.startswith("data: "):
                        yield f"data: {json.dumps(json.loads(line[6:]))}\n\n"

        return StreamingResponse(events(), media_type="text/event-stream")

    return app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--upstream", required=True, help="the engine's URL, without /v1")
    parser.add_argument("--port", type=int, required=True)
    args = parser.parse_args()
    app = create_app(args.upstream)
    uvicorn.run(app, host="127.0.0.1", port=args.port, loop="asyncio", http="h11", log_level="warning")


if __name__ == "__main__":
    main()
