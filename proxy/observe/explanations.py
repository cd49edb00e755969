"""Repairs and rejections in a user's words."""

from proxy.core.events import Reason
from proxy.trace import Trace

REPAIRS = {
    "comment": "A comment in the JSON was dropped.",
    "encoded_twice": "The arguments were JSON inside a string, and were decoded.",
    "extra_closer": "A closing brace too many was dropped.",
    "inner_quotes": "Quotes inside a string were not escaped.",
    "invalid_escape": "An escape that JSON does not have kept its backslash.",
    "invented_wrapper": "A wrapper that no dialect has, or a misspelt one, was taken off.",
    "missing_closer": "A closing bracket or tag was missing.",
    "missing_opener": "An opening tag or quote was missing.",
    "name": "The tool's name was written in another letter case, or twice.",
    "nested_arguments": "The arguments were nested under a second `arguments` key.",
    "python_literal": "A Python literal stood for JSON.",
    "raw_newline": "A string held a line break that was not escaped.",
    "sent_twice": "The engine sent the arguments twice.",
    "trailing_comma": "A trailing comma was dropped.",
    "type": "A value was given the type that the tool's schema asks for.",
    "unquoted_key": "A key had no quotes.",
}
REMEDIES = {
    "one_call_a_turn": "Several calls in one turn were split into turns of one.",
    "mistral_ids": "Call ids were given Mistral's form.",
    "leading_system_only": "A late system message was made a user's.",
    "alternating": "Messages were merged so that user and assistant take turns.",
    "tools_in_messages": "The tools were written into the messages.",
    "no_usage": "Token counts were not asked for.",
    "free_choice": "tool_choice was left out.",
    "loose_constraint": "The constraint was loosened to any arguments.",
    "no_constraint": "The constraint was left out.",
    "common_effort": "The reasoning effort was made the nearest of low and high.",
    "no_media": "Media in the history was left out.",
    "chat_route": "The engine's chat route was used, where its own parser may run.",
}
_REJECTIONS = {
    Reason.UNKNOWN_TOOL: "Not a call",
    Reason.NOT_ALLOWED: "Not a call",
    Reason.UNREADABLE: "Could not be read",
    Reason.COPIED: "Not a call",
    Reason.CUT_OFF: "Withheld",
    Reason.NOT_FIRST: "Withheld",
    Reason.INVENTED_RESULT: "Withheld",
    Reason.REPEATED: "Withheld",
    Reason.DRAFT: "Withheld",
    Reason.SCHEMA: "Broke its schema",
}


def explain(trace: Trace) -> list[str]:
    notes = [f"Repaired in {call.name}: {REPAIRS[repair]}" for call in trace.calls for repair in call.repairs]
    notes += [
        f"Sent although it breaks its schema: {call.name}: {call.problem}." for call in trace.calls if call.problem
    ]
    notes += dict.fromkeys(f"{_REJECTIONS[rejected.reason]}: {rejected.detail}." for rejected in trace.rejections)
    for mended in trace.reasks:
        notes.append("Asked again: " + ("the new reply was used." if mended else "no better reply came."))
    notes += [f"After a refusal: {REMEDIES[remedy]}" for remedy in trace.remedies]
    notes += trace.fallbacks + trace.warnings + trace.omissions + trace.notices
    return notes + ([f"Error {trace.error.status}: {trace.error.message}"] if trace.error else [])
