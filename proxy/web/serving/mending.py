"""A turn that is mended: one request, through a front, to the turn and back."""

from dataclasses import replace
from functools import partial

from proxy.core.events import End, Event
from proxy.core.rules import Live
from proxy.engines.source import EngineSource
from proxy.errors import ProxyError
from proxy.fronts import Responses
from proxy.request.chat import ChatRequest
from proxy.trace import NoteKind
from proxy.turn.turn import Turn
from proxy.web.endpoint import RequestContext
from proxy.web.http.bodies import in_thread_if_large
from proxy.web.http.client import LIVE_HEADER
from proxy.web.models import Model
from proxy.web.serving.body import Body
from proxy.web.serving.kept_reasoning import KeptReasoning
from proxy.web.serving.stored_turn import StoredTurn

_UNBUFFERED = [(b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]
_SWITCH = {b"true": True, b"1": True, b"false": False, b"0": False}


class Mending:
    """One admitted request, from its body to its last event."""

    def __init__(self, context: RequestContext) -> None:
        self._service = context.service
        self._client = context.client
        self._front = context.front
        self._trace = context.trace
        self._records = context.service.records_of(context.client)
        self._events: list[Event] = []
        self._stored: StoredTurn | None = None
        self._kept: KeptReasoning | None = None
        self._turn: Turn | None = None

    async def serve(self, body: Body, *, counts: bool) -> None:
        trace = self._trace
        models = self._service.models
        request = await self._request(body)
        trace.response_id = "" if counts else self._front.response_id
        self._service.begin(trace, request)
        trace.note(NoteKind.PARTS_LEFT_OUT, *self._front.left_out.omissions)
        trace.note(NoteKind.NOTICE, *self._front.left_out.notices)
        model = models.find(request.model)
        trace.known_model = model.name
        self._front.reasoning_fields = model.options.reasoning_fields
        with models.using(model):
            await self._run(model.addressed(request), model, counts=counts)

    async def _run(self, request: ChatRequest, model: Model, *, counts: bool) -> None:
        client = self._client
        live = self._live(model) if request.stream else Live.NONE
        # The two toolmends of a handoff may know different reasoning, and must make the same prompt.
        may_put_back = model.options.keep_reasoning and not request.has_handoff
        if may_put_back and self._records:
            self._kept = KeptReasoning(self._records, request.model or "", self._trace)
            request = await self._kept.put_back(request)
        source = EngineSource(model.backend, request, client.headers_for_own_requests(), self._trace)
        client.engine_headers = source.response_headers
        if counts:
            await client.run_until_disconnect(self._count(source))
            return
        self._turn = Turn(request, source, model.policy, self._service.check_pool, self._trace, live)
        emit = self._stream if request.stream else self._collect
        keep_alive = self._keep_alive if request.stream else None
        try:
            await client.run_until_disconnect(self._turn.run(emit), keep_alive, self._service.options.keep_alive)
        finally:
            self._turn = None  # it refers to this object, and the cycle would keep the request alive

    async def _request(self, body: Body) -> ChatRequest:
        if self._client.headers.get(b"content-encoding", b"identity") != b"identity":
            raise ProxyError(415, "A compressed request body is not supported.", "invalid_request")
        front = self._front
        size = len(body.data)
        if not isinstance(front, Responses) or self._records is None:
            return replace(await in_thread_if_large(size, partial(self._parse, body.take_json())), size=size)
        stored = StoredTurn(front, self._records, self._service.bodies, self._client, self._trace)
        request = await stored.request(body, self._parse)
        self._stored = stored if stored.is_to_be_stored else None
        return request

    def _parse(self, body: object) -> ChatRequest:
        if self._trace.detailed and isinstance(body, dict):
            self._trace.body = body
        return self._front.parse(body)

    def _live(self, model: Model) -> Live:
        wanted = self._client.choice_in(LIVE_HEADER, _SWITCH, "true or false")
        return self._front.live(model.options.stream_arguments if wanted is None else wanted)

    async def _count(self, source: EngineSource) -> None:
        await self._client.json(200, self._front.count(await source.count()))

    async def _begin(self) -> bytes:
        """Starts the response, and returns its first bytes.

        That waits for the engine's first event or a keep-alive, so an early refusal keeps its status.
        """
        await self._client.start(200, [(b"content-type", self._front.stream_type), *_UNBUFFERED])
        self._trace.status = 200
        return self._front.begin()

    async def _stream(self, events: list[Event]) -> None:
        client = self._client
        if self._stored and events and type(end := events[-1]) is End:
            await self._stream(events[:-1])
            await self._stored.keep(end)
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
            if found := {call_id: kept for choice, call_id in ids if (kept := self._turn.reasoning_to_keep(choice))}:
                await self._kept.keep(found)

    async def _keep_alive(self) -> None:
        first = b"" if self._client.started else await self._begin()
        await self._client.write(first or self._front.keep_alive())

    async def _collect(self, events: list[Event]) -> None:
        self._events += events
        if events and type(end := events[-1]) is End:
            if self._stored:
                self._front.stream(self._events[:-1])
                await self._stored.keep(end)
            response = self._front.complete([end] if self._stored else self._events)
            await self._keep_reasoning()
            await self._client.json(200, response)
