"""What the routes under /v1 share that are no turns: admission, errors in the client's shape, and a trace."""

import time
from abc import ABC, abstractmethod

from starlette.types import Receive, Scope, Send

from proxy.errors import ProxyError
from proxy.fronts import Chat, Messages
from proxy.trace import Trace
from proxy.web.client import Client, ClientLeftError
from proxy.web.service import Service

_INSTEAD = {
    "/v1/responses/compact": "Ask the model for a summary in an ordinary request.",
    "/v1/messages/batches": "Send each request to /v1/messages.",
}


def is_anthropics(client: Client) -> bool:
    return b"anthropic-version" in client.headers or client.scope["path"].startswith("/v1/messages")


class SideRoute(ABC):
    """An ASGI application for one such route."""

    def __init__(self, service: Service) -> None:
        self._service = service

    @abstractmethod
    async def _answer(self, client: Client, trace: Trace) -> None: ...

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service = self._service
        client = Client(scope, receive, send, service.cors)
        started = time.monotonic()
        trace = Trace(client.id, "passthrough")
        try:
            if service.cors.is_preflight(scope["method"], client.headers):  # a browser sends no key with it
                await client.answer_preflight()
                return
            with service.admitted(client):
                await self._answer(client, trace)
        except ClientLeftError:
            trace.client_left = True
        except ProxyError as error:
            trace.error = error
            # Once a body has begun, returning without ending it makes uvicorn break the connection, as it should.
            if not client.started:
                front = Messages() if is_anthropics(client) else Chat()
                await client.json(error.status, front.error(error), error.headers)
        trace.seconds = time.monotonic() - started
        service.observe(trace)


class Unserved(SideRoute):
    """A route below one of ours. The engine has never seen our responses, so it could not serve it either."""

    async def _answer(self, client: Client, trace: Trace) -> None:
        advice = _INSTEAD.get(client.scope["path"].rstrip("/"), "")
        raise ProxyError(404, f"toolmend does not serve this route. {advice}".rstrip(), "unsupported_route")
