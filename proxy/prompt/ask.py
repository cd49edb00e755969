"""What a turn wants of one generation: what the model is shown, what the client may see of it, and when to stop."""

from enum import Enum, auto
from typing import NamedTuple

from proxy.core.dialects.table import Pair
from proxy.core.events import Json
from proxy.core.tools.toolset import Tool
from proxy.prompt.constraint import Constraint
from proxy.prompt.prefill import Opening
from proxy.request.chat import ChatRequest
from proxy.trace import Cause, Step


class Hold(Enum):
    """What of a reply waits until the turn has decided to use it. Calls always wait, unless they are live."""

    NOTHING = auto()
    CALL_MARKUP = auto()
    """The content, for as long as it could be nothing but a call."""
    WORDS = auto()
    EVERYTHING = auto()


class Until(Enum):
    """How much of a reply is wanted. The engine is stopped after that."""

    END = auto()
    WORDS = auto()
    """Calls are wanted, so the reply is of no use once it has become an answer in words."""
    ONE_CALL = auto()
    """As `WORDS`, and the first call is enough."""


class Ask(NamedTuple):
    """What one attempt asks of the model."""

    request: ChatRequest
    n: int = 1
    choice: int = 0
    """The index of its choice, or of the first of its `n` choices."""
    is_later: bool = False
    """The engine has generated for this turn before."""
    options: Json = {}  # noqa: RUF012 (it is never changed)
    """Fields that replace the request's own."""
    cause: Cause = Cause.REQUEST
    step: Step = Step.ASK
    reason: str = ""
    """What was wrong with the reply before. It is for the inspector, and the model hears only `added_messages`."""
    added_messages: tuple[Json, ...] = ()
    """Messages that follow the client's: earlier replies of this turn, and our answers to them."""
    reasoning: str | None = None
    """Reasoning that is finished: the reply goes on after it."""
    reasoning_block: Pair | None = None
    """The markers of that reasoning, if a reply has shown them and the profile does not know them."""
    opening: Opening | None = None
    """The start of the reply, which the model goes on from. Only a profile that `continues` can serve this."""
    expected: tuple[Tool, ...] = ()
    """The reply should be a call to one of these."""
    constraint: Constraint | None = None
    answer_only: bool = False
    """The reply must be an answer in the client's `response_format`, although there are tools."""
    hold: Hold = Hold.NOTHING
    until: Until = Until.END
    own_stop: str | None = None
    """A stop string among the `options` that is ours. The client is not told that it ended the reply."""
    may_end_thought: bool = False
    """The turn can let the model go on after its thought, so the engine may be stopped inside it."""
    thought_limit: int | None = None
    """What is left of the thinking budget."""
