"""One client's request and our response to it, over plain ASGI.

Each write is awaited with no queue between, so a client that stops reading stops the engine and costs no memory.
"""

import asyncio
import re
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Mapping
from typing import Any, TypeVar

from starlette.types import Receive, Scope, Send

from proxy import jsonio
from proxy.core.events import Json
from proxy.errors import BadRequestError
from proxy.upstream.http import Headers
from proxy.web.http.cors import Cors

T = TypeVar("T")

HOP_BY_HOP = frozenset(b"connection keep-alive proxy-authorization te trailer transfer-encoding upgrade expect".split())
MODE_HEADER = "x-toolmend-mode"
LIVE_HEADER = "x-toolmend-stream-arguments"
_OURS = HOP_BY_HOP | {
    b"host",
    b"content-length",
    b"x-api-key",
    b"x-request-id",
    *map(str.encode, (MODE_HEADER, LIVE_HEADER)),
}
_OTHER_KEYS = (b"api-key", b"x-goog-api-key")
_ABOUT_THE_BODY = (b"content-", b"accept", b"anthropic-", b"x-stainless-")
SET_HERE = HOP_BY_HOP | {b"date", b"server", b"x-request-id"}
_NOT_OF_OUR_RESPONSE = SET_HERE | {b"etag", b"location", b"vary", b"retry-after"}
_REQUEST_ID = re.compile(rb"[\w.-]{1,64}")


def _holds_for_our_response(name: bytes) -> bool:
    return name not in _NOT_OF_OUR_RESPONSE and not name.startswith(b"content-")


class ClientLeftError(Exception):
    pass


class Client:
    """One request's connection."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, cors: Cors) -> None:
        self.scope = scope
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        given = self.headers.get(b"x-request-id", b"")
        self.id = given.decode() if _REQUEST_ID.fullmatch(given) else f"req_{secrets.token_hex(8)}"
        self.status: int | None = None
        self.started = False
        self.copy: list[bytes] | None = None
        """If it is a list, it collects the response's body."""
        self.engine_headers: Callable[[int], Headers] | None = None
        """Called with our response's status, it returns the engine's headers to send with it."""
        self.finished = False
        self.is_relayed = False
        """The response's body is the engine's, so nothing of ours may be added to it."""
        self._cors = cors
        self._receive = receive
        self._send = send
        self._last_write = time.monotonic()

    @property
    def keys(self) -> list[bytes]:
        """Returns what tells this client from others: all of its credentials, and then its first one alone."""
        authorization = self.headers.get(b"authorization", b"")
        first = authorization.partition(b" ")[2].strip() or self.headers.get(b"x-api-key", b"")
        others = [b"" if b" " in authorization else authorization, *map(self.headers.get, _OTHER_KEYS)]
        return list(dict.fromkeys([b"\n".join(dict.fromkeys(filter(None, [first, *others]))), first]))

    def choice_in(self, header: str, choices: Mapping[bytes, T], described: str) -> T | None:
        """Returns what one of our own headers asks for, or None if the request does not have it."""
        wanted = self.headers.get(header.encode())
        if wanted is not None and wanted.lower() not in choices:
            raise BadRequestError(header, f"must be {described}")
        return None if wanted is None else choices[wanted.lower()]

    def forwarded_headers(self) -> Headers:
        """Returns the headers that go on to the engine. An `x-api-key` becomes the bearer token that engines expect."""
        dropped = _OURS | {name.strip() for name in self.headers.get(b"connection", b"").lower().split(b",")}
        if self._cors.allows(self.headers):
            dropped |= {b"origin"}  # Ollama has a list of its own
        headers = [(name, value) for name, value in self.scope["headers"] if name not in dropped and value.isascii()]
        key = self.headers.get(b"x-api-key")
        if key and key.isascii() and b"authorization" not in self.headers:
            headers.append((b"authorization", b"Bearer " + key))
        return [*headers, (b"x-request-id", self.id.encode())]

    def headers_for_own_requests(self) -> Headers:
        """Returns the client's headers that still hold where toolmend writes the request and reads the response."""
        return [(name, value) for name, value in self.forwarded_headers() if not name.startswith(_ABOUT_THE_BODY)]

    async def body(self) -> AsyncIterator[bytes]:
        more = True
        while more:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise ClientLeftError
            more = message.get("more_body", False)
            yield message.get("body", b"")

    async def start(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        self.started = True
        self.status = status
        # An engine's own CORS headers may allow every page.
        of_the_engine = self.engine_headers(status) if self.engine_headers else []
        engines = (one for one in of_the_engine if _holds_for_our_response(one[0]))
        headers = list(headers)
        names = {name for name, _ in headers}
        headers += [header for header in engines if header[0] not in names]
        own = [header for header in headers if not header[0].startswith(b"access-control-")]
        identified = [*own, *self._cors.headers(self.headers), (b"x-request-id", self.id.encode())]
        await self._send({"type": "http.response.start", "status": status, "headers": identified})

    async def answer_preflight(self) -> None:
        headers = [*self._cors.preflight(self.headers), *self._cors.headers(self.headers)]
        self.started = True
        await self._send({"type": "http.response.start", "status": 204, "headers": headers})
        await self.write(b"", last=True)

    def write(self, data: bytes, *, last: bool = False) -> Awaitable[None]:
        self._last_write = time.monotonic()
        self.finished = last
        if self.copy is not None:
            self.copy.append(data)
        return self._send({"type": "http.response.body", "body": data, "more_body": not last})

    async def json(self, status: int, body: Json, headers: dict[str, str] | None = None) -> None:
        await self.whole(status, jsonio.dumps(body), "application/json", headers)

    async def whole(self, status: int, data: bytes, content_type: str, headers: dict[str, str] | None = None) -> None:
        fields = {"content-type": content_type, "content-length": str(len(data)), **(headers or {})}
        await self.start(status, [(name.encode(), value.encode("latin-1")) for name, value in fields.items()])
        await self.write(data, last=True)

    async def run_until_disconnect(
        self,
        work: Coroutine[Any, Any, None],
        keep_alive: Callable[[], Awaitable[None]] | None = None,
        interval: float = 0.0,
    ) -> None:
        """Runs `work`, and cancels it if the client leaves: uvicorn's `send` would not tell.

        `keep_alive` is called whenever nothing has been written for `interval` seconds.
        """
        task = asyncio.create_task(work)
        left = asyncio.ensure_future(self._receive())
        try:
            while not task.done() and not left.done():
                wait = self._last_write + interval - time.monotonic()
                if keep_alive and wait <= 0 and not self.finished:
                    await keep_alive()
                else:
                    timeout = wait if keep_alive and not self.finished else None
                    await asyncio.wait((task, left), timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
            if not task.done() and not self.finished:
                raise ClientLeftError
            await task
        finally:
            left.cancel()
            if not task.done():
                task.cancel()
                await asyncio.wait((task,))
                if not task.cancelled():
                    task.exception()  # the client is gone, and an error has nowhere to go
