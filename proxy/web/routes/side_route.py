"""What the routes share that are no turns: admission, errors in the client's shape, and a trace."""

import time
from abc import ABC, abstractmethod

from starlette.types import Receive, Scope, Send

from proxy.errors import ProxyError
from proxy.fronts import front_for
from proxy.trace import Trace
from proxy.web.http.client import Client, ClientLeftError
from proxy.web.service import Service
from proxy.web.serving.relay import pass_on

_INSTEAD = {
    "/v1/responses/compact": "Ask the model for a summary in an ordinary request.",
    "/v1/messages/batches": "Send each request to /v1/messages.",
}


class SideRoute(ABC):
    """An ASGI application for one such route."""

    def __init__(self, service: Service) -> None:
        self._service = service

    @abstractmethod
    async def _answer(self, client: Client, trace: Trace) -> None: ...

    def _is_the_engines(self, client: Client) -> bool:
        """Returns whether the engine answers in our place, as it does while toolmend only observes."""
        return self._service.models.leaves_to_engine(client, None)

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
                if self._is_the_engines(client):
                    await pass_on(service, client, trace)
                else:
                    await self._answer(client, trace)
        except ClientLeftError:
            trace.client_left = True
        except ProxyError as error:
            trace.error = error
            # Once a body has begun, returning without ending it makes uvicorn break the connection, as it should.
            if not client.started:
                front = front_for(scope["path"], client.headers)()
                await client.json(error.status, front.error(error), error.headers)
        trace.seconds = time.monotonic() - started
        service.observe(trace)


class AboutAllModels(SideRoute):
    """A route that we answer in either mode where the configuration names the models, since no engine knows them."""

    def _is_the_engines(self, client: Client) -> bool:
        return super()._is_the_engines(client) and not self._service.models.depend_on_name


class AboutOneModel(SideRoute):
    def _is_the_engines(self, client: Client) -> bool:
        """Returns False, since only the body tells the model, and with it the mode."""
        return False


class Passthrough(SideRoute):
    """A route that only the engine has."""

    async def _answer(self, client: Client, trace: Trace) -> None:
        await pass_on(self._service, client, trace)


class Unserved(SideRoute):
    """A route below one of ours. The engine has never seen our responses, so it could not serve it either."""

    async def _answer(self, client: Client, trace: Trace) -> None:
        advice = _INSTEAD.get(client.scope["path"].rstrip("/"), "")
        raise ProxyError(404, f"toolmend does not serve this route. {advice}".rstrip(), "unsupported_route")
