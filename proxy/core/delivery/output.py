"""What has been read of one reply: the events that can go out now, and the calls and failed markup that must wait.

It is told what each stretch of the reply is, and reads none of it.
"""

from dataclasses import dataclass, replace

from proxy.core.delivery.live import LiveCall
from proxy.core.delivery.repeats import LONGEST_CYCLE, Cycles, last_run
from proxy.core.delivery.spacing import Spacing
from proxy.core.delivery.waiting import Entry, Failed, is_prose, without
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

_PROSE_AFTER_A_DOUBT = 400
_AFTER_THE_END = "it came after the model had run past its turn"


@dataclass(frozen=True)
class Mark:
    """A moment in the reading: how many outcomes there were, and how many entries waited."""

    outcomes: int
    waiting: int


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
        self.content_size = 0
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
        self._waiting: list[Entry] = []
        self._prose_until = 0
        """How many of the waiting entries can go, once it is clear that their prose is prose."""
        self._live: LiveCall | None = None
        self._cycles = Cycles()
        self._patience = 0
        """How many more characters of prose wait behind a doubt."""
        self._candidates: dict[int, tuple[Outcome, Candidate]] = {}
        """What each outcome was read from, under its id. The outcome is kept so that the id stays its own."""
        self.empty_opener_end: int | None = None
        """Where the last opener ends that has no call after it."""
        self.holding = False
        """Even prose waits, since it may be the rest of the call before it."""
        self.ran_away = False
        """The model has gone on past its turn, so nothing more of the reply counts."""

    @property
    def _is_full(self) -> bool:
        return self._first_only and bool(self.calls)

    @property
    def _may_be_mended(self) -> bool:
        """Whether a call that has not gone out is faulty, or failed markup still waits."""
        unsent = self.calls[self.delivered :]
        return any(call.problem for call in unsent) or any(isinstance(entry, Failed) for entry in self._waiting)

    def take(self) -> list[Event]:
        if self._live:
            self._follow(self._live)
        events = self.events
        self.events = []
        return events

    def add_content(self, text: str) -> None:
        self.released += len(text)
        self._patience -= len(text)
        if self._patience > 0:
            self._waiting.append(text)
            return
        if self.outcomes and not text.isspace():
            self.settled = len(self.outcomes)
            if not self.holding:
                self._release(len(self._waiting))
        if self._waiting or self.holding:
            self._waiting.append(text)
            self._prose_until = self._prose_until if text.isspace() else len(self._waiting)
        elif ready := self._content_spacing.add(text):
            self._send_content(ready)

    def _send_content(self, text: str) -> None:
        if text:
            self.content.append(text)
            self.content_size += len(text)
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
        if self._waiting or self.holding:
            self._waiting.append(None)
        else:
            self._content_spacing.gap()

    def failed(self, markup: str, outcomes: list[Outcome]) -> None:
        """Markup that becomes content, unless a second attempt replaces its outcomes."""
        self._waiting.append(Failed(markup, outcomes))

    def add_doubt(self, candidate: Candidate, doubt: Rejected) -> None:
        """Text that may have been meant as a call. It waits, with a little prose after it, for a second attempt."""
        self.failed(doubt.raw, [self.decide(candidate, doubt)])
        self._patience = _PROSE_AFTER_A_DOUBT

    def _release(self, count: int) -> None:
        for entry in self._waiting[:count]:
            if entry is None:
                self._content_spacing.gap()
            else:
                self._send_content(self._content_spacing.add(entry if isinstance(entry, str) else entry.markup))
        del self._waiting[:count]
        self._prose_until = 0

    def discard(self, replaced: list[Outcome]) -> None:
        self._waiting = without(self._waiting, replaced, leave_a_gap=True)

    def discard_empty_opener(self) -> None:
        self._waiting = [None if isinstance(e, Failed) and not e.outcomes else e for e in self._waiting]

    def candidate_of(self, outcome: Outcome) -> Candidate:
        return self._candidates[id(outcome)][1]

    def put_in_place_of(self, faulty: Outcome, mended: Call) -> None:
        """Makes `mended` the outcome where `faulty` stood. Calls that have gone out live stay first."""
        self.discard([faulty])
        self._candidates[id(mended)] = mended, self.candidate_of(faulty)
        self.outcomes = [mended if outcome is faulty else outcome for outcome in self.outcomes]
        sent = set(map(id, self.calls[: self.delivered]))
        self.calls[self.delivered :] = [o for o in self.outcomes if isinstance(o, Call) and id(o) not in sent]

    def finish(self) -> None:
        self._release(len(self._waiting))
        self._send_reasoning(self._reasoning_spacing.finish())
        self._send_content(self._content_spacing.finish())

    def mark(self) -> Mark:
        return Mark(len(self.outcomes), len(self._waiting))

    def confirm(self) -> None:
        """Nothing of the calls so far is left over. The live one can be finished, and prose after them can go."""
        live = self._live
        if live and live.call:
            self._live = None
            self.events += live.last_events(live.call)
            self.delivered += 1
        if self.holding:
            self.holding = False
            self._release(self._prose_until)

    def retract(self, first: Mark, last: Mark, rejected: Rejected, candidate: Candidate) -> None:
        """All that was read between two marks was one call, which has failed."""
        self._candidates[id(rejected)] = rejected, candidate
        gone = self.outcomes[first.outcomes : last.outcomes]
        calls_after = sum(isinstance(outcome, Call) for outcome in self.outcomes[last.outcomes :])
        end = len(self.calls) - calls_after
        start = end - sum(isinstance(outcome, Call) for outcome in gone)
        if start < min(end, self.delivered + bool(self._live and self._live.call)):
            self.broken = self.broken or rejected
            self._live = None
        del self.calls[start:end]
        self.outcomes[first.outcomes : last.outcomes] = [rejected]
        between: list[Entry] = [e for e in self._waiting[first.waiting : last.waiting] if isinstance(e, Failed)]
        prose_follows = any(map(is_prose, self._waiting[last.waiting :]))
        own = None if rejected.withheld else Failed(rejected.raw, [rejected])
        instead = [*without(between, gone, leave_a_gap=False), own]
        self._waiting[first.waiting : last.waiting] = instead
        if prose_follows:
            self._prose_until += len(instead) - (last.waiting - first.waiting)
            self.settled -= len(gone) - 1
        else:
            self._prose_until = 0
            self.settled = min(self.settled, first.outcomes)

    def start(self, candidate: Candidate, tool: Tool) -> None:
        """In live mode, begin to send a call whose arguments are still being read."""
        blocked = self._live or self.broken or self._is_full
        if not self.may_go_live or blocked or not isinstance(candidate.arguments, Object):
            return
        if self._may_be_mended:
            return  # an earlier call may yet be replaced, and calls go out in order
        self._live = LiveCall(candidate, candidate.arguments, tool, self.calls[-LONGEST_CYCLE:])
        if not self._live.may_be_a_repeat:
            self._announce(self._live)

    def _announce(self, live: LiveCall) -> None:
        self.events += [*self.calls[self.delivered :], Started(live.name)]
        self.delivered = len(self.calls)
        live.announced = True

    def _follow(self, live: LiveCall) -> None:
        live.follow()
        if not live.announced and not live.may_be_a_repeat:
            self._announce(live)
        if live.announced:
            self.events += live.fragments()

    def is_live(self, candidate: Candidate) -> bool:
        return self._live is not None and self._live.candidate is candidate

    def decide(self, candidate: Candidate, outcome: Outcome, *, strict: bool = False) -> Outcome:
        """Record a candidate's outcome. A live call is finished only by `confirm`."""
        self._patience = 0
        if self.ran_away:
            outcome = Rejected(Reason.REPEATED, outcome.name, _AFTER_THE_END, outcome.dialect, outcome.raw)
        elif isinstance(outcome, Call) and self._is_full:
            outcome = rejection(outcome, Reason.NOT_FIRST, "parallel_tool_calls is false")
        place = len(self.calls)
        live = self._live
        if live and live.candidate is candidate and not live.announced:
            self._live = None
            self.events += live.deferred
        elif live and live.candidate is candidate:
            place = self.delivered
            outcome = self._judge_live(live, live.checked(outcome, strict=strict))
        self.outcomes.append(outcome)
        self._candidates[id(outcome)] = outcome, candidate
        if isinstance(outcome, Call):
            self.calls.insert(place, outcome)
        if self._cycles.runs_away(outcome):
            self.drop_repeats()
            self.ran_away = True
        return self.outcomes[-1]

    def _judge_live(self, live: LiveCall, outcome: Outcome) -> Outcome:
        if isinstance(outcome, Call):
            live.call = outcome
        else:
            self.broken = self.broken or outcome
            self._live = None
        return outcome

    def drop_repeats(self) -> None:
        """The reply ends in a loop, if it ends in repeats. Only the first of them was meant."""
        run = last_run(self.outcomes)
        for at in reversed(run):
            repeat = self.calls.pop()
            self._withhold(at, repeat, Reason.REPEATED, "the model wrote the same calls again and again")

    def _withhold(self, at: int, call: Call, reason: Reason, detail: str) -> None:
        rejected = rejection(call, reason, detail)
        self._candidates[id(rejected)] = rejected, self.candidate_of(call)
        self.outcomes[at] = rejected

    def withhold_drafts(self) -> None:
        """Every call so far stood in reasoning."""
        detail = "it stood before the closer of a reasoning block"
        if self.delivered:
            self.broken = self.broken or rejection(self.calls[0], Reason.DRAFT, detail)
        for at in reversed(range(len(self.outcomes))):
            if not self.calls:
                break
            if self.outcomes[at] is self.calls[-1]:
                self._withhold(at, self.calls.pop(), Reason.DRAFT, detail)

    def forget(self, double: Outcome) -> None:
        self.outcomes.remove(double)
        self.calls = [call for call in self.calls if call is not double]


def with_markup(outcome: Outcome, raw: str, candidate: Candidate) -> Outcome:
    """The outcome with what was learnt after its body: its closers and their faults."""
    if isinstance(outcome, Call):
        return replace(outcome, raw=raw, repairs=tuple(sorted(candidate.repairs)))
    return replace(outcome, raw=raw)
