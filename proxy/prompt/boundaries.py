"""Finding control tokens in all that reaches a prompt from outside, as the template will see it, and breaking them."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from proxy import jsonio
from proxy.core.events import Json
from proxy.core.guard import BREAK, Guard, guard_for
from proxy.profile import Profile
from proxy.request.chat import ChatRequest

_COMMON = frozenset({
    "<|im_start|>", "<|im_end|>", "<|im_sep|>", "<|im_user|>", "<|im_assistant|>", "<|im_system|>", "<|im_middle|>",
    "<|endoftext|>", "<|begin_of_text|>", "<|end_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>",
    "<|eom_id|>", "<|header_start|>", "<|header_end|>", "<|eot|>", "<|eom|>", "<|start_of_role|>", "<|end_of_role|>",
    "<|start|>", "<|end|>", "<|message|>", "<|channel|>", "<|return|>", "<|call|>", "<|system|>", "<|user|>",
    "<|assistant|>", "<|observation|>", "<start_of_turn>", "<end_of_turn>", "<|turn>", "<turn|>", "<｜User｜>",
    "<｜Assistant｜>", "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>", "<|START_OF_TURN_TOKEN|>", "<|USER_TOKEN|>",
    "<|END_OF_TURN_TOKEN|>", "<|SYSTEM_TOKEN|>", "<|CHATBOT_TOKEN|>", "<seed:bos>", "<seed:eos>",
})  # fmt: skip
"""The tokens of common templates that mean nothing else in a text. A template that can be rendered teaches its own."""
_MISTRALS = frozenset({"<s>", "</s>", "[INST]", "[/INST]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[/TOOL_RESULTS]"})
ENDS_OF_A_RESULT = frozenset({"</tool_response>", "<tool_response|>", "<｜tool▁output▁end｜>"})
_ESCAPE = re.compile(r"\\(?:u(?!00[01]|0022|005[cC]|[dD][89a-fA-F])([0-9a-fA-F]{4})|(.))")
"""In JSON. The first group has the escapes that JSON does not need."""

_LARGE = 1 << 20

Change = Callable[[str], str]


def suspects(profile: Profile) -> Guard:
    """Returns the guard for all that may be a control token of this model."""
    mistrals = _MISTRALS if profile.ids == "mistral" else frozenset()
    return guard_for(_COMMON | ENDS_OF_A_RESULT | profile.template.boundary_tokens | mistrals)


def tokens_in(request: ChatRequest, guard: Guard) -> set[str]:
    declared = [request.declarations, _shown_format(request), request.options.get("documents")]
    texts = [_plain_json(jsonio.dumps(declared).decode())]

    def collect(text: str) -> str:
        texts.append(text)
        return text

    for message in _history(request):
        if message["role"] == "system":
            continue
        for key, value in message.items():
            if isinstance(value, str):
                texts.append(value)
            elif key == "tool_calls":
                for call in value:
                    texts += call["id"], call["function"]["name"], _plain_json(call["function"]["arguments"])
            else:
                _changed([part for part in value if part["type"] == "text"] if key == "content" else value, collect)
    # No token holds a line break. A large history is not joined, since that would be one more copy of it.
    batches = texts if sum(map(len, texts)) > _LARGE else ["\n".join(texts)]
    return {token for text in batches for token in guard.found_in(text)}


def holds_a_break(request: ChatRequest) -> bool:
    """Returns whether the client itself has sent the guard's character, plain or escaped."""
    text = jsonio.text([request.messages, request.declarations, request.options])
    return BREAK in text or "\\u2063" in text


def guarded(request: ChatRequest, guard: Guard) -> ChatRequest:
    """Returns the request with the guard's tokens broken.

    A system message is the operator's own prompt, and so is a last message that the model is to go on from.
    """
    history = _history(request)
    options = request.options
    if "documents" in options:
        options = options | {"documents": _changed(options["documents"], guard.broken)}
    return replace(
        request,
        messages=guarded_messages(history, guard) + request.messages[len(history) :],
        declarations=_changed(request.declarations, guard.broken),
        answer_schema=_changed(_shown_format(request), guard.broken) or request.answer_schema,
        options=options,
    )


def guarded_messages(messages: list[Json], guard: Guard) -> list[Json]:
    """The model's own earlier words count too, since it may have copied such a token from a result."""
    outside_results = guard_for(guard.tokens - ENDS_OF_A_RESULT)
    return [
        one
        if one["role"] == "system"
        else _in_message(one, (guard if one["role"] == "tool" else outside_results).broken)
        for one in messages
    ]


def _history(request: ChatRequest) -> list[Json]:
    return request.messages[:-1] if request.continues else request.messages


def _shown_format(request: ChatRequest) -> Json | None:
    return request.answer_schema if request.calls_or_answers_in_format else None


def _in_message(message: Json, change: Change) -> Json:
    content = message["content"]
    changed = {key: _changed(value, change) for key, value in message.items() if key not in ("content", "tool_calls")}
    if isinstance(content, str):
        changed["content"] = change(content)
    else:
        changed["content"] = [_changed(part, change) if part["type"] == "text" else part for part in content]
    if "tool_calls" in message:
        changed["tool_calls"] = [_in_call(call, change) for call in message["tool_calls"]]
    return changed


def _in_call(call: Json, change: Change) -> Json:
    """The engine decodes the arguments before it renders them, and Go's clients write `<` as an escape."""
    function = call["function"]
    plain = _plain_json(function["arguments"])
    changed = change(plain)
    arguments = function["arguments"] if changed == plain else changed
    return call | {"id": change(call["id"]), "function": {"name": change(function["name"]), "arguments": arguments}}


def _plain_json(text: str) -> str:
    def plain(escape: re.Match[str]) -> str:
        return chr(int(escape[1], 16)) if escape[1] else "/" if escape[2] == "/" else escape[0]

    return _ESCAPE.sub(plain, text) if "\\u" in text or "\\/" in text else text


def _changed(value: Any, change: Change) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [_changed(item, change) for item in value]
    if isinstance(value, dict):
        return {change(key): _changed(member, change) for key, member in value.items()}
    return value
