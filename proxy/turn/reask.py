"""The second chance: when a reply is asked for again, with what words, and whether the new reply is better."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from proxy import jsonio
from proxy.core.events import Call, Json, Outcome, Reason, Rejected
from proxy.core.reply import Reply
from proxy.core.tools.toolset import Tool
from proxy.prompt.constraint import Constraint, narrowed
from proxy.prompt.own_words import Retort
from proxy.request.chat import ChatRequest
from proxy.turn.arguments import top_keys
from proxy.turn.choices import keeps_choices, misspelt
from proxy.turn.siblings import Siblings

_MAX_REASONS = 8
_LONG_CALL = 2000
_EXCERPT = 200
_FAILED = (Reason.UNREADABLE, Reason.UNKNOWN_TOOL, Reason.NOT_ALLOWED)


@dataclass(frozen=True)
class Complaint:
    """What is wrong with a reply. Without a constraint, the model may answer in words."""

    faulty: list[Outcome]
    reason: str
    constraint: Constraint | None

    def messages(self, reply: Reply) -> tuple[Json, ...]:
        content = "\n".join(filter(None, [reply.content, *(o.raw for o in reply.outcomes)]))
        return {"role": "assistant", "content": content or "…"}, {"role": "user", "content": self.reason}

    def retort(self, reply: Reply, *, opened: bool) -> Retort:
        """If the prompt has `opened` a block and the reply does not close it, we have or the engine has."""
        closed_elsewhere = opened and not reply.starts_in_reasoning
        return Retort(reply.raw, reply.reasoning if closed_elsewhere else None, self.reason)

    def allows_json(self, request: ChatRequest) -> bool:
        """Escaping a long text as JSON damages it, so only a promise that we have to keep is worth that."""
        strict = self.constraint is not None and any(tool.strict for tool in self.constraint.tools)
        return request.forced or strict or sum(len(outcome.raw) for outcome in self.faulty) < _LONG_CALL


def forced_constraint(request: ChatRequest) -> Constraint:
    return Constraint(tuple(request.tools.callable), or_more=request.parallel is not False)


def _is_faulty(outcome: Outcome) -> bool:
    """Whether it is a call to a tool that we know, so that the second attempt can be held to that tool."""
    if isinstance(outcome, Call):
        return outcome.problem is not None
    return outcome.reason is Reason.UNREADABLE and outcome.name is not None


def _has_failed(outcome: Outcome) -> bool:
    return isinstance(outcome, Rejected) and outcome.reason in _FAILED


def _written_keys(faulty: list[Outcome]) -> dict[str, set[str]]:
    """For each tool. None are known if one of its calls could not be read."""
    keys: defaultdict[str, list[set[str]]] = defaultdict(list)
    for outcome in faulty:
        keys[str(outcome.name)].append(top_keys(outcome) if isinstance(outcome, Call) else set())
    return {name: set().union(*each) if all(each) else set() for name, each in keys.items()}


def _reasons(failed: list[Outcome], reply: Reply) -> str:
    """Where a tool was called several times, each reason says which call it is about."""
    counts: Counter[str | None] = Counter()
    numbers = {}
    for outcome in reply.outcomes:
        counts[outcome.name] += 1
        numbers[id(outcome)] = counts[outcome.name]
    return " ".join(_why(o, numbers[id(o)] if o.name and counts[o.name] > 1 else None) for o in failed[:_MAX_REASONS])


def _why(outcome: Outcome, number: int | None) -> str:
    if isinstance(outcome, Call):
        which = f" {outcome.arguments[:_EXCERPT]}{'…' * (len(outcome.arguments) > _EXCERPT)}" if number else ""
        return f"The arguments{which} for {outcome.name} do not fit its schema: {outcome.problem}."
    which = f" number {number}" if number else ""
    return f"Your call{which}{f' to {outcome.name}' if outcome.name else ''} could not be used: {outcome.detail}."


def _suggestion(faulty: list[Outcome], tools: dict[str, Tool]) -> str:
    """We ask and do not repair: letter case can be the meaning, as in `mW` and `MW`."""
    texts = dict.fromkeys(choice.text for o in faulty for choice in misspelt(o, tools[str(o.name)].schema))
    listed = " and ".join(map(jsonio.text, list(texts)[:_MAX_REASONS]))
    return f" Did you mean {listed}?" if listed else ""


def complaint(request: ChatRequest, reply: Reply) -> Complaint | None:
    """What to ask again for, if the model has ended its turn in a call that failed, or without one that it owes."""
    tools = request.tools
    if reply.cut:
        return None
    sent = set(map(id, reply.sent_calls))
    last = [o for o in reply.trailing_outcomes if id(o) not in sent and not (isinstance(o, Rejected) and o.withheld)]
    reasons = _reasons([o for o in last if isinstance(o, Rejected) or o.problem], reply)
    if faulty := [outcome for outcome in last if _is_faulty(outcome) and outcome.name in tools.allowed]:
        faulty = faulty[:1] if request.parallel is False else faulty
        named = tuple(narrowed(tools.by_name[name], keys) for name, keys in _written_keys(faulty).items())
        again = "Write that call again, corrected." if len(faulty) == 1 else "Write those calls again, corrected."
        suggestion = _suggestion(faulty, tools.by_name)
        return Complaint(faulty, f"{reasons}{suggestion} {again}", Constraint(named, len(faulty)))
    names = ", ".join(tool.name for tool in tools.callable)
    if request.forced and not reply.calls:
        reason = f"{reasons} You must reply with a call to one of these tools: {names}."
        return Complaint(last, reason.strip(), forced_constraint(request))
    has_room = not reply.calls or request.parallel is not False
    garbled = any(isinstance(o, Rejected) and o.reason is Reason.UNREADABLE for o in last)
    if has_room and (garbled or any(map(_has_failed, last[-1:]))):
        stands = " Your other calls stand." if reply.calls else ""
        reason = f"{reasons}{stands} Call one of these tools, or answer in words: {names}."
        return Complaint(list(filter(_has_failed, last)), reason, None)
    return None


def mended(complaint: Complaint, first: Reply, second: Reply) -> list[Call] | None:
    """The turn's calls if the second reply puts the fault right, otherwise None."""
    if second.finish != "stop" or any(call.problem for call in second.calls):
        return None
    # A model that is not constrained may write its sound calls again too.
    sound = {(call.name, call.arguments) for call in first.calls if not call.problem}
    fresh = [call for call in second.calls if (call.name, call.arguments) not in sound]
    if complaint.constraint is None:
        answered = bool(second.calls or second.content) and not any(map(_has_failed, second.trailing_outcomes))
        return [*first.calls, *fresh] if answered else None
    if not any(map(_is_faulty, complaint.faulty)):
        return fresh or None
    return _in_their_places(complaint.faulty, first, fresh, complaint.constraint)


def _in_their_places(faulty: list[Outcome], first: Reply, fresh: list[Call], held: Constraint) -> list[Call] | None:
    """Each fresh call takes the place of a faulty one to the same tool. Calls that went out live stay first."""
    by_name: defaultdict[str | None, list[Call]] = defaultdict(list)
    for call in reversed(fresh):
        by_name[call.name].append(call)
    siblings: defaultdict[str | None, Siblings] = defaultdict(Siblings)
    for call in first.calls:
        if call.name in by_name and not call.problem:
            siblings[call.name].add(call)
    schemas = {tool.name: tool.schema for tool in held.tools}
    faulty_ids = set(map(id, faulty))
    sent_ids = set(map(id, first.sent_calls))
    calls = first.sent_calls
    for outcome in first.outcomes:
        if id(outcome) in faulty_ids:
            mending = siblings[outcome.name].first_mending(outcome, by_name[outcome.name])
            if mending is None or not keeps_choices(outcome, mending, schemas[mending.name]):
                return None
            calls.append(mending)
        elif isinstance(outcome, Call) and id(outcome) not in sent_ids:
            calls.append(outcome)
    return calls
