"""Ending a thought: the engine is stopped, the block is closed as the template would, and the model goes on.

We may end a thought, but the model decides what follows.
"""

from dataclasses import replace

from proxy.core.mending.stalls import is_silent
from proxy.prompt.own_words import Opening
from proxy.trace import Cause, Step
from proxy.turn.attempt import Attempt, Held
from proxy.turn.attempts import Emit, Listener
from proxy.turn.ladder import Ladder

_REASONS = {
    Cause.BUDGET: "It had thought for as many tokens as the budget allows.",
    Cause.TOKEN_LIMIT: "It was still thinking when the token limit came near.",
    Cause.LOOP: "Its reasoning repeated one passage again and again.",
    Cause.ONLY_THOUGHT: "It had written nothing but reasoning.",
}


async def after_the_thought(
    first: Attempt, ladder: Ladder, emit: Emit, held: Held, listener: Listener | None = None
) -> Attempt | None:
    """Returns the rest of a reply that was stopped in its thought, or that ended with it. It streams like a first."""
    stopped_by = first.record.thought_ended_by
    has_only_thought = ladder.reask and first.thought_block and first.has_thought and is_silent(first.reply)
    cause = stopped_by or (Cause.ONLY_THOUGHT if has_only_thought else None)
    if cause is None:
        return None
    await emit(first.close())
    ask = replace(first.ask, cause=cause, step=Step.CONTINUE, reason=_REASONS[cause], opening=Opening(""))
    ask = replace(ask, reasoning=first.reply.reasoning, reasoning_block=first.thought_block)
    # The engine alone would have gone on, so its error now is the turn's.
    second = await ladder.try_once(ask, emit, held, listener, is_owed=bool(stopped_by))
    if second:
        first.record.thought_ended_by = cause
    if second and stopped_by:
        ladder.refund()
    elif stopped_by:
        first.reply.finish = "length"
    return second
