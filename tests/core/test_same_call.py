"""Whether the call that a model finishes from a sound point may take the place of the one that failed."""

import json

import pytest

from proxy.core.events import Call
from proxy.core.mending.same_call import is_same_call
from proxy.core.mending.sound_points import sound_point
from proxy.core.scan.cursor import run_to_end
from tests.support.proxy import hermes
from tests.support.reading import read

STRING = {"type": "string"}
KEYS = {
    "to": STRING,
    "amount": {"type": "number"},
    "note": STRING,
    "ids": {"type": "array"},
    "dry": {"type": "boolean"},
}
TOOLS = {"f": {"type": "object", "properties": KEYS}}


def is_taken(failed_text, later_text):
    """None if the later text does not go on from the sound point, so that no model could have written it."""
    failed, later = read(failed_text, TOOLS).reply, read(later_text, TOOLS).reply
    assert not failed.calls and isinstance(later.outcomes[0], Call)
    point = run_to_end(sound_point(failed, failed.outcomes[0]))
    if not later_text.startswith(failed_text[: point.offset] + point.added):
        return None
    return run_to_end(is_same_call(point, failed, later, later.outcomes[0]))


@pytest.mark.parametrize(
    ("failed", "taken", "refused"),
    [
        (
            '{"to": "Alice, "amount": 1000}',
            {"to": "Alice", "amount": 1000},
            [
                *({"to": to, "amount": 1000} for to in ("Al", "alice", "Alice and Bob", "Alice.", "", " Alice")),
                *({"to": "Alice", "amount": amount} for amount in (100, -1000, 10000, 1000.5, 1)),
                {"to": "Alice"},
                {"to": 'Alice, "amount": 1000'},
                {"to": "Alice", "amount": 1000, "dry": False},
                {"to": "", "note": "Alice", "amount": 1000},
            ],
        ),
        ('{"to": "A" "amount": 1.5}', {"to": "A", "amount": 1.5}, [{"to": "A", "amount": n} for n in (15, 1, 5)]),
        ('{"to": A, "amount": 1, "dry": True}', {"to": "A", "amount": 1, "dry": True}, [{"to": "A", "dry": True}]),
        ('{"to": A, "amount": 1, "note": "x"}', None, [{"to": "A", "note": "x", "amount": 1}]),
        (
            '{"note": "rm -rf "./build/cache}',
            {"note": 'rm -rf "./build/cache"'},
            [{"note": text} for text in ("rm -rf /build /cache", 'rm -rf "/build/cache"', 'rm -rf "./build"')],
        ),
        ('{"note": "rm "my files}', {"note": "rm 'my files'"}, [{"note": "rm my files"}]),
        ('{"note": "x = f(a), "dry": true}', {"note": "x = f(a)", "dry": True}, [{"note": "x = f(a", "dry": True}]),
        ('{"note": "  a\\n, "dry": true}', {"note": "  a\n", "dry": True}, [{"note": n, "dry": True} for n in "a\n"]),
        ('{"note": "find {}}', {"note": "find {}"}, [{"note": "find"}, {"note": "find {"}]),
        ('{"note": "/data/, "dry": true}', {"note": "/data/", "dry": True}, [{"note": "/data", "dry": True}]),
        (
            '{"note": "\\d+ logs\\new"}',
            {"note": "\\d+ logs\\new"},
            [{"note": "d+ logs\\new"}, {"note": "\\d+ logsnew"}],
        ),
        ('{"to": "New\\_York"}', {"to": "New_York"}, [{"to": "New York"}]),
        ('{"to": "\\u5317京😀, "dry": true}', {"to": "北京😀", "dry": True}, [{"to": "北京", "dry": True}]),
        ('{"ids": [1 2, 30]}', {"ids": [1, 2, 30]}, [{"ids": ids} for ids in ([12, 30], [2, 1, 30], [1, 2, 3, 0])]),
        ('{"ids": ["a"]}}, "amount": 5}', {"ids": ["a"], "amount": 5}, [{"ids": ["a"]}]),
        ('{"amount": about 100}', None, [{"amount": 100}]),
    ],
)
def test_only_quotes_escapes_and_the_calls_own_punctuation_may_differ(failed, taken, refused):
    def verdict(later):
        return is_taken(hermes(failed, "f"), hermes(json.dumps(later), "f"))

    assert taken is None or verdict(taken)
    assert [later for later in refused if verdict(later) is not False] == []


def test_a_value_between_tags_keeps_its_last_characters():
    failed = "<function=f><parameter=to>/data/<parameter=to>/data/</parameter><parameter=amount>7"
    assert not is_taken(failed + "</x></function>", "<function=f><parameter=to>/data</parameter></function>")


@pytest.mark.parametrize(
    ("later", "expected"),
    [('{"to": "A", "amount": 1}', True), ('{"amount": 1, "to": "A"}', False), ('{"to": "A", "amount": 2}', False)],
)
def test_after_a_misspelt_name_only_the_name_may_differ(later, expected):
    assert is_taken(hermes('{"to": "A", "amount": 1}', "do_f"), hermes(later, "f")) is expected


@pytest.mark.parametrize(("first", "has_a_point"), [("note", True), ("to", False)])
def test_a_long_value_is_not_written_again(first, has_a_point):
    pairs = {"note": f'"note": "{"x" * 2000}"', "to": '"to": Alice'}
    reply = read(hermes(f"{{{pairs.pop(first)}, {pairs.popitem()[1]}}}", "f"), TOOLS).reply
    assert bool(run_to_end(sound_point(reply, reply.outcomes[0]))) is has_a_point
