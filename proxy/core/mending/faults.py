"""The fault of one call: which of its arguments are sound, which are not, and where the sound text ends.

    <tool_call>{"name": "trip", "arguments": {"to": "Oslo", "days¦": "a few"}}</tool_call>

A model that goes on from ¦ has to write nothing again that was sound.
"""

import re
from dataclasses import dataclass

from proxy.core.engine_calls import DIALECT as PARSED_BY_ENGINE
from proxy.core.events import Call, Json, Outcome, Reason, Rejected
from proxy.core.mending.arguments import loads, value_at
from proxy.core.reply import Reply
from proxy.core.tools.toolset import Tool
from proxy.core.tools.validation import Kind, Path, Violation
from proxy.core.values.tree import Array, Candidate, Object, Place, Value

_LONGEST_LEAD = 200
_MAX_REASONS = 8


@dataclass(frozen=True)
class Cut:
    """The place from which a model can go on: the reply up to `offset`, and then `added`."""

    offset: int
    added: str = ""


@dataclass(frozen=True)
class Fault:
    """What is wrong with one call to a declared tool."""

    call: Outcome
    tool: Tool
    arguments: Json
    """The arguments as far as they could be read. Those that no violation names are sound."""
    violations: tuple[Violation, ...]
    cut: Cut | None
    """None if the model cannot go on from the reply's text, and must write the call again."""
    reason: str
    unread_at: int | None = None
    """If some of the call could not be read: how many of `arguments` stood before that part."""
    in_string: bool = False
    """The reading failed in a string, which a JSON grammar would end at its first unescaped quote."""

    @property
    def paths(self) -> set[Path]:
        return {violation.path for violation in self.violations}


def faulty_calls(reply: Reply) -> list[Outcome]:
    """Returns the calls to allowed tools that need mending.

    A call that breaks its schema would be sent wherever it stands. Unreadable markup with prose after it is an example.
    """
    if reply.finish != "stop":
        return []
    allowed = reply.rules.judge.tools.allowed
    sent = set(map(id, reply.found.live_calls))
    unreadable = {id(o) for o in failed_calls(reply) if o.reason is Reason.UNREADABLE and o.name in allowed}
    faulty = [
        outcome
        for outcome in reply.outcomes
        if id(outcome) in unreadable or (isinstance(outcome, Call) and outcome.problem and id(outcome) not in sent)
    ]
    return faulty[:1] if reply.rules.first_only else faulty


def failed_calls(reply: Reply) -> list[Rejected]:
    """Returns the failed markup in which the model has ended its turn, if one more call could be sent."""
    if reply.cut or (reply.rules.first_only and reply.calls):
        return []
    return [
        outcome for outcome in reply.found.trailing_outcomes if isinstance(outcome, Rejected) and outcome.is_failed_call
    ]


def misdirected_calls(reply: Reply) -> list[Rejected]:
    """Returns the failed calls that name neither a tool that may be called nor the client's answer format."""
    judge = reply.rules.judge
    return [
        call
        for call in failed_calls(reply)
        if call.name not in judge.tools.allowed and not judge.is_answer(reply.found.candidate_of(call))
    ]


def leaves_the_model_stuck(reply: Reply, failed: list[Rejected]) -> bool:
    """Returns whether one of these is unreadable or ends the reply. An invented tool before a sound call is neither."""
    return any(call is reply.outcomes[-1] or call.reason is Reason.UNREADABLE for call in failed)


def doubts(reply: Reply) -> list[Rejected]:
    """Returns the text that may have been meant as calls, if the model has ended its turn without any real one."""
    if reply.cut or reply.calls:
        return []
    return [
        outcome for outcome in reply.outcomes if isinstance(outcome, Rejected) and outcome.reason is Reason.IN_DOUBT
    ]


