"""Reading a run of calls that no known marker announces, with whatever the model has put around them.

    tide_table(harbour='Oban'), tide_table(harbour='Rye')        [Tool Call] name=tide_table args={"harbour": "Deal"}
    <tide_table><harbour>Oban</harbour></tide_table>             ```json⏎{"tool": "tide_table", "harbour": "Oban"}⏎```

It does not know where in the reply the run stands, and so not whether it is meant.
"""

import re
from dataclasses import dataclass, field

from proxy.core.dialects.table import FENCE
from proxy.core.markup.context import Context
from proxy.core.markup.recovery import read_or_skip
from proxy.core.scan.cursor import Reading
from proxy.core.scan.markers import markers
from proxy.core.tools.toolset import Tool
from proxy.core.unmarked.envelopes import calls_in, holds_a_call
from proxy.core.unmarked.signs import WORD, is_label
from proxy.core.values.literals import LiteralReader
from proxy.core.values.markdown import read_word
from proxy.core.values.tree import Candidate, Object, Repairs, String, UnreadableError, Value

DIALECT = "unmarked"
EXPRESSION_DIALECT = "pythonic"
_TAG = markers("<{name}>")
_SQUARE_CLOSER = markers("[/{word}]")
_BLANK_LINE = markers("\n\n", "\n\r\n")
_NEXT_OBJECT = markers(", {", "; {")
_PUNCTUATION = re.compile(r"""[\s,;:=\[\]()"'>]*""")
_CLOSING_PUNCTUATION = """])},;."'"""
_REST_OF_LINE = re.compile(r"[ \t\r]*")
_ENDS_AS_A_SENTENCE = re.compile(r"[^\W\d]{2}[.?!:]\s*\Z")
_WORDS_AFTER_THE_BRACKETS = re.compile(r"[})\]>][,.:;]? +[^\W\d]+ [^{}\[\]()<>\n]*\Z")
_BACKTICKS = re.compile("`*")
_MAX_PIECES = 32
_TAIL = 256


@dataclass
class Run:
    """What was read. If it is not `clear`, the text names a tool with its parameters and has no single reading."""

    start: int
    end: int = 0
    candidates: list[Candidate] = field(default_factory=list)
    clear: bool = True


