"""What a turn asks for, what is known of the model, and the plan that joins the two."""

from dataclasses import dataclass, field

from proxy.core.events import Json
from proxy.prompt.constraint import Constraint
from proxy.prompt.messages import Ids
from proxy.request.chat import ChatRequest

RAW_CHAT, PARSED_CHAT = "raw chat", "parsed chat"
HARMONY_THINKING = ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>")


@dataclass(frozen=True)
class Profile:
    """What is known of one model on one engine, for one kind of request."""

    route: str = PARSED_CHAT
    written: bool = False
    opened: str | None = None
    """The reasoning opener in which the prompt ends."""
    thinking: tuple[str, str] | None = None
    """The model's reasoning block, whoever opens it, if it is known to have one."""
    ids: Ids = "any"
    constrains: bool = False
    """A call can be forced by a JSON Schema."""
    has_n: bool = True
    reasoning_field: str | None = "reasoning_content"


@dataclass(frozen=True)
class Ask:
    """One attempt at a request."""

    request: ChatRequest
    n: int = 1
    options: Json = field(default_factory=dict)
    """These replace the request's own."""
    more: tuple[Json, ...] = ()
    """Messages after the client's."""
    constraint: Constraint | None = None
    thought: str | None = None
    """Reasoning that is finished: the reply goes on after it."""
    answer_only: bool = False
    """Although there are tools, the reply must be an answer in the client's `response_format`."""


@dataclass(frozen=True)
class Plan:
    """An attempt, made ready for the model's template. `body` has no tools yet."""

    ask: Ask
    profile: Profile
    body: Json
    tools: list[Json]

    @property
    def prefill(self) -> str:
        return prefill(self.profile.opened, self.profile.thinking, self.ask.thought)


def prefill(opened: str | None, thinking: tuple[str, str] | None, thought: str | None) -> str:
    """What is added to a prompt so that the reply starts after finished reasoning."""
    if thought is None or thinking is None:
        return ""
    opener, closer = thinking
    if thinking == HARMONY_THINKING:
        return opener + thought + closer
    return f"{'' if opened else opener + chr(10)}{thought}\n{closer}\n\n"
