"""The settings that change what a reply becomes. A recording keeps them, so that it replays the same."""

from collections.abc import Callable
from dataclasses import dataclass

from proxy.core.dialects.table import Dialect
from proxy.core.dialects.vocabulary import Vocabulary, vocabulary

_OWN_PROMPTS = frozenset({"hermes", "llama3-json"})


@dataclass(frozen=True)
class Policy:
    """The settings of one model that a turn obeys."""

    dialects: frozenset[str] = frozenset()
    extra_dialects: tuple[Dialect, ...] = ()
    unknown_tools_are_calls: bool = False
    reask: int = 1
    cut_off_is_error: bool = False
    max_held: int = 16 << 20
    reasoning_budget: int | None = None

    def vocabulary(self, *, prompted: bool = False) -> Vocabulary:
        """Returns the markers to look for.

        If we `prompted` the form of the call ourselves, that form is read whichever dialects were chosen.
        """
        only = self.dialects | _OWN_PROMPTS if self.dialects and prompted else self.dialects
        return vocabulary(only, self.extra_dialects)


PolicyFor = Callable[[str | None], Policy]
"""From the name that a client gave its model."""
