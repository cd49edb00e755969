"""Reading one block of call markup, and deciding what it is in its place: calls, content or withheld.

It knows no shape of a call: that is for `markup/`.
"""

from dataclasses import dataclass, field

from proxy.core.delivery.output import Output, with_markup
from proxy.core.dialects.vocabulary import Vocabulary
from proxy.core.events import Call, Outcome, Reason, Rejected, Span, rejection
from proxy.core.judge import Judge
from proxy.core.markup.block import Block
from proxy.core.markup.context import Context
from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.values.tree import Candidate


@dataclass
class Found:
    """A block, with an outcome for each candidate. The first `decided` of them are final, having gone out live."""

    block: Block
    outcomes: list[Outcome] = field(default_factory=list)
    decided: int = 0

    @property
    def all_calls(self) -> bool:
        return bool(self.outcomes) and all(isinstance(outcome, Call) for outcome in self.outcomes)


class CallReader:
    """Runs a block, has each of its candidates judged, and hands the outcomes to the output."""

    def __init__(self, cursor: Cursor, vocabulary: Vocabulary, judge: Judge, output: Output) -> None:
        self._cursor = cursor
        self._judge = judge
        self.output = output
        self.context = Context(cursor, vocabulary, judge.tools, self._begin)
        self._certain: Found | None = None

    def block(self, *, inline: bool = False) -> Block:
        return Block(self.context, inline=inline)

    def read(self, block: Block, *, certain: bool, recipient: str | None = None) -> Reading[Found]:
        """Read a block to its end. If `certain`, its place cannot count against it, so its calls may go out live."""
        cursor = self._cursor
        found = Found(block)
        self._certain = found if certain else None
        while candidate := (yield from block.next(recipient)):
            recipient = None
            verdict = self._judge.verdict(candidate, cursor.text(candidate.start, candidate.end))
            found.outcomes.append((yield from cursor.paced(verdict)))
            if self.output.is_live(candidate):
                self._decide(found)
        return found

    def _begin(self, candidate: Candidate) -> None:
        """The arguments of a call start. In live mode it goes out, after those before it."""
        found = self._certain
        tool = self._judge.tool(candidate)
        if found is None or found.block.has_bare_call:
            return
        if tool and self.output.may_go_live:
            self._decide(found)
            self.output.start(candidate, tool)

    def _decide(self, found: Found) -> None:
        for at in range(found.decided, len(found.outcomes)):
            candidate = found.block.candidates[at]
            tool = self._judge.tool(candidate)
            outcome = with_markup(found.outcomes[at], self._cursor.text(candidate.start, candidate.end), candidate)
            found.outcomes[at] = self.output.decide(candidate, outcome, strict=bool(tool and tool.strict))
        found.decided = len(found.outcomes)

    def accept(self, found: Found, *, after_prose: bool = False) -> bool:
        """Hand a block to the output. False if all of it is content."""
        block = found.block
        output = self.output
        raw = self._cursor.text(block.start, block.end)
        if after_prose and not found.decided and self._judge.in_results(raw.strip()):
            detail = "the markup was copied from a tool result"
            found.outcomes = [rejection(o, Reason.COPIED, detail) if isinstance(o, Call) else o for o in found.outcomes]
        self._decide(found)
        failed = [isinstance(o, Rejected) and not o.withheld for o in found.outcomes]
        if all(failed):
            output.spans.append(Span("rejected", block.start, block.end))
            output.failed(raw, found.outcomes)
            return False
        output.spans.append(Span("markup", block.start, block.end))
        for noise in block.noise:
            output.gap()
            output.add_content(noise)
        output.gap()
        for candidate, outcome, is_content in zip(block.candidates, found.outcomes, failed, strict=True):
            kind = "call" if isinstance(outcome, Call) else "rejected"
            output.spans.append(Span(kind, candidate.start, candidate.end))
            if is_content:
                output.failed(self._cursor.text(candidate.start, candidate.end), [outcome])
                output.gap()
        return True
