"""The Responses API. Stored items have been put into a request before it comes here."""

import time
from collections.abc import Sequence

from proxy import jsonio
from proxy.core.events import Call, End, Event, Finished, Fragment, Json, Logprobs, Reasoning, Started, Text
from proxy.errors import OVERFLOW, RATE_LIMIT, ProxyError
from proxy.fronts.base import Front, named_event, new_id, token_counts
from proxy.fronts.received import Received
from proxy.fronts.responses_request import ResponsesTranslation
from proxy.fronts.responses_tools import Declared
from proxy.fronts.tools import custom_input
from proxy.request.chat import ChatRequest, read_request
from proxy.request.fields import Fields

# The Open Responses schema requires each of these. The values stand in where the request has none.
_ECHOED: Json = {
    **dict.fromkeys(("instructions", "max_output_tokens", "max_tool_calls")),
    **dict.fromkeys(("user", "safety_identifier", "prompt_cache_key")),
    "temperature": 1,
    "top_p": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "top_logprobs": 0,
    "metadata": {},
    "tool_choice": "auto",
    "truncation": "disabled",
}
_FIXED: Json = {"store": False, "background": False, "service_tier": "default"}
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_PART_TYPES = {"message": "output_text", "reasoning": "reasoning_text"}


def _echo(fields: Fields) -> Json:
    echo = {key: default if fields.data.get(key) is None else fields.data[key] for key, default in _ECHOED.items()}
    reasoning = fields.get("reasoning", dict)
    unset = dict.fromkeys(("description", "parameters", "strict"))
    return (echo | _FIXED) | {
        "tools": [
            unset | tool.data if tool.data["type"] == "function" else tool.data for tool in fields.objects("tools")
        ],
        "text": fields.object("text").data | {"format": fields.object("text").get("format", dict) or {"type": "text"}},
        "reasoning": None if reasoning is None else {"effort": None, "summary": None} | reasoning,
    }


def _failure_code(error: ProxyError) -> str:
    """Returns the code by which Codex decides whether to compact, to wait, to try again or to give up."""
    if error.is_overflow:
        return OVERFLOW
    if error.status == 429:
        return RATE_LIMIT
    return "server_error" if error.status >= 500 else "invalid_prompt"


