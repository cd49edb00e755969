"""From the core's reading of a reply to the library's own types."""

import json
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from typing import Any, cast

from proxy.core import events as core
from proxy.core.mending.faults import Fault as CoreFault
from proxy.core.mending.faults import faults_of
from proxy.core.mending.sound_points import damaged_key
from proxy.core.reply import Reply
from proxy.core.tools.validation import unchecked_part, violations_in
from toolmend._types import Call, Fault, Message

_HINTS = {
    core.FaultKind.LONE_CLOSER: "A think block ends but never began. If the prompt opens it, pass reasoning_open=True.",
    core.FaultKind.UNREAD_MARKUP: "Call markup was seen but not understood, so it stays in the content.",
}


def message_of(reply: Reply, notes_on_tools: tuple[str, ...]) -> Message:
    found = [fault for fault in faults_of(reply) if not fault.is_withheld and fault.kind not in _HINTS]
    indexes = {id(call): at for at, call in enumerate(reply.calls)}
    return Message(
        content=reply.content,
        reasoning=reply.reasoning,
        calls=tuple(map(_call, reply.calls)),
        faults=tuple(fault for one in found for fault in _faults(reply, one, indexes)),
        notes=tuple(dict.fromkeys((*notes_on_tools, *_notes(reply, found)))),
    )


def _integer(digits: str) -> int | Decimal:
    try:
        return int(digits)
    except ValueError:  # Python refuses to read an int of thousands of digits
        return Decimal(digits)


_DECODER = json.JSONDecoder(parse_int=_integer)


def _call(call: core.Call) -> Call:
    return Call(call.name, _DECODER.decode(call.arguments), call.arguments, tuple(map(str, call.repairs)))


def _faults(reply: Reply, found: CoreFault, indexes: dict[int, int]) -> list[Fault]:
    """Returns a fault for each place at which a call breaks its schema, or else one for the whole call."""
    outcome = found.outcome
    kind = cast(Any, found.kind.value)
    if outcome is None:
        return [Fault(kind, found.reason)]
    name = outcome.name or reply.findings.candidate_of(outcome).name
    fault = Fault(kind, found.reason, indexes.get(id(outcome)), name, (), outcome.raw)
    if isinstance(outcome, core.Call):
        violations = violations_in(outcome.arguments, reply.rules.judge.tools.by_name[outcome.name].schema.text)
        return [replace(fault, reason=one.reason, path=one.path) for one in violations] or [fault]
    key = damaged_key(reply, outcome) if found.kind is core.FaultKind.UNREADABLE else None
    return [fault if key is None else replace(fault, path=(key,))]


def _notes(reply: Reply, found: list[CoreFault]) -> Iterator[str]:
    with_a_fault = {id(fault.outcome) for fault in found}
    for outcome in reply.outcomes:
        if id(outcome) in with_a_fault:
            continue
        if isinstance(outcome, core.Rejected):
            fate = "was left out" if outcome.withheld else "stays in the content"
            yield f"Some markup gave no call and {fate}: {outcome.detail}."
        elif note := unchecked_part(reply.rules.judge.tools.by_name[outcome.name]):
            yield note
    hints = reply.findings.hints
    yield from (note for hint, note in _HINTS.items() if hint in hints)
