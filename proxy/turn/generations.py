"""The generations of one turn: from the engine's stream, through the core, to events and the trace."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from itertools import dropwhile
from typing import Protocol

from proxy.core.events import Call, ChoiceIndex, Event, FaultKind, Fragment, Logprobs, Rejected
from proxy.core.mending.stalls import is_silent
from proxy.core.reader import Delta, Reader
from proxy.core.rules import Live
from proxy.errors import OVERFLOW, TOO_LONG, EngineError, ProxyError, RefusalError, StepError
from proxy.profile import Profile
from proxy.prompt.ask import Ask, Until
from proxy.prompt.plan import is_streamed
from proxy.prompt.stops import Stops, stops_for
from proxy.trace import AttemptDetails, AttemptRecord, Trace
from proxy.turn.attempt import Attempt, rules_for
from proxy.turn.checks.checker import Checker
from proxy.turn.policy import Policy
from proxy.turn.tally import Tally
from proxy.turn.thought_watch import ThoughtWatch
from proxy.upstream.stream import Generation, Stream

Emit = Callable[[list[Event]], Awaitable[None]]

_LONGEST_PREFACE = 400
"""A model that has written this many characters of content is answering in words."""
_MOST_DROPPED = 256
_QUIET_READS = 3
"""Prose is never held for so many tokens, once it has begun."""
_NAP_IN_A_HELD_CALL = 0.25


class ReplySource(Protocol):
    """Where replies come from: a connection to an engine, or a recording."""

    async def profile(self) -> Profile: ...
    async def ask(self, ask: Ask) -> Generation: ...
    async def tokens_in(self, text: str) -> int | None: ...
    def failed(self, error: ProxyError) -> None: ...
    def finished(self, ask: Ask, stream: Stream, *, empty: bool, cut: bool) -> None: ...


class Generations:
    """Makes one turn's generations, and notes each in the trace."""

    def __init__(self, source: ReplySource, policy: Policy, checker: Checker, trace: Trace, live: Live) -> None:
        self.checker = checker
        self.tally = Tally()
        self._source = source
        self._policy = policy
        self._trace = trace
        self._live = live
        self._started = time.monotonic()
        self._made: list[Attempt] = []

    def close(self) -> None:
        """Completes the records, since only when the turn is over is it known which calls were sent."""
        trace = self._trace
        trace.usage = self.tally.usage
        sent = {id(call) for call in (*trace.calls, *trace.events) if isinstance(call, Call)}
        for attempt in reversed(self._made):  # a mended call also stands in the reply whose call it has replaced
            if attempt.record.details:  # the reply may have been read afresh
                attempt.record.details.reply = attempt.reply
            if own := [call for call in attempt.reply.calls if id(call) in sent]:
                attempt.record.calls = own
                attempt.record.use("1 call" if len(own) == 1 else f"{len(own)} calls")
                sent -= set(map(id, own))
            if attempt.has_unfinished_call:
                attempt.record.use("the start of a call, which broke off")

    def reasoning_to_keep(self, choice: int) -> str:
        """Returns the reasoning that has gone out for a choice, if the template would show it before a past call."""
        own = (one for one in self._made if one.record.choice == choice and one.profile.shows_reasoning)
        return "".join(attempt.reply.reasoning for attempt in own if attempt.has_sent_reasoning)

    async def generate(self, ask: Ask, emit: Emit) -> list[Attempt] | ProxyError:
        """Returns an attempt for each of `ask.n` choices. The events that the ask does not hold go to `emit`.

        An error is returned if the client has seen nothing of the generation, and raised otherwise.
        """
        records = self._new_records(ask)
        asked = time.monotonic()
        try:
            stream, profile = await self._source.ask(ask._replace(is_later=bool(self._made)))
        except StepError as error:
            self._end_records(records, None)
            del self._trace.attempts[-len(records) :]
            return error
        except ProxyError as error:
            self._end_records(records, error)
            return error
        begun = time.monotonic()
        records[0].first_chunk = begun - asked
        records[0].is_streamed = is_streamed(ask.request, profile)
        attempts = self._begin(ask, records, stream, profile)
        try:
            # In a task of its own, each token wakes only this coroutine, and not all those that await it.
            await asyncio.create_task(self._follow(stream, attempts, emit))
            _check_room(attempts, stream)
            empty = not any(attempt.reader.size for attempt in attempts)
            cut = all(attempt.reply.finish == "length" and not attempt.stopped_by for attempt in attempts)
            self._source.finished(ask, stream, empty=empty, cut=cut)
            for attempt in attempts if stream.lacks_reasoning_tokens else ():
                if thought := attempt.reply.reasoning:
                    attempt.reasoning_tokens = await self._source.tokens_in(thought) or attempt.thought_tokens
        except ProxyError as error:
            self._source.failed(error)
            self._end_records(records, error)
            for attempt in attempts if isinstance(error, EngineError | RefusalError) else ():
                await self.checker.run(attempt.break_off())
            if any(attempt.has_sent for attempt in attempts):
                raise
            return error
        finally:
            for attempt in attempts:
                attempt.stop_reading()
            await stream.close()
            self._note(attempts, stream)
            self.tally.add_durations(stream, asked, begun)
        return attempts

    def _note(self, attempts: list[Attempt], stream: Stream) -> None:
        self.tally.add(attempts, stream)
        self._made += attempts
        for attempt in attempts:
            record = attempt.record
            record.finish = None if attempt.has_broken_off else "stop" if attempt.stopped_by else attempt.reply.finish
            record.thought_ended_by = attempt.stopped_by
            record.ended = time.time_ns()
            self._trace.rejections += [outcome for outcome in attempt.new_outcomes if isinstance(outcome, Rejected)]

    def _new_records(self, ask: Ask) -> list[AttemptRecord]:
        """Returns a record for each choice. They are in the trace from now on, since a hang is when one looks."""
        trace = self._trace
        records = [AttemptRecord(ask.cause, ask.step, ask.choice + at) for at in range(ask.n)]
        for record in records:
            record.details = AttemptDetails(ask.reason) if trace.detailed else None
        trace.attempts += records
        if trace.spans:
            trace.spans.begin_generation(records)
        return records

    def _end_records(self, records: list[AttemptRecord], error: ProxyError | None) -> None:
        for record in records:
            record.error = error and error.copy()
            record.ended = time.time_ns()
            if record.details and not record.details.exchange:
                record.details.exchange = self._trace.last_answer

    def _begin(self, ask: Ask, records: list[AttemptRecord], stream: Stream, profile: Profile) -> list[Attempt]:
        rules = rules_for(
            ask,
            self._policy,
            profile,
            live=self._live,
            opened_is_known=stream.prompt_end.is_known,
            check=self.checker.check,
        )
        attempts = []
        for record in records:
            reader = Reader(rules, ask.opening.opened if ask.opening else stream.prompt_end.opener)
            record.profile = profile
            if record.details:
                record.details.reply = reader.reply
                record.details.exchange = self._trace.last_answer
            attempts.append(Attempt(ask, profile, reader, record))
        return attempts

    async def _follow(self, stream: Stream, attempts: list[Attempt], emit: Emit) -> None:
        """Feeds the replies until the stream ends, or no more of it is wanted. Closing it then stops the engine."""
        trace = self._trace
        first = attempts[0]
        await self.checker.run(first.begin())
        has_enough = _enough_of(first, stream)
        watch = ThoughtWatch(first, self._policy, stream.token_limit) if len(attempts) == 1 else None
        stops = [stops_for(first.ask, first.profile, stream.prompt_end.opener) for _ in attempts]
        begun = False
        stopped = False
        quiet_reads = 0
        while not stopped and (deltas := await stream.read()):
            events: list[Event] = []
            for delta in deltas:
                attempt = attempts[delta.index]
                reader = attempt.reader
                if (stop := stops[delta.index]) and _stops_here(stop, delta, stream):
                    stopped = all(other is attempt or other.reply.finish for other in attempts)
                if attempt.with_tools:
                    await self.checker.run(attempt.with_tools.read(delta))
                has_work = reader.feed(delta)
                while has_work and reader.step():
                    await self.checker.pause()
                if len(attempts) > 1:
                    events.append(ChoiceIndex(delta.index))
                if trace.first_token is None and not delta.is_empty:
                    trace.first_token = time.monotonic() - self._started
                new = reader.take()
                events += attempt.admit(new, Logprobs(delta.logprobs) if delta.logprobs else None)
                unwanted = (stream.counts_as_it_goes and reader.ran_away) or (has_enough and has_enough())
                if unwanted and not reader.reply.finish:
                    events += await self.checker.run(attempt.read(Delta(finish="stop")))
                    stopped = all(other.reply.finish for other in attempts)
                if watch and reader.reply.outbox.content.size:
                    watch = None
                elif watch and not delta.is_empty:
                    cause = watch.trigger(new, stream.written_at(delta, deltas))
                    if cause and _has_arrived(attempt, delta, deltas):
                        watch = None
                    elif cause:
                        events += await self.checker.run(attempt.stop_in_the_thought(cause))
                        stopped = True
                        break
            # The status can still tell of a reply that ends before its first token.
            if events or not (begun or (reader.reply.finish and not reader.size)):
                begun = True
                await emit(events)
            for delta in deltas:
                self._check(attempts[delta.index].reader)
            has_sent_only_arguments = not events or type(events[0]) is type(events[-1]) is Fragment
            quiet_reads = quiet_reads + 1 if has_sent_only_arguments else 0
            if quiet_reads and not stopped and self._live != Live.ALL:
                await _nap_if_nobody_waits(stream, attempt, quiet_reads)
        # The rest of such a reply may come from another attempt, so nothing of it may wait until then.
        if len(attempts) == 1 and (first.stopped_by or is_silent(first.reply)) and (rest := first.close()):
            await emit(rest)

    def _check(self, reader: Reader) -> None:
        if broken := reader.broken:
            message = f"The call to {broken.name} was started but cannot be finished: {broken.detail}."
            raise ProxyError(
                400, message, "tool_call_cut_off" if broken.reason is FaultKind.CUT_OFF else "invalid_tool_call"
            )
        if reader.held > self._policy.max_held:
            message = f"More than {self._policy.max_held} characters of the reply are held back. See --max-held."
            raise ProxyError(400, message, "reply_too_large")


