"""The inspector's routes. They show prompts, so they are guarded like the API, and may load nothing from outside."""

import re
from importlib.resources import files

from fastapi import APIRouter, Depends, Request, Response

from proxy import jsonio
from proxy.config.settings import is_loopback
from proxy.errors import ProxyError
from proxy.observe.inspector import Inspector
from proxy.observe.totals import Figure
from proxy.web.service import Service

_HOST = re.compile(r"(\[[\da-f:]+\]|[\w.]+)(?::\d+)?")
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


def _gone() -> ProxyError:
    message = "This turn is gone. Newer ones have pushed it out, or toolmend has restarted since."
    return ProxyError(404, message, "not_found")


def _file(name: str, media_type: str) -> Response:
    return Response((files("proxy.web") / "page" / name).read_bytes(), media_type=media_type, headers=_HEADERS)


def _is_own_host(sent: list[str]) -> bool:
    """Returns whether the `Host` header, as it was sent, names loopback. Starlette's URL would hide an odd host."""
    host = _HOST.fullmatch(sent[0].lower()) if len(sent) == 1 else None
    return host is not None and is_loopback(host[1].strip("[]"))


def inspector_routes(service: Service, inspector: Inspector) -> APIRouter:
    async def guard(request: Request) -> None:
        service.authorize(dict(request.scope["headers"]), browser=True)
        # Any web page can point a name of its own at loopback, and would then be let in.
        if not service.options.api_key and not _is_own_host(request.headers.getlist("host")):
            raise ProxyError(403, "Without --api-key, open the inspector at localhost or 127.0.0.1.", "forbidden")

    router = APIRouter(prefix="/inspect", dependencies=[Depends(guard)])

    @router.get("")
    async def page() -> Response:
        return _file("inspector.html", "text/html")

    @router.get("/script.js")
    async def script() -> Response:
        return _file("script.js", "text/javascript")

    @router.get("/style.css")
    async def style() -> Response:
        return _file("style.css", "text/css")

    @router.get("/turns")
    async def turns(q: str = "", mode: str = "", model: str = "", tool: str = "", figure: str = "") -> Response:
        found = inspector.search(q[:200], Figure(mode, model, tool, figure) if figure else None)
        return Response(jsonio.dumps(found), media_type="application/json", headers=_HEADERS)

    @router.get("/totals")
    async def totals() -> Response:
        return Response(jsonio.dumps(inspector.totals()), media_type="application/json", headers=_HEADERS)

    @router.get("/totals.js")
    async def totals_script() -> Response:
        return _file("totals.js", "text/javascript")

    @router.get("/turns/{key}")
    async def detail(key: str) -> Response:
        if (found := inspector.detail(key)) is None:
            raise _gone()
        return Response(found, media_type="application/json", headers=_HEADERS)

    @router.get("/turns/{key}/recording")
    async def recording(key: str) -> Response:
        if (kept := inspector.turns.get(key)) is None:
            raise _gone()
        if not kept.recording:
            raise ProxyError(404, "No recording of this turn was kept.", "not_found")
        return Response(kept.recording, media_type="application/jsonl", headers=_HEADERS)

    return router
