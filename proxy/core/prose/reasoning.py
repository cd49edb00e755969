"""One block of reasoning. Call markup in it is a draft, unless the model ends its turn with it.

    <think>They want the weather.</think>

It does not know how the block was opened.
"""

from proxy.core.dialects.harmony import HEADER_OPENERS, NEXT_RECIPIENT
from proxy.core.dialects.vocabulary import ReasoningBlock, ends_reply
from proxy.core.events import Span
from proxy.core.prose.call_reader import CallReader, JudgedBlock
from proxy.core.prose.position import Position
from proxy.core.scan.cursor import Reading
from proxy.core.scan.markers import Hit, Markers, markers

_MISSPELT_CLOSERS = ("</thinking>", "</thought>", "</reasoning>")


class ReasoningReader:
    """Reads one block to its end. `signs` are the markers at which it looks up."""

    def __init__(self, calls: CallReader, position: Position, kind: ReasoningBlock, signs: Markers) -> None:
        self._calls = calls
        self._cursor = calls.context.cursor
        self._vocabulary = calls.context.vocabulary
        self._output = calls.output
        self._position = position
        self._kind = kind
        self._signs = signs.with_more(*_MISSPELT_CLOSERS)
        self._next_closer: int | None = None
        """Where the search for the block's closer has found one; -1 if there is none."""
        self._drafts: list[JudgedBlock] = []
        """Calls that nothing but whitespace has followed so far."""

    def read(self, start: int) -> Reading[None]:
        """Reads a block whose opener began at `start` and has been consumed."""
        position = self._position
        if self._kind.opener:
            yield from self._opener_again()
        position.remove(start)
        position.begin_message(in_messages=self._kind.frame)
        begin = self._cursor.at
        end, closer_at = yield from self.read_text()
        self._output.findings.note(Span("reasoning", begin, end))
        position.begin_message(in_messages=False)
        position.remove(closer_at)

    def _opener_again(self) -> Reading[None]:
        """Consumes the block's opener if the model writes it once more, after the prompt's or after its own."""
        cursor = self._cursor
        mark = cursor.at
        yield from cursor.spaces()
        if not (yield from cursor.take(markers(self._kind.opener))):
            cursor.rewind(mark)

    def read_text(self) -> Reading[tuple[int, int]]:
        """Returns where the reasoning ends, and where the block's closer starts. Calls may stand between the two."""
        cursor = self._cursor
        searched_until = cursor.at
        while hit := (yield from cursor.until(self._signs, self._think)):
            at = cursor.at - len(hit.text)
            if (yield from self._ends(hit, at)):
                break
            if hit.template in self._vocabulary.openers and at >= searched_until and not self._position.quoted(at):
                cursor.rewind(at)
                searched_until = yield from self._draft(hit)
            else:
                self._think(hit.text)
        else:
            at = cursor.at
        return (yield from self._settle_drafts(at)), at

    def _think(self, text: str) -> None:
        if self._drafts and not text.isspace():
            self._output.add_reasoning(self._cursor.text(self._drafts[0].block.start, self._cursor.at - len(text)))
            self._drafts.clear()
        if not self._drafts:
            self._output.add_reasoning(text)

    def _draft(self, opener: Hit) -> Reading[int]:
        """Reads call markup, and returns where it ends.

        If it is no call it is read again, since it may hide a closer.
        """
        cursor = self._cursor
        start = self._cursor.at
        found = yield from self._calls.read(self._calls.block(), certain=False)
        stands_apart = opener.template in self._vocabulary.firm_openers and not self._position.in_sentence(start)
        if stands_apart and cursor.at == start:
            found = (yield from self._calls.read_garbled()) or found
        raw = cursor.text(start)
        end = cursor.at
        enders = markers(*sorted(self._kind.closers), *(HEADER_OPENERS if self._kind.frame else ()))
        meant = found.names_only_declared_tools if stands_apart else found.all_calls
        if meant and not enders.occurs(raw):
            self._drafts.append(found)
            self._position.pass_over()
        elif not cursor.retreat(start):
            self._think(raw)
        return max(end, start + 1)

    def _settle_drafts(self, end: int) -> Reading[int]:
        """Returns where the reasoning ends in a block whose text stops at `end`.

        Calls that end the turn there are sent.
        """
        if not self._drafts:
            return end
        cursor = self._cursor
        first = self._drafts[0].block.start
        last_words = (yield from cursor.lookahead(ends_reply(cursor, self._vocabulary))) and not cursor.cut
        if not last_words:
            self._output.add_reasoning(cursor.text(first, end))
            return end
        for found in self._drafts:
            self._calls.accept(found, after_prose=True)
        return first

    def _closes_later(self) -> Reading[bool]:
        """Returns whether the block's own closer is still to come. Each stretch of the reply is searched once."""
        cursor = self._cursor
        if self._next_closer is None or 0 <= self._next_closer < cursor.at:
            mark = cursor.at
            hit = yield from cursor.until(markers(*sorted(self._kind.closers)))
            self._next_closer = cursor.at - len(hit.text) if hit else -1
            cursor.rewind(mark)
        return self._next_closer >= 0

    def _ends(self, hit: Hit, start: int) -> Reading[bool]:
        """Returns whether the marker just read ends the block. The opener of another frame is then left unread."""
        position = self._position
        kind = self._kind
        template = hit.template
        if template in self._vocabulary.ends and (yield from position.trails(hit, start)):
            return True
        if template == NEXT_RECIPIENT:
            self._cursor.rewind(start)
            return True
        own = template in kind.closers
        is_other_closer = template in self._vocabulary.reasoning_closers or template in _MISSPELT_CLOSERS
        if is_other_closer and not own and not kind.frame and kind.closers:
            # Another dialect's closer ends the block, if the model never writes the right one.
            is_meant = not position.quoted(start) and not position.in_sentence(start)
            return is_meant and not (yield from self._closes_later()) and not self._cursor.cut
        other_frame = kind.frame and template in self._vocabulary.frames and template != kind.opener
        if not own and not other_frame:
            return False
        if position.in_inline_code(start) and (yield from position.backtick_follows()):
            return False
        may_be_quoted = (
            own and not kind.frame and (position.in_fence(start) or (yield from position.between_quotes(start)))
        )
        if may_be_quoted and ((yield from self._closes_later()) or self._cursor.cut):
            return False
        if not own and (position.quoted(start) or position.in_sentence(start)):
            return False
        if kind.frame and (yield from position.mentioned(start)):
            return False
        if not own:
            self._cursor.rewind(start)
        return True
