"""One attempt of one choice: its reply, and the events of it that have not gone out yet."""

from proxy.core.dialects.table import Pair
from proxy.core.events import Call, Event, Logprobs, Outcome, Reasoning, Started, Text
from proxy.core.reader import Reader
from proxy.core.reply import Reply
from proxy.core.scan.markers import markers
from proxy.profile import Profile
from proxy.prompt.own_words import Complaint, Opening
from proxy.prompt.plan import Ask
from proxy.trace import AttemptRecord

Held = tuple[type, ...]
"""The kinds of event that wait until the turn has decided to use them."""
NOTHING: Held = ()
WORDS: Held = (Text, Logprobs)
EVERYTHING: Held = (object,)
_HEAD = 400
_PARTS: dict[type, str] = {Text: "content", Reasoning: "reasoning"}


class Attempt:
    """A reply with the ask that led to it. Its record notes what of it goes out."""

    def __init__(self, ask: Ask, reader: Reader, record: AttemptRecord, held: Held) -> None:
        self.ask = ask
        self.reader = reader
        self.record = record
        self.tokens = 0
        """What it has taken of the token limit. It is an estimate if the engine did not count this reply alone."""
        self.thought_tokens = 0
        self.has_unfinished_call = False
        """The start of a call has gone out live, and its end has not."""
        self._held_kinds = held
        self._last_kind: type | None = None
        self._held: list[Event] = []
        self._logprobs: list[tuple[int, Logprobs]] = []
        """Each with the place in the reply where its tokens end. They wait while their call may still be mended."""

    @property
    def reply(self) -> Reply:
        return self.reader.reply

    def take(self, logprobs: Logprobs | None) -> list[Event]:
        """Returns the events that can go out after one more delta has been read."""
        events = self.reader.take()
        if logprobs:
            self._logprobs.append((self.reply.cursor.size, logprobs))
        if self._logprobs and events and not self.reply.findings.outcome_count:
            events += self._take_logprobs()
        return self._admit(events) if events else events

    def start_over(self, reader: Reader) -> None:
        """Takes another reading of the same tokens, while everything is held."""
        self.reader = reader
        if self.record.details:
            self.record.details.reply = reader.reply
        self._held = [*(event for event in self._held if isinstance(event, Logprobs)), *reader.take()]

    def release(self) -> list[Event]:
        """Returns what was held, and holds nothing from now on."""
        events = self._held
        self._held = []
        self._held_kinds = NOTHING
        return self._admit(events)

    def release_words(self) -> list[Event]:
        """Returns the held content with its logprobs. The client has had its reasoning from an earlier attempt."""
        self._held = [event for event in self._held if isinstance(event, WORDS)]
        return self.release()

    def close(self) -> list[Event]:
        """Returns the last events that can go out. Failed markup becomes content here; calls are not among them."""
        return self._admit([*self.reader.close(), *self._take_logprobs()])

    def swap_logprobs(self, faulty: Outcome, answer: "Attempt", start: int | None = None) -> None:
        """Puts the answer's logprobs in the place of those of a faulty call, from `start` on if the rest was kept."""
        candidate = self.reply.findings.candidate_of(faulty)
        start = candidate.start if start is None else start
        answer.close()
        theirs = [(candidate.end, event) for event in answer._held if isinstance(event, Logprobs)]
        before = [entry for entry in self._logprobs if entry[0] <= start]
        self._logprobs = before + theirs + [entry for entry in self._logprobs if entry[0] > candidate.end]

    def _take_logprobs(self) -> list[Event]:
        events: list[Event] = [logprobs for _, logprobs in self._logprobs]
        self._logprobs = []
        return events

    def _admit(self, events: list[Event]) -> list[Event]:
        if self._held_kinds:
            self._held += [event for event in events if isinstance(event, self._held_kinds)]
            events = [event for event in events if not isinstance(event, self._held_kinds)]
        for event in events:
            kind = type(event)
            if kind is self._last_kind:  # as for most tokens
                continue
            self._last_kind = kind
            if part := _PARTS.get(kind):
                self.record.use(part)
            elif isinstance(event, Started | Call):
                self.has_unfinished_call = isinstance(event, Started)
        return events

    @property
    def thought(self) -> str:
        """Returns all reasoning before the reply's answer, also that of the attempt which this one goes on from."""
        return (self.ask.reasoning or "") + self.reply.reasoning

    @property
    def has_thought(self) -> bool:
        profile = self.record.profile
        return self.reply.outbox.has_reasoning or (profile is not None and profile.opened is not None)

    @property
    def thought_block(self) -> Pair | None:
        """Returns the markers of the reply's reasoning: the prompt's, those that the model wrote, or the template's."""
        profile = self.record.profile or Profile()
        vocabulary = self.reply.rules.vocabulary
        hit = markers(*vocabulary.reasoning_blocks).match(self.reply.cursor.text(0, _HEAD).lstrip(), 0)
        written = (hit.text, vocabulary.closer_of(hit.text)) if hit else None
        return profile.reasoning_block or written or profile.template_block

    @property
    def finished_reasoning(self) -> str | None:
        """Returns the reasoning before the reply's text that is no part of it: ours, or parsed by the engine."""
        if self.ask.reasoning is not None:
            return self.ask.reasoning
        prompt_opened_it = self.record.profile is not None and self.record.profile.opened is not None
        was_taken_off = bool(self.reply.parsed_reasoning) or (prompt_opened_it and self.reply.opened is None)
        return "".join(self.reply.parsed_reasoning) if was_taken_off else None

    def opening(self, offset: int, added: str = "") -> Opening:
        """Returns the reply up to an offset, for the model to go on from."""
        return Opening(self.reply.raw[:offset] + added, self.reply.opened)

    def complaint(self, reason: str, last: Outcome | None = None) -> Complaint:
        """Returns the reply with what we say to it. What follows the call `last` is left out."""
        reply = self.reply
        outcomes = reply.outcomes
        raw = reply.raw
        restored = reply.rules.judge.guard.restored
        if last is not None and last is not outcomes[-1]:
            outcomes = outcomes[: list(map(id, outcomes)).index(id(last)) + 1]
            raw = raw[: reply.findings.candidate_of(last).end]
        said = "\n".join(filter(None, [reply.content, *(restored(outcome.raw) for outcome in outcomes)]))
        return Complaint(raw, self.finished_reasoning, said, reason)
