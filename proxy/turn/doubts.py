"""Asking a model whether it meant text that looks like a call. It may decline, and then its first reply stands."""

from collections.abc import Iterable
from dataclasses import replace

from proxy.core.events import Call, Outcome, Rejected
from proxy.core.mending.faults import faulty_calls
from proxy.core.mending.further_calls import confirmed
from proxy.prompt.plan import Ask
from proxy.trace import Cause, Step
from proxy.turn.attempt import Attempt
from proxy.turn.ladder import Ladder

_EXCERPT = 200
_QUESTION = (
    "Your reply has text that looks like a call{to}, but no call was made. If you meant to call, make the call now, "
    "in the format for tool calls. If it was only an example, answer: No."
)
_FURTHER_QUESTION = (
    "Your reply also has text that looks like a further call to {names}, but that call was not made. If you meant "
    "it, make it now, in the format for tool calls. If it was only an example, answer: No."
)


async def meant_calls(first: Attempt, doubts: list[Rejected], ladder: Ladder) -> Attempt | None:
    """Returns an attempt whose calls take the place of the doubtful text. Its words are not to be used."""
    names = _names(doubts)

    async def use(second: Attempt) -> Attempt | None:
        called = {outcome.name for outcome in (*second.reply.calls, *faulty_calls(second.reply))}
        # A model that is only asked about its text must not come up with another tool.
        return second if called and (not names or not called.isdisjoint(names)) else None

    question = _QUESTION.format(to=f" to {', '.join(names)}" if names else "")
    return await ladder.climb([_ask_about(first, doubts[0], question)], use)


async def meant_further_calls(first: Attempt, further: list[Call], ladder: Ladder) -> list[Call]:
    """Returns those of the further calls that the model makes when it is asked. It can add no other."""

    async def use(second: Attempt) -> list[Call] | None:
        return confirmed(further, second.reply.calls) or None

    question = _FURTHER_QUESTION.format(names=", ".join(_names(further)))
    return await ladder.climb([_ask_about(first, further[0], question)], use) or []


def _names(outcomes: Iterable[Outcome]) -> list[str]:
    return list(dict.fromkeys(outcome.name for outcome in outcomes if outcome.name))


def _ask_about(first: Attempt, text: Outcome, question: str) -> Ask:
    complaints = (*first.ask.complaints, first.complaint(question))
    ask = replace(first.ask, cause=Cause.DOUBT, reason=f"The text was: {text.raw[:_EXCERPT]}")
    return replace(ask, step=Step.COMPLAIN, complaints=complaints, reasoning=None, opening=None)
