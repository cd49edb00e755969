"""Live mode, in which a call goes out while it is still being read."""

from collections import deque
from collections.abc import Iterable, Iterator

from proxy.core.delivery.entries import Finding
from proxy.core.delivery.findings import Findings
from proxy.core.delivery.outbox import Outbox
from proxy.core.events import Call, FaultKind, Fragment, Outcome, Rejected, Started, rejection
from proxy.core.judge import may_be_nested
from proxy.core.tools.toolset import Tool
from proxy.core.values.tree import Candidate, Object, Repairs, UnreadableError
from proxy.core.values.writer import OddKey, write

LONG_CALL = 1000
_MOST_COMPARED = 64
"""A call waits while it may repeat one of so many before it."""


class LiveCalls:
    """Sends the calls of one reply as they are written, one at a time and in their order."""

    def __init__(self, findings: Findings, outbox: Outbox, *, first_only: bool) -> None:
        self.broken: Rejected | None = None
        """Why a call that was started cannot be finished."""
        self.has_met_a_call = False
        """Until then there is nothing to `follow`."""
        self._findings = findings
        self._outbox = outbox
        self._first_only = first_only
        self._current: _LiveCall | None = None
        self._latest: deque[Call] = deque(maxlen=_MOST_COMPARED)
        self._passed_over: list[Finding] = []
        """Calls that could not go out live. They are sent whole before the next one that can."""

    def may_follow(self, others: list[Outcome]) -> bool:
        """Returns whether a call may go out live after these outcomes of its own block."""
        return True

    def start(self, candidate: Candidate, tool: Tool) -> None:
        """Begins to send a call whose arguments are still being read, if nothing before it has to wait."""
        self.has_met_a_call = True
        is_one_too_many = self._first_only and self._findings.call_count > 0
        if self._current or self.broken or is_one_too_many or not isinstance(candidate.arguments, Object):
            return
        is_faulty = (isinstance(one.outcome, Call) and one.outcome.problem for one in self._passed_over)
        if any(is_faulty) or self._findings.has_waiting_markup:
            return  # an earlier call may yet be replaced
        self._current = _LiveCall(candidate, candidate.arguments, tool, self._latest)
        self._outbox.defer_text()
        self._announce_if_new(self._current)

    def _announce_if_new(self, current: "_LiveCall") -> None:
        if current.is_announced or current.may_be_a_repeat:
            return
        for finding in self._passed_over:
            finding.went_out_live = True
        self._outbox.events += [one.outcome for one in self._passed_over if isinstance(one.outcome, Call)]
        self._outbox.events.append(Started(current.tool.name))
        self._passed_over.clear()
        current.is_announced = True

    def follow(self, at: int) -> None:
        """Sends what has become certain of the current call's arguments, which are read up to `at`."""
        if current := self._current:
            current.follow()
            self._announce_if_new(current)
            if current.is_announced and (fragment := current.take_fragment()):
                self._outbox.events.append(Fragment(fragment))

    def has_begun(self, candidate: Candidate) -> bool:
        """Returns whether a call that has just been read to its end is the one that goes out live."""
        return self._current is not None and self._current.candidate is candidate

    def decide(self, finding: Finding) -> None:
        """Takes note of a new finding. That of the current call becomes a rejection if the call cannot be finished."""
        current = self._current if self.has_begun(finding.candidate) else None
        if current and current.is_announced:
            finding.outcome = current.checked(finding.outcome)
            finding.went_out_live = True
            if isinstance(finding.outcome, Call):
                current.verdict = finding.outcome
            else:
                self._break_off(finding.outcome)
        elif current:
            self._current = None
            self._outbox.resume_text()
        if isinstance(finding.outcome, Call):
            self._latest.append(finding.outcome)
            self._passed_over += [] if finding.went_out_live else [finding]

    def confirm(self) -> None:
        """Finishes the current call, now that it is clear that nothing of it is left over."""
        current = self._current
        if current and current.verdict:
            self._current = None
            self._outbox.events += Fragment(current.rest_of(current.verdict)), current.verdict
            self._outbox.resume_text()

    def finish(self) -> None:
        """Notes that the turn has ended well."""

    def take_back(self, findings: list[Finding], rejected: Rejected) -> None:
        """Notes that the latest findings have proved to be no calls. One that has gone out breaks the reply."""
        if any(finding.went_out_live for finding in findings):
            self._break_off(rejected)
        gone = {id(finding.outcome) for finding in findings}
        while self._passed_over and id(self._passed_over[-1].outcome) in gone:
            self._passed_over.pop()
        while self._latest and id(self._latest[-1]) in gone:
            self._latest.pop()

    def _break_off(self, rejected: Rejected) -> None:
        self.broken = self.broken or rejected
        self._current = None


