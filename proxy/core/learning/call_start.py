"""The text with which a model begins a call, so that we can write it into a prompt. It knows no engine."""

from dataclasses import dataclass

from proxy.core.dialects.table import Pair
from proxy.core.learning.renderings import NAME, VALUES
from proxy.core.learning.rows import envelope, json_arguments
from proxy.core.learning.turns import Turns

_JOINS_THE_NAME = " =\"'.:"
"""A tokenizer may have these in one token with the name's start, so they are left to the model."""


@dataclass(frozen=True)
class CallStart:
    """How one model begins a call. Recordings store these fields under these names."""

    opener: str
    before_name: str | None
    """None if the name comes after the arguments."""
    around_arguments: Pair | None
    """If the arguments are JSON: what stands between the name and them, and what closes the call."""
    around_user: Pair | None
    """What stands between a reply and the user's next words, and after those. None if the tools stand there too."""


def call_start(turns: Turns) -> CallStart | None:
    call = turns.call
    if not call:
        return None
    before_name = call.partition(NAME)[0]
    after_name = len(before_name) + len(NAME)
    name_is_first = VALUES[0] not in before_name
    in_envelope = envelope(call)
    # After a wrapper the model is left to choose between one envelope and a list of them.
    wrapper = call[: in_envelope[0]].rstrip() if in_envelope else ""
    span = json_arguments(call) if name_is_first else None
    around_user = (turns.to_user, turns.to_model)
    return CallStart(
        opener=wrapper or (before_name.rstrip(_JOINS_THE_NAME) if name_is_first else "{"),
        before_name=before_name if name_is_first else None,
        around_arguments=(call[after_name : span[0]], call[span[1] :]) if span else None,
        around_user=around_user if all(around_user) and NAME not in "".join(around_user) else None,
    )
