"""Schemas whose check takes exponential time or memory, and an ordinary one with a pattern."""

NODE = {"$ref": "Node"}
RECURSIVE = {
    "$id": "Node",
    "anyOf": [{"type": "object", "properties": {"a": NODE, "kind": {"const": kind}}} for kind in "xyz"],
}
NESTED = {"type": "object"}
for _ in range(30):
    NESTED = {"allOf": [NESTED], "unevaluatedProperties": False, "properties": {"a": {}}}
DOUBLING = {
    "$defs": {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)} | {"d60": {"type": "object"}},
    "$ref": "#/$defs/d0",
}
DEEP = '{"a": ' * 20 + "1" + "}" * 20
HOSTILE = {"recursive union": RECURSIVE, "nested allOf": NESTED, "doubling references": DOUBLING}
UUID = {"properties": {"id": {"pattern": "^[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{12}$"}}}
GOOD_ID = '{"id": "12345678-1234-123456789012"}'


def tools(schema, *, strict=True):
    return [{"type": "function", "function": {"name": "f", "parameters": schema, "strict": strict}}]
