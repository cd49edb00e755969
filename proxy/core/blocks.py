"""A block: a run of wrappers and the calls inside them.

An opener says only that a call may start, and the first characters of the body choose its reader. Any wrapper may
hold any body and any closer is taken off, which is how missing, wrong and unclosed wrappers are read.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from proxy.core.bodies import Context, EnvelopeReader, NoCallError, refuse_more_keys, skip_failed
from proxy.core.cursor import Cursor, Reading
from proxy.core.dialects import FENCE, Dialect, Shape
from proxy.core.literals import LiteralReader
from proxy.core.markers import Hit, markers
from proxy.core.schema import Schema
from proxy.core.tags import TagReader, attribute, self_closing
from proxy.core.tools import Toolset
from proxy.core.values import Candidate, Object, UnreadableError
from proxy.core.vocabulary import Wrapper

_WORD = re.compile(r"""[\w.:/"'-]*""")
_NAME_CHARACTER = re.compile(r"[\w.-]")
_LANGUAGE = re.compile(r"[\w+-]*")
_NOISE = re.compile(r"[^<{`]*")
_DECORATION = re.compile(r"^(?:call)?:|:\d+$|\.call$")
_DOUBLED_BRACE = markers('{ { "')
_FENCED = Wrapper(FENCE, frozenset({FENCE}), ())
_MAX_MARKERS = 16
_MAX_NOISE = 200


def declared_name(cursor: Cursor, tools: Toolset) -> Reading[str]:
    """Consume the declared name that stands here, giving up at the first character that none has."""
    mark, name = cursor.at, ""
    while _NAME_CHARACTER.match(character := (yield from cursor.peek())):
        name += character
        if not tools.may_begin(name):
            break
        cursor.skip()
    else:
        if name and tools.find(name):
            return name
    cursor.rewind(mark)
    return ""


@dataclass(frozen=True)
class _Open:
    wrapper: Wrapper
    start: int
    calls_before: int


