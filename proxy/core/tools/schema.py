"""What a JSON Schema allows at one place in a value, as far as types go. It validates nothing."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from proxy.core.events import Json

KINDS = {
    **{kind: kind for kind in ("string", "integer", "number", "boolean", "null", "array", "object")},
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}
_KIND_OF = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_IMPLIED = {"properties": "object", "items": "array", "prefixItems": "array"}
_LEADS_ON = frozenset({"anyOf", "oneOf", "allOf", "$ref"})
_MAX_BRANCHES = 1000
_GAP = re.compile(r"(?<=\w)[ _-](?=[^\W\d])|(?<=[^\W\d])[ _-](?=\w)")
"""A separator between words. Between two digits it has a meaning: `1-2` is not `12`."""


def resolve(root: object, reference: object) -> Any:
    """Returns the part of `root` that a local reference points to, or None."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    for step in reference.split("/")[1:]:
        key = unquote(step).replace("~1", "/").replace("~0", "~")
        if isinstance(root, list) and key.isdecimal() and int(key) < len(root):
            root = root[int(key)]
        elif isinstance(root, dict):
            root = root.get(key)
        else:
            return None
    return root


def listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _mapping(value: object) -> Json:
    return value if isinstance(value, dict) else {}


@dataclass(frozen=True)
class _Branch:
    """One alternative: its schema, the types that it allows, and its enum if it has one."""

    schema: Json
    kinds: frozenset[str]
    choices: list[Any] | None


def _branch(schema: Json, inherited: list[Any] | None) -> _Branch:
    choices = [schema["const"]] if "const" in schema else listed(schema.get("enum")) or inherited
    named = listed(schema.get("type")) or [schema.get("type")]
    kinds = {KINDS[name.lower()] for name in named if isinstance(name, str) and name.lower() in KINDS}
    kinds = kinds or {_KIND_OF.get(type(choice), "null") for choice in choices or ()}
    kinds = kinds or {kind for keyword, kind in _IMPLIED.items() if keyword in schema}
    return _Branch(schema, frozenset(kinds), choices)


def folded(text: str) -> str:
    return _GAP.sub("", text.strip().casefold())


def _takes_anything(schema: object) -> bool:
    return schema is True or (isinstance(schema, dict) and schema.keys() <= {"title", "description"})


class Schema:
    """The alternatives for one place, with `$ref`, `anyOf`, `oneOf` and `allOf` laid flat."""

    def __init__(self, root: object, schemas: list[Any] | None = None) -> None:
        self.root = root
        self._schemas = [root] if schemas is None else schemas
        self._children: dict[str | int | None, Schema] = {}

    @cached_property
    def text(self) -> str:
        """Returns the whole schema as JSON, which is what a check takes and what its cache is keyed by."""
        return json.dumps(self.root)

    @cached_property
    def _branches(self) -> list[_Branch]:
        branches: list[_Branch] = []
        seen: set[int] = set()
        queue: list[tuple[Any, list[Any] | None]] = [(schema, None) for schema in self._schemas]
        while queue and len(seen) < _MAX_BRANCHES:
            schema, inherited = queue.pop()
            if not isinstance(schema, dict) or id(schema) in seen:
                continue
            seen.add(id(schema))
            branch = _branch(schema, inherited)
            if branch.kinds:
                branches.append(branch)
            if schema.get("nullable") is True:
                branches.append(_Branch({}, frozenset({"null"}), None))
            if _LEADS_ON.isdisjoint(schema):
                continue
            parts = [part for keyword in ("anyOf", "oneOf", "allOf") for part in listed(schema.get(keyword))]
            alternatives = listed(schema.get("anyOf")) + listed(schema.get("oneOf"))
            if not branch.kinds and any(map(_takes_anything, alternatives)):
                return []
            queue += [(part, branch.choices) for part in (*parts, resolve(self.root, schema.get("$ref")))]
        return branches

    @cached_property
    def kinds(self) -> frozenset[str]:
        """Returns the JSON types that are allowed here, or none if the schema says nothing."""
        return frozenset(kind for branch in self._branches for kind in branch.kinds)

    @cached_property
    def keys(self) -> frozenset[str]:
        return frozenset(key for branch in self._branches for key in _mapping(branch.schema.get("properties")))

    @cached_property
    def _keys_by_letters(self) -> dict[str, list[str]]:
        keys = defaultdict(list)
        for key in self.keys:
            keys[folded(key)].append(key)
        return keys

    def key_like(self, written: str) -> str | None:
        """Returns the one declared key from which an undeclared one differs only in letter case and separators."""
        alike = () if written in self.keys else self._keys_by_letters.get(folded(written), ())
        return alike[0] if len(alike) == 1 else None

    def needs_no_null(self, key: str) -> bool:
        """Returns whether a key may be left out, and may not be null."""
        is_required = any(key in listed(branch.schema.get("required")) for branch in self._branches)
        value = self.under(key)
        states_its_types = bool(value.kinds) and all("type" in one.schema or one.choices for one in value._branches)
        return key in self.keys and not is_required and states_its_types and not value.allows("null", None)

    @cached_property
    def takes_any_string(self) -> bool:
        return any("string" in branch.kinds and branch.choices is None for branch in self._branches)

    def allows(self, kind: str, value: object) -> bool:
        """Returns whether a value of this type is allowed.

        Unless it is an array or an object, it is compared with enums too.
        """
        kinds = {kind, "number"} if kind == "integer" else {kind}
        fitting = (branch for branch in self._branches if branch.kinds & kinds)
        return any(
            branch.choices is None or kind in ("array", "object") or value in branch.choices for branch in fitting
        )

    @cached_property
    def _spellings(self) -> dict[str, set[str]]:
        spellings = defaultdict(set)
        for branch in self._branches:
            for choice in branch.choices or ():
                if isinstance(choice, str):
                    spellings[folded(choice)].add(choice)
        return spellings

    @property
    def has_string_choices(self) -> bool:
        """Returns whether the only strings that it allows are those of an enum."""
        return not self.takes_any_string and bool(self._spellings)

    def choice_like(self, text: str) -> str | None:
        """Returns the enum's one string that `text` is, apart from letter case and the gaps between words."""
        if self.takes_any_string:
            return None
        alike = self._spellings.get(folded(text), set())
        if text in alike:
            return text
        return next(iter(alike)) if len(alike) == 1 else None

    def under(self, key: str) -> "Schema":
        slot = key if key in self.keys else None
        if slot not in self._children:
            schemas = [branch.schema for branch in self._branches]
            found = [_mapping(s.get("properties")).get(key, s.get("additionalProperties")) for s in schemas]
            self._children[slot] = Schema(self.root, found)
        return self._children[slot]

    @cached_property
    def _tuples(self) -> list[tuple[list[Any], Any]]:
        schemas = [branch.schema for branch in self._branches]
        return [(listed(s.get("prefixItems")) or listed(s.get("items")), s.get("items")) for s in schemas]

    def at(self, index: int) -> "Schema":
        index = min(index, max((len(first) for first, _ in self._tuples), default=0))
        if index not in self._children:
            found = [first[index] if index < len(first) else rest for first, rest in self._tuples]
            self._children[index] = Schema(self.root, found)
        return self._children[index]
