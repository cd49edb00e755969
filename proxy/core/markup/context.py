"""What all readers of call markup share."""

from collections.abc import Callable
from dataclasses import dataclass

from proxy.core.dialects.vocabulary import Vocabulary
from proxy.core.scan.cursor import Cursor
from proxy.core.tools.toolset import Toolset
from proxy.core.values.tree import Candidate


class NoCallError(Exception):
    """The signal that what looked like the start of a call is ordinary text."""


@dataclass(frozen=True)
class Context:
    """What every reader of one reply shares. `begin` hears of a call whose name is known as its arguments start."""

    cursor: Cursor
    vocabulary: Vocabulary
    tools: Toolset
    begin: Callable[[Candidate], None]
