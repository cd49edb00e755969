"""The one place that decides how a reply falls short. The proxy acts on this list, and the library reports it."""

from dataclasses import dataclass
from typing import Literal

from proxy.core.events import Call, Outcome, Reason, Rejected
from proxy.core.mending.doubts import doubts
from proxy.core.mending.names import meant_tool
from proxy.core.mending.stalls import end_of_announcement, is_silent
from proxy.core.reply import Reply

ShortfallKind = Literal["schema", "unreadable", "unknown_tool", "in_doubt", "stall"]

_MOST_COMPARED = 32
"""Each unknown name is compared with every tool."""


@dataclass(frozen=True)
class Shortfall:
    """One way in which a reply falls short. Only a stall has no `outcome`."""

    kind: ShortfallKind
    reason: str
    outcome: Outcome | None = None


def shortfalls(reply: Reply) -> list[Shortfall]:
    """Returns how a reply that has ended falls short, with its calls first and in their order."""
    failed = set(map(id, _calls_to_answer(reply)))
    found = []
    for outcome in reply.outcomes:
        if isinstance(outcome, Call) and outcome.problem:
            found.append(Shortfall("schema", outcome.problem, outcome))
        elif isinstance(outcome, Rejected) and id(outcome) in failed:
            kind: ShortfallKind = "unreadable" if outcome.reason is Reason.UNREADABLE else "unknown_tool"
            found.append(Shortfall(kind, outcome.detail, outcome))
    found += [Shortfall("in_doubt", doubt.detail, doubt) for doubt in doubts(reply)]
    if end_of_announcement(reply) is not None:
        found.append(Shortfall("stall", "the reply ends where a call seems to be due"))
    elif is_silent(reply):
        found.append(Shortfall("stall", "the reply has neither an answer nor a call"))
    return found


def failed_calls(reply: Reply) -> list[Rejected]:
    """Returns the failed markup in which the model has ended its turn. With prose after it, it is an example."""
    if reply.cut or (reply.rules.first_only and reply.calls):
        return []
    trailing = reply.findings.trailing_outcomes
    return [outcome for outcome in trailing if isinstance(outcome, Rejected) and outcome.is_failed_call]


def _calls_to_answer(reply: Reply) -> list[Rejected]:
    """Returns the failed calls, apart from the client's answer format and invented tools that a sound call follows."""
    failed = [
        call for call in failed_calls(reply) if not reply.rules.judge.is_answer(reply.findings.candidate_of(call))
    ]
    if failed and failed[-1] is reply.outcomes[-1]:
        return failed
    misspelt = {id(call) for call in failed[:_MOST_COMPARED] if meant_tool(reply, call)}
    return [call for call in failed if call.reason is Reason.UNREADABLE or id(call) in misspelt]
