"""The generations of one turn: from the engine's stream, through the core, to events and the trace."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from itertools import dropwhile
from typing import Protocol

from proxy.core.events import PHASES, Call, ChoiceIndex, Event, Fragment, Json, Logprobs, Reason, Rejected
from proxy.core.mending.stalls import is_silent
from proxy.core.reader import Delta, Reader
from proxy.core.rules import Live
from proxy.errors import OVERFLOW, TOO_LONG, ProxyError, StepError
from proxy.profile import Profile
from proxy.prompt.ask import Ask, Until
from proxy.prompt.plan import is_streamed
from proxy.prompt.stops import Stops, stops_for
from proxy.request.chat import ChatRequest
from proxy.trace import AttemptDetails, AttemptRecord, Trace
from proxy.turn.attempt import Attempt, rules_for
from proxy.turn.checks.checker import Checker
from proxy.turn.policy import Policy
from proxy.turn.report import HINTS
from proxy.turn.thought_watch import ThoughtWatch
from proxy.upstream.stream import WHAT_STOPPED, WRITTEN_IDS, Generation, Stream

Emit = Callable[[list[Event]], Awaitable[None]]

_LONGEST_PREFACE = 400
"""A model that has written this many characters of content is answering in words."""
_CHARACTERS_PER_TOKEN = 3
_MOST_DROPPED = 256
_QUIET_READS = 3
"""Prose is never held for so many tokens, once it has begun."""
_NAP = 0.006
_LONGEST_NAP = 0.06


class ReplySource(Protocol):
    """Where replies come from: a connection to an engine, or a recording."""

    async def profile(self, request: ChatRequest) -> Profile: ...
    async def ask(self, ask: Ask) -> Generation: ...
    async def tokens_in(self, text: str) -> int | None: ...
    def failed(self, error: ProxyError) -> None: ...
    def finished(self, ask: Ask, stream: Stream, *, empty: bool, cut: bool) -> None: ...


class Generations:
    """Makes one turn's generations, and notes each in the trace."""

    def __init__(self, request: ChatRequest, source: ReplySource, policy: Policy, trace: Trace) -> None:
        self._source = source
        self._policy = policy
        self._trace = trace
        self.checker = Checker(request, trace.warn)
        self._started = time.monotonic()
        self._made: list[Attempt] = []

    def close(self) -> None:
        """Completes the records, since only when the turn is over is it known which calls were sent."""
        trace = self._trace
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

    def reasoning_sent(self, choice: int) -> str:
        own = (attempt for attempt in self._made if attempt.record.choice == choice)
        return "".join(attempt.reply.reasoning for attempt in own if "reasoning" in attempt.record.used)

    async def generate(self, ask: Ask, emit: Emit) -> list[Attempt] | ProxyError:
        """Returns an attempt for each of `ask.n` choices. The events that the ask does not hold go to `emit`.

        An error is returned if the client has seen nothing of the generation, and raised otherwise.
        """
        records = self._new_records(ask)
        asked = time.monotonic()
        try:
            stream, profile = await self._source.ask(replace(ask, is_later=bool(self._made)))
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
        attempts: list[Attempt] = []
        try:
            attempts = self._begin(ask, records, stream, profile)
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
            if any(attempt.has_sent for attempt in attempts):
                raise
            return error
        finally:
            for attempt in attempts:
                attempt.stop_reading()
            await stream.close()
            self._note(attempts, stream)
            self._note_durations(stream, asked, begun)
        return attempts

    def _new_records(self, ask: Ask) -> list[AttemptRecord]:
        """Returns a record for each choice. They are in the trace from now on, since a hang is when one looks."""
        trace = self._trace
        records = [AttemptRecord(ask.cause, ask.step, ask.choice + at) for at in range(ask.n)]
        for record in records:
            record.details = AttemptDetails(ask.reason, len(trace.exchanges)) if trace.detailed else None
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
            live=self._trace.live,
            opened_is_known=stream.opened_is_known,
            check=self.checker.check,
        )
        attempts = []
        for record in records:
            reader = Reader(rules, ask.opening.opened if ask.opening else stream.opened)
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
        stops = [stops_for(first.ask, first.profile, stream.opened) for _ in attempts]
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
                if watch and reader.reply.outbox.content_size:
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
            quiet_reads = quiet_reads + 1 if self._nobody_waits(reader, events) else 0
            if quiet_reads > _QUIET_READS and not stopped:
                await stream.nap(min(quiet_reads * _NAP, _LONGEST_NAP))
        # The rest of such a reply may come from another attempt, so nothing of it may wait until then.
        if len(attempts) == 1 and (first.stopped_by or is_silent(first.reply)) and (rest := first.close()):
            await emit(rest)

    def _nobody_waits(self, reader: Reader, events: list[Event]) -> bool:
        """Returns whether the next token can wait a moment, as it can in a call. Reading costs less in batches."""
        is_in_a_call = all(type(event) is Fragment for event in events)
        return is_in_a_call and reader.reply.finish is None and self._trace.live != Live.ALL

    def _check(self, reader: Reader) -> None:
        if broken := reader.broken:
            message = f"The call to {broken.name} was started but cannot be finished: {broken.detail}."
            raise ProxyError(
                400, message, "tool_call_cut_off" if broken.reason is Reason.CUT_OFF else "invalid_tool_call"
            )
        if reader.held > self._policy.max_held:
            message = f"More than {self._policy.max_held} characters of the reply are held back. See --max-held."
            raise ProxyError(400, message, "reply_too_large")

    def _usage_of(self, attempts: list[Attempt], stream: Stream) -> Json:
        """Returns a generation's token counts, with those that the engine has left out.

        One that counts only at the end tells nothing of a thought that we stop, and then counts it as prompt.
        """
        usage = stream.usage or {}
        if not usage and attempts and attempts[0].stopped_by:
            return {"completion_tokens": attempts[0].thought_tokens}
        if usage and (thought := sum(attempt.reasoning_tokens for attempt in attempts)):
            usage = usage | {"completion_tokens_details": {"reasoning_tokens": thought}}
        if usage and self._trace.usage and "prompt_tokens" not in self._trace.usage:
            before = _count(self._trace.usage, "completion_tokens")
            self._trace.usage["prompt_tokens"] = max(0, _count(usage, "prompt_tokens") - before)
        return usage

    def _note_durations(self, stream: Stream, asked: float, begun: float) -> None:
        """Adds the engine's own figures, or else the time before its first event and the time after it."""
        measured = {"prompt_eval": begun - asked, "eval": time.monotonic() - begun}
        for phase in PHASES:
            spent = stream.durations.get(phase, round(measured.get(phase, 0) * 1e9))
            self._trace.durations[phase] = self._trace.durations.get(phase, 0) + spent

    def _note(self, attempts: list[Attempt], stream: Stream) -> None:
        trace = self._trace
        usage = self._usage_of(attempts, stream)
        if usage:
            trace.usage = _with_output(trace.usage, usage) if trace.usage else usage
        of_the_prompt = {key: value for key, value in trace.extras.items() if key.startswith("prompt_")}
        trace.extras |= stream.extras | of_the_prompt
        written = _count(usage, "completion_tokens")
        sizes = [attempt.reader.size - len(attempt.reply.our_start) for attempt in attempts]
        for index, (attempt, size) in enumerate(zip(attempts, sizes, strict=True)):
            if index == 0:
                attempt.record.prompt_tokens = _count(usage, "prompt_tokens")
                attempt.record.completion_tokens = written
                attempt.record.cached_tokens = _count(usage.get("prompt_tokens_details") or {}, "cached_tokens")
            _add_choice_extras(trace.choice_extras.setdefault(attempt.record.choice, {}), stream, index, attempt.ask)
            share = written * size // sum(sizes) if any(sizes) else written
            attempt.tokens = share if "completion_tokens" in usage else size // _CHARACTERS_PER_TOKEN
            if attempt.stopped_by:  # the engine may have run ahead of the place where we cut
                attempt.tokens = attempt.thought_tokens
            self._made.append(attempt)
            attempt.record.finish = "stop" if attempt.stopped_by else attempt.reply.finish
            attempt.record.thought_ended_by = attempt.stopped_by
            attempt.record.ended = time.time_ns()
            trace.rejections += [outcome for outcome in attempt.new_outcomes if isinstance(outcome, Rejected)]
            if not attempt.record.is_second:
                trace.hints |= attempt.reply.findings.hints
        for hint, warning in HINTS.items():
            if hint in trace.hints:
                trace.warn(warning)


