"""The replies of one choice that count like a first reply, and which of them the client gets."""

from dataclasses import dataclass, field

from proxy.core.events import Outcome
from proxy.core.mending.faults import broken_strict_calls, failed_calls
from proxy.core.reply import Reply
from proxy.core.rules import Live
from proxy.prompt.ask import Hold
from proxy.request.chat import ChatRequest
from proxy.turn.attempt import Attempt


@dataclass
class Replies:
    """Each attempt here goes on from the one before it, or answers what we said to that one."""

    request: ChatRequest
    live: Live = Live.NONE
    attempts: list[Attempt] = field(default_factory=list)
    called_answer: str | None = None
    """The arguments of a call that is named after the client's format, which are the answer."""
    format_problem: str | None = None
    """How the standing reply's words break the client's format."""

    @property
    def latest(self) -> Attempt:
        return self.attempts[-1]

    @property
    def standing(self) -> Attempt:
        """Returns the attempt whose calls the client would get now.

        That is the latest usable one. If there is none, it is the last that the client has begun to see.
        """
        if len(self.attempts) == 1:
            return self.latest
        usable = (attempt for attempt in reversed(self.attempts) if _is_usable(attempt))
        seen = (attempt for attempt in reversed(self.attempts) if attempt.ask.hold is not Hold.EVERYTHING)
        return next(usable, None) or next(seen, self.attempts[0])

    def up_to(self, last: Attempt) -> list[Attempt]:
        return self.attempts[: self.attempts.index(last) + 1]


def has_demanded_call(attempt: Attempt) -> bool:
    """Returns whether a reply has a call that we can send, and has not spoilt the start that we wrote for it."""
    reply = attempt.reply
    return bool(reply.calls) and not leaves_our_start_as_text(reply, [*reply.calls]) and not broken_strict_calls(reply)


def leaves_our_start_as_text(reply: Reply, calls: list[Outcome]) -> bool:
    starts = (reply.findings.candidate_of(call).start for call in calls)
    return bool(reply.our_start) and all(start > len(reply.our_start) for start in starts)


def _is_usable(attempt: Attempt) -> bool:
    reply = attempt.reply
    if attempt.ask.answer_only:  # it is here only if it was accepted
        return True
    if attempt.ask.request.forced:
        return has_demanded_call(attempt)
    if attempt.with_tools:
        seen = attempt.with_tools.reply
        return bool(seen.content.strip()) and not seen.outcomes
    if reply.finish != "stop" and attempt.ask.hold is Hold.EVERYTHING:  # it may lack some of the calls that it replaces
        return False
    if reply.calls:
        return not broken_strict_calls(reply)
    return bool(reply.content.strip()) and not failed_calls(reply)
