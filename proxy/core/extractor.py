"""From a reply's raw text to content, reasoning and calls. docs/reading.md has the rules.

It follows the reply through its parts: what may stand before any prose, prose, reasoning, and the frames between
them. Call markup is left to `calls.py`.
"""

import re
from collections.abc import Callable
from functools import cached_property

from proxy.core.blocks import declared_name
from proxy.core.calls import CallReader, Found
from proxy.core.cursor import Cursor, Reading
from proxy.core.dialects import FENCE, Dialect, Shape
from proxy.core.events import Reason, Rejected
from proxy.core.headers import RECIPIENT_OPENER, read_header
from proxy.core.judge import Judge
from proxy.core.markers import Hit, markers
from proxy.core.output import Output, Span
from proxy.core.quoting import Quoting
from proxy.core.tags import ends_reply
from proxy.core.validation import problem_with
from proxy.core.vocabulary import ENVELOPE_OPENER, HEADER_OPENERS, LIST_OPENER, Thinking, Vocabulary

_NO_SPACE_OR_BACKTICK = re.compile(r"[^\s`]*")
_JSON_START = markers('{ "', '[ { "')
_JSON_SIGNS = markers(*'"{}[]<')
_STRING_SIGNS = markers(*'"\\\n')
_ANALYSIS = Thinking("", frozenset(), frame=True)


