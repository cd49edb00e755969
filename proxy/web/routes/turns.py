"""The routes for turns: admission, the choice between mending and observing, and the ending after an error."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from starlette.types import Receive, Scope, Send

from proxy import jsonio
from proxy.errors import ProxyError
from proxy.fronts import Front
from proxy.observe.log import logger
from proxy.trace import Mode, Trace
from proxy.web.http.client import Client, ClientLeftError
from proxy.web.service import Service
from proxy.web.serving.body import Body
from proxy.web.serving.mending import Delivery
from proxy.web.serving.observing import Observing

INVOCATIONS = "/invocations"
"""SageMaker sends every kind of request here."""
_ADAPTER_HEADER = b"x-amzn-sagemaker-adapter-identifier"

Serve = Callable[[Service, Client, Trace, Body], Awaitable[None]]
Diversion = Callable[[Service, Client, Body], Awaitable[Serve | None]]
"""It returns what serves a body that asks for no turn."""


class TurnRoute:
    """An ASGI application, so that nothing stands between a turn and the socket.

    If it `counts`, it counts tokens only.
    """

    def __init__(
        self, service: Service, front: type[Front], *, counts: bool = False, diversion: Diversion | None = None
    ) -> None:
        self._service = service
        self._front = front
        self._counts = counts
        self._diversion = diversion

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service = self._service
        client = Client(scope, receive, send, service.cors)
        started = time.monotonic()
        front = self._front()
        trace = Trace(
            client.id, "count_tokens" if self._counts else front.api, service.keeps_turns and not self._counts
        )
        trace.mode = Mode(service.options.mode)  # until the request's model and header are known
        client.engine_headers = lambda: (not trace.error and trace.reply_headers) or trace.engine_headers
        if service.inspector and trace.detailed:
            trace.sent = client.copy = []
        if service.tracing:
            trace.spans = service.tracing.begin(client.headers, route_of(scope))
        try:
            with service.admitted(client):
                await self._serve(client, front, trace)
        except ClientLeftError:
            trace.client_left = True
        except ProxyError as error:
            trace.error = error
        except asyncio.CancelledError:  # uvicorn's way of saying that the time to drain is over
            trace.error = ProxyError(503, "toolmend is shutting down. Send the request again.", "shutting_down")
        except Exception:
            logger.exception("a turn failed", extra={"fields": {"id": trace.id}})
            trace.error = ProxyError(500, f"toolmend failed. Its log has more, under {trace.id}.", "internal_error")
        trace.seconds = time.monotonic() - started
        await self._end(client, front, trace)
        if trace.error:
            trace.error.__traceback__ = trace.error.__context__ = None  # they would keep the request alive

    async def _serve(self, client: Client, front: Front, trace: Trace) -> None:
        service = self._service
        body = await Body.of(client, service.bodies)
        trace.size = len(body.data)
        other_way = await self._diversion(service, client, body) if self._diversion else None
        if not other_way and route_of(client.scope) == INVOCATIONS and (adapter := client.headers.get(_ADAPTER_HEADER)):
            await body.ask_for(adapter.decode(errors="replace"))
        trace.mode = service.models.mode_for(client, body.model)
        if other_way:
            trace.api = "passthrough"
            trace.sent = client.copy = None
            await other_way(service, client, trace, body)
        elif trace.mode is Mode.MEND:
            await Delivery(service, client, front, trace).give(body, counts=self._counts)
        else:
            await Observing(service, client, front, trace).give(body, counts=self._counts)

    async def _end(self, client: Client, front: Front, trace: Trace) -> None:
        """Ends the turn.

        It is observed before its error is written, since a client that does not read would hold that up.
        """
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
        self._service.observe(trace)
        if error and client.started:
            await client.write(ending, last=True)
        elif error:
            await client.json(front.status(error), front.error(error), error.headers)


def route_of(scope: Scope) -> str:
    """Returns a request's path without a doubled or trailing slash, which must not let a turn pass through unmended."""
    return str(scope["path"]).replace("//", "/").rstrip("/")
