"""What toolmend added to a request. It compares what the engine got with what the client sent, and knows no plan."""

import json
from collections import Counter
from collections.abc import Iterator

from proxy.core.events import Json
from proxy.trace import AttemptRecord, Exchange, Trace

_MOST_MESSAGES = 20
_START = 50
_PROMPTS = ("prompt", "input_ids", "tokens")


def additions(trace: Trace, attempt: AttemptRecord) -> list[tuple[str, str]]:
    """Returns each difference of one attempt's requests, under a heading for people."""
    exchanges = _exchanges_of(trace, attempt)
    requests = [exchange.request for exchange in exchanges if exchange.request]
    if not requests:
        return []
    sent = {key: value for request in requests for key, value in request.items()}
    clients = trace.options | {"tools": trace.tools} | (trace.body if trace.api == "chat" and trace.body else {})
    found = list(_in_messages(trace.messages, sent["messages"])) if "messages" in sent else []
    if added := _added_to_the_prompt(exchanges):
        found.append(("Text after the rendered prompt", added))
    own = {
        key: _without_the_tools(value, trace.tools)
        for key, value in sent.items()
        if key not in ("messages", *_PROMPTS) and value not in (clients.get(key), (trace.body or {}).get(key))
    }
    if own:
        found.append(("Fields that were set", json.dumps(own, ensure_ascii=False, indent=2)))
    given = [key for key, value in clients.items() if value and (trace.body or {}).get(key) is not None]
    if left_out := [key for key in given if key not in sent and key != "messages"]:
        found.append(("Fields that were not sent under their name", ", ".join(left_out)))
    return found


def _exchanges_of(trace: Trace, attempt: AttemptRecord) -> list[Exchange]:
    """Returns the requests of an attempt's last try. Earlier tries were refused, and probes are not the turn's."""
    assert attempt.details
    exchanges: list[Exchange] = []
    for exchange in trace.exchanges[attempt.details.first_exchange :]:
        if exchange.is_probe:
            continue
        was_refused = bool(exchanges) and (exchanges[-1].status or 0) >= 300
        exchanges = [exchange] if was_refused else [*exchanges, exchange]
        if exchange is attempt.details.exchange:
            return exchanges
    return exchanges if attempt.ended is None else []


def _without_the_tools(value: object, tools: list[Json]) -> object:
    if isinstance(value, dict) and value.get("tools") == tools:
        return value | {"tools": "(the client's tools)"}
    return value


def _texts_of(message: Json) -> Iterator[tuple[str, str]]:
    """Yields what a message says, in chat's form or in Ollama's, each text with what it is."""
    role = message["role"]
    content = message.get("content") or ""
    yield (
        f"{role} message",
        content if isinstance(content, str) else "\n".join(p["text"] for p in content if "text" in p),
    )
    yield "reasoning", next(filter(None, map(message.get, ("reasoning", "reasoning_content", "thinking"))), "")
    for call in message.get("tool_calls", ()):
        yield "call", call["function"]["name"]


def _in_messages(clients: list[Json], sent: list[Json]) -> Iterator[tuple[str, str]]:
    before, after = (
        Counter(text for one in messages for text in _texts_of(one) if text[1]) for messages in (clients, sent)
    )
    new = list((after - before).elements())
    for kind, text in new[:_MOST_MESSAGES]:
        yield f"Added or changed: {kind}", text
    if more := len(new[_MOST_MESSAGES:]):
        yield "Further texts that were added or changed", str(more)
    if gone := Counter(kind for kind, _ in (before - after).elements()):
        yield "Changed or left out", ", ".join(f"{count} × {kind}" for kind, count in gone.items())


def _added_to_the_prompt(exchanges: list[Exchange]) -> str:
    """Returns what follows the engine's own rendering. A prompt of token ids has had that text tokenized last."""
    prompts = [(exchange.request or {}).get("prompt") for exchange in exchanges]
    texts = [prompt.get("prompt_string") if isinstance(prompt, dict) else prompt for prompt in prompts]
    text = next((text for text in reversed(texts) if isinstance(text, str)), "")
    rendered = exchanges[-1].echoed_prompt or ""
    rendered = rendered[max(0, rendered.find(text[:_START])) :]  # Ollama may add the first token itself
    return "" if rendered.startswith(text) else text.removeprefix(rendered)
