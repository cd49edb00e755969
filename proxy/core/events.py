"""What a turn produces, in the order in which a front delivers it. Nothing here knows an API or a dialect."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any

Json = dict[str, Any]
HANDOFFS = ("kv_transfer_params", "ec_transfer_params")
"""The fields by which vLLM's prefill engine hands one prompt to its decode engine. Each holds for one generation."""
PHASES = ("load", "prompt_eval", "eval")
"""The parts of a generation's time: loading the model, reading the prompt, and writing."""


# These two are made for every token, and a frozen one takes three times as long to make.
@dataclass(slots=True)
class Text:
    text: str


@dataclass(slots=True)
class Reasoning:
    text: str


@dataclass(frozen=True, slots=True)
class Started:
    """The start of a live call. Fragments follow, and then its Call."""

    name: str


@dataclass(frozen=True, slots=True)
class Fragment:
    """A piece of the arguments of the live call that has started."""

    text: str


class Repair(StrEnum):
    """A kind of mistake that was put right in reading a call. The values reach logs, metrics and the library."""

    BARE_VALUE = auto()
    CHOICE = auto()
    COMMENT = auto()
    ENCODED_TWICE = auto()
    ESCAPED_UNDERSCORE = auto()
    EXTRA_CLOSER = auto()
    INNER_QUOTES = auto()
    INVALID_ESCAPE = auto()
    INVENTED_WRAPPER = auto()
    KEY = auto()
    MISSING_CLOSER = auto()
    MISSING_OPENER = auto()
    NAME = auto()
    NESTED_ARGUMENTS = auto()
    OPTIONAL_NULL = auto()
    PYTHON_LITERAL = auto()
    RAW_NEWLINE = auto()
    SENT_TWICE = auto()
    TRAILING_COMMA = auto()
    TYPE = auto()
    UNQUOTED_KEY = auto()


@dataclass(frozen=True, slots=True)
class Call:
    """A call that may be sent. `arguments` is JSON text, and `problem` says how it breaks the tool's schema."""

    name: str
    arguments: str
    dialect: str = ""
    repairs: tuple[Repair, ...] = ()
    problem: str | None = None
    raw: str = ""
    repaired: tuple[tuple[Repair, str], ...] = field(default=(), compare=False)
    """Each repair that was made inside an argument, with that argument's name."""

    def arguments_with(self, repair: Repair) -> list[str]:
        return list(dict.fromkeys(name for made, name in self.repaired if made == repair))


@dataclass(frozen=True, slots=True)
class ParsedCall:
    """A call as the engine itself parsed it, before any repair."""

    name: str
    arguments: str
    has_id: bool


class FaultKind(StrEnum):
    """What went wrong in a reply. The values reach responses, logs, metrics, spans, recordings and the library."""

    # Why markup gave no call.
    UNKNOWN_TOOL = auto()
    NOT_ALLOWED = auto()
    UNREADABLE = auto()
    COPIED = auto()
    CUT_OFF = auto()
    NOT_FIRST = auto()
    SCHEMA = auto()
    INVENTED_RESULT = auto()
    REPEATED = auto()
    DRAFT = auto()
    IN_DOUBT = auto()
    # What is wrong with the reply as a whole.
    STALL = auto()
    LONE_CLOSER = auto()
    UNREAD_MARKUP = auto()
    # What goes against the request's `tool_choice` or `response_format`.
    FORBIDDEN_CALL = auto()
    NO_CALL = auto()
    FORMAT = auto()


_WITHHELD = (FaultKind.CUT_OFF, FaultKind.NOT_FIRST, FaultKind.INVENTED_RESULT, FaultKind.REPEATED, FaultKind.DRAFT)


@dataclass(frozen=True, slots=True)
class Rejected:
    """Markup that is no call. `name` is the declared tool that it names, if there is one."""

    reason: FaultKind
    name: str | None
    detail: str
    dialect: str
    raw: str

    @property
    def withheld(self) -> bool:
        """Returns whether its markup is kept from the client. Otherwise it becomes content."""
        return self.reason in _WITHHELD

    @property
    def is_failed_call(self) -> bool:
        """Returns whether the model tried to call, so that asking it again may help."""
        return self.reason in (FaultKind.UNREADABLE, FaultKind.UNKNOWN_TOOL, FaultKind.NOT_ALLOWED)


Outcome = Call | Rejected


def rejection(call: Outcome, reason: FaultKind, detail: str) -> Rejected:
    return Rejected(reason, call.name, detail, call.dialect, call.raw)


@dataclass(frozen=True, slots=True)
class Span:
    """A stretch of the raw reply that is not content: `markup`, `reasoning`, `call`, `rejected` or `ours`."""

    kind: str
    start: int
    end: int
    call: Call | None = None


@dataclass(frozen=True, slots=True)
class Logprobs:
    """The probabilities of some raw tokens, in chat's form."""

    value: Json


@dataclass(frozen=True, slots=True)
class ChoiceIndex:
    """The index of the choice to which the following events belong. It is 0 until one of these comes."""

    index: int


@dataclass(frozen=True, slots=True)
class Finished:
    """The last event of a choice. `stop` is the client's stop string, if one ended it."""

    reason: str
    stop: str | None = None
    extras: Json = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class End:
    """The last event of a turn. `extras` are the fields that the engine added to its response."""

    usage: Json | None
    extras: Json = field(default_factory=dict)
    durations: dict[str, int] = field(default_factory=dict)
    """The nanoseconds of all attempts in each of the `PHASES`."""
    report: Json = field(default_factory=dict)
    """What was changed in the turn, and what is still wrong."""

    @property
    def handoff(self) -> Json:
        return {key: self.extras[key] for key in HANDOFFS if key in self.extras}

    @property
    def own_field(self) -> Json:
        """Returns the field that we add to a response, or nothing if there is nothing to tell."""
        return {"toolmend": self.report} if self.report else {}


Event = Text | Reasoning | Started | Fragment | Call | Logprobs | ChoiceIndex | Finished | End


@dataclass
class Folded:
    """All the events of one choice."""

    content: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    logprobs: list[Json] = field(default_factory=list)
    finish: str | None = None
    extras: Json = field(default_factory=dict)


def fold(events: Sequence[Event]) -> list[Folded]:
    choices: defaultdict[int, Folded] = defaultdict(Folded)
    choice = choices[0]
    for event in events:
        match event:
            case Text(text):
                choice.content.append(text)
            case Reasoning(text):
                choice.reasoning.append(text)
            case Call():
                choice.calls.append(event)
            case Logprobs(value):
                choice.logprobs += value.get("content") or ()
            case Finished(reason):
                choice.finish = reason
                choice.extras = event.extras
            case ChoiceIndex(index):
                choice = choices[index]
    return [choices[index] for index in range(max(choices) + 1)]
