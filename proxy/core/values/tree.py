"""Values as the model wrote them, before any schema has a say.

A reader attaches a value to its parent before it fills it, and sets `done` last, so that live mode can follow a tree
while it grows.
"""

from dataclasses import dataclass, field

from proxy.core.dialects.table import Dialect
from proxy.core.events import Repair
from proxy.core.scan.cursor import Cursor

MAX_DEPTH = 64


class UnreadableError(Exception):
    """The error for text that has no single reading. The message says why, to the model and to the user."""


class Repairs(set[Repair]):
    """The kinds of repair made so far. `count` rises with every one, so a reader can tell those made in one value."""

    count = 0

    def __init__(self) -> None:
        self._latest: dict[Repair, int] = {}

    def add(self, repair: Repair) -> None:
        super().add(repair)
        self.count += 1
        self._latest[repair] = self.count

    def since(self, count: int) -> list[Repair]:
        return [repair for repair, latest in self._latest.items() if latest > count]


@dataclass(slots=True)
class Literal:
    """A number, boolean or null, in JSON's spelling. A number keeps its digits."""

    kind: str
    json: str
    done: bool = True


NULL = Literal("null", "null")


@dataclass(slots=True)
class String:
    """A quoted string, or, if `tagged`, the text between two tags, whose type only a schema or the `hint` tells."""

    parts: list[str] = field(default_factory=list)
    tagged: bool = False
    hint: str | None = None
    done: bool = False

    @property
    def text(self) -> str:
        return "".join(self.parts)


@dataclass(slots=True)
class Slice:
    """The stretch of the reply that a value was read from."""

    cursor: Cursor
    start: int
    end: int = 0

    @property
    def text(self) -> str:
        return self.cursor.text(self.start, self.end)


@dataclass(slots=True)
class Place:
    """Where one pair of an object stands in the reply. `key` and `end` are None until the reader has got that far."""

    start: int
    key: str | None = None
    end: int | None = None


@dataclass(slots=True)
class Array:
    """A list. Its `source` is used where the schema wants the text."""

    items: list["Value"] = field(default_factory=list)
    source: Slice | None = None
    done: bool = False


@dataclass(slots=True)
class Object:
    """Pairs in the order in which they were written."""

    pairs: list[tuple[str, "Value"]] = field(default_factory=list)
    source: Slice | None = None
    done: bool = False
    repaired: list[tuple[Repair, str]] = field(default_factory=list)
    """Each repair that was made inside a pair, with that pair's key."""
    places: list[Place] = field(default_factory=list)
    """Where each pair stands, including a last one that could not be read."""

    def note(self, key: str, repairs: Repairs, since: int) -> None:
        if repairs.count > since:
            self.repaired += [(repair, key) for repair in repairs.since(since)]


Value = Literal | String | Array | Object


def same_value(one: Value, other: Value) -> bool:
    """Returns whether two values that were read between tags are equal, however their text came in."""
    match one, other:
        case String(), String():
            return one is other or one.text == other.text
        case Array(), Array():
            return len(one.items) == len(other.items) and all(map(same_value, one.items, other.items))
        case Object(), Object():
            keys = [[key for key, _ in node.pairs] for node in (one, other)]
            return keys[0] == keys[1] and all(
                same_value(a[1], b[1]) for a, b in zip(one.pairs, other.pairs, strict=True)
            )
        case _:
            return one == other


@dataclass(slots=True)
class Candidate:
    """What may be a call: found, not yet judged."""

    dialect: str
    start: int
    end: int = 0
    name: str | None = None
    arguments: Value | None = None
    stray_keys: list[str] = field(default_factory=list)
    """Keys of the envelope that are neither its name nor its arguments."""
    repairs: Repairs = field(default_factory=Repairs)
    problem: str | None = None
    cut: bool = False
    stopped_by_opener: bool = False
    """Another call's opener came before its own end."""
    ended_early: bool = False
    """The text after it goes on with its syntax, so its last value may be longer than it was read."""
    tags: tuple[Dialect, ...] = ()
    """The dialects of its parameter tags, if its arguments are tags."""

    def attach(self, arguments: Value) -> None:
        self.arguments = arguments
