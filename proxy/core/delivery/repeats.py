"""A reply that keeps repeating calls which it has already made, in any order: A B C B A A C…

It sees outcomes, and no text around them.
"""

from proxy.core.events import Call, FaultKind, Outcome, Rejected

MAX_REPEATS = 31


class Repeats:
    """Follows a reply's outcomes, and tells when the last `MAX_REPEATS` of them have brought nothing new."""

    def __init__(self) -> None:
        self._made: set[tuple[str, str]] = set()
        self._in_a_row = 0

    def runs_away(self, outcome: Outcome) -> bool:
        self._in_a_row = self._in_a_row + 1 if self.is_repeat(outcome) else 0
        return self._in_a_row >= MAX_REPEATS

    def is_repeat(self, outcome: Outcome) -> bool:
        """Notes an outcome, and returns whether it is a call that was noted before."""
        known = len(self._made)
        if isinstance(outcome, Call):
            self._made.add((outcome.name, outcome.arguments))
        return isinstance(outcome, Call) and len(self._made) == known


def repeats_in(outcomes: list[Outcome]) -> list[int]:
    """Returns the place of every repeated call, if the outcomes end in one. A last call may have been cut off."""
    seen = Repeats()
    places = [at for at, outcome in enumerate(outcomes) if seen.is_repeat(outcome)]
    if not places:
        return []
    last = outcomes[-1]
    is_cut_off = isinstance(last, Rejected) and last.reason is FaultKind.CUT_OFF
    ends_in_a_repeat = places[-1] == len(outcomes) - 1 - is_cut_off
    return places if ends_in_a_repeat and not (is_cut_off and _is_new(last, outcomes[:-1])) else []


def _is_new(cut: Outcome, earlier: list[Outcome]) -> bool:
    """Returns whether a call that was cut off already differs from all those before it."""
    if cut.name is None:
        return False
    begun = cut.raw.partition(cut.name)[2]
    return not any(one.name == cut.name and one.raw.partition(cut.name)[2].startswith(begun) for one in earlier)
