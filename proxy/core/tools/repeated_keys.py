"""Keys that a JSON object has twice, with different values. A client would silently lose all but the last.

{"mode": "AIR_CLEAN", "degrees": 22, "mode": "COOL"}
"""

import json
from collections.abc import Iterator
from typing import Any

_TWO_VALUES = object()


def repeated_paths(text: str) -> list[tuple[str | int, ...]]:
    """Returns the path of each key that has two values in valid JSON."""
    has_any = False

    def marked(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal has_any
        last = dict(pairs)
        marks = {key: _TWO_VALUES for key, value in pairs if value != last[key]} if len(last) < len(pairs) else {}
        has_any |= bool(marks)
        return last | marks

    # Numbers stay as they were written, since Python refuses to read a very long one.
    value = json.loads(text, object_pairs_hook=marked, parse_int=str.encode, parse_float=str.encode)
    return list(_paths(value, ())) if has_any else []


def _paths(value: object, path: tuple[str | int, ...]) -> Iterator[tuple[str | int, ...]]:
    if value is _TWO_VALUES:
        yield path
    elif isinstance(value, dict | list):
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _paths(member, (*path, step))
