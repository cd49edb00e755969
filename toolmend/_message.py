"""From the core's reading of a reply to the library's own types."""

import json
from collections.abc import Iterator
from decimal import Decimal

from proxy.core import events as core
from proxy.core.mending.shortfalls import Shortfall, schema_shortfalls, shortfalls
from proxy.core.reply import Reply
from proxy.core.tools.validation import unchecked_part
from toolmend._types import Call, Fault, Message

_HINTS = {
    core.Hint.LONE_CLOSER: "A think block ends but never began. If the prompt opens it, pass reasoning_open=True.",
    core.Hint.UNREAD_MARKUP: "Call markup was seen but not understood, so it stays in the content.",
}


def message_of(reply: Reply, notes_on_tools: tuple[str, ...]) -> Message:
    found = shortfalls(reply)
    if reply.cut:  # the proxy has no tokens left to ask with, but a caller must not take such a call for sound
        found += [one for call in reply.calls if call.problem for one in schema_shortfalls(reply, call)]
    indexes = {id(call): at for at, call in enumerate(reply.calls)}
    return Message(
        content=reply.content,
        reasoning=reply.reasoning,
        calls=tuple(map(_call, reply.calls)),
        faults=tuple(_fault(reply, shortfall, indexes) for shortfall in found),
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


def _fault(reply: Reply, shortfall: Shortfall, indexes: dict[int, int]) -> Fault:
    outcome = shortfall.outcome
    if outcome is None:
        return Fault(shortfall.kind, shortfall.reason)
    name = outcome.name or reply.found.candidate_of(outcome).name
    return Fault(shortfall.kind, shortfall.reason, indexes.get(id(outcome)), name, shortfall.path, outcome.raw)


def _notes(reply: Reply, found: list[Shortfall]) -> Iterator[str]:
    with_a_fault = {id(shortfall.outcome) for shortfall in found}
    for outcome in reply.outcomes:
        if id(outcome) in with_a_fault:
            continue
        if isinstance(outcome, core.Rejected):
            fate = "was left out" if outcome.withheld else "stays in the content"
            yield f"Some markup gave no call and {fate}: {outcome.detail}."
        elif note := unchecked_part(reply.rules.judge.tools.by_name[outcome.name]):
            yield note
    hints = reply.found.hints
    yield from (note for hint, note in _HINTS.items() if hint in hints)
