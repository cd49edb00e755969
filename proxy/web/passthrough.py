"""Every other route under /v1 goes to the engine of its model, and back."""

import re
from contextlib import suppress
from functools import partial
from urllib.parse import unquote_to_bytes

from starlette.types import Scope

from proxy import jsonio
from proxy.core.events import Json
from proxy.errors import BadRequestError
from proxy.trace import Trace
from proxy.upstream.http import IDENTITY
from proxy.web.bodies import in_thread_if_large
from proxy.web.client import SET_HERE, Client
from proxy.web.models import Model
from proxy.web.side_route import SideRoute

_LEAVES = re.compile(rb"(?:^|[/\\])\.\.(?:$|[/\\;?#])|[\x00-\x1f]")
_URL_TEXT = re.compile(rb"[!\"$-~]*")
_GENERATING = ("/v1/completions", "/api/generate")
_DECODINGS = 4
_MODEL = re.compile(rb'(?<!\\)("model":\s{0,64})"(?:[^"\\]|\\.){0,900}+"')
_LONGEST_MODEL_FIELD = 2048
_WITHOUT_A_BODY = (204, 304)
_FORM_FIELD = re.compile(rb'; name="model"\r\n(?:[^\r\n]{1,200}\r\n){0,4}\r\n([^\r\n]{0,1000})\r\n')
_JSON_OR_EVENTS = re.compile("json|event-stream")


def _target(scope: Scope) -> bytes:
    """Returns the path and the query. It raises if a server on the way could read the path as one outside /v1."""
    path = decoded = bytes(scope["raw_path"])
    for _ in range(_DECODINGS):
        decoded = unquote_to_bytes(decoded)
    target = path + (b"?" + scope["query_string"] if scope["query_string"] else b"")
    leaves = not path.startswith(b"/v1/") or _LEAVES.search(decoded) or unquote_to_bytes(decoded) != decoded
    if leaves or not _URL_TEXT.fullmatch(target):
        raise BadRequestError(None, "The path must be a plain one that stays under /v1.")
    return target


class _Renaming:
    """Puts the client's name for the model into each line of JSON that passes, and holds only the end of a line."""

    def __init__(self, name: str) -> None:
        self._name = jsonio.dumps(name)
        self._held = b""
        self._line_is_done = False

    def add(self, data: bytes) -> bytes:
        """Returns what can be sent now. No data means the end."""
        ready = []
        lines = (self._held + data).splitlines(keepends=True)
        self._held = b""
        for line in lines:
            if not self._line_is_done:  # a string of JSON cannot hold a bare quote, so this finds only a key
                line, count = _MODEL.subn(lambda found: found[1] + self._name, line, count=1)
                self._line_is_done = bool(count)
            if line.endswith((b"\n", b"\r")):
                self._line_is_done = False
            elif data and not self._line_is_done:
                self._held = line[-_LONGEST_MODEL_FIELD:]
                line = line[:-_LONGEST_MODEL_FIELD]
            ready.append(line)
        return b"".join(ready)


class _Body:
    """A request's body, JSON or a form, and the model that it names."""

    def __init__(self, data: bytes, *, is_form: bool) -> None:
        self.data = data
        self.model: str | None = None
        self._json: Json | None = None
        self._field = _FORM_FIELD.search(data) if is_form else None
        if is_form:
            self.model = self._field[1].decode(errors="replace") if self._field else None
            return
        with suppress(ValueError):
            document = jsonio.loads(data)
            if isinstance(document, dict) and isinstance(document.get("model"), str):
                self._json = document
                self.model = document["model"]

    def naming(self, model: str) -> bytes:
        if self._field:
            return self.data[: self._field.start(1)] + model.encode() + self.data[self._field.end(1) :]
        return jsonio.dumps((self._json or {}) | {"model": model}, is_large=len(self.data) > jsonio.LARGE)


class Passthrough(SideRoute):
    """The route for all other paths.

    It changes nothing but the model's name, where the engine knows the model by another.
    """

    async def _answer(self, client: Client, trace: Trace) -> None:
        target = _target(client.scope)
        is_form = client.headers.get(b"content-type", b"").startswith(b"multipart/")
        data = await self._service.bodies.read(client, to_parse=self._service.models.depend_on_name and not is_form)
        name = None
        if self._service.models.depend_on_name:
            body = await in_thread_if_large(len(data), partial(_Body, data, is_form=is_form))
            name = body.model
        model = self._service.models.find(name)
        trace.known_model = model.name
        # Another model's vectors under the client's name would spoil a search index.
        is_meant = client.scope["path"].rstrip("/") in _GENERATING or self._service.models.is_named(name)
        engines_name = model.options.upstream_model if is_meant else None
        if name is None or engines_name is None or engines_name == name:
            name = None
        else:
            data = await in_thread_if_large(len(data), partial(body.naming, engines_name))
        with self._service.models.using(model):
            await client.attend(_relay(client, model, target, data, trace, clients_name=name))


async def _relay(
    client: Client, model: Model, target: bytes, body: bytes, trace: Trace, clients_name: str | None = None
) -> None:
    upstream = model.backend.upstream
    headers = upstream.link(client.forwarded_headers()).headers
    must_read_it = clients_name is not None or upstream.api_key is not None
    if must_read_it or b"accept-encoding" not in client.headers:
        headers = [*(header for header in headers if header[0] != b"accept-encoding"), IDENTITY]
    download = await upstream.send(client.scope["method"], target, headers, body)
    try:
        trace.finish = f"{download.status // 100}xx"
        is_text = _JSON_OR_EVENTS.search(download.header(b"content-type")) and not download.header(b"content-encoding")
        renaming = _Renaming(clients_name) if clients_name is not None and is_text else None
        keeps_length = not (renaming or download.may_be_masked or download.status in _WITHOUT_A_BODY)
        dropped = SET_HERE if keeps_length else SET_HERE | {b"content-length"}
        await client.start(download.status, [header for header in download.headers if header[0] not in dropped])
        while data := await download.read():
            await client.write(renaming.add(data) if renaming else data)
    finally:
        await download.close()
    await client.write(renaming.add(b"") if renaming else b"", last=True)
