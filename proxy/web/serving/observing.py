"""A turn that is only observed: it passes unchanged, and is read on the side. No failure of that reading touches it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from itertools import groupby

from proxy.core.events import Json
from proxy.errors import BadRequestError, ProxyError
from proxy.fronts.received import Received
from proxy.observe.log import logger
from proxy.observe.verdicts import Examiner
from proxy.profile import Profile
from proxy.request.chat import ChatRequest
from proxy.trace import Exchange, Observation, Verdict, Would
from proxy.turn.checks.checker import Checker
from proxy.web.endpoint import RequestContext
from proxy.web.http.bodies import in_thread_if_large
from proxy.web.http.client import MODE_HEADER
from proxy.web.models import Model
from proxy.web.serving.body import Body
from proxy.web.serving.relay import relay, target_of

_NEEDED = ("messages", "input", "tools", "functions", "tool_choice")
"""Without these a verdict would be one on another request."""
_MOST_LEFT_OUT = 8
_BYTES_PER_CHARACTER = 16
"""With --max-held it bounds what is read. A stream's events are far longer than the text that they carry."""
_READ_AT_ONCE = 64 << 10
_ID = re.compile(r"[\w.-]{1,100}", re.ASCII)
_USUAL_PROFILE = Profile(continues=True, template_block=("<think>", "</think>"))
"""Observing has no template rendered, so it takes the model for a usual one."""


class Observing:
    """One admitted request, from its body to the verdict on its response."""

    def __init__(self, context: RequestContext) -> None:
        self._service = context.service
        self._client = context.client
        self._front = context.front
        self._trace = context.trace
        self._request: ChatRequest | None = None
        self._received = Received(context.front.read_back)
        self._exchange = Exchange("POST", context.front.path, None)
        self._unread: list[bytes] = []
        self._unread_size = 0
        self._has_begun = False
        self._room = 0

    async def serve(self, body: Body, *, counts: bool) -> None:
        client = self._client
        trace = self._trace
        trace.model = body.model
        model = self._service.models.find(body.model)
        trace.known_model = model.known_name(body.model)
        target = target_of(client, self._front.counting_path if counts else self._front.path)
        self._room = model.options.max_held * _BYTES_PER_CHARACTER
        if model.options.mode == "mend":
            await in_thread_if_large(len(body.data), partial(self._refuse_what_mending_would_not_reach, body))
        if not counts:
            with self._on_the_side():
                await self._read_request(body)
        with self._service.models.using(model):
            try:
                await client.run_until_disconnect(
                    relay(client, model, target, body, trace, listener=None if counts else self._hear)
                )
            except ProxyError:
                trace.observations = [] if counts else [Observation(Verdict.ERROR, Would.UNKNOWN)]
                raise
        if not counts:
            with self._on_the_side():
                await self._judge(model)

    def _refuse_what_mending_would_not_reach(self, body: Body) -> None:
        """Keeps a client's header from opening the engine's own store, or the tools that the engine runs."""
        front = type(self._front)()
        try:
            front.parse(copy(body).take_json())
        except BadRequestError as error:
            error.message += f" With {MODE_HEADER}, a request must also be one that toolmend could mend."
            raise
        if front.left_out.tool_names:
            raise BadRequestError("tools", f"has a hosted tool, which {MODE_HEADER} cannot let through to the engine")

    @contextmanager
    def _on_the_side(self) -> Iterator[None]:
        try:
            yield
        except ProxyError as error:  # its message may quote the request
            self._trace.warn(f"The turn passed, but got no verdict: {error.label}.")
        except Exception:
            logger.exception("a turn could not be judged", extra={"fields": {"id": self._trace.id}})
            self._trace.warn("The turn passed, but got no verdict, since toolmend failed to read it.")

    async def _read_request(self, body: Body) -> None:
        trace = self._trace
        document, body.json = body.json, None
        if trace.detailed and isinstance(document, dict):
            trace.body = document
            trace.exchanges.append(self._exchange)
        self._request = await in_thread_if_large(len(body.data), partial(self._parsed, document))
        self._service.begin(trace, self._request)

    def _parsed(self, document: Json) -> ChatRequest:
        """Returns the request without the fields that only the engine can honour, such as a stored response's id."""
        for _ in range(_MOST_LEFT_OUT):
            try:
                return self._front.parse(document)
            except BadRequestError as error:
                field = re.split(r"[.\[]", error.param or "")[0]
                if not field or field in _NEEDED or field not in document:
                    raise
                document = {key: value for key, value in document.items() if key != field}
        return self._front.parse(document)

    def _hear(self, data: bytes) -> None:
        """Takes a piece of the response. Reading many at once takes far less CPU than reading each as it comes."""
        self._unread.append(data)
        self._unread_size += len(data)
        if self._unread_size > _READ_AT_ONCE or not self._has_begun:  # the first piece has the response's id
            self._read_what_has_come()

    def _read_what_has_come(self) -> None:
        self._has_begun = True
        self._room -= self._unread_size
        try:
            for data in self._unread if self._room >= 0 else ():
                self._received.feed(data)
        except Exception:  # whatever the engine has sent, the client must still get it
            self._room = -1
        self._unread = []
        self._unread_size = 0
        if _ID.fullmatch(self._received.id):
            self._trace.response_id = self._received.id

    async def _judge(self, model: Model) -> None:
        trace = self._trace
        received = self._received
        self._hear(b"")
        self._read_what_has_come()
        self._exchange.status = trace.status
        parts = received.parts
        is_readable = not received.is_unreadable and self._room >= 0
        has_ended = any(part.kind == "end" for part in parts)
        if (trace.status or 0) >= 400 or any(part.kind == "error" for part in parts) or (is_readable and not has_ended):
            trace.observations = [Observation(Verdict.ERROR, Would.UNKNOWN)]
        elif not is_readable:
            trace.warn("The turn passed, but got no verdict: the response is too large, or not in the API's form.")
        elif self._request:
            checker = Checker(self._request, self._service.check_pool, trace.warn)
            examiner = Examiner(self._request, model.policy, _USUAL_PROFILE, checker)
            for _, choice in groupby(parts, lambda part: part.choice):
                answer = await examiner.answer_in(list(choice), self._front)
                trace.observations.append(await examiner.observation(answer, partial(self._can_continue, model)))

    async def _can_continue(self, model: Model) -> bool:
        """Returns whether the engine can go on from a reply. If it was away at the start, it is asked what it is."""
        return (model.backend.latest or await model.engine(self._client)).can_continue
