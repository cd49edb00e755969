"""Checking a value against a client's JSON Schema. It never opens a connection.

A hostile schema can make a check take any time and any memory. A server runs here only what `is_cheap` allows.
"""

import json
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from operator import itemgetter
from threading import Lock
from typing import Any, NamedTuple, TypeVar

import jsonschema_rs
from cachetools import FIFOCache

from proxy.core.tools.drafts import modernised
from proxy.core.tools.repeated_keys import repeated_paths
from proxy.core.tools.schema import Schema
from proxy.core.tools.subschemas import all_schemas
from proxy.core.tools.toolset import Tool

T = TypeVar("T")
Text = TypeVar("Text", str, bytes)
Check = Callable[[str, Schema], Generator[None, None, str | None]]

_PATTERNS = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000)
_HALF_PAIR = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..|[\ud800-\udfff]", re.IGNORECASE)
_MAX_PROBLEM = 300
_MAX_VIOLATIONS = 64
_MAX_FLAWS = 32
_CACHED_CHARACTERS = 1 << 20
"""A compiled schema takes many times the room of its text."""
_SMALLEST_ENTRY = 2048

_LINEAR_KEYWORDS = frozenset({
    "additionalProperties", "anyOf", "const", "enum", "exclusiveMaximum", "exclusiveMinimum", "items", "maxItems",
    "maxLength", "maxProperties", "maximum", "minItems", "minLength", "minProperties", "minimum", "nullable",
    "prefixItems", "properties", "required", "type",
})  # fmt: skip
"""With only these, each part of a schema looks at each part of a value a bounded number of times."""
_CHEAP_SCHEMA = 20_000
_CHEAP_WORK = 5_000_000
_CHEAP_UNIONS = 32


class UncheckableError(Exception):
    """The error for a schema against which no value can be checked.

    The message says why, and quotes none of the schema.
    """


Path = tuple[str | int, ...]
"""The keys and indexes that lead to one value of the arguments."""


class Violation(NamedTuple):
    """One place at which a value breaks its schema, and how."""

    path: Path
    reason: str


def cached_by_text(function: Callable[[Text], T]) -> Callable[[Text], T]:
    """Returns the function with a cache that is bounded by the size of the texts, since clients choose those."""
    cache: FIFOCache[str | bytes, tuple[int, T]] = FIFOCache(_CACHED_CHARACTERS, getsizeof=itemgetter(0))
    lock = Lock()

    def cached(text: Text) -> T:
        with lock:
            entry = cache.get(text)
        if entry is None:
            entry = max(len(text), _SMALLEST_ENTRY), function(text)
            with lock, suppress(ValueError):  # a text that is larger than the cache is not kept
                cache[text] = entry
        return entry[1]

    return cached


def is_cheap(text: str, schema_text: str) -> bool:
    """Returns whether a check takes some milliseconds at most, whatever the schema and the value hold."""
    is_small = len(schema_text) <= _CHEAP_SCHEMA and len(text) * len(schema_text) <= _CHEAP_WORK
    return is_small and _is_linear(schema_text)


@cached_by_text
def _is_linear(schema_text: str) -> bool:
    schemas = list(all_schemas(modernised(json.loads(schema_text))))
    has_few_unions = sum("anyOf" in schema for schema in schemas) <= _CHEAP_UNIONS
    return has_few_unions and all(schema.keys() <= _LINEAR_KEYWORDS for schema in schemas)


def check_here(text: str, schema: Schema) -> Generator[None, None, str | None]:
    """Returns how JSON breaks a schema, as a step of a reading that never suspends."""
    yield from ()
    return problem_with(text, schema)


def problem_with(text: str, schema: Schema) -> str | None:
    """Returns how the JSON in `text` breaks the schema. None if it does not, or if the schema cannot be checked."""
    with suppress(UncheckableError):
        return first_problem(text, schema.text)
    return None


def first_problem(text: str, schema_text: str) -> str | None:
    """Returns how the JSON in `text` breaks the schema, or None. It raises UncheckableError if that cannot be told."""
    try:
        value = _parsed(text)
    except (ValueError, RecursionError):
        return "it is not valid JSON"
    try:
        _compiled(schema_text).validator.validate(value)
    except jsonschema_rs.ValidationError as error:
        return _reason(error)
    return next((violation.reason for violation in _repeats(text)), None)


def violations_in(text: str, schema_text: str) -> list[Violation]:
    """Returns the first places at which valid JSON breaks the schema. Its time grows with their number."""
    errors = _compiled(schema_text).validator.iter_errors(_parsed(text))
    return list(islice(chain(_repeats(text), _violations(errors)), _MAX_VIOLATIONS))


def flaws_in(schema_text: str) -> int:
    """Returns how many keywords of a schema are malformed, and are left out of its checks."""
    return _compiled(schema_text).flaws


