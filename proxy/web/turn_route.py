"""The routes that mend: one request, through a front, to a turn and back."""

import asyncio
import time
from functools import partial

from starlette.types import Receive, Scope, Send

from proxy import jsonio
from proxy.core.events import End, Event, Json
from proxy.core.tools.toolset import Tool
from proxy.engines.source import EngineSource
from proxy.errors import BadRequestError, ProxyError
from proxy.fronts import Front, Responses
from proxy.observe.log import logger
from proxy.request.chat import ChatRequest
from proxy.trace import MAX_NOTES, Trace
from proxy.turn.turn import Turn
from proxy.web.bodies import in_thread_if_large
from proxy.web.client import Client, ClientLeftError
from proxy.web.kept_reasoning import KeptReasoning
from proxy.web.models import Model
from proxy.web.service import Service
from proxy.web.stored_turn import StoredTurn

_EVENT_STREAM = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
_LIVE_HEADER = "x-toolmend-stream-arguments"
_SWITCH = {b"true": True, b"1": True, b"false": False, b"0": False}


class TurnRoute:
    """An ASGI application, so that nothing stands between a turn and the socket. If `counts`, it counts tokens only."""

    def __init__(self, service: Service, front: type[Front], *, counts: bool = False) -> None:
        self._service = service
        self._front = front
        self._counts = counts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service = self._service
        client = Client(scope, receive, send, service.cors)
        started = time.monotonic()
        front = self._front()
        trace = Trace(
            client.id, "count_tokens" if self._counts else front.api, service.keeps_turns and not self._counts
        )
        client.engine_headers = lambda: trace.engine_headers
        if service.inspector and trace.detailed:
            trace.sent = client.copy = []
        if service.tracing:
            trace.spans = service.tracing.begin(client.headers, route_of(scope))
        try:
            with service.admitted(client):
                await _Delivery(service, client, front, trace).give(counts=self._counts)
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

    async def _end(self, client: Client, front: Front, trace: Trace) -> None:
        """Ends the turn.

        It is observed before its error is written, since a client that does not read would hold that up.
        """
        error = None if client.finished else trace.error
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


class _Delivery:
    """One admitted request, from its body to its last event."""

    def __init__(self, service: Service, client: Client, front: Front, trace: Trace) -> None:
        self._service = service
        self._client = client
        self._front = front
        self._trace = trace
        self._events: list[Event] = []
        self._stored: StoredTurn | None = None
        self._kept: KeptReasoning | None = None
        self._turn: Turn | None = None

    async def give(self, *, counts: bool) -> None:
        trace = self._trace
        models = self._service.models
        request = await self._request()
        trace.model = request.model
        trace.response_id = "" if counts else self._front.response_id
        if trace.detailed or trace.spans:
            trace.options = request.main_options
        if trace.detailed:
            trace.messages = request.messages
            trace.tools = request.declarations or list(map(_declaration, request.tools.by_name.values()))
        if self._service.inspector:
            self._service.inspector.begin(trace)
        trace.omit(self._front.left_out.omissions)
        trace.notices = list(dict.fromkeys(self._front.left_out.notices))[:MAX_NOTES]
        model = models.find(request.model)
        trace.known_model = model.name
        trace.live = request.stream and self._live(model)
        self._front.reasoning_fields = model.options.reasoning_fields
        with models.using(model):
            await self._run(model.addressed(request), model, counts=counts)

    async def _run(self, request: ChatRequest, model: Model, *, counts: bool) -> None:
        client = self._client
        source = model.backend.source(client.headers_for_own_requests(), self._trace)
        if model.options.keep_reasoning and (records := self._service.records_of(client)):
            self._kept = KeptReasoning(records, request.model or "", self._trace)
            request = await self._kept.put_back(request)
        if counts:
            await client.attend(self._count(source, request))
            return
        self._turn = Turn(request, source, model.policy, self._trace, self._stream if request.stream else self._collect)
        keep_alive = self._keep_alive if request.stream else None
        try:
            await client.attend(self._turn.run(), keep_alive, self._service.options.keep_alive)
        finally:
            self._turn = None  # it refers to this delivery, and the cycle would keep the request alive

    async def _request(self) -> ChatRequest:
        if self._client.headers.get(b"content-encoding", b"identity") != b"identity":
            raise ProxyError(415, "A compressed request body is not supported.", "invalid_request")
        data = await self._service.bodies.read(self._client)
        self._trace.size = len(data)
        front = self._front
        if not isinstance(front, Responses) or (records := self._service.records_of(self._client)) is None:
            return await in_thread_if_large(len(data), lambda: self._parse(_json(data)))
        stored = StoredTurn(front, records, self._service.bodies, self._client, self._trace)
        request = await stored.request(await in_thread_if_large(len(data), partial(_json, data)), self._parse)
        self._stored = stored if stored.is_to_be_stored else None
        return request

    def _parse(self, body: object) -> ChatRequest:
        if self._trace.detailed and isinstance(body, dict):
            self._trace.body = body
        return self._front.parse(body)

    def _live(self, model: Model) -> bool:
        wanted = self._client.headers.get(_LIVE_HEADER.encode())
        if wanted is not None and wanted.lower() not in _SWITCH:
            raise BadRequestError(_LIVE_HEADER, "must be true or false")
        return model.options.stream_arguments if wanted is None else _SWITCH[wanted.lower()]

    async def _count(self, source: EngineSource, request: ChatRequest) -> None:
        await self._client.json(200, self._front.count(await source.count(request)))

    async def _begin(self) -> bytes:
        """Starts the response, and returns its first bytes.

        That waits for the engine's first event or a keep-alive, so an early refusal keeps its status.
        """
        await self._client.start(200, _EVENT_STREAM)
        self._trace.status = 200
        return self._front.begin()

    async def _stream(self, events: list[Event]) -> None:
        client = self._client
        if self._stored and events and type(end := events[-1]) is End:
            await self._stream(events[:-1])
            await self._stored.keep(end.usage)
            events = [end]
        data = self._front.stream(events) if client.started else await self._begin() + self._front.stream(events)
        is_last = bool(events) and type(events[-1]) is End
        if is_last:
            await self._keep_reasoning()
        if data:
            await client.write(data, last=is_last)

    async def _keep_reasoning(self) -> None:
        """Keeps the reasoning before each choice's calls. The next request may come as soon as the response ends."""
        if self._kept and self._turn:
            ids = self._front.first_call_ids.items()
            if found := {call_id: text for choice, call_id in ids if (text := self._turn.reasoning_to_keep(choice))}:
                await self._kept.keep(found)

    async def _keep_alive(self) -> None:
        await self._client.write(self._front.keep_alive() if self._client.started else await self._begin())

    async def _collect(self, events: list[Event]) -> None:
        self._events += events
        if events and type(end := events[-1]) is End:
            if self._stored:
                self._front.stream(self._events[:-1])
                await self._stored.keep(end.usage)
            response = self._front.complete([end] if self._stored else self._events)
            await self._keep_reasoning()
            await self._client.json(200, response)


def route_of(scope: Scope) -> str:
    """Returns a request's path without a doubled or trailing slash, which must not let a turn pass through unmended."""
    return str(scope["path"]).replace("//", "/").rstrip("/")


def _declaration(tool: Tool) -> Json:
    return {"function": {"name": tool.name, "parameters": tool.parameters}}


def _json(data: bytes) -> object:
    try:
        return jsonio.loads(data)
    except ValueError as error:
        why = "it is not UTF-8" if isinstance(error, UnicodeError) else str(error).partition(";")[0]
        raise BadRequestError(None, f"The body cannot be read as JSON: {why}.") from None
