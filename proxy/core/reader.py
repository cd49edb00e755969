"""The way into the core: the pieces of one reply go in, and events come out. It does not know where they are from.

    reply = run_to_end(read_reply(rules, Delta(text, finish="stop")))       a whole reply
    events = run_to_end(reader.read(Delta(piece)))                          a stream

A server calls `feed`, `step` and `take` itself, so that other streams can run between two steps.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from proxy.core.delivery.outbox import Outbox
from proxy.core.delivery.output import Output
from proxy.core.engine_calls import ParsedCalls
from proxy.core.events import Event, FaultKind, Json, Rejected
from proxy.core.prose.engine_reasoning import EngineReasoning
from proxy.core.prose.extractor import Extractor
from proxy.core.reply import Reply
from proxy.core.rules import Rules
from proxy.core.scan.cursor import Reading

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
    """The stop string that ended the reply. It is empty if one may have, and the engine does not say."""
    index: int = 0
    written: int = field(default=0, compare=False)
    """The engine's count of the reply's tokens up to here, if it has told that."""

    @property
    def is_empty(self) -> bool:
        return not (self.content or self.reasoning or self.calls)


class Reader:
    """Feeds the pieces of one reply to the readers of its content, its reasoning and its parsed calls.

    `opened` is the opener of the reasoning block in which the prompt ends, or empty if only the block is known.
    """

    def __init__(self, rules: Rules, opened: str | None = None) -> None:
        self.reply = reply = Reply(rules, opened, Outbox(rules.judge.guard))
        self._cursor = reply.cursor
        self._output = Output(reply.findings, reply.outbox, live=rules.live, first_only=rules.first_only)
        self._extractor = Extractor(self._cursor, rules, self._output)
        self._parsed_calls: ParsedCalls | None = None
        self._parsed_size = 0
        self._engine_reasoning: EngineReasoning | None = None
        self._is_in_parsed_reasoning = False
        self._before_content: deque[Reading[None]] = deque()
        self._after_content: deque[Reading[None]] = deque()
        self._has_unread_content = False
        self._reading = self._read_content()

    def _read_content(self) -> Reading[None]:
        # This starts with the first text, by when it is known whether the engine takes reasoning off itself.
        yield from self._extractor.read(self.reply.opened)

    @property
    def ran_away(self) -> bool:
        """Returns whether the model has gone on past its turn. Nothing more counts then, so the engine may stop."""
        return self._output.ran_away

    @property
    def is_in_call(self) -> bool:
        return self._output.is_in_call

    @property
    def broken(self) -> Rejected | None:
        """Returns why a call that was started live cannot be finished, if there is such a call."""
        return self._output.live.broken if self._output.live else None

    @property
    def size(self) -> int:
        """Returns about how many characters have been fed."""
        return self._cursor.size + self._parsed_size

    @property
    def held(self) -> int:
        """Returns about how many characters have been fed, and have not gone out."""
        return self._cursor.size + self._parsed_size - self._output.text_size

    def read(self, delta: Delta) -> Reading[list[Event]]:
        """Reads one more piece, and returns the events that are ready."""
        self.feed(delta)
        yield from self.steps()
        return self.take()

    def begin_with(self, text: str) -> None:
        """Feeds the start of the reply that we have written into the prompt."""
        self.reply.our_start = text
        self.feed(Delta(text))

    def feed(self, delta: Delta) -> bool:
        """Takes one more piece, and returns whether `step` has work to do. Most tokens of prose leave it none."""
        if self.reply.finish is not None:
            return False
        if delta.reasoning:
            self._add_reasoning(delta.reasoning)
        if self._is_in_parsed_reasoning and (delta.calls or delta.content.strip()):
            self._end_reasoning(ends_the_turn=False)
        if delta.content and self._cursor.push(delta.content):
            self._has_unread_content = True
        if delta.calls:
            self._add_calls(delta.calls)
        if delta.finish:
            self._end(delta)
        return self._has_unread_content or bool(self._before_content or self._after_content)

    def step(self) -> bool:
        """Does a short piece of the reading, and returns whether more of it is left."""
        if self._before_content:
            _advance(self._before_content)
        elif self._has_unread_content:
            self._has_unread_content = self._cursor.advance(self._reading)
        elif self._after_content:
            _advance(self._after_content)
        return self._has_unread_content or bool(self._before_content or self._after_content)

    def steps(self) -> Reading[None]:
        """Reads all that has been fed, and suspends between two steps."""
        while self.step():
            yield

    def take(self) -> list[Event]:
        """Returns the events that are ready. Calls are among them only in live mode."""
        if (live := self._output.live) and live.has_met_a_call:
            live.follow(self._cursor.at)
        return self.reply.outbox.take()

    def finish_live_call(self) -> None:
        """Sends the end of a long call that has waited for the turn to end well."""
        if self._output.live:
            self._output.live.finish()

    def close(self) -> list[Event]:
        """Returns the events of the text that still waits. Failed markup becomes content here."""
        self._output.finish()
        return self.take()

    def stop_reading(self) -> None:
        """Ends the reading where it is. A suspended one refers to this reader, which could then not be freed."""
        self._reading.close()
        self._before_content.clear()
        self._after_content.clear()
        if self._parsed_calls:
            self._parsed_calls.stop_reading()
            self.reply.parsed_calls = self._parsed_calls.as_sent
        self._cursor.end(cut=self._cursor.cut)

    def _add_calls(self, fragments: list[Any]) -> None:
        rules = self.reply.rules
        self._parsed_size += len(str(fragments))
        self._parsed_calls = self._parsed_calls or ParsedCalls(rules.vocabulary, rules.judge, self._output)
        self._after_content.extend(map(self._parsed_calls.add, fragments))

    def _add_reasoning(self, text: str) -> None:
        reply = self.reply
        reply.opened = None  # the engine takes reasoning off itself
        reply.parsed_reasoning.append(text)
        self._is_in_parsed_reasoning = True
        self._parsed_size += len(text)
        self._output.content_gap()
        has_begun_to_answer = self._extractor.position.after_prose or reply.findings.outcome_count
        if has_begun_to_answer or not reply.rules.judge.tools.allowed:
            self._output.add_reasoning(text)
            return
        self._engine_reasoning = self._engine_reasoning or EngineReasoning(reply.rules, self._output)
        self._before_content.append(self._engine_reasoning.add(text))

    def _end_reasoning(self, *, ends_the_turn: bool) -> None:
        if self._is_in_parsed_reasoning:
            self._before_content.append(self._finish_reasoning(self._engine_reasoning, ends_the_turn=ends_the_turn))
        self._engine_reasoning = None
        self._is_in_parsed_reasoning = False

    def _finish_reasoning(self, reasoning: EngineReasoning | None, *, ends_the_turn: bool) -> Reading[None]:
        if reasoning:
            yield from reasoning.end(ends_the_turn=ends_the_turn)
        self.reply.outbox.reasoning.finish()  # after the answer, its last whitespace would begin a second thought

    def _end(self, delta: Delta) -> None:
        reply = self.reply
        cursor = self._cursor
        reply.finish = delta.finish
        reply.stop = delta.stop
        self._end_reasoning(ends_the_turn=not reply.cut and not self._parsed_calls)
        if self._parsed_calls:
            tail = cursor.text(cursor.size - _LONGEST_OPENER, cursor.size)
            debris = len(tail) - reply.rules.vocabulary.dangling_opener(tail)
            self._extractor.position.debris_from = cursor.size - debris
        cursor.end(cut=reply.cut)
        self._has_unread_content = True
        self._after_content.append(self._finish_reply())

    def _finish_reply(self) -> Reading[None]:
        reply = self.reply
        if self.ran_away and any(_is_invented(outcome) for outcome in reply.outcomes[-1:]):
            # The reply ended where the model began to invent, whatever ended the invention.
            reply.finish = "stop"
            reply.stop = None
        if self._parsed_calls:
            yield from self._parsed_calls.finish(cut=reply.cut)
        if reply.finish == "length" and reply.findings.trailing_outcomes:
            reply.findings.drop_repeats()


def read_reply(rules: Rules, whole: Delta, opened: str | None = None) -> Reading[Reply]:
    """Returns a reply that has been read from a single piece, which has the finish reason."""
    reader = Reader(rules, opened)
    yield from reader.read(whole)
    reader.close()
    return reader.reply


def _is_invented(outcome: object) -> bool:
    return isinstance(outcome, Rejected) and outcome.reason is FaultKind.INVENTED_RESULT


def _advance(work: deque[Reading[None]]) -> None:
    if next(work[0], StopIteration) is StopIteration:
        work.popleft()
