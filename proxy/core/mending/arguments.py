"""A call's arguments as plain Python values, which are written back as the same text."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from proxy.core.events import Json
from proxy.core.tools.validation import Path
from proxy.core.values.writer import escaped

ABSENT = object()
"""Stands for the value at a path that leads nowhere."""


@dataclass(frozen=True)
class Number:
    """A number that keeps its digits."""

    digits: str


def loads(arguments: str) -> Json:
    value: Json = json.loads(arguments, parse_int=Number, parse_float=Number)
    return value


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


def sound_scalars(arguments: Json, faulty: set[Path]) -> dict[Path, Any]:
    """Returns the scalars that stand neither at nor below a faulty path."""
    return {
        path: value
        for path, value in scalars(arguments)
        if not any(path[:length] in faulty for length in range(len(path) + 1))
    }
