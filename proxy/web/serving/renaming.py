"""Changing the model's name in JSON that passes, and no other byte of it."""

import re

from proxy import jsonio

_MODEL = re.compile(rb'(?<!\\)("model"\s{0,64}:\s{0,64})"(?:[^"\\]|\\.){0,900}+"')
_LONGEST_FIELD = 2048


class Renaming:
    """Renames the model in one body. A key `model` that lies deeper, as in a call's arguments, is left alone.

    An event of a stream may wrap the response in one more object.
    """

    def __init__(self, name: str, *, is_event_stream: bool = False) -> None:
        self._name = jsonio.dumps(name)
        self._deepest = 2 if is_event_stream else 1
        self._structure = jsonio.Structure()
        self._depth = 0
        self._held = b""

    def whole(self, data: bytes) -> bytes:
        slices = (data[start : start + jsonio.SLICE] for start in range(0, len(data), jsonio.SLICE))
        return b"".join(map(self.add, (*slices, b"")))

    def add(self, data: bytes) -> bytes:
        """Returns what can be sent now, which is all but the end of an unfinished line. No data means the end."""
        text = self._held + data
        ready = []
        done = 0
        for found in _MODEL.finditer(text):
            ready.append(self._followed(text[done : found.start()]))
            is_own = self._depth <= self._deepest
            ready.append(self._followed(found[1] + self._name if is_own else found[0]))
            done = found.end()
        end = max(done, text.rfind(b"\n") + 1, len(text) - _LONGEST_FIELD) if data else len(text)
        self._held = text[end:]
        return b"".join([*ready, self._followed(text[done:end])])

    def _followed(self, data: bytes) -> bytes:
        outside = self._structure.of(data)
        self._depth += outside.count(b"{") - outside.count(b"}")
        return data
