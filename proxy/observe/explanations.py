"""What happened in a turn, in a user's words, and whether that was trouble. It needs a detailed trace."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from proxy.core.engine_calls import PARSED_BY_THE_ENGINE
from proxy.core.events import Call, FaultKind, Folded, Rejected, Repair, fold
from proxy.trace import SCHEMA_ADDED, AttemptRecord, Cause, Exchange, Mode, NoteKind, Step, Trace, Verdict, Would

REPAIRS = {
    Repair.BARE_VALUE: "The message to the tool was plain text, and became the value of its only parameter.",
    Repair.CHOICE: "A value was spelt as its enum spells it. It differed in letter case or separators.",
    Repair.COMMENT: "A comment in the JSON was dropped.",
    Repair.ENCODED_TWICE: "The arguments were JSON inside a string, and were decoded.",
    Repair.ESCAPED_UNDERSCORE: "An underscore in a name or a key had a backslash before it, as in Markdown.",
    Repair.EXTRA_CLOSER: "A closing brace too many was dropped.",
    Repair.INNER_QUOTES: "Quotes inside a string were not escaped.",
    Repair.INVALID_ESCAPE: "An escape that JSON does not have kept its backslash.",
    Repair.INVENTED_WRAPPER: "A wrapper that no dialect has, or a misspelt one, was taken off.",
    Repair.KEY: "A key was spelt as the schema spells it. It differed in letter case or separators.",
    Repair.MISSING_CLOSER: "A closing bracket or tag was missing.",
    Repair.MISSING_OPENER: "An opening tag or quote was missing.",
    Repair.NAME: "The tool's name differed in letter case, or had quotes, spaces or a prefix such as `functions.`.",
    Repair.NESTED_ARGUMENTS: "The arguments were nested under a second `arguments` key.",
    Repair.OPTIONAL_NULL: "An optional argument was null, which its schema forbids, and was left out.",
    Repair.PYTHON_LITERAL: "A Python literal stood for JSON.",
    Repair.RAW_NEWLINE: "A string held a line break that was not escaped.",
    Repair.SENT_TWICE: "The engine sent the arguments twice.",
    Repair.TRAILING_COMMA: "A trailing comma was dropped.",
    Repair.TYPE: "A value was given the type that the tool's schema asks for.",
    Repair.UNQUOTED_KEY: "A key had no quotes.",
}
REMEDIES = {
    "one_call_a_turn": "Several calls in one turn were split into turns of one.",
    "mistral_ids": "Call ids were given Mistral's form.",
    "leading_system_only": "A late system message was made a user's.",
    "alternating": "Messages were merged so that user and assistant take turns.",
    "a_question": "The history had no user message, so one was added.",
    "tools_in_messages": "The tools were written into the messages.",
    "no_usage": "Token counts were not asked for.",
    "free_choice": "tool_choice was left out.",
    "loose_constraint": "The constraint was loosened to any arguments.",
    "no_constraint": "The constraint was left out.",
    "common_effort": "The reasoning effort was made the next nearest one.",
    "no_cache_key": "prompt_cache_key was left out.",
    "no_media": "Media in the history was left out.",
    "chat_route": "The engine's chat route was used, where its own parser may run.",
}
_REJECTIONS = {
    FaultKind.UNKNOWN_TOOL: "Not a call",
    FaultKind.NOT_ALLOWED: "Not a call",
    FaultKind.UNREADABLE: "Could not be read",
    FaultKind.COPIED: "Not a call",
    FaultKind.CUT_OFF: "Withheld",
    FaultKind.NOT_FIRST: "Withheld",
    FaultKind.INVENTED_RESULT: "Withheld",
    FaultKind.REPEATED: "Withheld",
    FaultKind.DRAFT: "Withheld",
    FaultKind.IN_DOUBT: "In doubt",
    FaultKind.SCHEMA: "Broke its schema",
}
_CAUSES = {
    Cause.FORCED_CALL: "A call was demanded",
    Cause.FAULTY_CALL: "A call could not be read, or broke a schema that it had to fit",
    Cause.UNKNOWN_TOOL: "A call named no tool that may be called",
    Cause.STALL: "The model had ended its turn too early",
    Cause.FORBIDDEN_CALL: "The reply was a call although tool_choice is none",
    Cause.FORMAT: "The answer did not fit response_format",
    Cause.BUDGET: "The thinking budget was used up",
    Cause.TOKEN_LIMIT: "The token limit came near",
    Cause.LOOP: "The reasoning went round in a loop",
    Cause.ONLY_THOUGHT: "The reply ended with its reasoning",
}
_STEPS = {
    Step.THINK: "the model first thought freely",
    Step.BEGIN: "toolmend wrote its start for the model",
    Step.COMPLAIN: "the model was told so",
    Step.CONSTRAIN: "the model was asked for it",
}
_GOING_ON = {
    Cause.FAULTY_CALL: "the model went on from the last sound point of its reply",
    Cause.UNKNOWN_TOOL: "the model went on from the last sound point of its reply",
    Cause.STALL: "the model went on from the end of its reply",
}
_AFTER_THE_THOUGHT = "toolmend closed the thought, and the model went on after it"
_VERDICTS = {
    Verdict.VALID: "Every call can be used.",
    Verdict.NO_CALL: "The reply is an answer in words.",
    Verdict.FALSE_CALL: "The reply calls a tool that tool_choice forbids.",
    Verdict.INVALID: "The client cannot use a call.",
    Verdict.IN_CONTENT: "A call was left in the text.",
    Verdict.MISSED: "The reply has neither a call nor the answer that was due.",
    Verdict.ERROR: "The engine refused the request, or failed.",
}
_WOULD = {
    Would.PASS: "toolmend would have sent no call either.",
    Would.MEND: "toolmend would have mended that at once.",
    Would.ASK_AGAIN: "toolmend would have asked the model again.",
    Would.UNKNOWN: "`toolmend compare` shows what toolmend would have made of the request.",
}
_MOST_NAMED = 5
_MOST_REJECTIONS = 50


class State(StrEnum):
    """How well something went, from the best to the worst. A turn has the state of its worst note."""

    OK = "ok"
    MENDED = "mended"
    FAILED = "failed"


@dataclass(frozen=True)
class Remark:
    """One sentence about a turn."""

    state: State
    text: str


def explain(trace: Trace) -> list[str]:
    return [note.text for note in remarks_on(trace)]


def why(attempt: AttemptRecord) -> str:
    """Returns why and how an attempt was made, or nothing if it is the client's own request."""
    if attempt.cause is Cause.REQUEST:
        return ""
    how = _STEPS.get(attempt.step) or _GOING_ON.get(attempt.cause, _AFTER_THE_THOUGHT)
    if attempt.step is Step.CONSTRAIN and attempt.is_second:
        how = "the model was asked to write it again"
    exchange = attempt.details and attempt.details.exchange
    has_schema = exchange and any(heading == SCHEMA_ADDED for heading, _ in exchange.additions)
    return f"{_CAUSES[attempt.cause]}, so {how}." + (
        " The engine was given a JSON Schema for it." if has_schema else ""
    )


