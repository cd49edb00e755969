"""What happened in one turn. The turn fills it, and it is all that logs, metrics, recordings and the inspector see."""

from dataclasses import dataclass, field

from proxy.core.dialects.table import Dialect
from proxy.core.events import Call, Event, Json, Rejected, Span
from proxy.core.learning.call_start import CallStart
from proxy.errors import ProxyError

MAX_NOTES = 10


@dataclass
class Exchange:
    """One request to the engine. It has no headers, so that no key can be kept."""

    method: str
    path: str
    request: Json | None
    status: int | None = None
    response: list[bytes] = field(default_factory=list)
    failure: ProxyError | None = None
    answers: bool = False
    """It ended one of the turn's attempts, as opposed to a probe, a rendering or a refusal that was got round."""
    opened: str | None = None
    opened_unknown: bool = False
    echoed_prompt: str | None = None


@dataclass(frozen=True)
class Cost:
    """The tokens of one attempt."""

    prompt: int
    completion: int
    is_second_attempt: bool


@dataclass(frozen=True)
class RawReply:
    """One attempt's reply as the engine sent it, and what was read from it."""

    text: str
    spans: list[Span]
    parsed_reasoning: str
    parsed_calls: list[tuple[str, str]]
    content: str
    reasoning: str
    calls: list[Call]
    finish: str | None


@dataclass(frozen=True)
class Sent:
    """The response, byte for byte. It has no status if the client left before it began."""

    status: int | None
    body: bytes


@dataclass(frozen=True)
class Recipe:
    """What was known of the engine and the model, as far as a replay needs it."""

    route: str = ""
    tools_in_messages: bool = False
    reasoning_block: tuple[str, str] | None = None
    constrains: bool = False
    has_n: bool = True
    learnt: Dialect | None = None
    call_start: CallStart | None = None


@dataclass
class Trace:
    """Prompts and replies are kept only if `detailed`."""

    id: str
    api: str
    detailed: bool = False
    body: Json | None = None
    messages: list[Json] = field(default_factory=list)
    tools: list[Json] = field(default_factory=list)
    """These two are in chat's form, whatever the API."""
    sent: Sent | None = None
    size: int = 0
    """Bytes of the request's body."""
    live: bool = False
    model: str | None = None
    known_model: str = ""
    """A name from the settings or from the engine's list, and so never a client's word."""
    engine: str = ""
    recipe: Recipe = field(default_factory=Recipe)
    exchanges: list[Exchange] = field(default_factory=list)
    replies: list[RawReply] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    rejections: list[Rejected] = field(default_factory=list)
    reasks: list[bool] = field(default_factory=list)
    """For each second attempt, whether it replaced the first."""
    remedies: list[str] = field(default_factory=list)
    """What was changed in the request after a refusal."""
    fallbacks: list[str] = field(default_factory=list)
    """What was not known of the engine, and what was done without it."""
    warnings: list[str] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)
    """What was left out of the request. It recurs on every later turn, so it is a warning in the log but no trouble."""
    notices: list[str] = field(default_factory=list)
    """What was left out of that which a client declares on every turn. Each is logged once."""
    finish: str | None = None
    usage: Json | None = None
    """As the client is told it: the first attempt's prompt, and the output of all."""
    costs: list[Cost] = field(default_factory=list)
    """What each attempt really took."""
    extras: Json = field(default_factory=dict)
    """Fields that the engine added to its response."""
    error: ProxyError | None = None
    client_left: bool = False
    first_token: float | None = None
    seconds: float = 0.0

    @property
    def outcome(self) -> str:
        return self.error.label if self.error else "client_left" if self.client_left else self.finish or "ok"

    def omit(self, omissions: list[str]) -> None:
        self.omissions = list(dict.fromkeys([*self.omissions, *omissions]))[:MAX_NOTES]

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)
