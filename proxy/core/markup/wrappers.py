"""The wrappers that are open in a block, and what they say about the body that follows. It reads no text."""

from dataclasses import dataclass
from itertools import chain

from proxy.core.dialects.table import FENCE, Dialect, Shape
from proxy.core.dialects.vocabulary import INVENTED_CLOSERS, INVENTED_OPENER, Vocabulary, Wrapper

FENCED = Wrapper(FENCE, frozenset({FENCE}), ())
INVENTED = Wrapper(INVENTED_OPENER, frozenset(INVENTED_CLOSERS), (Dialect("", Shape.OBJECT, loose=True),))


@dataclass(frozen=True)
class Open:
    """A wrapper that has been opened: where, and after how many of the block's calls."""

    wrapper: Wrapper
    start: int
    calls_before: int


class Wrappers:
    """The stack of open wrappers, outermost first.

    A call's own tag is on it too, and so is a frame, as a wrapper without an opener.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.open: list[Open] = []
        self.calls = 0
        """How many calls the block has had."""
        self._vocabulary = vocabulary

    def push(self, wrapper: Wrapper, start: int) -> None:
        self.open.append(Open(wrapper, start, self.calls))

    def close(self, closer: str) -> Open | None:
        """Closes the outermost wrapper that has this closer, and those inside it."""
        for at, entry in enumerate(self.open):
            if closer in entry.wrapper.closers:
                del self.open[at:]
                return entry
        return None

    def holds(self, wrapper: Wrapper) -> bool:
        return any(entry.wrapper is wrapper for entry in self.open)

    @property
    def all(self) -> list[Wrapper]:
        return [entry.wrapper for entry in self.open]

    @property
    def closers(self) -> frozenset[str]:
        return self.open[-1].wrapper.closers if self.open else frozenset()

    @property
    def fresh(self) -> bool:
        """Returns whether no call has come since the last opener."""
        return not self.calls or any(entry.calls_before == self.calls for entry in self.open)

    @property
    def marked(self) -> bool:
        """Returns whether a dialect's marker is open, and not just a code fence."""
        return any(wrapper is not FENCED for wrapper in self.all)

    @property
    def ambiguous(self) -> bool:
        """Returns whether the markup so far could as well be ordinary text."""
        return all(wrapper is FENCED or wrapper.loose for wrapper in self.all)

    def accepts(self, shape: Shape) -> bool:
        """Returns whether some open wrapper is made for bodies of this shape."""
        return any(dialect.shape is shape for wrapper in self.all for dialect in wrapper.dialects)

    def dialect(self, shape: Shape, among: tuple[Dialect, ...] = ()) -> Dialect | None:
        """Returns the dialect that a body of this shape most likely belongs to."""

        def fits(dialect: Dialect) -> bool:
            return shape in (dialect.shape, dialect.also)

        known = among or self._vocabulary.dialects
        wrapped = (one for wrapper in self.all for one in wrapper.dialects if any(one is other for other in known))
        return next(filter(fits, chain(wrapped, known)), None)

    def dialect_name(self, shape: Shape) -> str:
        """Returns the name of a frame's own dialect, or else of one with this shape. It is empty if there is none."""
        if self.open and not self.open[0].wrapper.opener:
            return self.open[0].wrapper.dialects[0].name
        dialect = self.dialect(shape)
        return dialect.name if dialect else ""
