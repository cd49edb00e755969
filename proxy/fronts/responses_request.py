"""A request to the Responses API, as Chat Completions."""

from proxy import jsonio
from proxy.core.events import Json
from proxy.fronts.responses_tools import SEARCH, ResponsesTools, flat_name, tool_choice
from proxy.fronts.tools import LeftOut
from proxy.request.fields import Fields
from proxy.request.history import past_call
from proxy.request.media import content_of, newest_user, plain_word, stand_in, text_of_file, text_part

_NO_STORE = "needs a store, and toolmend runs with --store off. Set `store: false` and send the whole conversation"
_UNSUPPORTED = {
    "previous_response_id": _NO_STORE,
    "conversation": "is not supported. Use `previous_response_id`, or send the whole conversation in `input`",
    "prompt": "is not supported. Send the prompt's text in `instructions`",
    "background": "is not supported. Use `stream` for a long response",
    "context_management": 'is not supported. Set `truncation` to "auto", or ask the model for a summary',
    "moderation": "is not supported. Moderate the text before you send it, and after",
    "image": "is not supported, since toolmend generates no images",
}
_TRANSLATED = (
    *("input", "instructions", "tools", "tool_choice", "text", "reasoning", "max_output_tokens", "top_logprobs"),
    *("previous_response_id", "conversation", "prompt", "background", "n"),
    *("context_management", "moderation", "image"),
)
_WITHOUT_EFFECT = (
    *("service_tier", "max_tool_calls", "prompt_cache_retention", "prompt_cache_options", "storage_routing"),
    *("access_programs", "background_options"),
)
"""Fields that steer OpenAI's own service. Clients send some of them by default, so they are only logged."""
_NOT_FOR_THE_ENGINE = (
    "store",
    "include",
    "metadata",
    "client_metadata",
    "truncation",
    "safety_identifier",
    "stream_options",
)
LOGPROBS = "message.output_text.logprobs"