class RunReader:
    """Reads one run from the cursor. A code fence is a wrapper only if the run `starts_reply`.

    `shown_at` is the place at which the first look saw a tool.
    """

    def __init__(self, context: Context, shown_at: int, *, starts_reply: bool) -> None:
        self._shown_at = shown_at
        self._context = context
        self._cursor = context.cursor
        self._tools = context.tools
        self._may_be_fenced = starts_reply
        self._in_fence = False
        self._is_data = False
        self._run = Run(context.cursor.at, context.cursor.at)

    def read(self) -> Reading[Run | None]:
        """Returns the run, with the cursor at its end. None for JSON data, or for calls inside a sentence."""
        cursor = self._cursor
        run = self._run
        while (yield from self._next_calls()):
            run.end = cursor.at
            if run.candidates[-1].cut:
                return run
        if self._is_data and not run.candidates and not (yield from self._call_follows_data()):
            return None
        cursor.rewind(run.end)
        if run.candidates:
            yield from self._closers()
            if (yield from cursor.lookahead(self._line_ends(), optional=True)):
                run.clear = len(run.candidates) == 1 or not any(one.problem for one in run.candidates)
                return run
        return (yield from self._rest_of_paragraph())

    def _call_follows_data(self) -> Reading[bool]:
        """Returns whether a later value of the same list holds a call, as after a call to an undeclared tool."""
        cursor = self._cursor
        while cursor.at < self._shown_at and (yield from cursor.take(_NEXT_OBJECT)):
            cursor.rewind(start := cursor.at - 1)
            self._is_data = False
            yield from self._json(start)
            if not self._is_data:
                return True
        return False

    def _rest_of_paragraph(self) -> Reading[Run | None]:
        """Reads what has no clear reading, up to the next blank line or a known marker.

        Returns None if it is only talk.
        """
        cursor = self._cursor
        vocabulary = self._context.vocabulary
        ends = _BLANK_LINE.with_more(*vocabulary.ends, *vocabulary.firm_openers)
        if hit := (yield from cursor.until(ends)):
            cursor.unread(hit)
        text = cursor.text(self._run.start).rstrip()
        rest_of_line = cursor.text(self._run.end).partition("\n")[0]
        if _is_talk(rest_of_line):
            return None
        if _is_talk(text):  # the words begin only on the next line
            if not self._run.candidates:
                return None
            text = (cursor.text(self._run.start, self._run.end) + rest_of_line).rstrip()
        cursor.rewind(self._run.start + len(text))
        return Run(self._run.start, cursor.at, clear=False)

    def _next_calls(self) -> Reading[bool]:
        """Reads up to the end of the next call, or of the next JSON value of calls. False if there is none."""
        cursor = self._cursor
        was_in_fence = self._in_fence
        cursor.begin()
        yield from self._skip_wrapping()
        start = cursor.at
        found: list[Candidate] = []
        if (yield from cursor.peek()) == "{":
            found = yield from self._json(start)
        elif tag := (yield from cursor.take(_TAG)):
            found = yield from self._element(tag.name, start)
        elif tool := self._tools.find(name := (yield from read_word(cursor, WORD, 200))):
            found = yield from self._arguments(name, tool, start)
        self._run.candidates += found
        self._in_fence = self._in_fence if found else was_in_fence
        return bool(found)

    def _skip_wrapping(self) -> Reading[None]:
        """Skips punctuation, labels and tags, up to a tool's name, a brace, or anything else."""
        cursor = self._cursor
        for _ in range(_MAX_PIECES):
            yield from cursor.run(_PUNCTUATION, 64)
            mark = cursor.at
            if not (yield from self._skip_piece()):
                return cursor.rewind(mark)
        return None

    def _skip_piece(self) -> Reading[bool]:
        cursor = self._cursor
        vocabulary = self._context.vocabulary
        first = yield from cursor.peek()
        if first == "`" and self._may_be_fenced:
            if len((yield from cursor.run(_BACKTICKS, 8))) >= len(FENCE):
                self._in_fence = not self._in_fence
                yield from cursor.run(WORD, 32)
            return True
        if first == "<":
            if (yield from cursor.sees(vocabulary.call_openers)) or (yield from cursor.sees(vocabulary.endings)):
                return False
            tag = yield from cursor.take(_TAG)
            if tag is None:
                return bool((yield from cursor.accept("<")))
            return not any(map(self._tools.find, re.findall(r"[\w.-]+", tag.name)))
        word = yield from read_word(cursor, WORD, 200)
        if word == "id" and (yield from cursor.accept("=")):
            yield from cursor.run(WORD, 200)
        return is_label(word) and not self._tools.find(word)

    def _json(self, start: int) -> Reading[list[Candidate]]:
        cursor = self._cursor
        repairs = Repairs()
        value: list[Value] = []
        try:
            yield from LiteralReader(cursor, repairs, self._context.vocabulary).value(value.append)
        except UnreadableError:
            is_cut_call = cursor.cut_short and bool(self._run.candidates)
            return [Candidate(DIALECT, start, cursor.at, cut=True)] if is_cut_call else []
        self._is_data = not self._run.candidates and not holds_a_call(value[0], self._tools)
        candidates = []
        for name, arguments in calls_in(value[0], self._tools) or ():
            candidates.append(candidate := Candidate(DIALECT, start, cursor.at, name, arguments))
            candidate.repairs.update(repairs)
        return candidates

    def _arguments(self, name: str, tool: Tool, start: int) -> Reading[list[Candidate]]:
        """Reads `(harbour='Oban')` directly after the name, or an object after any labels."""
        cursor = self._cursor
        is_expression = yield from cursor.lookahead(self._keywords_follow())
        if not is_expression:
            yield from self._skip_wrapping()
            if (yield from cursor.peek()) != "{":
                return []
        arguments = Object()
        candidate = Candidate(EXPRESSION_DIALECT if is_expression else DIALECT, start, name=name, arguments=arguments)
        body = LiteralReader(cursor, candidate.repairs, self._context.vocabulary).object(arguments)
        yield from read_or_skip(self._context, candidate, body, frozenset())
        candidate.end = cursor.at
        keys = {place.key for place in arguments.places}
        has_own_keys = not keys.isdisjoint(tool.schema.keys) if keys else not tool.parameters.get("required")
        return [candidate] if has_own_keys or candidate.cut else []

    def _keywords_follow(self) -> Reading[bool]:
        if not (yield from self._cursor.accept("(")):
            return False
        yield from self._cursor.spaces()
        return (yield from self._cursor.peek()) != "{"

    def _element(self, name: str, start: int) -> Reading[list[Candidate]]:
        """Reads `<tide_table>` around JSON, or around one element for each argument."""
        cursor = self._cursor
        tool = self._tools.find(name)
        yield from cursor.spaces()
        if tool is None or (yield from cursor.peek()) != "<":
            return (yield from self._arguments(name, tool, start)) if tool else []
        values: dict[str, Value] = {}
        while (tag := (yield from cursor.take(_TAG))) and tag.name in tool.schema.keys - values.keys():
            values[tag.name] = value = String(tagged=True, done=True)
            closed = yield from cursor.until(markers(f"</{tag.name}>"), value.parts.append)
            # Nothing says whether a line break beside a tag belongs to the value.
            if not closed or value.text != value.text.strip("\r\n") or f"<{tag.name}>" in value.text:
                return []
            yield from cursor.spaces()
        is_closed = tag is not None and tag.name == f"/{name}"
        arguments = Object(list(values.items()), done=True)
        return [Candidate(DIALECT, start, cursor.at, name, arguments)] if is_closed and values else []

    def _closers(self) -> Reading[None]:
        """Takes into the run what closes its wrapping, and nothing that may begin the text after it."""
        cursor = self._cursor
        run = self._run
        for _ in range(_MAX_PIECES):
            space = yield from cursor.spaces()
            if not (yield from cursor.lookahead(self._closer(on_next_line="\n" in space), optional=True)):
                break
            yield from self._closer(on_next_line="\n" in space)
            run.end = cursor.at
        cursor.rewind(run.end)

    def _closer(self, *, on_next_line: bool) -> Reading[bool]:
        cursor = self._cursor
        if (yield from cursor.sees(self._context.vocabulary.endings)):
            return False
        if self._may_be_fenced and (self._in_fence or not on_next_line) and (yield from cursor.accept("`")):
            yield from cursor.run(_BACKTICKS, 8)
            return True
        if tag := (yield from cursor.take(_TAG)):
            return tag.name.startswith(("/", "|", "｜")) and not self._context.vocabulary.call_openers.occurs(tag.text)
        closing = "])}" if on_next_line else _CLOSING_PUNCTUATION
        return bool((yield from cursor.take(_SQUARE_CLOSER)) or (yield from cursor.accept(closing)))

    def _line_ends(self) -> Reading[bool]:
        cursor = self._cursor
        yield from cursor.run(_REST_OF_LINE)
        return (yield from cursor.peek()) in ("", "\n") or bool(
            (yield from cursor.sees(self._context.vocabulary.endings))
        )


def _is_talk(text: str) -> bool:
    """Returns whether a text ends as a sentence does, or goes on in words after its last bracket."""
    return bool(_ENDS_AS_A_SENTENCE.search(text[-_TAIL:]) or _WORDS_AFTER_THE_BRACKETS.search(text[-_TAIL:]))
