"""Users' own dialects, in TOML. docs/dialects.md describes the format."""

import json
from dataclasses import asdict, fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from proxy.config.files import UsageError, read_toml
from proxy.core.dialects.table import Dialect
from proxy.core.dialects.well_formed import NAMED_KEYS, DialectError, check_dialect
from proxy.core.events import Json

_DIALECT = TypeAdapter(Dialect)
_KEYS = [field.name for field in fields(Dialect)]


def load_dialects(path: Path) -> tuple[Dialect, ...]:
    document = read_toml(path)
    if stray := sorted(document.keys() - {"dialect"}):
        raise UsageError(f"{path}: `{stray[0]}` is not expected here. Each dialect starts with a line [[dialect]].")
    tables = document.get("dialect")
    if not tables:
        raise UsageError(f"{path}: `dialect` is missing. Each dialect starts with a line [[dialect]].")
    dialects = []
    for number, table in enumerate(tables if isinstance(tables, list) else [tables], 1):
        try:
            dialects.append(read_dialect(table))
        except DialectError as error:
            raise UsageError(f"{path}: dialect {number}: {error}") from None
    return tuple(dialects)


def write_dialect(dialect: Dialect) -> Json:
    return {key: value for key, value in asdict(dialect).items() if value}


def dialect_file_text(dialect: Dialect) -> str:
    """Returns a dialect as the text of a dialect file. JSON's strings, lists and booleans are TOML's too."""
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in write_dialect(dialect).items())
    return "\n".join(["[[dialect]]", *lines])


def read_dialect(table: Any) -> Dialect:
    if not isinstance(table, dict):
        raise DialectError("dialect", "must be a table")
    for key in table.keys() - _KEYS:
        close = get_close_matches(key, _KEYS, 1)
        raise DialectError(key, f"is not a key of a dialect.{f' Did you mean `{close[0]}`?' if close else ''}")
    try:
        dialect = _DIALECT.validate_python(table)
    except ValidationError as error:
        first = error.errors()[0]
        key = str(first["loc"][0])
        example = '[["<opener>", "</closer>"]]' if key not in NAMED_KEYS else '["<opener {name}>", "</closer>"]'
        is_pair = key in ("wrappers", "thinking", "answer", "thinking_frames", "call", "parameter")
        raise DialectError(key, f"must look like {example}" if is_pair else f"is wrong: {first['msg']}") from None
    check_dialect(dialect)
    return dialect
