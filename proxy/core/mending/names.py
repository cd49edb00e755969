"""Calls to a name that no tool has: a misspelling, the client's answer format, or a tool that the model invented.

    do_get_weather(city="Oslo")    Person(name="Ada")    order_pizza(size="large")

Nothing here renames a call. It says which tool the model may have meant, and the model must write that name itself.
"""

from dataclasses import replace

from proxy.core.events import Call, FaultKind, Rejected
from proxy.core.reply import Reply
from proxy.core.scan.cursor import Reading
from proxy.core.tools.spelling import tools_spelt_like
from proxy.core.tools.toolset import Tool, Toolset
from proxy.core.values.tree import Object, Repairs

JOINS_THE_NAME = " =\"'.:"
"""A tokenizer may have these in one token with the name's start, so they are left to the model."""


def meant_tool(reply: Reply, call: Rejected) -> Tool | None:
    """Returns the only tool whose name differs from an unknown one by a slip, and not by meaning."""
    candidate = reply.findings.candidate_of(call)
    keys = {key for key, _ in candidate.arguments.pairs} if isinstance(candidate.arguments, Object) else set()
    alike = tools_spelt_like(candidate.name or "", keys, reply.rules.judge.tools)
    return alike[0] if call.reason is FaultKind.UNKNOWN_TOOL and len(alike) == 1 else None


def as_call_to(reply: Reply, call: Rejected, tool: Tool) -> Reading[Call | None]:
    """Returns the call that failed markup would be if it had this tool's name."""
    candidate = reply.findings.candidate_of(call)
    if candidate.ended_early:
        return None
    repairs = Repairs()
    repairs.update(candidate.repairs)
    judge = replace(reply.rules.judge, tools=Toolset([tool]))
    outcome = yield from judge.verdict(replace(candidate, name=tool.name, repairs=repairs), call.raw)
    return outcome if isinstance(outcome, Call) else None
