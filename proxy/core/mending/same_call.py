"""Whether a later call is the same call as a faulty one, so that it may take its place, whole.

    first    {"to": "Alice", "amount": "about 100"}
    taken    {"to": "Alice", "amount": 100}
    refused  {"to": "Bob", "amount": 100}        {"to": "Alice"}

Every check here may refuse an answer. None changes one.
"""

from typing import Any

from proxy.core.events import Json
from proxy.core.mending.arguments import ABSENT, scalars, value_at, words_of
from proxy.core.mending.faults import Fault
from proxy.core.mending.old_text import is_the_old_text
from proxy.core.tools.schema import Schema
from proxy.core.tools.toolset import Tool
from proxy.core.tools.validation import Kind, Path

_EMPTY: tuple[object, ...] = (None, "", [], {})


def is_same_call(fault: Fault, tool: Tool, later: Json, *, may_drop_forbidden: bool = False) -> bool:
    """Returns whether a later call has every sound value of the faulty one, and has lost no other that is not empty."""
    comparison = _Comparison(fault, later, may_drop_forbidden)
    keeps_values = comparison.keeps(fault.arguments, later, (), tool.schema)
    return keeps_values and (fault.unread is None or is_the_old_text(fault.unread, tool, later, fault.arguments))


class _Comparison:
    """Compares the values of a faulty call with those of a later one."""

    def __init__(self, fault: Fault, later: Json, may_drop_forbidden: bool) -> None:
        self._faulty = fault.paths
        self._around_a_fault = {(), *(path[:length] for path in fault.paths for length in range(len(path) + 1))}
        self._forbidden = {violation.path for violation in fault.violations if violation.kind is Kind.UNWANTED}
        self._may_drop_forbidden = may_drop_forbidden
        self._new = {_identity(*one) for one in scalars(later) if value_at(fault.arguments, one[0]) is ABSENT}

    def keeps(self, old: Any, new: Any, path: Path, schema: Schema) -> bool:
        if path not in self._around_a_fault:
            return bool(old == new)
        if isinstance(old, dict) and isinstance(new, dict):
            return all(self._keeps_pair(value, new, (*path, key), schema) for key, value in old.items())
        if isinstance(old, list) and isinstance(new, list):
            return self._keeps_items(old, new, path, schema)
        if isinstance(old, dict | list):  # only its shape was wrong
            return set(words_of([value for _, value in scalars(old) if value is not None])) <= set(words_of(new))
        return old in _EMPTY or new not in _EMPTY

    def _keeps_pair(self, old: Any, parent: Json, path: Path, schema: Schema) -> bool:
        key = str(path[-1])
        if key in parent:
            return self.keeps(old, parent[key], path, schema.under(key))
        if (path in self._faulty and old in _EMPTY) or (path in self._forbidden and self._may_drop_forbidden):
            return True
        may_move = path in self._forbidden or (bool(schema.keys) and key not in schema.keys)
        return may_move and all(_identity(*one) in self._new for one in scalars(old, path) if one[1] not in _EMPTY)

    def _keeps_items(self, old: list[Any], new: list[Any], path: Path, schema: Schema) -> bool:
        """Returns whether the items are there in their order. Only a faulty item may become several, or none."""
        kept = [(at, item) for at, item in enumerate(old) if item not in _EMPTY or (*path, at) not in self._faulty]
        may_grow = path in self._faulty or any((*path, at) in self._faulty for at, _ in kept)
        rest = iter(new)
        has_all = all(any(self.keeps(item, one, (*path, at), schema.at(at)) for one in rest) for at, item in kept)
        return has_all and (may_grow or len(new) <= len(old))


def _identity(path: Path, value: Any) -> str:
    """Returns what a value keeps when it moves. `true` says nothing without its key: `dry_run` is not `force`."""
    key = "".join(filter(str.isalnum, str(path[-1]))).lower() if isinstance(value, bool) else ""
    return f"{key} {value}"
