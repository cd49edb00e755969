"""A block: a run of wrappers and the calls inside them.

An opener says only that a call may start, and the first characters of the body choose its reader. Any wrapper may
hold any body and any closer is taken off, which is how missing, wrong and unclosed wrappers are read.
"""

import re

from proxy.core.dialects.table import FENCE, Dialect, Shape
from proxy.core.dialects.vocabulary import Wrapper
from proxy.core.markup.arguments import NAME_CHARACTER, ArgumentReader, declared_name
from proxy.core.markup.context import Context, NoCallError
from proxy.core.markup.envelope import EnvelopeReader
from proxy.core.markup.recovery import read_or_skip
from proxy.core.markup.wrappers import Wrappers
from proxy.core.scan.cursor import Reading
from proxy.core.scan.markers import Hit, markers
from proxy.core.values.tags import attribute, self_closing
from proxy.core.values.tree import Candidate

_WORD = re.compile(r"""[\w.:/"'-]*""")
_NOISE = re.compile(r"[^<{`]*")
# Gemma's `call:f`, Kimi's `f:0` and Llama's `f.call`.
_DECORATION = re.compile(r"^(?:call)?:|:\d+$|\.call$")
_DOUBLED_BRACE = markers('{ { "')
_OBJECT_ON_NEXT_LINE = markers("\n{")
_MAX_MARKERS = 16
_MAX_NOISE = 200