def rescue(attempt: AttemptRecord, call: Call) -> str:
    """Returns how the engine's own parser had failed a call that the client got, if it had."""
    details = attempt.details
    if not (details and details.reply and details.exchange and engine_could_parse(details.exchange)):
        return ""
    if call.dialect not in (PARSED_BY_THE_ENGINE, "constrained"):
        return "The engine had left it in the content or the reasoning."
    lacks_an_id = any(
        parsed.name == call.name and not parsed.has_id for parsed in details.reply.parsed_calls[:_MOST_REJECTIONS]
    )
    return "The engine had given it no id." if lacks_an_id else ""


def engine_could_parse(exchange: Exchange) -> bool:
    """Returns whether a request let the engine look for calls itself, as the client's own would have."""
    request = exchange.request or {}
    return bool(request.get("tools")) and request.get("tool_choice") != "none"


def state_of(notes: list[Remark]) -> State:
    return max((note.state for note in notes), key=list(State).index, default=State.OK)


def remarks_on(trace: Trace) -> list[Remark]:
    if trace.mode is Mode.OBSERVE:
        return list(dict.fromkeys(_on_an_observed_turn(trace)))
    choices = fold(trace.events)
    content = "".join(text for choice in choices for text in choice.content)
    notes = [note for call in trace.calls for note in _on_call(call)]
    rescues = ((call, rescue(attempt, call)) for attempt in trace.attempts for call in attempt.calls)
    notes += [Remark(State.MENDED, f"Rescued the call to {call.name}: {how}") for call, how in rescues if how]
    notes += _on_rejections(trace.rejections, content)
    helped_choices = {attempt.choice for attempt in trace.second_attempts if attempt.used and not trace.error}
    for attempt in trace.second_attempts:
        has_helped = attempt.choice in helped_choices
        result = (
            f"Used: {', '.join(attempt.used)}." if attempt.used else attempt.refused_because or "No better reply came."
        )
        notes.append(Remark(State.MENDED if has_helped else State.FAILED, f"Asked again. {why(attempt)} {result}"))
    failures = (attempt.error for attempt in trace.attempts if attempt.error and not trace.error)
    facts = [f"A later attempt failed: {failure.message}" for failure in failures]
    for cause in trace.ended_thoughts:  # a budget is what the client has asked for
        state = State.OK if cause is Cause.BUDGET else State.MENDED
        notes.append(Remark(state, f"The thought was ended for the model. {_CAUSES[cause]}."))
    facts += [f"After a refusal: {REMEDIES[remedy]}" for remedy in trace.noted(NoteKind.REMEDY)]
    facts += trace.omissions + trace.noted(NoteKind.FALLBACK, NoteKind.NOTICE)
    notes += [Remark(State.OK, text) for text in facts]
    notes += [Remark(State.FAILED, text) for text in (*trace.warnings, *_on_the_end(trace, choices))]
    return list(dict.fromkeys(notes))


