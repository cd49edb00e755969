"""What we add to a rendered prompt, in the model's own words. It does not know how an engine is given that.

…<|im_start|>assistant⏎ ¦ a failed reply<|im_end|>…a complaint… ¦ <think>…</think> ¦ <tool_call>{"name": "look
"""

from dataclasses import dataclass

from proxy.core.dialects.harmony import HARMONY_REASONING
from proxy.core.dialects.table import Pair
from proxy.core.learning.call_start import CallStart
from proxy.prompt.constraint import Constraint


@dataclass(frozen=True)
class Opening:
    """The start of a call, which we write and the model goes on from."""

    text: str
    closing: str | None = None
    """Set if the model writes the arguments alone, held to their schema: the rest of the call."""


@dataclass(frozen=True)
class Retort:
    """A failed reply as the model wrote it, and what we say to it."""

    raw: str
    reasoning: str | None
    """Reasoning that stood before `raw`, if it is not part of it."""
    reason: str


def opening(start: CallStart, constraint: Constraint) -> Opening:
    if len(constraint.tools) > 1 or start.before_name is None:
        return Opening(start.opener)
    named = start.before_name + constraint.tools[0].name
    # A schema ends the reply with its value, so it would forbid a second call.
    if constraint.is_one_known_call and start.around_arguments:
        before_arguments, closing = start.around_arguments
        return Opening(named + before_arguments, closing)
    return Opening(named)


def reasoning_text(opened: str | None, block: Pair | None, reasoning: str | None, *, before_call: bool = False) -> str:
    """What is added to a prompt so that the reply starts after finished reasoning."""
    if reasoning is None or block is None:
        return ""
    opener, closer = block
    if block == HARMONY_REASONING:  # a call brings its own channel
        return opener + reasoning + (closer.partition("<|channel|>")[0] if before_call else closer)
    if closer[-1].isalnum():  # it ends inside the next message's header
        return ("" if opened else opener) + reasoning + closer
    start = "" if opened else opener + "\n"
    return f"{start}{reasoning}\n{closer}\n\n"


def retorts_text(opened: str | None, block: Pair | None, retorts: tuple[Retort, ...], around_user: Pair) -> str:
    """It ends as the prompt did, so `opened` holds after it too."""
    to_user, to_model = around_user
    return "".join(
        reasoning_text(opened, block, retort.reasoning) + retort.raw + to_user + retort.reason + to_model
        for retort in retorts
    )