async def _nap_if_nobody_waits(stream: Stream, attempt: Attempt, quiet_reads: int) -> None:
    """Lets the tokens of a call gather, since reading costs less in batches."""
    if attempt.reply.finish:
        return
    if attempt.reader.is_in_call and not attempt.has_unfinished_call:
        await stream.nap(_NAP_IN_A_HELD_CALL)
    elif quiet_reads > _QUIET_READS:
        await stream.nap(0)


def _enough_of(attempt: Attempt, stream: Stream) -> Callable[[], bool] | None:
    """Returns the test of whether the engine can be stopped, for an attempt of which only a call is wanted."""
    reply = attempt.reply
    if attempt.ask.until is Until.END:
        return None
    found = reply.findings
    longest_content = reply.outbox.content.size + _LONGEST_PREFACE
    known = found.outcome_count
    one_is_enough = attempt.ask.until is Until.ONE_CALL

    def has_enough() -> bool:
        answers_in_words = found.outcome_count == known and reply.outbox.content.size > longest_content
        # An engine that counts only at the end would leave its tokens out of the usage.
        has_gone_past_it = one_is_enough and stream.counts_as_it_goes and found.outcome_count > known + 1
        return answers_in_words or has_gone_past_it

    return has_enough


def _has_arrived(attempt: Attempt, delta: Delta, read: list[Delta]) -> bool:
    """Returns whether the rest of one read holds all that follows the thought, so that a cut could only lose it."""
    rest = list(dropwhile(lambda one: one is not delta, read))[1:]
    if not attempt.thought_block or not any(one.finish == "stop" for one in rest):
        return False
    text = "".join(one.content for one in rest)
    is_split_by_engine = bool(delta.reasoning) and (text.strip() or any(one.calls for one in rest))
    has_call = attempt.reply.rules.vocabulary.call_openers.occurs(text)
    return bool(is_split_by_engine or has_call or attempt.thought_block[1] in text)


def _stops_here(stops: Stops, delta: Delta, stream: Stream) -> bool:
    """Applies the stop strings to a delta, and returns whether we end the reply with it before the engine does.

    An engine that counts its tokens only at the end may write on for a while, so that they are not lost.
    """
    stops.apply(delta)
    if stops.found is None:
        return False
    stream.note_stop(delta.index, stops.found)
    if delta.finish or not (stream.counts_as_it_goes or stops.dropped >= _MOST_DROPPED):
        return False
    delta.finish, delta.stop = "stop", stops.found
    return True


def _check_room(attempts: list[Attempt], stream: Stream) -> None:
    """Raises an overflow if no token fitted.

    LMDeploy before 0.18 answers a prompt that is too long with 200, no text and `length`.
    """
    nothing_fitted = all(not attempt.reader.size and attempt.reply.finish == "length" for attempt in attempts)
    if nothing_fitted and not (stream.usage or {}).get("completion_tokens"):
        message = f"{TOO_LONG} for the model's context: the engine stopped before its first token."
        raise ProxyError(400, message, OVERFLOW, param="messages")
