"""The fault of one call: which of its arguments are sound, which are not, and where the sound text ends.

    <tool_call>{"name": "trip", "arguments": {"to": "Oslo", "days¦": "a few"}}</tool_call>

A model that goes on from ¦ has to write nothing again that was sound.
"""

import re
from dataclasses import dataclass, replace

from proxy.core.engine_calls import DIALECT as PARSED_BY_ENGINE
from proxy.core.events import Call, Json, Outcome, Reason, Rejected
from proxy.core.mending.arguments import loads, value_at
from proxy.core.mending.old_text import Unread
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
    """What is wrong with one call, and what a later call must keep of it."""

    call: Outcome
    tool: Tool | None
    """The tool that it is meant for. It is None if the call has lost its name."""
    arguments: Json
    """The arguments as far as they could be read. Those that no violation names are sound."""
    violations: tuple[Violation, ...]
    cut: Cut | None
    """None if the model cannot go on from the reply's text, and must write the call again."""
    reason: str
    unread: Unread | None = None
    """The call's markup, if some of it could not be read."""
    in_string: bool = False
    """The reading failed in a string, which a JSON grammar would end at its first unescaped quote."""

    @property
    def paths(self) -> set[Path]:
        return {violation.path for violation in self.violations}

    @property
    def is_misspelt(self) -> bool:
        return isinstance(self.call, Rejected) and self.call.reason is Reason.UNKNOWN_TOOL


def schema_fault(reply: Reply, call: Call, violations: list[Violation]) -> Fault:
    """Returns the fault of a call that could be read, and breaks its schema at these places."""
    tool = reply.rules.judge.tools.by_name[call.name]
    arguments = loads(call.arguments)
    candidate = reply.findings.candidate_of(call)
    text = text_around(reply, call)
    # Going on from a key would make the model write a value for it.
    may_go = any(_may_be_left_out(violation, arguments) for violation in violations)
    cuts = [] if text is None or may_go else [_cut_for(one, candidate, text, tool) for one in violations]
    first = min(filter(None, cuts), key=lambda cut: cut.offset) if cuts and all(cuts) else None
    reason = f"The arguments for {call.name} do not fit its schema: {_reasons(violations)}."
    return Fault(call, tool, arguments, tuple(violations), first, reason)


def with_older_faults(fault: Fault, violations: list[Violation]) -> Fault:
    """Returns the fault of a failed call, with the places at which its readable arguments break the schema."""
    older = [violation for violation in violations if violation.path and violation.path[0] in fault.arguments]
    if not older:
        return fault
    reason = f"{fault.reason} Its arguments also do not fit the schema: {_reasons(older)}."
    cut = fault.cut if fault.is_misspelt else None  # the model would go on after those arguments
    return replace(fault, violations=(*fault.violations, *older), cut=cut, reason=reason)


def _reasons(violations: list[Violation]) -> str:
    return "; ".join(list(dict.fromkeys(violation.reason for violation in violations))[:_MAX_REASONS])


def _may_be_left_out(violation: Violation, arguments: Json) -> bool:
    """Returns whether a call is mended if it lacks this value: the schema forbids its key, or it is empty anyway."""
    is_keyed = bool(violation.path) and isinstance(violation.path[-1], str)
    return is_keyed and (violation.kind is Kind.UNWANTED or value_at(arguments, violation.path) in (None, "", [], {}))


def text_around(reply: Reply, outcome: Outcome) -> str | None:
    """Returns the reply's text, unless the engine sent the call apart from it, as a parsed call or as reasoning."""
    candidate = reply.findings.candidate_of(outcome)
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
