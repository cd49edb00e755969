"""One attempt of one choice: its reply, and the events of it that have not gone out yet. It does no I/O."""

from dataclasses import replace

from proxy.core.dialects.table import Pair
from proxy.core.dialects.vocabulary import unnarrowed, with_dialect
from proxy.core.events import Call, Event, Logprobs, Outcome, Reasoning, Started, Text
from proxy.core.guard import NO_GUARD, guard_for
from proxy.core.judge import Judge
from proxy.core.reader import Delta, Reader
from proxy.core.reply import Reply
from proxy.core.rules import Live, Rules
from proxy.core.scan.cursor import Reading
from proxy.core.scan.markers import markers
from proxy.core.tools.schema import Schema
from proxy.core.tools.validation import Check, check_here
from proxy.profile import Profile
from proxy.prompt.ask import Ask, Hold
from proxy.prompt.boundaries import holds_a_break
from proxy.prompt.prefill import Opening
from proxy.trace import AttemptRecord, Cause
from proxy.turn.policy import Policy

_WORDS = (Text, Logprobs)
_HELD_KINDS: dict[Hold, tuple[type, ...]] = {
    Hold.NOTHING: (),
    Hold.CALL_MARKUP: _WORDS,
    Hold.WORDS: _WORDS,
    Hold.EVERYTHING: (object,),
}
_HEAD = 400


def rules_for(
    ask: Ask, policy: Policy, profile: Profile, *, live: Live, opened_is_known: bool = True, check: Check = check_here
) -> Rules:
    request = ask.request
    tools = request.tools.only(()) if ask.answer_only else request.tools
    expects_call = bool(ask.expected)
    judge = Judge(
        tools,
        results=request.results if tools.allowed else (),
        unknown_tools_are_calls=policy.unknown_tools_are_calls and not request.forced,
        check=check,
        answer_names=request.answer_names,
        guard=guard_for(profile.guarded, owns_every_break=not holds_a_break(request)) if profile.guarded else NO_GUARD,
    )
    vocabulary = with_dialect(
        policy.vocabulary(prompted=profile.writes_calls or expects_call), profile.template.dialect
    )
    closed_early = ask.reasoning_block[1] if ask.reasoning_block and not expects_call else ""
    may_be_replaced = ask.hold is Hold.EVERYTHING or ask.own_stop is not None or bool(closed_early)
    may_be_replaced |= live == Live.LONG and (ask.hold is not Hold.NOTHING or request.forced)
    return Rules(
        unnarrowed(vocabulary) if expects_call and ask.opening else vocabulary,
        judge,
        answer_schema=None if expects_call or request.answer_schema is None else Schema(request.answer_schema),
        constrained=expects_call or ask.answer_only or request.only_answers_in_format,
        expects_call=expects_call,
        may_start_in_reasoning=not opened_is_known,
        closed_early=closed_early,
        calls_are_unmarked=profile.template.calls_are_unmarked and not profile.writes_calls,
        turn_header=profile.template.turn_header,
        turn_end=profile.template.turn_end,
        first_only=request.parallel is False,
        # A guarded token is restored in the whole call.
        live=live if request.n == 1 and not (may_be_replaced or profile.guarded) else Live.NONE,
    )


