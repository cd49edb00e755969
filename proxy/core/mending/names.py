"""Calls to a name that no tool has: a misspelling, the client's answer format, or a tool that the model invented.

    do_get_weather(city="Oslo")    Person(name="Ada")    order_pizza(size="large")

Nothing here renames a call by itself. It says which tools the model may have meant, and the model must pick one.
"""

from dataclasses import dataclass, replace

from proxy.core.events import Call, Reason, Rejected, Repair
from proxy.core.mending.arguments import loads
from proxy.core.mending.faults import Cut, text_around
from proxy.core.reply import Reply
from proxy.core.scan.cursor import Reading
from proxy.core.tools.spelling import tools_spelt_like
from proxy.core.tools.toolset import Tool, Toolset
from proxy.core.values.tree import Repairs

JOINS_THE_NAME = " =\"'.:"
"""A tokenizer may have these in one token with the name's start, so they are left to the model."""
_MAX_TOOLS = 16


@dataclass(frozen=True)
class Misnamed:
    """A call to an undeclared name, whose arguments fit some declared tools."""

    call: Rejected
    meant: dict[str, Call]
    """What the call would be under the name of each of those tools."""
    spelt_alike: str | None
    """The only one of them whose name differs by a slip, and not by meaning."""
    cut: Cut | None
    """The place before the name."""


def misnamed(reply: Reply, call: Rejected) -> Reading[Misnamed | None]:
    """Returns the tools that a call's arguments show, or None if the model has invented the tool."""
    name = reply.found.candidate_of(call).name or ""
    unchecked = yield from as_call_to(reply, call, Tool(name, {}))
    if call.reason is not Reason.UNKNOWN_TOOL or unchecked is None:
        return None
    keys = loads(unchecked.arguments).keys()
    declared = reply.rules.judge.tools
    tools = [tool for tool in declared.callable if keys <= tool.schema.keys]
    alike = tools_spelt_like(name, keys, declared)
    meant = {}
    # No arguments at all show no tool.
    for tool in (alike or (tools if keys else []))[:_MAX_TOOLS]:
        renamed = yield from as_call_to(reply, call, tool)
        if renamed and (alike or not renamed.problem):
            meant[tool.name] = replace(renamed, repairs=tuple(sorted({*renamed.repairs, Repair.NAME})))
    if not meant:
        return None
    text = text_around(reply, call) or ""
    at = text.find(name, reply.found.candidate_of(call).start)
    cut = Cut(len(text[:at].rstrip(JOINS_THE_NAME))) if at > 0 else None
    return Misnamed(call, meant, next(iter(meant)) if len(alike) == 1 else None, cut)


def as_call_to(reply: Reply, call: Rejected, tool: Tool) -> Reading[Call | None]:
    """Returns the call that failed markup would be if it had this tool's name."""
    candidate = reply.found.candidate_of(call)
    if candidate.ended_early:
        return None
    repairs = Repairs()
    repairs.update(candidate.repairs)
    judge = replace(reply.rules.judge, tools=Toolset([tool]))
    outcome = yield from judge.verdict(replace(candidate, name=tool.name, repairs=repairs), call.raw)
    return outcome if isinstance(outcome, Call) else None
