"""One turn: ask for each choice until it has a result, and deliver. It knows no API and no engine.

Text goes out as it comes. Calls go out last, once nothing can fail any more.
"""

from dataclasses import replace
from functools import partial

from proxy.core.events import Call, ChoiceIndex, End, Event, FaultKind, Finished, rejection
from proxy.core.rules import Live
from proxy.errors import ProxyError
from proxy.prompt.ask import Ask
from proxy.request.chat import ChatRequest
from proxy.trace import Trace
from proxy.turn.attempt import Attempt
from proxy.turn.budget import thinking_budget
from proxy.turn.checks.checker import Checker
from proxy.turn.checks.pool import CheckPool
from proxy.turn.choice import Choice
from proxy.turn.follow_ups.forced import under_constraint
from proxy.turn.generations import Emit, Generations, ReplySource
from proxy.turn.policy import Policy
from proxy.turn.report import report_on
from proxy.turn.result import Result


async def discard(events: list[Event]) -> None:
    """Takes the events of a turn whose trace is all that is wanted."""


class Turn:
    """One request of a client, from its first attempt to its last event, which is End."""

    def __init__(
        self, request: ChatRequest, source: ReplySource, policy: Policy, pool: CheckPool, trace: Trace, live: Live
    ) -> None:
        self._request = request
        self._source = source
        self._policy = policy
        self._trace = trace
        self._live = trace.live = live
        self._emit: Emit = discard
        self._generations = Generations(source, policy, Checker(request, pool, trace.warn), trace, live)
        self._results: list[Result] = []

    async def run(self, emit: Emit = discard) -> None:
        """Runs the turn. The first `emit` comes when the engine has begun to answer, and may be empty."""
        self._emit = partial(_emit_and_keep, self._trace, emit) if self._trace.detailed else emit
        try:
            await (self._fill_cache() if self._request.only_fills_cache else self._run())
        finally:
            self._generations.close()

    async def _run(self) -> None:
        firsts = await self._first_replies_at_once()
        results = self._results
        for index in range(self._request.n):
            if index or firsts:
                await self._emit([ChoiceIndex(index)])
            results.append(await self._choose(index, firsts[index] if firsts else None))
        await self._deliver(results)

    async def _choose(self, index: int, first: Attempt | None) -> Result:
        """Asks the model until one choice has its result, and sends that choice's words."""
        choice = Choice(self._request, self._policy, index, live=self._live)
        run = self._generations.checker.run
        if first:
            await run(choice.receive(first))
        while isinstance(step := await run(choice.next(await self._source.profile())), Ask):
            answer = await self._generations.generate(step, self._emit)
            if isinstance(answer, ProxyError):
                choice.fail(answer)
            else:
                await run(choice.receive(answer[0]))
        self._note(step)
        if step.words:
            await self._emit(step.words)
        if step.error:
            raise step.error
        return step

    def _note(self, result: Result) -> None:
        trace = self._trace
        trace.faults += result.faults
        for fault in result.faults:
            is_never_sent = fault.kind is FaultKind.IN_DOUBT or (fault.kind is FaultKind.SCHEMA and result.error)
            if fault.outcome and is_never_sent:
                trace.rejections.append(rejection(fault.outcome, fault.kind, fault.reason))
        if result.has_withheld_words:
            trace.fall_back("Words of the model that the request leaves no room for were withheld.")

    async def _deliver(self, results: list[Result]) -> None:
        trace = self._trace
        tally = self._generations.tally
        events: list[Event] = []
        for index, result in enumerate(results):
            finished = replace(result.finished, extras=tally.choice_extras.get(index, {}))
            events += [ChoiceIndex(index), *result.calls[result.live_calls :], finished]
        trace.calls = [call for result in results for call in result.calls]
        trace.finish = results[-1].finished.reason
        await self._emit([*events, End(tally.usage, tally.extras, tally.durations, report_on(results, trace))])

    async def _first_replies_at_once(self) -> list[Attempt]:
        """Returns the first reply of every choice, if the engine can write them together and none has to wait."""
        request = self._request
        if request.n == 1:
            return []
        profile = await self._source.profile()
        has_budget = thinking_budget(request, self._policy, profile) is not None
        if not profile.has_n or has_budget or request.calls_or_answers_in_format or request.forbids_calls:
            return []
        ask = under_constraint(request) if request.forced else Ask(request)
        return await self._needed(ask._replace(n=request.n), self._emit)

    async def _fill_cache(self) -> None:
        """Has the engine read the prompt, with a limit of one token.

        That is the least that all engines take; for Ollama, 0 is no limit.
        """
        await self._needed(Ask(self._request, options={"max_tokens": 1}), discard)
        tally = self._generations.tally
        usage = (tally.usage or {}) | {"completion_tokens": 0}
        await self._emit([ChoiceIndex(0), Finished("length"), End(usage, tally.extras)])

    async def _needed(self, ask: Ask, emit: Emit) -> list[Attempt]:
        answer = await self._generations.generate(ask, emit)
        if isinstance(answer, ProxyError):
            raise answer
        return answer

    def reasoning_to_keep(self, choice: int) -> tuple[str, list[Call]] | None:
        """Returns the reasoning and the calls of a choice, if the template would show that reasoning later."""
        reasoning = self._generations.reasoning_to_keep(choice)
        return (reasoning, self._results[choice].calls) if reasoning else None


async def _emit_and_keep(trace: Trace, emit: Emit, events: list[Event]) -> None:
    trace.events += events
    await emit(events)
