"""A relay in front of a real engine. It answers a turn's first generation itself, and the model makes the others."""

import json
from contextlib import suppress

import httpx

from tests.support.engine import DONE, USAGE, Engine, chunk, sse

GENERATING = ("/completion", "/api/generate", "/v1/completions", "/v1/chat/completions")


class Relay(Engine):
    """`script` sets the first reply. Without one, the model writes that too, and `written` keeps it."""

    def __init__(self, engine_url):
        super().__init__()
        self.http = httpx.Client(base_url=engine_url, timeout=900, trust_env=False)
        self.written = []
        """The text of each of llama.cpp's generations."""

    def script(self, *replies):
        super().script(*replies)
        self.written = []

    def route(self, handler, path, body):
        is_probe = b"Hello." in handler.seen.raw
        if path in GENERATING and not is_probe:
            self.generations.append(handler.seen)
            if self.replies:
                return handler.stream(scripted(path, self.replies.popleft()))
        headers = {"content-type": "application/json"}
        with self.http.stream(handler.command, path, content=handler.seen.raw, headers=headers) as response:
            handler.send_response(response.status_code)
            handler.send_header("content-type", response.headers.get("content-type", "text/plain"))
            handler.send_header("transfer-encoding", "chunked")
            handler.end_headers()
            pieces = []
            with suppress(ConnectionError):  # the proxy may stop the engine early
                for piece in response.iter_bytes():
                    pieces.append(piece)
                    handler.send(piece)
            if path == "/completion":
                lines = [line for line in b"".join(pieces).split(b"\n")[:-1] if line.startswith(b"data: ")]
                self.written.append("".join(json.loads(line[6:]).get("content", "") for line in lines))
            return handler.send(b"")


def scripted(path, text):
    """A whole reply as this route streams it. It counts no tokens, so that the usage is the real model's."""
    if path == "/completion":
        return sse({"content": text, "stop": False}, {"stop": True, "stop_type": "eos", "tokens_evaluated": 11})
    if path == "/api/generate":
        return json.dumps({"response": text, "done": True, "done_reason": "stop"}).encode() + b"\n"
    event = chunk({"content": text}, "stop", stop_reason=None)
    return sse(event, {"choices": [], "usage": USAGE | {"completion_tokens": 0}}) + DONE
