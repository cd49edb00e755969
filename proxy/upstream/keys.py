"""Masking the key that a request was sent with, in the engine's response. Some gateways quote a key that they refuse.

Every response passes through here, so no error, no passed-on body and no recording is masked anywhere else.
"""

import json
import re
from collections.abc import Iterable
from urllib.parse import quote

_HOLD_A_KEY = (b"authorization", b"api-key")
_MASK = b"[key]"
_ERROR = re.compile(rb'"(?:error|detail)"\s{0,4}:|"(?:object|type)"\s{0,4}:\s{0,4}"error"|(?:^|\n)error:')
_LONGEST_SIGN = 32
_SHORTEST_KEY = 6
"""A shorter one is a placeholder such as `EMPTY`, and would match ordinary words."""


class KeyMask:
    """Masks one response as it arrives. A model's own text is left alone: a client's key may be an ordinary word.

    With `only_refusals`, a response that begins well is not searched for an error event either.
    """

    def __init__(self, request_headers: Iterable[tuple[bytes, bytes]], status: int, *, only_refusals: bool) -> None:
        keys = [value.partition(b" ")[2].strip() or value for name, value in request_headers if name in _HOLD_A_KEY]
        self._spellings = sorted(
            {one for key in keys if len(key) >= _SHORTEST_KEY for one in _spellings(key)}, key=len
        )[::-1]
        self._is_error = status >= 300
        self.is_active = bool(self._spellings) and (self._is_error or not only_refusals)
        self._last = b""
        self._held = b""

    def masked(self, data: bytes) -> bytes:
        for spelling in self._spellings:
            data = data.replace(spelling, _MASK)
        return data

    def add(self, data: bytes) -> bytes:
        """Returns what can be passed on now. In an error, an end that may begin a key waits. No data means the end."""
        if not self._is_error:
            joined = self._last + data
            # This runs for every token. No sign spans two events, and on bytes `find` is far quicker than `in`.
            self._last = b"" if data[-2:] == b"\n\n" else joined[-_LONGEST_SIGN:]
            may_be_error = joined.find(b"error") >= 0 or joined.find(b"detail") >= 0
            self._is_error = may_be_error and _ERROR.search(joined) is not None
            if not self._is_error:
                return data
        ready = self.masked(self._held + data)
        sizes = (size for key in self._spellings for size in range(1, len(key)) if ready.endswith(key[:size]))
        end = len(ready) - (max(sizes, default=0) if data else 0)
        self._held = ready[end:]
        return ready[:end]


def _spellings(key: bytes) -> set[bytes]:
    text = key.decode("latin-1")
    in_json = json.dumps(text)[1:-1]
    return {key, in_json.encode(), in_json.replace("/", "\\/").encode(), quote(key, safe="").encode()}
