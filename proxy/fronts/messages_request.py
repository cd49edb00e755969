"""A request to Anthropic's Messages API, as Chat Completions."""

import re

from proxy.core.events import Json
from proxy.errors import BadRequestError
from proxy.fronts.messages_tools import CHANGES, MessagesTools
from proxy.fronts.tools import LeftOut, named_choice
from proxy.request.chat import CONTINUED, text_of, thinking_switches
from proxy.request.fields import Fields
from proxy.request.history import past_call
from proxy.request.media import content_of, newest_user, plain_word, stand_in, text_in, text_part

_TRANSLATED = ("messages", "system", "tools", "tool_choice", "stop_sequences", "thinking", "output_config", "n")
_WITHOUT_EFFECT = (
    "service_tier",
    "context_management",
    "container",
    "inference_geo",
    "speed",
    "diagnostics",
    "fallbacks",
)
_ANTHROPIC_ONLY = ("metadata", "cache_control", "compaction", "output_format", "thread", *_WITHOUT_EFFECT)
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
# Claude Code's line changes within a conversation, and at the start of a prompt that would empty the prefix cache.
_BILLING = "x-anthropic-billing-header:"
_BILLING_LINE = re.compile(rf"^{_BILLING}.*\n*", re.MULTILINE | re.IGNORECASE)


def translate(fields: Fields, left_out: LeftOut) -> Json:
    if fields.data.get("thread"):
        # This code makes the SDK's tool_runner send its whole history instead.
        problem = "needs stored state, and toolmend keeps none. Send the whole conversation in `messages`"
        raise BadRequestError("thread", problem, details={"details": {"error_code": "thread_unsupported_request"}})
    if fields.data.get("mcp_servers"):
        raise fields.wrong("mcp_servers", "is not supported. Declare the servers' tools in `tools`")
    if fields.data.get("compaction"):
        raise fields.wrong("compaction", "is not supported. Ask the model for a summary in an ordinary request")
    if not fields.need("messages", list):
        raise fields.wrong("messages", "must not be empty")
    left_out.without_effect(fields, *_WITHOUT_EFFECT)
    declared = MessagesTools(left_out)
    for tool in fields.objects("tools"):
        declared.declare(tool)
    history = _History(left_out.omissions, declared)
    messages = history.messages(fields)
    tools = declared.functions
    body = fields.without(*_TRANSLATED, *_ANTHROPIC_ONLY) | {"messages": messages}
    if left_out.tool_names and not tools:
        body["messages"] = left_out.tell_model(messages)
    else:
        body |= _tool_choice(fields.object("tool_choice")) | ({"tools": tools} if tools else {})
    if messages[-1]["role"] == "assistant" and "tool_calls" not in messages[-1]:
        body |= CONTINUED
    if stops := fields.get("stop_sequences", list):
        if not all(isinstance(stop, str) for stop in stops):
            raise fields.wrong("stop_sequences", "must be an array of strings")
        body["stop"] = stops
    if thinking := fields.object("thinking").get("type", str):
        switch = thinking_switches(is_on=thinking != "disabled")
        body["chat_template_kwargs"] = switch | (fields.get("chat_template_kwargs", dict) or {})
    if effort := history.effort or fields.object("output_config").get("effort", str):
        body["reasoning_effort"] = effort
    wanted = fields.object("output_config").object("format")
    if (wanted := wanted if wanted.data else fields.object("output_format")).data:
        schema = wanted.need("schema", dict)
        body["response_format"] = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    return body


def _tool_choice(choice: Fields) -> Json:
    if not choice.data:
        return {}
    kind = choice.choice("type", *_CHOICES, "tool")
    chosen = _CHOICES.get(kind) or named_choice(choice.need("name", str))
    single = {"parallel_tool_calls": False} if choice.get("disable_parallel_tool_use", bool) else {}
    return {"tool_choice": chosen, **single}


