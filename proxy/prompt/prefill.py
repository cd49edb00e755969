"""The start of a reply, which we add to a rendered prompt. It does not know how an engine is given that.

…<|im_start|>assistant⏎ ¦ <think>…</think> ¦ <tool_call>{"name": "look
"""

from dataclasses import dataclass

from proxy.core.dialects.harmony import HARMONY_REASONING
from proxy.core.dialects.table import Pair
from proxy.core.learning.call_start import CallStart
from proxy.core.learning.turns import Gaps
from proxy.core.tools.toolset import Tool


@dataclass(frozen=True)
class Opening:
    """The start of a reply, which we write and the model goes on from."""

    text: str
    opened: str | None = None
    """The opener of the reasoning block in which `text` starts, if it starts in one."""


def call_opening(start: CallStart, tools: tuple[Tool, ...]) -> Opening:
    """Returns the start of a call to one of these tools. It ends where one of the model's tokens would."""
    if len(tools) > 1 or start.before_name is None:
        return Opening(start.opener)
    return Opening(start.before_name + tools[0].name)


def reasoning_text(
    opened: str | None, block: Pair | None, gaps: Gaps, reasoning: str | None, *, may_call: bool = False
) -> str:
    """Returns what is added to a prompt so that the reply starts after finished reasoning."""
    if reasoning is None or block is None:
        return ""
    opener, closer = block
    if block == HARMONY_REASONING:  # a call brings its own channel
        return opener + reasoning + (closer.partition("<|channel|>")[0] if may_call else closer)
    if closer[-1].isalnum():  # it ends inside the next message's header
        return ("" if opened else opener) + reasoning + closer
    start = "" if opened else opener + gaps.after_opener
    return start + reasoning + gaps.before_closer + closer + gaps.after_closer
