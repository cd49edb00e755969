"""One list of all that the readers have found in a reply. Calls, spans and waiting content are derived from it.

An entry never moves. One that is taken back leaves None in its place, so a mark stays right.
"""

from collections.abc import Iterator

from proxy.core.delivery.entries import GAP, EmptyOpener, Entry, Failed, Finding, Gap, Mark, Note, Waiting
from proxy.core.delivery.repeats import repeats_in
from proxy.core.events import Call, FaultKind, Outcome, Rejected, Span, rejection
from proxy.core.values.tree import Candidate


class _Index:
    """The outcomes among some entries. Making it takes a pass over them all, so it is kept until one changes."""

    def __init__(self, entries: list[Entry]) -> None:
        self.places = {id(entry.outcome): at for at, entry in enumerate(entries) if isinstance(entry, Finding)}
        self.findings = [entry for entry in entries if isinstance(entry, Finding)]
        self.outcomes = [finding.outcome for finding in self.findings]
        live_first = sorted(self.findings, key=lambda finding: not finding.went_out_live)
        self.calls = [finding.outcome for finding in live_first if isinstance(finding.outcome, Call)]


class Findings:
    """What has been found in one reply, in order. While a reply is read, ask for the counts and not for the lists."""

    def __init__(self) -> None:
        self._entries: list[Entry] = []
        self._prose_end = 0
        """Prose has followed every entry before this index."""
        self._first_waiting: int | None = None
        """The index of the first content that has not gone out."""
        self.outcome_count = 0
        self.call_count = 0
        self._kept_index: _Index | None = None

    # What was found

    @property
    def _index(self) -> _Index:
        self._kept_index = self._kept_index or _Index(self._entries)
        return self._kept_index

    @property
    def is_empty(self) -> bool:
        return not self._entries

    @property
    def outcomes(self) -> list[Outcome]:
        return self._index.outcomes

    @property
    def calls(self) -> list[Call]:
        """Returns the calls in the order in which the client gets them, so those that went out live come first."""
        return self._index.calls

    @property
    def live_calls(self) -> list[Call]:
        return [one.outcome for one in self._index.findings if one.went_out_live and isinstance(one.outcome, Call)]

    @property
    def trailing_outcomes(self) -> list[Outcome]:
        """Returns the outcomes that no prose follows. The others are examples, and are not asked for again."""
        return [entry.outcome for entry in self._entries[self._prose_end :] if isinstance(entry, Finding)]

    @property
    def spans(self) -> list[Span]:
        return [entry for entry in self._entries if isinstance(entry, Span)]

    @property
    def hints(self) -> set[FaultKind]:
        return {entry for entry in self._entries if isinstance(entry, FaultKind)}

    @property
    def empty_opener_end(self) -> int | None:
        """Returns where the last call opener ends that has no call after it."""
        return next((entry.end for entry in reversed(self._entries) if isinstance(entry, EmptyOpener)), None)

    def candidate_of(self, outcome: Outcome) -> Candidate:
        """Returns what a call, or a failed call, was read from."""
        return self._finding_at(self._index.places[id(outcome)]).candidate

    def _finding_at(self, at: int) -> Finding:
        finding = self._entries[at]
        assert isinstance(finding, Finding)
        return finding

    # Adding

    def add(self, finding: Finding) -> None:
        self._entries.append(None)
        self._put(len(self._entries) - 1, finding)

    def _put(self, at: int, finding: Finding | None) -> None:
        """Puts a finding, or nothing, at an index. Every change of the counts goes through here."""
        for entry, step in ((self._entries[at], -1), (finding, 1)):
            if isinstance(entry, Finding):
                self.outcome_count += step
                self.call_count += step * isinstance(entry.outcome, Call)
        self._entries[at] = finding
        self._kept_index = None

    def note(self, note: Note) -> None:
        self._entries.append(note)

    def note_prose(self) -> None:
        self._prose_end = len(self._entries)

    # Content that waits

    @property
    def has_waiting(self) -> bool:
        return self._first_waiting is not None

    @property
    def has_waiting_markup(self) -> bool:
        return any(isinstance(self._entries[at], Failed) for at in self._waiting_places)

    @property
    def _waiting_places(self) -> range:
        return range(0) if self._first_waiting is None else range(self._first_waiting, len(self._entries))

    def add_waiting(self, content: Waiting) -> None:
        if self._first_waiting is None:
            self._first_waiting = len(self._entries)
        self._entries.append(content)

    def take_waiting(self, *, up_to_last_prose: bool = False) -> Iterator[str | Gap]:
        places = self._waiting_places
        self._first_waiting = None
        for at in places:
            entry = self._entries[at]
            if not isinstance(entry, Waiting):
                continue
            if up_to_last_prose and at >= self._prose_end:
                self._first_waiting = at
                return
            self._entries[at] = None
            yield from entry.pieces if isinstance(entry, Failed) else [entry]

    def discard(self, replaced: list[Outcome]) -> None:
        """Keeps the markup of outcomes that a second attempt has replaced, and any scraps, from becoming content."""
        ids = set(map(id, replaced))
        for at in self._waiting_places:
            if isinstance(entry := self._entries[at], Failed):
                self._entries[at] = (entry.outcomes and entry.without(ids)) or GAP

    # Changing what was found

    def mark_last(self) -> Mark:
        return Mark(len(self._entries) - 1, self._prose_end)

    def mark(self) -> Mark:
        """Returns a new, empty place after everything so far."""
        self._entries.append(None)
        return self.mark_last()

    def prose_follows(self, mark: Mark) -> bool:
        return self._prose_end > mark.at

    def forget_spans(self, since: Mark, starts: range) -> None:
        """Takes out the spans that were noted since a mark, and that start at one of these offsets."""
        for at in range(since.at, len(self._entries)):
            if isinstance(entry := self._entries[at], Span) and entry.start in starts:
                self._entries[at] = None

    def retract(self, first: Mark, last: Mark, rejected: Rejected) -> list[Finding]:
        """Makes one rejection of all between two marks, the first of which is a finding's. Returns what it replaces."""
        gone = {at: entry for at in range(first.at, last.at) if isinstance(entry := self._entries[at], Finding)}
        ids = {id(finding.outcome) for finding in gone.values()}
        for at in range(first.at, last.at):
            if isinstance(entry := self._entries[at], Waiting):
                self._entries[at] = entry.without(ids) if isinstance(entry, Failed) else None
        for at in gone:
            self._put(at, Finding(rejected, gone[at].candidate) if at == first.at else None)
        self._entries[last.at] = GAP if rejected.withheld else Failed((rejected.raw,), [rejected])
        if self._first_waiting is None or self._first_waiting > last.at:
            self._first_waiting = last.at
        if not self.prose_follows(last):
            self._prose_end = first.prose_end
        return list(gone.values())

    def put_in_place_of(self, faulty: Outcome, mended: Call) -> None:
        self.discard([faulty])
        self._put(self._index.places[id(faulty)], Finding(mended, self.candidate_of(faulty)))

    def forget(self, outcome: Outcome) -> None:
        self._put(self._index.places[id(outcome)], None)

    def drop_repeats(self) -> None:
        """Withholds each call that was made before, if the reply ends in one."""
        places = list(self._index.places.values())
        for at in map(places.__getitem__, repeats_in(self.outcomes)):
            if not self._finding_at(at).went_out_live:
                self._withhold(at, FaultKind.REPEATED, "the model wrote the same calls again and again")

    def withhold_calls(self, reason: FaultKind, detail: str) -> list[Finding]:
        """Withholds every call so far, and returns their findings as they were."""
        withheld = []
        for at in reversed(range(len(self._entries))):
            if not self.call_count:
                break
            if isinstance(entry := self._entries[at], Finding) and isinstance(entry.outcome, Call):
                withheld.append(entry)
                self._withhold(at, reason, detail)
        return withheld[::-1]

    def _withhold(self, at: int, reason: FaultKind, detail: str) -> None:
        finding = self._finding_at(at)
        self._put(at, Finding(rejection(finding.outcome, reason, detail), finding.candidate))
