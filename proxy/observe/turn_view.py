"""One turn, finished or not, in the form that the inspector's page shows."""

import json
import re
from collections import Counter, deque
from collections.abc import Iterator

from proxy import jsonio
from proxy.core.events import Call, Json, Span
from proxy.core.reply import Reply
from proxy.errors import RefusalError
from proxy.fronts import FRONTS
from proxy.fronts.received import Part
from proxy.observe.explanations import why
from proxy.trace import AttemptRecord, Exchange, Mode, Trace

# From the weakest to the strongest, where spans overlap.
_KINDS = ("content", "reasoning", "markup", "rejected", "unsent", "call", "broken", "ours")
_ID = re.compile(rb'"(?:id|call_id)":"([a-z]+[_-][0-9a-f]{24})"')
_MOST_IDS = 100
_SHOWN_ELSEWHERE = ("messages", "tools", "prompt", "input_ids")


def view_of(trace: Trace) -> Json:
    body = b"".join(trace.sent or ())
    parts = FRONTS[trace.api].received(body).parts
    if (trace.status or 0) >= 400 and body and not any(part.kind == "error" for part in parts):
        parts = [Part("error", pieces=[body.decode(errors="replace")])]  # an engine's error, in a form of its own
    received = [part for part in parts if part.kind == "call"]
    observed = [call for one in trace.observations for call in one.answer.calls]
    calls = (observed or [event for event in trace.events if isinstance(event, Call)])[: len(received)]
    # A call that went out live may have been left unfinished.
    why_not = "it was not finished" if trace.mode is Mode.MEND else "it was not judged"
    problems = [call.problem for call in calls] + [why_not] * (len(received) - len(calls))
    problem_of = dict(zip(map(id, received), problems, strict=True))
    titles = _titles(trace.attempts)
    sent = set(map(id, calls))
    ids = [trace.response_id if trace.response_id.encode() in body else "", *(part.id for part in received)]
    ids += map(bytes.decode, _ID.findall(body))
    return {
        "status": trace.status,
        "ids": list(dict.fromkeys(filter(None, ids)))[:_MOST_IDS] if body else [],
        "received": [
            {"kind": p.kind, "label": p.label, "text": p.text, "choice": p.choice, "problem": problem_of.get(id(p))}
            for p in parts
        ],
        "attempts": [_attempt(one, title, sent) for one, title in zip(trace.attempts, titles, strict=True)],
        "prompts": [_prompt(one, title) for one, title in zip(trace.attempts, titles, strict=True)],
        "body": jsonio.text(trace.body) if trace.body is not None and not trace.messages else "",
        **request_view(trace),
    }


def request_view(trace: Trace) -> Json:
    """Returns the parts of the view that are known before the first attempt."""
    options = {"max_tokens": "not set", "response_format": "not set"} | trace.options if trace.options else {}
    return {
        "options": [{"name": name, "text": _indented(value)} for name, value in options.items()],
        "messages": list(map(_message, trace.messages, _answered(trace.messages))),
        "tools": [{"name": tool["function"]["name"], "text": _indented(tool["function"])} for tool in trace.tools],
    }


