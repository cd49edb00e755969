"""What a call's arguments hold, so that a second attempt can be held to the first."""

import json
from collections.abc import Iterator
from typing import Any

from proxy.core.events import Call
from proxy.core.tools.schema import Schema
from proxy.jsonio import Verbatim

Scalar = str | Verbatim | bool | float | None


def top_keys(call: Call) -> set[str]:
    arguments = _parsed(call)
    return set(arguments) if isinstance(arguments, dict) else set()


def scalars(call: Call, root: Schema) -> Iterator[tuple[str, Scalar, Schema]]:
    """Each with the nearest key above it, and the schema of its place."""
    waiting = [("", _parsed(call), root)]
    while waiting:
        key, node, schema = waiting.pop()
        if isinstance(node, dict):
            waiting += [(name, member, schema.under(name)) for name, member in node.items()]
        elif isinstance(node, list):
            waiting += [(key, item, schema.at(index)) for index, item in enumerate(node)]
        else:
            yield key, node, schema


def _parsed(call: Call) -> Any:
    """Numbers keep their digits. Arguments that cannot be read hold nothing."""
    try:
        return json.loads(call.arguments, parse_int=Verbatim, parse_float=Verbatim)
    except (ValueError, RecursionError):
        return {}
