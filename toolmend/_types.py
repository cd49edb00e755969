"""The values that the library returns."""

import secrets
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class Text:
    """A piece of the message's content."""

    text: str


@dataclass(frozen=True, slots=True)
class Reasoning:
    """A piece of the model's reasoning."""

    text: str


@dataclass(frozen=True, slots=True)
class Call:
    """A call to one of the declared tools. If it breaks the tool's schema, the message has a fault for it."""

    name: str
    arguments: dict[str, Any] = field(hash=False)
    """The arguments, with the types that the tool's schema asks for."""
    arguments_json: str = field(repr=False)
    """The same as JSON text, in which every number keeps the digits that the model wrote."""
    repairs: tuple[str, ...] = ()
    """The kinds of mistake that were put right, such as `missing_closer`."""
    id: str = field(default_factory=lambda: f"call_{secrets.token_hex(12)}", compare=False, repr=False)
    """A random id, by which the tool's result can refer to this call."""


Event = Text | Reasoning | Call
"""What a `Parser` returns as a stream goes on. Calls come last, once the reply has ended."""


@dataclass(frozen=True, slots=True)
class Fault:
    """Something wrong with a reply."""

    kind: Literal["schema", "unreadable", "unknown_tool", "in_doubt", "stall"]
    reason: str
    """What is wrong, in words that can be shown to the model."""
    call: int | None = None
    """The call's index in `Message.calls`. Only a call that breaks its schema is among those."""
    name: str | None = None
    """The name that the model called, if it can be told."""
    path: tuple[str | int, ...] = ()
    """The keys and indexes that lead to the faulty value. It is empty if no single value is at fault."""
    text: str = field(default="", repr=False)
    """The call as the model wrote it."""


@dataclass(frozen=True, slots=True)
class Message:
    """All that was read in one reply."""

    content: str
    """The text for the user. The markup of a call that could not be read stays in it."""
    reasoning: str
    calls: tuple[Call, ...]
    faults: tuple[Fault, ...]
    notes: tuple[str, ...]
    """Sentences on whatever else was left out or not checked, such as a call that the token limit cut off."""

    def to_openai(self) -> dict[str, Any]:
        """Returns an assistant message for Chat Completions, with the reasoning as `reasoning_content`."""
        message: dict[str, Any] = {"role": "assistant", "content": self.content or (None if self.calls else "")}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        if self.calls:
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments_json}}
                for call in self.calls
            ]
        return message
