"""JSON in and out, quickly and without loss.

orjson does the ordinary work. It turns an integer beyond 64 bits into a float and refuses half a surrogate pair, so
those documents go through `json`. So do large ones: orjson reserves about ten times their size, and crashes without.
"""

import gc
import json
import re
from _json import encode_basestring, make_encoder
from contextlib import suppress
from typing import Any

import orjson

MAX_NESTING = 128
MAX_VALUES = 1_000_000
"""The most that a client may send. A parsed value takes up to forty times the room of its text."""
LARGE = 4 << 20
SLICE = 1 << 18
_TOKENS = re.compile(rb'"tokens"\s*:\s*\[')
_SPARSE = 20
# `json.dumps` would make this anew for each call of a history, which takes longer than to use it.
_FOR_READING = make_encoder(None, json.JSONEncoder().default, encode_basestring, None, ": ", ", ", False, False, True)


class _NotFinite(float):
    """A float that is infinite or not a number.

    orjson would write a float like this as null. It refuses a subclass, which sends the document to `json`.
    """


class Verbatim:
    """JSON text that goes into a document as it is, so that its numbers keep their digits."""

    def __init__(self, text: str | bytes) -> None:
        self.text = text


class TokenIds(Verbatim):
    """A prompt's token ids, as the engine wrote them. They only go back to it, and parsing them would cost the most."""

    text: bytes

    def __len__(self) -> int:
        return self.text.count(b",") + bool(self.text[1:-1].strip())

    def followed_by(self, more: "TokenIds") -> "TokenIds":
        return TokenIds(b"%b,%b" % (self.text[:-1], more.text[1:])) if self and more else self or more

    def __bool__(self) -> bool:
        return bool(self.text[1:32].strip(b" \n]"))

    def last(self, count: int) -> list[int]:
        end = self.text[1:-1] if len(self.text) < 32 * count else self.text[-32 * count : -1].partition(b",")[2]
        return list(orjson.loads(b"[%b]" % end)[-count:])


def loads_with_ids(data: bytes) -> Any:
    """Returns the answer of a tokenizer's route, in which the list `tokens` stays text."""
    if (found := _TOKENS.search(data)) is None:
        return loads(data)
    start = found.end() - 1
    end = data.find(b"]", start) + 1
    return loads(data[:start] + b"[]" + data[end:]) | {"tokens": TokenIds(data[start:end])}


def loads(data: bytes, nesting: int = MAX_NESTING) -> Any:
    """Returns the value of a JSON document. It raises ValueError for what is not JSON, or is nested too deeply."""
    return loads_counted(data, nesting)[0]


def is_object(text: str) -> bool:
    """Returns True if a text is plainly a JSON object, with too few brackets to be nested too deeply."""
    if len(text) > MAX_NESTING and (len(text) > SLICE or text.count("{") + text.count("[") > MAX_NESTING):
        return False
    try:
        return type(orjson.loads(text)) is dict
    except orjson.JSONDecodeError:
        return False


def loads_counted(data: bytes, nesting: int = MAX_NESTING) -> tuple[Any, int]:
    """Returns the same as `loads`, with the number of values in it."""
    if len(data) <= LARGE:
        with suppress(orjson.JSONDecodeError):
            value = orjson.loads(data)
            count, largest_float = _walk(value, nesting)
            if largest_float < 2.0**63:
                return value, count
    try:
        value = json.loads(data, parse_constant=_NotFinite, parse_float=_float)
    except RecursionError:
        raise ValueError(f"it is nested more than {nesting} deep") from None
    return value, _walk(value, nesting)[0]


class Structure:
    """Follows JSON text piece by piece, without parsing it, and tells what stands outside its strings."""

    def __init__(self) -> None:
        self.in_string = False
        self._escape = b""

    def of(self, data: bytes) -> bytes:
        piece = (self._escape + data).replace(b"\\\\", b"").replace(b'\\"', b"")
        self._escape = b"\\" if piece.endswith(b"\\") else b""
        parts = piece.split(b'"')
        outside = b"".join(parts[self.in_string :: 2])
        self.in_string ^= len(parts) % 2 == 0
        return outside


def count_values(data: bytes) -> int:
    """Returns about how many values JSON text holds, without parsing it. It stops counting past `MAX_VALUES`."""
    at_most = sum(map(data.count, (b",", b"[", b"{")))
    if at_most < min(len(data) // _SPARSE, MAX_VALUES):  # as in prose and code: telling strings apart would not pay
        return at_most
    count = 0
    structure = Structure()
    for start in range(0, len(data), SLICE):
        count += sum(map(structure.of(data[start : start + SLICE]).count, (b",", b"[", b"{")))
        if count > MAX_VALUES:
            break
    return count


def _walk(value: object, nesting: int) -> tuple[int, float]:
    """Returns about how many values there are and the largest float, and raises if they are nested too deeply."""
    level: list[Any] = [value]
    largest = 0.0
    count = 0
    for _ in range(nesting + 1):
        count += len(level)
        kinds = set(map(type, level))
        if float in kinds:
            largest = max(largest, *[abs(node) for node in level if type(node) is float])
        if dict not in kinds and list not in kinds:
            return count, largest
        if _NotFinite in kinds:  # it refers to its class, and that to the whole program
            level = [node for node in level if type(node) is not _NotFinite]
        level = gc.get_referents(*level)  # the members of every list and object, with some keys, and no loop in Python
    raise ValueError(f"it is nested more than {nesting} deep")


def _float(text: str) -> float:
    number = float(text)
    return _NotFinite(number) if abs(number) == float("inf") else number


def dumps(value: object, *, is_large: bool = False) -> bytes:
    if not is_large:
        try:
            return orjson.dumps(value, default=_fragment)
        except orjson.JSONEncodeError:  # `suppress` would cost three calls for every token
            pass
    return json.dumps(value, separators=(",", ":"), default=lambda verbatim: json.loads(verbatim.text)).encode()


def _fragment(verbatim: Verbatim) -> orjson.Fragment:
    return orjson.Fragment(verbatim.text)


def text(value: object) -> str:
    """Returns JSON for a model or a person to read."""
    return "".join(_FOR_READING(value, 0))