class Block:
    """`inline` says that the block begins in the middle of a sentence."""

    def __init__(self, context: Context, *, inline: bool = False) -> None:
        self._context = context
        self._cursor, self._vocabulary = context.cursor, context.vocabulary
        self._inline = inline
        self._open: list[_Open] = []
        self._listed = False
        self.start = self.end = context.cursor.at
        self.candidates: list[Candidate] = []
        self.noise: list[str] = []
        """Words that stood between a wrapper and its call."""

    @property
    def tentative(self) -> bool:
        return any(candidate.bare for candidate in self.candidates)

    @property
    def owed(self) -> set[str]:
        """Closers that may still come, after other text."""
        return {closer for entry in self._open for closer in entry.wrapper.closers} - {FENCE}

    def enter_frame(self, row: Dialect | None = None) -> None:
        """Read on as inside a wrapper that a message frame has opened."""
        self._push(Wrapper("", frozenset(self._vocabulary.message_ends), (row,) if row else ()), self._cursor.at)

    def next(self, recipient: str | None = None) -> Reading[Candidate | None]:
        """The next candidate, which a frame may have addressed to `recipient`. After None, the block is over."""
        cursor, opened, noise = self._cursor, list(self._open), len(self.noise)
        if self.candidates and self.candidates[-1].cut:
            return None
        cursor.starved = False
        try:
            candidate = yield from (self._named(recipient, cursor.at) if recipient else self._find())
        except NoCallError:
            if not (cursor.cut and cursor.starved and (yield from self._cut_in_a_header())):
                self._open = [entry for entry in self._open if entry in opened]
                del self.noise[noise:]
                if not cursor.retreat(self.end):
                    self.end = cursor.at
                return None
            candidate = Candidate(self._dialect(Shape.OBJECT), self.end, cut=True, name=recipient)
        candidate.end = self.end = cursor.at
        self.candidates.append(candidate)
        return candidate

    def _cut_in_a_header(self) -> Reading[bool]:
        """At a cut, whether a call had begun. If so, or if only part of a closer is left, the rest is consumed."""
        cursor = self._cursor
        opened = self._fresh and not self._wary
        headed = (self._open or not self.candidates) and (yield from cursor.sees(self._vocabulary.call_openers))
        begun = bool(opened or headed) and not self._inline
        if begun or (self.candidates and (yield from cursor.peek()) in ("<", "]", "`", "")):
            yield from cursor.until(markers())
            self.end = self.end if begun else cursor.at
        return begun

    @property
    def _fresh(self) -> bool:
        """Whether no call has come since the last opener."""
        return not self.candidates or any(entry.calls_before == len(self.candidates) for entry in self._open)

    @property
    def _firm(self) -> bool:
        return any(entry.wrapper is not _FENCED for entry in self._open)

    @property
    def _wary(self) -> bool:
        """Whether the markup so far could as well be ordinary text."""
        return all(entry.wrapper is _FENCED or (entry.wrapper.rows and entry.wrapper.loose) for entry in self._open)

    @property
    def _closers(self) -> frozenset[str]:
        return self._open[-1].wrapper.closers if self._open else frozenset()

    def _row(self, shape: Shape, among: tuple[Dialect, ...] = ()) -> Dialect | None:
        return self._vocabulary.row(shape, [entry.wrapper for entry in self._open], among)

    def _dialect(self, shape: Shape) -> str:
        if self._open and not self._open[0].wrapper.opener and self._open[0].wrapper.rows:
            return self._open[0].wrapper.rows[0].name
        row = self._row(shape) if self._firm else self._vocabulary.bare.get(shape)
        return row.name if row else ""

    def _push(self, wrapper: Wrapper, start: int) -> None:
        self._open.append(_Open(wrapper, start, len(self.candidates)))

    def _find(self) -> Reading[Candidate]:
        cursor, vocabulary = self._cursor, self._vocabulary
        for _ in range(_MAX_MARKERS):
            spaced = yield from cursor.spaces()
            start = cursor.at
            hit = yield from cursor.take(vocabulary.in_block)
            fresh = self._fresh
            if hit and not fresh and self._close(hit):
                continue
            if self.candidates and not self._open and not self.candidates[-1].bare:
                cursor.rewind(start)
                break
            if hit is None:
                if candidate := (yield from self._body(start, spaced, fresh)):
                    return candidate
            elif hit.template in vocabulary.heads and (self._closers or not self._open or not self._wary):
                return (yield from self._headed(hit, start))
            elif hit.template == FENCE and (fresh or not self._open):
                yield from cursor.run(_LANGUAGE, 32)
                self._push(_FENCED, start)
            elif (wrapper := vocabulary.wrappers.get(hit.template)) and (fresh or not self._holds(wrapper)):
                self._push(wrapper, start)
            elif hit.template not in vocabulary.separators:
                cursor.rewind(start)
                break
        raise NoCallError

    def _holds(self, wrapper: Wrapper) -> bool:
        return any(entry.wrapper is wrapper for entry in self._open)

    def _close(self, hit: Hit) -> bool:
        """Take a closer off, with the wrappers that it ends."""
        owners = [at for at, entry in enumerate(self._open) if hit.template in entry.wrapper.closers]
        if not owners and hit.template not in self._vocabulary.closers | self._vocabulary.separators:
            return False
        self.end = self._cursor.at
        last = self.candidates[-1]
        if owners:
            entry = self._open[owners[0]]
            if entry.calls_before == len(self.candidates) - 1 and not self._listed:
                last.start, last.end = entry.start, self.end
            del self._open[owners[0] :]
        elif last.bare and hit.template in self._vocabulary.closers:
            last.repairs.add("missing_opener")
            for candidate in self.candidates:
                candidate.bare = False
        return True

    def _body(self, start: int, spaced: str, fresh: bool) -> Reading[Candidate | None]:
        """Read what is no marker: a call, or punctuation between calls, which gives None."""
        cursor = self._cursor
        first = yield from cursor.peek()
        if first == "{":
            return (yield from self._envelope(start))
        if not fresh and (yield from cursor.accept("}]")):
            self.end = cursor.at
            if first == "}":
                self.candidates[-1].repairs.add("extra_closer")
            return None
        if (yield from cursor.accept("[")):
            self._listed = True
            return None
        if not fresh and (yield from cursor.accept(",;")):
            return None
        return (yield from self._worded(start, spaced, fresh))

    def _envelope(self, start: int) -> Reading[Candidate]:
        cursor, dialect = self._cursor, self._dialect(Shape.OBJECT)
        if not dialect or (self._wary and self._open and self._firm and not self._takes(Shape.OBJECT)):
            raise NoCallError
        candidate = Candidate(dialect, start, bare=not self._firm)
        if not self._wary and (yield from cursor.sees(_DOUBLED_BRACE)):
            cursor.skip()
            yield from cursor.spaces()
        yield from self._guarded(candidate, EnvelopeReader(self._context, candidate, wary=self._wary).read)
        return candidate

    def _takes(self, shape: Shape) -> bool:
        return any(row.shape is shape for entry in self._open for row in entry.wrapper.rows)

    def _guarded(self, candidate: Candidate, read: Callable[[], Reading[None]], *, tags: bool = False) -> Reading[None]:
        """Run a body's reader. If it fails, note why and move to the end of the failed call."""
        cursor, start = self._cursor, self._cursor.at
        try:
            return (yield from read())
        except UnreadableError as error:
            candidate.problem = str(error)
        if not (cursor.cut and cursor.starved):
            if candidate.bare and (yield from cursor.peek()):
                raise NoCallError
            if not cursor.retreat(start):
                return None
            if not tags:
                begun = candidate.arguments is not None
                yield from skip_failed(cursor, self._closers, self._vocabulary.call_openers, begun=begun)
            elif hit := (yield from cursor.until(markers(*sorted(self._closers)))):
                cursor.rewind(cursor.at - len(hit.text))
            if (yield from cursor.peek()):
                return None
            if not cursor.cut:
                return self._leave_end_token()
        yield from cursor.until(markers())
        candidate.cut = True
        return None

    def _leave_end_token(self) -> None:
        """A failed call that runs to the end of the reply does not take the end-of-turn token into the content."""
        cursor = self._cursor
        if token := self._vocabulary.endings.at_end(cursor.text(cursor.at - 100).rstrip()):
            cursor.rewind(cursor.at - len(token.text + cursor.text(cursor.at - 100).rpartition(token.text)[2]))

    def _worded(self, start: int, spaced: str, fresh: bool) -> Reading[Candidate | None]:
        """A call that starts with its bare name. A label before the name, or noise, gives None."""
        cursor, tools = self._cursor, self._context.tools
        if self._wary:
            return (yield from self._declared(start, spaced))
        word = yield from cursor.run(_WORD, 200)
        if word == "call:":
            yield from cursor.spaces()
            word += yield from cursor.run(_WORD, 200)
        name = word if word in tools.by_name else _DECORATION.sub("", word)
        if cursor.starved and cursor.cut and word and (fresh or tools.may_begin(name)) and not self._inline:
            return Candidate(self._dialect(Shape.NAMED_JSON), start, cut=True)
        end = cursor.at
        yield from cursor.spaces()
        labelled = yield from self._separators()
        following = yield from cursor.sees(self._vocabulary.in_block)
        if labelled and (following.template in self._vocabulary.heads if following else (yield from self._word_next())):
            return None
        cursor.rewind(end)
        if word and (fresh or tools.find(name) or (yield from cursor.peek()) == "("):
            try:
                return (yield from self._named(name, start))
            except NoCallError:
                if cursor.cut and cursor.starved:
                    raise
        cursor.rewind(start)
        if not fresh or self._inline or not (yield from self._noise()):
            raise NoCallError
        return None

    def _word_next(self) -> Reading[bool]:
        return bool(_NAME_CHARACTER.match((yield from self._cursor.peek())))

    def _declared(self, start: int, spaced: str) -> Reading[Candidate]:
        """Where nothing vouches for a call: a Python-style list, or Functionary's name on a line of its own."""
        cursor, bare = self._cursor, self._vocabulary.bare
        functionary = not spaced and (self._takes(Shape.NAMED_JSON) or not self._open) and not self._listed
        name = yield from declared_name(cursor, self._context.tools)
        if name and self._listed and Shape.EXPRESSION in bare and (yield from cursor.peek()) == "(":
            candidate = Candidate(bare[Shape.EXPRESSION].name, start, name=name, bare=True, listed=True)
            return (yield from self._literal_arguments(candidate))
        if name and functionary and Shape.NAMED_JSON in bare and (yield from cursor.sees(markers("\n{"))):
            cursor.skip()
            candidate = Candidate(bare[Shape.NAMED_JSON].name, start, name=name, bare=not self._firm)
            return (yield from self._literal_arguments(candidate))
        raise NoCallError

    def _noise(self) -> Reading[bool]:
        cursor, mark, starved = self._cursor, self._cursor.at, self._cursor.starved
        text = yield from cursor.run(_NOISE, _MAX_NOISE)
        hit = yield from cursor.sees(self._vocabulary.in_block)
        if hit is None:
            found = text.endswith("\n") and (yield from cursor.peek()) == "{"
        else:
            inner = self._vocabulary.wrappers.get(hit.template)
            found = hit.template in self._vocabulary.heads or (inner is not None and not self._holds(inner))
        cursor.starved = starved
        if not text or not found:
            cursor.rewind(mark)
            return False
        self.noise.append(text)
        return True

    def _separators(self) -> Reading[bool]:
        cursor, separators = self._cursor, markers(*sorted(self._vocabulary.separators))
        for count in range(_MAX_MARKERS):
            if not (yield from cursor.take(separators)):
                return count > 0
            yield from cursor.spaces()
        raise NoCallError

    def _headed(self, hit: Hit, start: int) -> Reading[Candidate]:
        rows = self._vocabulary.heads[hit.template]
        row = self._row(Shape.TAGS, rows) or rows[0]
        name = attribute(hit, row)
        if self_closing(hit):
            return Candidate(row.name, start, name=name)
        assert row.call
        self._push(Wrapper(hit.template, frozenset({row.call[1]}), (row, *rows)), start)
        return (yield from self._named(name, start))

    def _named(self, name: str, start: int) -> Reading[Candidate]:
        """Read the arguments that follow a name, in whichever shape they have."""
        cursor, vocabulary = self._cursor, self._vocabulary
        spaced = yield from cursor.spaces()
        separated = yield from self._separators()
        vouched = separated or not spaced or start == self._open[-1].start or bool(self._context.tools.find(name))
        mark = cursor.at
        if vouched and FENCE not in self._closers and (yield from cursor.take(markers(FENCE))):
            yield from cursor.run(_LANGUAGE, 32)
            yield from cursor.spaces()
            self._push(_FENCED, mark)
        first = yield from cursor.peek()
        if vouched and first in ("{", "(") and (row := self._literal_row(first)):
            return (yield from self._literal_arguments(Candidate(row.name, start, name=name), row.quote))
        closer = yield from cursor.sees(markers(*sorted(self._closers)))
        if closer or (yield from cursor.sees(vocabulary.call_closers)) or self._frame_ends(first):
            row = self._row(Shape.TAGS if self._open[-1].start == start else Shape.KEY_VALUE)
            if row := row or next(iter(self._open[-1].wrapper.rows), None):
                return Candidate(row.name, start, name=name)
        if hit := (yield from cursor.sees(vocabulary.parameter_openers)):
            rows = vocabulary.parameters[hit.template]
            row = self._row(rows[0].shape, rows) or rows[0]
            if not row.nested or row in self._open[-1].wrapper.rows:
                return (yield from self._tag_arguments(Candidate(row.name, start, name=name), row))
        raise NoCallError

    def _literal_row(self, bracket: str) -> Dialect | None:
        """The dialect of arguments in brackets. One that writes other bodies may stray into JSON."""
        own = [row for entry in reversed(self._open) for row in entry.wrapper.rows]
        shape = Shape.EXPRESSION if bracket == "(" or any(row.quote for row in own) else Shape.NAMED_JSON
        fitting = self._row(shape)
        return fitting if fitting in own or bracket == "(" or not own else own[0]

    def _frame_ends(self, following: str) -> bool:
        """The token that ends a call's frame also ends the turn, so engines leave it out."""
        return not following and not self._cursor.cut and not self._open[-1].wrapper.opener

    def _literal_arguments(self, candidate: Candidate, quote: str = "") -> Reading[Candidate]:
        cursor = self._cursor
        candidate.arguments = arguments = Object()
        if not candidate.bare:
            self._context.begin(candidate)

        def read() -> Reading[None]:
            yield from LiteralReader(cursor, candidate.repairs, self._vocabulary, quote).object(arguments)
            yield from refuse_more_keys(cursor)

        yield from self._guarded(candidate, read)
        return candidate

    def _tag_arguments(self, candidate: Candidate, row: Dialect) -> Reading[Candidate]:
        tool = self._context.tools.find(candidate.name or "")
        candidate.arguments = arguments = Object()
        self._context.begin(candidate)
        own = [other for other in self._open[-1].wrapper.rows[:1] if other.parameter and other.shape is row.shape]
        wrappers = [entry.wrapper for entry in self._open]
        reader = TagReader(self._cursor, self._vocabulary, [*own, row], wrappers, candidate.repairs)
        yield from self._guarded(
            candidate, partial(reader.read, arguments, tool.schema if tool else Schema({})), tags=True
        )
        return candidate
