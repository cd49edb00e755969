"""Checking a value against a client's JSON Schema, which never opens a connection and always ends."""

import json
import math
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from enum import StrEnum
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from operator import itemgetter
from threading import Lock
from typing import Any, NamedTuple, TypeVar

import jsonschema_rs
from cachetools import LRUCache, cached

from proxy.core.tools.schema import listed, resolve

T = TypeVar("T")
Check = Callable[[str, object], Generator[None, None, str | None]]

_PATTERNS = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000)
_HALF_PAIR = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..|[\ud800-\udfff]", re.IGNORECASE)
_SAME_VALUE = ("anyOf", "oneOf", "allOf", "not", "if", "then", "else", "dependentSchemas")
_INNER_VALUE = ("properties", "patternProperties", "additionalProperties", "items", "prefixItems", "contains")
_MAPS = ("properties", "patternProperties", "dependentSchemas")
_ORDINARY_WORK = 1000
_MAX_WORK = 200_000
_MAX_PROBLEM = 300
_MAX_VIOLATIONS = 64
_CACHED_CHARACTERS = 1 << 20
"""A compiled schema takes many times the room of its text."""
_SMALLEST_ENTRY = 2048

_PATTERN = re.compile(r'"pattern": "((?:[^"\\]|\\.)*+)"')
_BACKTRACKS = re.compile(r"\(\?(?!:)|\\\\[1-9kpP]|[*+?}]\+")
_COUNT = re.compile(r"\{(?:\d*,)?(\d{1,9})")
_QUICK_SCHEMA = 50_000
_QUICK_TEXT = 2_000_000
_QUICK_WORK = 20_000_000
_QUICK_PATTERNS = 16
_QUICK_REPETITIONS = 1000
_QUICK_TEXT_FOR_PATTERNS = 10_000
_QUICK_TEXT_FOR_BACKTRACKING = 300


Path = tuple[str | int, ...]
"""The keys and indexes that lead to one value of the arguments."""


class Kind(StrEnum):
    """What is the matter with the value at a path."""

    WRONG = "wrong"
    MISSING = "missing"
    UNWANTED = "unwanted"


class Violation(NamedTuple):
    """One place at which a value breaks its schema, and how."""

    path: Path
    kind: Kind
    reason: str


def _bounded_cache(function: Callable[..., T]) -> Callable[..., T]:
    """A cache that is bounded by the size of the schemas in its keys, since clients choose those."""
    cache: LRUCache[Any, tuple[int, T]] = LRUCache(_CACHED_CHARACTERS, getsizeof=itemgetter(0))

    @cached(cache, lock=Lock())
    def sized(schema: str, *more: object) -> tuple[int, T]:
        return max(len(schema), _SMALLEST_ENTRY), function(schema, *more)

    return lambda *arguments: sized(*arguments)[1]


def is_quick(text: str, schema: object) -> bool:
    """Whether a check surely takes no more than some milliseconds. One cannot be interrupted once it has begun."""
    schema_text = json.dumps(schema)
    if len(schema_text) > _QUICK_SCHEMA or len(text) > _QUICK_TEXT:
        return False
    if (text.count(",") + 1) * len(schema_text) > _QUICK_WORK or '"patternProperties"' in schema_text:
        return False
    patterns = _PATTERN.findall(schema_text)
    repetitions = sum(math.prod(max(1, int(count)) for count in _COUNT.findall(pattern)) for pattern in patterns)
    if len(patterns) > _QUICK_PATTERNS or repetitions > _QUICK_REPETITIONS:
        return False
    # (?=.*[A-Z])(?=.*\d).{8,} takes seconds on 50 KB.
    if any(map(_BACKTRACKS.search, patterns)):
        return len(text) <= _QUICK_TEXT_FOR_BACKTRACKING
    return not patterns or len(text) <= _QUICK_TEXT_FOR_PATTERNS


def check_here(text: str, schema: object) -> Generator[None, None, str | None]:
    """`problem_with` as a step of a reading."""
    yield from ()
    return problem_with(text, schema)


def problem_with(text: str, schema: object) -> str | None:
    """How the JSON in `text` breaks the schema. None if it does not, or if the schema cannot be checked."""
    try:
        value = _parsed(text)
    except (ValueError, RecursionError):
        return "it is not valid JSON"
    try:
        if validator := _validator(schema, value):
            validator.validate(value)
    except jsonschema_rs.ValidationError as error:
        return _reason(error)
    return None


