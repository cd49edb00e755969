"""What the client gets for one choice once nothing more is asked, and how that still falls short."""

from dataclasses import dataclass, field

from proxy.core.events import Call, Event, FaultKind, Finished, Text
from proxy.core.mending.faults import Fault, broken_strict_calls, faults_of
from proxy.core.reply import Reply
from proxy.errors import ProxyError
from proxy.request.chat import ChatRequest
from proxy.trace import Step
from proxy.turn.attempt import Attempt
from proxy.turn.follow_ups.forbidden import has_forbidden_call
from proxy.turn.policy import Policy
from proxy.turn.replies import Replies, has_demanded_call


@dataclass(frozen=True)
class Result:
    words: list[Event]
    """The content and the reasoning that have not gone out yet."""
    calls: list[Call]
    live_calls: int
    """How many of the calls have gone out already."""
    finished: Finished
    faults: list[Fault] = field(default_factory=list)
    has_withheld_words: bool = False
    """The words of an earlier reply were replaced."""
    error: ProxyError | None = None
    """A promise to the client that cannot be kept. It goes out in the place of the calls."""


def result_of(replies: Replies, policy: Policy, *, is_out_of_tokens: bool) -> Result:
    request = replies.request
    standing = replies.standing
    reply = standing.reply
    faults = _faults(replies, standing)
    lacks_its_call = request.forced and not has_demanded_call(standing)
    calls = [] if lacks_its_call else reply.calls
    lacks_room = is_out_of_tokens and (replies.format_problem or (lacks_its_call and not _has_answered(standing)))
    finish = "length" if lacks_room else reply.finish or "stop"
    error = broken_promise(request, reply, is_cut_off=bool(lacks_room) or _is_cut_off_before_words(standing))
    if policy.cut_off_is_error and not calls and any(fault.kind is FaultKind.CUT_OFF for fault in faults):
        message = "The reply was cut off inside a tool call. Raise the token limit, or write less in one call."
        error = error or ProxyError(400, message, "tool_call_cut_off")
    if error is None:
        standing.reader.finish_live_call()
    words, has_withheld_words = _words(replies, standing, finish)
    finished = Finished(finish_reason(finish, has_calls=bool(calls)), standing.stop or None)
    return Result(words, calls, len(reply.findings.live_calls), finished, faults, has_withheld_words, error)


def finish_reason(finish: str, *, has_calls: bool) -> str:
    return "tool_calls" if has_calls and finish == "stop" else finish


def broken_promise(request: ChatRequest, reply: Reply, *, is_cut_off: bool) -> ProxyError | None:
    """Returns the error that a client gets in the place of a reply that breaks `strict` or `tool_choice`."""
    for call in broken_strict_calls(reply):
        message = f"The call to the strict tool {call.name} does not fit its schema: {call.problem}."
        return ProxyError(502, message, "invalid_tool_call")
    if request.forced and not (reply.calls or is_cut_off or request.has_own_grammar):
        return ProxyError(502, "tool_choice demands a call, but the model gave none that can be used.", "no_tool_call")
    return None


def _has_answered(attempt: Attempt) -> bool:
    """Returns whether the client gets words from an attempt that had to call."""
    is_bound = attempt.profile.constrains and attempt.reply.finish == "length"
    return attempt.ask.step is Step.CONSTRAIN and bool(attempt.reply.content) and not is_bound


def _is_cut_off_before_words(attempt: Attempt) -> bool:
    return attempt.is_cut_off and not _has_answered(attempt)


def _faults(replies: Replies, standing: Attempt) -> list[Fault]:
    request = replies.request
    if replies.called_answer is not None:
        return [fault for fault in faults_of(standing.reply) if fault.is_withheld]
    may_stall = not (request.forced or request.has_own_grammar or request.continues)
    faults = [one for one in faults_of(standing.reply) if one.kind is not FaultKind.STALL or may_stall]
    if has_forbidden_call(standing):
        faults.append(Fault(FaultKind.FORBIDDEN_CALL, "the reply has a call although tool_choice is none"))
    if request.forced and request.has_own_grammar and not standing.reply.calls:
        faults.append(Fault(FaultKind.NO_CALL, "the client's own grammar decided the reply, and it has no call"))
    if replies.format_problem:
        faults.append(Fault(FaultKind.FORMAT, replies.format_problem))
    return faults


def _words(replies: Replies, standing: Attempt, finish: str) -> tuple[list[Event], bool]:
    """Returns the events that are left of the replies up to the standing one, and whether any words are left out."""
    request = replies.request
    is_one_answer = request.calls_or_answers_in_format and not standing.reply.calls
    only_the_last_speaks = request.forced or request.forbids_calls or is_one_answer
    # Without the call, a reply that had to call holds our start of it, or half of one.
    is_no_answer = request.forced and not has_demanded_call(standing)
    is_no_answer = is_no_answer and (standing.ask.step is not Step.CONSTRAIN or finish == "length")
    events: list[Event] = []
    has_spoken = has_withheld_words = False
    for attempt in replies.up_to(standing):
        reply = attempt.reply
        if attempt is not standing:
            reply.findings.discard(reply.outcomes)
        is_silenced = (
            (is_no_answer or replies.called_answer is not None) if attempt is standing else only_the_last_speaks
        )
        if is_silenced:
            has_withheld_words |= attempt.holds_words
            events += attempt.release_reasoning()
            continue
        rest = attempt.release()
        starts_a_reply = has_spoken and reply.content and not reply.our_start
        events += [Text("\n\n"), *rest] if starts_a_reply else rest
        has_spoken |= bool(reply.content)
    if replies.called_answer is not None:
        events += standing.admit([Text(replies.called_answer)])
    return events, has_withheld_words or replies.called_answer is not None
