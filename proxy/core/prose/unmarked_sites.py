"""What a call without a known marker is in its place. docs/reading.md has the table.

The whole reply is a call. On lines of its own beside prose, it is a call only from a model whose calls have no marker,
and is otherwise in doubt: it waits as text, and the model is asked whether it meant it. In a sentence it is talk.
"""

from proxy.core.delivery.output import Output
from proxy.core.dialects.vocabulary import ends_reply
from proxy.core.events import Reason, Rejected, Span
from proxy.core.prose.call_reader import CallReader, Found
from proxy.core.prose.position import Position
from proxy.core.rules import Rules
from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.scan.markers import markers
from proxy.core.unmarked.reader import DIALECT, Run, RunReader
from proxy.core.unmarked.signs import Signs, may_start_a_call
from proxy.core.values.tree import Candidate


class UnmarkedSites:
    """Looks at the start of a line for a call that no marker announces."""

    def __init__(self, cursor: Cursor, rules: Rules, reader: CallReader, position: Position) -> None:
        self._cursor = cursor
        self._rules = rules
        self._reader = reader
        self._output: Output = reader.output
        self._position = position
        self._searched_until = 0
        self._own_outcomes = 0

    def read(self, start: int, answer_closer: str) -> Reading[Found | bool]:
        """Returns the calls that start here, or True if a doubt was noted. False if the cursor is back at `start`."""
        cursor = self._cursor
        cursor.rewind(start)
        starts_reply = not self._position.after_prose and not self._output.found.outcome_count
        if not self._may_stand_at(start) or not may_start_a_call((yield from cursor.peek()), starts_reply=starts_reply):
            return False
        signs = Signs(cursor, self._rules.judge.tools)
        tool = yield from signs.look()
        looked_until = cursor.at
        self._searched_until = start + 1 if tool else looked_until
        cursor.rewind(start)
        if tool is None or self._position.quoted(start):
            return False
        run = yield from RunReader(self._reader.context, looked_until, starts_reply=starts_reply).read()
        if run is None or not (run.clear or signs.saw_a_parameter) or (yield from self._is_the_answer(run)):
            self._searched_until = cursor.at
            cursor.rewind(start)
            return False
        closers = markers(*filter(None, [answer_closer]))
        is_last = yield from cursor.lookahead(ends_reply(cursor, self._rules.vocabulary, closers), optional=True)
        is_fenced = cursor.text(start, start + 1) == "`"
        is_meant = (starts_reply and is_last) or (self._rules.calls_are_unmarked and not is_fenced)
        if run.clear and is_meant:
            self._own_outcomes += len(run.candidates)
            return (yield from self._reader.judged(run.start, run.end, run.candidates))
        if tool.schema.keys and not signs.saw_a_parameter:  # `run()` in a program shows a name and nothing more
            cursor.rewind(start)
            return False
        return self.doubt(start, tool.name)

    def _may_stand_at(self, start: int) -> bool:
        """Returns whether an unmarked call may start here.

        After marked calls, such text explains them or is the rest of a value.
        """
        follows_marked_calls = self._output.found.outcome_count > self._own_outcomes
        is_narrowed = self._rules.only_dialects or bool(self._rules.vocabulary.only)
        is_new = start >= self._searched_until
        return is_new and not follows_marked_calls and not is_narrowed and self._position.starts_line(start)

    def _is_the_answer(self, run: Run) -> Reading[bool]:
        """Returns whether this is JSON in the client's `response_format`."""
        schema = self._rules.answer_schema
        if schema is None:
            return False
        text = self._cursor.text(run.start, run.end).strip("`").removeprefix("json")
        return not (yield from self._cursor.paced(self._rules.judge.check(text, schema)))

    def doubt(self, start: int, name: str | None) -> bool:
        """Notes that what was read since `start` may have been meant as a call. Always True."""
        end = self._cursor.at
        detail = "it looks like a call, but has no call markup" if name else "it looks like a part of a call"
        rejected = Rejected(Reason.IN_DOUBT, name, detail, DIALECT, self._cursor.text(start))
        self._reader.leftovers.finish()
        self._output.add_doubt(Candidate(DIALECT, start, end, name), rejected)
        self._output.found.note(Span("rejected", start, end))
        self._own_outcomes += 1
        self._position.after_prose = True
        return True
