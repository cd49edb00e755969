"""Answering a call to a tool that does not exist as an agent would: with a tool result that says so.

The model's next reply counts like a first reply. Nothing here asks it to call.
"""

from dataclasses import replace

from proxy.core.events import Call, Json, Rejected
from proxy.core.mending.arguments import is_repeat
from proxy.core.mending.names import as_call_to
from proxy.core.tools.toolset import Tool, undecorated
from proxy.prompt.constraint import MAX_CALLS
from proxy.prompt.plan import Ask
from proxy.trace import Cause, Step
from proxy.turn.attempt import Attempt
from proxy.turn.ladder import Ladder

_LONGEST_NAME = 64


async def ask_with_results(first: Attempt, failed: list[Rejected], ladder: Ladder) -> Ask:
    """Returns the ask for the reply that follows an error for each of the failed calls."""
    reply = first.reply
    names = ", ".join(tool.name for tool in ladder.request.tools.callable)
    stand = " Your other calls stand, and their results come later." if reply.calls else ""
    calls: list[Json] = []
    results: list[Json] = []
    for call in failed[:MAX_CALLS]:
        name = undecorated(reply.findings.candidate_of(call).name or "")[:_LONGEST_NAME] or "unknown"
        written = await ladder.checker.run(as_call_to(reply, call, Tool(name, {})))
        call_id = f"failed{len(first.ask.tool_errors) + len(calls):03}"  # nine characters, as Mistral needs
        function = {"name": name, "arguments": written.arguments if written else "{}"}
        calls.append({"id": call_id, "type": "function", "function": function})
        error = f"Error: {call.detail}. The available tools are: {names}.{stand}"
        results.append({"role": "tool", "tool_call_id": call_id, "content": error})
    said = {"role": "assistant", "content": reply.content, "tool_calls": calls}
    if first.thought:
        said["reasoning"] = first.thought
    ask = Ask(ladder.request, cause=Cause.UNKNOWN_TOOL, step=Step.COMPLAIN, reason=f"It said: {failed[0].detail}.")
    return replace(ask, tool_errors=(*first.ask.tool_errors, said, *results))


async def with_calls_in_place(
    first: Attempt, failed: list[Rejected], later: list[Call], ladder: Ladder
) -> list[Call] | None:
    """Returns the first reply's calls with the later ones in the place of those that failed.

    It returns None if that could double a call or change the order. The model has seen no result of its other calls,
    so it may write one of them again in other words.
    """
    reply = first.reply
    failed_ids = set(map(id, failed))
    places = [at for at, outcome in enumerate(reply.outcomes) if id(outcome) in failed_ids]
    before = [call for call in reply.outcomes[: places[0]] if isinstance(call, Call)]
    after = [call for call in reply.outcomes[places[-1] :] if isinstance(call, Call)]
    new = [call for call in later if not is_repeat(call, reply.calls)]
    if not new:
        return reply.calls
    standing = {call.name for call in reply.calls}
    for call in (call for call in new if call.name in standing):
        tool = reply.rules.judge.tools.by_name.get(call.name, Tool(call.name, {}))
        renamed = [await ladder.checker.run(as_call_to(reply, one, tool)) for one in failed[:MAX_CALLS]]
        if not is_repeat(call, filter(None, renamed)):
            return None
    return [*before, *new, *after] if len(before) + len(after) == len(reply.calls) else None
