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
from proxy.fronts import FRONTS, front_for
from proxy.web.endpoint import Endpoint, route_of
from proxy.web.health import log_engines
from proxy.web.routes.engines_routes import unless_observing, unserved
from proxy.web.routes.inspector import inspector_routes
from proxy.web.routes.model_list import list_models
from proxy.web.routes.ollama import ollama_routes
from proxy.web.routes.operations import operations_routes
from proxy.web.routes.stored import input_items, stored_response
from proxy.web.routes.turns import turn_routes
from proxy.web.service import Service
from proxy.web.serving.relay import pass_on

_HINT = (
    "An OpenAI SDK's base URL ends in /v1, and an Anthropic or Ollama SDK's does not. "
    "The engine's other routes are closed without --sidecar."
)


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = ProxyError(error.status_code, f"{error.detail}. {_HINT}", "unknown_route")
    assert isinstance(error, ProxyError)
    front = front_for(request.scope["path"], dict(request.scope["headers"]))
    return JSONResponse(front().error(error), error.status, error.headers)


def create_app(service: Service, *, logs_engines: bool = False) -> ASGIApp:
    """Turns are routed here, before FastAPI, whose error handlers would wrap the write of every token."""
    others = _other_routes(service, logs_engines)
    turns = turn_routes(service)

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
    models = Endpoint(service, unless_observing(list_models, is_about_all_models=True))
    app.routes.extend(
        [
            Route("/v1/models", models, methods=["GET"]),
            Route("/v1/models/{name:path}", models, methods=["GET"]),
            Route("/v1/responses/{id}", Endpoint(service, stored_response), methods=["GET", "DELETE"]),
            Route("/v1/responses/{id}/input_items", Endpoint(service, input_items), methods=["GET"]),
            Route("/v1/responses/{rest:path}", Endpoint(service, unserved)),
            Route("/v1/messages/{rest:path}", Endpoint(service, unserved)),
            Route("/v1/{rest:path}", Endpoint(service, pass_on)),
            *(Route(front.path, Endpoint(service, unserved), methods=["OPTIONS"]) for front in FRONTS.values()),
        ]
    )
    app.routes.extend(ollama_routes(service))
    app.include_router(operations_routes(service))
    if service.inspector:
        app.include_router(inspector_routes(service, service.inspector))
    if service.options.sidecar:
        app.routes.append(Route("/{rest:path}", Endpoint(service, pass_on)))
    return app