def unchecked_part(tool: Tool) -> str | None:
    """Returns a sentence on what cannot be checked of the calls to a tool, or None if everything can."""
    try:
        flaws = flaws_in(tool.schema.text)
    except UncheckableError as error:
        return f"The call to {tool.name} was not checked, because {error}."
    return f"The schema of {tool.name} has a malformed keyword. All but that keyword was checked." if flaws else None


def _repeats(text: str) -> Iterator[Violation]:
    """Yields a violation for each key with two values. The validator sees only the last of them."""
    for path in repeated_paths(text):
        place = "".join(f"/{step}" for step in path)[-_MAX_PROBLEM:]
        yield Violation(path, f"{place}: the key stands twice, with different values")


def _violations(errors: Iterable[Any]) -> Iterator[Violation]:
    for error in errors:
        path = tuple(error.instance_path)
        if key := getattr(error.kind, "property", None):
            yield Violation((*path, key), _reason(error))
        elif error.kind.name in ("additionalProperties", "unevaluatedProperties"):
            keys = error.kind.unexpected
            yield from (Violation((*path, key), _reason(error)) for key in keys)
        elif branches := _closest_branches(error):
            # Of branches that are equally close, only what breaks them all is surely faulty.
            first, *others = branches
            yield from (one for one in first if all(one.path in {v.path for v in other} for other in others))
            if any(other != first for other in others):
                yield Violation(path, _reason(error))
        else:
            yield Violation(path, _reason(error))


def _closest_branches(error: Any) -> list[list[Violation]]:
    """Returns the violations of those alternatives of an `anyOf` or a `oneOf` that the value comes closest to.

    A constant such as `"kind": "card"` names an alternative, so it counts for more than any number of other faults.
    """

    def refuses_the_type(inner: Any) -> bool:
        return bool(inner.instance_path == error.instance_path and inner.kind.name == "type")

    def distance(errors: list[Any]) -> tuple[int, int]:
        constants = (inner.kind.name == "const" or len(getattr(inner.kind, "options", ())) == 1 for inner in errors)
        return sum(constants), len(errors)

    branches = [errors for errors in getattr(error.kind, "context", ()) if not any(map(refuses_the_type, errors))]
    least = min(map(distance, branches), default=None)
    closest = (errors for errors in branches if errors and distance(errors) == least)
    return [list(islice(_violations(errors), _MAX_VIOLATIONS)) for errors in islice(closest, _MAX_VIOLATIONS)]


def _reason(error: Any) -> str:
    place = "".join(f"/{step}" for step in error.instance_path)
    message: str = error.message if len(error.message) < _MAX_PROBLEM else "…" + error.message[-_MAX_PROBLEM:]
    return f"{place}: {message}" if place else message


def _parsed(text: str) -> Any:
    return _DECODER.decode(_without_half_pairs(text))


def _without_half_pairs(text: str) -> str:
    """Returns JSON without half surrogate pairs, which the validator cannot take."""
    has_none = text.isascii() and "\\u" not in text
    return text if has_none else _HALF_PAIR.sub(lambda match: match[1] or "\ufffd", text)


def _integer(digits: str) -> int:
    return int(digits[:400])  # beyond every bound that a schema can state, and short enough for int()


def _refuse(constant: str) -> None:
    raise ValueError(constant)


_DECODER = json.JSONDecoder(parse_int=_integer, parse_constant=_refuse)


class _Compiled(NamedTuple):
    validator: Any
    flaws: int


@cached_by_text
def _compiled(schema_text: str) -> _Compiled:
    """Returns a schema's validator. A malformed keyword is taken out, so that it does not switch off the others."""
    schema = json.loads(_without_half_pairs(schema_text))
    schema = modernised(schema) if isinstance(schema, dict) else schema
    for flaws in range(_MAX_FLAWS):
        try:
            validator = jsonschema_rs.Draft202012Validator(
                schema, offline=True, validate_formats=False, pattern_options=_PATTERNS
            )
        except jsonschema_rs.ValidationError as error:
            if error.kind.name == "$ref":
                break
            _take_out(schema, error.instance_path)
        except jsonschema_rs.ReferencingError:
            break
        except ValueError:
            raise UncheckableError("its schema cannot be compiled") from None
        else:
            return _Compiled(validator, flaws)
    else:
        raise UncheckableError(f"its schema has more than {_MAX_FLAWS} malformed keywords")
    raise UncheckableError("its schema has a `$ref` to something that is not in the schema itself")


def _take_out(schema: Any, path: list[str | int]) -> None:
    """Removes the keyword at a path. An item of a list of schemas keeps its place, as a schema that allows anything."""
    try:
        *steps, last = path
        for step in steps:
            schema = schema[step if isinstance(schema, list) else str(step)]
        if isinstance(schema, list) and steps[-1] != "required":
            schema[int(last)] = True
        else:
            del schema[last if isinstance(schema, list) else str(last)]
    except (LookupError, TypeError, ValueError):
        raise UncheckableError("its schema cannot be compiled") from None
