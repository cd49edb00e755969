"""From an engine's bytes to its JSON events: server-sent events, bare JSON lines (DJL) or one JSON body (LMDeploy 0.6).

Lines are split on bytes, because text splitters also break at U+2028, which is legal inside a JSON string.
"""

from typing import Any

import orjson

from proxy import jsonio
from proxy.errors import EngineError

_BOM = b"\xef\xbb\xbf"
_IGNORED = (b":", b"event:", b"id:", b"retry:")
_MAX_EVENT = 256 << 20


def _unreadable() -> EngineError:
    return EngineError(502, "The engine sent something that is neither JSON nor an event stream.", "engine_failed")


def _is_one_event(data: bytes) -> bool:
    return data.startswith(b"data: {") and data.endswith(b"}\n\n") and data.find(b"\n") == len(data) - 2


class Repeats:
    """The bytes around the text of a chunk. Most chunks differ from the last in nothing else, and need no parsing."""

    def __init__(self, before: bytes, after: bytes) -> None:
        self._before = before
        self._after = after
        self._inside = slice(len(before), -len(after))

    @classmethod
    def of(cls, data: bytes, text: str) -> "Repeats | None":
        """`data` is one whole event, whose only news is `text`."""
        before, key, after = data.partition(b'"content":')
        value = jsonio.dumps(text)
        found_once = after.lstrip().startswith(value) and key not in after
        if not (text and found_once and _is_one_event(data)):
            return None
        return cls(before + key, after.lstrip()[len(value) :])

    def text_in(self, data: bytes) -> str | None:
        if data.startswith(self._before) and data.endswith(self._after):
            try:
                text = orjson.loads(data[self._inside])
            except orjson.JSONDecodeError:
                return None
            return text if type(text) is str else None
        return None


class EventSplitter:
    """Collects bytes until they make whole events."""

    def __init__(self) -> None:
        self.done = False
        self._line: list[bytes] = []
        self._lines: list[bytes] = []
        """Lines that are JSON only together."""
        self._held = 0
        self._in_event = False
        self._after_return = False

    @property
    def between_events(self) -> bool:
        return not self._held and not self.done

    def feed(self, data: bytes, events: list[Any]) -> None:
        """Add the events that `data` completes. No data means the end."""
        if not self._held and _is_one_event(data):
            try:
                return events.append(_exact(data[6:]))
            except ValueError:
                pass
        if self._after_return and data == b"\n":
            self._after_return = False
            return None
        lines = (data.removeprefix(b"\n") if self._after_return else data).splitlines(keepends=True)
        self._after_return = data.endswith(b"\r")
        self._held += len(data)
        for line in lines if data else [b"\n"]:
            self._line.append(line)
            if line.endswith((b"\n", b"\r")):
                whole = b"".join(self._line)
                self._line = []
                self._take(whole.removeprefix(_BOM).strip(), events)
        if not data and self._lines:
            self._join(events)
        if not self._line and not self._lines:
            self._held = 0
        elif self._held > _MAX_EVENT:
            raise _unreadable()
        return None

    def _take(self, line: bytes, events: list[Any]) -> None:
        if not line:
            if self._lines and self._in_event:
                self._join(events)
            return
        if line.startswith(_IGNORED):
            return
        self._in_event = line.startswith(b"data:")
        if line.startswith(b"error:"):  # llama.cpp before 2025
            line = b'{"error":%b}' % line[6:]
        line = line.removeprefix(b"data:").lstrip()
        if line == b"[DONE]":
            self.done = True
        elif self._lines:
            self._lines.append(line)
        elif line:
            try:
                events.append(_exact(line))
            except ValueError:
                self._lines.append(line)

    def _join(self, events: list[Any]) -> None:
        whole = b"\n".join(self._lines)
        self._lines = []
        try:
            events.append(jsonio.loads(whole))
        except ValueError:
            raise _unreadable() from None


def _exact(data: bytes) -> Any:
    """Long integers matter only in arguments that come as an object."""
    if b'"arguments"' not in data:
        try:
            return orjson.loads(data)
        except orjson.JSONDecodeError:
            pass
    return jsonio.loads(data)
