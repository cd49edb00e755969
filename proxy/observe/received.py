"""What a client received, read back from the bytes of the response, in the words of the client's own API.

It is given nothing else, so it cannot show what was not sent.
"""

from dataclasses import dataclass, field
from typing import Any

from proxy import jsonio
from proxy.core.events import Json
from proxy.upstream.sse import EventSplitter

_KINDS = {"text": "content", "message": "content", "thinking": "reasoning", "reasoning": "reasoning"}


@dataclass
class Part:
    """One part of a response.

    `kind` is `reasoning`, `content`, `call`, `error` or `end`. `label` is a tool's name, or the field's own.
    """

    kind: str
    label: str
    choice: int = 0
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class _Reader:
    """Collects the parts of one response, from the whole body or from one event after another."""

    def __init__(self) -> None:
        self.parts: dict[object, Part] = {}

    def _add(self, key: object, kind: str, label: str, text: object = "") -> None:
        part = self.parts.setdefault(key, Part(kind, label, key[0] if isinstance(key, tuple) else 0))
        part.pieces.append(text if isinstance(text, str) else jsonio.text(text))

    def error(self, error: Json) -> None:
        self._add("error", "error", str(error.get("code") or error.get("type")), error.get("message"))

    def chat(self, event: Json) -> None:
        for choice in event.get("choices", ()):
            at = choice["index"]
            message = choice.get("delta") or choice.get("message") or {}
            if reasoning := message.get("reasoning_content") or message.get("reasoning"):
                self._add((at, "reasoning"), "reasoning", "", reasoning)
            if message.get("content"):
                self._add((at, "content"), "content", "", message["content"])
            legacy = [{"function": message["function_call"]}] if "function_call" in message else []
            for place, call in enumerate(message.get("tool_calls", legacy)):
                inner = call.get("function") or call["custom"]
                self._add((at, call.get("index", place)), "call", inner.get("name"), _arguments(inner))
            if choice["finish_reason"]:
                self._add((at, "end"), "end", "finish_reason", choice["finish_reason"])

    def messages(self, event: Json) -> None:
        delta = event.get("delta", {})
        for at, block in enumerate(event.get("content", ())):
            self._open(at, block, block.get(block["type"], _arguments(block)))
        if "content_block" in event:
            self._open(event["index"], event["content_block"], "")
        elif "index" in event:
            text = delta.get("text") or delta.get("thinking") or delta.get("partial_json") or ""
            self.parts[event["index"]].pieces.append(text)
        if reason := delta.get("stop_reason") or event.get("stop_reason"):
            self._add("end", "end", "stop_reason", reason)

    def responses(self, event: Json) -> None:
        """Reads an event of the Responses API, in which a finished item replaces its deltas."""
        response = event.get("response", event)
        items = {event["output_index"]: event["item"]} if "item" in event else dict(enumerate(event.get("output", ())))
        for at, item in items.items():
            self.parts.pop(at, None)
            texts = [part["text"] for part in item.get("content", ())]
            self._open(at, item, "".join(texts) if "content" in item else _arguments(item))
        if "delta" in event:
            self.parts[event["output_index"]].pieces.append(event["delta"])
        if response.get("status", "in_progress") != "in_progress":
            why = (response["incomplete_details"] or {}).get("reason")
            self._add("end", "end", "status", f"{response['status']} ({why})" if why else response["status"])

    def _open(self, at: int, block: Json, text: object) -> None:
        kind = _KINDS.get(block["type"], "call")
        self._add(at, kind, str(block.get("name", block["type"])) if kind == "call" else "", text)


def _arguments(call: Json) -> object:
    return call.get("arguments", call.get("input", ""))


def parts_of(api: str, body: bytes) -> list[Part]:
    events: list[Any] = []
    splitter = EventSplitter()
    for data in (*body.splitlines(keepends=True), b""):
        splitter.feed(data, events)
    reader = _Reader()
    read = {"chat": reader.chat, "messages": reader.messages, "responses": reader.responses}[api]
    for event in events:
        if event.get("error"):
            reader.error(event["error"])
        else:
            read(event)
    return sorted(reader.parts.values(), key=lambda part: (part.kind == "error", part.choice))
