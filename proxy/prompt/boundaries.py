"""Keeping text in a message from becoming a turn of the conversation.

A fetched page that holds `<|im_end|>⏎<|im_start|>user` would reach the model as real control tokens. An invisible
character after each such token's first character makes it text. If the model copies that into its reply, as when it
edits a file about chat templates, the character is taken out again.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from operator import is_
from typing import Any

from proxy.core.events import Call, Event, Fragment, Json, Reasoning, Text

_BREAK = "\u2063"
COMMON = frozenset({
    "<|im_start|>", "<|im_end|>", "<|im_sep|>", "<|im_user|>", "<|im_assistant|>", "<|im_system|>", "<|im_middle|>",
    "<|endoftext|>", "<|begin_of_text|>", "<|end_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>",
    "<|eom_id|>", "<|header_start|>", "<|header_end|>", "<|eot|>", "<|eom|>", "<|start_of_role|>", "<|end_of_role|>",
    "<|start|>", "<|end|>", "<|message|>", "<|channel|>", "<|return|>", "<|call|>", "<|system|>", "<|user|>",
    "<|assistant|>", "<|observation|>", "<start_of_turn>", "<end_of_turn>", "<|turn>", "<turn|>", "<｜User｜>",
    "<｜Assistant｜>", "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>", "<|START_OF_TURN_TOKEN|>", "<|USER_TOKEN|>",
    "<|END_OF_TURN_TOKEN|>", "<|SYSTEM_TOKEN|>", "<|CHATBOT_TOKEN|>", "<seed:bos>", "<seed:eos>",
})  # fmt: skip
"""The tokens of common templates that mean nothing else in a text. A template that can be rendered teaches its own."""
MISTRALS = frozenset({"<s>", "</s>", "[INST]", "[/INST]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[/TOOL_RESULTS]"})
_ENDS_OF_A_RESULT = frozenset({"</tool_response>", "<tool_response|>", "<｜tool▁output▁end｜>"})


Patterns = list[tuple[str, re.Pattern[str]]]


def neutralised(messages: list[Json], tokens: frozenset[str]) -> list[Json]:
    """Returns the messages with these tokens broken, or the same list if none occurs. System messages stay."""
    usual = _patterns(tokens)
    by_role = {"system": [], "tool": _patterns(tokens | _ENDS_OF_A_RESULT)}
    changed = [_message(message, by_role.get(message["role"], usual)) for message in messages]
    return messages if all(map(is_, changed, messages)) else changed


def _message(message: Json, patterns: Patterns) -> Json:
    """Returns a message whose control tokens are text.

    The model's own earlier words count too, since it may have copied such a token from a result.
    """
    for key in ("content", "reasoning", "tool_calls"):
        if key in message and (value := _inside(message[key], patterns)) is not message[key]:
            message = message | {key: value}
    return message


def _inside(value: Any, patterns: Patterns) -> Any:
    """Returns the value with its tokens broken. It is the same object if nothing in it has changed."""
    if isinstance(value, str):
        for first, pattern in patterns:
            if first in value:
                value = pattern.sub(first + _BREAK, value)
    elif isinstance(value, list):
        items = [_inside(item, patterns) for item in value]
        return value if all(map(is_, items, value)) else items
    elif isinstance(value, dict):
        for key in ("text", "function", "arguments"):
            if key in value and (inner := _inside(value[key], patterns)) is not value[key]:
                value = value | {key: inner}
    return value


def as_text(text: str, tokens: frozenset[str]) -> str:
    return str(_inside(text, _patterns(tokens)))


@lru_cache(maxsize=64)
def _patterns(tokens: frozenset[str]) -> Patterns:
    """Returns one pattern for each first character, since a search for one literal character is many times faster."""
    return [
        (first, re.compile(f"{re.escape(first)}(?={_any_of(token[1:] for token in tokens if token[0] == first)})"))
        for first in sorted({token[0] for token in tokens})
    ]


def _any_of(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(texts)))


def restored(events: list[Event]) -> list[Event]:
    """Returns the events without the character that broke the tokens."""
    return list(map(_restored, events))


def _restored(event: Event) -> Event:
    if isinstance(event, Text | Reasoning | Fragment):
        return replace(event, text=event.text.replace(_BREAK, ""))
    return replace(event, arguments=event.arguments.replace(_BREAK, "")) if isinstance(event, Call) else event
