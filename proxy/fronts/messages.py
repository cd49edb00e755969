"""Anthropic's Messages API."""

from collections.abc import Sequence
from dataclasses import replace

from proxy import jsonio
from proxy.core.events import Call, End, Event, Finished, Fragment, Json, Reasoning, Started, Text
from proxy.errors import TOO_LONG, ProxyError
from proxy.fronts.base import Front, named_event, new_id, token_counts
from proxy.fronts.messages_request import translate
from proxy.fronts.received import Received
from proxy.request.chat import ChatRequest, read_request
from proxy.request.fields import Fields

_STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}
# Clients leave a thinking block without a signature out of the history. Nothing checks this one.
_SIGNATURE = "toolmend"


class Messages(Front):
    api = "messages"
    path = "/v1/messages"
    streams_long_calls = False
    counting_path = "/v1/messages/count_tokens"

    @classmethod
    def is_spoken_in(cls, path: str, headers: dict[bytes, bytes]) -> bool:
        return b"anthropic-version" in headers or super().is_spoken_in(path, headers)

    @staticmethod
    def read_back(event: Json, received: Received) -> None:
        message = event.get("message") or event
        delta = event.get("delta") or {}
        received.id = received.id or str(message.get("id") or "")
        blocks = dict(enumerate(event.get("content") or ()))
        for at, block in ({event["index"]: event["content_block"]} if "content_block" in event else blocks).items():
            text = block.get(block["type"]) or block.get("input") or ""
            received.open_block(at, block, text).id = str(block.get("id") or "")
        if text := delta.get("text") or delta.get("thinking") or delta.get("partial_json"):
            received.by_place[0, event["index"]].add(text)
        if reason := delta.get("stop_reason") or event.get("stop_reason"):
            received.note_end("stop_reason", reason, is_cut=reason == "max_tokens")
            for part in received.parts:
                if part.kind == "call" and not part.text:  # a tool without arguments gets no delta
                    part.add("{}")

    def parse(self, body: object) -> ChatRequest:
        fields = Fields(body)
        request = read_request(translate(fields, self.left_out), is_translated=True)
        if request.options.get("max_tokens") == 0:
            request = replace(request, only_fills_cache=True)
        if (budget := fields.object("thinking").get("budget_tokens", int)) is not None and budget >= 0:
            request = replace(request, thinking_budget=budget)
        self._message: Json = {
            "id": new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": request.model or "",
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }
        self.response_id = self._message["id"]
        self._streamed = request.stream
        self._frames: list[bytes] = []
        self._block: Json | None = None
        self._pieces: list[str] = []
        return request

    def _send(self, kind: str, **fields: object) -> None:
        if self._streamed:
            self._frames.append(named_event({"type": kind, **fields}))

    def _send_delta(self, kind: str, **fields: object) -> None:
        self._send("content_block_delta", index=len(self._message["content"]), delta={"type": kind, **fields})

    def begin(self) -> bytes:
        return named_event({"type": "message_start", "message": self._message})

    def keep_alive(self) -> bytes:
        return named_event({"type": "ping"})

    def stream(self, events: Sequence[Event]) -> bytes:
        for event in events:
            match event:
                case Text(text):
                    self._write("text", text)
                case Reasoning(text):
                    self._write("thinking", text)
                case Started(name):
                    self._open_call(name)
                case Fragment(text):
                    self._add_arguments(text)
                case Call(name, arguments):
                    if self._block is None or self._block["type"] != "tool_use":
                        self._open_call(name)
                        self._add_arguments(arguments)
                    self._close()
                case Finished(reason, stop):
                    self._close()
                    stopped = reason == "stop" and stop is not None
                    self._message["stop_reason"] = "stop_sequence" if stopped else _STOP_REASONS[reason]
                    self._message["stop_sequence"] = stop if stopped else None
                case End():
                    self._end(event)
        frames = self._frames
        self._frames = []
        return b"".join(frames)

    def _open(self, block: Json) -> None:
        self._close()
        self._block = block
        self._pieces = []
        self._send("content_block_start", index=len(self._message["content"]), content_block=block)

    def _open_call(self, name: str) -> None:
        self._open({"type": "tool_use", "id": self._call_id("toolu_"), "name": name, "input": {}})

    def _add_arguments(self, text: str) -> None:
        self._pieces.append(text)
        self._send_delta("input_json_delta", partial_json=text)

    def _write(self, kind: str, text: str) -> None:
        if self._block is None or self._block["type"] != kind:
            self._open({"type": kind, kind: ""} | ({"signature": ""} if kind == "thinking" else {}))
        self._pieces.append(text)
        self._send_delta(f"{kind}_delta", **{kind: text})

    def _close(self) -> None:
        block = self._block
        self._block = None
        if block is None:
            return
        if block["type"] == "tool_use":
            block["input"] = jsonio.Verbatim("".join(self._pieces))
        else:
            block[block["type"]] = "".join(self._pieces)
        if block["type"] == "thinking":
            block["signature"] = _SIGNATURE
            self._send_delta("signature_delta", signature=_SIGNATURE)
        self._send("content_block_stop", index=len(self._message["content"]))
        self._message["content"].append(block)

    def _end(self, end: End) -> None:
        prompt, cached, written = token_counts(end.usage)
        counts = {"input_tokens": prompt - cached, "cache_read_input_tokens": cached, "output_tokens": written}
        self._message |= {"usage": counts} | end.handoff | end.own_field
        delta = {key: self._message[key] for key in ("stop_reason", "stop_sequence")}
        self._send("message_delta", delta=delta, usage=counts)
        self._send("message_stop", **end.own_field)

    def error(self, error: ProxyError) -> Json:
        kind = _ERRORS.get(self.status(error), "invalid_request_error" if error.status < 500 else "api_error")
        # Anthropic's clients know an overflow by these words alone.
        lacks_words = error.is_overflow and not error.message.startswith(TOO_LONG)
        message = f"{TOO_LONG}: {error.message}" if lacks_words else error.message
        return {"type": "error", "error": error.details | {"type": kind, "message": message}}

    def stream_error(self, error: ProxyError) -> bytes:
        return named_event(self.error(error))

    def complete(self, events: Sequence[Event]) -> Json:
        self.stream(events)
        return self._message
