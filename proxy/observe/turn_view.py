"""One finished turn, in the form that the inspector's page shows."""

from proxy import jsonio
from proxy.core.events import Call, Json
from proxy.observe.explanations import why
from proxy.observe.received import parts_of
from proxy.trace import AttemptRecord, Exchange, RawReply, Trace

# From the weakest to the strongest, where spans overlap.
_KINDS = ("content", "reasoning", "markup", "rejected", "unsent", "call", "broken", "ours")


def view_of(trace: Trace) -> Json:
    assert trace.sent
    parts = parts_of(trace.api, trace.sent.body)
    received = [part for part in parts if part.kind == "call"]
    calls = [event for event in trace.events if isinstance(event, Call)][: len(received)]
    # A call that went out live may have been left unfinished.
    problems = [call.problem for call in calls] + ["it was not finished"] * (len(received) - len(calls))
    problem_of = dict(zip(map(id, received), problems, strict=True))
    return {
        "status": trace.sent.status,
        "received": [
            {"kind": p.kind, "label": p.label, "text": p.text, "problem": problem_of.get(id(p))} for p in parts
        ],
        "attempts": [_attempt(one, one.reply, set(map(id, calls))) for one in trace.attempts if one.reply],
        "messages": list(map(_message, trace.messages)),
        "tools": [{"name": tool["function"]["name"], "text": jsonio.text(tool["function"])} for tool in trace.tools],
        "prompts": [prompt for exchange in trace.exchanges if (prompt := _prompt(exchange))],
        "body": jsonio.text(trace.body) if trace.body is not None and not trace.messages else "",
    }


def _attempt(attempt: AttemptRecord, reply: RawReply, sent: set[int]) -> Json:
    return {
        "why": why(attempt),
        "used": attempt.used,
        "finish": reply.finish,
        "parsed_reasoning": reply.parsed_reasoning,
        "stretches": _stretches(reply, sent),
        "parsed_calls": [{"name": name, "text": text} for name, text in reply.parsed_calls],
    }


def _stretches(reply: RawReply, sent: set[int]) -> list[tuple[str, str]]:
    """Returns the whole raw reply as stretches of one kind each. A span inside another shows through it."""
    edges = []
    for span in reply.spans:
        kind = span.kind
        if span.call:
            kind = "broken" if span.call.problem else "call" if id(span.call) in sent else "unsent"
        edges += [(span.start, 1, kind), (span.end, -1, kind)]
    depths = dict.fromkeys(_KINDS, 0) | {"content": 1}
    stretches = []
    start = 0
    for at, step, kind in (*sorted(edges), (len(reply.text), 0, "content")):
        if at > start:
            stretches.append((next(k for k in reversed(_KINDS) if depths[k] > 0), reply.text[start:at]))
            start = at
        depths[kind] += step
    return stretches


def _message(message: Json) -> Json:
    content = message["content"]
    texts = [content] if isinstance(content, str) else [part.get("text", f"[{part['type']}]") for part in content]
    functions = [call["function"] for call in message.get("tool_calls", ())]
    calls = [f"{function['name']} {function['arguments']}" for function in functions]
    return {"role": message["role"], "text": "\n".join(map(str, filter(None, texts + calls)))}


def _prompt(exchange: Exchange) -> str | None:
    """Returns an exchange's prompt, as we sent it or the engine echoed it. Token ids are not turned back into text."""
    prompt = exchange.echoed_prompt or (exchange.request or {}).get("prompt")
    text = prompt.get("prompt_string") if isinstance(prompt, dict) else prompt
    return text if exchange.answers and isinstance(text, str) else None
