"""What has been read of one reply: the events that can go out now, and the calls and failed markup that must wait.

It is told what each stretch of the reply is, and reads none of it.
"""

from dataclasses import dataclass, replace

from proxy.core.delivery.live import LiveCall
from proxy.core.delivery.spacing import Spacing
from proxy.core.events import (
    Call,
    Event,
    Hint,
    Outcome,
    Reason,
    Reasoning,
    Rejected,
    Span,
    Started,
    Text,
    rejection,
)
from proxy.core.tools.toolset import Tool
from proxy.core.values.tree import Candidate, Object


@dataclass(frozen=True)
class _Failed:
    """Markup that gave no call, and its outcomes."""

    markup: str
    outcomes: list[Outcome]


class Output:
    """Everything that the readers have found in one reply.

    With `live`, calls go out as they are written. With `first_only`, every call after the first is withheld.
    """

    def __init__(self, *, live: bool = False, first_only: bool = False) -> None:
        self.events: list[Event] = []
        self.outcomes: list[Outcome] = []
        """Every call and rejection, in the order of the reply."""
        self.calls: list[Call] = []
        self.spans: list[Span] = []
        self.content: list[str] = []
        self.reasoning: list[str] = []
        self.settled = 0
        """How many of the outcomes prose has followed. They are examples, and are not asked for again."""
        self.delivered = 0
        """How many calls have gone out live."""
        self.broken: Rejected | None = None
        """Why a call that was started live cannot be finished."""
        self.hints: set[Hint] = set()
        self.released = 0
        """How many characters have been handed over as content or reasoning."""
        self.may_go_live = live
        self._first_only = first_only
        self._content_spacing = Spacing()
        self._reasoning_spacing = Spacing()
        self._waiting: list[str | _Failed | None] = []
        """Failed markup and the whitespace and gaps (None) after it, which a second attempt may yet replace."""
        self._live: LiveCall | None = None

    @property
    def _is_full(self) -> bool:
        return self._first_only and bool(self.calls)

    def take(self) -> list[Event]:
        if self._live:
            self.events += self._live.follow()
        events = self.events
        self.events = []
        return events

    def add_content(self, text: str) -> None:
        self.released += len(text)
        if self.outcomes and not text.isspace():
            self.settled = len(self.outcomes)
            self.release()
        if self._waiting:
            self._waiting.append(text)
        elif ready := self._content_spacing.add(text):
            self._send_content(ready)

    def _send_content(self, text: str) -> None:
        if text:
            self.content.append(text)
            (self._live.deferred if self._live else self.events).append(Text(text))

    def add_reasoning(self, text: str) -> None:
        self.released += len(text)
        self._send_reasoning(self._reasoning_spacing.add(text))

    def _send_reasoning(self, text: str) -> None:
        if text:
            self.reasoning.append(text)
            (self._live.deferred if self._live else self.events).append(Reasoning(text))

    def gap(self) -> None:
        """Markup was removed here."""
        self._reasoning_spacing.gap()
        self.content_gap()

    def content_gap(self) -> None:
        if self._waiting:
            self._waiting.append(None)
        else:
            self._content_spacing.gap()

    def failed(self, markup: str, outcomes: list[Outcome]) -> None:
        """Markup that becomes content, unless a second attempt replaces its outcomes."""
        self._waiting.append(_Failed(markup, outcomes))

    def release(self) -> None:
        waiting = self._waiting
        self._waiting = []
        for text in waiting:
            if text is None:
                self._content_spacing.gap()
            else:
                self._send_content(self._content_spacing.add(text if isinstance(text, str) else text.markup))

    def discard(self, replaced: list[Outcome]) -> None:
        gone = set(map(id, replaced))
        waiting = self._waiting
        self._waiting = []
        for entry in waiting:
            if isinstance(entry, _Failed) and not gone.isdisjoint(map(id, entry.outcomes)):
                self._waiting += [None, *(f"\n{o.raw}" for o in entry.outcomes if id(o) not in gone), None]
            else:
                self._waiting.append(entry)

    def finish(self) -> None:
        self.release()
        self._send_reasoning(self._reasoning_spacing.finish())
        self._send_content(self._content_spacing.finish())

    def start(self, candidate: Candidate, tool: Tool) -> None:
        """In live mode, begin to send a call whose arguments are still being read."""
        blocked = self._live or self.broken or self._is_full
        if not self.may_go_live or blocked or not isinstance(candidate.arguments, Object):
            return
        if any(call.problem for call in self.calls[self.delivered :]):
            return  # an earlier call may yet be replaced, and calls go out in order
        self.events += [*self.calls[self.delivered :], Started(tool.name)]
        self.delivered = len(self.calls)
        self._live = LiveCall(candidate, candidate.arguments, tool)

    def is_live(self, candidate: Candidate) -> bool:
        return self._live is not None and self._live.candidate is candidate

    def decide(self, candidate: Candidate, outcome: Outcome, *, strict: bool = False) -> Outcome:
        """Record a candidate's outcome, and finish its call if that was started live."""
        if isinstance(outcome, Call) and self._is_full:
            outcome = rejection(outcome, Reason.NOT_FIRST, "parallel_tool_calls is false")
        place = len(self.calls)
        if self._live and self.is_live(candidate):
            place = self.delivered
            outcome = self._live.checked(outcome, strict=strict)
            self._end_live(self._live, outcome)
        self.outcomes.append(outcome)
        if isinstance(outcome, Call):
            self.calls.insert(place, outcome)
        return outcome

    def forget(self, double: Outcome) -> None:
        self.outcomes.remove(double)
        self.calls = [call for call in self.calls if call is not double]

    def _end_live(self, live: LiveCall, outcome: Outcome) -> None:
        self._live = None
        if isinstance(outcome, Rejected):
            self.broken = self.broken or outcome
        elif not self.broken:
            self.events += live.last_events(outcome)
            self.delivered += 1


def with_markup(outcome: Outcome, raw: str, candidate: Candidate) -> Outcome:
    """The outcome with what was learnt after its body: its closers and their faults."""
    if isinstance(outcome, Call):
        return replace(outcome, raw=raw, repairs=tuple(sorted(candidate.repairs)))
    return replace(outcome, raw=raw)
