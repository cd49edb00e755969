"""The one place that decides how a reply falls short. The proxy acts on this list, and the library reports it."""

from dataclasses import dataclass
from typing import Literal

from proxy.core.events import Call, Outcome, Reason, Rejected
from proxy.core.mending.doubts import doubts
from proxy.core.mending.stalls import end_of_announcement, is_silent
from proxy.core.reply import Reply

ShortfallKind = Literal["schema", "unreadable", "unknown_tool", "in_doubt", "stall"]
BrokenDemand = Literal["forbidden_call", "no_call", "format"]
"""These go against the request's `tool_choice` or `response_format`, so only the proxy knows of them."""


@dataclass(frozen=True)
class Shortfall:
    """One way in which a reply falls short. `outcome` is the call that is at fault, if one is."""

    kind: ShortfallKind | BrokenDemand
    reason: str
    outcome: Outcome | None = None


def shortfalls(reply: Reply) -> list[Shortfall]:
    """Returns how a reply that has ended falls short, with its calls first and in their order."""
    failed = set(map(id, failed_calls(reply)))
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
    """Returns the failed markup in which the model has ended its turn.

    With prose after it, such markup is an example. A call that is named after the client's format is the answer.
    """
    if reply.cut or (reply.rules.first_only and reply.calls):
        return []
    findings = reply.findings
    failed = (one for one in findings.trailing_outcomes if isinstance(one, Rejected) and one.is_failed_call)
    return [call for call in failed if not reply.rules.judge.is_answer(findings.candidate_of(call))]


def broken_strict_calls(reply: Reply) -> list[Call]:
    tools = reply.rules.judge.tools.by_name
    return [call for call in reply.calls if call.problem and call.name in tools and tools[call.name].strict]
