"""Asking a model whether it meant text that looks like a call. It may decline, and then its first reply stands."""

from dataclasses import replace

from proxy.core.events import Rejected
from proxy.core.mending.faults import faulty_calls
from proxy.trace import Cause, Step
from proxy.turn.attempt import Attempt
from proxy.turn.ladder import Ladder

_EXCERPT = 200
_QUESTION = (
    "Your reply has text that looks like a call{to}, but no call was made. If you meant to call, make the call now, "
    "in the format for tool calls. If it was only an example, answer: No."
)


async def meant_calls(first: Attempt, doubts: list[Rejected], ladder: Ladder) -> Attempt | None:
    """Returns an attempt whose calls take the place of the doubtful text. Its words are not to be used."""
    names = list(dict.fromkeys(doubt.name for doubt in doubts if doubt.name))
    complaint = first.complaint(_QUESTION.format(to=f" to {', '.join(names)}" if names else ""))
    complaints = (*first.ask.complaints, complaint)
    ask = replace(first.ask, cause=Cause.DOUBT, reason=f"The text was: {doubts[0].raw[:_EXCERPT]}")
    ask = replace(ask, step=Step.COMPLAIN, complaints=complaints, reasoning=None, opening=None)

    async def use(second: Attempt) -> Attempt | None:
        called = {outcome.name for outcome in (*second.reply.calls, *faulty_calls(second.reply))}
        # A model that is only asked about its text must not come up with another tool.
        return second if called and (not names or not called.isdisjoint(names)) else None

    return await ladder.climb([ask], use)
