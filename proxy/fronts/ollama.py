"""Ollama's own API: `/api/chat` and `/api/generate`, streamed as JSON lines."""

import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from proxy import jsonio
from proxy.core.events import PHASES, Call, End, Event, Finished, Json, Logprobs, Reasoning, Text, fold
from proxy.errors import ProxyError
from proxy.fronts.base import Front, token_counts
from proxy.fronts.ollama_request import translate
from proxy.fronts.received import Received
from proxy.request.chat import CONTINUED, ChatRequest, read_request
from proxy.request.fields import Fields


def reply_line(model: str, message: Json, *, generates: bool = False, **more: Any) -> Json:
    moment = datetime.now(UTC).isoformat().replace("+00:00", "Z")
    if generates:
        said = {"response": message.get("content", "")} | {key: message[key] for key in message.keys() & {"thinking"}}
    else:
        said = {"message": {"role": "assistant", "content": ""} | message}
    return {"model": model, "created_at": moment} | said | {"done": False} | more


class OllamaChat(Front):
    """The front for Ollama's API. A response has no id, and each call goes out whole."""

    api = "ollama"
    path = "/api/chat"
    stream_type = b"application/x-ndjson"
    streams_arguments = False
    calls_need_ids = False

    @classmethod
    def is_spoken_in(cls, path: str, headers: dict[bytes, bytes]) -> bool:
        return path == "/" or path.startswith("/api/")

    @staticmethod
    def read_back(event: Json, received: Received) -> None:
        message = event.get("message") or {"content": event.get("response"), "thinking": event.get("thinking")}
        for kind, key in (("reasoning", "thinking"), ("content", "content")):
            if message.get(key):
                received.part(kind, kind).add(message[key])
        for call in message.get("tool_calls") or ():
            part = received.part(len(received.by_place), "call", str(call["function"]["name"]))
            part.id = str(call.get("id") or "")
            part.add(call["function"].get("arguments") or {})
        if event.get("done"):
            reason = event.get("done_reason") or "stop"
            received.note_end("done_reason", reason, is_cut=reason == "length")

    def parse(self, body: object) -> ChatRequest:
        fields = Fields(body)
        self._model = fields.need("model", str)
        self._started = time.monotonic_ns()
        self._calls = 0
        self._finish = "stop"
        chat, own_fields = translate(fields)
        self._generates = "messages" not in fields.data
        request = read_request(chat, is_translated=True)
        if request.messages[-1]["role"] == "assistant" and "tool_calls" not in request.messages[-1]:
            request.options.update(CONTINUED)
        return replace(request, ollama_fields=own_fields, truncates=fields.get("truncate", bool) is not False)

    def begin(self) -> bytes:
        return b""

    def keep_alive(self) -> bytes:
        return self._line({})

    def _line(self, message: Json, **more: Any) -> bytes:
        return jsonio.dumps(reply_line(self._model, message, generates=self._generates, **more)) + b"\n"

    def stream(self, events: Sequence[Event]) -> bytes:
        return b"".join(map(self._event, events))

    def _event(self, event: Event) -> bytes:
        match event:
            case Text(text):
                return self._line({"content": text})
            case Reasoning(text):
                return self._line({"thinking": text})
            case Call():
                return self._line({"tool_calls": [self._call(event)]})
            case Logprobs(value):
                return self._line({}, logprobs=value.get("content") or [])
            case Finished(reason):
                self._finish = reason
            case End():
                return self._line({}, **self._ending(event))
        return b""

    def _call(self, call: Call) -> Json:
        function = {"index": self._calls, "name": call.name, "arguments": jsonio.Verbatim(_on_one_line(call.arguments))}
        self._calls += 1
        return {"id": self._call_id("call_"), "function": function}

    def _ending(self, end: End) -> Json:
        prompt, _, written = token_counts(end.usage)
        return {
            "done": True,
            "done_reason": "length" if self._finish == "length" else "stop",
            "total_duration": time.monotonic_ns() - self._started,
            "prompt_eval_count": prompt,
            "eval_count": written,
            **{f"{phase}_duration": end.durations.get(phase, 0) for phase in PHASES},
            **end.own_field,
        }

    def error(self, error: ProxyError) -> Json:
        return {"error": error.message}

    def stream_error(self, error: ProxyError) -> bytes:
        return jsonio.dumps(self.error(error)) + b"\n"

    def complete(self, events: Sequence[Event]) -> Json:
        (choice,) = fold(events)
        end = events[-1]
        assert isinstance(end, End)
        self._finish = choice.finish or "stop"
        more = {"thinking": "".join(choice.reasoning), "tool_calls": list(map(self._call, choice.calls))}
        message = {"content": "".join(choice.content)} | {key: value for key, value in more.items() if value}
        logprobs = {"logprobs": choice.logprobs} if choice.logprobs else {}
        return reply_line(self._model, message, generates=self._generates, **logprobs, **self._ending(end))


def _on_one_line(arguments: str) -> str:
    """Returns JSON without its line breaks. They stand only between its tokens, and would end an event."""
    return arguments.replace("\n", "").replace("\r", "")
