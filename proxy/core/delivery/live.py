"""Live mode: a call goes out while it is still being read. Whole mode never comes here."""

from collections.abc import Iterator

from proxy.core.events import Call, Event, Fragment, Outcome, Reason, rejection
from proxy.core.judge import may_be_nested
from proxy.core.tools.toolset import Tool
from proxy.core.values.tree import Candidate, Object, Repairs, UnreadableError
from proxy.core.values.writer import write


class LiveCall:
    """One call that may go out live. It follows the tree of its arguments as the reader fills it."""

    def __init__(self, candidate: Candidate, arguments: Object, tool: Tool, previous: list[Call]) -> None:
        self.candidate = candidate
        self.name = tool.name
        self.deferred: list[Event] = []
        """Text that came meanwhile. It must not stand between two fragments."""
        self.announced = False
        self.call: Call | None = None
        """Its verdict, while the last brace waits to see that nothing of the call is left over."""
        self._pieces = _pieces(arguments, tool)
        self._known: list[str] = []
        self._sent = 0
        self._repeated = [call.arguments for call in previous if call.name == tool.name]
        """The arguments of the calls before, for as long as this one may be the same again."""
        self._matched = 0

    @property
    def may_be_a_repeat(self) -> bool:
        return bool(self._repeated)

    def follow(self) -> None:
        """Take what has become certain since the last time."""
        try:
            while (piece := next(self._pieces, None)) is not None:
                self._known.append(piece)
                self._repeated = [earlier for earlier in self._repeated if earlier.startswith(piece, self._matched)]
                self._matched += len(piece)
        except UnreadableError:
            pass  # the verdict will say so

    def fragments(self) -> list[Event]:
        fragment = "".join(self._known[self._sent :])
        self._sent = len(self._known)
        return [Fragment(fragment)] if fragment else []

    def checked(self, outcome: Outcome, *, strict: bool) -> Outcome:
        """The outcome, given that what was sent cannot be taken back or asked for again."""
        if not isinstance(outcome, Call):
            return outcome
        if strict and outcome.problem:
            return rejection(outcome, Reason.SCHEMA, outcome.problem)
        if not outcome.arguments.startswith("".join(self._known[: self._sent])):
            return rejection(outcome, Reason.UNREADABLE, "its arguments changed after they were sent")
        return outcome

    def last_events(self, call: Call) -> list[Event]:
        rest = call.arguments[sum(map(len, self._known[: self._sent])) :]
        return [Fragment(rest), call, *self.deferred]


def _pieces(arguments: Object, tool: Tool) -> Iterator[str | None]:
    while not arguments.pairs or may_be_nested(arguments.pairs[0][0], tool):
        yield None
    # The last brace waits for the verdict: some clients run a call as soon as its JSON is whole.
    brace = None
    for piece in write(arguments, tool.schema, Repairs()):
        if brace:
            yield brace
        brace = piece if piece == "}" else None
        if not brace:
            yield piece
