"""Checking a value against a client's JSON Schema, which never opens a connection and never hangs."""

import json
import re
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

import jsonschema_rs

from proxy.core.schema import listed, resolve

_PATTERNS = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000)
_HALF_PAIR = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..|[\ud800-\udfff]", re.IGNORECASE)
_SAME_VALUE = ("anyOf", "oneOf", "allOf")
_MAX_EXPANSION = 100_000
_MAX_PROBLEM = 300


def problem_with(text: str, schema: object) -> str | None:
    """How the JSON in `text` breaks the schema. None if it does not, or if the schema cannot be compiled."""
    try:
        value = json.loads(_HALF_PAIR.sub(_mended, text), parse_int=_integer, parse_constant=_refuse)
    except (ValueError, RecursionError):
        return "it is not valid JSON"
    validator = _compile(json.dumps(schema))
    try:
        if validator is not None:
            validator.validate(value)
    except jsonschema_rs.ValidationError as error:
        place = "".join(f"/{step}" for step in error.instance_path)
        message = error.message if len(error.message) < _MAX_PROBLEM else "…" + error.message[-_MAX_PROBLEM:]
        return f"{place}: {message}" if place else message
    return None


def _mended(match: re.Match[str]) -> str:
    """The validator cannot take half a surrogate pair."""
    return match[1] or "\ufffd"


def _integer(digits: str) -> int:
    return int(digits[:400])  # beyond every bound that a schema can state, and short enough for int()


def _refuse(constant: str) -> None:
    raise ValueError(constant)


@lru_cache(maxsize=512)
def _compile(text: str) -> Any:
    schema = json.loads(text)
    if not _expands_within_bounds(schema):
        return None
    try:
        return jsonschema_rs.validator_for(schema, offline=True, validate_formats=False, pattern_options=_PATTERNS)
    except (ValueError, jsonschema_rs.ReferencingError):
        return None


def _expands_within_bounds(root: object) -> bool:
    """False if references make the check of one value loop, or multiply without measure."""
    applied: dict[int, list[int]] = {}
    queue = [root]
    while queue:
        node = queue.pop()
        if isinstance(node, dict):
            parts = [part for keyword in _SAME_VALUE for part in listed(node.get(keyword))]
            parts += [resolve(root, node.get("$ref")), *map(node.get, ("not", "if", "then", "else"))]
            applied[id(node)] = [id(part) for part in parts if isinstance(part, dict)]
        queue += node.values() if isinstance(node, dict) else listed(node)
    sizes: dict[int, int] = {}
    try:
        for key in TopologicalSorter(applied).static_order():
            sizes[key] = 1 + sum(sizes[part] for part in applied[key])
            if sizes[key] > _MAX_EXPANSION:
                return False
    except CycleError:
        return False
    return True
