"""The form of every follow-up, and the one that asks for the first reply."""

from proxy.core.events import Json
from proxy.core.scan.cursor import Reading
from proxy.errors import ProxyError
from proxy.profile import Profile
from proxy.prompt.ask import Ask, Hold
from proxy.request.chat import ChatRequest
from proxy.turn.attempt import Attempt
from proxy.turn.policy import Policy
from proxy.turn.replies import Replies


class FollowUp:
    """One way to ask the model. An instance serves one ask and its answer.

    Most define `plain_ask`. One that must read or check something first defines `ask`, which may suspend.
    """

    def __init__(self, replies: Replies, policy: Policy) -> None:
        self.replies = replies
        self.request = replies.request
        self.policy = policy

    def ask(self, profile: Profile) -> Reading[Ask | None]:
        """Returns None if the replies so far do not call for this follow-up."""
        yield from ()
        return self.plain_ask(profile)

    def plain_ask(self, profile: Profile) -> Ask | None:
        raise NotImplementedError

    def accept(self, answer: Attempt) -> Reading[bool]:
        """Returns whether the answer is of use. By default it counts like a first reply."""
        yield from ()
        self.replies.attempts.append(answer)
        return True

    def is_fatal(self, error: ProxyError) -> bool:
        """Returns whether this error ends the turn. By default the replies so far stand."""
        return False


class FirstReply(FollowUp):
    def plain_ask(self, profile: Profile) -> Ask | None:
        return None if self.replies.attempts else first_ask(self.request, self.policy)

    def is_fatal(self, error: ProxyError) -> bool:
        return True


def first_ask(request: ChatRequest, policy: Policy) -> Ask:
    """Returns the client's own request as an ask. Its words wait only where a later reply may replace them."""
    if request.calls_or_answers_in_format:
        return Ask(request, hold=Hold.WORDS)
    return Ask(request, hold=Hold.CALL_MARKUP if request.forbids_calls and policy.reask else Hold.NOTHING)


def with_complaint(attempt: Attempt, said: str, complaint: str) -> tuple[Json, ...]:
    """Returns the attempt's added messages, followed by what the model said and by our answer as the user's."""
    reply = {"role": "assistant", "content": said or "…"}
    return *attempt.ask.added_messages, reply, {"role": "user", "content": complaint}


def as_written(attempt: Attempt) -> str:
    """Returns a reply's content with the markup of its calls, for a message that cannot hold them as calls."""
    reply = (attempt.with_tools or attempt.reader).reply
    markup = (reply.rules.judge.guard.restored(outcome.raw) for outcome in reply.outcomes)
    return "\n".join(filter(None, [reply.content, *markup]))


def refused(answer: Attempt, because: str) -> bool:
    """Notes why an answer is not taken, and returns False."""
    answer.record.refused_because = because
    return False
