"""Passing a request to an engine and its response back. Only the model's name and the key may change."""

import re
from collections.abc import Callable
from urllib.parse import unquote_to_bytes

from proxy.errors import BadRequestError
from proxy.trace import Trace
from proxy.upstream.http import IDENTITY, Download
from proxy.web.endpoint import RequestContext
from proxy.web.http.client import SET_HERE, Client
from proxy.web.models import Model
from proxy.web.serving.body import Body
from proxy.web.serving.renaming import Renaming

_LEAVES = re.compile(rb"(?:^|[/\\])\.\.(?:$|[/\\;?#])|[\x00-\x1f]")
_URL_TEXT = re.compile(rb"[!\"$-~]*")
_DECODINGS = 4
_GENERATING = ("/v1/completions", "/api/generate", "/api/chat")
_WITHOUT_A_BODY = (204, 304)
_JSON_OR_EVENTS = re.compile("json|event-stream")

Listener = Callable[[bytes], None]


def target_of(client: Client, path: str | None = None) -> bytes:
    """Returns a path, or the client's own, with the client's query.

    It raises if a server on the way could read the client's path as another one than we do.
    """
    scope = client.scope
    raw = decoded = bytes(scope["raw_path"]) if path is None else path.encode()
    for _ in range(_DECODINGS):
        decoded = unquote_to_bytes(decoded)
    target = raw + (b"?" + scope["query_string"] if scope["query_string"] else b"")
    has_another_start = raw.split(b"/")[:2] != decoded.split(b"/")[:2] or not raw.startswith(b"/")
    is_odd = has_another_start or _LEAVES.search(decoded) or unquote_to_bytes(decoded) != decoded
    if is_odd or not _URL_TEXT.fullmatch(target):
        raise BadRequestError(None, "The path must be a plain one that stays under its first part, such as /v1.")
    return target


async def pass_on(context: RequestContext, body: Body | None = None) -> None:
    """Relays a request for a route that is not ours to the engine of the model that it names."""
    service, client, trace = context.service, context.client, context.trace
    models = service.models
    target = target_of(client)
    body = body or await Body.of(client, service.bodies, to_parse=models.depend_on_name, may_be_form=True)
    model = models.for_other_route(body.model)
    trace.known_model = model.name
    # Another model's vectors under the client's name would spoil a search index.
    renames = client.scope["path"].rstrip("/") in _GENERATING or models.is_named(body.model)
    with models.using(model):
        await client.run_until_disconnect(relay(client, model, target, body, trace, renames=renames))


async def relay(
    client: Client,
    model: Model,
    target: bytes,
    body: Body,
    trace: Trace,
    *,
    renames: bool = True,
    listener: Listener | None = None,
) -> None:
    """Relays one request. `listener` gets each piece of the response after the client has."""
    upstream = model.backend.upstream
    engines_name = model.options.upstream_model if renames else None
    clients_name = body.model if engines_name not in (None, body.model) else None
    data = await body.naming(engines_name) if engines_name and body.data else body.data
    headers = upstream.link(client.forwarded_headers()).headers
    must_read_it = clients_name is not None or upstream.api_key is not None or listener is not None
    if must_read_it or b"accept-encoding" not in client.headers:
        headers = [*(header for header in headers if header[0] != b"accept-encoding"), IDENTITY]
    download = await upstream.send(client.scope["method"], target, headers, data, is_relayed=True)
    download.exchange = trace.exchanges[-1] if trace.exchanges else None
    try:
        trace.status = download.status
        trace.finish = f"{download.status // 100}xx"
        renaming = _renaming(download, clients_name)
        keeps_length = not (renaming or download.may_be_masked or download.status in _WITHOUT_A_BODY)
        dropped = SET_HERE if keeps_length else SET_HERE | {b"content-length"}
        client.is_relayed = True
        await client.start(download.status, [header for header in download.headers if header[0] not in dropped])
        while data := await download.read():
            await client.write(renaming.add(data) if renaming else data)
            if listener:
                listener(data)
    finally:
        await download.close()
    await client.write(renaming.add(b"") if renaming else b"", last=True)


def _renaming(download: Download, name: str | None) -> Renaming | None:
    kind = download.header(b"content-type")
    if name is None or not _JSON_OR_EVENTS.search(kind) or download.header(b"content-encoding"):
        return None
    return Renaming(name, is_event_stream="event-stream" in kind)
