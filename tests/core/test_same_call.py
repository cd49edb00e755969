"""Whether a later call may take the place of a faulty one."""

import json

import pytest

from proxy.core.events import Call
from proxy.core.mending.arguments import loads
from proxy.core.mending.faults import schema_fault
from proxy.core.mending.same_call import is_same_call
from proxy.core.mending.unreadable import unreadable_fault
from proxy.core.scan.cursor import run_to_end
from proxy.core.tools.validation import violations_in
from tests.support.proxy import hermes
from tests.support.reading import read

INTEGER, STRING, FLAG = {"type": "integer"}, {"type": "string"}, {"type": "boolean"}


def closed(**properties):
    return {"type": "object", "properties": properties, "additionalProperties": False}


CARD = closed(kind={"const": "card"}, to=STRING, amount=INTEGER)
CASH = closed(kind={"const": "cash"}, to=STRING, amount={})
IDS = closed(ids={"type": "array", "items": INTEGER, "maxItems": 3}, note={"enum": ["3"]})
DELETE = closed(path=STRING, force=FLAG, options=closed(dry_run=FLAG))
EITHER = closed(id=INTEGER, path=STRING, dry_run=FLAG) | {"anyOf": [{"required": ["id"]}, {"required": ["path"]}]}
TIMER = closed(after=INTEGER, unit=STRING)
PAY = closed(to=STRING, amount=INTEGER, note=STRING)
METHOD = closed(by={"oneOf": [CARD, CASH]})
LOOSE = {"type": "object", "properties": {"city": STRING}, "required": ["city"]}
CARD_100 = {"kind": "card", "to": "Alice", "amount": 100}
FILE = "".join(f'line {at} says "word{at}\n' for at in range(50))


def may_replace(schema, raw, later):
    reply = read(raw, {"f": schema}).reply
    (call,) = reply.outcomes
    tool = reply.rules.judge.tools.by_name["f"]
    if isinstance(call, Call):
        assert call.problem
        fault = schema_fault(reply, call, violations_in(call.arguments, tool.schema.text))
    else:
        fault = run_to_end(unreadable_fault(reply, call))
    return is_same_call(fault, tool, loads(json.dumps(later)))


@pytest.mark.parametrize(
    ("schema", "first", "taken", "refused"),
    [
        (IDS, {"ids": ["101, 102, 103"]}, {"ids": [101, 102, 103]}, [{"ids": []}, {}]),
        (IDS, {"ids": [10, None, 30]}, {"ids": [10, 30]}, [{"ids": [30, 10]}, {"ids": [10]}]),
        (IDS, {"ids": [1, 2], "note": "three"}, {"note": "3", "ids": [1, 2]}, [{"ids": [1, 2, 3], "note": "3"}]),
        (IDS, {"ids": [1, 2, 3, 4]}, None, [{"ids": [1, 2, 3]}]),
        (
            DELETE,
            {"path": "/d", "dry_run": True},
            {"path": "/d", "options": {"dry_run": True}},
            [{"path": "/d"}, {"path": "/d", "force": True}, {"path": "/d", "options": {"dry_run": False}}],
        ),
        (DELETE, {"path": "/d", "why": ""}, {"path": "/d"}, [{"path": "/d/"}]),
        (EITHER, {"dry_run": True}, {"id": 3, "dry_run": True}, [{"id": 3}]),
        (TIMER, {"after": 1.5, "unit": "hours"}, {"after": 2, "unit": "hours"}, [{"after": 90, "unit": "minutes"}]),
        (
            METHOD,
            {"by": CARD_100 | {"amount": "about 100"}},
            {"by": CARD_100},
            [{"by": CARD_100 | {"to": "Bob"}}, {"by": CARD_100 | {"kind": "cash"}}],
        ),
        (PAY, {"amount": {"n": 5}, "to": ""}, {"amount": 5, "to": ""}, [{"amount": 6, "to": ""}, {"amount": 5}]),
        (PAY, {"to": "Al", "amount": "ten"}, {"to": "Al", "amount": 10, "note": "x"}, [{"to": "Al"}]),
        (LOOSE, {"town": "Oslo"}, {"city": "Oslo"}, [{"city": "Rome"}]),
    ],
)
def test_a_call_that_breaks_its_schema_keeps_every_other_value(schema, first, taken, refused):
    raw = hermes(json.dumps(first), "f")
    assert taken is None or may_replace(schema, raw, taken)
    assert [later for later in refused if may_replace(schema, raw, later)] == []


ALICE = {"to": "Alice", "amount": 1000}
NOT_ALICE = [
    {"to": "Al", "amount": 10},
    {"to": "Борис", "amount": 1000},
    {"to": "Alice and Bob", "amount": 1000},
    {"to": "Alice", "amount": -1000},
    {"to": "Alice", "amount": 10000},
    {"to": "Alice"},
    {"to": "", "note": "Alice", "amount": 1000},
]


@pytest.mark.parametrize(
    "raw",
    [
        hermes('{"to": "Alice, "amount": 1000}', "f"),
        hermes('{"to": Alice, "amount": 1000}', "f"),
        hermes('{"to": "Alice" "amount": 1000}', "f"),
        '<tool_call>{"nam": "f", "argumnts": {"to": "Alice", "amount": 1000}}</tool_call>',
        "<tool_call>\n<function=f\n<parameter=to>Alice</parameter><parameter=amount>1000</parameter></tool_call>",
        '<｜DSML｜parameter name="to" string="true">Alice</｜DSML｜parameter>'
        '<｜DSML｜parameter name="amount" string="false">1000</｜DSML｜parameter></｜DSML｜invoke>',
        "<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{to Alice, amount 1000}<|tool_call_end|>",
        "[f(to=Alice, amount=1000)]",
    ],
)
def test_the_new_text_for_unreadable_markup_must_be_the_old_text(raw):
    assert may_replace(PAY, raw, ALICE)
    assert [later for later in NOT_ALICE if may_replace(PAY, raw, later)] == []


def test_the_spelling_of_a_number_and_a_parameter_called_name_do_not_hide_the_old_text():
    schema = closed(name=STRING, rate={"type": "number"})
    raw = hermes('{"name": "Ada, "rate": 5.50}', "f")
    assert [may_replace(schema, raw, {"name": "Ada", "rate": rate}) for rate in (5.5, 55)] == [True, False]


def test_a_long_unreadable_text_may_change_in_a_word_and_not_be_shortened():
    raw = hermes('{"to": "a.txt", "note": "' + FILE.replace("\n", "\\n") + ' "x": y"z}', "f")
    whole = FILE + ' "x": y"z'
    texts = [whole, whole.replace("word7\n", "word\n"), "...", whole[:500], whole + FILE]
    assert [may_replace(PAY, raw, {"to": "a.txt", "note": text}) for text in texts] == [True, True, False, False, False]
