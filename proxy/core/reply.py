"""The way into the core: one choice's deltas in, events and outcomes out. It does not know where they came from."""

from collections import deque
from dataclasses import dataclass
from typing import Any

from proxy.core.delivery.output import Output
from proxy.core.engine_calls import ParsedCalls
from proxy.core.events import Call, Event, Hint, Json, Outcome, Rejected, Span
from proxy.core.prose.extractor import Extractor
from proxy.core.rules import Rules
from proxy.core.scan.cursor import Cursor, Reading


@dataclass(slots=True)
class Delta:
    """A piece of one choice, in the same form from every engine."""

    content: str = ""
    reasoning: str = ""
    calls: list[Any] | None = None
    logprobs: Json | None = None
    finish: str | None = None
    """`stop`, `length` or `content_filter`."""
    stop: str | None = None
    """The stop string that ended the reply. Empty if one may have, and the engine does not say."""
    index: int = 0

    @property
    def is_empty(self) -> bool:
        return not (self.content or self.reasoning or self.calls)


class Reply:
    """What the model wrote for one choice, as far as it has been read.

    After each `feed`, call `step` until it returns False, and `take` the events. No step takes long.
    """

    def __init__(self, rules: Rules, opened: str | None) -> None:
        self._output = Output(live=rules.live, first_only=rules.first_only)
        self.finish: str | None = None
        self.stop: str | None = None
        self._opened = opened
        self._cursor = Cursor()
        self._parsed = ParsedCalls(rules.vocabulary, rules.judge, self._output)
        self._parsed_size = 0
        self._work: deque[Reading[None]] = deque()
        self._unread = False
        self._reading = self._read(rules)

    def _read(self, rules: Rules) -> Reading[None]:
        """It starts with the first text, by when it is known whether the engine reads reasoning itself."""
        yield from Extractor(self._cursor, rules, self._output).read(self._opened)

    @property
    def cut(self) -> bool:
        """Whether something other than the model ended the reply."""
        return self.finish != "stop" or self.stop is not None

    @property
    def raw(self) -> str:
        return self._cursor.text(0, self._cursor.size)

    @property
    def empty(self) -> bool:
        return not self._cursor.size and not self._parsed_size

    @property
    def held(self) -> int:
        """About how many characters have come in and not gone out."""
        return self._cursor.size + self._parsed_size - self._output.released

    @property
    def content(self) -> str:
        return "".join(self._output.content)

    @property
    def reasoning(self) -> str:
        return "".join(self._output.reasoning)

    @property
    def outcomes(self) -> list[Outcome]:
        """Every call and rejection, in the order of the reply."""
        return self._output.outcomes

    @property
    def trailing_outcomes(self) -> list[Outcome]:
        """Those that no prose follows. The others are examples, and are not asked for again."""
        return self._output.outcomes[self._output.settled :]

    @property
    def calls(self) -> list[Call]:
        return self._output.calls

    @property
    def sent_calls(self) -> list[Call]:
        """The first of `calls`, which have gone out live."""
        return self._output.calls[: self._output.delivered]

    @property
    def broken(self) -> Rejected | None:
        """Why a call that was started live cannot be finished."""
        return self._output.broken

    @property
    def spans(self) -> list[Span]:
        return self._output.spans

    @property
    def hints(self) -> set[Hint]:
        return self._output.hints

    def feed(self, delta: Delta) -> None:
        if self.finish is not None:
            return
        if delta.reasoning:
            self._opened = None  # the engine takes reasoning off itself
            self._parsed_size += len(delta.reasoning)
            self._output.add_reasoning(delta.reasoning)
            self._output.content_gap()
        if delta.content and self._cursor.push(delta.content):
            self._unread = True
        if delta.calls:
            self._parsed_size += len(str(delta.calls))
            self._work.extend(map(self._parsed.add, delta.calls))
        if delta.finish:
            self.finish = delta.finish
            self.stop = delta.stop
            self._cursor.end(cut=self.cut)
            self._unread = True
            self._work.append(self._parsed.finish(cut=self.cut))

    def step(self) -> bool:
        if self._unread:
            self._unread = self._cursor.advance(self._reading)
        elif self._work and next(self._work[0], StopIteration) is StopIteration:
            self._work.popleft()
        return self._unread or bool(self._work)

    def take(self) -> list[Event]:
        return self._output.take()

    def forget_stop(self, stop: str) -> None:
        """That stop string was ours, so a reply that it ended counts as ended by the model."""
        if self.stop == stop:
            self.stop = None

    def discard(self, replaced: list[Outcome]) -> None:
        """A second attempt has replaced these, so their markup does not become content."""
        self._output.discard(replaced)

    def close(self) -> list[Event]:
        """The text that still waits, failed markup included. Calls are not among it."""
        self._output.finish()
        return self.take()
