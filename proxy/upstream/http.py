"""JSON and byte streams to and from the engine, its failures turned into our errors."""

import asyncio
import ssl
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from time import monotonic
from typing import Any

import httpx

from proxy import jsonio
from proxy.core.events import Json
from proxy.errors import EngineError, OddAnswerError, ProxyError, RefusalError, TlsError, refusal
from proxy.trace import Exchange, Trace
from proxy.upstream.keys import KeyMask
from proxy.upstream.transport import Response, Transport

Headers = list[tuple[bytes, bytes]]

_RETRY_PAUSE = 0.1
_MAX_ERROR_BODY = 1 << 20
_MAX_JSON_BODY = 256 << 20
IDENTITY = (b"accept-encoding", b"identity")
"""Without it a server may choose any coding, and we decode none."""
_JSON = (b"content-type", b"application/json")


class Upstream:
    """The engine's address and the connections to it."""

    def __init__(
        self,
        url: str,
        *,
        api_key: str | None = None,
        ca: Path | None = None,
        connect_timeout: float = 5.0,
        idle_timeout: float = 600.0,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self.url = url
        self.api_key = api_key
        base = httpx.URL(url)
        self._url_of = lru_cache(64)(lambda target: base.copy_with(raw_path=base.raw_path.rstrip(b"/") + target))
        self._host = (b"host", base.netloc)
        self._connect_timeout = connect_timeout
        self._idle_timeout = idle_timeout
        tls = ssl.create_default_context(cafile=ca) if base.scheme == "https" else None
        # The transport is used without a client, whose cookie jar all callers would share.
        self._transport = transport or Transport(tls, connect_timeout)

    async def close(self) -> None:
        await self._transport.aclose()

    def link(self, headers: Iterable[tuple[bytes, bytes]] = (), trace: Trace | None = None) -> "Link":
        kept = [(name, value) for name, value in headers if not (self.api_key and name == b"authorization")]
        if self.api_key:
            kept.append((b"authorization", f"Bearer {self.api_key}".encode()))
        return Link(self, kept, trace)

    async def send(
        self, method: str, target: bytes, headers: Headers, body: bytes, *, is_relayed: bool = False
    ) -> "Download":
        """Sends a request, and returns its response. It is retried once, and only if the engine cannot have read it."""
        length = [(b"content-length", b"%d" % len(body))] if body or method in ("POST", "PUT", "PATCH") else []
        headers = [self._host, *headers, *length]  # httpx would take twice as long to add these itself
        request = httpx.Request(method, self._url_of(target), headers=headers, stream=httpx.ByteStream(body))
        try:
            async with asyncio.timeout(self._idle_timeout):
                response = await self._send_at_most_twice(request)
        except TimeoutError:
            raise _idle(self._idle_timeout) from None
        except httpx.TimeoutException:
            message = f"The engine did not accept a connection within {self._connect_timeout:g} s."
            raise EngineError(504, message, "engine_unreachable") from None
        except httpx.TransportError as error:
            raise _failure(error) from None
        assert isinstance(response.stream, httpx.AsyncByteStream)
        # A relayed response may have any shape, and what looks like an error in it may be a call's arguments.
        mask = KeyMask(headers, response.status_code, only_refusals=is_relayed and not self.api_key)
        return Download(response.status_code, response.headers.raw, response.stream, self._idle_timeout, mask)

    async def _send_at_most_twice(self, request: httpx.Request) -> httpx.Response:
        try:
            return await self._transport.handle_async_request(request)
        except httpx.ConnectError:  # once the request is on its way, nothing shows that it was not read
            await asyncio.sleep(_RETRY_PAUSE)
        return await self._transport.handle_async_request(request)


def _idle(seconds: float) -> EngineError:
    return EngineError(504, f"The engine sent nothing for {seconds:g} s.", "engine_idle")


def _failure(error: httpx.TransportError) -> EngineError:
    if isinstance(error.__cause__, ssl.SSLError):
        message = "The TLS connection to the engine failed. If a private CA signed its certificate, set --upstream-ca."
        return TlsError(502, message, "engine_unreachable")
    if isinstance(error, httpx.ConnectError):
        return EngineError(
            502, "The engine cannot be reached. Check --upstream, and that it runs.", "engine_unreachable"
        )
    if isinstance(error, httpx.RemoteProtocolError):
        return EngineError(502, f"The engine's response is not valid HTTP: {error}", "engine_failed")
    return EngineError(502, "The connection to the engine broke before its reply was complete.", "engine_failed")


class Download:
    """A response whose body is still to come. It must be closed.

    One timer looks now and then at how long a read has waited. Setting one anew at every token would cost a tenth
    of all CPU.
    """

    def __init__(
        self, status: int, headers: Headers, stream: httpx.AsyncByteStream, idle_timeout: float, mask: KeyMask
    ) -> None:
        self.status = status
        self.headers = [(name.lower(), value if status < 300 else mask.masked(value)) for name, value in headers]
        self._mask = mask
        self.exchange: Exchange | None = None
        self._stream = stream
        self._next = aiter(stream).__anext__
        self._idle_timeout = idle_timeout
        self._waiting_since: float | None = None
        self._giving_up: asyncio.Task[None] | None = None
        self._timer = asyncio.get_running_loop().call_later(idle_timeout, self._check_idle)

    def _check_idle(self) -> None:
        waited = 0 if self._waiting_since is None else monotonic() - self._waiting_since
        if waited >= self._idle_timeout:
            self._giving_up = asyncio.create_task(self.close())  # which makes the read fail
        else:
            self._timer = asyncio.get_running_loop().call_later(self._idle_timeout - waited, self._check_idle)

    @property
    def may_be_masked(self) -> bool:
        """Returns whether a key may be masked in the body, which then no longer has the announced length."""
        is_text = self.status >= 300 or "json" in self.header(b"content-type")
        return self._mask.is_active and is_text

    def header(self, name: bytes) -> str:
        return dict(self.headers).get(name, b"").decode("latin-1")

    async def read(self) -> bytes:
        """Returns the next bytes to arrive, or none at the end."""
        self._waiting_since = monotonic()
        try:
            data = await self._next()
        except StopAsyncIteration:
            data = b""
        except httpx.TransportError as error:
            raise _idle(self._idle_timeout) if self._giving_up else _failure(error) from None
        self._waiting_since = None
        if self._mask.is_active:
            ready = self._mask.add(data)
            if data and not ready:
                return await self.read()
            data = ready
        if self.exchange:
            self.exchange.response.append(self._mask.masked(data))
        return data

    async def nap(self, seconds: float) -> None:
        if isinstance(self._stream, Response):
            await self._stream.nap(seconds)

    async def whole(self, limit: int) -> bytes:
        pieces = []
        try:
            while limit > 0 and (data := await self.read()):
                pieces.append(data)
                limit -= len(data)
        finally:
            await self.close()
        return b"".join(pieces)

    async def close(self) -> None:
        self._timer.cancel()
        await self._stream.aclose()


class Link:
    """The engine as one turn sees it: with the client's headers, and noted in the turn's trace."""

    def __init__(self, upstream: Upstream, headers: Headers, trace: Trace | None) -> None:
        self.upstream = upstream
        self.headers = headers
        self.server = ""
        """The `Server` header of the last response."""
        self.answered_in_json = False
        self.last_exchange: Exchange | None = None
        self.response_headers: Headers = []
        """The headers of the engine's latest response."""
        self.has_large_bodies = False
        self._spans = trace.spans if trace else None
        self._exchanges = trace.exchanges if trace and trace.detailed else None

    def aside(self) -> "Link":
        """Returns a link for probes, which run beside the turn and may outlast it.

        Engines want each request id only once.
        """
        link = Link(self.upstream, [header for header in self._headers_now() if header[0] != b"x-request-id"], None)
        link._exchanges = self._exchanges
        return link

    def _headers_now(self) -> Headers:
        """Returns the headers with the current span in the place of the client's own."""
        if self._spans is None:
            return self.headers
        ours = self._spans.headers
        return [*(header for header in self.headers if header[0] not in ours), *ours.items()]

    def note_failure(self, error: ProxyError) -> None:
        """Notes that the turn's last request has ended an attempt with this error.

        If the turn made no request, a probe did.
        """
        if self._exchanges is not None and self.last_exchange is None:
            self.last_exchange = Exchange("GET", "", None)
            self._exchanges.append(self.last_exchange)
        if self.last_exchange:
            self.last_exchange.answers = True
            self.last_exchange.failure = error

    @property
    def is_recorded(self) -> bool:
        return self._exchanges is not None

    @property
    def credentials(self) -> bytes:
        return dict(self.headers).get(b"authorization", b"")

    async def open(self, path: str, body: Json | None = None) -> Download:
        """Sends a request, and returns its response. It raises RefusalError unless the status is 2xx."""
        exchange = Exchange("GET" if body is None else "POST", path, body)
        if self._exchanges is not None:
            self._exchanges.append(exchange)
            self.last_exchange = exchange
        headers = [*self._headers_now(), IDENTITY, *([] if body is None else [_JSON])]
        data = b"" if body is None else await self._encoded(body)
        download = await self.upstream.send(exchange.method, path.encode(), headers, data)
        exchange.status = download.status
        self.response_headers = download.headers
        self.server = download.header(b"server")
        self.answered_in_json = "json" in download.header(b"content-type")
        download.exchange = exchange if self._exchanges is not None else None
        if download.status >= 300:
            raise await self._refusal(download)
        return download

    async def _encoded(self, body: Json) -> bytes:
        if self.has_large_bodies:
            await asyncio.sleep(0.001)  # encoding cannot be interrupted, so other requests get their turn first
        return jsonio.dumps(body, is_large=self.has_large_bodies)

    async def json(self, path: str, body: Json | None = None, loads: Callable[[bytes], Any] = jsonio.loads) -> Json:
        """Returns the answer of a route that changes nothing, and so can be asked again if the connection closes."""
        try:
            download = await self.open(path, body)
        except EngineError as error:
            if error.code != "engine_failed":
                raise
            download = await self.open(path, body)
        data = await download.whole(_MAX_JSON_BODY)
        try:
            answer: Any = loads(data)
        except (ValueError, TypeError):
            answer = None
        if not isinstance(answer, dict):
            raise OddAnswerError(path)
        if answer.get("error"):
            raise refusal(200, answer)
        return answer

    async def _refusal(self, download: Download) -> RefusalError:
        data = await download.whole(_MAX_ERROR_BODY)
        try:
            body = jsonio.loads(data)
        except ValueError:
            body = data[:2000].decode(errors="replace").strip()
        if download.status < 400:
            body = f"The engine redirects with HTTP {download.status}. Set --upstream to its final address."
        retry = download.header(b"retry-after")
        return refusal(download.status, body, {"retry-after": retry} if retry else None)
