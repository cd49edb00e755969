"""A request to Anthropic's Messages API, as Chat Completions."""

from proxy.core.events import Json
from proxy.errors import BadRequestError
from proxy.fronts.base import function_tool, with_media_after_results
from proxy.request.fields import Fields

_TRANSLATED = ("messages", "system", "tools", "tool_choice", "stop_sequences", "thinking", "output_config", "n")
_ANTHROPIC_ONLY = (
    *("metadata", "service_tier", "cache_control", "context_management", "container", "inference_geo"),
    *("output_format", "thread", "speed"),
)
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


def translate(fields: Fields, omissions: list[str]) -> Json:
    if fields.data.get("thread"):
        # This code makes the SDK's tool_runner send its whole history instead.
        problem = "needs stored state, and toolmend keeps none. Send the whole conversation in `messages`"
        raise BadRequestError("thread", problem, details={"details": {"error_code": "thread_unsupported_request"}})
    if fields.data.get("mcp_servers"):
        raise fields.wrong("mcp_servers", "is not supported. Declare the servers' tools in `tools`")
    if not fields.need("messages", list):
        raise fields.wrong("messages", "must not be empty")
    system = [_part(block) for block in fields.parts("system")]
    messages: list[Json] = [{"role": "system", "content": system}] if system else []
    for message in fields.objects("messages"):
        role = message.choice("role", "user", "assistant", "system")
        messages += [_assistant(message)] if role == "assistant" else _user(message, role)
    tools = []
    for tool in fields.objects("tools"):
        if tool.get("type", str) in (None, "custom"):
            schema = tool.need("input_schema", dict)
            strict = tool.get("strict", bool)
            tools.append(function_tool(tool.need("name", str), tool.get("description", str), schema, strict))
        else:
            omissions.append("A tool that Anthropic defines or hosts was left out.")
    body = fields.without(*_TRANSLATED, *_ANTHROPIC_ONLY) | {"messages": with_media_after_results(messages)}
    body |= _tool_choice(fields.object("tool_choice")) | ({"tools": tools} if tools else {})
    if stops := fields.get("stop_sequences", list):
        if not all(isinstance(stop, str) for stop in stops):
            raise fields.wrong("stop_sequences", "must be an array of strings")
        body["stop"] = stops
    if thinking := fields.object("thinking").get("type", str):
        switch = {"enable_thinking": thinking != "disabled"}
        body["chat_template_kwargs"] = switch | (fields.get("chat_template_kwargs", dict) or {})
    wanted = fields.object("output_config").object("format")
    if (wanted := wanted if wanted.data else fields.object("output_format")).data:
        schema = wanted.need("schema", dict)
        body["response_format"] = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    return body


def _tool_choice(choice: Fields) -> Json:
    if not choice.data:
        return {}
    kind = choice.choice("type", *_CHOICES, "tool")
    chosen = _CHOICES.get(kind) or {"type": "function", "function": {"name": choice.need("name", str)}}
    single = {"parallel_tool_calls": False} if choice.get("disable_parallel_tool_use", bool) else {}
    return {"tool_choice": chosen, **single}


def _part(block: Fields) -> Json:
    kind = block.need("type", str)
    if kind == "text":
        return {"type": "text", "text": block.need("text", str)}
    source = block.object("source") if kind in ("image", "document") else block
    if kind == "document" and source.data.get("type") == "text":
        return {"type": "text", "text": source.need("data", str)}
    if kind != "image":
        raise block.wrong("type", "is not supported here. Send text or an image")
    if source.choice("type", "base64", "url") == "url":
        return {"type": "image_url", "image_url": {"url": source.need("url", str)}}
    url = f"data:{source.need('media_type', str)};base64,{source.need('data', str)}"
    return {"type": "image_url", "image_url": {"url": url}}


def _user(message: Fields, role: str) -> list[Json]:
    results = []
    parts = []
    for block in message.parts("content"):
        if block.data.get("type") == "tool_result":
            content = [{"type": "text", "text": "Error:"}] if block.get("is_error", bool) else []
            content += map(_part, block.parts("content"))
            results.append({"role": "tool", "tool_call_id": block.need("tool_use_id", str), "content": content})
        else:
            parts.append(_part(block))
    return [*results, {"role": role, "content": parts}] if parts or not results else results


def _assistant(message: Fields) -> Json:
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
                function = {"name": block.need("name", str), "arguments": block.data.get("input")}
                calls.append({"id": block.need("id", str), "function": function})
            case _:
                parts.append(_part(block))
    return {"role": "assistant", "content": parts, "reasoning": "\n".join(thoughts), "tool_calls": calls}
