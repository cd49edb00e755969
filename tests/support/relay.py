"""A relay in front of a real engine. It answers a turn's first generation itself, and the model makes the others."""

import json
from contextlib import suppress

import httpx

from tests.support.engine import DONE, USAGE, Engine, chunk, sse

GENERATING = ("/completion", "/api/generate", "/v1/completions", "/v1/chat/completions")


class Relay(Engine):
    """`script` sets the first reply. Without one, the model writes that too."""

    def __init__(self, engine_url):
        super().__init__()
        self.reads_to_the_end = False
        """Ollama can hang for good if its client leaves while tokens wait, as they do with a tiny model."""
        limits = httpx.Limits(max_keepalive_connections=0)  # llama.cpp closes a connection after a stream
        self.http = httpx.Client(base_url=engine_url, timeout=3600, trust_env=False, limits=limits)

    def route(self, handler, path, body):
        is_probe = b"Hello." in handler.seen.raw or b'"n_predict":0,' in handler.seen.raw
        if path in GENERATING and not is_probe:
            self.generations.append(handler.seen)
            if self.replies:
                reply = self.replies.popleft()
                return reply(handler) if callable(reply) else handler.stream(scripted(path, reply))
        headers = {"content-type": "application/json"}
        with self.http.stream(handler.command, path, content=handler.seen.raw, headers=headers) as response:
            handler.send_response(response.status_code)
            handler.send_header("content-type", response.headers.get("content-type", "text/plain"))
            handler.send_header("transfer-encoding", "chunked")
            handler.end_headers()
            with suppress(ConnectionError):  # the proxy may stop the engine early
                for piece in response.read().splitlines(True) if self.reads_to_the_end else response.iter_bytes():
                    handler.send(piece)
            return handler.send(b"")


def scripted(path, text):
    """A whole reply as this route streams it. It counts no tokens, so that the usage is the real model's."""
    if path == "/completion":
        return sse({"content": text, "stop": False}, {"stop": True, "stop_type": "eos", "tokens_evaluated": 11})
    if path == "/api/generate":
        return json.dumps({"response": text, "done": True, "done_reason": "stop"}).encode() + b"\n"
    event = chunk({"content": text}, "stop", stop_reason=None)
    return sse(event, {"choices": [], "usage": USAGE | {"completion_tokens": 0}}) + DONE
