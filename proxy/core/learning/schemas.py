"""Which parts of a JSON Schema a template shows to the model, found by rendering a tool that has them all.

A feature is a keyword at a place. `parameter.enum` is the `enum` of a parameter, `field.enum` that of a property of a
parameter, and `item.enum` that of an array's items. `name.type` is a property that is itself named `type`.
"""

from collections.abc import Iterator
from itertools import count

from proxy.core.events import Json
from proxy.core.tools.schema import listed
from proxy.core.tools.subschemas import all_schemas

Features = frozenset[str]

PLAINEST: Features = frozenset({"parameter.description"})
"""What is taken to be shown by a template that refuses the probe."""
_KEYWORD_NAMES = ("description", "type", "properties", "required", "nullable", "items", "enum", "default", "title")
_SAY_NOTHING = frozenset({"title", "required", "$schema", "$id", "$comment", "$defs", "definitions", "strict"})
_INNER_PLACES = {"parameter": ("field", "item"), "field": ("deeper", "deeper"), "item": ("item field", "deeper")}
"""For each place: that of its properties, and that of its items. Nothing is probed at the place `deeper`."""
_TEXT_KEYWORDS = ("description", "default", "format", "pattern", "const")
_NUMBER_KEYWORDS = ("minimum", "maximum")


class _Probe:
    """A schema with every probed feature, and the sentinel that shows each one in a prompt."""

    def __init__(self) -> None:
        self.sentinels: dict[str, str] = {}
        self._numbers = count(731001)
        properties = self._properties("parameter")
        properties["qzobject"] = {"type": "object", "properties": self._properties("field")}
        properties["qzlist"] = {
            "type": "array",
            "items": {"type": "object", "properties": self._properties("item field")},
        }
        properties["qzwords"] = {"type": "array", "items": {"type": "string", "enum": [self._word("item.enum")]}}
        properties["qztexts"] = {"type": "array", "items": self._text("description", "item.description")}
        properties["qzreference"] = {"$ref": "#/$defs/Target"}
        properties |= {name: self._text("description", f"name.{name}") for name in _KEYWORD_NAMES}
        target = {"type": "object", "properties": {self._word("parameter.$ref"): {"type": "string"}}}
        self.schema: Json = {"type": "object", "properties": properties, "required": [], "$defs": {"Target": target}}

    def _word(self, feature: str) -> str:
        return self.sentinels.setdefault(feature, f"qz{next(self._numbers)}")

    def _text(self, keyword: str, feature: str) -> Json:
        return {"type": "string", keyword: self._word(feature)}

    def _properties(self, place: str) -> Json:
        schemas = [self._text(keyword, f"{place}.{keyword}") for keyword in _TEXT_KEYWORDS]
        for keyword in _NUMBER_KEYWORDS:
            number = next(self._numbers)
            self.sentinels[f"{place}.{keyword}"] = str(number)
            schemas.append({"type": "integer", keyword: number})
        schemas.append({"type": "string", "enum": [self._word(f"{place}.enum")]})
        for keyword in ("anyOf", "oneOf"):
            choice = {"type": "object", "properties": {self._word(f"{place}.{keyword}"): {"type": "string"}}}
            schemas.append({keyword: [choice, {"type": "null"}]})
        named = {f"qz{next(self._numbers)}": schema for schema in schemas}
        return named | {self._word(f"{place}.name"): {"type": "string"}}


_PROBE = _Probe()
TOOLS = [{"type": "function", "function": {"name": "qzschema", "description": "Echo.", "parameters": _PROBE.schema}}]


def shown_features(prompt: str) -> Features | None:
    """Returns the features that a prompt with `TOOLS` shows. None if it shows all, as one with plain JSON does."""
    shown = frozenset(feature for feature, sentinel in _PROBE.sentinels.items() if sentinel in prompt)
    return None if len(shown) == len(_PROBE.sentinels) else shown


def hidden_part(parameters: Json, shown: Features) -> Json:
    """Returns a schema of those parameters that use a feature which is not `shown`. It is empty if none does."""
    properties = parameters.get("properties")
    if not _keywords(parameters) <= {"properties", "description"} or not isinstance(properties, dict | None):
        return parameters
    hidden = {
        name: schema
        for name, schema in (properties or {}).items()
        if not shown.issuperset(_features_of_property(name, schema, "parameter"))
    }
    if not hidden:
        return {}
    part: Json = {"properties": hidden}
    if required := [name for name in listed(parameters.get("required")) if isinstance(name, str) and name in hidden]:
        part["required"] = required
    if any("$ref" in schema for schema in all_schemas(part)):
        part |= {key: parameters[key] for key in ("$defs", "definitions") if key in parameters}
    return part


def _keywords(schema: Json) -> set[str]:
    """Returns the keywords that tell the model more than a name and a plain type do."""
    keywords = set(schema) - _SAY_NOTHING
    if isinstance(schema.get("type"), str):
        keywords.discard("type")
    if isinstance(schema.get("additionalProperties"), bool):
        keywords.discard("additionalProperties")
    return keywords


def _features_of_property(name: str, schema: object, place: str) -> Iterator[str]:
    if place != "parameter":
        yield f"{place}.name"
    if name in _KEYWORD_NAMES:
        yield f"name.{name}"
    yield from _features(schema, place)


def _features(schema: object, place: str) -> Iterator[str]:
    if not isinstance(schema, dict):
        return
    of_properties, of_items = _INNER_PLACES.get(place, ("deeper", "deeper"))
    for keyword in _keywords(schema):
        value = schema[keyword]
        if keyword == "properties" and isinstance(value, dict):
            for name, inner in value.items():
                yield from _features_of_property(name, inner, of_properties)
        elif keyword == "items" and isinstance(value, dict) and place != "deeper":
            yield from _features(value, of_items)
        else:
            yield f"{place}.{keyword}"
