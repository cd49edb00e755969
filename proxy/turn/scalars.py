"""A call's arguments laid flat, so that two attempts at it can be compared."""

import json
from collections.abc import Iterator

from proxy.core.events import Call
from proxy.core.tools.schema import Schema
from proxy.jsonio import Verbatim

Scalar = str | Verbatim | bool | float | None


def scalars(call: Call, root: Schema) -> Iterator[tuple[str, Scalar, Schema]]:
    """Each with the nearest key above it, and the schema of its place. Numbers keep their digits."""
    try:
        arguments = json.loads(call.arguments, parse_int=Verbatim, parse_float=Verbatim)
    except (ValueError, RecursionError):
        return
    waiting = [("", arguments, root)]
    while waiting:
        key, node, schema = waiting.pop()
        if isinstance(node, dict):
            waiting += [(name, member, schema.under(name)) for name, member in node.items()]
        elif isinstance(node, list):
            waiting += [(key, item, schema.at(index)) for index, item in enumerate(node)]
        else:
            yield key, node, schema
