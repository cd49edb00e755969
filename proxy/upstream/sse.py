"""From an engine's bytes to its JSON events: server-sent events, bare JSON lines (DJL) or one JSON body (LMDeploy 0.6).

Lines are split on bytes, because text splitters also break at U+2028, which is legal inside a JSON string.
"""

from contextlib import suppress
from typing import Any

import orjson

from proxy import jsonio
from proxy.errors import EngineError

_DONE = b"data: [DONE]\n\n"
_USAGE = b'"usage":{'
_BOM = b"\xef\xbb\xbf"
_IGNORED = (b":", b"event:", b"id:", b"retry:")
_MAX_EVENT = 256 << 20


def _unreadable() -> EngineError:
    return EngineError(502, "The engine sent something that is neither JSON nor an event stream.", "engine_failed")


def _is_one_event(data: bytes) -> bool:
    return data.startswith(b"data: {") and data.endswith(b"}\n\n") and data.find(b"\n") == len(data) - 2


class Repeats:
    """The bytes around the text of a chunk. Most chunks differ from the last in nothing else, and need no parsing.

    A chunk may also end in the token counts so far, which are read only if they are asked for.
    """

    def __init__(self, before: bytes, after: bytes) -> None:
        self._before = before
        self._after, self._counted, _ = after.partition(_USAGE)
        self._after += self._counted
        self._last = b""

    @classmethod
    def of(cls, data: bytes, text: str) -> "Repeats | None":
        """Returns the bytes around `text` in `data`, which ends in a whole event whose only news is that text."""
        data = data[:-2].rpartition(b"\n\n")[2] + data[-2:]
        before, key, after = data.partition(b'"content":' if b'"content":' in data else b'"text":')
        value = jsonio.dumps(text)
        found_once = after.lstrip().startswith(value) and key not in after
        counts_come_last = b'"finish_reason"' not in after.partition(_USAGE)[2] and _USAGE not in before
        if not (text and found_once and _is_one_event(data)) or not counts_come_last:
            return None
        return cls(before + key, after.lstrip()[len(value) :])

    def text_in(self, data: bytes) -> str | None:
        """Returns the text of one event or of several, if each is a repeat."""
        if data.find(b"\n") == len(data) - 2:
            return self._text_of(data)
        *events, rest = data.split(b"\n\n")
        texts = [None if b"\n" in event else self._text_of(event + b"\n\n") for event in events]
        return None if rest or None in texts else "".join(filter(None, texts)) or None

    def _text_of(self, data: bytes) -> str | None:
        end = data.rfind(self._after)
        is_whole = data[-3:] == b"}\n\n" if self._counted else end + len(self._after) == len(data)
        if end < 0 or not is_whole or not data.startswith(self._before):
            return None
        try:
            text = orjson.loads(data[len(self._before) : end])
        except orjson.JSONDecodeError:
            return None
        self._last = data
        return text if type(text) is str else None

    @property
    def usage(self) -> Any:
        """Returns the usage in the last chunk that was repeated, if there was one and it had any."""
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(self._last[6:]).get("usage") if self._counted else None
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
        """Adds the events that `data` completes. No data means the end."""
        plain = data.removesuffix(_DONE)
        if not self._held and plain.startswith(b"data: {") and plain.endswith(b"}\n\n"):  # as nearly all reads are
            try:
                events += _exact(b"[%b]" % plain[6:].replace(b"}\n\ndata: {", b"},{"))
            except ValueError:
                pass
            else:
                self.done |= len(plain) < len(data)
                return
        if self._after_return and data == b"\n":
            self._after_return = False
            return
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
    """Returns an event's value with its long integers exact. They matter only in arguments that come as an object."""
    if b'"arguments"' not in data:
        try:
            return orjson.loads(data)
        except orjson.JSONDecodeError:
            pass
    return jsonio.loads(data)
