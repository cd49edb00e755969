"""Calls to a name that no tool has: a misspelling, the client's answer format, or a tool that the model invented.

    do_get_weather(city="Oslo")    Person(name="Ada")    order_pizza(size="large")

Nothing here renames a call. It says which tool the model may have meant, and the model must write that name itself.
"""

from dataclasses import replace

from proxy.core.events import Call, Reason, Rejected
from proxy.core.mending.arguments import loads
from proxy.core.mending.faults import Cut, Fault, text_around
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
    return alike[0] if call.reason is Reason.UNKNOWN_TOOL and len(alike) == 1 else None


def misspelt_fault(reply: Reply, call: Rejected) -> Reading[Fault | None]:
    """Returns the fault of a call whose name is misspelt. The model can go on from before that name."""
    tool = meant_tool(reply, call)
    meant = tool and (yield from as_call_to(reply, call, tool))
    candidate = reply.findings.candidate_of(call)
    text = text_around(reply, call) or ""
    at = text.find(candidate.name or "", candidate.start)
    if not tool or not meant or at <= 0:
        return None
    cut = Cut(len(text[:at].rstrip(JOINS_THE_NAME)))
    return Fault(call, tool, loads(meant.arguments), (), cut, f"Your call could not be used: {call.detail}.")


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
