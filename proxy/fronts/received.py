"""What a client received, read back from the bytes of a response, in the words of the client's own API.

It is given nothing else, so it cannot show what was not sent. The bytes may be ours or an engine's.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from proxy import jsonio
from proxy.core.events import Json
from proxy.errors import EngineError
from proxy.upstream.sse import EventSplitter

_KINDS = {"text": "content", "message": "content", "thinking": "reasoning", "reasoning": "reasoning"}
_CALLS = ("tool_use", "function_call", "custom_tool_call", "tool_search_call")


@dataclass
class Part:
    """One part of a response.

    `kind` is `reasoning`, `content`, `call`, `error`, `end` or `other`, such as a hosted tool's item.
    `label` is a tool's name, or the field's own.
    """

    kind: str
    label: str = ""
    choice: int = 0
    pieces: list[str] = field(default_factory=list)
    id: str = ""
    flaw: str = ""
    """Why an SDK cannot use a call, whatever its arguments say."""
    is_cut: bool = False
    """The end is that of the token limit."""
    is_plain_text: bool = False
    """The call is to a custom tool, which takes text in the place of arguments."""

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def add(self, text: object) -> None:
        self.pieces.append(text if isinstance(text, str) else jsonio.text(text))


class Received:
    """Collects the parts of one response. `read_back` is its front's way to read an event, or a whole body."""

    def __init__(self, read_back: Callable[[Json, "Received"], None]) -> None:
        self.by_place: dict[tuple[int, object], Part] = {}
        self.id = ""
        self.is_unreadable = False
        """Some bytes were not in the API's form, so nothing from there on was read."""
        self._read_back = read_back
        self._splitter = EventSplitter()

    @property
    def parts(self) -> list[Part]:
        return sorted(self.by_place.values(), key=lambda part: (part.kind == "error", part.choice))

    def feed(self, data: bytes) -> None:
        """Reads more bytes. No data means the end."""
        if self.is_unreadable:
            return
        events: list[Any] = []
        try:
            self._splitter.feed(data, events)
            for event in events:
                if error := event.get("error") or (event.get("object") == "error" and event):
                    self.note_error(error)
                else:
                    self._read_back(event, self)
        except (EngineError, AttributeError, TypeError, LookupError, ValueError):
            self.is_unreadable = True

    def part(self, place: object, kind: str, label: str = "", choice: int = 0) -> Part:
        """Returns the part at a place in a choice. It is made if there is none yet."""
        if (choice, place) not in self.by_place:
            self.by_place[choice, place] = Part(kind, label, int(choice))
        return self.by_place[choice, place]

    def note_error(self, error: object) -> None:
        fields = error if isinstance(error, dict) else {"message": error}
        part = self.part("error", "error", str(fields.get("code") or fields.get("type") or ""))
        part.pieces = [str(fields.get("message"))]

    def note_end(self, name: str, reason: str, *, is_cut: bool, choice: int = 0) -> None:
        self.by_place[choice, "end"] = Part("end", name, int(choice), [str(reason)], is_cut=is_cut)

    def open_block(self, place: int, block: Json, text: object) -> Part:
        """Starts a block of Messages, or an item of Responses, anew."""
        kind = "call" if block["type"] in _CALLS else _KINDS.get(block["type"], "other")
        label = "" if kind in _KINDS.values() else str(block.get("name", block["type"].removesuffix("_call")))
        part = self.by_place[0, place] = Part(kind, label, is_plain_text=block["type"] == "custom_tool_call")
        part.add(text)
        return part
