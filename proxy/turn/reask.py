"""The second chance: when a reply is asked for again, with what words, and whether the new reply is better."""

from dataclasses import dataclass

from proxy.core.events import Call, Json, Outcome, Reason, Rejected
from proxy.core.reply import Reply
from proxy.prompt.constraint import Constraint
from proxy.request.chat import ChatRequest

_MAX_REASONS = 8


@dataclass(frozen=True)
class Complaint:
    """What is wrong with a reply. Without a constraint, the model may answer in words."""

    faulty: list[Outcome]
    reason: str
    constraint: Constraint | None

    def messages(self, reply: Reply) -> tuple[Json, ...]:
        content = "\n".join(filter(None, [reply.content, *(o.raw for o in reply.outcomes)]))
        return {"role": "assistant", "content": content or "…"}, {"role": "user", "content": self.reason}


def _is_faulty(outcome: Outcome) -> bool:
    if isinstance(outcome, Call):
        return outcome.problem is not None
    return outcome.reason is Reason.UNREADABLE and outcome.name is not None


def _why(outcome: Outcome) -> str:
    if isinstance(outcome, Call):
        return f"The arguments for {outcome.name} do not fit its schema: {outcome.problem}."
    return f"Your call{f' to {outcome.name}' if outcome.name else ''} could not be used: {outcome.detail}."


def complaint(request: ChatRequest, reply: Reply) -> Complaint | None:
    tools = request.tools
    if reply.cut or reply.sent_calls:
        return None
    last = reply.trailing_outcomes
    reasons = " ".join(map(_why, [o for o in last if isinstance(o, Rejected) or o.problem][:_MAX_REASONS]))
    if faulty := [outcome for outcome in last if _is_faulty(outcome) and outcome.name in tools.allowed]:
        faulty = faulty[:1] if request.parallel is False else faulty
        named = tuple(tools.by_name[name] for name in dict.fromkeys(str(outcome.name) for outcome in faulty))
        again = "Write that call again, corrected." if len(faulty) == 1 else "Write those calls again, corrected."
        return Complaint(faulty, f"{reasons} {again}", Constraint(named, len(faulty)))
    if reply.calls:
        return None
    names = ", ".join(tool.name for tool in tools.callable)
    if request.forced:
        reason = f"{reasons} You must reply with a call to one of these tools: {names}."
        return Complaint(last, reason.strip(), Constraint(tuple(tools.callable)))
    undeclared = all(isinstance(o, Rejected) and o.reason in (Reason.UNKNOWN_TOOL, Reason.NOT_ALLOWED) for o in last)
    is_whole_reply = not reply.content and all(outcome.raw for outcome in last)
    if last and undeclared and is_whole_reply:
        return Complaint(last, f"{reasons} Call one of these tools, or answer in words: {names}.", None)
    return None


def mended(complaint: Complaint, first: Reply, second: Reply) -> list[Call] | None:
    """The turn's calls if the second reply puts the fault right, otherwise None."""
    calls = second.calls
    if second.finish != "stop" or any(call.problem for call in calls):
        return None
    if complaint.constraint is None:
        failed = any(isinstance(o, Rejected) for o in second.trailing_outcomes)
        return calls if (calls or second.content) and not failed else None
    if not any(map(_is_faulty, complaint.faulty)):
        return calls or None
    # A model that is not constrained may write its sound calls again too.
    sound = {(call.name, call.arguments) for call in first.calls if not call.problem}
    fresh: dict[str | None, list[Call]] = {}
    for call in reversed(calls):
        if (call.name, call.arguments) not in sound:
            fresh.setdefault(call.name, []).append(call)
    faulty = set(map(id, complaint.faulty))
    result = []
    for outcome in first.outcomes:
        if id(outcome) in faulty:
            if not fresh.get(outcome.name):
                return None
            result.append(fresh[outcome.name].pop())
        elif isinstance(outcome, Call):
            result.append(outcome)
    return result
