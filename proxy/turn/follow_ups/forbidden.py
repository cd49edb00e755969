"""A reply that is nothing but a call although `tool_choice` is `none`. It is asked for again, in words."""

from proxy.core.mending.faults import failed_calls
from proxy.profile import Profile
from proxy.prompt.ask import Ask, Hold
from proxy.trace import Cause, Step
from proxy.turn.attempt import Attempt
from proxy.turn.follow_ups.base import FollowUp, as_written, with_complaint

_COMPLAINT = "You cannot call a tool now. Answer in words."


class AskForWords(FollowUp):
    def plain_ask(self, profile: Profile) -> Ask | None:
        latest = self.replies.latest
        if not has_forbidden_call(latest) or (latest.with_tools and latest.with_tools.reply.content.strip()):
            return None
        messages = with_complaint(latest, as_written(latest), _COMPLAINT)
        return Ask(
            self.request, cause=Cause.FORBIDDEN_CALL, step=Step.COMPLAIN, added_messages=messages, hold=Hold.EVERYTHING
        )


def has_forbidden_call(attempt: Attempt) -> bool:
    seen = attempt.with_tools and attempt.with_tools.reply
    return bool(seen and (seen.calls or failed_calls(seen)))
