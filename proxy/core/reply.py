"""The way into the core: one choice's deltas in, events and outcomes out. It does not know where they came from."""

from collections import deque
from dataclasses import dataclass
from typing import Any

from proxy.core.delivery.output import Output
from proxy.core.engine_calls import ParsedCalls
from proxy.core.events import Call, Event, Hint, Json, Outcome, Reason, Rejected, Span
from proxy.core.prose.engine_reasoning import EngineReasoning
from proxy.core.prose.extractor import Extractor
from proxy.core.rules import Rules
from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.values.tree import Candidate

_LONGEST_OPENER = 64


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
        self.rules = rules
        self._extractor = Extractor(self._cursor, rules, self._output)
        self._parsed = ParsedCalls(rules.vocabulary, rules.judge, self._output)
        self._parsed_size = 0
        self._has_parsed_calls = False
        self.parsed_reasoning: list[str] = []
        """What the engine sent as reasoning."""
        self._engine_reasoning: EngineReasoning | None = None
        self._before_content: deque[Reading[None]] = deque()
        self._after_content: deque[Reading[None]] = deque()
        self._unread = False
        self.our_start = ""
        """The text with which the prompt began this reply."""
        self._reading = self._read()

    def _read(self) -> Reading[None]:
        """It starts with the first text, by when it is known whether the engine reads reasoning itself."""
        yield from self._extractor.read(self._opened)

    @property
    def ran_away(self) -> bool:
        """Whether the model has gone on past its turn. Nothing more of the reply counts, so the engine may stop."""
        return self._output.ran_away

    @property
    def opened(self) -> str | None:
        """The opener of the reasoning block in which the reply's text starts, if it starts in one."""
        return self._opened

    @property
    def cut(self) -> bool:
        """Whether something other than the model ended the reply."""
        return self.finish != "stop" or self.stop is not None

    @property
    def raw(self) -> str:
        return self._cursor.text(0, self._cursor.size)

    @property
    def size(self) -> int:
        """The length of `raw`."""
        return self._cursor.size

    @property
    def written(self) -> int:
        """About how many characters the model has written in this attempt."""
        return self._cursor.size - len(self.our_start) + self._parsed_size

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
    def content_size(self) -> int:
        return self._output.content_size

    @property
    def is_only_calls(self) -> bool:
        return 0 < len(self.calls) == len(self.outcomes) and not self.content.strip()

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
        return self._output.spans + ([Span("ours", 0, len(self.our_start))] if self.our_start else [])

    @property
    def parsed_calls(self) -> list[tuple[str, str]]:
        return self._parsed.as_sent

    @property
    def hints(self) -> set[Hint]:
        return self._output.hints

    @property
    def empty_opener_end(self) -> int | None:
        """Where the last call opener ends that has no call after it."""
        return self._output.empty_opener_end

    def candidate_of(self, outcome: Outcome) -> Candidate:
        """Returns what a call, or a failed call, was read from."""
        return self._output.candidate_of(outcome)

    def end_of(self, outcome: Outcome) -> int:
        """Returns where an outcome's markup ends. An invented result reaches to the end of the reply."""
        is_invented = isinstance(outcome, Rejected) and outcome.reason is Reason.INVENTED_RESULT
        return self.size if is_invented else self.candidate_of(outcome).end

    def begin_with(self, text: str) -> None:
        """Feeds the text in which the prompt ended."""
        self.our_start = text
        self.feed(Delta(text))

    def without_our_start(self) -> "Reply":
        """Returns a reply that has been fed the model's own text alone."""
        afresh = Reply(self.rules, None)
        afresh.feed(Delta(self.raw.removeprefix(self.our_start), finish=self.finish, stop=self.stop))
        return afresh

    def steps(self) -> Reading[None]:
        """Reads all that has been fed, suspending between two steps."""
        while self.step():
            yield

    def feed(self, delta: Delta) -> None:
        if self.finish is not None:
            return
        if delta.reasoning:
            self._add_reasoning(delta.reasoning)
        if self._engine_reasoning and (delta.calls or delta.content.strip()):
            self._end_reasoning(ends_the_turn=False)
        if delta.content and self._cursor.push(delta.content):
            self._unread = True
        if delta.calls:
            self._parsed_size += len(str(delta.calls))
            self._after_content.extend(map(self._parsed.add, delta.calls))
            self._has_parsed_calls = True
        if delta.finish:
            self._end(delta)

    def _add_reasoning(self, text: str) -> None:
        self._opened = None  # the engine takes reasoning off itself
        self._parsed_size += len(text)
        self.parsed_reasoning.append(text)
        self._output.content_gap()
        if not self.rules.judge.tools.allowed or self._extractor.position.after_prose or self.outcomes:
            self._output.add_reasoning(text)
            return
        self._engine_reasoning = self._engine_reasoning or EngineReasoning(self.rules, self._output)
        self._before_content.append(self._engine_reasoning.add(text))

    def _end_reasoning(self, *, ends_the_turn: bool) -> None:
        if self._engine_reasoning:
            self._before_content.append(self._engine_reasoning.end(ends_the_turn=ends_the_turn))
        self._engine_reasoning = None

    def _end(self, delta: Delta) -> None:
        cursor = self._cursor
        self.finish = delta.finish
        self.stop = delta.stop
        self._end_reasoning(ends_the_turn=not self.cut and not self._has_parsed_calls)
        if self._has_parsed_calls:
            tail = cursor.text(cursor.size - _LONGEST_OPENER, cursor.size)
            self._extractor.position.debris_from = cursor.size - len(tail) + self.rules.vocabulary.dangling_opener(tail)
        cursor.end(cut=self.cut)
        self._unread = True
        self._after_content.append(self._settle())

    def _settle(self) -> Reading[None]:
        output = self._output
        if any(isinstance(o, Rejected) and o.reason is Reason.INVENTED_RESULT for o in output.outcomes[-1:]):
            # The reply ended where the model began to invent, whatever ended the invention.
            self.finish = "stop"
            self.stop = None
        yield from self._parsed.finish(cut=self.cut)
        prose_follows = output.settled == len(output.outcomes)
        if self.finish == "length" and not prose_follows:
            output.drop_repeats()

    def step(self) -> bool:
        if self._before_content:
            _advance(self._before_content)
        elif self._unread:
            self._unread = self._cursor.advance(self._reading)
        elif self._after_content:
            _advance(self._after_content)
        return self._unread or bool(self._before_content or self._after_content)

    def take(self) -> list[Event]:
        return self._output.take()

    def stop_reading(self) -> None:
        """No more will be fed. A reading that is left suspended refers to this reply, which could then not be freed."""
        self._reading.close()
        self._before_content.clear()
        self._after_content.clear()
        self._parsed.stop_reading()
        self._cursor.end(cut=self._cursor.cut)

    def drop_repeats(self) -> None:
        self._output.drop_repeats()

    def forget_stop(self, stop: str) -> None:
        """That stop string was ours, so a reply that it ended counts as ended by the model."""
        if self.stop == stop:
            self.stop = None

    def discard(self, replaced: list[Outcome]) -> None:
        """A second attempt has replaced these, so their markup does not become content."""
        self._output.discard(replaced)

    def discard_empty_opener(self) -> None:
        """A second attempt has brought the call, so the opener in which this reply ends does not become content."""
        self._output.discard_empty_opener()

    def put_in_place_of(self, faulty: Outcome, mended: Call) -> None:
        self._output.put_in_place_of(faulty, mended)

    def close(self) -> list[Event]:
        """The text that still waits, failed markup included. Calls are not among it."""
        self._output.finish()
        return self.take()


def _advance(work: deque[Reading[None]]) -> None:
    if next(work[0], StopIteration) is StopIteration:
        work.popleft()
