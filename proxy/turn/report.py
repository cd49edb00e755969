"""The response's field `toolmend`, which tells the client what was changed in a turn and what is still wrong."""

from collections.abc import Iterable

from proxy.core.events import Call, FaultKind, Json
from proxy.core.mending.faults import Fault
from proxy.trace import NoteKind, Trace
from proxy.turn.result import Result

_ONLY_SUSPECTED = (FaultKind.IN_DOUBT, FaultKind.LONE_CLOSER, FaultKind.UNREAD_MARKUP)
_LEFT_OUT = {NoteKind.TURNS_LEFT_OUT: "turns", NoteKind.PARTS_LEFT_OUT: "parts"}
_MOST_FAULTS = 8
_LONGEST_REASON = 200


def report_on(results: list[Result], trace: Trace) -> Json:
    """Returns the value of the field. It is empty if nothing was changed, and no fault is known."""
    withheld: list[str] = [fault.kind for fault in trace.faults if fault.is_withheld]
    withheld += ["words" for result in results if result.has_withheld_words]
    faults = [
        _entry(fault, result) | ({"choice": index} if len(results) > 1 else {})
        for index, result in enumerate(results)
        for fault in list(filter(_reaches_the_client, result.faults))[:_MOST_FAULTS]
    ]
    report = {
        "repairs": _distinct(repair for call in trace.calls for repair in call.repairs),
        "attempts": [str(attempt.cause) for attempt in trace.second_attempts],
        "ended_thoughts": _distinct(trace.ended_thoughts),
        "faults": faults,
        "withheld": _distinct(withheld),
        "left_out": _distinct(_LEFT_OUT[note.kind] for note in trace.notes if note.kind in _LEFT_OUT),
        "context": trace.grown_context,
    }
    return {key: value for key, value in report.items() if value}


def _reaches_the_client(fault: Fault) -> bool:
    return not fault.is_withheld and fault.kind not in _ONLY_SUSPECTED


def _distinct(words: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(map(str, words)))


def _entry(fault: Fault, result: Result) -> Json:
    entry: Json = {"kind": str(fault.kind), "reason": fault.reason[:_LONGEST_REASON]}
    if isinstance(fault.outcome, Call):
        entry["call"] = next((at for at, call in enumerate(result.calls) if call is fault.outcome), None)
    return entry
