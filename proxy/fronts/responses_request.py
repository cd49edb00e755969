"""A request to the Responses API, as Chat Completions."""

import re
from dataclasses import dataclass

from proxy import jsonio
from proxy.core.events import Json
from proxy.fronts.base import function_tool, with_media_after_results
from proxy.request.fields import Fields

_STATELESS = (
    "needs stored state, and toolmend keeps none. Set `store: false` and send the whole conversation in `input`"
)
_TRANSLATED = (
    *("input", "instructions", "tools", "tool_choice", "text", "reasoning", "max_output_tokens", "top_logprobs"),
    *("previous_response_id", "conversation", "prompt", "background", "n"),
)
_OPENAI_ONLY = (
    *("store", "include", "metadata", "client_metadata", "truncation", "service_tier", "safety_identifier"),
    *("prompt_cache_key", "prompt_cache_retention", "max_tool_calls", "stream_options", "context_management"),
)
_CUSTOM_SCHEMA = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
_PLAIN_WORD = re.compile(r"[a-z0-9_]{1,40}")
LOGPROBS = "message.output_text.logprobs"


@dataclass(frozen=True)
class Declared:
    """A tool as the client knows it. The model sees a custom tool as a function of one string."""

    name: str
    namespace: str | None
    custom: bool


def _flat_name(fields: Fields, namespace: str | None) -> str:
    return f"{namespace}__{fields.need('name', str)}" if namespace else fields.need("name", str)


class Translation:
    def __init__(self, fields: Fields) -> None:
        self.tools: dict[str, Declared] = {}
        self.omissions: list[str] = []
        self._declarations: list[Json] = []
        self._messages: list[Json] = []
        self._call_ids: set[str] = set()
        self._references = False
        self.body = self._body(fields)

    def _body(self, fields: Fields) -> Json:
        for key in ("previous_response_id", "conversation", "prompt", "background"):
            if fields.data.get(key):
                raise fields.wrong(key, _STATELESS)
        for tool in fields.objects("tools"):
            self._declare(tool, None)
        if instructions := fields.get("instructions", str):
            self._messages.append({"role": "system", "content": instructions})
        if isinstance(text := fields.data.get("input"), str):
            self._messages.append({"role": "user", "content": text})
        else:
            for item in fields.parts("input"):
                self._item(item)
        if not self._messages:
            raise fields.wrong("input", "is required, and must hold a message")
        body = fields.without(*_TRANSLATED, *_OPENAI_ONLY) | {"messages": with_media_after_results(self._messages)}
        logprobs = LOGPROBS in (fields.get("include", list) or ())
        translated = {
            "tools": self._declarations or None,
            "tool_choice": _tool_choice(fields),
            "max_tokens": fields.get("max_output_tokens", int),
            "reasoning_effort": fields.object("reasoning").get("effort", str),
            "response_format": _response_format(fields.object("text").object("format")),
            "logprobs": logprobs or None,
            "top_logprobs": fields.get("top_logprobs", int) if logprobs else None,
        }
        return {key: value for key, value in (body | translated).items() if value is not None}

    def _leave_out(self, what: str, kind: str) -> None:
        self.omissions.append(f"{what} of type {kind if _PLAIN_WORD.fullmatch(kind) else 'unknown'} was left out.")

    def _declare(self, tool: Fields, namespace: str | None) -> None:
        kind = tool.need("type", str)
        if kind == "namespace" and not namespace:
            for member in tool.objects("tools"):
                self._declare(member, tool.need("name", str))
        elif kind in ("function", "custom"):
            name = _flat_name(tool, namespace)
            description = tool.get("description", str) or ""
            declared = Declared(tool.data["name"], namespace, kind == "custom")
            if self.tools.get(name, declared) != declared:
                raise tool.wrong("name", f"clashes with another tool: the model would see both as {name!r}")
            if grammar := tool.object("format").get("definition", str):
                description += f"\n\nThe input must follow this grammar:\n{grammar}"
            parameters = _CUSTOM_SCHEMA if kind == "custom" else tool.get("parameters", dict)
            if name not in self.tools:
                strict = kind == "custom" or tool.get("strict", bool)
                self._declarations.append(function_tool(name, description, parameters, strict))
            self.tools[name] = declared
        else:
            self._leave_out("A hosted tool", kind)

    def _assistant(self, *, new_after: tuple[str, ...] = ()) -> Json:
        """Reasoning, text and calls are items of their own here, and one message in a chat."""
        last = self._messages[-1] if self._messages else {}
        if last.get("role") != "assistant" or any(last.get(key) for key in new_after):
            self._messages.append(last := {"role": "assistant", "content": []})
        return last

    def _item(self, item: Fields) -> None:
        match kind := item.get("type", str) or ("message" if "role" in item.data else "item_reference"):
            case "message" if item.choice("role", "user", "assistant", "system", "developer") == "assistant":
                self._assistant()["content"] += _content(item, "content")
            case "message":
                self._messages.append({"role": item.data["role"], "content": _content(item, "content")})
            case "reasoning":
                parts = list(item.objects("content")) or list(item.objects("summary"))
                if text := "\n".join(part.need("text", str) for part in parts):
                    self._assistant(new_after=("reasoning",))["reasoning"] = text
            case "function_call" | "custom_tool_call":
                arguments = item.data.get("arguments")
                if kind == "custom_tool_call":
                    arguments = jsonio.text({"input": item.need("input", str)})
                function = {"name": _flat_name(item, item.get("namespace", str)), "arguments": arguments}
                self._call_ids.add(item.need("call_id", str))
                self._assistant().setdefault("tool_calls", []).append(
                    {"id": item.data["call_id"], "function": function}
                )
            case "function_call_output" | "custom_tool_call_output":
                if item.need("call_id", str) not in self._call_ids and self._references:
                    raise item.wrong("call_id", f"answers a call given by reference, which {_STATELESS}")
                result = {"role": "tool", "tool_call_id": item.data["call_id"], "content": _content(item, "output")}
                self._messages.append(result)
            case "additional_tools":
                for tool in item.objects("tools"):
                    self._declare(tool, None)
            case "item_reference":
                self._references = True
                self.omissions.append("An item_reference was left out. With `store: false` a client sends the item.")
            case _ if kind.endswith(("_call", "_output")):
                self._leave_out("An input item", kind)
            case _:
                raise item.wrong("type", "is not supported")


