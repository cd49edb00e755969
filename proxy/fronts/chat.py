"""Chat Completions."""

import time
from collections.abc import Sequence
from functools import cached_property

from proxy import jsonio
from proxy.core.events import (
    Call,
    ChoiceIndex,
    End,
    Event,
    Finished,
    Folded,
    Fragment,
    Json,
    Logprobs,
    Reasoning,
    Started,
    Text,
    fold,
)
from proxy.errors import ProxyError
from proxy.fronts.base import Front, new_id
from proxy.fronts.chat_request import ChatTranslation
from proxy.fronts.received import Part, Received
from proxy.fronts.tools import custom_input
from proxy.request.chat import ChatRequest, read_request
from proxy.request.fields import Fields


class Chat(Front):
    """The front for Chat Completions.

    A call is answered in the form in which its tool was declared: function, custom, or the legacy `functions`.
    """

    api = "chat"
    path = "/v1/chat/completions"

    @staticmethod
    def read_back(event: Json, received: Received) -> None:
        received.id = received.id or str(event.get("id") or "")
        for choice in event.get("choices") or ():
            at = choice.get("index") or 0
            message = choice.get("delta") or choice.get("message") or {}
            if reasoning := message.get("reasoning_content") or message.get("reasoning"):
                received.part("reasoning", "reasoning", "", at).add(reasoning)
            if content := message.get("content"):
                received.part("content", "content", "", at).add(content)
            if legacy := message.get("function_call"):
                _read_call({"id": "function_call", "function": legacy}, received.part(0, "call", "", at))
            for place, call in enumerate(message.get("tool_calls") or ()):
                _read_call(call, received.part(call.get("index") if "delta" in choice else place, "call", "", at))
            if reason := choice.get("finish_reason"):
                received.note_end("finish_reason", reason, is_cut=reason == "length", choice=at)

    def parse(self, body: object) -> ChatRequest:
        translation = ChatTranslation(Fields(body))
        request = read_request(translation.body)
        self._custom_names = translation.custom_names
        self._is_legacy = translation.is_legacy
        self._n = request.n
        self._include_usage = request.stream_options.get("include_usage")
        self._head = {"id": new_id("chatcmpl-"), "created": int(time.time()), "model": request.model or ""}
        self.response_id = str(self._head["id"])
        self._prefix = b"data: " + jsonio.dumps(self._head | {"object": "chat.completion.chunk"})[:-1]
        self._shows_reasoning = request.shows_reasoning
        self._index = 0
        self._calls = [0] * request.n
        self._live = False
        return request

    def _chunk(self, delta: Json, index: int, **more: object) -> bytes:
        choice = {"index": index, "delta": delta, "logprobs": None, "finish_reason": None, **more}
        return b'%b,"choices":[%b]}\n\n' % (self._prefix, jsonio.dumps(choice))

    @cached_property
    def _around_text(self) -> list[bytes]:
        return self._around(("content",))

    @cached_property
    def _around_reasoning(self) -> list[bytes]:
        return self._around(self.reasoning_fields)

    def _around(self, fields: tuple[str, ...]) -> list[bytes]:
        """Returns the bytes of a chunk between which the values of these fields go. JSON itself has no zero byte."""
        return self._chunk(dict.fromkeys(fields, jsonio.Verbatim("\0")), 0).split(b"\0")

    def begin(self) -> bytes:
        return b"".join(self._chunk({"role": "assistant"}, index) for index in range(self._n))

    def keep_alive(self) -> bytes:
        return self._chunk({}, 0)

    def stream(self, events: Sequence[Event]) -> bytes:
        if len(events) == 1 and not self._index:  # nearly every write
            if type(event := events[0]) is Text:
                return jsonio.dumps(event.text).join(self._around_text)
            if type(event) is Reasoning and self._shows_reasoning:
                return jsonio.dumps(event.text).join(self._around_reasoning)
        if not events or not isinstance(end := events[-1], End):
            return b"".join([self._event(event) for event in events])
        if end.extras:
            self._prefix += b"," + jsonio.dumps(end.extras)[1:-1]
        *chunks, last = filter(None, map(self._event, events))
        if end.report:
            last = b"%b,%b\n\n" % (last.removesuffix(b"}\n\n"), jsonio.dumps(end.own_field)[1:])
        return b"".join([*chunks, last, b"data: [DONE]\n\n"])

    def _event(self, event: Event) -> bytes:
        index = self._index
        match event:
            case Text(text):
                return self._chunk({"content": text}, index)
            case Reasoning(text):
                return self._chunk(dict.fromkeys(self.reasoning_fields, text), index) if self._shows_reasoning else b""
            case Started(name):
                self._live = name not in self._custom_names
                return self._call_chunk(self._call(Call(name, ""))) if self._live else b""
            case Fragment(text):
                return self._call_chunk({"function": {"arguments": text}}) if self._live else b""
            case Call():
                chunk = b"" if self._live else self._call_chunk(self._call(event))
                self._calls[index] = self._calls[index] + 1
                self._live = False
                return chunk
            case Logprobs(value):
                return self._chunk({}, index, logprobs=value)
            case ChoiceIndex(other):
                self._index = other
                return b""
            case Finished(reason):
                return self._chunk({}, index, finish_reason=self._finish_reason(reason), **event.extras)
            case End(usage):
                wanted = self._include_usage and usage
                return b'%b,"choices":[],"usage":%b}\n\n' % (self._prefix, jsonio.dumps(usage)) if wanted else b""

    def _call(self, call: Call) -> Json:
        call_id = self._call_id("call_", self._index)
        if call.name in self._custom_names:
            return {"id": call_id, "type": "custom", "custom": {"name": call.name, "input": custom_input(call)}}
        return {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}

    def _finish_reason(self, reason: str | None) -> str | None:
        return "function_call" if self._is_legacy and reason == "tool_calls" else reason

    def _call_chunk(self, call: Json) -> bytes:
        if self._is_legacy:
            return self._chunk({"function_call": call["function"]}, self._index)
        return self._chunk({"tool_calls": [{"index": self._calls[self._index], **call}]}, self._index)

    def status(self, error: ProxyError) -> int:
        """Returns the error's own status, since this is the engine's own API."""
        return error.status

    def stream_error(self, error: ProxyError) -> bytes:
        return b"data: %b\n\n" % jsonio.dumps(self.error(error))

    def complete(self, events: Sequence[Event]) -> Json:
        choices = [self._choice(index, choice) for index, choice in enumerate(fold(events))]
        end = events[-1] if isinstance(events[-1], End) else End(None)
        usage = {"usage": end.usage} if end.usage else {}
        return self._head | {"object": "chat.completion", "choices": choices} | usage | end.extras | end.own_field

    def _choice(self, index: int, choice: Folded) -> Json:
        self._index = index
        message: Json = {"role": "assistant", "content": "".join(choice.content) or (None if choice.calls else "")}
        if choice.reasoning and self._shows_reasoning:
            message |= dict.fromkeys(self.reasoning_fields, "".join(choice.reasoning))
        if choice.calls and self._is_legacy:
            message["function_call"] = self._call(choice.calls[0])["function"]
        elif choice.calls:
            message["tool_calls"] = list(map(self._call, choice.calls))
        logprobs = {"content": choice.logprobs} if choice.logprobs else None
        finish_reason = self._finish_reason(choice.finish)
        return {
            "index": index,
            "message": message,
            "logprobs": logprobs,
            "finish_reason": finish_reason,
        } | choice.extras


def _read_call(piece: Json, call: Part) -> None:
    """Adds a piece to a call as an SDK does, with nothing repaired."""
    inner = piece.get("function") or piece.get("custom") or {}
    call.id = call.id or str(piece.get("id") or "")
    call.label += str(inner.get("name") or "")
    call.is_plain_text |= bool(piece.get("custom"))
    if (arguments := inner.get("arguments", inner.get("input"))) is not None:
        call.add(arguments)
        call.flaw = call.flaw if isinstance(arguments, str) else "its arguments are not a string"
