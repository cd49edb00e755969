"""The one place that decides what is wrong with a reply. The proxy acts on this list, and the library reports it."""

from dataclasses import dataclass

from proxy.core.events import Call, FaultKind, Outcome, Rejected
from proxy.core.mending.doubts import doubts
from proxy.core.mending.stalls import end_of_announcement, is_silent
from proxy.core.reply import Reply

_LEFT_AS_CONTENT = "The reply ends in a call that failed, so its markup was sent as content."
_WARNINGS = {
    FaultKind.UNREADABLE: _LEFT_AS_CONTENT,
    FaultKind.UNKNOWN_TOOL: _LEFT_AS_CONTENT,
    FaultKind.IN_DOUBT: (
        "The reply has text that looks like a call, but has no call markup. That was sent only as content."
    ),
    FaultKind.LONE_CLOSER: (
        "A reasoning block was closed but never opened. If the prompt opens it, set --reasoning-open yes."
    ),
    FaultKind.UNREAD_MARKUP: "Call markup was seen but not understood. --record or --inspect shows it.",
    FaultKind.FORBIDDEN_CALL: "tool_choice is none, but the model wrote a call. It was sent as text.",
    FaultKind.NO_CALL: "tool_choice demands a call, but the client's own grammar decided the reply, and it has none.",
    FaultKind.FORMAT: "The answer does not fit response_format, and the engine gave no better one.",
}


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong with a reply. `outcome` is the call or the markup that is at fault, if one is."""

    kind: FaultKind
    reason: str = ""
    outcome: Outcome | None = None

    @property
    def is_withheld(self) -> bool:
        return isinstance(self.outcome, Rejected) and self.outcome.withheld

    @property
    def warning(self) -> str | None:
        """Returns the sentence for the log, if this kind has one. It holds no words of the reply."""
        if self.kind is FaultKind.STALL:
            return f"The model ended its turn too early: {self.reason}."
        return _WARNINGS.get(self.kind)


def faults_of(reply: Reply) -> list[Fault]:
    """Returns the faults of a reply that has ended, with those of its calls first and in their order."""
    failed = set(map(id, failed_calls(reply)))
    found = []
    for outcome in reply.outcomes:
        if isinstance(outcome, Call) and outcome.problem:
            found.append(Fault(FaultKind.SCHEMA, outcome.problem, outcome))
        elif isinstance(outcome, Rejected) and (outcome.withheld or id(outcome) in failed):
            kind = FaultKind.UNKNOWN_TOOL if outcome.reason is FaultKind.NOT_ALLOWED else outcome.reason
            found.append(Fault(kind, outcome.detail, outcome))
    found += [Fault(FaultKind.IN_DOUBT, doubt.detail, doubt) for doubt in doubts(reply)]
    if end_of_announcement(reply) is not None:
        found.append(Fault(FaultKind.STALL, "the reply ends where a call seems to be due"))
    elif is_silent(reply):
        found.append(Fault(FaultKind.STALL, "the reply has neither an answer nor a call"))
    return found + list(map(Fault, sorted(reply.findings.hints)))


def failed_calls(reply: Reply) -> list[Rejected]:
    """Returns the failed markup in which the model has ended its turn.

    With prose after it, such markup is an example. A call that is named after the client's format is the answer.
    """
    if reply.cut or (reply.rules.first_only and reply.calls):
        return []
    findings = reply.findings
    failed = (one for one in findings.trailing_outcomes if isinstance(one, Rejected) and one.is_failed_call)
    return [call for call in failed if not reply.rules.judge.is_answer(findings.candidate_of(call))]


def broken_strict_calls(reply: Reply) -> list[Call]:
    tools = reply.rules.judge.tools.by_name
    return [call for call in reply.calls if call.problem and call.name in tools and tools[call.name].strict]
