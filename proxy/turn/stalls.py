"""Letting a model go on that has ended its turn before it did anything. The model decides whether a call follows."""

from collections.abc import Iterator
from dataclasses import replace

from proxy.core.mending.faults import Cut, faulty_calls
from proxy.core.mending.stalls import is_silent, reasoning_block_of
from proxy.prompt.own_words import Complaint, Opening
from proxy.prompt.plan import Ask
from proxy.trace import Cause, Step
from proxy.turn.attempt import Attempt, Held
from proxy.turn.attempts import Emit
from proxy.turn.ladder import Ladder

_AFTER_SILENCE = "Your reply was empty. Go on: call a tool if you need one, or answer in words."
_AFTER_ANNOUNCEMENT = "Your reply ended there. If you meant to call a tool, make the call now."


async def after_silence(first: Attempt, ladder: Ladder, emit: Emit, held: Held) -> Attempt | None:
    """Returns a reply in the place of one that had nothing, or only reasoning. It streams like a first reply."""

    async def use(second: Attempt) -> Attempt | None:
        return None if is_silent(second.reply) else second

    return await ladder.climb(_steps_after_silence(first), use, emit, held)


def _steps_after_silence(first: Attempt) -> Iterator[Ask]:
    profile = first.record.profile
    reply = first.reply
    block = (profile and profile.reasoning_block) or reasoning_block_of(reply)
    has_thought = block is not None and bool(reply.reasoning or (profile and profile.opened is not None))
    reasoning = reply.reasoning if has_thought else None
    ask = replace(
        first.ask, cause=Cause.STALL, reason="It had written neither an answer nor a call.", reasoning_block=block
    )
    # Without the line break, the prompt would be the one that has just brought nothing.
    yield replace(ask, step=Step.CONTINUE, reasoning=reasoning, opening=Opening("" if has_thought else "\n"))
    yield replace(ask, step=Step.COMPLAIN, complaints=(Complaint("", reasoning, reply.reasoning, _AFTER_SILENCE),))


async def announced_calls(first: Attempt, cut: Cut, ladder: Ladder) -> Attempt | None:
    """Returns an attempt with the call that the first announced. Only its calls may be used, and not its words."""

    async def use(second: Attempt) -> Attempt | None:
        return second if second.reply.calls or faulty_calls(second.reply) else None

    ask = replace(first.ask, cause=Cause.STALL, reason="Its reply ended where a call seemed to be due.")
    opening = first.opening(cut.offset, cut.added)
    steps = [replace(ask, step=Step.CONTINUE, reasoning=first.finished_reasoning, opening=opening)]
    complaints = (*ask.complaints, first.complaint(_AFTER_ANNOUNCEMENT))
    steps.append(replace(ask, step=Step.COMPLAIN, complaints=complaints, reasoning=None, opening=None))
    return await ladder.climb(steps, use)
