"""A schema as clients really write it, turned into draft 2020-12 with the same meaning.

{"type": "int", "minimum": 0, "exclusiveMinimum": true}    →    {"type": "integer", "exclusiveMinimum": 0}
"""

import re
from typing import Any

from proxy.core.events import Json
from proxy.core.tools.schema import KINDS, listed
from proxy.core.tools.subschemas import with_subschemas

_NOT_FOR_CHECKING = ("$schema", "$comment", "default", "deprecated", "description", "examples", "format", "title")
# In `[\w-.]` JavaScript takes the hyphen for itself. Other engines take it for a range, and refuse.
_HYPHEN_AFTER_A_CLASS = re.compile(r"(\\[wdsWDS])-|\\.")


def modernised(schema: Json) -> Json:
    """Returns a copy without annotations, in which the forms of older drafts and of OpenAPI are today's."""
    kept = {
        key: value
        for key, value in schema.items()
        if key not in _NOT_FOR_CHECKING and (value is not None or key == "const")
    }
    schema = with_subschemas(kept, modernised)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        schema["items"] = schema.pop("additionalItems", True)
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if isinstance(schema.get("required"), bool):
        del schema["required"]
    if isinstance(needs := schema.pop("dependencies", None), dict):
        schema["dependentRequired"] = {key: need for key, need in needs.items() if isinstance(need, list)}
        schema["dependentSchemas"] = {key: need for key, need in needs.items() if not isinstance(need, list)}
    if isinstance(pattern := schema.get("pattern"), str):
        schema["pattern"] = _HYPHEN_AFTER_A_CLASS.sub(lambda found: found[1] + "\\-" if found[1] else found[0], pattern)
    return _with_json_types(schema)


def _with_json_types(schema: Json) -> Json:
    """Returns the schema with JSON's own names for its types.

    A type that JSON lacks, such as `any`, allows every value.
    """
    named: list[Any] = listed(schema.get("type")) or [schema.get("type")]
    kinds = [KINDS.get(name.lower()) if isinstance(name, str) else None for name in named]
    if schema.get("nullable") is True:
        kinds.append("null")
        schema |= {"enum": [*schema["enum"], None]} if isinstance(schema.get("enum"), list) else {}
    schema.pop("type", None)
    if not all(kinds):
        return schema
    distinct = list(dict.fromkeys(kinds))
    return schema | {"type": distinct if len(distinct) > 1 else distinct[0]}
