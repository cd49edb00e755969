"""Every other route under /v1 goes to the engine of its model, and back."""

import asyncio
import re
from contextlib import suppress
from urllib.parse import unquote_to_bytes

from starlette.types import Scope

from proxy import jsonio
from proxy.core.events import Json
from proxy.errors import BadRequestError
from proxy.trace import Trace
from proxy.upstream.http import Download
from proxy.web.client import HOP_BY_HOP, Client
from proxy.web.models import Model
from proxy.web.side_route import SideRoute

_LEAVES = re.compile(rb"(?:^|[/\\])\.\.(?:$|[/\\;?#])|[\x00-\x1f]")
_URL_TEXT = re.compile(rb"[!\"$-~]*")
_SET_HERE = HOP_BY_HOP | {b"date", b"server", b"x-request-id"}
_DECODINGS = 4
_MODEL = re.compile(rb'(?<!\\)("model":\s*)"(?:[^"\\]|\\.)*"')
_FORM_FIELD = re.compile(rb'; name="model"\r\n(?:[^\r\n]{1,200}\r\n){0,4}\r\n([^\r\n]{0,1000})\r\n')
_JSON_OR_EVENTS = re.compile("json|event-stream")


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


def _with_model(data: bytes, name: str) -> bytes:
    """In a line of JSON, whose strings cannot hold a bare quote."""
    return _MODEL.sub(lambda found: found[1] + jsonio.dumps(name), data, count=1)


class _Body:
    """A request's body, JSON or a form, and the model that it names."""

    def __init__(self, data: bytes, content_type: bytes) -> None:
        self.data = data
        self.model: str | None = None
        self._json: Json | None = None
        self._field = _FORM_FIELD.search(data) if content_type.startswith(b"multipart/") else None
        if self._field:
            self.model = self._field[1].decode(errors="replace")
            return
        with suppress(ValueError):
            document = jsonio.loads(data)
            if isinstance(document, dict) and isinstance(document.get("model"), str):
                self._json = document
                self.model = document["model"]

    def naming(self, model: str) -> bytes:
        if self._field:
            return self.data[: self._field.start(1)] + model.encode() + self.data[self._field.end(1) :]
        return jsonio.dumps((self._json or {}) | {"model": model})


class Passthrough(SideRoute):
    """Nothing is changed but the model's name, where the engine knows the model by another."""

    async def _answer(self, client: Client, trace: Trace) -> None:
        target = _target(client.scope)
        data = await client.body(self._service.options.max_body)
        name = None
        if self._service.models.depend_on_name:
            body = await asyncio.to_thread(_Body, data, client.headers.get(b"content-type", b""))
            name = body.model
        model = self._service.models.find(name)
        trace.known_model = model.name
        engines_name = model.options.upstream_model
        if name is None or engines_name is None or engines_name == name:
            name = None
        else:
            data = await asyncio.to_thread(body.naming, engines_name)
        with self._service.models.using(model):
            await client.attend(_relay(client, model, target, data, trace, clients_name=name))


async def _relay(
    client: Client, model: Model, target: bytes, body: bytes, trace: Trace, clients_name: str | None = None
) -> None:
    upstream = model.backend.upstream
    headers = upstream.link(client.forwarded_headers()).headers
    if clients_name is not None:
        headers = [header for header in headers if header[0] != b"accept-encoding"]
    download = await upstream.send(client.scope["method"], target, headers, body)
    try:
        trace.finish = f"{download.status // 100}xx"
        passed = [header for header in download.headers if header[0] not in _SET_HERE]
        is_text = _JSON_OR_EVENTS.search(download.header(b"content-type")) and not download.header(b"content-encoding")
        if clients_name is not None and is_text:
            await client.start(download.status, [header for header in passed if header[0] != b"content-length"])
            await _copy_renaming(download, client, clients_name)
        else:
            await client.start(download.status, passed)
            while data := await download.read():
                await client.write(data)
    finally:
        await download.close()
    await client.write(b"", last=True)


async def _copy_renaming(download: Download, client: Client, name: str) -> None:
    unfinished: list[bytes] = []
    while data := await download.read():
        whole, newline, rest = data.rpartition(b"\n")
        if newline:
            lines = b"".join([*unfinished, whole, newline]).splitlines(keepends=True)
            await client.write(b"".join(_with_model(line, name) for line in lines))
            unfinished = []
        unfinished.append(rest)
    await client.write(_with_model(b"".join(unfinished), name))