def _enough_of(attempt: Attempt, stream: Stream) -> Callable[[], bool] | None:
    """Returns the test of whether the engine can be stopped, for an attempt of which only a call is wanted."""
    reply = attempt.reply
    if attempt.ask.until is Until.END:
        return None
    found = reply.findings
    longest_content = reply.outbox.content_size + _LONGEST_PREFACE
    known = found.outcome_count
    one_is_enough = attempt.ask.until is Until.ONE_CALL

    def has_enough() -> bool:
        answers_in_words = found.outcome_count == known and reply.outbox.content_size > longest_content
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


def _add_choice_extras(extras: Json, stream: Stream, index: int, ask: Ask) -> None:
    """Adds what the engine has added to one choice. Token ids add up over the attempts, as their count does."""
    for key in WHAT_STOPPED:
        extras.pop(key, None)
    for key, value in stream.choice_extras.get(index, {}).items():
        if key in WRITTEN_IDS:
            extras[key] = extras.get(key, []) + value
        elif key not in WHAT_STOPPED or value not in (ask.own_stop, *stream.own_stops):
            extras.setdefault(key, value)


def _count(usage: Json, key: str) -> int:
    count = usage.get(key)
    return count if isinstance(count, int) and count > 0 else 0


def _with_output(first: Json, later: Json) -> Json:
    """Returns the first usage with a later attempt's output added.

    Agents take the prompt's tokens for the conversation's size, so those are not added.
    """
    written = _count(first, "completion_tokens") + _count(later, "completion_tokens")
    usage = first | {"completion_tokens": written, "total_tokens": _count(first, "prompt_tokens") + written}
    details = [found for part in (first, later) if isinstance(found := part.get("completion_tokens_details"), dict)]
    if details:
        keys = dict.fromkeys(key for found in details for key in found)
        usage["completion_tokens_details"] = {key: sum(_count(found, key) for found in details) for key in keys}
    return usage
