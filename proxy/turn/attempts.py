"""Reading the replies of one turn: from the engine's stream, through the core, to events and the trace."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol

from proxy.core.dialects.vocabulary import unnarrowed, with_row
from proxy.core.events import Choice, Event, Hint, Json, Logprobs, Reason, Rejected
from proxy.core.judge import Judge
from proxy.core.reply import Delta, Reply
from proxy.core.rules import Rules
from proxy.core.tools.validation import Check, check_here
from proxy.errors import OVERFLOW, TOO_LONG, ProxyError
from proxy.prompt.plan import Ask, Profile
from proxy.request.chat import ChatRequest
from proxy.trace import Cost, RawReply, Trace
from proxy.turn.checker import Checker
from proxy.turn.policy import Policy
from proxy.upstream.stream import Stream

Emit = Callable[[list[Event]], Awaitable[None]]

_WARNINGS = {
    Hint.LONE_CLOSER: (
        "A reasoning block was closed but never opened. If the prompt opens it, set --reasoning-open yes."
    ),
    Hint.UNREAD_MARKUP: "Call markup was seen but not understood. --record or --inspect shows it.",
}


class ReplySource(Protocol):
    """Where replies come from: a connection to an engine, or a recording."""

    async def profile(self, request: ChatRequest) -> Profile: ...
    async def ask(self, ask: Ask) -> Stream: ...
    def failed(self, error: ProxyError) -> None: ...
    def finished(self, ask: Ask, stream: Stream, *, empty: bool, cut: bool) -> None: ...


def rules_for(
    ask: Ask, policy: Policy, profile: Profile, *, live: bool, opened_is_known: bool = True, check: Check = check_here
) -> Rules:
    """How the reply to an ask is read."""
    request = ask.request
    tools = request.tools.only(()) if ask.answer_only else request.tools
    expects_call = ask.constraint is not None
    judge = Judge(
        tools,
        results=request.results if tools.allowed else (),
        unknown_tools_are_calls=policy.unknown_tools_are_calls and not request.forced,
        check=check,
    )
    vocabulary = with_row(policy.vocabulary(prompted=profile.writes_calls or expects_call), profile.learnt)
    return Rules(
        unnarrowed(vocabulary) if ask.opening(profile) else vocabulary,
        judge,
        answer_schema=None if expects_call else request.answer_schema,
        constrained=expects_call or ask.answer_only or request.only_answers_in_format,
        expects_call=expects_call,
        may_start_in_reasoning=not opened_is_known,
        first_only=request.parallel is False,
        live=live and request.n == 1,
    )


class Attempts:
    """Runs one turn's attempts, and notes each in the trace. It does not know why one is made."""

    def __init__(self, source: ReplySource, policy: Policy, trace: Trace) -> None:
        self._source = source
        self._policy = policy
        self._trace = trace
        self.checker = Checker(trace.warn)
        self._started = time.monotonic()
        self._kept: list[Reply] = []

    def close(self) -> None:
        """Only when the turn is over is it known how much of each reply has become content."""
        self._trace.replies = [
            RawReply(
                r.raw, r.spans, "".join(r.parsed_reasoning), r.parsed_calls, r.content, r.reasoning, r.calls, r.finish
            )
            for r in self._kept
        ]

    async def read_quietly(self, ask: Ask) -> tuple[Reply, list[Event]] | None:
        """A later attempt, of which nothing is sent until it has been judged. None if it fails."""
        with suppress(ProxyError):
            return await self.read_held(ask)
        return None

    async def read_held(self, ask: Ask, emit: Emit | None = None) -> tuple[Reply, list[Event]]:
        """The events are returned. `emit` is only told that the engine has begun."""
        events: list[Event] = []

        async def keep(more: list[Event]) -> None:
            events.extend(more)
            if emit:
                await emit([])

        (reply,) = await self.read(ask, keep, live=False)
        if not reply.is_only_calls and (afresh := await self._read_afresh(reply)):
            return afresh, afresh.take()
        return reply, events

    async def _read_afresh(self, reply: Reply) -> Reply | None:
        """A model may pass over the start that we wrote for it, and write a whole call."""
        afresh = reply.without_our_start()
        while afresh and afresh.step():
            await self.checker.pause()
        if not afresh or not afresh.is_only_calls:
            return None
        self._trace.fallbacks.append("The model began its call anew, so the start that was written for it was dropped.")
        self._kept = [afresh if kept is reply else kept for kept in self._kept]
        return afresh

    async def read(self, ask: Ask, emit: Emit, *, live: bool = True, until_prose: bool = False) -> list[Reply]:
        """With `until_prose`, the engine is stopped if the reply becomes an answer in words."""
        stream = await self._source.ask(ask)
        replies: list[Reply] = []
        try:
            profile = await self._source.profile(ask.request)
            rules = rules_for(
                ask,
                self._policy,
                profile,
                live=live and self._trace.live,
                opened_is_known=stream.opened_is_known,
                check=self.checker.check,
            )
            replies = [Reply(rules, stream.opened) for _ in range(ask.n)]
            if begun := ask.opening(profile):
                for reply in replies:
                    reply.begin_with(begun.text, begun.closing or "")
            await self._follow(stream, replies, emit, until_prose=until_prose)
            _check_room(replies, stream)
        except ProxyError as error:
            self._source.failed(error)
            raise
        finally:
            for reply in replies:
                reply.stop_reading()
            await stream.close()
            self._note(ask, replies, stream)
        empty = all(reply.empty for reply in replies)
        self._source.finished(ask, stream, empty=empty, cut=all(reply.finish == "length" for reply in replies))
        return replies

    async def _follow(self, stream: Stream, replies: list[Reply], emit: Emit, *, until_prose: bool) -> None:
        """Feed the replies until the stream ends, or no more of it is wanted. Closing it then stops the engine."""
        trace = self._trace
        begun = False
        stopped = False
        while not stopped and (deltas := await stream.read()):
            events: list[Event] = []
            for delta in deltas:
                reply = replies[delta.index]
                reply.feed(delta)
                while reply.step():
                    await self.checker.pause()
                unwanted = (stream.counts_as_it_goes and reply.ran_away) or (until_prose and reply.is_long_prose)
                if unwanted and not reply.finish:
                    await self._end_early(reply)
                    stopped = all(other.finish for other in replies)
                if len(replies) > 1:
                    events.append(Choice(delta.index))
                events += reply.take()
                if delta.logprobs:
                    events.append(Logprobs(delta.logprobs))
                if trace.first_token is None and not delta.is_empty:
                    trace.first_token = time.monotonic() - self._started
            # The status can still tell of a reply that ends before its first token.
            if events or not (begun or (reply.empty and reply.finish)):
                begun = True
                await emit(events)
            for delta in deltas:
                self._check(replies[delta.index])

    async def _end_early(self, reply: Reply) -> None:
        reply.feed(Delta(finish="stop"))
        while reply.step():
            await self.checker.pause()

    def _check(self, reply: Reply) -> None:
        if broken := reply.broken:
            message = f"The call to {broken.name} was started but cannot be finished: {broken.detail}."
            raise ProxyError(
                400, message, "tool_call_cut_off" if broken.reason is Reason.CUT_OFF else "invalid_tool_call"
            )
        if reply.held > self._policy.max_held:
            message = f"More than {self._policy.max_held} characters of the reply are held back. See --max-held."
            raise ProxyError(400, message, "reply_too_large")

    def _note(self, ask: Ask, replies: list[Reply], stream: Stream) -> None:
        trace = self._trace
        if usage := stream.usage:
            trace.usage = _with_output(trace.usage, usage) if trace.usage else usage
            is_second_attempt = bool(ask.more) or ask.answer_only
            trace.costs.append(
                Cost(_count(usage, "prompt_tokens"), _count(usage, "completion_tokens"), is_second_attempt)
            )
        trace.extras |= stream.extras
        for reply in replies:
            trace.rejections += [outcome for outcome in reply.outcomes if isinstance(outcome, Rejected)]
            if trace.detailed:
                self._kept.append(reply)
            for hint, warning in _WARNINGS.items():
                if hint in reply.hints:
                    trace.warn(warning)


def _check_room(replies: list[Reply], stream: Stream) -> None:
    """LMDeploy before 0.18 answers a prompt that is too long with 200, no text and `length`."""
    nothing_fitted = all(reply.empty and reply.finish == "length" for reply in replies)
    if nothing_fitted and not (stream.usage or {}).get("completion_tokens"):
        message = f"{TOO_LONG} for the model's context: the engine stopped before its first token."
        raise ProxyError(400, message, OVERFLOW, param="messages")


def _count(usage: Json, key: str) -> int:
    count = usage.get(key)
    return count if isinstance(count, int) and count > 0 else 0


def _with_output(first: Json, later: Json) -> Json:
    """Agents take the prompt's tokens for the size of the conversation, so a later prompt is not added."""
    written = _count(first, "completion_tokens") + _count(later, "completion_tokens")
    usage = first | {"completion_tokens": written, "total_tokens": _count(first, "prompt_tokens") + written}
    details = [found for part in (first, later) if isinstance(found := part.get("completion_tokens_details"), dict)]
    if details:
        keys = dict.fromkeys(key for found in details for key in found)
        usage["completion_tokens_details"] = {key: sum(_count(found, key) for found in details) for key in keys}
    return usage
