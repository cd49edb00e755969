"""The routes. There is no middleware: it would nearly double the cost of a token."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from proxy.errors import ProxyError
from proxy.fronts import Chat, Messages, Responses
from proxy.fronts.base import openai_error
from proxy.observe.metrics import CONTENT_TYPE
from proxy.web.health import log_engines, why_not_ready
from proxy.web.inspector import inspector_routes
from proxy.web.model_list import ModelList
from proxy.web.passthrough import Passthrough
from proxy.web.service import Service
from proxy.web.side_route import Unserved
from proxy.web.stored_routes import InputItems, StoredResponse
from proxy.web.turn_route import TurnRoute, route_of

_HINT = "The API is under /v1: an OpenAI SDK's base URL ends in /v1, an Anthropic SDK's does not."
_NOT_OLLAMA = (
    "toolmend does not serve Ollama's own API. Choose the client's OpenAI-compatible provider, "
    "and give it this address with /v1 at the end, such as http://127.0.0.1:8787/v1."
)


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException) and request.url.path.startswith("/api/"):
        return JSONResponse({"error": _NOT_OLLAMA}, 404)  # the shape in which Ollama's clients show an error
    if isinstance(error, HTTPException):
        error = ProxyError(error.status_code, f"{error.detail}. {_HINT}", "unknown_route")
    assert isinstance(error, ProxyError)
    return JSONResponse(openai_error(error), error.status, error.headers)


def create_app(service: Service, *, logs_engines: bool = False) -> ASGIApp:
    """Turns are routed here, before FastAPI, whose error handlers would wrap the write of every token."""
    others = _other_routes(service, logs_engines)
    turns = {
        "/v1/chat/completions": TurnRoute(service, Chat),
        "/v1/responses": TurnRoute(service, Responses),
        "/v1/responses/input_tokens": TurnRoute(service, Responses, counts=True),
        "/v1/messages": TurnRoute(service, Messages),
        "/v1/messages/count_tokens": TurnRoute(service, Messages, counts=True),
    }

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        path = route_of(scope) if scope.get("method") == "POST" else ""
        await turns.get(path, others)(scope, receive, send)

    return app


def _other_routes(service: Service, logs_engines: bool) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        # Beside the first requests, so that an engine that is away delays nothing.
        report = asyncio.create_task(log_engines(service.models)) if logs_engines else None
        yield
        if report:
            report.cancel()
        await service.close()

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.add_exception_handler(ProxyError, _error_response)
    app.add_exception_handler(HTTPException, _error_response)
    app.routes.extend(
        [
            Route("/v1/models", ModelList(service), methods=["GET"]),
            Route("/v1/models/{name:path}", ModelList(service), methods=["GET"]),
            Route("/v1/responses/{id}", StoredResponse(service), methods=["GET", "DELETE"]),
            Route("/v1/responses/{id}/input_items", InputItems(service), methods=["GET"]),
            Route("/v1/responses/{rest:path}", Unserved(service)),
            Route("/v1/messages/{rest:path}", Unserved(service)),
            Route("/v1/{rest:path}", Passthrough(service)),
        ]
    )

    @app.get("/healthz")
    async def healthz() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/readyz/self")
    async def ready_itself() -> dict[str, str]:
        if service.draining:
            raise ProxyError(503, "toolmend is shutting down.", "not_ready")
        return {"status": "ready"}

    @app.get("/readyz")
    async def readyz() -> dict[str, str]:
        if not service.draining and (why := await why_not_ready(service.models)):
            raise ProxyError(503, why, "not_ready")
        return await ready_itself()

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(service.metrics.render(), media_type=CONTENT_TYPE)

    if service.inspector:
        app.include_router(inspector_routes(service, service.inspector))
    return app