def violations_in(text: str, schema: object) -> list[Violation]:
    """Returns the first places at which valid JSON breaks the schema. Its time grows with their number."""
    value = _parsed(text)
    validator = _validator(schema, value)
    return list(islice(_violations(validator.iter_errors(value)), _MAX_VIOLATIONS)) if validator else []


def _violations(errors: Iterable[Any]) -> Iterator[Violation]:
    for error in errors:
        path = tuple(error.instance_path)
        if key := getattr(error.kind, "property", None):
            yield Violation((*path, key), Kind.MISSING, _reason(error))
        elif error.kind.name in ("additionalProperties", "unevaluatedProperties"):
            keys = error.kind.unexpected
            yield from (Violation((*path, key), Kind.UNWANTED, _reason(error)) for key in keys)
        elif branch := _meant_branch(error):
            yield from _violations(branch)
        else:
            yield Violation(path, Kind.WRONG, _reason(error))


def _meant_branch(error: Any) -> list[Any] | None:
    """Returns the errors of the only alternative of an `anyOf` or `oneOf` that takes a value of this type."""

    def refuses_the_type(inner: Any) -> bool:
        return bool(inner.instance_path == error.instance_path and inner.kind.name == "type")

    branches = [errors for errors in getattr(error.kind, "context", ()) if not any(map(refuses_the_type, errors))]
    return branches[0] if len(branches) == 1 else None


def _reason(error: Any) -> str:
    place = "".join(f"/{step}" for step in error.instance_path)
    message: str = error.message if len(error.message) < _MAX_PROBLEM else "…" + error.message[-_MAX_PROBLEM:]
    return f"{place}: {message}" if place else message


def _parsed(text: str) -> Any:
    return json.loads(_HALF_PAIR.sub(_mended, text), parse_int=_integer, parse_constant=_refuse)


def _validator(schema: object, value: object) -> Any:
    """Returns the compiled schema, or None if it cannot be compiled or would take too long on this value."""
    schema_text = json.dumps(schema)
    return _compile(schema_text) if _affordable(schema_text, value) else None


def _mended(match: re.Match[str]) -> str:
    """The validator cannot take half a surrogate pair."""
    return match[1] or "\ufffd"


def _integer(digits: str) -> int:
    return int(digits[:400])  # beyond every bound that a schema can state, and short enough for int()


def _refuse(constant: str) -> None:
    raise ValueError(constant)


@_bounded_cache
def _compile(text: str) -> Any:
    try:
        return jsonschema_rs.validator_for(
            json.loads(text), offline=True, validate_formats=False, pattern_options=_PATTERNS
        )
    except (ValueError, jsonschema_rs.ReferencingError):
        return None


def _affordable(schema: str, value: object) -> bool:
    """References can make a check loop, or double its work at each level of the value."""
    if '"$ref"' not in schema:
        return True
    level = [value]
    depth = 0
    size = 1
    while level := [inner for node in level for inner in (node.values() if isinstance(node, dict) else listed(node))]:
        depth = depth + 1
        size = size + len(level)
    work = _work_per_value(schema, depth)
    return work <= _ORDINARY_WORK or work * size <= _MAX_WORK


@_bounded_cache
def _work_per_value(text: str, depth: int) -> float:
    """The most subschemas that can be applied on the way to one value at this depth."""
    root = json.loads(text)
    beside: dict[int, list[int]] = {}
    below: dict[int, list[int]] = {}
    queue = [root]
    while queue:
        node = queue.pop()
        if isinstance(node, dict) and id(node) not in beside:
            same = [resolve(root, node.get("$ref")), *_under(node, _SAME_VALUE)]
            inner = _under(node, _INNER_VALUE)
            beside[id(node)] = [id(schema) for schema in same if isinstance(schema, dict)]
            below[id(node)] = [id(schema) for schema in inner if isinstance(schema, dict)]
            queue += same + inner
    try:
        order = list(TopologicalSorter(beside).static_order())
    except CycleError:
        return float("inf")
    work = dict.fromkeys(order, 0)
    for _ in range(depth + 1):
        deeper = work
        work = {}
        for key in order:
            work[key] = (
                1 + sum(map(work.__getitem__, beside[key])) + max(map(deeper.__getitem__, below[key]), default=0)
            )
    return work[id(root)]


def _under(schema: dict[str, Any], keywords: tuple[str, ...]) -> list[Any]:
    found: list[Any] = []
    for keyword in keywords:
        value = schema.get(keyword)
        found += value.values() if keyword in _MAPS and isinstance(value, dict) else listed(value) or [value]
    return found