class LongCalls(LiveCalls):
    """Sends a reply's first call as it is written, once it is long. It becomes valid JSON only with `finish`.

    Values between tags stand verbatim, so no later character can show that an earlier one was misread.
    """

    _short: tuple[Candidate, Tool] | None = None
    """The call that is being read, while it may still become a long one."""

    def may_follow(self, others: list[Outcome]) -> bool:
        return not others and not self._findings.outcome_count

    def start(self, candidate: Candidate, tool: Tool) -> None:
        self.has_met_a_call = True
        self._short = None if tool.strict else (candidate, tool)

    def follow(self, at: int) -> None:
        self._start_if_long(at)
        super().follow(at)

    def has_begun(self, candidate: Candidate) -> bool:
        self._start_if_long(candidate.end)  # so that the chunks make no difference
        self._short = None
        return super().has_begun(candidate)

    def _start_if_long(self, at: int) -> None:
        if self._short is None or at - self._short[0].start < LONG_CALL:
            return
        (candidate, tool), self._short = self._short, None
        if candidate.tags and not any(dialect.nested for dialect in candidate.tags):
            super().start(candidate, tool)

    def confirm(self) -> None:
        """Leaves the call open, since a client may run it before an error that is still to come."""

    def finish(self) -> None:
        super().confirm()


class _LiveCall:
    """One call that may go out live. It follows the tree of its arguments as the reader fills it."""

    def __init__(self, candidate: Candidate, arguments: Object, tool: Tool, earlier: Iterable[Call]) -> None:
        self.candidate = candidate
        self.tool = tool
        self.is_announced = False
        self.verdict: Call | None = None
        """The call as it was judged. Its last brace still waits, in case some of the call is left over."""
        self._pieces = _pieces(arguments, tool)
        self._known: list[str] = []
        self._sent = 0
        self._repeated = [call.arguments for call in earlier if call.name == tool.name]
        """The arguments of earlier calls, for as long as this call may be the same again."""
        self._matched = 0

    @property
    def may_be_a_repeat(self) -> bool:
        return bool(self._repeated)

    def follow(self) -> None:
        """Collects the pieces of the arguments that have become certain since the last time."""
        try:
            while (piece := next(self._pieces, None)) is not None:
                self._known.append(piece)
                self._repeated = [earlier for earlier in self._repeated if earlier.startswith(piece, self._matched)]
                self._matched += len(piece)
        except UnreadableError:
            pass  # the verdict will say so

    def take_fragment(self) -> str:
        fragment = "".join(self._known[self._sent :])
        self._sent = len(self._known)
        return fragment

    def checked(self, outcome: Outcome) -> Outcome:
        """Returns the outcome, given that what was sent can neither be taken back nor asked for again."""
        if not isinstance(outcome, Call):
            return outcome
        if self.tool.strict and outcome.problem:
            return rejection(outcome, FaultKind.SCHEMA, outcome.problem)
        if not outcome.arguments.startswith("".join(self._known[: self._sent])):
            return rejection(outcome, FaultKind.UNREADABLE, "its arguments changed after they were sent")
        return outcome

    def rest_of(self, call: Call) -> str:
        """Returns the part of the call's arguments that has not been sent."""
        return call.arguments[sum(map(len, self._known[: self._sent])) :]


def _pieces(arguments: Object, tool: Tool) -> Iterator[str | None]:
    while not arguments.pairs or may_be_nested(arguments.pairs[0][0], tool):
        yield None
    # The last brace waits for the verdict: some clients run a call as soon as its JSON is whole.
    brace = None
    for piece in write(arguments, tool.schema, Repairs()):
        while isinstance(piece, OddKey):  # the rest waits for the verdict
            yield None
        if brace:
            yield brace
        brace = piece if piece == "}" else None
        if not brace:
            yield piece
