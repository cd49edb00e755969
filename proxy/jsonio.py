"""JSON in and out, quickly and without loss.

orjson does the ordinary work. It turns an integer beyond 64 bits into a float and refuses half a surrogate pair, so
those documents go through `json`.
"""

import json
from typing import Any

import orjson

MAX_NESTING = 128
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_LONG_NUMBER = b"0" * 19


class _NotFinite(float):
    """orjson would write a float like this as null. It refuses a subclass, which sends the document to `json`."""


class Verbatim:
    """JSON text that goes into a document as it is, so that its numbers keep their digits."""

    def __init__(self, text: str) -> None:
        self.text = text


def loads(data: bytes) -> Any:
    """Raises ValueError for what is not JSON."""
    if _LONG_NUMBER not in data.translate(_DIGITS_TO_ZERO):
        try:
            return orjson.loads(data)
        except orjson.JSONDecodeError:
            pass
    try:
        return json.loads(data, parse_constant=_NotFinite, parse_float=_float)
    except RecursionError:
        raise ValueError(f"it is nested more than {MAX_NESTING} deep") from None


def _float(text: str) -> float:
    number = float(text)
    return _NotFinite(number) if abs(number) == float("inf") else number


def dumps(value: object) -> bytes:
    try:
        return orjson.dumps(value, default=_fragment)
    except orjson.JSONEncodeError:
        return json.dumps(value, separators=(",", ":"), default=lambda verbatim: json.loads(verbatim.text)).encode()


def _fragment(verbatim: Verbatim) -> orjson.Fragment:
    return orjson.Fragment(verbatim.text)


def text(value: object) -> str:
    """JSON for a model or a person to read."""
    return json.dumps(value, ensure_ascii=False)


def too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        level = [node for node in level if isinstance(node, dict | list)]
        if not level:
            return False
        level = [child for node in level for child in (node.values() if isinstance(node, dict) else node)]  # type: ignore[attr-defined]
    return True
