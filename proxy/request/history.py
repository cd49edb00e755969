"""Earlier turns in one plain form, so that nothing a client echoes can break a later turn."""

from collections import deque
from itertools import groupby
from typing import Any, Self

from proxy import jsonio
from proxy.core.events import Json, Repair
from proxy.core.scan.cursor import run_to_end
from proxy.core.tools.schema import Schema
from proxy.core.values.literals import read_whole
from proxy.core.values.tree import Object, Repairs, UnreadableError
from proxy.core.values.writer import write
from proxy.errors import BadRequestError
from proxy.request.fields import Fields
from proxy.request.media import content_of, text_of_file, text_part

_ROLES = {"developer": "system", "function": "tool"}
_SDK_ONLY = ("parsed", "refusal", "annotations", "audio", "function_call", "cache_control", "provider_specific_fields")
_REWRITTEN = ("content", "tool_calls", "reasoning", "reasoning_content", *_SDK_ONLY)
UNPARSED = "unparsed_arguments"
"""The key under which a history shows the text of a call that cannot be read."""
_MAX_REPAIRED = 20_000
_NO_REPLY = {"role": "assistant", "content": ""}
_NO_RESULT = "[This call has no result yet.]"


class JoinedText(str):
    """A content that came as several parts of text. An engine that takes parts can be given them again."""

    parts: list[str]

    def __new__(cls, parts: list[str]) -> Self:
        text = super().__new__(cls, "\n".join(parts))
        text.parts = parts
        return text


def read_messages(request: Fields, *, is_translated: bool) -> list[Json]:
    """Returns the messages in one plain form.

    Content is a string unless it holds media, reasoning is `reasoning`, and arguments are a JSON object's text.
    The calls of a request that `is_translated` must come from `past_call`, and are not checked again.
    """
    messages = [
        message
        if _is_plain(message, is_translated)
        else _message(Fields(message, request, "messages", at), keeps_parts=not is_translated)
        for at, message in enumerate(request.need("messages", list))
    ]
    # opencode ends a history so. A template would take it for a reply that is finished, or leave out its header.
    if messages[1:] and messages[-1] == _NO_REPLY and not request.data.get("continue_final_message"):
        messages.pop()
    return messages if is_in_call_order(messages) else _in_call_order(messages)


def is_in_call_order(messages: list[Json]) -> bool:
    """Returns whether each call has an id, and is answered at once and in turn, as agents nearly always send them."""
    awaited: list[Json] = []
    for message in messages:
        if message["role"] == "tool":
            if not awaited or not (call_id := awaited.pop()["id"]) or message.get("tool_call_id") != call_id:
                return False
        elif awaited:
            return False
        elif "tool_calls" in message:
            awaited = message["tool_calls"][::-1]
    return not awaited


def _in_call_order(messages: list[Json]) -> list[Json]:
    """Returns the messages with results in the order of their calls.

    Most templates show no ids, so only a result's place tells its call.
    """
    ordered: list[Json] = []
    calls: list[Json] = []
    for is_assistant, group in groupby(messages, lambda message: message["role"] == "assistant"):
        run = list(group)
        if is_assistant:
            calls = [call for message in run for call in message.get("tool_calls", ())]
        elif calls:
            results = _answers(calls, [message for message in run if message["role"] == "tool"])
            run = results + [message for message in run if message["role"] != "tool"]
        ordered += run
    return ordered


def _answers(calls: list[Json], results: list[Json]) -> list[Json]:
    """Returns the results in the order of the calls. Unless each names one of them, their own order has to do."""
    by_id: dict[str, deque[Json]] = {call["id"]: deque() for call in calls}
    for result in results:
        if not result.get("tool_call_id") or result["tool_call_id"] not in by_id:
            return results
        by_id[result["tool_call_id"]].append(result)
    found = [by_id[call["id"]].popleft() if by_id[call["id"]] else None for call in calls]
    while found and found[-1] is None:
        found.pop()
    # A gap would shift every later result to the wrong call.
    answers = [
        result or {"role": "tool", "tool_call_id": call["id"], "content": _NO_RESULT}
        for call, result in zip(calls, found, strict=False)
    ]
    return answers + [result for repeated in by_id.values() for result in repeated]


def _is_plain(message: object, has_plain_calls: bool) -> bool:
    """Returns whether a message is already in plain form, as most of a long history is."""
    if type(message) is not dict or type(message.get("content")) is not str:
        return False
    role = message.get("role")
    if len(message) == 2:
        return role in ("user", "assistant", "system")
    if role == "tool":
        return len(message) == 3 and type(message.get("tool_call_id")) is str
    if role != "assistant" or type(calls := message.get("tool_calls")) is not list or not calls:
        return False
    has_a_thought = type(thought := message.get("reasoning")) is str and thought != ""
    return len(message) == 3 + has_a_thought and (has_plain_calls or all(map(_is_plain_call, calls)))


