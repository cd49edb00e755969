"""Asking again about markup that names no tool that may be called.

A misspelt name is mended if the arguments show the tool, and the model then picks that tool by itself. Nothing is
forced here, and a call to an invented tool never becomes a call to a real one: the model may only answer in words.
"""

from dataclasses import replace
from functools import partial

from proxy.core.events import Call, Reason, Rejected
from proxy.core.mending.faults import failed_calls, leaves_the_model_stuck, misdirected_calls
from proxy.core.mending.names import Misnamed, misnamed
from proxy.prompt.constraint import MAX_CALLS
from proxy.prompt.plan import Ask
from proxy.trace import Cause, Step
from proxy.turn.attempt import Attempt
from proxy.turn.attempts import new_outcomes
from proxy.turn.forced import under_constraint
from proxy.turn.ladder import Ladder


class FailedCalls:
    """The failed markup at the end of one attempt's reply, apart from unreadable calls to an allowed tool."""

    def __init__(self, first: Attempt, ladder: Ladder) -> None:
        self._first = first
        self._reply = first.reply
        self._ladder = ladder
        self._request = ladder.request
        self._misnamed: list[Misnamed] = []

    async def ask_again(self) -> Attempt | None:
        """Mends what names it can. Returns a second attempt if its words and calls take the place of the rest."""
        if not self._ladder.reask or self._reply.cut:
            return None
        for call in self._failed[:MAX_CALLS]:
            if found := await self._ladder.checker.run(misnamed(self._reply, call)):
                self._misnamed.append(found)
        for found in self._misnamed:
            await self._continue_before_the_name(found)
        if self._request.forced and not self._reply.calls and len(self._failed) == len(failed_calls(self._reply)):
            return await self._demand_a_call()
        return await self._complain()

    @property
    def _failed(self) -> list[Rejected]:
        return misdirected_calls(self._reply)

    async def _continue_before_the_name(self, found: Misnamed) -> None:
        """Lets the model go on from before a misspelt name.

        It has to write some name then, so the name must be spelt like a tool's.
        """
        first = self._first
        if not found.spelt_alike or not found.cut or first.ask.constraint or not self._is_open(found):
            return
        opening = first.opening(found.cut.offset)
        reasoning = first.finished_reasoning
        ask = replace(first.ask, cause=Cause.UNKNOWN_TOOL, reason=_reasons([found.call]))
        ask = replace(ask, step=Step.CONTINUE, reasoning=reasoning, opening=opening)

        async def use(second: Attempt) -> bool | None:
            calls = [outcome for outcome in new_outcomes(second.reply)[:1] if isinstance(outcome, Call)]
            return self._rename(found, calls, second) or None

        if await self._ladder.climb([ask], use):
            self._ladder.refund()

    def _is_open(self, found: Misnamed) -> bool:
        return any(call is found.call for call in self._failed)

    def _rename(self, found: Misnamed, calls: list[Call], second: Attempt) -> bool:
        """Gives a call the name of the tool that the second attempt has picked for it. Its arguments stay."""
        picked = {call.name for call in calls} & found.meant.keys()
        if len(picked) != 1 or not self._is_open(found):
            return False
        (name,) = picked
        self._reply.found.put_in_place_of(found.call, found.meant[name])
        second.record.use(f"the name {name}")
        return True

    async def _demand_a_call(self) -> Attempt | None:
        failed = self._failed
        reason = f"{_reasons(failed)} You must reply with a call to one of these tools: {self._names}.".strip()
        complaints = (*self._first.ask.complaints, self._first.complaint(reason))
        ask = replace(
            under_constraint(self._request), step=Step.COMPLAIN, reason=_reasons(failed), complaints=complaints
        )

        async def use(second: Attempt) -> Attempt | None:
            calls = second.reply.calls
            if not calls or any(call.problem for call in calls):
                return None
            if not [found for found in self._misnamed if self._rename(found, calls, second)]:
                self._reply.found.discard(list(failed))
                return second
            return self._first

        second = await self._ladder.climb([ask], use)
        return None if second is self._first else second

    async def _complain(self) -> Attempt | None:
        failed = self._failed
        misspelt = [found for found in self._misnamed if self._is_open(found)]
        if not (misspelt or leaves_the_model_stuck(self._reply, failed)):
            return None
        may_call_any = any(call.reason is not Reason.UNKNOWN_TOOL for call in failed)
        meant = ", ".join(dict.fromkeys(name for found in misspelt for name in found.meant))
        if may_call_any or meant:
            advice = f"Call one of these tools, or answer in words: {self._names if may_call_any else meant}."
        else:
            advice = "Answer in words."
        stand = " Your other calls stand." if self._reply.calls else ""
        complaints = (*self._first.ask.complaints, self._first.complaint(f"{_reasons(failed)}{stand} {advice}"))
        ask = Ask(
            self._request, cause=Cause.UNKNOWN_TOOL, step=Step.COMPLAIN, reason=_reasons(failed), complaints=complaints
        )
        second = await self._ladder.climb([ask], partial(self._use, may_call_any=may_call_any))
        return None if second is self._first else second

    async def _use(self, second: Attempt, *, may_call_any: bool) -> Attempt | None:
        """Returns the second attempt if it is used whole, or the first if only names were taken."""
        reply = second.reply
        # A model that is not constrained may write its sound calls again too.
        sound = {(call.name, call.arguments) for call in self._reply.calls}
        fresh = [call for call in reply.calls if (call.name, call.arguments) not in sound]
        if [found for found in self._misnamed if self._rename(found, fresh, second)]:
            return self._first
        is_sound = reply.finish == "stop" and not failed_calls(reply) and not any(call.problem for call in fresh)
        if not is_sound or not (reply.calls or reply.content.strip()) or (fresh and not may_call_any):
            return None
        self._reply.found.discard(list(self._failed))
        return second

    @property
    def _names(self) -> str:
        return ", ".join(tool.name for tool in self._request.tools.callable)


def _reasons(failed: list[Rejected]) -> str:
    reasons = (
        f"Your call{f' to {call.name}' if call.name else ''} could not be used: {call.detail}." for call in failed
    )
    return " ".join(list(dict.fromkeys(reasons))[:MAX_CALLS])
