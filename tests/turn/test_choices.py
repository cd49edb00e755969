"""A second attempt, where a call has misspelt one of an enum's choices."""

import json

import pytest

from tests.support.proxy import hermes, received

SERVICE = {"$ref": "#/$defs/Service"}
SCHEMA = {
    "type": "object",
    "properties": {
        "service": {"anyOf": [SERVICE, {"type": "null"}]},
        "needs": {"type": "array", "items": SERVICE},
        "nearby": {"type": "object", "properties": {"service": SERVICE}},
        "label": {"anyOf": [SERVICE, {"type": "string"}]},
        "unit": {"enum": ["mW", "MW", "W"]},
        "step": {"enum": ["0", "1"]},
    },
    "$defs": {"Service": {"type": "string", "enum": ["24 hours", "Home Delivery"]}},
}
FUNCTION = {"name": "shops", "parameters": SCHEMA}
PLACES = {
    "value": lambda text: {"service": text},
    "item": lambda text: {"needs": [text]},
    "nested": lambda text: {"nearby": {"service": text}},
}


def asked_twice(engine, proxy, first, second, **function):
    engine.script(hermes(json.dumps(first), "shops"), json.dumps({"name": "shops", "arguments": second}))
    return proxy.chat(tools=[{"type": "function", "function": FUNCTION | function}])


def reason(engine):
    return engine.last.body["messages"][-1]["content"]


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
@pytest.mark.parametrize("written", ["home delivery", "HOME_DELIVERY", "home-delivery", "HomeDelivery "])
def test_the_choice_is_suggested_and_no_other_takes_its_place(engine, proxy, place, written):
    first = place(written)
    right = place("Home Delivery")
    assert received(asked_twice(engine, proxy, first, right)) == [right]
    assert 'Did you mean "Home Delivery"?' in reason(engine)
    assert received(asked_twice(engine, proxy, first, place("24 hours"))) == [first]
    assert received(asked_twice(engine, proxy, first, {})) == [first]


def test_a_strict_tool_gets_an_error_and_not_another_choice(engine, proxy):
    response = asked_twice(engine, proxy, {"service": "home delivery"}, {"service": "24 hours"}, strict=True)
    assert (response.status_code, response.json()["error"]["code"]) == (502, "invalid_tool_call")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"service": "all day"}, {"service": "24 hours"}),
        ({"unit": "mw"}, {"unit": "W"}),
        ({"step": "-1"}, {"step": "0"}),
        ({"label": "home delivery", "unit": "watt"}, {"label": "home delivery", "unit": "W"}),
    ],
)
def test_the_model_is_free_where_no_single_choice_was_misspelt(engine, proxy, first, second):
    assert received(asked_twice(engine, proxy, first, second)) == [second]
    assert "Did you mean" not in reason(engine)
