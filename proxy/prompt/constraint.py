"""The JSON Schema that makes an engine write a call, as `{"name": …, "arguments": …}`. It knows no engine.

It always covers the whole call. Models end one with a single token such as `"}}`, and a schema that ends with the
arguments forbids that token, so that the last string runs on: `"Chicago"` becomes `"Chicago area."`.
"""

from dataclasses import dataclass
from functools import partial

from proxy.core.events import Json
from proxy.core.tools.schema import resolve
from proxy.core.tools.subschemas import ROOT_ONLY, with_subschemas
from proxy.core.tools.toolset import Tool

MAX_CALLS = 8
"""A constrained list of calls must end, since a small model would repeat itself to the token limit."""


@dataclass(frozen=True)
class Constraint:
    """A demand for a call to one of `tools`."""

    tools: tuple[Tool, ...]
    or_more: bool = False

    def schema(self, *, loose: bool = False) -> Json:
        """Returns the JSON Schema of the calls.

        If `loose`, any arguments will do: for an engine that cannot compile a tool's own schema.
        """
        definitions = _Definitions()
        calls = [_call(tool.name, {} if loose else definitions.adopt(tool.parameters)) for tool in self.tools]
        schema = calls[0] if len(calls) == 1 else {"anyOf": calls}
        if self.or_more:
            definitions.schemas["call"] = schema
            call = {"$ref": "#/$defs/call"}
            schema = {"anyOf": [call, {"type": "array", "items": call, "minItems": 1, "maxItems": MAX_CALLS}]}
        return definitions.beside(schema)

    @property
    def is_one_known_call(self) -> bool:
        return len(self.tools) == 1 and not self.or_more


def _typed(parameters: Json) -> Json:
    has_type = not parameters.keys().isdisjoint(("type", "$ref", "anyOf", "oneOf", "allOf"))
    return parameters if has_type else {"type": "object", **parameters}


def _call(name: str, parameters: Json) -> Json:
    return {
        "type": "object",
        "properties": {"name": {"const": name}, "arguments": _typed(parameters)},
        "required": ["name", "arguments"],
        "additionalProperties": False,
    }


class _Definitions:
    """The `$defs` of a constraint. References are resolved from the root, so their targets move there, renamed."""

    def __init__(self) -> None:
        self.schemas: Json = {}
        self._names: dict[int, str] = {}
        self._pending: list[Json] = []

    def beside(self, schema: Json) -> Json:
        return schema | {"$defs": self.schemas} if self.schemas else schema

    def adopt(self, root: Json) -> Json:
        adopted = self._moved(root, root)
        while self._pending:
            target = self._pending.pop()
            self.schemas[self._names[id(target)]] = self._moved(target, root)
        return adopted

    def _moved(self, schema: Json, root: Json) -> Json:
        own = {key: value for key, value in schema.items() if key not in (*ROOT_ONLY, "$ref")}
        # A remote reference is left out: an engine might fetch it.
        target = resolve(root, schema.get("$ref"))
        reference = self._reference(target) if isinstance(target, dict) else {}
        return reference | with_subschemas(own, partial(self._moved, root=root))

    def _reference(self, target: Json) -> Json:
        if id(target) not in self._names:
            self._names[id(target)] = f"d{len(self._names)}"
            self._pending.append(target)
        return {"$ref": f"#/$defs/{self._names[id(target)]}"}
