"""The inspector's routes. They show prompts, so they are guarded like the API, and may load nothing from outside."""

from importlib.resources import files

from fastapi import APIRouter, Depends, Request, Response

from proxy import jsonio
from proxy.config.settings import is_loopback
from proxy.errors import ProxyError
from proxy.observe.inspector import Inspector, Kept
from proxy.web.service import Service

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


def _file(name: str, media_type: str) -> Response:
    return Response((files("proxy.web") / "page" / name).read_bytes(), media_type=media_type, headers=_HEADERS)


def inspector_routes(service: Service, inspector: Inspector) -> APIRouter:
    async def guard(request: Request) -> None:
        service.authorize(dict(request.scope["headers"]), browser=True)
        # Any web page can point a name of its own at loopback, and would then be let in.
        if service.options.api_key is None and not is_loopback(request.url.hostname or ""):
            raise ProxyError(403, "Without --api-key, open the inspector at localhost or 127.0.0.1.", "forbidden")

    def kept(number: str) -> Kept:
        turn = inspector.turns.get(int(number)) if number.isdecimal() and len(number) < 20 else None
        if turn is None:
            raise ProxyError(404, "That turn is no longer kept.", "not_found")
        return turn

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
    async def turns() -> Response:
        summaries = [turn.summary for turn in reversed(inspector.turns.values())]
        return Response(jsonio.dumps(summaries), media_type="application/json", headers=_HEADERS)

    @router.get("/turns/{number}")
    async def detail(number: str) -> Response:
        return Response(kept(number).detail, media_type="application/json", headers=_HEADERS)

    @router.get("/turns/{number}/recording")
    async def recording(number: str) -> Response:
        if not kept(number).recording:
            raise ProxyError(404, "That turn was too large to keep.", "not_found")
        headers = _HEADERS | {"content-disposition": f'attachment; filename="turn-{int(number)}.jsonl"'}
        return Response(kept(number).recording, media_type="application/jsonl", headers=headers)

    return router
