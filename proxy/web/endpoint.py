"""The life of every request to an API: admission, its handler, the ending after an error, and the observers."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from starlette.types import Receive, Scope, Send

from proxy import jsonio
from proxy.errors import ProxyError
from proxy.fronts import FRONTS, Front, front_for
from proxy.observe.log import logger
from proxy.trace import Mode, Trace
from proxy.web.http.client import Client, ClientLeftError
from proxy.web.service import Service

PASSTHROUGH = "passthrough"


@dataclass(frozen=True)
class RequestContext:
    service: Service
    client: Client
    front: Front
    trace: Trace


Handler = Callable[[RequestContext], Awaitable[None]]


class Endpoint:
    """An ASGI application, so that nothing stands between a handler and the socket.

    `api` is the label for logs and metrics. A route for turns, or for counting their tokens, also has a `front`.
    """

    def __init__(
        self, service: Service, handler: Handler, api: str = PASSTHROUGH, front: type[Front] | None = None
    ) -> None:
        self._service = service
        self._handler = handler
        self._api = api
        self._front = front

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service = self._service
        client = Client(scope, receive, send, service.cors)
        if service.cors.is_preflight(scope["method"], client.headers):  # a browser sends no key with it
            await client.answer_preflight()
            return
        started = time.monotonic()
        trace = self._new_trace(client)
        front = self._front or front_for(scope["path"], client.headers)
        context = RequestContext(service, client, front(), trace)
        try:
            with service.admitted(client):
                await self._handler(context)
        except ClientLeftError:
            trace.client_left = True
        except ProxyError as error:
            trace.error = error
        except asyncio.CancelledError:  # uvicorn's way of saying that the time to drain is over
            trace.error = ProxyError(503, "toolmend is shutting down. Send the request again.", "shutting_down")
        except Exception:
            logger.exception("a request failed", extra={"fields": {"id": trace.id}})
            trace.error = ProxyError(500, f"toolmend failed. Its log has more, under {trace.id}.", "internal_error")
        trace.seconds = time.monotonic() - started
        await _end(context)
        if trace.error:
            trace.error.__traceback__ = trace.error.__context__ = None  # they would keep the request alive

    def _new_trace(self, client: Client) -> Trace:
        service = self._service
        trace = Trace(client.id, self._api, detailed=service.keeps_turns and self._api in FRONTS)
        if self._front:
            trace.mode = Mode(service.options.mode)  # until the request's model and header are known
        if self._front and service.tracing:
            trace.spans = service.tracing.begin(client.headers, route_of(client.scope))
        if service.inspector and trace.detailed:
            trace.sent = client.copy = []
        return trace


async def _end(context: RequestContext) -> None:
    """Hands the trace to the observers, and only then writes an error, which a client that does not read holds up."""
    client, front, trace = context.client, context.front, context.trace
    # Returning without ending the engine's body makes uvicorn break the connection, as the engine has.
    error = None if client.finished or client.is_relayed else trace.error
    if not client.started:
        trace.note_that_nothing_arrived()
    trace.status = front.status(error) if error and not client.started else client.status
    ending = b""
    if error:
        ending = front.stream_error(error) if client.started else jsonio.dumps(front.error(error))
    if trace.sent is not None:
        trace.sent = [*trace.sent, ending]
    context.service.observe(trace)
    if error and client.started:
        await client.write(ending, last=True)
    elif error:
        await client.whole(front.status(error), ending, "application/json", error.headers)


def route_of(scope: Scope) -> str:
    """Returns a request's path without a doubled or trailing slash, which must not let a turn pass through unmended."""
    return str(scope["path"]).replace("//", "/").rstrip("/")
