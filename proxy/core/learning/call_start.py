"""The text with which a model begins a call, so that we can write it into a prompt. It knows no engine."""

import re
from dataclasses import dataclass

from proxy.core.learning.dialects import envelope
from proxy.core.learning.renderings import NAME, VALUES
from proxy.core.learning.turns import TurnMarkup
from proxy.core.mending.names import JOINS_THE_NAME

_NO_MARKER = re.compile(r"""[\s\[{]*(?:"\w+)?""")


@dataclass(frozen=True)
class CallStart:
    opener: str
    before_name: str | None
    """None if the name comes after the arguments."""

    @property
    def is_unmarked(self) -> bool:
        """Returns whether a call begins with nothing but JSON or a list, as Llama 3's does."""
        return bool(_NO_MARKER.fullmatch(self.opener))


def call_start(turns: TurnMarkup) -> CallStart | None:
    call = turns.call
    if not call:
        return None
    before_name = call.partition(NAME)[0]
    name_is_first = VALUES[0] not in before_name
    in_envelope = envelope(call)
    # After a wrapper the model is left to choose between one envelope and a list of them.
    wrapper = call[: in_envelope[0]].rstrip() if in_envelope else ""
    return CallStart(
        opener=wrapper or (before_name.rstrip(JOINS_THE_NAME) if name_is_first else "{"),
        before_name=before_name if name_is_first else None,
    )
