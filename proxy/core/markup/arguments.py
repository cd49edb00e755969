"""The arguments that follow a tool's name, in whichever shape they have. It does not know how the name was written.

{"city": "Oslo"}    (city="Oslo")    <parameter=city>Oslo</parameter>
"""

import re

from proxy.core.dialects.table import FENCE, Dialect, Shape
from proxy.core.markup.context import Context, NoCallError
from proxy.core.markup.envelope import refuse_more_keys
from proxy.core.markup.recovery import read_or_skip
from proxy.core.markup.wrappers import FENCED, Wrappers
from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.scan.markers import ANY_TOKEN, markers
from proxy.core.tools.schema import Schema
from proxy.core.tools.toolset import Toolset
from proxy.core.values.literals import LiteralReader
from proxy.core.values.markdown import next_letter
from proxy.core.values.tags import TagReader
from proxy.core.values.tree import Candidate, Object

_WHOLE_NAME = re.compile(r"[\w.-]++(?=[^\\])")
_LANGUAGE = re.compile(r"[\w+-]*")
_ENCODED_OBJECT = markers('"{')
_MAX_SEPARATORS = 16


def declared_name(cursor: Cursor, tools: Toolset) -> Reading[str]:
    """Consumes the declared name that stands here, giving up at the first character that none has."""
    mark = cursor.at
    if (word := cursor.shortcut(_WHOLE_NAME)) and tools.may_begin(word[0]) and tools.find(word[0]):
        return word[0]
    cursor.rewind(mark)
    name = ""
    while (not name or tools.may_begin(name)) and (letter := (yield from next_letter(cursor))):
        name += letter
    if name and tools.may_begin(name) and tools.find(name):
        return name
    cursor.rewind(mark)
    return ""


