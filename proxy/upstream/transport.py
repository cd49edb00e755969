"""An httpx transport for one engine: HTTP/1.1, parsed by httptools. It follows no redirect and decodes no body.

httpx's own transport parses in Python, which costs more for each token than all the rest of toolmend.
"""

import asyncio
import re
import socket
import ssl
import time
from typing import Self, cast

import aiohappyeyeballs
import httptools
import httpx

# Engines close an idle connection after 5 s, and reuse close to that moment fails.
_KEEP_CONNECTIONS = 2.0
MAX_AGE = 20.0
"""Behind a balancer of connections, a new replica of the engine gets traffic only through new connections."""
_IDLE_TIMEOUT = re.compile(rb"timeout\s*=\s*(\d{1,9})", re.IGNORECASE)
_NEXT_ADDRESS_AFTER = 0.25
_WITHOUT_A_BODY = (204, 304)
_MAX_UNREAD = 64 << 10
_MAX_HEAD = 1 << 20
_LOOK_EVERY = 0.05
"""During a nap the socket is read only so often, to see whether the response has ended."""


class Response(httpx.AsyncByteStream):
    """One response as it arrives. httptools calls the `on_` methods."""

    def __init__(self, connection: "_Connection", *, has_body: bool) -> None:
        self.status = 0
        self.headers: list[tuple[bytes, bytes]] = []
        self.is_complete = False
        self.keeps_connection = False
        self._connection = connection
        self._has_body = has_body
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        self._pieces: list[bytes] = []
        self._unread = 0
        self._is_napping = False
        self._next_look: asyncio.TimerHandle | None = None
        self._failure: httpx.TransportError | None = None

    def on_message_begin(self) -> None:
        if self.is_complete:
            raise ValueError("a second response to one request")
        self.headers = []

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # later ones are trailers
            self.headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        assert self._parser
        if (status := self._parser.get_status_code()) >= 200:
            if status > 599:
                raise ValueError(f"there is no status {status}")
            self.status = status
            self.is_complete = not self._has_body or status in _WITHOUT_A_BODY

    def on_body(self, body: bytes) -> None:
        self._pieces.append(body)

    def on_message_complete(self) -> None:
        assert self._parser
        if self.status:
            self.is_complete = True
            self.keeps_connection = self._parser.should_keep_alive() and not self._closes_unannounced()

    def _closes_unannounced(self) -> bool:
        """Returns whether the server may close this connection without saying so.

        llama.cpp 9222 closes a connection just after a stream, which would fail the next request on it.
        """
        headers = dict(self.headers)
        return headers.get(b"server") == b"llama.cpp" and b"transfer-encoding" in headers

    def feed(self, data: bytes) -> None:
        assert self._parser
        self._unread += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            # The parser's reasons quote nothing of the response. One of our own is the context of its error.
            return self.end(httpx.RemoteProtocolError(f"{error.__context__ or error}."))
        if self.is_complete:
            return self.end(None)
        if not self.status and self._unread > _MAX_HEAD:
            return self.end(httpx.RemoteProtocolError("its headers do not end."))
        if self._is_napping and self._unread <= _MAX_UNREAD:
            self._pause()
        elif not self._wake() and self._pieces and self._unread > _MAX_UNREAD:
            self._connection.transport.pause_reading()
        return None

    def _wake(self) -> bool:
        """Wakes the reader, and returns whether one was waiting."""
        if self._waiter is None or self._waiter.done():
            return False
        self._waiter.set_result(None)
        return True

    def _pause(self) -> None:
        """Leaves the socket alone until the next look. All responses look at once, and so share one wake-up."""
        seconds = _LOOK_EVERY - self._loop.time() % _LOOK_EVERY
        self._connection.transport.pause_reading()
        self._next_look = self._loop.call_later(seconds, self._connection.transport.resume_reading)

    @property
    def ends_with_connection(self) -> bool:
        return bool(self.status) and dict(self.headers).keys().isdisjoint((b"content-length", b"transfer-encoding"))

    def end(self, failure: httpx.TransportError | None) -> None:
        """Notes that no more will come. What has come can still be read."""
        if self._parser is None:
            return
        self._parser = None  # it refers to this response, which could then not be freed
        self._failure = None if self.is_complete else failure
        if self._next_look:
            self._next_look.cancel()
        self._connection.release(keep=self._time_to_keep() if self.keeps_connection and failure is None else 0)
        self._wake()

    def _time_to_keep(self) -> float:
        """Returns for how many seconds the connection is kept idle.

        A server may say how long it keeps an idle connection. Half of that leaves time for a request to arrive.
        """
        announced = _IDLE_TIMEOUT.search(dict(self.headers).get(b"keep-alive", b""))
        return min(_KEEP_CONNECTIONS, int(announced[1]) / 2) if announced else _KEEP_CONNECTIONS

    async def head(self) -> None:
        while not self.status:
            if self._parser is None:
                raise self._take_failure() or httpx.ReadError("The connection closed.")
            self._waiter = self._loop.create_future()
            await self._waiter

    def _take_failure(self) -> httpx.TransportError | None:
        """Returns a copy to raise. Its traceback would otherwise tie this response to itself."""
        return self._failure and type(self._failure)(str(self._failure))

    async def nap(self, seconds: float) -> None:
        """Lets the body gather for so long or until it ends, and in any case until the next look."""
        if self._parser is None or self._pieces:
            return
        self._pause()
        self._waiter = self._loop.create_future()
        self._is_napping = True
        alarm = self._loop.call_later(seconds, self._wake)
        try:
            await self._waiter
        finally:
            alarm.cancel()
            self._is_napping = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        while not self._pieces:
            if self._parser is None:
                raise self._take_failure() or StopAsyncIteration
            self._waiter = self._loop.create_future()
            await self._waiter
        if self._unread > _MAX_UNREAD and self._parser:
            self._connection.transport.resume_reading()
        data = b"".join(self._pieces)
        self._pieces.clear()
        self._unread = 0
        return data

    async def aclose(self) -> None:
        self.end(httpx.ReadError("The response was closed."))