class Responses(Front):
    """The front for the Responses API.

    Every event repeats a part of one response object, which is built up as the turn goes on.
    """

    api = "responses"
    path = "/v1/responses"
    counting_path = "/v1/responses/input_tokens"

    @staticmethod
    def read_back(event: Json, received: Received) -> None:
        """Notes an event. A finished item replaces its deltas."""
        response = event.get("response", event)
        received.id = received.id or str(response.get("id") or "")
        items = dict(enumerate(response.get("output") or ()))
        if "item" in event:  # llama.cpp numbers no items
            items = {event.get("output_index", event["item"].get("id")): event["item"]}
        elif items and not response.get("error"):
            received.by_place.clear()
        for at, item in items.items():
            texts = [part.get("text", "") for part in item.get("content") or item.get("summary") or ()]
            text = "".join(texts) or item.get("arguments", item.get("input", ""))
            part = received.open_block(at, item, text)
            part.id = str(item.get("call_id") or "")
            part.label = f"{item['namespace']}.{part.label}" if item.get("namespace") else part.label
        if "delta" in event and (open_part := received.by_place.get((0, event.get("output_index")))):
            open_part.add(event["delta"])
        if response.get("error"):
            received.note_error(response["error"])
        if (status := response.get("status") or "in_progress") not in ("in_progress", "queued"):
            why = (response.get("incomplete_details") or {}).get("reason")
            received.note_end("status", f"{status} ({why})" if why else status, is_cut=status == "incomplete")

    def tool_called(self, name: str) -> str:
        spellings = {".".join(filter(None, [tool.namespace, tool.name])): own for own, tool in self._tools.items()}
        return spellings.get(name, name)

    def parse(self, body: object) -> ChatRequest:
        fields = Fields(body)
        translation = ResponsesTranslation(fields, self.left_out)
        request = read_request(translation.body, is_translated=True, truncates=translation.truncates)
        self._tools = translation.tools.declared
        self._response: Json = {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": request.model or "",
            "status": "in_progress",
            "output": [],
            "parallel_tool_calls": request.parallel is not False,
            **dict.fromkeys(("error", "incomplete_details", "usage", "previous_response_id", "completed_at")),
            **_echo(fields),
        }
        self.response_id = self._response["id"]
        self._streamed = request.stream
        self._frames: list[bytes] = []
        self._sequence = 0
        self._item: Json | None = None
        self._pieces: list[str] = []
        self._logprobs: list[Json] = []
        self._finish = "stop"
        self._finished: Json | None = None
        return request

    def tell_of_store(self, previous_response_id: str | None, *, is_stored: bool) -> None:
        self._response |= {"previous_response_id": previous_response_id, "store": is_stored}

    def _send(self, kind: str, **fields: object) -> None:
        if self._streamed:
            self._frames.append(named_event({"type": kind, "sequence_number": self._sequence, **fields}))
            self._sequence += 1

    def _send_about(self, item: Json, kind: str, **fields: object) -> None:
        self._send(f"response.{kind}", item_id=item["id"], output_index=len(self._response["output"]), **fields)

    def _flush(self) -> bytes:
        frames = self._frames
        self._frames = []
        return b"".join(frames)

    def begin(self) -> bytes:
        self._send("response.created", response=self._response)
        return self.keep_alive()

    def keep_alive(self) -> bytes:
        self._send("response.in_progress", response=self._response)
        return self._flush()

    def stream(self, events: Sequence[Event]) -> bytes:
        for event in events:
            match event:
                case Text(text):
                    self._write("message", text)
                case Reasoning(text):
                    self._write("reasoning", text)
                case Started(name):
                    self._open_call(name)
                case Fragment(text) if self._item and self._item["type"] == "function_call":
                    self._pieces.append(text)
                    self._send_about(self._item, "function_call_arguments.delta", delta=text)
                case Call():
                    self._finish_call(event)
                case Logprobs(value):
                    self._logprobs += value.get("content") or ()
                case Finished(reason):
                    self._finish = reason
                    self._close_text("incomplete" if reason in _INCOMPLETE else "completed")
                case End():
                    self._response = self._finished or self.finished(event)
                    self._send(f"response.{self._response['status']}", response=self._response)
        return self._flush()

    def _open(self, item: Json) -> Json:
        self._close_text("completed")
        self._item = item
        self._pieces = []
        item["status"] = "in_progress"
        self._send("response.output_item.added", output_index=len(self._response["output"]), item=item)
        return item

    def _close(self, item: Json, status: str) -> None:
        item["status"] = status
        self._item = None
        self._send("response.output_item.done", output_index=len(self._response["output"]), item=item)
        self._response["output"].append(item)

    def _part(self, kind: str, text: str) -> Json:
        more: Json = {"annotations": [], "logprobs": self._logprobs if text else []} if kind == "message" else {}
        return {"type": _PART_TYPES[kind], "text": text, **more}

    def _write(self, kind: str, text: str) -> None:
        item = self._item
        if item is None or item["type"] != kind:
            own = (
                {"id": new_id("msg_"), "role": "assistant"}
                if kind == "message"
                else {"id": new_id("rs_"), "summary": []}
            )
            item = self._open({"type": kind, "content": [], **own})
            self._send_about(item, "content_part.added", content_index=0, part=self._part(kind, ""))
        self._pieces.append(text)
        more: Json = {"logprobs": []} if kind == "message" else {}
        self._send_about(item, f"{_PART_TYPES[kind]}.delta", content_index=0, delta=text, **more)

    def _close_text(self, status: str) -> None:
        item = self._item
        if item is None or item["type"] not in _PART_TYPES:
            return
        part = self._part(item["type"], "".join(self._pieces))
        more = {"logprobs": part["logprobs"]} if "logprobs" in part else {}
        self._send_about(item, f"{part['type']}.done", content_index=0, text=part["text"], **more)
        self._send_about(item, "content_part.done", content_index=0, part=part)
        item["content"] = [part]
        self._logprobs = []
        self._close(item, status)

    def _open_call(self, name: str) -> Json:
        tool = self._tools.get(name) or Declared(name)
        if tool.kind == "tool_search":
            search = {"type": "tool_search_call", "id": new_id("tsc_"), "execution": "client", "arguments": {}}
            return self._open(search | {"call_id": self._call_id("call_")})
        item = {"call_id": self._call_id("call_"), "name": tool.name}
        if tool.namespace:
            item["namespace"] = tool.namespace
        if tool.kind == "custom":
            return self._open(item | {"type": "custom_tool_call", "id": new_id("ctc_"), "input": ""})
        return self._open(item | {"type": "function_call", "id": new_id("fc_"), "arguments": ""})

    def _finish_call(self, call: Call) -> None:
        item = self._item if self._item and "call_id" in self._item else self._open_call(call.name)
        if item["type"] == "custom_tool_call":
            item["input"] = custom_input(call)
            self._send_about(item, "custom_tool_call_input.delta", delta=item["input"])
            self._send_about(item, "custom_tool_call_input.done", input=item["input"])
        elif item["type"] == "tool_search_call":
            item["arguments"] = jsonio.Verbatim(call.arguments)
        else:
            item["arguments"] = call.arguments
            if not self._pieces:
                self._send_about(item, "function_call_arguments.delta", delta=call.arguments)
            self._send_about(item, "function_call_arguments.done", name=item["name"], arguments=call.arguments)
        self._close(item, "completed")

    def finished(self, end: End) -> Json:
        """Returns the response that the last event will carry."""
        usage = end.usage
        prompt, cached, written = token_counts(usage)
        thought = ((usage or {}).get("completion_tokens_details") or {}).get("reasoning_tokens") or 0
        self._finished = response = self._response | end.handoff | end.own_field
        response["usage"] = {
            "input_tokens": prompt,
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": thought},
            "total_tokens": prompt + written,
        }
        if reason := _INCOMPLETE.get(self._finish):
            response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
        else:
            response |= {"status": "completed", "completed_at": int(time.time())}
        return response

    def count(self, tokens: int) -> Json:
        return {"object": "response.input_tokens", "input_tokens": tokens}

    def stream_error(self, error: ProxyError) -> bytes:
        """Returns the two events that end a stream with an error.

        SDKs raise on the first event. Codex reads only the second, and retries unless the prompt is at fault.
        """
        nested = self.error(error)["error"]
        code = _failure_code(error)
        self._send("error", code=str(nested["code"] or code), message=error.message, param=error.param, error=nested)
        self._response |= {"status": "failed", "store": False, "error": {"code": code, "message": error.message}}
        self._send("response.failed", response=self._response)
        return self._flush()

    def complete(self, events: Sequence[Event]) -> Json:
        self.stream(events)
        return self._response