class ResponsesTranslation:
    """Reads the items in order. One that no model can take becomes a note, so that the conversation goes on."""

    def __init__(self, fields: Fields, left_out: LeftOut) -> None:
        self.tools = ResponsesTools(left_out)
        self._left_out = left_out
        self._messages: list[Json] = []
        self._unanswered = 0
        """Calls of the last assistant turn that have no result yet."""
        self._effort = fields.object("reasoning").get("effort", str)
        self._format = fields.object("text").object("format")
        self.truncates = (
            bool(fields.data.get("truncation")) and fields.choice("truncation", "auto", "disabled") == "auto"
        )
        left_out.without_effect(fields, *_WITHOUT_EFFECT)
        self.body = self._body(fields)

    def _body(self, fields: Fields) -> Json:
        for key, problem in _UNSUPPORTED.items():
            if fields.data.get(key):
                raise fields.wrong(key, problem)
        for tool in fields.objects("tools"):
            self.tools.declare(tool)
        if instructions := fields.get("instructions", str):
            self._messages.append({"role": "system", "content": instructions})
        self._input(fields)
        if not self._messages:
            raise fields.wrong("input", "is required, and must hold a message")
        functions = self.tools.functions
        none_left = bool(self._left_out.tool_names) and not functions
        logprobs = LOGPROBS in (fields.get("include", list) or ())
        translated = {
            "messages": self._left_out.tell_model(self._messages) if none_left else self._messages,
            "tools": functions or None,
            "tool_choice": None if none_left else tool_choice(fields),
            "max_tokens": fields.get("max_output_tokens", int),
            "reasoning_effort": self._effort,
            "response_format": _response_format(self._format),
            "logprobs": logprobs or None,
            "top_logprobs": fields.get("top_logprobs", int) if logprobs else None,
        }
        body = fields.without(*_TRANSLATED, *_WITHOUT_EFFECT, *_NOT_FOR_THE_ENGINE) | translated
        return {key: value for key, value in body.items() if value is not None}

    def _input(self, fields: Fields) -> None:
        if isinstance(text := fields.data.get("input"), str):
            self._messages.append({"role": "user", "content": text})
            return
        items = list(fields.parts("input"))
        kinds = list(map(_kind, items))

        def role_at(at: int) -> object:
            return "tool" if kinds[at].endswith("_output") else items[at].data.get("role")

        own = newest_user(len(items), role_at)
        for at, (item, kind) in enumerate(zip(items, kinds, strict=True)):
            if kind == "message":
                self._message(item, own=at == own)
            elif kind == "compaction_trigger" and item is items[-1]:
                raise item.wrong("type", "asks for a compaction on the server. Ask the model for a summary instead")
            else:
                self._item(item, kind)
        for message in self._messages:
            if message["role"] == "assistant":
                message["content"] = content_of(message["content"]) if message["content"] else ""

    def _assistant(self, *, new_after: tuple[str, ...] = ()) -> Json:
        """Returns the assistant message to which the next item belongs.

        Reasoning, text and calls are items of their own here, and one message in a chat.
        """
        last = self._messages[-1] if self._messages else {}
        if last.get("role") != "assistant" or any(map(last.get, new_after)):
            self._messages.append(last := {"role": "assistant", "content": []})
            self._unanswered = 0
        return last

    def _message(self, item: Fields, *, own: bool) -> None:
        role = item.choice("role", "user", "assistant", "system", "developer")
        content = self._content(item, "content", own=own)
        if role == "assistant":
            self._assistant()["content"] += content
        else:
            self._messages.append({"role": role, "content": content})

    def _item(self, item: Fields, kind: str) -> None:
        match kind:
            case "reasoning":
                parts = list(item.objects("content")) or list(item.objects("summary"))
                if text := "\n".join(part.need("text", str) for part in parts):
                    self._assistant(new_after=("reasoning",))["reasoning"] = text
            case "function_call":
                self._call(item, flat_name(item, item.get("namespace", str)), item.data.get("arguments"))
            case "custom_tool_call":
                arguments = jsonio.text({"input": item.need("input", str)})
                self._call(item, flat_name(item, item.get("namespace", str)), arguments)
            case "function_call_output" | "custom_tool_call_output":
                output = item.data.get("output")
                self._result(item, output if type(output) is str else self._content(item, "output"))
            case "tool_search_call" | "tool_search_output":
                self._search(item)
            case "additional_tools":
                for tool in item.objects("tools"):
                    self.tools.declare(tool)
            case "configuration_update":
                self._configure(item)
            case "current_time_reminder":
                self._messages.append({"role": "system", "content": f"It is now {item.need('current_time', str)}."})
            case "item_reference":
                raise item.wrong("id", _NO_STORE)
            case _ if kind.endswith("_call"):  # a hosted tool's, made in the model's turn
                self._assistant()["content"] += _found(item) or [stand_in(kind, self._left_out.omissions)]
            case _:
                self._messages.append({"role": "user", "content": [stand_in(kind, self._left_out.omissions)]})

    def _call(self, item: Fields, name: str, arguments: object) -> None:
        call = past_call(item.need("call_id", str), name, arguments)
        self._assistant().setdefault("tool_calls", []).append(call)
        self._unanswered += 1

    def _result(self, item: Fields, content: str | list[Json]) -> None:
        call_id = item.get("call_id", str)
        if call_id or self._unanswered > 0:
            self._unanswered -= 1
            self._messages.append({"role": "tool", "tool_call_id": call_id, "content": content})
        else:  # many templates refuse a result that follows no call
            heading = text_part(f"Output of {item.get('name', str) or 'a tool'}:")
            parts = [text_part(content)] if isinstance(content, str) else content
            self._messages.append({"role": "user", "content": [heading, *parts]})

    def _search(self, item: Fields) -> None:
        """Adds a tool search to the history.

        A search that the client ran is a call and its result. Of one that a server ran, only the tools matter.
        """
        names = [name for tool in item.objects("tools") for name in self.tools.declare(tool)]
        if not item.get("call_id", str):
            return
        if _kind(item) == "tool_search_call":
            self._call(item, SEARCH, item.data.get("arguments"))
        else:
            found = f"These tools can now be called: {', '.join(names)}." if names else "No tool was found."
            self._result(item, [text_part(found)])

    def _configure(self, item: Fields) -> None:
        self._effort = item.object("reasoning").get("effort", str) or self._effort
        if item.object("text").get("format", dict):
            self._format = item.object("text").object("format")
        self.tools.update(item.object("tools"))

    def _content(self, item: Fields, key: str, *, own: bool = False) -> list[Json]:
        return [self._part(part, own=own) for part in item.parts(key, "input_text")]

    def _part(self, part: Fields, *, own: bool) -> Json:
        match kind := part.need("type", str):
            case "input_text" | "output_text" | "text":
                return text_part(part.need("text", str))
            case "refusal":
                return text_part(part.need("refusal", str))
            case "input_image" if not part.data.get("file_id"):
                detail = {"detail": part.data["detail"]} if part.data.get("detail") in ("low", "high") else {}
                return {"type": "image_url", "image_url": {"url": part.need("image_url", str), **detail}}
            case "input_image" if own:
                raise part.wrong("file_id", "needs stored files, and toolmend keeps none. Send `image_url`")
            case "input_file" if (text := text_of_file(part.data)) is not None:
                return text_part(text)
            case _ if own:
                problem = f"is content that the model cannot take ({plain_word(kind)}). Send text or an image"
                raise part.wrong("type", problem)
            case _:
                return stand_in(kind, self._left_out.omissions)


def _kind(item: Fields) -> str:
    return item.get("type", str) or ("message" if "role" in item.data else "item_reference")


def is_reference(item: Fields) -> bool:
    return _kind(item) == "item_reference"


def _found(item: Fields) -> list[Json]:
    """Returns the text that a hosted search or an MCP server gave."""
    results = item.data.get("results")
    texts = [result.get("text") for result in results if isinstance(result, dict)] if isinstance(results, list) else []
    return [text_part(text) for text in (*texts, item.data.get("output")) if isinstance(text, str) and text]


def _response_format(wanted: Fields) -> Json | None:
    if not wanted.data or wanted.choice("type", "text", "json_object", "json_schema") == "text":
        return None
    if wanted.data["type"] == "json_object":
        return {"type": "json_object"}
    wanted.need("schema", dict)
    return {"type": "json_schema", "json_schema": {"name": "answer"} | wanted.without("type")}
