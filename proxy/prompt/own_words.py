"""What we add to a rendered prompt, in the model's own words. It does not know how an engine is given that.

…<|im_start|>assistant⏎ ¦ a failed reply<|im_end|>…a complaint… ¦ <think>…</think> ¦ <tool_call>{"name": "look
"""

from dataclasses import dataclass

from proxy.core.dialects.harmony import HARMONY_REASONING
from proxy.core.dialects.table import Pair
from proxy.core.events import Json
from proxy.core.learning.call_start import CallStart
from proxy.core.learning.turns import Gaps
from proxy.core.tools.toolset import Tool


@dataclass(frozen=True)
class Opening:
    """The start of a reply, which we write and the model goes on from."""

    text: str
    opened: str | None = None
    """The opener of the reasoning block in which `text` starts, if it starts in one."""


@dataclass(frozen=True)
class Complaint:
    """A failed reply, and what we say to the model about it."""

    raw: str
    """The reply as the model wrote it, for a prompt that can be continued."""
    reasoning: str | None
    """Reasoning that stood before `raw`, if it is not part of it."""
    said: str
    """The reply as the content of a message, for any other prompt."""
    reason: str

    @property
    def messages(self) -> tuple[Json, Json]:
        return {"role": "assistant", "content": self.said or "…"}, {"role": "user", "content": self.reason}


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


def complaints_text(
    opened: str | None, block: Pair | None, gaps: Gaps, complaints: tuple[Complaint, ...], around_user: Pair
) -> str:
    """Returns the complaints as turns of the prompt. It ends as the prompt did, so `opened` holds after it too."""
    to_user, to_model = around_user
    return "".join(
        reasoning_text(opened, block, gaps, one.reasoning) + one.raw + to_user + one.reason + to_model
        for one in complaints
    )
