"""Telling what was changed in a turn, and what is still wrong: to the client in the field `toolmend`, and the log."""

from collections.abc import Iterable

from proxy.core.events import Call, Hint, Json, Reason, Rejected, rejection
from proxy.core.mending.shortfalls import Shortfall
from proxy.trace import Trace
from proxy.turn.result import Result

HINTS = {
    Hint.LONE_CLOSER: (
        "A reasoning block was closed but never opened. If the prompt opens it, set --reasoning-open yes."
    ),
    Hint.UNREAD_MARKUP: "Call markup was seen but not understood. --record or --inspect shows it.",
}
_LEFT_AS_CONTENT = "The reply ends in a call that failed, so its markup was sent as content."
_WARNINGS = {
    "unreadable": _LEFT_AS_CONTENT,
    "unknown_tool": _LEFT_AS_CONTENT,
    "in_doubt": "The reply has text that looks like a call, but has no call markup. That was sent only as content.",
    "forbidden_call": "tool_choice is none, but the model wrote a call. It was sent as text.",
    "no_call": "tool_choice demands a call, but the client's own grammar decided the reply, and it has none.",
    "format": "The answer does not fit response_format, and the engine gave no better one.",
}
_MOST_FAULTS = 8
_LONGEST_REASON = 200


def warning_for(fault: Shortfall) -> str | None:
    """Returns the log's warning for a fault that remains. A call that breaks its schema has a note of its own."""
    if fault.kind == "stall":
        return f"The model ended its turn too early: {fault.reason}."
    return _WARNINGS.get(fault.kind)


def note_result(result: Result, trace: Trace) -> None:
    for fault in result.faults:
        outcome = fault.outcome
        trace.stalls += fault.kind == "stall"
        if isinstance(outcome, Rejected) and fault.kind == "in_doubt":
            trace.rejections.append(outcome)
        elif isinstance(outcome, Rejected):
            trace.lost.append(outcome.name)
        elif outcome:
            trace.lost.append(outcome.name)
            trace.rejections += [rejection(outcome, Reason.SCHEMA, fault.reason)] if result.error else []
        if warning := warning_for(fault):
            trace.warn(warning)
    trace.lost += [markup.name for markup in result.withheld if markup.reason is Reason.CUT_OFF]
    if result.has_withheld_words:
        trace.fall_back("Words of the model that the request leaves no room for were withheld.")


def report_on(results: list[Result], trace: Trace) -> Json:
    """Returns the value of the field `toolmend`. It is empty if nothing was changed, and no fault is known."""
    withheld = [str(markup.reason) for result in results for markup in result.withheld]
    withheld += ["words" for result in results if result.has_withheld_words]
    faults = [
        _fault(fault, result) | ({"choice": index} if len(results) > 1 else {})
        for index, result in enumerate(results)
        for fault in [one for one in result.faults if one.kind != "in_doubt"][:_MOST_FAULTS]
    ]
    report = {
        "repairs": _distinct(repair for call in trace.calls for repair in call.repairs),
        "attempts": [str(attempt.cause) for attempt in trace.second_attempts],
        "ended_thoughts": _distinct(trace.ended_thoughts),
        "faults": faults,
        "withheld": _distinct(withheld),
        "left_out": trace.left_out,
        "context": trace.grown_context,
    }
    return {key: value for key, value in report.items() if value}


def _distinct(words: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(map(str, words)))


def _fault(fault: Shortfall, result: Result) -> Json:
    entry: Json = {"kind": fault.kind, "reason": fault.reason[:_LONGEST_REASON]}
    if isinstance(fault.outcome, Call):
        entry["call"] = next((at for at, call in enumerate(result.calls) if call is fault.outcome), None)
    return entry
