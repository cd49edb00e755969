"""What must hold when a choice ends, and what its operator is told of a reply that is sent as it is."""

from collections.abc import Iterable

from proxy.core.events import Call, Hint
from proxy.core.mending.shortfalls import Shortfall
from proxy.core.mending.stalls import is_silent
from proxy.core.reply import Reply
from proxy.errors import ProxyError
from proxy.request.chat import ChatRequest

_SILENT = "The model ended its turn with neither an answer nor a call."
_ANNOUNCED = "The model ended its turn where a call seemed to be due, and none came."
_LEFT_AS_CONTENT = "The reply ends in a call that failed, so its markup was sent as content."
_IN_DOUBT = "The reply has text that looks like a call, but has no call markup. That was sent only as content."
HINTS = {
    Hint.LONE_CLOSER: (
        "A reasoning block was closed but never opened. If the prompt opens it, set --reasoning-open yes."
    ),
    Hint.UNREAD_MARKUP: "Call markup was seen but not understood. --record or --inspect shows it.",
}


def warning_for(shortfall: Shortfall, reply: Reply) -> str | None:
    """Returns the warning for a shortfall that remains. A call that breaks its schema has a note of its own."""
    if shortfall.kind == "stall":
        return _SILENT if is_silent(reply) else _ANNOUNCED
    return {"in_doubt": _IN_DOUBT, "schema": None}.get(shortfall.kind, _LEFT_AS_CONTENT)


def broken_strict_call(request: ChatRequest, calls: Iterable[Call]) -> Call | None:
    """Returns the first call that breaks the schema of a strict tool."""
    strict = {name for name, tool in request.tools.by_name.items() if tool.strict}
    return next((call for call in calls if call.problem and call.name in strict), None)


def strict_call_error(call: Call) -> ProxyError:
    message = f"The call to the strict tool {call.name} does not fit its schema: {call.problem}."
    return ProxyError(502, message, "invalid_tool_call")


def no_call_error() -> ProxyError:
    return ProxyError(502, "tool_choice demands a call, but the model gave none that can be used.", "no_tool_call")


def finish_reason(finish: str, *, has_calls: bool) -> str:
    return "tool_calls" if has_calls and finish == "stop" else finish