class Attempt:
    """A reply with the ask that led to it. It notes in `record` what of the reply goes out."""

    def __init__(self, ask: Ask, profile: Profile, reader: Reader, record: AttemptRecord) -> None:
        self.ask = ask
        self.profile = profile
        self.reader = reader
        self.record = record
        self.with_tools = _reader_with_tools(reader.reply) if ask.request.forbids_calls else None
        """A second reading that sees calls. Under `tool_choice: "none"` the first must leave their text untouched."""
        self.tokens = 0
        """What it has taken of the token limit. It is an estimate if the engine did not count this reply alone."""
        self.thought_tokens = 0
        """How many tokens had come when it last thought."""
        self.reasoning_tokens = 0
        """The length of its reasoning, where the engine's route leaves that out of the usage."""
        self.stopped_by: Cause | None = None
        """Why we stopped the engine inside the thought."""
        self.has_broken_off = False
        """The engine has failed before the reply's end."""
        self.has_sent = False
        self.has_sent_reasoning = False
        self.has_unfinished_call = False
        """The start of a call has gone out live, and its end has not."""
        self._held_kinds = _HELD_KINDS[ask.hold]
        self._last_kind: type | None = None
        self._held: list[Event] = []
        self._logprobs: list[tuple[int, Logprobs]] = []
        """Each with the place in the reply where its tokens end. They wait while their call may still be mended."""

    @property
    def reply(self) -> Reply:
        return self.reader.reply

    # Reading

    def begin(self) -> Reading[None]:
        """Reads the start of the reply that we have written into the prompt. The client has had its words."""
        opening = self.ask.opening
        if opening and opening.text.strip():
            self.reader.begin_with(opening.text)
            yield from self.reader.steps()
            self.reader.take()

    def read(self, delta: Delta) -> Reading[list[Event]]:
        """Reads one more piece, and returns the events that can go out. For each token a server calls `admit`."""
        if self.with_tools:
            yield from self.with_tools.read(delta)
        return self.admit((yield from self.reader.read(delta)))

    def stop_in_the_thought(self, cause: Cause) -> Reading[list[Event]]:
        """Ends the reply as one that was cut off, so that no call which the model only weighed counts."""
        self.stopped_by = cause
        return (yield from self.read(Delta(finish="length")))

    def break_off(self) -> Reading[None]:
        """Ends a reply whose engine has failed as one that was cut off, so that a call that it began is known."""
        if self.reply.finish is None:
            self.has_broken_off = True
            yield from self.reader.read(Delta(finish="length"))

    def read_afresh(self) -> Reading[None]:
        """Reads the reply again without our start, if the model has passed over that and written whole calls."""
        reply = self.reply
        if not reply.our_start or any(isinstance(outcome, Call) for outcome in self.new_outcomes[:1]):
            return
        afresh = Reader(reply.rules)
        events = yield from afresh.read(
            Delta(reply.raw.removeprefix(reply.our_start), finish=reply.finish, stop=reply.stop)
        )
        if afresh.reply.is_only_calls:
            self.reader.stop_reading()
            self.reader = afresh
            self._held = [*(event for event in self._held if isinstance(event, Logprobs)), *events]

    def stop_reading(self) -> None:
        for reader in filter(None, (self.reader, self.with_tools)):
            reader.stop_reading()

    # What goes out

    @property
    def holds_words(self) -> bool:
        return any(isinstance(event, Text) for event in self._held)

    def admit(self, events: list[Event], logprobs: Logprobs | None = None) -> list[Event]:
        """Returns those of the reader's events that can go out, and holds the others."""
        if logprobs:
            self._logprobs.append((self.reply.cursor.size, logprobs))
        if not events:
            return events
        if self._logprobs and not self.reply.findings.outcome_count:
            events += self._take_logprobs()
        if self._held_kinds:
            self._held += [event for event in events if isinstance(event, self._held_kinds)]
            events = [event for event in events if not isinstance(event, self._held_kinds)]
            if self.ask.hold is Hold.CALL_MARKUP and self.with_tools and self.with_tools.reply.outbox.content.size:
                return self.admit_all(events)
        self._note(events)
        return events

    def admit_all(self, first: list[Event]) -> list[Event]:
        """Returns `first` and all that was held, and holds nothing from now on."""
        events = first + self._held
        self._held = []
        self._held_kinds = ()
        self._note(events)
        return events

    def close(self) -> list[Event]:
        """Returns the last events that can go out. Failed markup becomes content here; calls are not among them."""
        return self.admit([*self.reader.close(), *self._take_logprobs()])

    def release(self) -> list[Event]:
        """Returns all that is left of a reply that the turn uses."""
        return self.admit_all([]) + self.close()

    def release_reasoning(self) -> list[Event]:
        """Returns what is left of a reply whose words another reply replaces."""
        self._held = [event for event in self._held if not isinstance(event, _WORDS)]
        return self.admit_all([])

    def swap_logprobs(self, faulty: Outcome, start: int, answer: "Attempt") -> None:
        """Puts the answer's logprobs in the place of those of a faulty call, from the offset `start` on."""
        end = self.reply.findings.candidate_of(faulty).end
        answer.close()
        theirs = [(end, event) for event in answer._held if isinstance(event, Logprobs)]
        before = [entry for entry in self._logprobs if entry[0] <= start]
        self._logprobs = before + theirs + [entry for entry in self._logprobs if entry[0] > end]

    def _take_logprobs(self) -> list[Event]:
        events: list[Event] = [logprobs for _, logprobs in self._logprobs]
        self._logprobs = []
        return events

    def _note(self, events: list[Event]) -> None:
        for event in events:
            kind = type(event)
            if kind is self._last_kind:  # as for most tokens
                continue
            self._last_kind = kind
            self.has_sent = True
            if kind is Text:
                self.record.use("content")
            elif kind is Reasoning:
                self.has_sent_reasoning = True
                if self.ask.request.shows_reasoning:
                    self.record.use("reasoning")
            elif isinstance(event, Started | Call):
                self.has_unfinished_call = isinstance(event, Started)

    # What the model wrote

    @property
    def stop(self) -> str | None:
        """Returns the client's stop string, if one may have ended the reply."""
        return None if self.reply.stop == self.ask.own_stop else self.reply.stop

    @property
    def is_cut_off(self) -> bool:
        """Returns whether the token limit or a stop string of the client's has ended the reply."""
        return not self.stopped_by and (self.reply.finish != "stop" or self.stop is not None)

    @property
    def new_outcomes(self) -> list[Outcome]:
        """Returns the outcomes that the model wrote or finished in this attempt, and not those in our start of it."""
        reply = self.reply
        if not reply.our_start:
            return reply.outcomes
        return [one for one in reply.outcomes if len(reply.our_start) <= reply.findings.candidate_of(one).end]

    @property
    def thought(self) -> str:
        """Returns all reasoning before the reply's answer, also that of the attempt which this one goes on from."""
        return (self.ask.reasoning or "") + self.reply.reasoning

    @property
    def thought_block(self) -> Pair | None:
        """Returns the markers of the reply's reasoning: the prompt's, those that the model wrote, or the template's."""
        vocabulary = self.reply.rules.vocabulary
        hit = markers(*vocabulary.reasoning_blocks).match(self.reply.cursor.text(0, _HEAD).lstrip(), 0)
        written = (hit.text, vocabulary.closer_of(hit.text)) if hit else None
        return self.profile.reasoning_block or written or self.profile.template_block

    def going_on_from(self, offset: int, added: str = "") -> Ask:
        """Returns the ask for the rest of this reply, after its text up to an offset."""
        reply = self.reply
        was_taken_off = bool(reply.parsed_reasoning) or (
            self.profile.prompt_end.opener is not None and reply.opened is None
        )
        parsed = "".join(reply.parsed_reasoning) if was_taken_off else None
        return self.ask._replace(
            reasoning=parsed if self.ask.reasoning is None else self.ask.reasoning,
            opening=Opening(reply.raw[:offset] + added, reply.opened),
            constraint=None,
            hold=Hold.EVERYTHING,
            # What bad luck has spoilt is best replaced by the likeliest tokens.
            options=self.ask.options | {"temperature": 0},
        )


def _reader_with_tools(reply: Reply) -> Reader:
    judge = reply.rules.judge
    with_tools = replace(judge, tools=judge.tools.only(judge.tools.by_name))
    return Reader(replace(reply.rules, judge=with_tools, live=Live.NONE), reply.opened)
