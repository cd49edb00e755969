"""Calls that a model writes again and again, until something stops it. It sees outcomes, and no text around them.

A cycle is one call, or a few that take turns: A A A…, or A B A B A….
"""

from collections import deque

from proxy.core.events import Call, Outcome, Reason, Rejected

MAX_REPEATS = 32
LONGEST_CYCLE = 8


class Cycles:
    """Follows a reply's outcomes, and tells when the last `MAX_REPEATS` of them are one cycle."""

    def __init__(self) -> None:
        self._latest: deque[Outcome] = deque(maxlen=LONGEST_CYCLE)
        self._repeats = [0] * LONGEST_CYCLE
        """For each length of a cycle: how many outcomes in a row were the same as one cycle earlier."""

    def runs_away(self, outcome: Outcome) -> bool:
        for at, earlier in enumerate(self._latest):
            self._repeats[at] = self._repeats[at] + 1 if _same_call(earlier, outcome) else 0
        self._latest.appendleft(outcome)
        return any(length + repeats >= MAX_REPEATS for length, repeats in enumerate(self._repeats, 1))


def _same_call(one: Outcome, other: Outcome) -> bool:
    if isinstance(one, Call) and isinstance(other, Call):
        return (one.name, one.arguments) == (other.name, other.arguments)
    return False


def last_run(outcomes: list[Outcome]) -> range:
    """Returns where the repeats stand in which the outcomes end, after the cycle's first round."""
    runs = (_repeats_of(outcomes, length) for length in range(1, min(LONGEST_CYCLE, len(outcomes)) + 1))
    return max(runs, key=len, default=range(0))


def _repeats_of(outcomes: list[Outcome], length: int) -> range:
    """Returns where the outcomes end in repeats of a cycle of this length.

    The last repeat may have been cut off. Less than one whole round of repeats is no cycle.
    """
    end = len(outcomes)
    if end > length and _is_cut_repeat(outcomes[-1], outcomes[-1 - length]):
        end -= 1
    start = end
    while start > length and _same_call(outcomes[start - 1 - length], outcomes[start - 1]):
        start -= 1
    return range(start, end) if end - start >= length else range(0)


def _is_cut_repeat(last: Outcome, before: Outcome) -> bool:
    if not isinstance(last, Rejected) or last.reason is not Reason.CUT_OFF:
        return False
    if last.name is None:
        return True
    return last.name == before.name and before.raw.partition(last.name)[2].startswith(last.raw.partition(last.name)[2])
