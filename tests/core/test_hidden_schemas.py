"""What is added to a tool's description for a template that hides parts of its schema."""

import json

import pytest

from proxy.core.learning.schemas import PLAINEST, TOOLS, hidden_part, shown_features
from proxy.prompt.declarations import with_whole_schemas

TEXT = {"type": "string", "title": "A", "description": "Any."}
TREE = {"type": "object", "properties": {"kids": {"type": "array", "items": {"$ref": "#/$defs/Tree"}}}}


def test_a_template_that_writes_json_hides_nothing():
    assert shown_features(json.dumps(TOOLS)) is None


@pytest.mark.parametrize(
    "schema",
    [
        {"type": ["string", "null"]},
        {"type": "string", "minLength": 3},
        {"type": "object", "properties": {"inner": TEXT}},
        {"type": "object", "additionalProperties": TEXT},
        {"type": "array", "items": {"type": "string", "enum": ["a"]}},
    ],
)
def test_only_the_parameter_with_a_hidden_feature_is_repeated(schema):
    parameters = {"type": "object", "properties": {"plain": TEXT, "odd": schema}, "required": ["plain", "odd"]}
    assert hidden_part(parameters, PLAINEST) == {"properties": {"odd": schema}, "required": ["odd"]}


def test_a_schema_that_refers_to_itself_keeps_its_definitions():
    parameters = {"type": "object", "properties": {"root": {"$ref": "#/$defs/Tree"}}, "$defs": {"Tree": TREE}}
    [tool] = with_whole_schemas([{"type": "function", "function": {"name": "f", "parameters": parameters}}], PLAINEST)
    told = json.loads(tool["function"]["description"].partition(": ")[2])
    assert told == {"properties": {"root": TREE}, "$defs": {"Tree": TREE}}


@pytest.mark.parametrize("parameters", [{"anyOf": [TREE]}, {"properties": ["a"]}])
def test_a_schema_of_another_shape_is_repeated_whole(parameters):
    assert hidden_part(parameters, PLAINEST) == parameters


def test_a_flaw_in_required_is_no_error():
    assert hidden_part({"properties": {"a": TREE}, "required": True}, PLAINEST) == {"properties": {"a": TREE}}
