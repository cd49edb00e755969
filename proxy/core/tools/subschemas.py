"""Where a JSON Schema holds other schemas. Checking, constraints and inlining all walk it through this one table.

A property that is named `default` or `enum` is a schema like any other, and the value of the keyword `default` is not.
"""

from collections.abc import Callable, Iterator
from typing import Any

from proxy.core.events import Json

ROOT_ONLY = ("$defs", "definitions", "$schema", "$id")
_ONE_OR_A_LIST = frozenset({
    "additionalItems", "additionalProperties", "allOf", "anyOf", "contains", "contentSchema", "else", "if", "items",
    "not", "oneOf", "prefixItems", "propertyNames", "then", "unevaluatedItems", "unevaluatedProperties",
})  # fmt: skip
_BY_NAME = frozenset({"$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"})


def with_subschemas(schema: Json, change: Callable[[Json], Any]) -> Json:
    """Returns a copy of a schema in which `change` has replaced each schema directly inside it."""

    def changed(inner: Any) -> Any:
        return change(inner) if isinstance(inner, dict) else inner

    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _ONE_OR_A_LIST:
            copy[keyword] = list(map(changed, value)) if isinstance(value, list) else changed(value)
        elif keyword in _BY_NAME and isinstance(value, dict):
            copy[keyword] = {name: changed(inner) for name, inner in value.items()}
    return copy


def all_schemas(root: Json) -> Iterator[Json]:
    """Yields a schema and every schema inside it. It follows no reference."""
    waiting = [root]
    while waiting:
        schema = waiting.pop()
        yield schema
        with_subschemas(schema, waiting.append)
