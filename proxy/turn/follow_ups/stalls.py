"""Letting a model go on that has ended its turn before it did anything. The model decides whether a call follows."""

from collections.abc import Iterator
from dataclasses import replace

from proxy.core.mending.stalls import is_silent
from proxy.prompt.own_words import Complaint, Opening
from proxy.prompt.plan import Ask
from proxy.trace import Cause, Step
from proxy.turn.attempt import Attempt, Held
from proxy.turn.attempts import Emit, new_outcomes
from proxy.turn.ladder import Ladder

_AFTER_SILENCE = "Your reply was empty. Go on: call a tool if you need one, or answer in words."


async def after_silence(first: Attempt, ladder: Ladder, emit: Emit, held: Held) -> Attempt | None:
    """Returns a reply in the place of one that had nothing, or only reasoning. It streams like a first reply."""

    async def use(second: Attempt) -> Attempt | None:
        return None if is_silent(second.reply) else second

    return await ladder.climb(_steps_after_silence(first), use, emit, held)


def _steps_after_silence(first: Attempt) -> Iterator[Ask]:
    block = first.thought_block
    has_thought = first.ask.reasoning is not None or (block is not None and first.has_thought)
    reason = "It had written neither an answer nor a call."
    ask = replace(first.ask, cause=Cause.STALL, reason=reason, reasoning_block=block, reasoning=None, opening=None)
    if not has_thought:  # without the line break, the prompt would be the one that has just brought nothing
        yield replace(ask, step=Step.CONTINUE, opening=Opening("\n"))
    complaint = Complaint("", first.thought if has_thought else None, first.thought, _AFTER_SILENCE)
    yield replace(ask, step=Step.COMPLAIN, complaints=(complaint,))


def after_announcement(first: Attempt, end: int) -> Ask:
    """Returns the ask that lets the model go on from the end of its text.

    Nothing is added, since even a line break pushes a model to call. So it writes only what it could have alone.
    """
    ask = replace(
        first.ask, cause=Cause.STALL, step=Step.CONTINUE, reason="It had ended where a call seemed to be due."
    )
    options = ask.options | {"temperature": 0}
    return replace(ask, options=options, reasoning=first.finished_reasoning, opening=first.opening(end))


def words_after_the_call(first: Attempt, second: Attempt) -> str | None:
    """Returns the words that the model added when it went on. It is None unless a call came before any of them."""
    reply = second.reply
    outcomes = new_outcomes(reply)
    if not outcomes:
        return None
    words = reply.content.strip().removeprefix(first.reply.content.strip())
    before_the_call = reply.raw[len(reply.our_start) : reply.findings.candidate_of(outcomes[0]).start]
    return None if any(word in before_the_call for word in words.split()[:1]) else words