class _Connection(asyncio.Protocol):
    """One connection to the engine. It carries one request at a time, and waits among the `idle` ones in between."""

    transport: asyncio.Transport

    def __init__(self, idle: dict["_Connection", asyncio.TimerHandle]) -> None:
        self._idle = idle
        self._too_old_at = time.monotonic() + MAX_AGE
        self._response: Response | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def send(self, request: httpx.Request) -> Response:
        self._response = response = Response(self, has_body=request.method != "HEAD")
        lines = [b"%b %b HTTP/1.1" % (request.method.encode(), request.url.raw_path)]
        lines += [b"%b: %b" % header for header in request.headers.raw]
        self.transport.writelines([b"\r\n".join(lines) + b"\r\n\r\n", request.read()])
        return response

    def data_received(self, data: bytes) -> None:
        if self._response:
            self._response.feed(data)
        else:
            self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        if timer := self._idle.pop(self, None):
            timer.cancel()
        if response := self._response:
            is_its_end = exc is None and response.ends_with_connection
            response.end(None if is_its_end else httpx.ReadError("The connection closed."))

    def release(self, *, keep: float) -> None:
        self._response = None
        # An engine may answer before it has read the whole request.
        is_clean = not self.transport.is_closing() and not self.transport.get_write_buffer_size()
        if keep and is_clean and time.monotonic() < self._too_old_at:
            self.transport.resume_reading()
            self._idle[self] = asyncio.get_running_loop().call_later(keep, self.transport.close)
        else:
            self.transport.abort()


async def _addresses(host: str, port: int) -> list[aiohappyeyeballs.AddrInfoType]:
    return list(await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM))


class Transport(httpx.AsyncBaseTransport):
    """An HTTP/1.1 transport for httpx. A ConnectError from it means that nothing was sent."""

    def __init__(self, tls: ssl.SSLContext | None, connect_timeout: float) -> None:
        self._tls = tls
        self._connect_timeout = connect_timeout
        self._idle: dict[_Connection, asyncio.TimerHandle] = {}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        connection = self._take_idle() or await self._connect(request.url)
        if connection.transport.is_closing():
            raise httpx.ConnectError("The connection closed at once.")
        response = connection.send(request)
        try:
            await response.head()
        except BaseException:
            await response.aclose()
            raise
        return httpx.Response(response.status, headers=response.headers, stream=response)

    def _take_idle(self) -> _Connection | None:
        while self._idle:
            connection, timer = self._idle.popitem()
            timer.cancel()
            if not connection.transport.is_closing():
                return connection
        return None

    async def _connect(self, url: httpx.URL) -> _Connection:
        loop = asyncio.get_running_loop()
        port = url.port or (443 if self._tls else 80)
        try:
            async with asyncio.timeout(self._connect_timeout):
                host = url.raw_host.decode()
                addresses = await _addresses(host, port)
                # uvloop tries a name's addresses one after the other, so a silent first one would take all the time.
                opened = await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=_NEXT_ADDRESS_AFTER)
                opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                _, connection = await loop.create_connection(
                    lambda: _Connection(self._idle),
                    sock=opened,
                    ssl=self._tls,
                    server_hostname=host if self._tls else None,
                )
        except TimeoutError:
            raise httpx.ConnectTimeout("No connection was made in time.") from None
        except (OSError, UnicodeError) as error:
            raise httpx.ConnectError("No connection was made.") from error
        return connection

    async def aclose(self) -> None:
        while connection := self._take_idle():
            connection.transport.abort()
