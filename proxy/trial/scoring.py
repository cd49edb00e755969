"""How good one reply is, the totals of a way, and whether toolmend made a request better or worse."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from proxy.core.events import Json
from proxy.observe.verdicts import verdict
from proxy.trace import Verdict
from proxy.trial.case import Case
from proxy.trial.runner import TracedAnswer

_EXCERPT = 300


class Change(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    DIFFERENT = "different"
    SAME = "same"


def verdict_on(case: Case, answer: TracedAnswer) -> Verdict:
    if answer.trace.error:
        return Verdict.ERROR
    is_right = None if case.expected is None else case.is_answered_by(answer.calls)
    return verdict(case.request, answer, is_right=is_right, wants_none=case.expected == ())


def shown(answer: TracedAnswer) -> Json:
    """Returns what a report keeps of a reply."""
    error = answer.trace.error
    return {
        "calls": [{"name": call.name, "arguments": call.arguments, "problem": call.problem} for call in answer.calls],
        "content": answer.content[:_EXCERPT],
        "finish_reason": answer.finish,
        "error": error and f"HTTP {error.status}: {error.message[:_EXCERPT]}",
    }


@dataclass
class Totals:
    """The replies of one way, counted."""

    replies: int = 0
    valid: int = 0
    known: int = 0
    right: int = 0
    in_content: int = 0
    false_calls: int = 0
    errors: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    seconds: float = 0.0

    def add(self, case: Case, answer: TracedAnswer, given: Verdict) -> None:
        self.replies += 1
        self.valid += bool(answer.calls) and not any(call.problem for call in answer.calls)
        self.known += case.expected is not None
        self.right += given is Verdict.RIGHT
        self.in_content += answer.has_call_in_content
        self.false_calls += given is Verdict.FALSE_CALL
        self.errors += given is Verdict.ERROR
        self.prompt_tokens += answer.prompt_tokens
        self.completion_tokens += answer.completion_tokens
        self.seconds = round(self.seconds + answer.trace.seconds, 3)


def change(
    direct: Sequence[Verdict], toolmend: Sequence[Verdict], *, are_alike: bool, has_other_values: bool
) -> Change:
    """Returns what toolmend changed, over the repeats of one request.

    Where it is not known whether a call is wanted, losing one is still worse.
    """
    gain = sum(given.is_good for given in toolmend) - sum(given.is_good for given in direct)
    if gain < 0 or toolmend.count(Verdict.VALID) < direct.count(Verdict.VALID):
        return Change.WORSE
    if gain > 0 and not has_other_values:
        return Change.BETTER
    return Change.SAME if sorted(direct) == sorted(toolmend) and are_alike else Change.DIFFERENT
