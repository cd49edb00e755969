"""Calls that a model writes again and again, until something stops it. It sees outcomes, and no text around them."""

from proxy.core.events import Call, Outcome, Reason, Rejected

MAX_REPEATS = 32


def same_call(one: Outcome, other: Outcome) -> bool:
    if isinstance(one, Call) and isinstance(other, Call):
        return (one.name, one.arguments) == (other.name, other.arguments)
    return False


def last_run(outcomes: list[Outcome]) -> range:
    """Where the repeats stand in which the outcomes end, without their first. One more may have been cut off."""
    end = len(outcomes)
    if end > 1 and _is_cut_repeat(outcomes[-1], outcomes[-2]):
        end -= 1
    start = end
    while start > 1 and same_call(outcomes[start - 2], outcomes[start - 1]):
        start -= 1
    return range(start, end)


def _is_cut_repeat(last: Outcome, before: Outcome) -> bool:
    if not isinstance(last, Rejected) or last.reason is not Reason.CUT_OFF:
        return False
    if last.name is None:
        return True
    return last.name == before.name and before.raw.partition(last.name)[2].startswith(last.raw.partition(last.name)[2])
