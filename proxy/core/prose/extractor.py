"""From a reply's raw text to content, reasoning and calls. docs/reading.md has the rules.

    <think>Hm.</think>I will look. <tool_call>…</tool_call><|im_end|>

This follows the reply through what may stand before any prose, through prose, and across the frames between its
messages. It hands reasoning to `reasoning.py` and call markup to `call_reader.py`, and reads neither itself.
"""

from functools import cached_property

from proxy.core.delivery.output import Output
from proxy.core.dialects.harmony import HEADER_OPENERS, RECIPIENT_OPENER, read_header
from proxy.core.dialects.table import FENCE, Dialect, Shape
from proxy.core.dialects.vocabulary import ENVELOPE_OPENER, LIST_OPENER, ReasoningBlock, ends_reply
from proxy.core.events import Hint, Reason, Rejected
from proxy.core.markup.arguments import declared_name
from proxy.core.prose.call_reader import CallReader, Found
from proxy.core.prose.json_answer import pass_json
from proxy.core.prose.position import Position
from proxy.core.prose.reasoning import ReasoningReader
from proxy.core.rules import Rules
from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.scan.markers import Hit, markers
from proxy.core.tools.validation import problem_with

_JSON_START = markers('{ "', '[ { "')
_CONSTRAINED = Dialect("constrained", Shape.OBJECT)