def _content(item: Fields, key: str) -> list[Json]:
    parts: list[Json] = []
    for part in item.parts(key, "input_text"):
        match part.need("type", str):
            case "input_text" | "output_text" | "text":
                parts.append({"type": "text", "text": part.need("text", str)})
            case "refusal":
                parts.append({"type": "text", "text": part.need("refusal", str)})
            case "input_image":
                if part.data.get("file_id"):
                    raise part.wrong("file_id", "needs stored files, and toolmend keeps none. Send `image_url`")
                detail = {"detail": part.data["detail"]} if part.data.get("detail") in ("low", "high") else {}
                parts.append({"type": "image_url", "image_url": {"url": part.need("image_url", str), **detail}})
            case _:
                raise part.wrong("type", "is not supported. Send text or an image")
    return parts


def _tool_choice(fields: Fields) -> object:
    if not isinstance(fields.data.get("tool_choice"), dict):
        return fields.data.get("tool_choice")

    def named(tool: Fields) -> Json:
        tool.choice("type", "function", "custom")
        return {"type": "function", "function": {"name": _flat_name(tool, tool.get("namespace", str))}}

    choice = fields.object("tool_choice")
    if choice.data.get("type") != "allowed_tools":
        return named(choice)
    subset = {"mode": choice.choice("mode", "auto", "required"), "tools": list(map(named, choice.objects("tools")))}
    return {"type": "allowed_tools", "allowed_tools": subset}


def _response_format(wanted: Fields) -> Json | None:
    if not wanted.data or wanted.choice("type", "text", "json_object", "json_schema") == "text":
        return None
    if wanted.data["type"] == "json_object":
        return {"type": "json_object"}
    wanted.need("schema", dict)
    return {"type": "json_schema", "json_schema": {"name": "answer"} | wanted.without("type")}
