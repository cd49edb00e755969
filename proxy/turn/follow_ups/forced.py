"""Getting the call that `tool_choice` demands: reasoning, then a call that we begin, and at last a schema.

The engine alone would hold such a call to its schema, so here a grammar may choose a value.
"""

from proxy.core.events import FaultKind
from proxy.core.mending.faults import broken_strict_calls, failed_calls
from proxy.core.rules import Live
from proxy.core.scan.cursor import Reading
from proxy.errors import ProxyError, StepError
from proxy.profile import Profile
from proxy.prompt.ask import Ask, Hold, Until
from proxy.prompt.constraint import MAX_CALLS, Constraint
from proxy.prompt.prefill import call_opening
from proxy.request.chat import ChatRequest
from proxy.trace import Cause, Step
from proxy.turn.attempt import Attempt
from proxy.turn.follow_ups.base import FollowUp, as_written, with_complaint
from proxy.turn.replies import has_demanded_call


def under_constraint(request: ChatRequest) -> Ask:
    """Returns the ask that holds the engine to a call that `tool_choice` allows."""
    tools = tuple(request.tools.callable)
    constraint = Constraint(tools, or_more=request.parallel is not False)
    return Ask(
        request, cause=Cause.FORCED_CALL, step=Step.CONSTRAIN, reasoning="", expected=tools, constraint=constraint
    )


class _Forcing(FollowUp):
    @property
    def until(self) -> Until:
        return Until.ONE_CALL if self.request.parallel is False else Until.WORDS

    def has_made(self, step: Step) -> bool:
        return any(attempt.ask.step is step for attempt in self.replies.attempts)

    @property
    def thought(self) -> str:
        return "".join(one.reply.reasoning for one in self.replies.attempts if one.ask.step is Step.THINK)

    @property
    def is_cut_off_in_the_thought(self) -> bool:
        thoughts = (attempt for attempt in self.replies.attempts if attempt.ask.step is Step.THINK)
        return any(attempt.is_cut_off and not attempt.reply.content for attempt in thoughts)

    def is_fatal(self, error: ProxyError) -> bool:
        return not any(map(has_demanded_call, self.replies.attempts))


class ThinkFirst(_Forcing):
    """Lets the model think in a request of its own, since a call is forced from the first token."""

    def plain_ask(self, profile: Profile) -> Ask | None:
        if self.replies.attempts or not profile.reasoning_block or not profile.constrains:
            return None
        closer = profile.reasoning_block[1]
        ask = Ask(self.request, cause=Cause.FORCED_CALL, step=Step.THINK, hold=Hold.WORDS, until=self.until)
        return ask._replace(options={"stop": [*self.request.stop_strings, closer]}, own_stop=closer)


class BeginTheCall(_Forcing):
    """Writes the start of a call for the model. Live mode leaves this out, since it could not take that back."""

    def plain_ask(self, profile: Profile) -> Ask | None:
        has_only_thought = all(one.ask.step is Step.THINK and not one.reply.calls for one in self.replies.attempts)
        is_live = self.replies.live == Live.ALL
        if not profile.call_start or is_live or not has_only_thought or self.is_cut_off_in_the_thought:
            return None
        ask = under_constraint(self.request)._replace(step=Step.BEGIN, reasoning=self.thought, constraint=None)
        opening = call_opening(profile.call_start, ask.expected)
        return ask._replace(opening=opening, hold=Hold.EVERYTHING, until=self.until)

    def accept(self, answer: Attempt) -> Reading[bool]:
        yield from answer.read_afresh()
        return (yield from super().accept(answer))

    def is_fatal(self, error: ProxyError) -> bool:
        return not isinstance(error, StepError)


class ConstrainTheCall(_Forcing):
    """Holds the engine to the tools' schemas, unless the model has written calls that all fit them."""

    def plain_ask(self, profile: Profile) -> Ask | None:
        attempts = self.replies.attempts
        if self.has_made(Step.CONSTRAIN) or any(map(_is_sound, attempts)):
            return None
        if self.is_cut_off_in_the_thought and not attempts[0].reply.calls:
            return None
        # Text that the limit cuts off under a schema is the start of the call, and no content.
        hold = Hold.WORDS if profile.constrains else Hold.NOTHING
        ask = under_constraint(self.request)._replace(reasoning=self.thought, hold=hold)
        if not any(one.ask.step is not Step.THINK or one.reply.outcomes for one in attempts):
            return ask
        reason = "The calls that it wrote freely did not all fit their schemas."
        has_a_call = any(map(has_demanded_call, attempts))
        return ask._replace(cause=Cause.FAULTY_CALL, reason=reason, hold=Hold.EVERYTHING if has_a_call else hold)

    def accept(self, answer: Attempt) -> Reading[bool]:
        findings = answer.reply.findings
        if findings.call_count == MAX_CALLS and not findings.live_calls:
            findings.drop_repeats()
        return super().accept(answer)


class DemandAgain(_Forcing):
    """Tells the model why its reply is of no use. That is needed where the engine does not keep to a schema."""

    def plain_ask(self, profile: Profile) -> Ask | None:
        latest = self.replies.latest
        reply = latest.reply
        if any(map(has_demanded_call, self.replies.attempts)) or reply.cut or reply.findings.live_calls:
            return None
        faults = [call.detail for call in failed_calls(reply)] + [call.problem for call in broken_strict_calls(reply)]
        reasons = " ".join(dict.fromkeys(f"Your call could not be used: {fault}." for fault in faults[:MAX_CALLS]))
        names = ", ".join(tool.name for tool in self.request.tools.callable)
        complaint = f"{reasons} You must reply with a call to one of these tools: {names}.".strip()
        ask = under_constraint(self.request)._replace(step=Step.COMPLAIN, reason=reasons, hold=Hold.EVERYTHING)
        return ask._replace(added_messages=with_complaint(latest, as_written(latest), complaint))

    def is_fatal(self, error: ProxyError) -> bool:
        return False


def _is_sound(attempt: Attempt) -> bool:
    reply = attempt.reply
    has_unreadable_call = any(call.reason is FaultKind.UNREADABLE for call in failed_calls(reply))
    return has_demanded_call(attempt) and not has_unreadable_call and not any(call.problem for call in reply.calls)