def _on_an_observed_turn(trace: Trace) -> Iterator[Remark]:
    if not trace.error:
        yield Remark(State.OK, "This turn was only observed, and passed unchanged.")
    for one in trace.observations:
        would = _WOULD[one.would] if one.is_trouble else ""
        text = f"Verdict: {one.verdict}. {_VERDICTS[one.verdict]} {would}".strip()
        yield Remark(State.FAILED if one.is_trouble else State.OK, text)
        faulty = (call for call in one.answer.calls[:_MOST_REJECTIONS] if call.problem)
        yield from (Remark(State.FAILED, f"The call to {call.name[:100]}: {call.problem}.") for call in faulty)
    yield from (Remark(State.FAILED, text) for text in (*trace.warnings, *_on_the_end(trace, [])))


def _on_call(call: Call) -> Iterator[Remark]:
    for repair in call.repairs:
        names = [f"`{name[:100]}`" for name in call.arguments_with(repair)]
        listed = ", ".join(names[:_MOST_NAMED]) + (" and more" if names[_MOST_NAMED:] else "")
        place = f"{listed} of {call.name}" if names else f"the call to {call.name}"
        yield Remark(State.MENDED, f"Repaired in {place}: {REPAIRS[repair]}")
    if call.problem:
        yield Remark(State.FAILED, f"Sent although it breaks its schema: {call.name}: {call.problem}.")


def _on_rejections(rejections: list[Rejected], content: str) -> Iterator[Remark]:
    """Yields a note for each distinct rejection.

    A call has failed if it was cut off, or if its markup has reached the client as text.
    """
    distinct = list({(rejected.reason, rejected.detail): rejected for rejected in rejections}.values())
    for rejected in distinct[:_MOST_REJECTIONS]:
        is_text = rejected.reason is not FaultKind.COPIED and not rejected.withheld and rejected.raw.strip() in content
        state = State.FAILED if is_text or rejected.reason is FaultKind.CUT_OFF else State.MENDED
        yield Remark(state, f"{_REJECTIONS[rejected.reason]}: {rejected.detail}.")
    if more := len(distinct[_MOST_REJECTIONS:]):
        yield Remark(State.FAILED, f"There were {more} more rejections.")


def _on_the_end(trace: Trace, choices: list[Folded]) -> Iterator[str]:
    if trace.error:
        start = "The request was refused with" if trace.error.status < 500 and not trace.has_reply else "Error"
        yield f"{start} {trace.error.status}: {trace.error.message}"
        return
    if trace.client_left:
        yield "The client left before the reply was complete. Its own timeout may be too short."
        return
    for choice in choices:
        if choice.finish == "length" and not choice.calls and "".join(choice.content).strip():
            yield "The answer was cut off at the token limit, so the client got only its start."
        if choice.calls or "".join(choice.content).strip() or trace.rejections or trace.count(FaultKind.STALL):
            continue
        if choice.reasoning and choice.finish == "length":
            yield "The reply was cut off in its reasoning. Raise the token limit, or let the model think less."
        elif choice.reasoning:
            yield "The reply has reasoning, but no answer and no call."
        else:
            yield "The reply is empty."
