"""One turn: run each choice, and deliver. It knows no API and no engine.

Text goes out as it comes. Calls go out last, once nothing can fail any more.
"""

from dataclasses import replace
from functools import partial

from proxy.core.events import ChoiceIndex, End, Event, Finished
from proxy.prompt.plan import Ask
from proxy.request.chat import ChatRequest
from proxy.trace import Trace
from proxy.turn.attempts import Attempts, Emit, ReplySource
from proxy.turn.choice import ChoiceRun
from proxy.turn.follow_ups.forbidden import forbids_calls
from proxy.turn.follow_ups.forced import under_constraint
from proxy.turn.ladder import Ladder
from proxy.turn.policy import Policy
from proxy.turn.thought_watch import thinking_budget


class Turn:
    """One request of a client, from its first attempt to its last event.

    The first `emit` comes when the engine has begun to answer, and may be empty. The last ends with End.
    """

    def __init__(self, request: ChatRequest, source: ReplySource, policy: Policy, trace: Trace, emit: Emit) -> None:
        self._request = request
        self._policy = policy
        self._trace = trace
        self._emit = partial(_emit_and_keep, trace, emit) if trace.detailed else emit
        self._attempts = Attempts(request, source, policy, trace)

    async def run(self) -> None:
        try:
            await self._run()
        finally:
            self._attempts.close()

    def reasoning_to_keep(self, choice: int) -> str:
        """Returns the reasoning that the client got for a choice, if the template would show it in the next turn."""
        return self._attempts.reasoning_sent(choice) if self._trace.profile.shows_reasoning else ""

    async def _run(self) -> None:
        request = self._request
        profile = await self._attempts.profile(request)
        if request.only_fills_cache:
            await self._fill_cache()
            return
        has_budget = thinking_budget(request, self._policy, profile.own_budget) is not None
        is_watched = request.calls_or_answers_in_format or forbids_calls(request) or has_budget
        at_once = request.n > 1 and profile.has_n and not is_watched
        firsts = await self._attempts.read(self._ask_for_all(), self._emit) if at_once else []
        choices = []
        for index in range(request.n):
            if index or firsts:
                await self._emit([ChoiceIndex(index)])
            ladder = Ladder(self._attempts, request, index, self._policy.reask)
            choice = ChoiceRun(ladder, self._policy, self._trace, self._emit)
            await (choice.go_on_from(firsts[index]) if firsts else choice.run())
            choices.append(choice)
        events: list[Event] = []
        for index, choice in enumerate(choices):
            events += [ChoiceIndex(index), *choice.last_events(self._trace.choice_extras.get(index, {}))]
        self._trace.calls = [call for choice in choices for call in choice.calls]
        await self._emit([*events, End(self._trace.usage, self._trace.extras, self._trace.durations)])

    async def _fill_cache(self) -> None:
        """Has the engine read the prompt, with a limit of one token.

        That is the least that all engines take; for Ollama, 0 is no limit.
        """
        await self._attempts.read(Ask(self._request, options={"max_tokens": 1}), discard)
        usage = (self._trace.usage or {}) | {"completion_tokens": 0}
        await self._emit([ChoiceIndex(0), Finished("length"), End(usage, self._trace.extras)])

    def _ask_for_all(self) -> Ask:
        request = self._request
        return replace(under_constraint(request) if request.forced else Ask(request), n=request.n)


async def discard(events: list[Event]) -> None:
    """Takes the events of a turn whose trace is all that is wanted."""


async def _emit_and_keep(trace: Trace, emit: Emit, events: list[Event]) -> None:
    trace.events += events
    await emit(events)
