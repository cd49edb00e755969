"""Users' own rows for the dialect table, in TOML. docs/dialects.md describes the format."""

import tomllib
from dataclasses import asdict, fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from proxy.config.files import UsageError, read_text
from proxy.core.dialects.table import Dialect, Shape
from proxy.core.events import Json
from proxy.core.scan.markers import NAME, atoms

_ROW = TypeAdapter(Dialect)
_KEYS = [field.name for field in fields(Dialect)]
_NOT_MARKERS = ("name", "shape", "models", "also")
_NAMED = ("call", "parameter", "hint")
_MAX_MARKER = 100


class DialectError(ValueError):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"`{key}` {problem}")


def load_dialects(path: Path) -> tuple[Dialect, ...]:
    try:
        document = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path}: this is not valid TOML: {error}") from None
    if stray := sorted(document.keys() - {"dialect"}):
        raise UsageError(f"{path}: `{stray[0]}` is not expected here. Each dialect starts with a line [[dialect]].")
    rows = document.get("dialect")
    if not rows:
        raise UsageError(f"{path}: `dialect` is missing. Each dialect starts with a line [[dialect]].")
    dialects = []
    for number, row in enumerate(rows if isinstance(rows, list) else [rows], 1):
        try:
            dialects.append(read_dialect(row))
        except DialectError as error:
            raise UsageError(f"{path}: dialect {number}: {error}") from None
    return tuple(dialects)


def write_dialect(dialect: Dialect) -> Json:
    return {key: value for key, value in asdict(dialect).items() if value}


def read_dialect(row: Any) -> Dialect:
    if not isinstance(row, dict):
        raise DialectError("dialect", "must be a table")
    for key in row.keys() - _KEYS:
        close = get_close_matches(key, _KEYS, 1)
        raise DialectError(key, f"is not a key of a dialect.{f' Did you mean `{close[0]}`?' if close else ''}")
    try:
        dialect = _ROW.validate_python(row)
    except ValidationError as error:
        first = error.errors()[0]
        key = str(first["loc"][0])
        example = '[["<opener>", "</closer>"]]' if key not in _NAMED else '["<opener {name}>", "</closer>"]'
        is_pair = key in ("wrappers", "thinking", "answer", "thinking_frames", "call", "parameter")
        raise DialectError(key, f"must look like {example}" if is_pair else f"is wrong: {first['msg']}") from None
    _check(dialect)
    return dialect


def _check(dialect: Dialect) -> None:
    if not dialect.name.strip():
        raise DialectError("name", "must not be empty")
    for key, value in write_dialect(dialect).items():
        if key not in _NOT_MARKERS and not isinstance(value, bool):
            _check_markers(dialect, key, value)
    if dialect.shape in (Shape.TAGS, Shape.KEY_VALUE) and not dialect.parameter:
        raise DialectError("parameter", f"is required for the shape {dialect.shape}")
    starts = (dialect.wrappers, dialect.call, dialect.call_frames, dialect.bare, dialect.message_ends)
    others = (dialect.thinking, dialect.thinking_frames, dialect.frames, dialect.ends)
    if not any(starts) and (dialect.parameter or not any(others)):
        raise DialectError("wrappers", "or `call` is required: nothing says where a call starts")


def _check_markers(dialect: Dialect, key: str, value: Any) -> None:
    groups = [(value,)] if isinstance(value, str) else [value] if key in _NAMED else value
    for group in groups:
        for at, marker in enumerate((group,) if isinstance(group, str) else group):
            if key == "wrappers" and at == 1 and not marker:
                continue
            parts = atoms(marker)
            if not 2 <= len(parts) <= _MAX_MARKER or parts[0] in (NAME, "{word}") or marker != marker.strip():
                problem = f"must have 2 to {_MAX_MARKER} characters, start with fixed text and have no space around it"
                raise DialectError(key, f"has the marker {marker!r}, which {problem}")
            named = key in _NAMED and (at == 0 or (key == "parameter" and dialect.nested))
            if parts.count(NAME) != named or parts[-1] == NAME:
                problem = f"must hold {NAME} once, with fixed text after it" if named else f"must not hold {NAME}"
                raise DialectError(key, f"has the marker {marker!r}, which {problem}")
