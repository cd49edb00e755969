"""When things are released, and that the work stays linear. Work is counted in characters read, not in seconds."""

import pytest

from proxy.core.events import Fragment, Started, Text
from proxy.core.reader import Delta
from proxy.core.scan.cursor import Cursor
from tests.support.hostile_replies import HOSTILE, TOOLS
from tests.support.reading import feed, read, read_case, start

PEOPLE = '"friends": [' + '{"age": 36}, ' * 40 + "1"


@pytest.mark.parametrize(
    "steps",
    [
        [("Hi", "Hi"), (" there ", " there"), ("of", " of"), (" it", " it")],
        [("a <", "a"), ("b", " <b"), (" <tool", ""), ("box> x", " <toolbox> x")],
        [("[", ""), ("link", ""), ("](x) [wr", "[link](x) [wr")],
        [('{"rows"', '{"rows"'), (": [1,", ": [1,")],
        [('{"name": "Ada", ', ""), (PEOPLE, '{"name": "Ada", ' + PEOPLE)],
        [('{"name": "write", "version": "1.0.0", ', ""), (PEOPLE, '{"name": "write", "version": "1.0.0", ' + PEOPLE)],
        [("```python\n", ""), ("import o", "```python\nimport o"), ("s", "s")],
        [("write", ""), (" it d", "write it d")],
        [("One.\nwrite(te", "One.\nwrite(te")],
        [("A lone <tool_call> on", "A lone"), (" line", " <tool_call> on line")],
        [("Use `<tool_call>", "Use `<tool_call>"), ('{"na', ""), ("x", '{"nax')],
    ],
)
def test_prose_waits_only_while_it_may_become_markup(steps):
    reader = start({"tools": TOOLS})
    released = [
        "".join(event.text for event in feed(reader, Delta(text)) if isinstance(event, Text)) for text, _ in steps
    ]
    assert released == [expected for _, expected in steps]


@pytest.mark.parametrize(
    ("head", "sent"),
    [
        ('<tool_call>{"name": "write", "arguments": {"text": "one\\ntw', '{"text": "one\\ntw'),
        ("<function=write>\n<parameter=text>\none\ntwo\n", '{"text": "one\\ntwo'),
        ('<|tool_call>call:write{list:[<|"|>one', '{"list": ["one'),
        ('<tool_call>{"name": "write", "arguments": {"text": "C:\\new', '{"text": "C:'),
        ('<tool_call>{"name": "write", "arguments": {"text": "a", "count": 12', '{"text": "a"'),
    ],
)
def test_live_mode_sends_what_is_known_and_holds_the_rest(head, sent):
    events = feed(start({"tools": TOOLS}, live=True), Delta(head))
    assert events == [Started("write"), Fragment(sent)]


def test_a_call_in_the_content_follows_an_engines_call_that_is_already_live():
    fragment = {"tool_calls": [{"function": {"name": "write", "arguments": '{"text": "a"}'}}]}
    outcome = read_case({"tools": TOOLS}, [fragment, '<function=write>{"text": "b"}</function>'], live=True)
    assert outcome.streamed_calls == [("write", '{"text": "a"}'), ("write", '{"text": "b"}')]


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_replies_are_reread_a_bounded_number_of_times(name, monkeypatch):
    travelled = []
    rewind = Cursor.rewind
    monkeypatch.setattr(
        Cursor, "rewind", lambda self, mark: travelled.append(abs(self.at - mark)) or rewind(self, mark)
    )
    totals = []
    for size in (5_000, 20_000):
        travelled.clear()
        outcome = read(HOSTILE[name](size), TOOLS, size=997)
        assert outcome.reading.content or outcome.reading.calls or outcome.reading.reasoning
        totals.append(sum(travelled))
    assert totals[1] <= 5 * totals[0] + 1000
