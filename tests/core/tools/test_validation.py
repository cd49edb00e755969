import json

import pytest

from proxy.core.tools.validation import problem_with

DOUBLING = {"$defs": {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)} | {"d60": {}}}


def test_a_problem_names_its_place():
    schema = {"properties": {"a": {"items": {"type": "integer"}}}}
    assert problem_with('{"a": [1, "x"]}', schema) == '/a/1: "x" is not of type "integer"'
    assert problem_with('{"a": [%s]}' % ("9" * 5000), schema) is None


@pytest.mark.parametrize("pattern", ["^(a+)+$", r"^(?=a)(a+)+\1$"])
def test_a_pattern_that_backtracks_without_end_gets_a_verdict(pattern):
    assert problem_with(json.dumps("a" * 5000 + "!"), {"pattern": pattern}) is not None


@pytest.mark.parametrize(
    "schema",
    [{"type": "nonsense"}, {"pattern": "("}, {"$ref": "#/missing"}, {"$ref": "#"}, DOUBLING | {"$ref": "#/$defs/d0"}],
)
def test_a_schema_that_cannot_be_compiled_finds_no_problem(schema):
    assert problem_with('"a"', schema) is None


def test_a_recursive_union_is_checked_unless_the_value_would_make_that_endless():
    schema = {"anyOf": [{"properties": {"a": {"$ref": "#"}}, "required": [key]} for key in "xy"]}
    shallow, deep = ('{"a": ' * depth + "1" + "}" * depth for depth in (8, 50))
    assert problem_with(shallow, schema) is not None
    assert problem_with(deep, schema) is None


def test_a_recursive_tree_is_checked_at_any_depth():
    schema = {"type": "object", "properties": {"left": {"$ref": "#"}, "right": {"$ref": "#"}}}
    assert "is not of type" in problem_with('{"left": ' * 60 + "1" + "}" * 60, schema)


def test_half_a_surrogate_pair_is_checked_like_any_text():
    schema = {"properties": {"a": {"type": "string"}}, "required": ["b"]}
    assert problem_with('{"a": "\\ud83d"}', schema) == '"b" is a required property'
