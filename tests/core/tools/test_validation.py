import json

import pytest

from proxy.core.tools.validation import UncheckableError, first_problem, flaws_in, is_cheap
from proxy.prompt.declarations import inlined

COUNT = {"count": {"type": "integer"}}
FLAWED = {
    "null description": {"description": None},
    "examples as a string": {"examples": "a"},
    "draft 7 items": {"items": [{"type": "string"}], "additionalItems": False},
    "draft 4 bound": {"minimum": 0, "exclusiveMinimum": True},
    "draft 3 required": {"required": True},
    "hyphen in a class": {"pattern": r"^[\w-.]+$"},
    "Python's type": {"type": "float"},
    "no type of JSON": {"type": "any"},
}
MALFORMED = {"pattern": {"pattern": "("}, "bound": {"minimum": "1"}, "schema": "string", "union": {"anyOf": [1, {}]}}


def problem_with(text, schema):
    return first_problem(text, json.dumps(schema))


def test_a_problem_names_its_place():
    schema = {"properties": {"a": {"items": {"type": "integer"}}}}
    assert problem_with('{"a": [1, "x"]}', schema) == '/a/1: "x" is not of type "integer"'
    assert problem_with('{"a": [%s]}' % ("9" * 5000), schema) is None


@pytest.mark.parametrize("pattern", ["^(a+)+$", r"^(?=a)(a+)+\1$"])
def test_a_pattern_that_backtracks_without_end_gets_a_verdict(pattern):
    assert problem_with(json.dumps("a" * 5000 + "!"), {"pattern": pattern}) is not None


@pytest.mark.parametrize("name", FLAWED | MALFORMED)
def test_a_flaw_in_one_keyword_leaves_the_rest_checked(name):
    schema = json.dumps({"$schema": "draft-04", "properties": {"other": (FLAWED | MALFORMED)[name], **COUNT}})
    assert "is not of type" in first_problem('{"count": "many"}', schema)
    assert (first_problem('{"count": 1}', schema), flaws_in(schema)) == (None, name in MALFORMED)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (FLAWED["draft 7 items"], ["a"], ["a", "b"]),
        (FLAWED["draft 4 bound"], 1, 0),
        (FLAWED["hyphen in a class"], "a-b.c", "a b"),
        ({"type": "string", "enum": ["a"], "nullable": True}, None, "b"),
        ({"dependencies": {"a": ["b"]}}, {"a": 1, "b": 2}, {"a": 1}),
        ({"properties": {"default": {"type": "int"}}}, {"default": 1}, {"default": "a"}),
    ],
)
def test_an_older_form_keeps_its_meaning(schema, good, bad):
    assert [problem_with(json.dumps(value), schema) is None for value in (good, bad)] == [True, False]


@pytest.mark.parametrize("reference", ["#/missing", "http://127.0.0.1:1/schema.json"])
def test_a_reference_that_leads_nowhere_makes_a_schema_uncheckable(reference):
    with pytest.raises(UncheckableError, match="ref"):
        first_problem("1", json.dumps({"$ref": reference}))


@pytest.mark.parametrize(
    ("inner", "size", "cheap"),
    [
        ({"anyOf": [{"type": "string", "description": "a pattern"}, {"type": "null"}]}, 1000, True),
        ({"type": "string"}, 1_000_000, False),
        ({"pattern": "a"}, 1, False),
        ({"$ref": "#"}, 1, False),
        ({"unevaluatedProperties": False}, 1, False),
        ({"a keyword of tomorrow": 1}, 1, False),
    ],
)
def test_only_a_small_schema_of_known_linear_keywords_is_cheap(inner, size, cheap):
    assert is_cheap(json.dumps({"a": "a" * size}), json.dumps({"properties": {"a": inner}})) is cheap


def test_a_recursive_tree_is_checked_at_any_depth():
    schema = {"type": "object", "properties": {"left": {"$ref": "#"}, "right": {"$ref": "#"}}}
    assert "is not of type" in problem_with('{"left": ' * 60 + "1" + "}" * 60, schema)


def test_half_a_surrogate_pair_is_checked_like_any_text():
    schema = {"properties": {"a": {"type": "string"}}, "required": ["b"]}
    assert problem_with('{"a": "\\ud83d"}', schema) == '"b" is a required property'


def test_a_property_named_like_a_keyword_is_inlined_and_a_default_is_not():
    reference = {"$ref": "#/$defs/N"}
    schema = {"properties": {"default": reference}, "default": reference, "$defs": {"N": {"type": "integer"}}}
    assert inlined(schema) == schema | {"properties": {"default": {"type": "integer"}}}
