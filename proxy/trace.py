"""What happened in one turn. It is all that logs, metrics, spans, recordings and the inspector see.

The turn writes to it, and decides nothing by it.
"""

from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import NamedTuple, Protocol

from proxy.core.events import Call, Event, FaultKind, Json, Rejected
from proxy.core.mending.faults import Fault
from proxy.core.reply import Reply
from proxy.core.rules import Live
from proxy.errors import ProxyError, RefusalError
from proxy.profile import NO_THOUGHT, Profile, PromptEnd

_MAX_NOTES_OF_A_KIND = 20
SCHEMA_ADDED = "A JSON Schema for the reply"
"""The heading of that addition to a request."""


class NoteKind(Enum):
    WARNING = auto()
    """Something has failed."""
    OMISSION = auto()
    """Something is missing on every turn of this conversation, so it is a warning in the log but no trouble."""
    TURNS_LEFT_OUT = auto()
    PARTS_LEFT_OUT = auto()
    """Turns and parts that were left out are omissions of which the client is told too."""
    NOTICE = auto()
    """Something that a client sends on every turn has no effect. Each is logged once."""
    FALLBACK = auto()
    """Something was not known or did not fit, and the turn went another way."""
    REMEDY = auto()
    """A refused request was changed. The text is the name of the change."""


class Note(NamedTuple):
    """Something that toolmend did or left undone in a turn. The text holds no words of a prompt or a reply."""

    kind: NoteKind
    text: str


class Cause(StrEnum):
    """Why an attempt was made. The values reach logs."""

    REQUEST = "request"
    FORCED_CALL = "forced_call"
    FAULTY_CALL = "faulty_call"
    UNKNOWN_TOOL = "unknown_tool"
    STALL = "stall"
    FORBIDDEN_CALL = "forbidden_call"
    FORMAT = "format"
    BUDGET = "budget"
    TOKEN_LIMIT = "token_limit"
    LOOP = "loop"
    ONLY_THOUGHT = "only_thought"
    """BUDGET, TOKEN_LIMIT, LOOP and ONLY_THOUGHT are the triggers for ending a thought."""


class Step(StrEnum):
    """How an attempt asks. The values reach logs and recordings."""

    ASK = "ask"
    """As the client did."""
    THINK = "think"
    """Up to the end of the reasoning."""
    BEGIN = "begin"
    """From the start of a call, which we write."""
    CONTINUE = "continue"
    """From the last sound point of the model's own reply."""
    COMPLAIN = "complain"
    """In a new turn, with the reason."""
    CONSTRAIN = "constrain"
    """Under a JSON Schema."""


class Mode(StrEnum):
    MEND = "mend"
    OBSERVE = "observe"


class Verdict(StrEnum):
    """What one reply was worth. The values reach logs, metrics and `compare --json`."""

    RIGHT = "right"
    VALID = "valid"
    """Usable calls, where the right answer is not known."""
    NO_CALL = "no_call"
    """An answer in words, where the right answer is not known."""
    WRONG = "wrong"
    FALSE_CALL = "false_call"
    INVALID = "invalid"
    IN_CONTENT = "in_content"
    MISSED = "missed"
    ERROR = "error"

    @property
    def is_good(self) -> bool:
        return self in (Verdict.RIGHT, Verdict.VALID, Verdict.NO_CALL)


class Would(StrEnum):
    """What toolmend would have done with a reply that it only observed. The values reach logs and metrics."""

    PASS = "pass"
    MEND = "mend"
    ASK_AGAIN = "ask_again"
    UNKNOWN = "unknown"
    """The engine failed, so there is no text to read."""


@dataclass
class Answer:
    """One reply as a client has it. A call's `problem` says why the client could not use it."""

    content: str = ""
    reasoning: str = ""
    calls: list[Call] = field(default_factory=list)
    finish: str | None = None
    has_call_in_content: bool = False


@dataclass
class Observation:
    """What was found in one choice of a response that passed unchanged."""

    verdict: Verdict
    would: Would
    answer: Answer = field(default_factory=Answer)
    tools: dict[str, Verdict] = field(default_factory=dict)
    """Each tool that the model tried to call, also in the content, with the verdict on its own calls."""

    @property
    def is_trouble(self) -> bool:
        return not self.verdict.is_good or self.would is not Would.PASS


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
    """True if the exchange ended an attempt, and False for a probe, a rendering or a remedied refusal."""
    prompt_end: PromptEnd = NO_THOUGHT
    echoed_prompt: str | None = None
    token_limit: int | None = None
    step: Step | None = None
    profile: Profile | None = None
    """The step and the profile of the attempt that sent this request."""
    additions: list[tuple[str, object]] = field(default_factory=list)
    """What toolmend added to the client's request, each under a heading for people."""


@dataclass
class AttemptDetails:
    """The parts of an attempt's record that hold words of the prompt or the reply."""

    reason: str
    """What was wrong with the reply before it."""
    exchange: Exchange | None = None
    """The one that answered or ended it."""
    reply: Reply | None = None


