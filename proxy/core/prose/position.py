"""Where in the reply a marker stands, which decides whether it is meant or only talked about. It reads no call."""

import re
import sys

from proxy.core.delivery.output import Output
from proxy.core.dialects.harmony import HEADER_OPENERS
from proxy.core.dialects.table import FENCE
from proxy.core.dialects.vocabulary import Vocabulary, ends_reply
from proxy.core.events import Span
from proxy.core.prose.markdown import Quoting
from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.scan.markers import Hit, markers

_NO_SPACE_OR_BACKTICK = re.compile(r"[^\s`]*")
_BLOCK_INDENT = re.compile(r"\n[ \t\r]*\n(?: {4}|\t)[ \t]*\Z")
_REST_OF_LINE = re.compile(r"[^\r\n]*")
_LINE_START = re.compile(r"\n {0,3}\Z")
_QUOTATION_MARKS = tuple("\"'“”‘’«»")
_NEAR = 64


class Position:
    """What stands around the cursor: open Markdown, markup that was just removed, a sentence."""

    def __init__(self, cursor: Cursor, vocabulary: Vocabulary, output: Output) -> None:
        self.removed_until = 0
        self.in_messages = False
        """The reply has shown itself to be a run of messages."""
        self.after_prose = False
        """The reply has had content other than whitespace."""
        self.debris_from = sys.maxsize
        """From here on the text is half an opener, which an engine has left behind."""
        self._indented_until = 0
        self._is_example = False
        self._cursor = cursor
        self._vocabulary = vocabulary
        self._output = output
        self._quoting = Quoting()
        self._scanned = 0

    def content(self, text: str) -> None:
        """Sends what has just been read as content."""
        if self._cursor.ended and (debris := self._cursor.at - self.debris_from) > 0:
            text = text[: max(0, len(text) - debris)]
        if text:
            self.after_prose = self.after_prose or not text.isspace()
            self._output.add_content(text)

    def remove(self, start: int) -> bool:
        """Removes what was read since `start` as markup. It always returns True, for the readers that end with it."""
        self._output.findings.note(Span("markup", start, self._cursor.at))
        self._output.gap()
        self.pass_over(removed=True)
        return True

    def pass_over(self, *, removed: bool = False) -> None:
        """Notes that what has just been read is not Markdown."""
        self._scanned = self._cursor.at
        if removed:
            self.removed_until = self._cursor.at

    def begin_message(self, *, in_messages: bool) -> None:
        """Starts a new part of the reply, into which Markdown that was left open does not reach."""
        self._quoting = Quoting()
        self.in_messages |= in_messages

    def quoted(self, at: int) -> bool:
        """Returns whether Markdown quotes this place. It is followed only as far as some marker needs the answer."""
        if at > self._scanned:
            self._quoting.feed(self._cursor.text(self._scanned, at))
            self._scanned = at
        return self._quoting.quoted

    def in_inline_code(self, at: int) -> bool:
        return self.quoted(at) and bool(self._quoting.inline)

    def backtick_follows(self) -> Reading[bool]:
        """Returns whether a backtick comes before the next space, so that open inline code really closes."""
        return self._cursor.lookahead(self._reaches_backtick())

    def _reaches_backtick(self) -> Reading[bool]:
        cursor = self._cursor
        yield from cursor.run(_NO_SPACE_OR_BACKTICK, 200)
        return (yield from cursor.peek()) == "`" and not (yield from cursor.sees(markers(FENCE)))

    def in_indented_example(self, start: int) -> Reading[bool]:
        """Returns whether the marker at `start` stands in an indented code block between two paragraphs."""
        cursor = self._cursor
        if start >= self._indented_until:
            before = cursor.text(start - _NEAR, start)
            if not self.after_prose or not _BLOCK_INDENT.search(before):
                return False
            self._is_example = yield from cursor.lookahead(self._paragraph_follows())
        return self._is_example

    def _paragraph_follows(self) -> Reading[bool]:
        cursor = self._cursor
        while True:
            yield from cursor.run(_REST_OF_LINE)
            space = yield from cursor.spaces()
            self._indented_until = cursor.at
            following = yield from cursor.peek()
            if not following or not space.endswith(("    ", "\t")):
                after_a_call = cursor.text(cursor.at - len(space) - 1)[0] in ">}])"
                return after_a_call and following not in ("", "<")

    def follows_markup(self, start: int) -> bool:
        return start - self.removed_until < _NEAR and not self._cursor.text(self.removed_until, start).strip()

    def in_sentence(self, start: int) -> bool:
        return self._cursor.text(start - 1, start) == " " and not self.follows_markup(start)

    def starts_line(self, start: int) -> bool:
        """Returns whether only markup, or less than a code block's indentation, stands before this in its line."""
        return not self.after_prose or bool(_LINE_START.search(self._cursor.text(start - 4, start)))

    def in_fence(self, at: int) -> bool:
        return self.quoted(at) and bool(self._quoting.fence)

    def between_quotes(self, start: int) -> Reading[bool]:
        """Returns whether the marker just read has a quotation mark directly before it, and one directly after it."""
        is_opened = self._cursor.text(start - 1, start) in _QUOTATION_MARKS
        return is_opened and (yield from self._cursor.peek()) in (*_QUOTATION_MARKS, "\\")

    def after_sentence(self, start: int) -> bool:
        return self._cursor.text(start - 2, start) in (". ", ": ", "! ")

    def mentioned(self, start: int) -> Reading[bool]:
        """Returns whether the marker just read stands in a sentence like a word, before a space or punctuation."""
        following = (yield from self._cursor.peek()) if self.in_sentence(start) else ""
        return bool(following) and following in " .,;:)"

    def trails(self, hit: Hit, start: int) -> Reading[bool]:
        """Returns whether only end tokens are left after the marker just read. If so, they are consumed."""
        cursor = self._cursor
        vocabulary = self._vocabulary
        mark = self._cursor.at
        opens = hit.template in (*HEADER_OPENERS, *vocabulary.reasoning_blocks, *vocabulary.call_frames)
        if not opens and (yield from ends_reply(cursor, vocabulary)):
            element = hit.template in vocabulary.ends and hit.text.startswith("</")
            if not (element and hit.text.replace("/", "", 1) in cursor.text(0, start)):  # as in <s>old</s>
                return True
        cursor.rewind(mark)
        return False
