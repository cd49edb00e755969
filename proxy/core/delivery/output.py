"""Where the readers put what they find. It decides which content goes out at once, and which has to wait.

It is told what each stretch of the reply is, and reads none of it.
"""

from proxy.core.delivery.entries import GAP, Failed, Finding, Mark
from proxy.core.delivery.findings import Findings
from proxy.core.delivery.live import LiveCalls, LongCalls
from proxy.core.delivery.outbox import Outbox
from proxy.core.delivery.repeats import Repeats
from proxy.core.events import Call, FaultKind, Outcome, Rejected, rejection
from proxy.core.rules import Live
from proxy.core.values.tree import Candidate


class Output:
    """The receiver of all that is read in one reply.

    With `live`, calls go out as they are written. With `first_only`, every call after the first is withheld.
    """

    def __init__(self, findings: Findings, outbox: Outbox, *, live: Live, first_only: bool) -> None:
        self.findings = findings
        kind = LongCalls if live == Live.LONG else LiveCalls
        self.live = kind(findings, outbox, first_only=first_only) if live else None
        self._outbox = outbox
        self._first_only = first_only
        self._repeats = Repeats()
        self.text_size = 0
        """How many characters have been read as content or reasoning."""
        self.is_in_call = False
        """The text that is being read stands after a call's opener, or in a message to a tool."""
        self.is_holding = False
        self.ran_away = False
        """The model has gone on past its turn, so that nothing more of the reply counts."""

    @property
    def has_reasoning(self) -> bool:
        return self._outbox.reasoning.size > 0

    def add_content(self, text: str) -> None:
        findings = self.findings
        self.text_size += len(text)
        if findings.is_empty:  # as for most tokens: nothing waits, and there is no call for prose to follow
            self._outbox.content.add(text)
        else:
            self._add_after_findings(text)

    def _add_after_findings(self, text: str) -> None:
        findings = self.findings
        if self.is_holding or findings.has_waiting:
            findings.add_waiting(text)
        else:
            self._outbox.content.add(text)
        if not text.isspace():
            findings.note_prose()
            if findings.has_waiting and not self.is_holding:
                self._release()

    def add_reasoning(self, text: str) -> None:
        self.text_size += len(text)
        self._outbox.reasoning.add(text)

    def gap(self) -> None:
        """Notes that markup was removed here."""
        self._outbox.reasoning.gap()
        self.content_gap()

    def content_gap(self) -> None:
        if self.is_holding or self.findings.has_waiting:
            self.findings.add_waiting(GAP)
        else:
            self._outbox.content.gap()

    def add_failed(self, markup: str, outcomes: list[Outcome]) -> None:
        """Adds markup that becomes content, unless a second attempt replaces its outcomes."""
        self.findings.add_waiting(Failed((markup,), outcomes))

    def add_scrap(self, markup: str) -> None:
        """Adds markup that holds nothing. It is no prose, and it is dropped if a call stands or comes beside it."""
        self.add_failed(markup, [])

    def decide(self, candidate: Candidate, outcome: Outcome) -> Outcome:
        """Adds a candidate's outcome, and returns what that has become. Only `confirm` finishes a live call."""
        if self.ran_away:
            outcome = rejection(outcome, FaultKind.REPEATED, "it came after the model had run past its turn")
        elif isinstance(outcome, Call) and self._first_only and self.findings.call_count:
            outcome = rejection(outcome, FaultKind.NOT_FIRST, "parallel_tool_calls is false")
        finding = Finding(outcome, candidate)
        if self.live:
            self.live.decide(finding)
        self.findings.add(finding)
        if not self._repeats.runs_away(finding.outcome):
            return finding.outcome
        self.findings.drop_repeats()
        self.ran_away = True
        return self.findings.outcomes[-1]

    def run_away(self, invented: Candidate, detail: str) -> None:
        """Ends the reply where the model has begun to invent a tool's result or the next turn."""
        self.findings.add(Finding(Rejected(FaultKind.INVENTED_RESULT, None, detail, "", ""), invented))
        self.gap()
        self.ran_away = True

    def hold(self) -> None:
        """Makes even prose wait until `confirm`, since it may be the rest of the call before it."""
        self.is_holding = True

    def confirm(self) -> None:
        """Notes that nothing of the calls so far is left over. A live call ends, and the prose after it goes out."""
        if self.live:
            self.live.confirm()
        if self.is_holding:
            self.is_holding = False
            self._release(up_to_last_prose=True)

    def retract(self, first: Mark, last: Mark, rejected: Rejected) -> None:
        """Notes that all that was read between two marks was one call, which has failed."""
        gone = self.findings.retract(first, last, rejected)
        if self.live:
            self.live.take_back(gone, rejected)

    def withhold_drafts(self) -> None:
        """Withholds every call so far, since they all stood in reasoning."""
        detail = "it stood before the closer of a reasoning block"
        drafts = self.findings.withhold_calls(FaultKind.DRAFT, detail)
        if self.live and drafts:
            self.live.take_back(drafts, rejection(drafts[0].outcome, FaultKind.DRAFT, detail))

    def finish(self) -> None:
        """Sends all content that still waits."""
        if self.findings.call_count:
            self.findings.discard([])
        self._release()
        self._outbox.reasoning.finish()
        self._outbox.content.finish()

    def _release(self, *, up_to_last_prose: bool = False) -> None:
        for piece in self.findings.take_waiting(up_to_last_prose=up_to_last_prose):
            if isinstance(piece, str):
                self._outbox.content.add(piece)
            else:
                self._outbox.content.gap()
