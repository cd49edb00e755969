"""What a request changes about how its reply is read. It holds nothing of the reply itself."""

from dataclasses import dataclass
from enum import IntEnum

from proxy.core.dialects.vocabulary import Vocabulary
from proxy.core.judge import Judge
from proxy.core.tools.schema import Schema


class Live(IntEnum):
    """Which calls go out while they are written."""

    NONE = 0
    ALL = 1
    LONG = 2
    """Only a reply's first call, once it is long, and where little can still go wrong with it."""


@dataclass(frozen=True)
class Rules:
    """The terms on which one attempt is read."""

    vocabulary: Vocabulary
    judge: Judge
    answer_schema: Schema | None = None
    """The client's `response_format`."""
    constrained: bool = False
    """JSON at the start is no reasoning, whatever the prompt opened."""
    expects_call: bool = False
    """JSON at the start is a call, and needs no marker."""
    may_start_in_reasoning: bool = False
    """True if it is not known whether the prompt has opened a reasoning block."""
    closed_early: str = ""
    """The closer of a thought that we have ended for the model. It may think on, and write that closer again."""
    only_dialects: bool = False
    """A call counts only in a dialect of the vocabulary, and not by its tool's name and parameters."""
    calls_are_unmarked: bool = False
    """The model's template writes calls with no marker, as Llama 3's does."""
    turn_header: str = ""
    """The marker with which the model's template begins the user's turn, if it has one."""
    turn_end: str = ""
    """The token with which that template ends the model's turn. An engine stops at it only if it is not spelt out."""
    first_only: bool = False
    live: Live = Live.NONE
