"""Every other route under /v1 goes to the engine and back as it is."""

import re
import time
from urllib.parse import unquote_to_bytes

from starlette.types import Receive, Scope, Send

from proxy.errors import BadRequestError, ProxyError
from proxy.fronts.base import openai_error
from proxy.trace import Trace
from proxy.web.client import HOP_BY_HOP, Client, ClientLeftError
from proxy.web.service import Service

_LEAVES = re.compile(rb"(?:^|[/\\])\.\.(?:$|[/\\;?#])|[\x00-\x1f]")
_URL_TEXT = re.compile(rb"[!\"$-~]*")
_SET_HERE = HOP_BY_HOP | {b"date", b"server", b"x-request-id"}
_DECODINGS = 4


def _target(scope: Scope) -> bytes:
    """The path and query, unless a server on the way could read the path as one outside /v1."""
    path = decoded = bytes(scope["raw_path"])
    for _ in range(_DECODINGS):
        decoded = unquote_to_bytes(decoded)
    target = path + (b"?" + scope["query_string"] if scope["query_string"] else b"")
    leaves = not path.startswith(b"/v1/") or _LEAVES.search(decoded) or unquote_to_bytes(decoded) != decoded
    if leaves or not _URL_TEXT.fullmatch(target):
        raise BadRequestError(None, "The path must be a plain one that stays under /v1.")
    return target


class Passthrough:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service = self._service
        client = Client(scope, receive, send)
        started = time.monotonic()
        trace = Trace(client.id, "passthrough")
        try:
            with service.admitted(client.headers):
                target = _target(scope)
                await client.attend(self._relay(client, target, await client.body(service.options.max_body), trace))
        except ClientLeftError:
            trace.client_left = True
        except ProxyError as error:
            trace.error = error
            # Once a body has begun, returning without ending it makes uvicorn break the connection, as it should.
            if not client.started:
                await client.json(error.status, openai_error(error), error.headers)
        trace.seconds = time.monotonic() - started
        service.observe(trace)

    async def _relay(self, client: Client, target: bytes, body: bytes, trace: Trace) -> None:
        upstream = self._service.backend.upstream
        headers = upstream.link(client.forwarded_headers()).headers
        download = await upstream.send(client.scope["method"], target, headers, body)
        try:
            trace.finish = f"{download.status // 100}xx"
            await client.start(download.status, [header for header in download.headers if header[0] not in _SET_HERE])
            while data := await download.read():
                await client.write(data)
        finally:
            await download.close()
        await client.write(b"", last=True)
