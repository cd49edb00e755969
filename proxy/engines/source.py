"""One engine over one turn: what the turn knows of it, the plan for each attempt, and sending that."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar

from proxy import jsonio
from proxy.engines import sanity_checks
from proxy.engines.backend import Backend
from proxy.engines.probes import Facts
from proxy.engines.recipes.base import Engine
from proxy.engines.refusals import Adjustments, after_refusal, blame_own_media
from proxy.engines.window import Window
from proxy.errors import OddAnswerError, ProxyError, RefusalError, StepError
from proxy.profile import Profile
from proxy.prompt.ask import Ask
from proxy.prompt.boundaries import ENDS_OF_A_RESULT, suspects, tokens_in
from proxy.prompt.plan import Plan, for_request, make_plan
from proxy.request.chat import ChatRequest
from proxy.trace import NoteKind, Trace
from proxy.upstream.http import Headers
from proxy.upstream.stream import Generation, Stream

T = TypeVar("T")
_TIME_TO_COUNT = 1.0
_MANY_TOOLS = 100


class _Setup(NamedTuple):
    engine: Engine
    profile: Profile


class EngineSource:
    """Sends each ask of one turn to the engine, until the engine accepts it or no remedy is left."""

    def __init__(
        self,
        backend: Backend,
        request: ChatRequest,
        headers: Iterable[tuple[bytes, bytes]] = (),
        trace: Trace | None = None,
    ) -> None:
        self._backend = backend
        self._trace = trace or Trace()
        self._trace.engine_url = backend.upstream.url
        self._link = backend.upstream.link(headers, trace)
        self._link.has_large_bodies = request.size > jsonio.LARGE
        self._window = Window(self._link, self._trace)
        self._adjusted = Adjustments(request)
        self._setup: _Setup | None = None
        self._may_recheck = True
        self._guarded: frozenset[str] = frozenset()
        self._plan: Plan | None = None
        """The plan of the latest request to the engine."""
        self._cure = ""
        self._first_headers: Headers | None = None

    def response_headers(self, status: int) -> Headers:
        """Returns the engine's headers for the client: those of its first generation, or for an error its last."""
        return self._first_headers if self._first_headers is not None and status < 400 else self._link.response_headers

    async def profile(self) -> Profile:
        """Returns the profile of the latest plan, which a refusal may have changed."""
        try:
            return (self._plan or await self._set_up()).profile
        except ProxyError as error:
            self.failed(error)
            raise

    async def count(self) -> int:
        ask = Ask(self._adjusted.request, options={"max_tokens": 1})
        return (await self._until_accepted(ask, lambda engine, plan: engine.count(self._link, plan)))[0]

    async def tokens_in(self, text: str) -> int | None:
        assert self._setup and self._plan
        with suppress(ProxyError, TimeoutError):
            async with asyncio.timeout(_TIME_TO_COUNT):
                return await self._setup.engine.tokens_of(self._plan.body.get("model"), text, self._link.aside())
        return None

    async def ask(self, ask: Ask) -> Generation:
        if ask.is_later and ask.request.has_one_generation:
            self._trace.fall_back("The model was not asked again, since the request's prefill serves one generation.")
            raise StepError(502, "The engine's prefill serves only one generation.", "engine_failed")
        stream, plan = await self._until_accepted(ask, self._window.open)
        self._may_recheck = False
        if self._first_headers is None:
            self._first_headers = self._link.response_headers
        if ask.reasoning is None and not ask.opening:
            stream.prompt_end = self._backend.overrides.prompt_end(stream.prompt_end)
        self._mark_exchange(ask, stream)
        sanity_checks.check_prompt(stream.prompt, plan, self._trace)
        stream.prompt = None
        return Generation(stream, plan.profile)

    def failed(self, error: ProxyError) -> None:
        if error.is_overflow and self._cure not in error.message:
            error.message = f"{error.message.rstrip('.')}. {self._cure}"
        self._link.note_failure(error)
        if error.code == "engine_unreachable":  # it may come back with other flags
            self._backend.probes.invalidate()

    def finished(self, ask: Ask, stream: Stream, *, empty: bool, cut: bool) -> None:
        """Notes that an attempt has ended well. It raises if the attempt's usage shows that the context is full."""
        assert self._setup and self._plan
        engine, plan = self._setup.engine, self._plan
        if overflow := self._window.finished(engine, plan, stream, cut=cut):
            raise overflow
        usage = stream.usage or {}
        if plan.body.get("shift") and usage.get("total_tokens", 0) > (self._window.size or math.inf):
            note = f"The reply filled the context, so Ollama dropped its start. {self._cure}"
            self._trace.note(NoteKind.TURNS_LEFT_OUT, note)
        if warning := engine.warning(plan.profile):
            self._trace.note(NoteKind.OMISSION, warning)
        sanity_checks.check_usage(usage, engine, plan, self._trace, is_empty=empty)
        if empty and ask.request.declarations:  # a parser that was switched on since the probe swallows calls
            self._backend.probes.invalidate()

    # Sending

    async def _until_accepted(self, ask: Ask, send: Callable[[Engine, Plan], Awaitable[T]]) -> tuple[T, Plan]:
        try:
            while True:
                engine = (await self._set_up()).engine
                plan = await self._next_plan(engine, ask)
                try:
                    await self._make_room(engine, plan)
                    return await send(engine, plan), plan
                except ProxyError as error:
                    if not await self._find_another_way(error, engine, ask, plan):
                        raise
        except StepError:
            raise
        except ProxyError as error:
            self.failed(error)
            self._mark_exchange(ask)
            raise

    async def _find_another_way(self, error: ProxyError, engine: Engine, ask: Ask, refused: Plan) -> bool:
        """Takes the first adjustment that changes the request, and returns False if there is none."""
        if error.is_overflow and (shorter := self._adjusted.shortened(self._cure, by_ollama=engine.speaks_ollama)):
            self._window.has_lost_turns = True
            self._adopt(shorter)
            return True
        if not isinstance(error, RefusalError | OddAnswerError):
            return False
        for adjusted in after_refusal(error, refused, self._adjusted):
            if adjusted is None:
                if await self._engine_has_changed():
                    return True
            elif (await self._plan_for(ask, adjusted)).as_sent != refused.as_sent:
                if adjusted.request is not self._adjusted.request:  # without that media there may be a better route
                    self._setup = None
                self._adopt(adjusted)
                return True
        blame_own_media(error, ask.request)
        return False

    def _adopt(self, adjusted: Adjustments) -> None:
        for note in adjusted.notes[len(self._adjusted.notes) :]:
            self._trace.note(*note)
        self._adjusted = adjusted

    async def _make_room(self, engine: Engine, plan: Plan) -> None:
        facts = Facts(self._backend.probes, self._link)
        room = await engine.make_room(facts, self._link.aside(), plan, self._backend.overrides.max_context)
        self._window.size = room.size or self._window.size
        self._cure = room.cure
        if room.has_grown:
            self._trace.grown_context = room.size

    def _mark_exchange(self, ask: Ask, stream: Stream | None = None) -> None:
        """Notes on the latest exchange with the engine what a replay and the inspector need to know of its attempt."""
        exchange = self._link.last_exchange
        if exchange is None:
            return
        exchange.step = ask.step
        if self._plan:
            exchange.profile = self._plan.profile
            exchange.additions = self._plan.additions
        if stream:
            exchange.answers = True
            exchange.echoed_prompt = stream.prompt
            exchange.token_limit = stream.token_limit
            exchange.prompt_end = stream.prompt_end

    # Knowing the engine

    async def _set_up(self, *, recheck: bool = False) -> _Setup:
        if self._setup and not recheck:
            return self._setup
        trace = self._trace
        request = self._adjusted.request
        facts = Facts(self._backend.probes, self._link, recheck=recheck)
        engine = await self._backend.engine(facts)
        trace.known_model = trace.known_model or str(engine.listing(request.model).get("id", ""))
        if request.media:
            self._adopt(self._adjusted.with_only_media(await engine.media(facts, request)))
        profile = self._backend.overrides.applied_to(await engine.profile(facts, self._adjusted.request))
        profile = for_request(profile._replace(takes_text_parts=engine.takes_text_parts), request)
        self._window.size = await engine.window(facts, request.model)
        self._setup = _Setup(engine, profile)
        trace.engine, trace.profile = engine.name, profile
        trace.note(NoteKind.FALLBACK, *facts.fallbacks)
        await self._guard(tokens_in(request, suspects(profile)), self._setup)
        return self._setup

    async def _engine_has_changed(self) -> bool:
        """Probes again, once, and returns whether the engine has been restarted with other flags or another model."""
        if not self._may_recheck:
            return False
        self._may_recheck = False
        before, now = await self._set_up(), await self._set_up(recheck=True)
        if has_changed := (now.engine.name, now.profile) != (before.engine.name, before.profile):
            self._adjusted = replace(self._adjusted, remedies=frozenset())
        return has_changed

    async def _guard(self, suspected: set[str], setup: _Setup) -> None:
        """Adds to the control tokens that are made text. They stay for the turn, since a reply may quote them."""
        facts = Facts(self._backend.probes, self._link)
        for token in sorted(suspected - self._guarded):
            # What the template sets turns apart with must be broken, whether or not it is a single token.
            is_structure = token in setup.profile.template.boundary_tokens | ENDS_OF_A_RESULT
            if is_structure or await setup.engine.may_be_one_token(facts, self._adjusted.request, token):
                self._guarded |= {token}
                self._trace.fall_back("The request holds the model's control tokens, which were made text.")

    # Planning

    async def _next_plan(self, engine: Engine, ask: Ask) -> Plan:
        is_first = self._plan is None
        self._plan = plan = await self._plan_for(ask, self._adjusted)
        if is_first and ask.request.given_back and not await self._window.has_room_to_spare(engine, plan):
            self._adopt(self._adjusted.shortened() or self._adjusted)
            return await self._next_plan(engine, ask)
        if ask.opening and not plan.profile.continues:
            raise StepError(502, "The engine cannot go on from the start of a reply.", "engine_failed")
        return plan

    async def _plan_for(self, ask: Ask, adjusted: Adjustments) -> Plan:
        engine, profile = setup = await self._set_up()
        ask = ask._replace(request=adjusted.request)
        if (fields := ask.request.ollama_fields) is not None:
            notices: list[str] = []
            ask = ask._replace(options=engine.in_own_words(fields, self._window.size, notices) | ask.options)
            self._trace.note(NoteKind.NOTICE, *notices)
        if ask.added_messages:
            await self._guard(suspects(profile).found_in(jsonio.text(ask.added_messages)), setup)
        if self._guarded:
            profile = profile._replace(guarded=self._guarded)
        if adjusted.efforts:
            profile = profile._replace(effort=adjusted.efforts[-1])
        if ask.constraint and len(ask.constraint.tools) > _MANY_TOOLS:  # their schema would pause other streams
            return await asyncio.to_thread(make_plan, ask, profile, adjusted.remedies)
        return make_plan(ask, profile, adjusted.remedies)
