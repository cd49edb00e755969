"""A block: a run of wrappers and the calls inside them. It does not know whether its place makes it an example.

    <tool_calls><tool_call>{"name": "f", "arguments": {}}</tool_call><tool_call>…</tool_call></tool_calls>

It reads only what a marker opens. An opener says only that a call may start, and the first characters of the body
choose its reader. Any wrapper may hold any body and any closer is taken off, which is how wrong and unclosed wrappers
are read.
"""

import re

from proxy.core.dialects.table import FENCE, Dialect, Shape
from proxy.core.dialects.vocabulary import INVENTED_CLOSERS, INVENTED_OPENER, Wrapper, names_a_call
from proxy.core.events import Repair
from proxy.core.markup.arguments import ArgumentReader, declared_name
from proxy.core.markup.context import Context, NoCallError
from proxy.core.markup.envelope import EnvelopeReader
from proxy.core.markup.recovery import read_or_skip
from proxy.core.markup.wrappers import INVENTED, Open, Wrappers
from proxy.core.scan.cursor import Reading
from proxy.core.scan.markers import Hit, markers
from proxy.core.values.markdown import NAME_CHARACTER, read_word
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
_MAX_WORD = 200


class Block:
    """One run of call markup, read a candidate at a time. It is `inline` if it begins in the middle of a sentence."""

    def __init__(self, context: Context, *, inline: bool = False) -> None:
        self._context = context
        self._cursor = context.cursor
        self._vocabulary = context.vocabulary
        self._inline = inline
        self._wrappers = Wrappers(context.vocabulary)
        self._arguments = ArgumentReader(context, self._wrappers)
        self._listed = False
        self.start = context.cursor.at
        self.end = context.cursor.at
        self.candidates: list[Candidate] = []
        self.noise: list[str] = []
        """Words that stood between a wrapper and its call."""

    @property
    def owed(self) -> set[str]:
        """Returns closers that may still come, after other text."""
        return {closer for wrapper in self._wrappers.all for closer in wrapper.closers} - {FENCE}

    @property
    def is_closed(self) -> bool:
        """Returns whether a call has been read, and all its wrappers have ended."""
        return bool(self.candidates) and not self._wrappers.open

    def enter_frame(self, dialect: Dialect) -> None:
        """Goes on reading as if inside a wrapper, which a message's frame has opened."""
        self._wrappers.push(Wrapper("", frozenset(self._vocabulary.message_ends), (dialect,)), self._cursor.at)

    def next(self, recipient: str | None = None) -> Reading[Candidate | None]:
        """Returns the next candidate, which a frame may have addressed to `recipient`.

        After None, the block is over.
        """
        cursor = self._cursor
        wrappers = self._wrappers
        if self.candidates and self.candidates[-1].cut:
            return None
        opened = list(wrappers.open)
        noise = len(self.noise)
        start = cursor.begin()
        try:
            candidate = yield from (self._arguments.read(recipient, start) if recipient else self._find())
        except NoCallError:
            if not (cursor.cut_short and (yield from self._cut_in_a_header())):
                self._give_up(opened, noise)
                return None
            candidate = Candidate(wrappers.dialect_name(Shape.OBJECT), self.end, cut=True, name=recipient)
        candidate.end = cursor.at
        self.end = cursor.at
        if wrappers.holds(INVENTED):
            candidate.repairs.add(Repair.INVENTED_WRAPPER)
        self.candidates.append(candidate)
        wrappers.calls += 1
        return candidate

    def _give_up(self, opened: list[Open], noise: int) -> None:
        """Ends the block after its last call. What was opened or skipped in search of another is no part of it."""
        cursor = self._cursor
        self._wrappers.open = [entry for entry in self._wrappers.open if entry in opened]
        del self.noise[noise:]
        if not cursor.retreat(self.end):
            self.noise.append(cursor.text(self.end))
            self.end = cursor.at

    def _cut_in_a_header(self) -> Reading[bool]:
        """Returns whether a call had begun where the reply was cut off.

        If so, or if only half a closer is left, it consumes the rest.
        """
        cursor = self._cursor
        wrappers = self._wrappers
        opened = wrappers.fresh and not wrappers.ambiguous
        headed = (wrappers.open or not self.candidates) and (yield from cursor.sees(self._vocabulary.call_openers))
        begun = bool(opened or headed) and not self._inline
        if begun or (self.candidates and (yield from cursor.peek()) in ("<", "]", "`", "")):
            yield from cursor.drain()
            self.end = self.end if begun else cursor.at
        return begun

    def _find(self) -> Reading[Candidate]:
        """Goes through closers, punctuation and openers to the next call."""
        cursor = self._cursor
        for _ in range(_MAX_MARKERS):
            spaced = yield from cursor.spaces()
            start = cursor.at
            hit = yield from cursor.take(self._vocabulary.in_block)
            if hit is None and not cursor.cut_short:  # half a tag that we know is not an invented one
                hit = yield from cursor.take(self._vocabulary.invented)
            if hit and not self._wrappers.fresh and self._close(hit):
                continue
            if self.is_closed:
                cursor.rewind(start)
                break
            if hit is None:
                if candidate := (yield from self._body(start, spaced)):
                    return candidate
            elif hit.template in self._vocabulary.heads and self._may_hold_a_tag:
                return (yield from self._call_in_tag(hit, start))
            elif not (yield from self._open(hit, start)):
                cursor.rewind(start)
                break
        raise NoCallError

    @property
    def _may_hold_a_tag(self) -> bool:
        """Returns whether a call's tag may stand here. It may not after `>>>`, which is as likely a Python prompt."""
        wrappers = self._wrappers
        return bool(wrappers.closers) or not wrappers.open or not wrappers.ambiguous

    def _open(self, hit: Hit, start: int) -> Reading[bool]:
        """Takes an opener or a separator. Returns False if the marker has no place here."""
        wrappers = self._wrappers
        wrapper = self._vocabulary.wrappers.get(hit.template)
        if hit.template == FENCE and (wrappers.fresh or not wrappers.open):
            yield from self._arguments.enter_fence(start)
            return True
        if hit.template == INVENTED_OPENER and wrappers.fresh and names_a_call(hit.text):
            wrapper = INVENTED
        if wrapper and (wrappers.fresh or not wrappers.holds(wrapper)):
            wrappers.push(wrapper, start)
            return True
        return hit.template in self._vocabulary.separators

    def _close(self, hit: Hit) -> bool:
        """Takes a closer off, with the wrappers that it ends. Returns False if the marker is none."""
        vocabulary = self._vocabulary
        last = self.candidates[-1]
        entry = self._wrappers.close(hit.template)
        invented = hit.template in INVENTED_CLOSERS
        known = hit.template in vocabulary.closers or hit.template in vocabulary.separators
        if entry is None and not known and not invented:
            return False
        if invented:
            last.repairs.add(Repair.INVENTED_WRAPPER)
        self.end = self._cursor.at
        if entry and entry.calls_before == len(self.candidates) - 1 and not self._listed:
            # The wrapper was this call's alone.
            last.start = entry.start
            last.end = self.end
        return True

    def _body(self, start: int, spaced: str) -> Reading[Candidate | None]:
        """Reads what is no marker: a call, or punctuation between calls, which gives None."""
        cursor = self._cursor
        fresh = self._wrappers.fresh
        if not self._wrappers.marked:
            raise NoCallError
        first = yield from cursor.peek()
        if first == "{":
            return (yield from self._envelope(start))
        if not (yield from cursor.accept("[" if fresh else "[]}),;")):
            call = (
                self._call_after_loose_opener(start, spaced) if self._wrappers.ambiguous else self._call_by_name(start)
            )
            return (yield from call)
        self._listed |= first == "["
        if first in "}]);":
            self.end = cursor.at
        if first in "})":
            self.candidates[-1].repairs.add(Repair.EXTRA_CLOSER)
        return None

    def _envelope(self, start: int) -> Reading[Candidate]:
        cursor = self._cursor
        wrappers = self._wrappers
        dialect = wrappers.dialect_name(Shape.OBJECT)
        ambiguous = wrappers.ambiguous
        out_of_place = ambiguous and not wrappers.accepts(Shape.OBJECT)
        if not dialect or out_of_place:
            raise NoCallError
        if not ambiguous and (yield from cursor.sees(_DOUBLED_BRACE)):
            # {{"name": …}}, as Qwen 2.5's own template shows it.
            cursor.skip()
            yield from cursor.spaces()
        candidate = Candidate(dialect, start)
        body = EnvelopeReader(self._context, candidate, ambiguous=ambiguous).read()
        return (yield from read_or_skip(self._context, candidate, body, wrappers.closers))

    def _call_in_tag(self, hit: Hit, start: int) -> Reading[Candidate]:
        """Reads a call whose name stands in a tag, such as `<function=get_weather>`."""
        dialects = self._vocabulary.heads[hit.template]
        dialect = self._wrappers.dialect(Shape.TAGS, dialects) or dialects[0]
        name = attribute(hit, dialect)
        if self_closing(hit):
            return Candidate(dialect.name, start, name=name)
        assert dialect.call
        self._wrappers.close(dialect.call[1])  # that of the call before, if it was left open
        self._wrappers.push(Wrapper(hit.template, frozenset({dialect.call[1]}), (dialect, *dialects)), start)
        return (yield from self._arguments.read(name, start))

    def _call_by_name(self, start: int) -> Reading[Candidate | None]:
        """Reads a bare name and its arguments. Returns None for a label before the name, or for stray words."""
        cursor = self._cursor
        tools = self._context.tools
        fresh = self._wrappers.fresh
        word = yield from self._word()
        name = word if word in tools.by_name else _DECORATION.sub("", word)
        may_be_a_name = bool(word) and (fresh or tools.may_begin(name))
        if may_be_a_name and cursor.cut_short and not self._inline:
            return Candidate(self._wrappers.dialect_name(Shape.NAMED_JSON), start, cut=True)
        if (yield from self._was_a_label()):
            return None
        expected = fresh or tools.find(name)
        if word and (expected or (yield from cursor.peek()) == "("):
            try:
                return (yield from self._arguments.read(name, start))
            except NoCallError:
                if cursor.cut_short:
                    raise
        cursor.rewind(start)
        if not fresh or self._inline or not (yield from self._noise()):
            raise NoCallError
        return None

    def _word(self) -> Reading[str]:
        word = yield from read_word(self._cursor, _WORD, _MAX_WORD)
        if word == "call:":  # Gemma may leave a space after it
            yield from self._cursor.spaces()
            word += yield from self._cursor.run(_WORD, _MAX_WORD)
        return word

    def _was_a_label(self) -> Reading[bool]:
        """Returns whether a separator and then a name follow, as in DeepSeek's `function<｜tool▁sep｜>get_weather`."""
        cursor = self._cursor
        mark = cursor.at
        yield from cursor.spaces()
        if (yield from self._arguments.skip_separators()):
            hit = yield from cursor.sees(self._vocabulary.in_block)
            if hit.template in self._vocabulary.heads if hit else NAME_CHARACTER.match((yield from cursor.peek())):
                return True
        cursor.rewind(mark)
        return False

    def _call_after_loose_opener(self, start: int, spaced: str) -> Reading[Candidate]:
        """Reads a call after an opener that ordinary text has too, so that only a declared name can start it."""
        cursor = self._cursor
        wrappers = self._wrappers
        name = yield from declared_name(cursor, self._context.tools)
        # <toolcall>get_weather<arg_key>…, or Functionary's >>>get_weather⏎{"city": "Oslo"}.
        has_tags = wrappers.holds(INVENTED) and (yield from cursor.sees(self._vocabulary.parameter_openers))
        has_object = (
            not spaced and wrappers.accepts(Shape.NAMED_JSON) and (yield from cursor.sees(_OBJECT_ON_NEXT_LINE))
        )
        if not name or not (has_tags or has_object):
            raise NoCallError
        return (yield from self._arguments.read(name, start))

    def _noise(self) -> Reading[bool]:
        """Consumes a few words, if a call follows them: `<tool_call>I will look.⏎<function=…`."""
        cursor = self._cursor
        if not (yield from cursor.lookahead(self._words_then_call(), optional=True)):
            return False
        self.noise.append((yield from cursor.run(_NOISE, _MAX_NOISE)))
        return True

    def _words_then_call(self) -> Reading[bool]:
        cursor = self._cursor
        words = yield from cursor.run(_NOISE, _MAX_NOISE)
        hit = yield from cursor.sees(self._vocabulary.in_block)
        if hit is None:
            return words.endswith("\n") and (yield from cursor.peek()) == "{"
        inner = self._vocabulary.wrappers.get(hit.template)
        opens = hit.template in self._vocabulary.heads or (inner is not None and not self._wrappers.holds(inner))
        return bool(words) and opens