class Extractor:
    """`opened` is the opener of the reasoning block in which the prompt ends. `answer_schema` is the client's
    `response_format`. If the reply is `constrained`, JSON at its start is no reasoning, whatever the prompt opened.
    If it `expects_call`, that JSON needs no marker.
    """

    def __init__(
        self,
        cursor: Cursor,
        vocabulary: Vocabulary,
        judge: Judge,
        output: Output,
        *,
        answer_schema: object = None,
        constrained: bool = False,
        expects_call: bool = False,
    ) -> None:
        self._cursor = cursor
        self._vocabulary = vocabulary
        self._judge = judge
        self._output = output
        self._answer_schema = answer_schema
        self._constrained = constrained
        self._expects_call = expects_call
        self._calls = CallReader(cursor, vocabulary, judge, output)
        self._seeks_calls = bool(judge.tools.allowed)
        self._markers = vocabulary.in_prose if self._seeks_calls else vocabulary.in_plain_prose
        self._quoting, self._scanned = Quoting(), 0
        self._prose = False
        self._framed = False
        self._thought_until = -1
        self._removed_until = 0
        self._owed: set[str] = set()
        self._answer_closer = ""

    def read(self, opened: str | None) -> Reading[None]:
        cursor = self._cursor
        if opened is not None:
            yield from cursor.spaces()
            if not (self._constrained and (yield from cursor.peek()) in ("{", "[")):
                kind = self._vocabulary.thinking_of(opened)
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
        self._output.text(text)

    def _remove(self, start: int) -> bool:
        """What was read since `start` is markup."""
        self._output.spans.append(Span("markup", start, self._cursor.at))
        self._output.gap()
        self._scanned = self._removed_until = self._cursor.at
        return True

    def _quoted(self, at: int) -> bool:
        """Markdown is followed lazily, only up to places where a marker needs the answer."""
        if at > self._scanned:
            self._quoting.feed(self._cursor.text(self._scanned, at))
            self._scanned = at
        return self._quoting.quoted

    def _follows_markup(self, start: int) -> bool:
        return start - self._removed_until < 64 and not self._cursor.text(self._removed_until, start).strip()

    def _inline(self, start: int) -> bool:
        """Whether a marker stands in a sentence, like a word."""
        return self._cursor.text(start - 1, start) == " " and not self._follows_markup(start)

    def _mentioned(self, start: int) -> Reading[bool]:
        following = (yield from self._cursor.peek()) if self._inline(start) else ""
        return bool(following) and following in " .,;:)"

    def _before_prose(self) -> Reading[bool]:
        """Read one thing that counts only while the reply has no prose. False if there is none."""
        cursor, vocabulary = self._cursor, self._vocabulary
        if blank := (yield from cursor.spaces()):
            self._output.text(blank)
        start = cursor.at
        if hit := (yield from cursor.take(vocabulary.at_start)):
            if hit.template in vocabulary.thinking:
                return (yield from self._reasoning(vocabulary.thinking[hit.template], start))
            if hit.template in vocabulary.think_closers:
                return self._remove(start)
            if start - len(blank) == self._thought_until:
                self._answer_closer = vocabulary.answers[hit.template]
                return self._remove(start)
            cursor.rewind(start)
        if not self._removed_until and (yield from cursor.sees(RECIPIENT_OPENER)):
            return (yield from self._header(start, expected=False))
        if self._seeks_calls and ((yield from self._named_frame(start)) or (yield from self._unmarked_call(start))):
            return True
        if (yield from cursor.sees(_JSON_START)):
            yield from self._json_answer()
        return False

    def _named_frame(self, start: int) -> Reading[bool]:
        """Inkling's first header, of which only the tool's name is left to write."""
        cursor = self._cursor
        name = yield from declared_name(cursor, self._judge.tools)
        if name and (yield from cursor.sees(markers(*self._vocabulary.call_frames))):
            return self._remove(start)
        cursor.rewind(start)
        return False

    def _unmarked_call(self, start: int) -> Reading[bool]:
        cursor = self._cursor
        if (yield from cursor.sees(self._vocabulary.call_openers)) or (yield from cursor.peek()) == "<":
            return False
        quote = yield from cursor.accept("\"'")
        if (not quote or (yield from cursor.peek()) in ("{", "[")) and (yield from self._block(start, quote)):
            return True
        cursor.rewind(start)
        return False

    def _json_answer(self) -> Reading[None]:
        """Pass a JSON answer through, so that markup in its strings is not read."""
        cursor, depth = self._cursor, 0
        while sign := (yield from cursor.until(_JSON_SIGNS, self._text)):
            if sign.text == "<":
                return cursor.rewind(cursor.at - 1)
            self._text(sign.text)
            while sign.text == '"' and (end := (yield from cursor.until(_STRING_SIGNS, self._text))):
                self._text(end.text + ((yield from cursor.accept('"\\')) if end.text == "\\" else ""))
                if end.text != "\\":
                    break
            depth += (sign.text in "{[") - (sign.text in "}]")
            if depth == 0:
                self._scanned = cursor.at
                break
        return None

    def _markup(self, hit: Hit, start: int) -> Reading[bool]:
        """Deal with a marker in prose. False if what was read since `start` is text."""
        cursor, vocabulary, template = self._cursor, self._vocabulary, hit.template
        if template in vocabulary.ends or template == self._answer_closer or template in vocabulary.frames:
            if (yield from self._trails(hit, start)):
                return self._remove(start)
            return (yield from self._is_frame(hit, start)) and (yield from self._frame(hit, start))
        if self._quoted(start):
            return False
        if template in self._owed or (template in vocabulary.closers and self._after_call(start)):
            self._owed.discard(template)
            return self._remove(start)
        if template in vocabulary.openers or template in (LIST_OPENER, ENVELOPE_OPENER):
            cursor.rewind(start)
            if (yield from self._block(start)):
                return True
            yield from cursor.take(self._markers)
            self._output.unread_markup |= template in vocabulary.firm_openers and not self._inline(start)
        elif template in vocabulary.think_closers and not self._output.thought:
            self._output.lone_closer = True
        return False

    def _after_call(self, start: int) -> bool:
        return bool(self._output.outcomes) and self._follows_markup(start)

    def _trails(self, hit: Hit, start: int) -> Reading[bool]:
        """Whether only end tokens are left. If so, they are consumed."""
        cursor, mark = self._cursor, self._cursor.at
        opens = hit.template in (*HEADER_OPENERS, *self._vocabulary.thinking, *self._vocabulary.call_frames)
        if not opens and (yield from ends_reply(cursor, self._vocabulary)):
            element = hit.template in self._vocabulary.ends and hit.text.startswith("</")
            if not (element and hit.text.replace("/", "", 1) in cursor.text(0, start)):  # as in <s>old</s>
                return True
        cursor.rewind(mark)
        return False

    def _is_frame(self, hit: Hit, start: int) -> Reading[bool]:
        """Whether a frame's token is meant as one, not talked about."""
        cursor, vocabulary = self._cursor, self._vocabulary
        if self._quoted(start) and not (self._framed and self._quoting.inline and not (yield from self._backticked())):
            return False
        if (yield from self._mentioned(start)):
            return False
        if hit.template in vocabulary.frames or (self._framed and hit.template in vocabulary.message_ends):
            return True
        mark = cursor.at
        yield from cursor.spaces()
        following = yield from cursor.sees(vocabulary.endings)
        cursor.rewind(mark)
        return following is not None and following.template in vocabulary.frames

    def _backticked(self) -> Reading[bool]:
        """Whether a backtick comes before the next space, so that the inline code that is open really closes."""
        cursor, mark = self._cursor, self._cursor.at
        yield from cursor.run(_NO_SPACE_OR_BACKTICK, 200)
        closed = (yield from cursor.peek()) == "`" and not (yield from cursor.sees(markers(FENCE)))
        cursor.rewind(mark)
        return closed

    def _frame(self, hit: Hit, start: int) -> Reading[bool]:
        cursor, vocabulary = self._cursor, self._vocabulary
        if hit.template in HEADER_OPENERS:
            cursor.rewind(start)
            if (yield from self._header(start, expected=self._follows_markup(start))):
                return True
            yield from cursor.take(self._markers)
            return False
        self._framed, self._quoting = True, Quoting()
        if hit.template in vocabulary.thinking:
            return (yield from self._reasoning(vocabulary.thinking[hit.template], start))
        self._remove(start)
        if (row := vocabulary.call_frames.get(hit.template)) and self._seeks_calls and row in vocabulary.rows:
            block = self._calls.block()
            block.enter_frame(row)
            self._settle((yield from self._calls.read(block, certain=True)))
        return True

    def _header(self, start: int, *, expected: bool) -> Reading[bool]:
        cursor = self._cursor
        header = yield from read_header(cursor, expected=expected)
        if header is None:
            cursor.rewind(start)
            return False
        self._framed, self._quoting = True, Quoting()
        if header.reasoning and not header.recipient:
            return (yield from self._reasoning(_ANALYSIS, start))
        self._remove(start)
        if header.recipient and self._seeks_calls:
            block = self._calls.block()
            block.enter_frame(next((row for row in self._vocabulary.rows if row.message_ends), None))
            found = yield from self._calls.read(block, certain=True, recipient=header.recipient)
            if not self._settle(found) and not (yield from self._call_markup_follows()):
                tool = self._judge.tools.find(header.recipient)
                reason = Reason.UNREADABLE if tool else Reason.UNKNOWN_TOOL
                detail = "the message to a tool holds no arguments"
                self._output.outcomes.append(Rejected(reason, tool.name if tool else None, detail, "harmony", ""))
        return True

    def _call_markup_follows(self) -> Reading[bool]:
        yield from self._cursor.spaces()
        return bool((yield from self._cursor.sees(self._vocabulary.call_openers)))

    def _block(self, start: int, quote: str = "") -> Reading[bool]:
        """Read call markup in prose. False, with the cursor back at `start`, if there is none."""
        cursor = self._cursor
        may_be_copied = self._prose and self._output.may_go_live and self._results_hold_markup
        block = self._calls.block(inline=self._inline(start))
        if self._expects_call and not self._prose and not quote and (yield from cursor.sees(_JSON_START)):
            block.enter_frame(Dialect("constrained", Shape.OBJECT))
        found = yield from self._calls.read(block, certain=not may_be_copied)
        if block.tentative:
            yield from cursor.accept(quote)
            end = cursor.at
            stands = (yield from self._ends_reply()) and self._stands_alone(found)
            cursor.rewind(end)
            if not stands:
                self._text(cursor.text(start))
                return True
            block.start, block.end = start, end
        if self._settle(found):
            return True
        if cursor.at > block.start:  # too much has been reread already
            self._text(cursor.text(start))
            return True
        cursor.rewind(start)
        return False

    @cached_property
    def _results_hold_markup(self) -> bool:
        openers = self._vocabulary.call_openers
        return any(openers.find(result, 0, final=True) < len(result) for result in self._judge.results)

    def _ends_reply(self) -> Reading[bool]:
        return ends_reply(self._cursor, self._vocabulary, markers(*filter(None, [self._answer_closer])))

    def _stands_alone(self, found: Found) -> bool:
        """Whether calls without a marker, which end the reply, are calls."""
        block = found.block
        if all(candidate.listed for candidate in block.candidates):
            return True
        if self._prose or self._output.outcomes:
            return False
        text = self._cursor.text(block.candidates[0].start, block.candidates[-1].end)
        whole = self._cursor.text(block.start, block.end)
        schema = self._answer_schema
        return schema is None or bool(problem_with(text, schema) and problem_with(whole, schema))

    def _settle(self, found: Found) -> bool:
        block = found.block
        if not found.outcomes:
            return False
        if self._calls.accept(found, after_prose=self._prose):
            self._owed |= block.owed
            self._scanned = self._removed_until = block.end
        else:
            self._prose = True
            if not self._cursor.text(block.start, block.start + len(FENCE)).startswith(FENCE):
                self._scanned = block.end
        return True

    def _reasoning(self, kind: Thinking, start: int) -> Reading[bool]:
        """Read a reasoning block whose opener, which began at `start`, has been consumed."""
        cursor, output, vocabulary = self._cursor, self._output, self._vocabulary
        self._remove(start)
        self._framed |= kind.frame
        self._quoting, begin, quiet_until = Quoting(), cursor.at, 0
        drafts: list[Found] = []

        def think(text: str) -> None:
            if drafts and not text.isspace():
                output.reasoning(cursor.text(drafts[0].block.start, cursor.at - len(text)))
                drafts.clear()
            if not drafts:
                output.reasoning(text)

        while hit := (yield from cursor.until(self._markers, think)):
            at = cursor.at - len(hit.text)
            if (yield from self._ends_reasoning(kind, hit, at)):
                break
            if hit.template in vocabulary.openers and at >= quiet_until and not self._quoted(at):
                cursor.rewind(at)
                quiet_until = yield from self._draft(kind, drafts, think)
            else:
                think(hit.text)
        else:
            at = cursor.at
        end = cursor.at
        answered = bool(drafts) and (yield from ends_reply(cursor, vocabulary)) and not cursor.cut
        cursor.rewind(end)
        output.spans.append(Span("reasoning", begin, drafts[0].block.start if answered else at))
        for found in drafts if answered else ():
            self._calls.accept(found, after_prose=True)
        if drafts and not answered:
            output.reasoning(cursor.text(drafts[0].block.start, at))
        self._quoting, self._thought_until = Quoting(), end
        return self._remove(at)

    def _draft(self, kind: Thinking, drafts: list[Found], think: Callable[[str], None]) -> Reading[int]:
        """Read call markup inside reasoning. Return how far the text, if it is to be reread, holds no call."""
        cursor, start = self._cursor, self._cursor.at
        found = yield from self._calls.read(self._calls.block(), certain=False)
        raw, end = cursor.text(start), cursor.at
        enders = markers(*sorted(kind.closers), *(HEADER_OPENERS if kind.frame else ()))
        if found.all_calls and enders.find(raw, 0, final=True) == len(raw):
            drafts.append(found)
            self._scanned = end
        elif not cursor.retreat(start):
            think(raw)
        return max(end, start + 1)

    def _ends_reasoning(self, kind: Thinking, hit: Hit, start: int) -> Reading[bool]:
        """If so, a closer is consumed, and the opener of another frame is not."""
        cursor, vocabulary, template = self._cursor, self._vocabulary, hit.template
        if template in vocabulary.ends and (yield from self._trails(hit, start)):
            return True
        own = template in kind.closers or (kind is _ANALYSIS and template in vocabulary.message_ends)
        if not own and not (kind.frame and template in vocabulary.frames and template != kind.opener):
            return False
        if self._quoted(start) and self._quoting.inline and (yield from self._backticked()):
            return False
        if not own and (self._quoting.quoted or self._inline(start)):
            return False
        if kind.frame and (yield from self._mentioned(start)):
            return False
        if not own:
            cursor.rewind(start)
        return True