def _indented(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def _titles(attempts: list[AttemptRecord]) -> list[str]:
    """Returns what each attempt is called. The choices of `n` are not attempts, so each is counted for itself."""
    totals = Counter(attempt.choice for attempt in attempts)
    seen: Counter[int] = Counter()
    titles = []
    for attempt in attempts:
        seen[attempt.choice] += 1
        choice = f"choice {attempt.choice + 1}" if len(totals) > 1 else ""
        number = f"attempt {seen[attempt.choice]}" if totals[attempt.choice] > 1 else ""
        titles.append((", ".join(filter(None, (choice, number))) or "reply").capitalize())
    return titles


def _attempt(attempt: AttemptRecord, title: str, sent: set[int]) -> Json:
    assert attempt.details
    reply = attempt.details.reply
    return {
        "title": title,
        "why": why(attempt),
        "reason": attempt.details.reason,
        "additions": [{"name": name, "text": _indented(added)} for name, added in _additions(attempt.details.exchange)],
        "used": attempt.used,
        "refused_because": attempt.refused_because,
        "ending": _ending(attempt),
        "error": attempt.error and attempt.error.message,
        "parsed_reasoning": "".join(reply.parsed_reasoning) if reply else "",
        "stretches": _stretches(reply, sent) if reply else [],
        "parsed_calls": [{"name": call.name, "text": call.arguments} for call in (reply.parsed_calls if reply else ())],
    }


def _additions(exchange: Exchange | None) -> list[tuple[str, object]]:
    """Returns what was added to an attempt's request, and its fields apart from those that the page shows elsewhere."""
    if not (exchange and exchange.request):
        return []
    fields = {key: value for key, value in exchange.request.items() if key not in _SHOWN_ELSEWHERE}
    return [*exchange.additions, (f"The other fields that went to {exchange.path}", fields)]


def _ending(attempt: AttemptRecord) -> str:
    """Returns the engine's finish reason, or else our word for how the attempt stands."""
    if attempt.ended is None:
        return "writing" if attempt.profile else "waiting"
    if attempt.finish or attempt.profile:
        return attempt.finish or "broken"
    if isinstance(attempt.error, RefusalError):
        return "refused"
    return "timeout" if attempt.error and attempt.error.status == 504 else "failed"


def _stretches(reply: Reply, sent: set[int]) -> list[tuple[str, str]]:
    """Returns the whole raw reply as stretches of one kind each. A span inside another shows through it."""
    text = reply.raw
    edges = []
    for span in (*reply.findings.spans, Span("ours", 0, len(reply.our_start))):
        kind = span.kind
        if span.call:
            kind = "broken" if span.call.problem else "call" if id(span.call) in sent else "unsent"
        edges += [(span.start, 1, kind), (span.end, -1, kind)]
    depths = dict.fromkeys(_KINDS, 0) | {"content": 1}
    stretches = []
    start = 0
    for at, step, kind in (*sorted(edges), (len(text), 0, "content")):
        if at > start:
            stretches.append((next(k for k in reversed(_KINDS) if depths[k] > 0), text[start:at]))
            start = at
        depths[kind] += step
    return stretches


def _answered(messages: list[Json]) -> Iterator[Json | None]:
    """Yields for each message the call that it answers. Ids may repeat, and legacy results have none."""
    waiting: dict[str, deque[Json]] = {}
    for message in messages:
        own: dict[str, deque[Json]] = {}
        for call in message.get("tool_calls", ()):
            own.setdefault(call["id"], deque()).append(call)
        waiting |= own
        calls = waiting.get(message.get("tool_call_id") or "") if message["role"] == "tool" else None
        yield calls.popleft() if calls else None


def _named(name: str, call_id: str | None) -> str:
    return f"{name} ({call_id})" if call_id else name


def _message(message: Json, answered: Json | None) -> Json:
    content = message["content"]
    texts = [content] if isinstance(content, str) else [part.get("text", f"[{part['type']}]") for part in content]
    tool = answered["function"]["name"] if answered else message.get("name") or "an unknown call"
    return {
        "role": message["role"],
        "answers": message["role"] == "tool" and _named(str(tool), message.get("tool_call_id")),
        "reasoning": message.get("reasoning", ""),
        "text": "\n".join(map(str, filter(None, texts))),
        "calls": [
            {"name": _named(call["function"]["name"], call["id"]), "text": call["function"]["arguments"]}
            for call in message.get("tool_calls", ())
        ],
    }


def _prompt(attempt: AttemptRecord, title: str) -> Json:
    """Returns an attempt's prompt, or why it is not known."""
    exchange = attempt.details and attempt.details.exchange
    if exchange and (text := _prompt_in(exchange)):
        return {"title": title, "text": text}
    if attempt.profile:
        return {"title": title, "absent": "On this route toolmend does not see the prompt as text."}
    return {"title": title, "absent": "The engine has not accepted this request, so its prompt is not known."}


def _prompt_in(exchange: Exchange) -> str | None:
    """Returns the prompt as we sent it, or else as the engine echoed it. Token ids are not turned back into text."""
    sent = (exchange.request or {}).get("prompt")
    text = sent.get("prompt_string") if isinstance(sent, dict) else sent
    return text if isinstance(text, str) else exchange.echoed_prompt