@dataclass
class AttemptRecord:
    """One generation for one choice: why and how it was asked for, what it took, and what of it the client got."""

    cause: Cause
    step: Step
    choice: int = 0
    profile: Profile | None = None
    """None until the engine has accepted the request."""
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    finish: str | None = None
    error: ProxyError | None = None
    is_streamed: bool = True
    first_chunk: float | None = None
    """The seconds from the request to the engine's first event."""
    ended: int | None = None
    """When its generation ended, in nanoseconds since the epoch."""
    thought_ended_by: Cause | None = None
    """Why we closed this reply's thought for the model."""
    used: list[str] = field(default_factory=list)
    """For example `reasoning`, `content` or `2 calls`."""
    calls: list[Call] = field(default_factory=list)
    """The reply's calls that the client got."""
    refused_because: str = ""
    """Why its reply did not take the place of the one before."""
    details: AttemptDetails | None = None
    """Kept only in a detailed trace."""

    @property
    def is_second(self) -> bool:
        """Returns whether it was made because an earlier reply fell short, and not because the client asked for it."""
        return self.cause not in (Cause.REQUEST, Cause.FORCED_CALL, Cause.BUDGET) or self.step is Step.COMPLAIN

    def use(self, part: str) -> None:
        if part not in self.used:
            self.used.append(part)


class Spans(Protocol):
    """A turn's place in a distributed trace."""

    trace_id: str
    headers: dict[bytes, bytes]
    """The headers that make the engine's own spans children of the current span."""

    def begin_generation(self, attempts: list[AttemptRecord]) -> None:
        """Makes a new span the current one. It is for one request to the engine, which may serve several choices."""

    def end(self, trace: "Trace") -> None: ...


@dataclass
class Trace:
    """The record of one turn. It keeps prompts and replies only if it is `detailed`."""

    id: str = ""
    api: str = ""
    detailed: bool = False
    mode: Mode = Mode.MEND
    body: Json | None = None
    messages: list[Json] = field(default_factory=list)
    tools: list[Json] = field(default_factory=list)
    """The messages and the tools are in the form of Chat Completions, whatever the API."""
    options: Json = field(default_factory=dict)
    """The request's `tool_choice`, token limit and the like, in chat's form."""
    sent: list[bytes] | None = None
    """The response's body so far, byte for byte. It is kept only for the inspector."""
    status: int | None = None
    """The response's HTTP status. There is none if the client left before the response began."""
    spans: Spans | None = None
    size: int = 0
    """Bytes of the request's body."""
    live: Live = Live.NONE
    model: str | None = None
    response_id: str = ""
    known_model: str = ""
    """A name from the settings or from the engine's list, and so never a client's word."""
    engine: str = ""
    profile: Profile = field(default_factory=Profile)
    """What was known before the first attempt."""
    exchanges: list[Exchange] = field(default_factory=list)
    attempts: list[AttemptRecord] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    rejections: list[Rejected] = field(default_factory=list)
    """All markup that gave no call, in any attempt."""
    faults: list[Fault] = field(default_factory=list)
    """What is still wrong with the replies that the client got."""
    observations: list[Observation] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    grown_context: int | None = None
    finish: str | None = None
    usage: Json | None = None
    """As the client is told it: the first attempt's prompt, and the output of all."""
    error: ProxyError | None = None
    engine_url: str = ""
    client_left: bool = False
    first_token: float | None = None
    seconds: float = 0.0

    @property
    def outcome(self) -> str:
        if isinstance(self.error, RefusalError) and self.error.status >= 500:
            return "engine_failed"
        return self.error.label if self.error else "client_left" if self.client_left else self.finish or "ok"

    @property
    def route(self) -> str:
        """Returns the route of the last attempt that the engine accepted. It is empty if it accepted none."""
        return next((attempt.profile.route for attempt in reversed(self.attempts) if attempt.profile), "")

    @property
    def second_attempts(self) -> list[AttemptRecord]:
        return [attempt for attempt in self.attempts if attempt.is_second]

    @property
    def ended_thoughts(self) -> list[Cause]:
        return [attempt.thought_ended_by for attempt in self.attempts if attempt.thought_ended_by]

    @property
    def asks_for_json(self) -> bool:
        return (self.options.get("response_format") or {}).get("type") in ("json_object", "json_schema")

    @property
    def has_reply(self) -> bool:
        return any(attempt.profile for attempt in self.attempts)

    @property
    def last_answer(self) -> Exchange | None:
        """Returns the latest exchange that has answered or ended an attempt."""
        return next((exchange for exchange in reversed(self.exchanges) if exchange.answers), None)

    @property
    def prompt_tokens(self) -> int:
        """Returns what all attempts really took, as opposed to `usage`."""
        return sum(attempt.prompt_tokens for attempt in self.attempts)

    @property
    def completion_tokens(self) -> int:
        return sum(attempt.completion_tokens for attempt in self.attempts)

    def note_that_nothing_arrived(self) -> None:
        """Takes back what was made ready for a client that got only an error, or had left before its response."""
        self.calls = []
        for attempt in self.attempts:
            attempt.used = []
            attempt.calls = []

    def note(self, kind: NoteKind, *texts: str) -> None:
        for text in texts:
            if text not in (noted := self.noted(kind)) and len(noted) < _MAX_NOTES_OF_A_KIND:
                self.notes.append(Note(kind, text))

    def warn(self, text: str) -> None:
        self.note(NoteKind.WARNING, text)

    def fall_back(self, text: str) -> None:
        self.note(NoteKind.FALLBACK, text)

    def noted(self, *kinds: NoteKind) -> list[str]:
        return [note.text for note in self.notes if note.kind in kinds]

    def count(self, kind: FaultKind) -> int:
        return sum(fault.kind is kind for fault in self.faults)

    @property
    def warnings(self) -> list[str]:
        """Returns a sentence for each thing that has failed, in toolmend or in a reply."""
        of_faults = filter(None, (fault.warning for fault in self.faults))
        return list(dict.fromkeys([*self.noted(NoteKind.WARNING), *of_faults]))

    @property
    def omissions(self) -> list[str]:
        return self.noted(NoteKind.OMISSION, NoteKind.TURNS_LEFT_OUT, NoteKind.PARTS_LEFT_OUT)
