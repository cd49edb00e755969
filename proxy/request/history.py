"""Earlier turns in one plain form, so that nothing a client echoes can break a later turn."""

from proxy import jsonio
from proxy.core.events import Json
from proxy.core.scan.cursor import run_to_end
from proxy.core.tools.schema import Schema
from proxy.core.values.literals import read_whole
from proxy.core.values.tree import Object, UnreadableError
from proxy.core.values.writer import write
from proxy.request.fields import Fields

_ROLES = {"developer": "system", "function": "tool"}
_SDK_ONLY = ("parsed", "refusal", "annotations", "audio", "function_call", "cache_control", "provider_specific_fields")
_REWRITTEN = ("content", "tool_calls", "reasoning", "reasoning_content", *_SDK_ONLY)
_MAX_REPAIRED = 20_000


def read_messages(request: Fields) -> list[Json]:
    """Content is a string unless it holds media, reasoning is `reasoning`, and arguments are a JSON object's text."""
    return [
        message if _is_plain(message) else _message(Fields(message, f"messages[{at}]"))
        for at, message in enumerate(request.need("messages", list))
    ]


def _is_plain(message: object) -> bool:
    """Most of a long history needs no work."""
    if type(message) is not dict or len(message) != 2:
        return False
    return type(message.get("content")) is str and message.get("role") in ("user", "assistant", "system")


def _message(fields: Fields) -> Json:
    role = fields.need("role", str)
    message = {key: value for key, value in fields.without(*_REWRITTEN).items() if value is not None}
    message |= {"role": _ROLES.get(role, role), "content": _content(fields)}
    fields.get("tool_call_id", str)
    if reasoning := fields.get("reasoning_content", str) or fields.get("reasoning", str):
        message["reasoning"] = reasoning
    calls = [_call(call.get("id", str), call.object("function")) for call in fields.objects("tool_calls")]
    if fields.get("function_call", dict):
        calls.append(_call(None, fields.object("function_call")))
    return message | {"tool_calls": calls} if calls else message


def _content(message: Fields) -> str | list[Json]:
    parts = []
    for part in message.parts("content"):
        kind = part.need("type", str)
        parts.append({"type": "text", "text": part.need(kind, str)} if kind in ("text", "refusal") else part.data)
    if any(part["type"] != "text" for part in parts):
        return parts
    return "\n".join(part["text"] for part in parts) or message.get("refusal", str) or ""


def _call(identifier: str | None, function: Fields) -> Json:
    called = {"name": function.need("name", str), "arguments": _arguments(function.data.get("arguments"))}
    return {"id": identifier or "", "type": "function", "function": called}


def _arguments(arguments: object) -> str:
    if isinstance(arguments, dict):
        return jsonio.text(arguments)
    text = arguments if isinstance(arguments, str) else jsonio.text(arguments)
    if text.strip() in ("", "null"):
        return "{}"
    try:
        if isinstance(jsonio.loads(text.encode(errors="surrogatepass")), dict):
            return text
    except ValueError:
        pass
    # The model should see what it wrote: the tool's result usually complains about it.
    return _repaired(text) or jsonio.text({"unparsed_arguments": text})


def _repaired(text: str) -> str | None:
    repairs: set[str] = set()
    value = run_to_end(read_whole(text, repairs)) if len(text) < _MAX_REPAIRED else None
    if not isinstance(value, Object) or "missing_closer" in repairs:
        return None
    try:
        return "".join(piece or "" for piece in write(value, Schema({}), repairs))
    except UnreadableError:
        return None
