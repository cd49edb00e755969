"""Text after a call that goes on with the call's own syntax. Then it was no shorter call, but a longer, failed one.

    {"line": "awk '{print \"x"}' f"}    {"paths": ["a"]], "limit": 5}    …</tool_call>⏎End.⏎</parameter>⏎</function>

It sees only prose, one stretch between two markers at a time, and reads no call. Since calls go out last, one can be
taken back, with all that was read after it.
"""

import re
from dataclasses import dataclass, replace

from proxy.core.delivery.entries import Mark
from proxy.core.delivery.output import Output
from proxy.core.dialects.vocabulary import INVENTED_CLOSERS, Vocabulary
from proxy.core.events import Call, FaultKind, Outcome, Rejected, Span, rejection
from proxy.core.markup.block import Block
from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.scan.markers import Hit
from proxy.core.values.tag_doubts import tag_doubts
from proxy.core.values.tree import Candidate

_LEFT_OVER = "the text after it goes on with its syntax, so a quote, a bracket or a tag ended it too early"
_NEXT_MEMBER = re.compile(r"""["'\\]|\s*+[,:]\s*+(?:["'{\[]|[\w-]++\s?[:=])""")
_ENDS_AS_A_CALL = re.compile(r"""(?:}|\)\s*+]|["']\))[\s}\])]*+\Z""")
_BRACKET = re.compile(r"""[{}]|\(|(?<=["'\]])\)|\)(?=\s*+])|(\))""")
_QUOTE = re.compile(r'\\.|(")')
_INLINE_CODE = re.compile(r"(?<!`)`[^`\n]{1,200}+`(?!`)")
_TAIL = 200


@dataclass
class _Watched:
    """The call to which leftovers would belong."""

    outcome: Outcome
    candidate: Candidate
    start: int
    first: Mark
    holds_a_call: bool
    """True if the text holds an opener, so that later calls may be examples inside one of its values."""
    end: int = 0
    """Where its leftovers end, if it has any."""
    last: Mark | None = None
    cut: bool = False
    sent_until: int = 0
    """If prose after it went out before its leftovers showed, where that stopped."""


