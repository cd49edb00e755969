"""Ending a thought: the engine is stopped, the block is closed as the template would, and the model goes on.

We may end a thought, but the model decides what follows.
"""

from proxy.core.mending.stalls import is_silent
from proxy.core.scan.cursor import Reading
from proxy.errors import ProxyError, StepError
from proxy.profile import Profile
from proxy.prompt.ask import Ask
from proxy.prompt.prefill import Opening
from proxy.trace import Cause, Step
from proxy.turn.attempt import Attempt
from proxy.turn.follow_ups.base import FollowUp

_REASONS = {
    Cause.BUDGET: "It had thought for as many tokens as the budget allows.",
    Cause.TOKEN_LIMIT: "It was still thinking when the token limit came near.",
    Cause.LOOP: "Its reasoning had said nothing new for a long time.",
    Cause.ONLY_THOUGHT: "It had written nothing but reasoning.",
}


class EndTheThought(FollowUp):
    """Asks for the rest of a reply that was stopped in its thought, or that ended with it."""

    def plain_ask(self, profile: Profile) -> Ask | None:
        latest = self.replies.latest
        cause = latest.stopped_by or (Cause.ONLY_THOUGHT if _has_only_thought(latest) else None)
        if cause is None:
            return None
        return latest.ask._replace(
            cause=cause,
            step=Step.CONTINUE,
            reason=_REASONS[cause],
            opening=Opening(""),
            reasoning=latest.thought,
            reasoning_block=latest.thought_block,
        )

    def accept(self, answer: Attempt) -> Reading[bool]:
        self.replies.latest.record.thought_ended_by = answer.ask.cause
        return super().accept(answer)

    def is_fatal(self, error: ProxyError) -> bool:
        """Returns True if we stopped a reply that the client sees, since the engine alone would have gone on."""
        latest = self.replies.latest
        return bool(latest.stopped_by) and latest.has_sent and not isinstance(error, StepError)


def _has_only_thought(attempt: Attempt) -> bool:
    has_thought = attempt.reply.outbox.reasoning.size > 0 or attempt.profile.prompt_end.opener is not None
    goes_on_after_a_thought = attempt.ask.reasoning is not None
    return has_thought and not goes_on_after_a_thought and is_silent(attempt.reply) and bool(attempt.thought_block)
