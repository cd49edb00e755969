"""A second attempt, where one of several calls to a tool has failed."""

import json

import pytest

from tests.support.proxy import content, hermes, received

PROPERTIES = {
    "city": {"type": "string"},
    "needs": {"type": "array", "items": {"enum": ["24 hours", "Delivery"]}},
    "within": {"type": "object", "properties": {"km": {"type": "integer"}}},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["city", "needs"]}
TOOLS = [{"type": "function", "function": {"name": "shops", "parameters": SCHEMA}}]
SOUND = {"city": "New York", "needs": ["24 hours"]}
FAULTY = {"city": "San Diego", "needs": ["delivery"]}
RIGHT = {"city": "San Diego", "needs": ["Delivery"]}
UNREADABLE = hermes('{"city": San Diego, "needs": ["Delivery"]}', "shops")


def written(*arguments):
    return "".join(hermes(json.dumps(each), "shops") for each in arguments)


def again(*arguments):
    listed = [{"name": "shops", "arguments": each} for each in arguments]
    return json.dumps(listed if len(listed) > 1 else listed[0])


@pytest.mark.parametrize(
    ("faulty", "second"),
    [
        (FAULTY, RIGHT),
        ({"city": "San Diego", "needs": ["all day"]}, {"city": "San Diego", "needs": ["24 hours"]}),
        ({"city": "San Diego"}, {"city": "San Diego", "needs": ["24 hours"]}),
        ({"city": "New York", "needs": ["delivery"]}, {"city": "New York", "needs": ["Delivery"]}),
        (SOUND | {"within": {"km": "two"}}, SOUND | {"within": {"km": 2}}),
    ],
)
def test_the_faulty_call_put_right_is_used(engine, proxy, faulty, second):
    engine.script(written(SOUND, faulty), again(second))
    assert received(proxy.chat(tools=TOOLS)) == [SOUND, second]
    assert json.dumps(faulty) in engine.last.body["messages"][-1]["content"]


@pytest.mark.parametrize(
    "second",
    [
        {"city": "New York", "needs": ["24 hours", "Delivery"]},
        {"city": "New York", "needs": ["Delivery"]},
        {"needs": ["24 hours"], "city": "New York"},
        SOUND | {"within": {"km": 2}},
    ],
)
def test_another_call_rewritten_does_not_take_its_place(engine, proxy, second):
    engine.script(written(SOUND, FAULTY), again(second))
    assert received(proxy.chat(tools=TOOLS)) == [SOUND, FAULTY]


def test_an_unreadable_call_is_named_by_its_number_and_guarded_alike(engine, proxy):
    first = written(SOUND) + UNREADABLE
    engine.script(first, again(RIGHT), first, again({"city": "New York", "needs": ["24 hours", "Delivery"]}))
    assert received(proxy.chat(tools=TOOLS)) == [SOUND, RIGHT]
    assert "Your call number 2 to shops" in engine.last.body["messages"][-1]["content"]
    response = proxy.chat(tools=TOOLS)
    assert (received(response), content(response)) == ([SOUND], UNREADABLE)


def test_one_new_call_written_twice_does_not_stand_for_two(engine, proxy):
    other = FAULTY | {"city": "Reno"}
    engine.script(written(FAULTY, other), again(RIGHT, RIGHT), written(FAULTY, FAULTY), again(RIGHT, RIGHT))
    assert received(proxy.chat(tools=TOOLS)) == [FAULTY, other]
    assert received(proxy.chat(tools=TOOLS)) == [RIGHT, RIGHT]


def test_the_same_mistakes_in_every_call_are_all_put_right(engine, proxy):
    faulty = [{"city": city, "needs": ["delivery", "all day"]} for city in ("Reno", "Boise")]
    right = [each | {"needs": ["Delivery", "24 hours"]} for each in faulty]
    engine.script(written(*faulty), again(*right))
    assert received(proxy.chat(tools=TOOLS)) == right