def schema_fault(reply: Reply, call: Call, violations: list[Violation]) -> Fault:
    """Returns the fault of a call that could be read, and breaks its schema at these places."""
    tool = reply.rules.judge.tools.by_name[call.name]
    arguments = loads(call.arguments)
    candidate = reply.found.candidate_of(call)
    text = text_around(reply, call)
    # Going on from a key would make the model write a value for it.
    may_go = any(may_be_left_out(violation, arguments) for violation in violations)
    cuts = [] if text is None or may_go else [_cut_for(one, candidate, text, tool) for one in violations]
    first = min(filter(None, cuts), key=lambda cut: cut.offset) if cuts and all(cuts) else None
    reasons = "; ".join(list(dict.fromkeys(violation.reason for violation in violations))[:_MAX_REASONS])
    reason = f"The arguments for {call.name} do not fit its schema: {reasons}."
    return Fault(call, tool, arguments, tuple(violations), first, reason)


def may_be_left_out(violation: Violation, arguments: Json) -> bool:
    """Returns whether a call is mended if it lacks this value: the schema forbids its key, or it is empty anyway."""
    is_keyed = bool(violation.path) and isinstance(violation.path[-1], str)
    return is_keyed and (violation.kind is Kind.UNWANTED or value_at(arguments, violation.path) in (None, "", [], {}))


def text_around(reply: Reply, outcome: Outcome) -> str | None:
    """Returns the reply's text, unless the engine sent the call apart from it, as a parsed call or as reasoning."""
    candidate = reply.found.candidate_of(outcome)
    text = reply.raw
    start = text[candidate.start : candidate.end][:_LONGEST_LEAD]
    return text if candidate.dialect != PARSED_BY_ENGINE and start and start in outcome.raw else None


def lead_of(place: Place, text: str) -> str | None:
    """Returns what stands before a key's name in its pair, such as `"` or `<parameter=`."""
    if not place.key:
        return None
    head = text[place.start : place.start + _LONGEST_LEAD + len(place.key)]
    # In `<parameter name="name">` the key is the second `name`.
    found = re.search(rf"(?:\A|(?<=[=\"'<>])){re.escape(place.key)}(?![\w-])", head)
    return head[: found.start()] if found else None


def after_key(place: Place, text: str) -> Cut | None:
    """Returns the cut after a key's name. A tokenizer joins the punctuation after it to the value's start."""
    lead = lead_of(place, text)
    return None if lead is None else Cut(place.start + len(lead) + len(place.key or ""))


def _cut_for(violation: Violation, candidate: Candidate, text: str, tool: Tool) -> Cut | None:
    """Returns the last cut on the way to a violation. Not every dialect tells where its nested values stand."""
    node: Value | None = candidate.arguments
    cut = None
    for step in violation.path:
        if isinstance(node, Object) and isinstance(step, str):
            place = next((place for place in node.places if place.key == step), None)
            if place is None:
                misnamed = _for_undeclared_key(node, step, text, tool) if node is candidate.arguments else None
                return misnamed or _new_key(node, step, text, tags=bool(candidate.tags)) or cut
            cut = after_key(place, text) or cut
            node = dict(node.pairs).get(step)
        elif isinstance(node, Array) and isinstance(step, int) and step < len(node.starts):
            cut = Cut(len(text[: node.starts[step]].rstrip())) if step else cut
            node = node.items[step]
        else:
            break
    return cut


def _for_undeclared_key(arguments: Object, key: str, text: str, tool: Tool) -> Cut | None:
    """Returns a cut with a missing key in the place of the first undeclared one.

    After `"type": "soup"`, a model that is asked for `dish_type` thinks that it must say something else.
    """
    place = next((place for place in arguments.places if place.key not in tool.schema.keys), None)
    lead = lead_of(place, text) if place else None
    return None if place is None or lead is None else Cut(place.start, lead + key)


def _new_key(node: Object, key: str, text: str, *, tags: bool) -> Cut | None:
    """Returns a cut after the object's last pair, with a missing key begun as that pair's key was."""
    last = node.places[-1] if node.places else None
    lead = lead_of(last, text) if last else None
    if last is None or last.end is None or lead is None:
        return None
    before = text[: last.start]
    space = before[len(before.rstrip()) :]
    is_whole = not tags or text[last.end - 1] == ">"
    is_compact = re.match(r"""["']?:\S""", text[last.start + len(lead) + len(last.key or "") : last.end])
    separator = space if tags else "," + (space or ("" if is_compact else " "))
    return Cut(last.end, separator + lead + key) if is_whole else None
