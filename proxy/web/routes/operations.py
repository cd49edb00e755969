"""The routes that orchestrators, routers and Prometheus ask. They need no key."""

import asyncio
import re
from contextlib import suppress

from fastapi import APIRouter, Request, Response

from proxy.errors import ProxyError
from proxy.observe.metrics import CONTENT_TYPE
from proxy.web.health import why_not_ready
from proxy.web.service import Service

_ENGINES_METRICS_WITHIN = 2.0
_MAX_METRICS = 16 << 20
_FAMILY = re.compile(rb"(?:# (?:HELP|TYPE) )?([\w:]*)")


def operations_routes(service: Service) -> APIRouter:
    router = APIRouter()

    @router.get("/healthz")
    async def healthz() -> dict[str, str]:
        return {"status": "ok"}

    @router.get("/readyz/self")
    async def ready_itself() -> dict[str, str]:
        if service.draining:
            raise ProxyError(503, "toolmend is shutting down.", "not_ready")
        return {"status": "ready"}

    @router.get("/readyz")
    @router.api_route("/health", methods=["GET", "HEAD"])
    @router.api_route("/ping", methods=["GET", "HEAD", "POST"])
    async def ready() -> dict[str, str]:
        if not service.draining and (why := await why_not_ready(service.models)):
            raise ProxyError(503, why, "not_ready")
        return await ready_itself()

    @router.get("/metrics")
    async def metrics(request: Request) -> Response:
        ours = service.metrics.render()
        engines = await _engines_metrics(service, request) if service.options.sidecar else b""
        return Response(ours + _without_families_of(ours, engines), media_type=CONTENT_TYPE)

    return router


async def _engines_metrics(service: Service, request: Request) -> bytes:
    """Returns the engine's metrics, or none if it has none or is away. Ours are then needed the most."""
    key = [header for header in request.scope["headers"] if header[0] == b"authorization" and header[1].isascii()]
    with suppress(ProxyError, TimeoutError):
        async with asyncio.timeout(_ENGINES_METRICS_WITHIN):
            download = await service.models.all[0].backend.upstream.link(key).open("/metrics")
            data = await download.whole(_MAX_METRICS)
            is_whole_text = download.header(b"content-type").startswith("text/plain") and len(data) < _MAX_METRICS
            return data if is_whole_text else b""
    return b""


def _without_families_of(ours: bytes, engines: bytes) -> bytes:
    """Returns the engine's lines, apart from families that we have too, such as the process's. Prometheus takes one."""
    families = {_family(line) for line in ours.splitlines()} if engines else set()
    return b"".join(line + b"\n" for line in engines.splitlines() if _family(line) not in families)


def _family(line: bytes) -> bytes:
    found = _FAMILY.match(line)
    return found[1] if found else b""