class Leftovers:
    def __init__(self, cursor: Cursor, vocabulary: Vocabulary, output: Output) -> None:
        self._cursor = cursor
        self._vocabulary = vocabulary
        self._output = output
        self.has_looked = True
        self._watched: _Watched | None = None
        self._last: Candidate | None = None
        self._from = 0
        self._touches_the_call = False
        """No marker has come since the last call's body."""
        self._is_open = False
        """The last call's closer has not come."""
        self._open_values = 0
        self._open_calls = 0

    def next_call(self) -> bool:
        """Notes that another call begins. Returns False if that may be an example inside the call before it."""
        watched = self._watched
        if watched and watched.last and self._is_open:
            watched.holds_a_call = True  # its leftovers have begun, and have not come to a closer
        if watched and watched.candidate.problem:
            watched.holds_a_call = True  # nothing shows for sure where a call ends that cannot be read
        if watched and watched.holds_a_call:
            return False
        self.finish()
        return True

    def follow(self, candidate: Candidate, outcome: Outcome, block: Block) -> None:
        """Starts to watch the text after a call. `outcome` is the one that has just been added to the output."""
        self._last = candidate
        failed = isinstance(outcome, Rejected) and outcome.is_failed_call
        if self._watched or not (failed or isinstance(outcome, Call)):
            return
        may_be_cut_short = candidate.problem is not None or bool(candidate.tags)
        holds_a_call = candidate.stopped_by_opener or (may_be_cut_short and self._holds_an_opener(candidate))
        start = block.start if candidate is block.candidates[0] else candidate.start
        self._watched = _Watched(outcome, candidate, start, self._output.findings.mark_last(), holds_a_call)
        self._output.hold()

    def _holds_an_opener(self, candidate: Candidate) -> bool:
        markup = self._cursor.text(candidate.start, candidate.end)
        inside = markup.partition(candidate.name or markup[:1])[2]
        return self._vocabulary.call_openers.occurs(inside)

    def block_ended(self, block: Block) -> None:
        watched = self._watched
        self._from = block.end
        nested = watched is not None and watched.start < block.start
        self._is_open = not block.is_closed or (nested and self._is_open)
        self._touches_the_call = not block.is_closed and self._cursor.text(block.end - 1, block.end) != ">"
        self._open_values = 0
        self._open_calls = 0
        self.has_looked = watched is None
        if watched:
            self._output.hold()
        else:
            self._output.confirm()

    def look(self) -> Reading[None]:
        """Looks directly after a block, and lets what follows go out at once if it starts as plain prose."""
        self.has_looked = True
        watched = self._watched
        if watched and not watched.holds_a_call and (yield from self._cursor.lookahead(self._words_follow())):
            self._output.confirm()

    def _words_follow(self) -> Reading[bool]:
        space = yield from self._cursor.spaces()
        stands_apart = "\n" in space or not self._is_open
        return stands_apart and (yield from self._cursor.peek()).isalpha()

    def check(self, at: int, hit: Hit | None) -> bool:
        """Checks the prose up to a marker or the reply's end. Returns True if that marker is itself left over."""
        watched = self._watched
        if watched is None or self._last is None or at < self._from:
            return False
        stretch = self._cursor.text(self._from, at)
        closer = hit is not None and (hit.template in self._vocabulary.closers or hit.template in INVENTED_CLOSERS)
        stray_closer = closer and not self._open_calls and self._cursor.text(at - 1, at) not in (" ", "`")
        if self._last.tags:
            left_over = self._tags_go_on(stretch, hit)
        else:
            left_over = self._brackets_go_on(stretch, stray_closer, cut=hit is None and self._cursor.cut)
        # After a call that has failed anyway, whatever ends in a closer is more of it.
        has_failed = watched.last is not None or (self._last.problem is not None and self._output.is_holding)
        has_failed |= watched.candidate.problem is not None and watched.holds_a_call and bool(stretch.strip())
        left_over = left_over or (stray_closer and has_failed)
        self._from = at + (len(hit.text) if hit else 0)
        self._touches_the_call = False
        self._is_open &= not stray_closer
        opener = hit is not None and hit.template in self._vocabulary.firm_openers
        self._open_calls = max(0, self._open_calls + opener - closer)
        if left_over:
            self._extend(watched, at, self._from if closer else at, cut=hit is None and self._cursor.cut)
        return left_over and closer

    def _tags_go_on(self, stretch: str, hit: Hit | None) -> bool:
        assert self._last
        if hit and hit.template in self._vocabulary.parameter_leads:
            if not stretch.strip() and not self._open_calls and self._cursor.text(self._from - 1, self._from) == ">":
                return True  # </function><parameter=days>
            stretch += hit.text
        doubts = tag_doubts(*self._last.tags)
        stray, self._open_values = doubts.unopened_closer(_INLINE_CODE.sub("", stretch), self._open_values)
        return stray

    def _brackets_go_on(self, stretch: str, stray_closer: bool, *, cut: bool) -> bool:
        if not stretch.strip("}]) \t\r\n;,"):
            return False
        unopened = self._closes_too_much(stretch)
        ends_as_a_call = bool(_ENDS_AS_A_CALL.search(stretch[-_TAIL:]))
        if not self._is_open:
            return stray_closer and ends_as_a_call and unopened
        if unopened or not self._touches_the_call:
            return unopened
        adjacent = not stretch[0].isspace()
        in_a_string = sum(map(bool, _QUOTE.findall(stretch))) % 2 == 1
        if _NEXT_MEMBER.match(stretch) or (adjacent and cut):
            return True
        return (adjacent or in_a_string) if ends_as_a_call else (in_a_string and stretch.rstrip().endswith('"'))

    def _closes_too_much(self, stretch: str) -> bool:
        """Returns whether a brace, or a parenthesis that ends a Python call, closes what the prose has not opened."""
        found = False
        for bracket in _BRACKET.finditer(_INLINE_CODE.sub("", stretch)):
            if bracket[0] in "{(":
                self._open_values += 1
            elif self._open_values:
                self._open_values -= 1
            else:
                found |= bracket[1] is None  # not the parenthesis of `1)`
        return found

    def _extend(self, watched: _Watched, at: int, end: int, *, cut: bool) -> None:
        output = self._output
        if not output.is_holding and output.findings.prose_follows(watched.first):
            watched.sent_until = at
        output.hold()
        watched.end = end
        watched.last = output.findings.mark()
        watched.cut = cut

    def finish(self) -> None:
        """Stops watching the call, since its message has ended or another call has begun.

        If it had leftovers, it is taken back.
        """
        watched = self._watched
        self._watched = None
        output = self._output
        if watched and watched.last:
            rejected = self._rejection(watched)
            watched.candidate.ended_early = True
            output.retract(watched.first, watched.last, rejected)
            output.findings.forget_spans(watched.first, range(watched.start, watched.end))
            output.findings.note(Span("rejected", watched.start, watched.end))
        output.confirm()

    def _rejection(self, watched: _Watched) -> Rejected:
        outcome = watched.outcome
        markup = self._cursor.text(watched.sent_until or watched.start, watched.end)
        if isinstance(outcome, Call):
            markup = f"\n{outcome.raw}\n{markup}" if watched.sent_until else markup
            outcome = rejection(outcome, FaultKind.UNREADABLE, _LEFT_OVER)
        if watched.cut and outcome.reason is FaultKind.UNREADABLE:
            outcome = replace(outcome, reason=FaultKind.CUT_OFF, detail="the reply was cut off inside the call")
        return replace(outcome, raw=markup)
