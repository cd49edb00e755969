"""The engine as the source of one turn's replies."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from proxy.engines import misfits
from proxy.engines.detect import Detector
from proxy.engines.preparation import Overrides, Preparation, Setup
from proxy.engines.probes import Facts
from proxy.engines.recipes.base import Engine
from proxy.engines.refusals import Refusals, blame_own_media
from proxy.engines.window import Window
from proxy.errors import OddAnswerError, ProxyError, RefusalError, StepError
from proxy.profile import Profile
from proxy.prompt.ask import Ask
from proxy.prompt.plan import Plan
from proxy.request.chat import ChatRequest
from proxy.trace import Trace
from proxy.upstream.http import Link
from proxy.upstream.stream import Generation, Stream

T = TypeVar("T")
_TIME_TO_COUNT = 1.0


class EngineSource:
    """Sends each ask of one turn to the engine, until the engine accepts it or no remedy is left."""

    def __init__(self, detector: Detector, link: Link, overrides: Overrides, trace: Trace) -> None:
        self._probes = detector.probes
        self._link = link
        self._overrides = overrides
        self._trace = trace
        self._preparation = Preparation(detector, link, overrides, trace)
        self._refusals = Refusals(self._preparation, trace)
        self._window = Window(link, trace)
        self._cure = ""
        self._last: tuple[Setup, Plan] | None = None
        """What the latest request was sent under."""

    async def profile(self, request: ChatRequest) -> Profile:
        """Returns the profile of the latest plan, which a refusal may have changed."""
        try:
            return self._last[1].profile if self._last else (await self._preparation.setup(request)).profile
        except ProxyError as error:
            self.failed(error)
            raise

    async def count(self, request: ChatRequest) -> int:
        ask = Ask(request, options={"max_tokens": 1})
        return (await self._until_accepted(ask, lambda engine, plan: engine.count(self._link, plan)))[0]

    async def tokens_in(self, text: str) -> int | None:
        assert self._last
        setup, plan = self._last
        with suppress(ProxyError, TimeoutError):
            async with asyncio.timeout(_TIME_TO_COUNT):
                return await setup.engine.tokens_of(plan.body.get("model"), text, self._link.aside())
        return None

    async def ask(self, ask: Ask) -> Generation:
        if ask.is_later and ask.request.has_one_generation:
            self._trace.fall_back("The model was not asked again, since the request's prefill serves one generation.")
            raise StepError(502, "The engine's prefill serves only one generation.", "engine_failed")
        stream, plan = await self._until_accepted(ask, self._window.open)
        self._preparation.trust()
        if self._trace.reply_headers is None:
            self._trace.reply_headers = self._trace.engine_headers
        if self._overrides.reasoning_open is not None and ask.reasoning is None and not ask.opening:
            stream.opened = (stream.opened or "") if self._overrides.reasoning_open else None
        self._mark_exchange(ask, stream)
        if stream.prompt is not None and misfits.names_no_tool(stream.prompt, plan):
            self._trace.warn(misfits.TOOLS_MISSING)
        stream.prompt = None
        return Generation(stream, plan.profile)

    def failed(self, error: ProxyError) -> None:
        if error.is_overflow and self._cure not in error.message:
            error.message = f"{error.message.rstrip('.')}. {self._cure}"
        self._link.note_failure(error)
        if error.code == "engine_unreachable":  # it may come back with other flags
            self._probes.doubt()

    def finished(self, ask: Ask, stream: Stream, *, empty: bool, cut: bool) -> None:
        """Notes that an attempt has ended well. It raises if the attempt's usage shows that the context is full."""
        assert self._last
        setup, plan = self._last
        if overflow := self._window.finished(setup.engine, plan, stream, cut=cut):
            raise overflow
        usage = stream.usage or {}
        if plan.body.get("shift") and usage.get("total_tokens", 0) > (self._window.size or math.inf):
            self._trace.leave_out("turns", [f"The reply filled the context, so Ollama dropped its start. {self._cure}"])
        if warning := setup.engine.warning(plan.profile):
            self._trace.omit([warning])
        if misfits.is_too_short_for_the_tools(setup.engine, plan, usage):
            self._trace.warn(misfits.TOOLS_MISSING)
        if empty and ask.request.declarations:  # a parser that was switched on since the probe swallows calls
            self._probes.doubt()
            if misfits.counts_more_than_an_empty_reply(usage):
                self._trace.warn(misfits.CALL_SWALLOWED)

    async def _until_accepted(self, ask: Ask, send: Callable[[Engine, Plan], Awaitable[T]]) -> tuple[T, Plan]:
        try:
            while True:
                engine, plan = await self._next_plan(ask)
                try:
                    await self._make_room(engine, plan)
                    return await send(engine, plan), plan
                except ProxyError as error:
                    if error.is_overflow and self._preparation.shorten(ask.request, self._cure):
                        self._window.has_lost_turns = True
                        continue
                    if not isinstance(error, RefusalError | OddAnswerError):
                        raise
                    if not await self._refusals.find_another_way(error, ask, plan):
                        blame_own_media(error, ask.request)
                        raise
        except StepError:
            raise
        except ProxyError as error:
            self.failed(error)
            self._mark_exchange(ask)
            raise

    async def _make_room(self, engine: Engine, plan: Plan) -> None:
        facts = Facts(self._probes, self._link)
        room = await engine.make_room(facts, self._link.aside(), plan, self._trace.size, self._overrides.max_context)
        self._window.size = room.size or self._window.size
        self._cure = room.cure
        if room.has_grown:
            self._trace.grown_context = room.size

    async def _next_plan(self, ask: Ask) -> tuple[Engine, Plan]:
        setup = await self._preparation.setup(ask.request)
        if self._last is None or self._last[0] is not setup:  # otherwise a refusal may have told the window better
            self._window.size = setup.window
        plan = await self._preparation.plan(ask, self._refusals.remedies)
        is_first = self._last is None
        self._last = setup, plan
        if is_first and ask.request.given_back and not await self._window.has_room_to_spare(setup.engine, plan):
            self._preparation.shorten(ask.request)
            return await self._next_plan(ask)
        if ask.opening and not plan.profile.continues:
            raise StepError(502, "The engine cannot go on from the start of a reply.", "engine_failed")
        return setup.engine, plan

    def _mark_exchange(self, ask: Ask, stream: Stream | None = None) -> None:
        """Notes on the latest exchange with the engine what a replay needs to know of its attempt."""
        exchange = self._link.last_exchange
        if exchange is None:
            return
        exchange.step = ask.step
        exchange.profile = self._last[1].profile if self._last else None
        if stream:
            exchange.answers = True
            exchange.echoed_prompt = stream.prompt
            exchange.token_limit = stream.token_limit
            exchange.opened = stream.opened
            exchange.opened_unknown = not stream.opened_is_known
