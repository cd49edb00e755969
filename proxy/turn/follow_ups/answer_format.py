"""With tools and `response_format`, the engine can be given only the tools. An answer is made to fit here."""

from proxy.core.events import FaultKind, Rejected
from proxy.core.mending.names import as_call_to
from proxy.core.reply import Reply
from proxy.core.scan.cursor import Reading
from proxy.core.tools.schema import Schema
from proxy.core.tools.toolset import Tool
from proxy.errors import ProxyError, StepError
from proxy.profile import Profile
from proxy.prompt.ask import Ask, Hold
from proxy.trace import Cause, Step
from proxy.turn.attempt import Attempt
from proxy.turn.follow_ups.base import FollowUp, refused

_TOO_MANY_REQUESTS = 429


class FitTheFormat(FollowUp):
    """Has the engine write the answer again under the client's format, if a reply without a call does not fit it."""

    def ask(self, profile: Profile) -> Reading[Ask | None]:
        replies = self.replies
        if not self.request.calls_or_answers_in_format:
            return None
        standing = replies.standing
        if standing.reply.calls or standing.ask.answer_only:
            return None
        replies.called_answer = yield from self._called_answer(standing.reply)
        if replies.called_answer is not None or standing.reply.cut:
            return None
        replies.format_problem = yield from self._problem(standing)
        if replies.format_problem is None:
            return None
        reason = f"The check said: {replies.format_problem}."
        ask = Ask(self.request, cause=Cause.FORMAT, step=Step.CONSTRAIN, reason=reason, hold=Hold.EVERYTHING)
        return ask._replace(added_messages=standing.ask.added_messages, reasoning=standing.thought, answer_only=True)

    def accept(self, answer: Attempt) -> Reading[bool]:
        """Takes an answer that fits or was cut off. It always returns False, since nothing more is asked."""
        replies = self.replies
        if answer.reply.finish != "stop" or not (yield from self._problem(answer)):
            replies.attempts = [*replies.up_to(replies.standing), answer]
            replies.format_problem = None
        elif self.request.format_is_strict:
            raise ProxyError(502, "The answer does not fit the strict response_format.", "invalid_answer")
        else:
            refused(answer, "It does not fit the format either.")
        return False

    def is_fatal(self, error: ProxyError) -> bool:
        """Returns True for a passing error too, since an engine alone would have kept to the format or failed."""
        is_passing = error.status == _TOO_MANY_REQUESTS or error.status >= 500
        return not isinstance(error, StepError) and (is_passing or self.request.format_is_strict)

    def _called_answer(self, reply: Reply) -> Reading[str | None]:
        """Returns the arguments of a call that is named after the format, if they fit it."""
        unknown = [o for o in reply.outcomes if isinstance(o, Rejected) and o.reason is FaultKind.UNKNOWN_TOOL]
        named = [call for call in unknown if reply.rules.judge.is_answer(reply.findings.candidate_of(call))]
        if len(named) != 1:
            return None
        call = yield from as_call_to(reply, named[0], Tool("answer", self.request.answer_schema or {}))
        return call.arguments if call and not call.problem else None

    def _problem(self, attempt: Attempt) -> Reading[str | None]:
        attempt.close()  # its words are held, and now include any failed markup
        reply = attempt.reply
        return reply.rules.judge.check(reply.content, Schema(self.request.answer_schema))
