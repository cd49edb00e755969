"""Reading one block of call markup, and deciding what it is in its place: calls, content or withheld.

It knows no shape of a call: that is for `markup/`.
"""

from dataclasses import dataclass, field, replace

from proxy.core.delivery.output import Output
from proxy.core.delivery.repeats import Repeats
from proxy.core.dialects.vocabulary import Vocabulary
from proxy.core.events import Call, FaultKind, Outcome, Rejected, Span, rejection
from proxy.core.judge import Judge
from proxy.core.markup.block import Block
from proxy.core.markup.context import Context
from proxy.core.markup.garbled import read_garbled, tool_named_in
from proxy.core.prose.leftovers import Leftovers
from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.values.tree import Candidate


@dataclass
class JudgedBlock:
    """A block, with an outcome for each candidate. The first `decided` of them are final, having gone out live."""

    block: Block
    outcomes: list[Outcome] = field(default_factory=list)
    decided: int = 0

    @property
    def all_calls(self) -> bool:
        return bool(self.outcomes) and all(isinstance(outcome, Call) for outcome in self.outcomes)

    @property
    def names_only_declared_tools(self) -> bool:
        """Returns whether each candidate is a call, or a failed one that could be asked for again."""
        failed = [outcome for outcome in self.outcomes if isinstance(outcome, Rejected)]
        return bool(self.outcomes) and all(one.reason is FaultKind.UNREADABLE and one.name for one in failed)


class CallReader:
    """Runs a block, has each of its candidates judged, and hands the outcomes to the output."""

    def __init__(self, cursor: Cursor, vocabulary: Vocabulary, judge: Judge, output: Output) -> None:
        self._cursor = cursor
        self._judge = judge
        self.output = output
        self._vocabulary = vocabulary
        self.leftovers = Leftovers(cursor, vocabulary, output)
        self._certain: JudgedBlock | None = None

    @property
    def context(self) -> Context:
        """Returns a new context.

        A kept one would refer to this reader, and the cycle would keep the request's tool results alive.
        """
        return Context(self._cursor, self._vocabulary, self._judge.tools, self._begin)

    def block(self, *, inline: bool = False) -> Block:
        return Block(self.context, inline=inline)

    def read(
        self, block: Block, *, certain: bool, announced: bool = False, recipient: str | None = None
    ) -> Reading[JudgedBlock]:
        """Reads a block to its end. If `certain`, its place cannot count against it, so its calls may go out live.

        It is `announced` if what has begun it is no ordinary text.
        """
        self.output.is_in_call = announced
        found = JudgedBlock(block)
        self._certain = found if certain else None
        repeats = Repeats()
        runs_away = False
        try:
            while not runs_away and (candidate := (yield from block.next(recipient))):
                recipient = None
                outcome = yield from self._verdict(candidate)
                runs_away = repeats.runs_away(outcome)
                found.outcomes.append(outcome)
                if self.output.live and self.output.live.has_begun(candidate):
                    self._decide(found)
        finally:
            self._certain = None
            self.output.is_in_call = False
        return found

    def _verdict(self, candidate: Candidate) -> Reading[Outcome]:
        markup = self._cursor.text(candidate.start, candidate.end)
        if candidate.problem and candidate.name is None and not candidate.cut:
            # The body failed before its name came.
            candidate.name = tool_named_in(self.context, markup)
        return self._cursor.paced(self._judge.verdict(candidate, markup))

    def read_garbled(self, before: str = "") -> Reading[JudgedBlock | None]:
        start = self._cursor.at
        candidate = yield from read_garbled(self.context, before)
        return None if candidate is None else (yield from self.judged(start, candidate.end, [candidate]))

    def judged(self, start: int, end: int, candidates: list[Candidate]) -> Reading[JudgedBlock]:
        """Returns a block of candidates that another reader has found, with their outcomes."""
        block = self.block()
        block.start = start
        block.end = end
        block.candidates = candidates
        found = JudgedBlock(block)
        for candidate in candidates:
            found.outcomes.append((yield from self._verdict(candidate)))
        return found

    def _begin(self, candidate: Candidate) -> None:
        """Notes that a call's arguments start. In live mode the call goes out, after those before it."""
        found = self._certain
        tool = self._judge.tool(candidate)
        if found and tool and self.output.live and self.output.live.may_follow(found.outcomes):
            self._decide(found)
            if self.leftovers.next_call():
                self.output.live.start(candidate, tool)

    def _decide(self, found: JudgedBlock) -> None:
        for at in range(found.decided, len(found.outcomes)):
            candidate = found.block.candidates[at]
            outcome = _with_markup(found.outcomes[at], self._cursor.text(candidate.start, candidate.end), candidate)
            self.leftovers.next_call()
            found.outcomes[at] = self.output.decide(candidate, outcome)
            self.leftovers.follow(candidate, found.outcomes[at], found.block)
        found.decided = len(found.outcomes)

    def accept(self, found: JudgedBlock, *, after_prose: bool = False) -> bool:
        """Hands a block to the output. Returns False if all of it is content."""
        block = found.block
        raw = self._cursor.text(block.start, block.end)
        if after_prose and not found.decided and self._judge.in_results(raw.strip()):
            detail = "the markup was copied from a tool result"
            found.outcomes = [
                rejection(o, FaultKind.COPIED, detail) if isinstance(o, Call) else o for o in found.outcomes
            ]
        self._decide(found)
        removed = self._hand_over(found, raw)
        self.leftovers.block_ended(block)
        return removed

    def _hand_over(self, found: JudgedBlock, raw: str) -> bool:
        block = found.block
        output = self.output
        failed = [isinstance(o, Rejected) and not o.withheld for o in found.outcomes]
        if all(failed):
            output.findings.note(Span("rejected", block.start, block.end))
            output.add_failed(raw, found.outcomes)
            return False
        output.findings.note(Span("markup", block.start, block.end))
        for noise in block.noise:
            output.gap()
            output.add_content(noise)
        output.gap()
        for candidate, outcome, is_content in zip(block.candidates, found.outcomes, failed, strict=True):
            call = outcome if isinstance(outcome, Call) else None
            output.findings.note(Span("call" if call else "rejected", candidate.start, candidate.end, call))
            if is_content:
                output.add_failed(self._cursor.text(candidate.start, candidate.end), [outcome])
                output.gap()
        return True


def _with_markup(outcome: Outcome, raw: str, candidate: Candidate) -> Outcome:
    """Returns the outcome with what was learnt after its body: its closers, and the repairs made to them."""
    if isinstance(outcome, Call):
        return replace(outcome, raw=raw, repairs=tuple(sorted(candidate.repairs)))
    return replace(outcome, raw=raw)
