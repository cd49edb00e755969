"""Whether a call without a known marker is meant, by its place. docs/reading.md has the table.

It is a call if it is the whole reply. On lines of its own beside prose, it is one only from a model whose template
writes calls without a marker. Anywhere else it is content.
"""

import re

from proxy.core.dialects.vocabulary import ends_reply
from proxy.core.events import Repair
from proxy.core.prose.call_reader import CallReader, JudgedBlock
from proxy.core.prose.position import Position
from proxy.core.rules import Rules
from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.scan.markers import markers
from proxy.core.unmarked.reader import DIALECT, RunReader
from proxy.core.values.tree import Candidate

_REST_OF_LINE = re.compile(r"[ \t\r]*")


class UnmarkedSites:
    """Looks for a call that no marker announces, at the places where one may start."""

    def __init__(self, cursor: Cursor, rules: Rules, reader: CallReader, position: Position) -> None:
        self._cursor = cursor
        self._rules = rules
        self._reader = reader
        self._findings = reader.output.findings
        self._position = position
        self._searched_until = 0
        self._own_outcomes = 0

    def read(self, start: int, answer_closer: str) -> Reading[JudgedBlock | None]:
        """Returns the calls that start here.

        Otherwise the cursor is back at `start`, or after calls that are not meant, whose values are not searched.
        """
        cursor = self._cursor
        rules = self._rules
        cursor.rewind(start)
        if start < self._searched_until or self._position.quoted(start):
            return None
        starts_reply = not self._position.after_prose and not self._findings.outcome_count
        only_dialects = rules.only_dialects or bool(rules.vocabulary.only)
        run = RunReader(
            self._reader.context,
            starts_reply=starts_reply,
            any_name=rules.calls_are_unmarked and starts_reply,
            only_dialects=only_dialects,
        )
        candidates = yield from run.read()
        self._searched_until = cursor.at
        if not candidates:
            cursor.rewind(start)
            return None
        closers = markers(*filter(None, [answer_closer]))
        is_last = yield from cursor.lookahead(ends_reply(cursor, rules.vocabulary, closers), optional=True)
        if run.wrapping.has_call_closer and candidates[0].dialect != DIALECT:
            candidates[-1].repairs.add(Repair.MISSING_OPENER)
        elif not (starts_reply and is_last) and not (yield from self._is_in_the_templates_form(start, candidates)):
            return None
        if not run.has_plausible_names() or (yield from self._is_the_answer(start)):
            return None
        self._own_outcomes += len(candidates)
        return (yield from self._reader.judged(start, cursor.at, candidates))

    def _is_in_the_templates_form(self, start: int, candidates: list[Candidate]) -> Reading[bool]:
        """Returns whether the model writes its calls without a marker, and these stand on lines of their own."""
        rules = self._rules
        # After marked calls, such text explains them or is the rest of a value.
        follows_marked_calls = self._findings.outcome_count > self._own_outcomes
        is_quoted = self._cursor.text(start, start + 1) in "`\"'"
        if not rules.calls_are_unmarked or follows_marked_calls or is_quoted or not self._position.starts_line(start):
            return False
        are_declared = all(candidate.name is None or rules.judge.tools.find(candidate.name) for candidate in candidates)
        return are_declared and (yield from self._cursor.lookahead(self._line_ends(), optional=True))

    def _line_ends(self) -> Reading[bool]:
        cursor = self._cursor
        yield from cursor.run(_REST_OF_LINE)
        is_line_break = (yield from cursor.peek()) in ("", "\n")
        return is_line_break or bool((yield from cursor.sees(self._rules.vocabulary.endings)))

    def _is_the_answer(self, start: int) -> Reading[bool]:
        """Returns whether what has been read since `start` is JSON in the client's `response_format`."""
        schema = self._rules.answer_schema
        if schema is None:
            return False
        text = self._cursor.text(start).strip("`").removeprefix("json")
        return not (yield from self._cursor.paced(self._rules.judge.check(text, schema)))
