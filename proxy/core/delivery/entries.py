"""The kinds of entry in the list of what the readers have found in a reply."""

from dataclasses import dataclass

from proxy.core.events import FaultKind, Outcome, Span
from proxy.core.values.tree import Candidate


@dataclass(slots=True)
class Finding:
    """A call or a rejection, with the candidate that it was read from."""

    outcome: Outcome
    candidate: Candidate
    went_out_live: bool = False


class Gap:
    """A place in the content from which markup was removed."""


GAP = Gap()


@dataclass(frozen=True)
class Failed:
    """Markup that gave no call. It becomes content, unless a second attempt replaces its outcomes."""

    pieces: tuple[str | Gap, ...]
    outcomes: list[Outcome]

    def without(self, replaced: set[int]) -> "Failed | None":
        """Returns what is left without the outcomes that have these ids. Each of the others keeps its own text."""
        others = [outcome for outcome in self.outcomes if id(outcome) not in replaced]
        if len(others) == len(self.outcomes):
            return self
        return Failed((GAP, *(f"\n{outcome.raw}" for outcome in others), GAP), others) if others else None


@dataclass(frozen=True)
class EmptyOpener:
    """A call's opener that has no call after it. `end` is where it ends in the reply."""

    end: int


Waiting = str | Gap | Failed
"""Content that cannot go out yet, because a second attempt may replace it or it may prove to be part of a call."""
Note = Span | FaultKind | EmptyOpener
Entry = Finding | Waiting | Note | None
"""None is left where an entry was taken out."""


@dataclass(frozen=True)
class Mark:
    """A place in the list: the index of an entry, and the index at which prose had last ended by then."""

    at: int
    prose_end: int
