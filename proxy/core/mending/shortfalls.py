"""All that a turn would ask the model again for, as one list, for callers that read a reply and have no model."""

from dataclasses import dataclass
from itertools import islice
from typing import Literal

from proxy.core.events import Call, Outcome, Reason, Rejected
from proxy.core.mending.faults import doubts, faulty_calls, leaves_the_model_stuck, misdirected_calls
from proxy.core.mending.further_calls import further_calls
from proxy.core.mending.names import misnamed
from proxy.core.mending.stalls import announced_call, is_silent
from proxy.core.mending.unreadable import unreadable_fault
from proxy.core.reply import Reply
from proxy.core.scan.cursor import run_to_end
from proxy.core.tools.validation import Path, violations_in

ShortfallKind = Literal["schema", "unreadable", "unknown_tool", "in_doubt", "stall"]

_MOST_EXAMINED = 32
"""Looking into a failed call may read the whole reply again, so only the first few are looked into."""


@dataclass(frozen=True)
class Shortfall:
    """One way in which a reply falls short. `path` leads to the faulty value, and is empty if no one value is."""

    kind: ShortfallKind
    reason: str
    outcome: Outcome | None = None
    path: Path = ()


def shortfalls(reply: Reply) -> list[Shortfall]:
    """Returns how a closed reply falls short."""
    if reply.is_only_calls and not any(call.problem for call in reply.calls):
        return []
    found = []
    for at, call in enumerate(faulty_calls(reply)):
        if isinstance(call, Call):
            found += schema_shortfalls(reply, call)
        else:
            paths = run_to_end(unreadable_fault(reply, call)).paths if at < _MOST_EXAMINED else set()
            found.append(Shortfall("unreadable", call.detail, call, next(iter(paths), ())))
    found += _in_names(reply)
    found += [Shortfall("in_doubt", doubt.detail, doubt) for doubt in doubts(reply)]
    detail = "it looks like a further call, but has no call markup"
    for call in run_to_end(further_calls(reply)):
        found.append(Shortfall("in_doubt", detail, call))
    if announced_call(reply):
        found.append(Shortfall("stall", "the reply ends where a call seems to be due"))
    elif is_silent(reply):
        found.append(Shortfall("stall", "the reply has neither an answer nor a call"))
    return found


def schema_shortfalls(reply: Reply, call: Call) -> list[Shortfall]:
    """Returns a shortfall for each place at which a call breaks its schema."""
    violations = violations_in(call.arguments, reply.rules.judge.tools.by_name[call.name].schema.text)
    found = [Shortfall("schema", violation.reason, call, violation.path) for violation in violations]
    return found or [Shortfall("schema", call.problem or "", call)]


def _in_names(reply: Reply) -> list[Shortfall]:
    failed = misdirected_calls(reply)
    misspelt = (run_to_end(misnamed(reply, call)) for call in islice(failed, _MOST_EXAMINED))
    if not (leaves_the_model_stuck(reply, failed) or any(misspelt)):
        return []
    return [Shortfall(_kind_of(call), call.detail, call) for call in failed]


def _kind_of(call: Rejected) -> ShortfallKind:
    return "unreadable" if call.reason is Reason.UNREADABLE else "unknown_tool"