def _is_plain_call(call: Any) -> bool:
    try:
        function = call["function"]
        has_its_keys = len(call) == 3 and call["type"] == "function" and len(function) == 2
        are_strings = type(call["id"]) is type(function["name"]) is type(function["arguments"]) is str
    except (KeyError, TypeError):
        return False
    return has_its_keys and are_strings and jsonio.is_object(function["arguments"])


def _message(fields: Fields, *, keeps_parts: bool) -> Json:
    role = fields.need("role", str)
    message = {key: value for key, value in fields.without(*_REWRITTEN).items() if value is not None}
    message |= {"role": _ROLES.get(role, role), "content": _content(fields, keeps_parts=keeps_parts)}
    fields.get("tool_call_id", str)
    if reasoning := fields.get("reasoning_content", str) or fields.get("reasoning", str) or _thinking(fields):
        message["reasoning"] = reasoning
    calls = [_call(call.get("id", str), _function(call)) for call in fields.objects("tool_calls")]
    if fields.get("function_call", dict):
        calls.append(_call(None, fields.object("function_call")))
    return message | {"tool_calls": calls} if calls else message


def _content(message: Fields, *, keeps_parts: bool) -> str | list[Json]:
    if type(content := message.data.get("content")) is str and content:
        return content
    parts = [_part(part) for part in message.parts("content") if part.data.get("type") != "thinking"]
    if keeps_parts and len(parts) > 1 and all(part["type"] == "text" for part in parts):
        return JoinedText([part["text"] for part in parts])
    return content_of(parts) or message.get("refusal", str) or ""


def _part(part: Fields) -> Json:
    match part.need("type", str):
        case "text" | "input_text" | "output_text":
            return text_part(part.need("text", str))
        case "refusal":
            return text_part(part.need("refusal", str))
        case "file" if (text := text_of_file(part.object("file").data)) is not None:
            return text_part(text)
        case _:
            return part.data


def _thinking(message: Fields) -> str:
    """Returns the reasoning in a message's content.

    Mistral's clients keep reasoning among the content, as a string or as parts of text.
    """
    if type(message.data.get("content")) is not list:
        return ""
    thoughts = (part for part in message.parts("content") if part.data.get("type") == "thinking")
    return "\n".join(piece.need("text", str) for thought in thoughts for piece in thought.parts("thinking"))


def _function(call: Fields) -> Fields:
    """Returns the function of a past call. The model knows a custom tool as a function of one string."""
    if call.data.get("type") != "custom":
        return call.object("function")
    custom = call.object("custom")
    return Fields(custom.data | {"arguments": {"input": custom.need("input", str)}}, call, "custom")


def _call(identifier: str | None, function: Fields) -> Json:
    return past_call(identifier or "", function.need("name", str), function.data.get("arguments"))


def past_call(identifier: str, name: str, arguments: object) -> Json:
    """Returns a call in plain form, whatever a client has made of its arguments."""
    text = jsonio.text(arguments) if isinstance(arguments, dict) else _as_object(arguments)
    return {"id": identifier, "type": "function", "function": {"name": name, "arguments": text}}


def _as_object(arguments: object) -> str:
    text = arguments if isinstance(arguments, str) else jsonio.text(arguments)
    if jsonio.is_object(text):
        return text
    if text.strip() in ("", "null"):
        return "{}"
    data = text.encode(errors="surrogatepass")
    if len(data) > jsonio.MAX_VALUES and jsonio.count_values(data) > jsonio.MAX_VALUES:
        raise BadRequestError("messages", f"has a call with more than {jsonio.MAX_VALUES:,} values in its arguments")
    try:
        if isinstance(jsonio.loads(data), dict):
            return text
    except ValueError:
        pass
    # The model should see what it wrote: the tool's result usually complains about it.
    return _repaired(text) or jsonio.text({UNPARSED: text})


def _repaired(text: str) -> str | None:
    repairs = Repairs()
    value = run_to_end(read_whole(text, repairs)) if len(text) < _MAX_REPAIRED else None
    if not isinstance(value, Object) or Repair.MISSING_CLOSER in repairs:
        return None
    try:
        return "".join(piece or "" for piece in write(value, Schema({}), repairs))
    except UnreadableError:
        return None