class ArgumentReader:
    """Picks the reader for a call's arguments by their first characters, and runs it."""

    def __init__(self, context: Context, wrappers: Wrappers) -> None:
        self._context = context
        self._cursor = context.cursor
        self._vocabulary = context.vocabulary
        self._wrappers = wrappers

    def skip_separators(self) -> Reading[bool]:
        cursor = self._cursor
        for count in range(_MAX_SEPARATORS):
            if not (yield from cursor.take(self._vocabulary.separator_markers)) and not (
                yield from self._stray_token()
            ):
                return count > 0
            yield from cursor.spaces()
        raise NoCallError

    def _stray_token(self) -> Reading[bool]:
        """Consumes a control token that no dialect has, as in `<tool_call>get_weather<|end_of_box|>`."""
        hit = yield from self._cursor.sees(self._vocabulary.in_prose_after_call.with_more(ANY_TOKEN))
        return (
            hit is not None and hit.template == ANY_TOKEN and bool((yield from self._cursor.take(markers(ANY_TOKEN))))
        )

    def enter_fence(self, start: int) -> Reading[None]:
        """Opens a code fence, whose backticks began at `start` and have been consumed."""
        yield from self._cursor.run(_LANGUAGE, 32)
        self._wrappers.push(FENCED, start)

    def read(self, name: str, start: int) -> Reading[Candidate]:
        """Returns the candidate whose name has just been read.

        It raises NoCallError if neither arguments nor a closer follow.
        """
        cursor = self._cursor
        name_in_tag = self._wrappers.open[-1].start == start
        spaced = yield from cursor.spaces()
        separated = yield from self.skip_separators()
        # A word and a bracket with only a space between them may be noise before an envelope.
        attached = name_in_tag or separated or not spaced
        vouched = attached or bool(self._context.tools.find(name))
        if vouched:
            yield from self._skip_fence()
        bracket = yield from self._bracket()
        if vouched and bracket and (dialect := self._bracketed_dialect(bracket)):
            return (yield from self._in_brackets(Candidate(dialect.name, start, name=name), dialect.quote))
        if (yield from self._closer_follows()) and (dialect := self._dialect_without_arguments(name_in_tag)):
            return Candidate(dialect.name, start, name=name)
        if dialect := (yield from self._dialect_of_parameter()):
            return (yield from self._in_tags(Candidate(dialect.name, start, name=name), dialect))
        raise NoCallError

    def _skip_fence(self) -> Reading[None]:
        """Skips the start of a code fence, in which DeepSeek V3 puts its arguments."""
        cursor = self._cursor
        start = cursor.at
        if FENCE not in self._wrappers.closers and (yield from cursor.take(markers(FENCE))):
            yield from self.enter_fence(start)
            yield from cursor.spaces()

    def _bracket(self) -> Reading[str]:
        """Returns the character with which arguments in brackets start here, if any do."""
        first = yield from self._cursor.peek()
        return first if first in ("{", "(") or (yield from self._cursor.sees(_ENCODED_OBJECT)) else ""

    def _dialect_without_arguments(self, name_in_tag: bool) -> Dialect | None:
        wrappers = self._wrappers
        dialect = wrappers.dialect(Shape.TAGS if name_in_tag else Shape.KEY_VALUE)
        return dialect or next(iter(wrappers.open[-1].wrapper.dialects), None)

    def _dialect_of_parameter(self) -> Reading[Dialect | None]:
        """Returns the dialect of the parameter tag that starts here."""
        hit = yield from self._cursor.sees(self._vocabulary.parameter_openers)
        if hit is None:
            return None
        dialects = self._vocabulary.parameters[hit.template]
        dialect = self._wrappers.dialect(dialects[0].shape, dialects) or dialects[0]
        # Where any tag may be a key, only the dialect's own wrapper shows that one is.
        return dialect if not dialect.nested or dialect in self._wrappers.open[-1].wrapper.dialects else None

    def _closer_follows(self) -> Reading[bool]:
        cursor = self._cursor
        wrappers = self._wrappers
        if not (yield from cursor.peek()):
            # The token that ends a call's frame also ends the turn, so engines leave it out.
            return not cursor.cut and not wrappers.open[-1].wrapper.opener
        own = yield from cursor.sees(markers(*sorted(wrappers.closers)))
        return bool(own or (yield from cursor.sees(self._vocabulary.call_closers)))

    def _bracketed_dialect(self, bracket: str) -> Dialect | None:
        """Returns the dialect of arguments in brackets. One that writes other bodies may stray into JSON."""
        own = [dialect for wrapper in reversed(self._wrappers.all) for dialect in wrapper.dialects if dialect.name]
        expression = bracket == "(" or any(dialect.quote for dialect in own)
        fitting = self._wrappers.dialect(Shape.EXPRESSION if expression else Shape.NAMED_JSON)
        return fitting if fitting in own or bracket == "(" or not own else own[0]

    def _in_brackets(self, candidate: Candidate, quote: str) -> Reading[Candidate]:
        cursor = self._cursor
        reader = LiteralReader(cursor, candidate.repairs, self._vocabulary, quote)

        def body() -> Reading[None]:
            if (yield from cursor.peek()) == '"':
                return (yield from reader.value(candidate.attach))
            candidate.attach(arguments := Object())
            self._context.begin(candidate)
            yield from reader.object(arguments)
            return (yield from refuse_more_keys(cursor))

        return read_or_skip(self._context, candidate, body(), self._wrappers.closers)

    def _in_tags(self, candidate: Candidate, dialect: Dialect) -> Reading[Candidate]:
        context = self._context
        wrappers = self._wrappers
        tool = context.tools.find(candidate.name or "")
        candidate.attach(arguments := Object())
        own = [
            other
            for other in wrappers.open[-1].wrapper.dialects[:1]
            if other.parameter and other.shape is dialect.shape
        ]
        candidate.tags = (*own, dialect)
        reader = TagReader(self._cursor, self._vocabulary, [*own, dialect], wrappers.all, candidate.repairs)
        context.begin(candidate)
        body = reader.read(arguments, tool.schema if tool else Schema({}))
        closers = frozenset(closer for wrapper in wrappers.all for closer in wrapper.closers) - {FENCE}
        return read_or_skip(context, candidate, body, closers, tags=True)