class Block:
    """`inline` says that the block begins in the middle of a sentence."""

    def __init__(self, context: Context, *, inline: bool = False) -> None:
        self._context = context
        self._cursor, self._vocabulary = context.cursor, context.vocabulary
        self._inline = inline
        self._wrappers = Wrappers(context.vocabulary)
        self._arguments = ArgumentReader(context, self._wrappers)
        self._listed = False
        self._bare: list[Candidate] = []
        self.start = self.end = context.cursor.at
        self.candidates: list[Candidate] = []
        self.noise: list[str] = []
        """Words that stood between a wrapper and its call."""

    @property
    def has_bare_call(self) -> bool:
        """Whether it holds a call that no marker vouches for."""
        return bool(self._bare)

    @property
    def owed(self) -> set[str]:
        """Closers that may still come, after other text."""
        return {closer for wrapper in self._wrappers.all for closer in wrapper.closers} - {FENCE}

    def enter_frame(self, row: Dialect) -> None:
        """Read on as inside a wrapper that a message frame has opened."""
        self._wrappers.push(Wrapper("", frozenset(self._vocabulary.message_ends), (row,)), self._cursor.at)

    def next(self, recipient: str | None = None) -> Reading[Candidate | None]:
        """The next candidate, which a frame may have addressed to `recipient`. After None, the block is over."""
        cursor, wrappers = self._cursor, self._wrappers
        if self.candidates and self.candidates[-1].cut:
            return None
        opened, noise, cursor.starved = list(wrappers.open), len(self.noise), False
        try:
            candidate = yield from (self._arguments.read(recipient, cursor.at) if recipient else self._find())
        except NoCallError:
            if not (cursor.cut and cursor.starved and (yield from self._cut_in_a_header())):
                wrappers.open = [entry for entry in wrappers.open if entry in opened]
                del self.noise[noise:]
                if not cursor.retreat(self.end):
                    self.noise.append(cursor.text(self.end))
                    self.end = cursor.at
                return None
            candidate = Candidate(wrappers.dialect(Shape.OBJECT), self.end, cut=True, name=recipient)
        candidate.end = self.end = cursor.at
        self.candidates.append(candidate)
        self._bare += [candidate] if candidate.bare else []
        wrappers.calls += 1
        return candidate

    def _cut_in_a_header(self) -> Reading[bool]:
        """At a cut, whether a call had begun. If so, or if only part of a closer is left, the rest is consumed."""
        cursor, wrappers = self._cursor, self._wrappers
        opened = wrappers.fresh and not wrappers.ambiguous
        headed = (wrappers.open or not self.candidates) and (yield from cursor.sees(self._vocabulary.call_openers))
        begun = bool(opened or headed) and not self._inline
        if begun or (self.candidates and (yield from cursor.peek()) in ("<", "]", "`", "")):
            yield from cursor.drain()
            self.end = self.end if begun else cursor.at
        return begun

    def _find(self) -> Reading[Candidate]:
        cursor, vocabulary, wrappers = self._cursor, self._vocabulary, self._wrappers
        for _ in range(_MAX_MARKERS):
            spaced = yield from cursor.spaces()
            start, fresh = cursor.at, wrappers.fresh
            hit = yield from cursor.take(vocabulary.in_block)
            if hit and not fresh and self._close(hit):
                continue
            if self.candidates and not wrappers.open and not self.candidates[-1].bare:
                cursor.rewind(start)
                break
            if hit is None:
                if candidate := (yield from self._body(start, spaced)):
                    return candidate
            elif hit.template in vocabulary.heads and (wrappers.closers or not wrappers.open or not wrappers.ambiguous):
                return (yield from self._call_in_tag(hit, start))
            elif hit.template == FENCE and (fresh or not wrappers.open):
                yield from self._arguments.enter_fence(start)
            elif (wrapper := vocabulary.wrappers.get(hit.template)) and (fresh or not wrappers.holds(wrapper)):
                wrappers.push(wrapper, start)
            elif hit.template not in vocabulary.separators:
                cursor.rewind(start)
                break
        raise NoCallError

    def _close(self, hit: Hit) -> bool:
        """Take a closer off, with the wrappers that it ends. False if the marker is none."""
        vocabulary, last = self._vocabulary, self.candidates[-1]
        entry = self._wrappers.close(hit.template)
        if entry is None and hit.template not in vocabulary.closers and hit.template not in vocabulary.separators:
            return False
        self.end = self._cursor.at
        if entry and entry.calls_before == len(self.candidates) - 1 and not self._listed:
            last.start, last.end = entry.start, self.end  # the wrapper was this call's alone
        elif entry is None and last.bare and hit.template in vocabulary.closers:
            last.repairs.add("missing_opener")
            while self._bare:
                self._bare.pop().bare = False
        return True

    def _body(self, start: int, spaced: str) -> Reading[Candidate | None]:
        """Read what is no marker: a call, or punctuation between calls, which gives None."""
        cursor, fresh = self._cursor, self._wrappers.fresh
        first = yield from cursor.peek()
        if first == "{":
            return (yield from self._envelope(start))
        if not (yield from cursor.accept("[" if fresh else "[]},;")):
            return (
                yield from (
                    self._unmarked_call(start, spaced) if self._wrappers.ambiguous else self._call_by_name(start)
                )
            )
        self._listed |= first == "["
        if first in "}]":
            self.end = cursor.at
        if first == "}":
            self.candidates[-1].repairs.add("extra_closer")
        return None

    def _envelope(self, start: int) -> Reading[Candidate]:
        cursor, wrappers = self._cursor, self._wrappers
        dialect, ambiguous = wrappers.dialect(Shape.OBJECT), wrappers.ambiguous
        if not dialect or (ambiguous and wrappers.marked and not wrappers.accepts(Shape.OBJECT)):
            raise NoCallError
        if not ambiguous and (yield from cursor.sees(_DOUBLED_BRACE)):
            cursor.skip()
            yield from cursor.spaces()
        candidate = Candidate(dialect, start, bare=not wrappers.marked)
        body = EnvelopeReader(self._context, candidate, ambiguous=ambiguous).read()
        return (yield from read_or_skip(self._context, candidate, body, wrappers.closers))

    def _call_in_tag(self, hit: Hit, start: int) -> Reading[Candidate]:
        """A call whose name is in a tag."""
        rows = self._vocabulary.heads[hit.template]
        row = self._wrappers.row(Shape.TAGS, rows) or rows[0]
        name = attribute(hit, row)
        if self_closing(hit):
            return Candidate(row.name, start, name=name)
        assert row.call
        self._wrappers.close(row.call[1])  # that of the call before, if it was left open
        self._wrappers.push(Wrapper(hit.template, frozenset({row.call[1]}), (row, *rows)), start)
        return (yield from self._arguments.read(name, start))

    def _call_by_name(self, start: int) -> Reading[Candidate | None]:
        """A call that starts with its bare name. A label before the name, or noise, gives None."""
        cursor, tools, fresh = self._cursor, self._context.tools, self._wrappers.fresh
        word = yield from cursor.run(_WORD, 200)
        if word == "call:":
            yield from cursor.spaces()
            word += yield from cursor.run(_WORD, 200)
        name = word if word in tools.by_name else _DECORATION.sub("", word)
        if cursor.starved and cursor.cut and word and (fresh or tools.may_begin(name)) and not self._inline:
            return Candidate(self._wrappers.dialect(Shape.NAMED_JSON), start, cut=True)
        if (yield from self._was_a_label()):
            return None
        if word and (fresh or tools.find(name) or (yield from cursor.peek()) == "("):
            try:
                return (yield from self._arguments.read(name, start))
            except NoCallError:
                if cursor.cut and cursor.starved:
                    raise
        cursor.rewind(start)
        if not fresh or self._inline or not (yield from self._noise()):
            raise NoCallError
        return None

    def _was_a_label(self) -> Reading[bool]:
        """Whether a separator and then a name follow, as after DeepSeek's `function` or Solar's id."""
        cursor, mark = self._cursor, self._cursor.at
        yield from cursor.spaces()
        if (yield from self._arguments.skip_separators()):
            hit = yield from cursor.sees(self._vocabulary.in_block)
            if hit.template in self._vocabulary.heads if hit else NAME_CHARACTER.match((yield from cursor.peek())):
                return True
        cursor.rewind(mark)
        return False

    def _unmarked_call(self, start: int, spaced: str) -> Reading[Candidate]:
        """Where nothing vouches for a call: a Python-style list, or Functionary's name on a line of its own."""
        cursor, bare, wrappers = self._cursor, self._vocabulary.bare, self._wrappers
        functionary = not spaced and (wrappers.accepts(Shape.NAMED_JSON) or not wrappers.open) and not self._listed
        name = yield from declared_name(cursor, self._context.tools)
        if name and self._listed and Shape.EXPRESSION in bare and (yield from cursor.peek()) == "(":
            candidate = Candidate(bare[Shape.EXPRESSION].name, start, name=name, bare=True, listed=True)
        elif name and functionary and Shape.NAMED_JSON in bare and (yield from cursor.sees(_OBJECT_ON_NEXT_LINE)):
            cursor.skip()
            candidate = Candidate(bare[Shape.NAMED_JSON].name, start, name=name, bare=not wrappers.marked)
        else:
            raise NoCallError
        return (yield from self._arguments.in_brackets(candidate))

    def _noise(self) -> Reading[bool]:
        """Consume a few words, if a call follows them."""
        cursor, mark, starved = self._cursor, self._cursor.at, self._cursor.starved
        text = yield from cursor.run(_NOISE, _MAX_NOISE)
        hit = yield from cursor.sees(self._vocabulary.in_block)
        if hit is None:
            found = text.endswith("\n") and (yield from cursor.peek()) == "{"
        else:
            inner = self._vocabulary.wrappers.get(hit.template)
            found = hit.template in self._vocabulary.heads or (inner is not None and not self._wrappers.holds(inner))
        cursor.starved = starved
        if not text or not found:
            cursor.rewind(mark)
            return False
        self.noise.append(text)
        return True
