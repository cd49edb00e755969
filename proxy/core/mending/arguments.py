"""A call's arguments as plain Python values, for comparing two calls."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from proxy.core.events import Call, Json
from proxy.core.tools.validation import Path
from proxy.core.values.writer import escaped

ABSENT = object()
"""Stands for the value at a path that leads nowhere."""
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrtbf])")
_FRACTION = re.compile(r"\d\.\d+\b")
_WORD = re.compile(r"-(?=\d)|[^\W_]+")


@dataclass(frozen=True)
class Number:
    """A number that keeps its digits, however many, and that never equals a boolean."""

    digits: str

    def __str__(self) -> str:
        return self.digits


def _fraction(digits: str) -> Number:
    return Number(digits if "e" in digits.lower() else digits.rstrip("0").rstrip("."))


def loads(arguments: str) -> Json:
    value: Json = json.loads(arguments, parse_int=Number, parse_float=_fraction)
    return value


def is_repeat(call: Call, others: Iterable[Call]) -> bool:
    """Returns whether a call differs from one of the others in nothing but the order of its keys."""
    arguments = loads(call.arguments)
    return any(other.name == call.name and loads(other.arguments) == arguments for other in others)


def dumps(value: Any) -> str:
    """Returns JSON with the spacing and the escapes of `values.writer`."""
    match value:
        case dict():
            return "{" + ", ".join(f"{dumps(key)}: {dumps(member)}" for key, member in value.items()) + "}"
        case list():
            return "[" + ", ".join(map(dumps, value)) + "]"
        case str():
            return f'"{escaped(value)}"'
        case Number():
            return value.digits
        case _:
            return json.dumps(value)


def value_at(value: Any, path: Path) -> Any:
    for step in path:
        if isinstance(value, dict):
            value = value.get(step, ABSENT)
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
        else:
            return ABSENT
    return value


def scalars(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yields each value that is no list and no object, with its path."""
    if isinstance(value, dict | list):
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from scalars(member, (*path, step))
    else:
        yield path, value


def words_of(value: Any) -> list[str]:
    """Returns the words of a value or of some markup, in lower case, and the same however they are escaped."""
    text = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else " ", dumps(value))
    text = _FRACTION.sub(lambda digits: _fraction(digits[0]).digits, text)
    return _WORD.findall(text.encode("utf-16", "surrogatepass").decode("utf-16", "ignore").casefold())