class Extractor:
    """The outermost reader of one reply.

    A method that takes the `start` of a marker returns False if what it has read since then is ordinary text.
    """

    def __init__(self, cursor: Cursor, rules: Rules, output: Output) -> None:
        self._cursor = cursor
        self._rules = rules
        vocabulary = rules.vocabulary
        self._vocabulary = vocabulary
        self._output = output
        self._calls = CallReader(cursor, vocabulary, rules.judge, output)
        self._position = Position(cursor, vocabulary, output)
        self._seeks_calls = bool(rules.judge.tools.allowed)
        self._markers = vocabulary.in_prose if self._seeks_calls else vocabulary.in_plain_prose
        self._prose = False
        """Whether the reply has had any content but whitespace."""
        self._reasoning_until = -1
        self._owed: set[str] = set()
        """Closers of wrappers that were left open. They are markup even after other text."""
        self._answer_closer = ""

    def read(self, opened: str | None) -> Reading[None]:
        """`opened` is the opener of the reasoning block in which the prompt ends."""
        cursor = self._cursor
        if opened is not None:
            yield from cursor.spaces()
            if not (self._rules.constrained and (yield from cursor.peek()) in ("{", "[")):
                kind = self._vocabulary.reasoning_block_of(opened)
                yield from cursor.take(markers(kind.opener or "<think>"))
                yield from self._reasoning(kind, 0)
        while True:
            while not self._prose and (yield from self._before_prose()):
                pass
            hit = yield from cursor.until(self._markers, self._text)
            if hit is None:
                return
            start = cursor.at - len(hit.text)
            if not (yield from self._markup(hit, start)):
                self._text(cursor.text(start))

    def _text(self, text: str) -> None:
        self._prose = self._prose or not text.isspace()
        self._output.add_content(text)

    def _reasoning(self, kind: ReasoningBlock, start: int) -> Reading[bool]:
        yield from ReasoningReader(self._calls, self._position, kind, self._markers).read(start)
        self._reasoning_until = self._cursor.at
        return True

    def _before_prose(self) -> Reading[bool]:
        """Read one thing that counts only while the reply has no prose. False if there is none."""
        cursor = self._cursor
        vocabulary = self._vocabulary
        position = self._position
        if blank := (yield from cursor.spaces()):
            self._output.add_content(blank)
        start = cursor.at
        hit = yield from cursor.take(vocabulary.at_start)
        if hit and (yield from self._opening_marker(hit, start, blank)):
            return True
        cursor.rewind(start)
        if not position.removed_until and (yield from cursor.sees(RECIPIENT_OPENER)):
            return (yield from self._header(start, expected=False))
        if self._seeks_calls and (yield from self._call_at_start(start)):
            return True
        if (yield from cursor.sees(_JSON_START)) and (yield from pass_json(cursor, self._text)):
            position.pass_over()
        return False

    def _opening_marker(self, hit: Hit, start: int, blank: str) -> Reading[bool]:
        """`<think>`, a `</think>` that closes nothing, or the `<answer>` directly after reasoning."""
        vocabulary = self._vocabulary
        if hit.template in vocabulary.reasoning_blocks:
            return (yield from self._reasoning(vocabulary.reasoning_blocks[hit.template], start))
        if hit.template in vocabulary.reasoning_closers:
            return self._position.remove(start)
        if start - len(blank) == self._reasoning_until:
            self._answer_closer = vocabulary.answers[hit.template]
            return self._position.remove(start)
        return False

    def _call_at_start(self, start: int) -> Reading[bool]:
        """A call that starts with JSON, a list, a fence or its tool's name."""
        cursor = self._cursor
        if (yield from declared_name(cursor, self._rules.judge.tools)):
            if (yield from cursor.sees(markers(*self._vocabulary.call_frames))):
                return self._position.remove(start)  # Inkling's first header, of which the prompt wrote the rest
            cursor.rewind(start)
            return (yield from self._block(start))
        # A model may put its whole call in quotes.
        quote = yield from cursor.accept("\"'")
        possible = (yield from cursor.peek()) in (("{", "[") if quote else ("{", "[", "`"))
        marked = possible and (yield from cursor.sees(self._vocabulary.call_openers))
        if possible and not marked and (yield from self._block(start, quote)):
            return True
        cursor.rewind(start)
        return False

    def _markup(self, hit: Hit, start: int) -> Reading[bool]:
        """A marker in prose."""
        vocabulary = self._vocabulary
        template = hit.template
        if template in vocabulary.ends or template in vocabulary.frames or template == self._answer_closer:
            return (yield from self._boundary(hit, start))
        if self._position.quoted(start):
            return False
        if self._is_spare_closer(template, start):
            self._owed.discard(template)
            return self._position.remove(start)
        if template in vocabulary.openers or template in (LIST_OPENER, ENVELOPE_OPENER):
            return (yield from self._opener(hit, start))
        if template in vocabulary.reasoning_closers and not self._output.reasoning:
            self._output.hints.add(Hint.LONE_CLOSER)
        return False

    def _boundary(self, hit: Hit, start: int) -> Reading[bool]:
        """An end token or a frame's token."""
        if (yield from self._position.trails(hit, start)):
            return self._position.remove(start)
        return (yield from self._is_frame(hit, start)) and (yield from self._frame(hit, start))

    def _is_spare_closer(self, template: str, start: int) -> bool:
        """`</tool_call></tool_call>`, or the closer of a wrapper in which words followed the call."""
        after_a_call = bool(self._output.outcomes) and self._position.follows_markup(start)
        return template in self._owed or (template in self._vocabulary.closers and after_a_call)

    def _opener(self, hit: Hit, start: int) -> Reading[bool]:
        self._cursor.rewind(start)
        if (yield from self._block(start)):
            return True
        yield from self._cursor.take(self._markers)
        if hit.template in self._vocabulary.firm_openers and not self._position.in_sentence(start):
            self._output.hints.add(Hint.UNREAD_MARKUP)
        return False

    def _is_frame(self, hit: Hit, start: int) -> Reading[bool]:
        """Whether a frame's token, or an end token with text after it, is meant as a boundary."""
        cursor = self._cursor
        vocabulary = self._vocabulary
        position = self._position
        stray_backtick = (
            position.in_messages and position.in_inline_code(start) and not (yield from position.backtick_follows())
        )
        if (position.quoted(start) and not stray_backtick) or (yield from position.mentioned(start)):
            return False
        if hit.template in vocabulary.frames or (position.in_messages and hit.template in vocabulary.message_ends):
            return True
        return (yield from cursor.lookahead(self._next_part_follows(hit)))

    def _next_part_follows(self, hit: Hit) -> Reading[bool]:
        cursor = self._cursor
        vocabulary = self._vocabulary
        yield from cursor.spaces()
        # ERNIE closes its answer before it calls: </response><tool_call>.
        before_call = hit.template == self._answer_closer and (yield from cursor.sees(vocabulary.call_openers))
        following = yield from cursor.sees(vocabulary.endings)
        return bool(before_call or (following and following.template in vocabulary.frames))

    def _frame(self, hit: Hit, start: int) -> Reading[bool]:
        cursor = self._cursor
        vocabulary = self._vocabulary
        position = self._position
        if hit.template in HEADER_OPENERS:
            cursor.rewind(start)
            if (yield from self._header(start, expected=position.follows_markup(start))):
                return True
            yield from cursor.take(self._markers)
            return False
        position.begin_message(in_messages=True)
        if hit.template in vocabulary.reasoning_blocks:
            return (yield from self._reasoning(vocabulary.reasoning_blocks[hit.template], start))
        position.remove(start)
        if (row := vocabulary.call_frames.get(hit.template)) and row in vocabulary.rows:
            yield from self._framed_call(row)
        return True

    def _header(self, start: int, *, expected: bool) -> Reading[bool]:
        cursor = self._cursor
        vocabulary = self._vocabulary
        header = yield from read_header(cursor, expected=expected)
        if header is None:
            cursor.rewind(start)
            return False
        self._position.begin_message(in_messages=True)
        if header.reasoning and not header.recipient:
            return (
                yield from self._reasoning(ReasoningBlock("", frozenset(vocabulary.message_ends), frame=True), start)
            )
        self._position.remove(start)
        if header.recipient and (row := vocabulary.addressed_row):
            yield from self._framed_call(row, header.recipient)
        return True

    def _framed_call(self, row: Dialect, recipient: str | None = None) -> Reading[None]:
        if not self._seeks_calls:
            return
        block = self._calls.block()
        block.enter_frame(row)
        if self._settle((yield from self._calls.read(block, certain=True, recipient=recipient))) or not recipient:
            return
        yield from self._cursor.spaces()
        if not (yield from self._cursor.sees(self._vocabulary.call_openers)):  # Muse writes whole markup in the frame
            tool = self._rules.judge.tools.find(recipient)
            reason, name = (Reason.UNREADABLE, tool.name) if tool else (Reason.UNKNOWN_TOOL, None)
            self._output.outcomes.append(Rejected(reason, name, "the message holds no arguments", row.name, ""))

    def _block(self, start: int, quote: str = "") -> Reading[bool]:
        """Read call markup in prose, after a stray `quote`. If there is none, the cursor is back at `start`."""
        cursor = self._cursor
        may_be_copied = self._prose and self._rules.live and self._results_hold_markup
        block = self._calls.block(inline=self._position.in_sentence(start))
        forced = self._rules.expects_call and not self._prose and not quote
        if forced and (yield from cursor.sees(_JSON_START)):
            block.enter_frame(_CONSTRAINED)
        found = yield from self._calls.read(block, certain=not may_be_copied)
        stands = True
        if block.has_bare_call:
            yield from cursor.accept(quote)
            block.start = start
            block.end = cursor.at
            closers = markers(*filter(None, [self._answer_closer]))
            stands = (yield from ends_reply(cursor, self._vocabulary, closers)) and self._stands_alone(found)
            cursor.rewind(block.end)
        if stands and self._settle(found):
            return True
        if block.end > block.start:  # it is text, and is not searched again
            self._text(cursor.text(start))
            return True
        cursor.rewind(start)
        return False

    @cached_property
    def _results_hold_markup(self) -> bool:
        openers = self._vocabulary.call_openers
        return any(openers.find(result, 0, final=True) < len(result) for result in self._rules.judge.results)

    def _stands_alone(self, found: Found) -> bool:
        """Whether calls without a marker, which end the reply, are calls."""
        candidates = found.block.candidates
        schema = self._rules.answer_schema
        if all(candidate.listed for candidate in candidates):
            return True
        if self._prose or self._output.outcomes:
            return False
        spans = ((candidates[0].start, candidates[-1].end), (found.block.start, found.block.end))
        return schema is None or all(problem_with(self._cursor.text(*span), schema) for span in spans)

    def _settle(self, found: Found) -> bool:
        """Hand a block that has just been read to the output. False if it has no candidate."""
        block = found.block
        if not found.outcomes:
            return False
        removed = self._calls.accept(found, after_prose=self._prose)
        if removed:
            self._owed |= block.owed
        self._prose |= not removed
        if removed or self._cursor.text(block.start, block.start + len(FENCE)) != FENCE:
            self._position.pass_over(removed=removed)
        return True