class _History:
    """Turns blocks into messages. A block that no model can take becomes a note, except where it is `own`.

    That is in the newest user message itself, whose sender can still be told.
    """

    def __init__(self, omissions: list[str], tools: MessagesTools) -> None:
        self.effort: str | None = None
        """What the newest system message with an `output_config` asks for."""
        self._omissions = omissions
        self._tools = tools

    def messages(self, fields: Fields) -> list[Json]:
        system = list(filter(None, map(_without_billing, self._parts(fields, "system"))))
        messages: list[Json] = [{"role": "system", "content": system}] if system else []
        given = list(fields.objects("messages"))
        roles = [message.choice("role", "user", "assistant", "system") for message in given]
        own = newest_user(len(roles), roles.__getitem__)
        for at, message in enumerate(given):
            if roles[at] == "assistant":
                messages.append(self._assistant(message))
            elif roles[at] == "system":
                messages += self._system(message, is_past=at < (own or 0))
            else:
                messages += self._user(message, own=at == own)
        if not messages:
            raise fields.wrong("messages", "must hold a message with content")
        last = messages[-1]
        has_nothing_to_continue = last["role"] == "assistant" and "tool_calls" not in last and not _has_text(last)
        return messages[:-1] if has_nothing_to_continue and len(messages) > 1 else messages

    def _system(self, message: Fields, *, is_past: bool) -> list[Json]:
        self.effort = message.object("output_config").get("effort", str) or self.effort
        parts = self._parts(message, "content")
        is_cleared = is_past and message.data.get("clear_at") == "next_user_message"
        return [{"role": "system", "content": parts}] if parts and not is_cleared else []

    def _user(self, message: Fields, *, own: bool) -> list[Json]:
        results = []
        parts = []
        for block in message.parts("content"):
            if block.data.get("type") == "tool_result":
                content = self._result(block)
                results.append({"role": "tool", "tool_call_id": block.need("tool_use_id", str), "content": content})
            else:
                parts += self._block(block, own=own)
        return [*results, {"role": "user", "content": content_of(parts)}] if parts or not results else results

    def _result(self, block: Fields) -> str | list[Json]:
        heading = [text_part("Error:")] if block.get("is_error", bool) else []
        text = block.data.get("content")
        return text if type(text) is str and not heading else content_of(heading + self._parts(block, "content"))

    def _assistant(self, message: Fields) -> Json:
        parts = []
        thoughts = []
        calls = []
        for block in message.parts("content"):
            match block.data.get("type"):
                case "thinking":
                    thoughts.append(block.need("thinking", str))
                case "redacted_thinking":
                    pass  # only Anthropic can read it
                case "tool_use":
                    calls.append(past_call(block.need("id", str), block.need("name", str), block.data.get("input")))
                case _:
                    parts += self._block(block)
        made: Json = {"role": "assistant", "content": content_of(parts) if parts else ""}
        if calls:
            made["tool_calls"] = calls
        return made | {"reasoning": "\n".join(thoughts)} if thoughts else made

    def _parts(self, holder: Fields, key: str, *, own: bool = False) -> list[Json]:
        """Returns some content as chat's parts. A hosted tool's result holds one block in the place of a list."""
        blocks = [holder.object(key)] if _holds_one_block(holder, key) else holder.parts(key)
        return [part for block in blocks for part in self._block(block, own=own)]

    def _block(self, block: Fields, *, own: bool = False) -> list[Json]:
        match kind := block.need("type", str):
            case "text":
                return [text_part(block.need("text", str))]
            case "image" if block.object("source").data.get("type") in ("base64", "url"):
                return [_image(block.object("source"))]
            case "document":
                return _heading(block, "title", "context") + self._document(block, own=own)
            case "search_result" | "web_search_result" | "web_fetch_result":
                return _heading(block, "title", "source", "url") + self._parts(block, "content", own=own)
            case "web_search_tool_result" | "web_fetch_tool_result" | "mcp_tool_result" | "compaction":
                for change in block.objects("tool_changes"):
                    self._tools.change(change)
                return self._parts(block, "content", own=own)
            case _ if kind in CHANGES:
                self._tools.change(block)
                return []
            case "tool_reference":
                return [text_part(f"The tool {block.need('tool_name', str)} can now be called.")]
            case _:
                return [self._untaken(block, kind, own=own)]

    def _document(self, block: Fields, *, own: bool) -> list[Json]:
        source = block.object("source")
        if source.data.get("type") == "content":
            return self._parts(source, "content", own=own)
        if source.data.get("type") == "text":
            return [text_part(source.need("data", str))]
        text = text_in(source.data.get("media_type"), source.data.get("data"))
        if text is None:
            return [self._untaken(block, source.get("media_type", str) or "document", own=own)]
        return [text_part(text)]

    def _untaken(self, block: Fields, kind: str, *, own: bool) -> Json:
        if own:
            problem = (
                f"is content that the model cannot take ({plain_word(kind)}). Send text, or an image's data or URL"
            )
            raise block.wrong("type", problem)
        return stand_in(kind, self._omissions)


def _holds_one_block(holder: Fields, key: str) -> bool:
    return isinstance(holder.data.get(key), dict) and str(holder.data.get("type")).startswith("web_")


def _has_text(message: Json) -> bool:
    return bool(text_of(message["content"]).strip("\n"))


def _without_billing(part: Json) -> Json | None:
    if part["type"] != "text":
        return part
    text = _BILLING_LINE.sub("", part["text"]) if _BILLING in part["text"].lower() else part["text"]
    return text_part(text) if text else None


def _heading(block: Fields, *keys: str) -> list[Json]:
    return [text_part(value) for key in keys if isinstance(value := block.data.get(key), str) and value]


def _image(source: Fields) -> Json:
    if source.data["type"] == "url":
        return {"type": "image_url", "image_url": {"url": source.need("url", str)}}
    url = f"data:{source.need('media_type', str)};base64,{source.need('data', str)}"
    return {"type": "image_url", "image_url": {"url": url}}
