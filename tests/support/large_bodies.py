"""Large request bodies, and an engine that takes them without holding them."""

import json

from tests.support.engine import Engine, chunk, sse
from tests.support.proxy import chat_body

ROUTE = "/v1/chat/completions"


def body_of(size, character="x"):
    return json.dumps(chat_body(messages=[{"role": "user", "content": character + "x" * size}])).encode()


class Sink(Engine):
    """It keeps nothing of a request."""

    def route(self, handler, path, body):
        self.requests.clear()
        return handler.stream(sse(chunk({"content": "Ok."}, "stop"))) if path == ROUTE else {"data": []}
