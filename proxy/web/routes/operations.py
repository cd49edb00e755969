"""The routes that orchestrators, routers and Prometheus ask. They need no key."""

import asyncio
import re
from contextlib import suppress

from fastapi import APIRouter, Request, Response

from proxy.errors import ProxyError, RefusalError
from proxy.observe.metrics import CONTENT_TYPE
from proxy.upstream.http import Link
from proxy.web.health import why_not_ready
from proxy.web.service import Service

_ENGINES_HEALTH_WITHIN = 30.0
_ENGINES_METRICS_WITHIN = 8.0
"""Prometheus waits 10 s by default."""
_MAX_METRICS = 16 << 20
_FAMILY = re.compile(rb"\n# TYPE ([\w:]+)")
_SCRAPE_GAUGE = b"""\
# HELP toolmend_engine_metrics_up Whether the engine's own metrics are in this answer.
# TYPE toolmend_engine_metrics_up gauge
toolmend_engine_metrics_up %d
"""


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

    @router.api_route("/health", methods=["GET", "HEAD"])
    @router.api_route("/ping", methods=["GET", "HEAD", "POST"])
    async def health(request: Request) -> dict[str, str]:
        is_the_engines = service.options.sidecar and not service.draining
        has_answered = is_the_engines and await _engine_is_healthy(service, request)
        return await (ready_itself() if has_answered else ready())

    @router.get("/readyz")
    async def ready() -> dict[str, str]:
        if not service.draining and (why := await why_not_ready(service.models)):
            raise ProxyError(503, why, "not_ready")
        return await ready_itself()

    @router.get("/metrics")
    async def metrics(request: Request) -> Response:
        if not service.options.sidecar:
            return Response(service.metrics.render(), media_type=CONTENT_TYPE)
        engines = await _engines_metrics(service, request)
        ours = service.metrics.render() + _SCRAPE_GAUGE % bool(engines)
        return Response(ours + _without_families_of(ours, engines), media_type=CONTENT_TYPE)

    return router


def _link(service: Service, request: Request) -> Link:
    key = [header for header in request.scope["headers"] if header[0] == b"authorization" and header[1].isascii()]
    return service.models.all[0].backend.upstream.link(key)


async def _engine_is_healthy(service: Service, request: Request) -> bool:
    """Asks the engine's own route of that name. It raises if the engine is sick, and returns False if none tells."""
    try:
        async with asyncio.timeout(_ENGINES_HEALTH_WITHIN):
            await (await _link(service, request).open(request.url.path)).close()
    except TimeoutError:
        raise ProxyError(503, f"The engine did not answer within {_ENGINES_HEALTH_WITHIN:g} s.", "not_ready") from None
    except ProxyError as error:
        if isinstance(error, RefusalError) and error.status >= 500:
            raise ProxyError(error.status, f"The engine answers with HTTP {error.status}.", "not_ready") from None
        return False
    return True


async def _engines_metrics(service: Service, request: Request) -> bytes:
    """Returns the engine's metrics, or none if it has none or is away. Ours are then needed the most."""
    with suppress(ProxyError, TimeoutError):
        async with asyncio.timeout(_ENGINES_METRICS_WITHIN):
            download = await _link(service, request).open("/metrics")
            data = await download.whole(_MAX_METRICS)
            is_whole_text = download.header(b"content-type").startswith("text/plain") and len(data) < _MAX_METRICS
            return data if is_whole_text else b""
    return b""


def _without_families_of(ours: bytes, engines: bytes) -> bytes:
    """Returns the engine's lines, apart from families that we have too, such as the process's. Prometheus takes one."""
    families = b"|".join(_FAMILY.findall(ours))
    shared = re.compile(rb"\n(?:# (?:HELP|TYPE) )?(?:%b)(?:_bucket|_count|_sum)?(?![\w:]).*" % families)
    return shared.sub(b"", b"\n" + engines).strip(b"\n") + b"\n" if engines else b""
