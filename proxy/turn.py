"""One turn: ask the engine, read its reply, hold the calls, ask again where that helps, and deliver.

Text goes out as it comes. Calls go out last, once nothing can fail any more.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol

from proxy.constraint import Constraint
from proxy.core.events import Call, Choice, End, Event, Finished, Json, Logprobs, Reason, Reasoning, Rejected, Text
from proxy.core.extractor import Rules
from proxy.core.judge import Judge
from proxy.core.output import rejection
from proxy.core.reply import Reply
from proxy.core.validation import problem_with
from proxy.engines.base import Ask, Profile
from proxy.engines.stream import Stream
from proxy.errors import ProxyError
from proxy.policy import Policy
from proxy.reask import complaint, mended
from proxy.request import ChatRequest
from proxy.trace import RawReply, Trace

Emit = Callable[[list[Event]], Awaitable[None]]


class Source(Protocol):
    """Where replies come from: a connection to an engine, or a recording."""

    async def profile(self, request: ChatRequest) -> Profile: ...
    async def ask(self, ask: Ask) -> Stream: ...
    def failed(self, error: ProxyError) -> None: ...
    def finished(self, ask: Ask, stream: Stream, *, empty: bool) -> None: ...


@dataclass
class _Answer:
    """One choice: the reply that stands, and the calls that will be sent."""

    reply: Reply
    calls: list[Call]


class Turn:
    """The first `emit` comes when the engine has begun to answer, and may be empty. The last ends with End."""

    def __init__(self, request: ChatRequest, source: Source, policy: Policy, trace: Trace, emit: Emit) -> None:
        self._request = request
        self._source = source
        self._policy = policy
        self._trace = trace
        self._sink = emit
        self._emit = self._emit_and_keep if trace.detailed else emit
        self._profile = Profile()
        self._started = time.monotonic()
        self._formatted = bool(request.declarations) and request.answer_schema is not None and not request.forced
        self._held: list[Event] = []
        """Text that may yet be replaced by an answer in the client's format."""

    async def run(self) -> None:
        request = self._request
        self._profile = await self._source.profile(request)
        if request.n > 1 and self._profile.has_n and not self._formatted:
            replies = await self._read(self._first_ask(request.n, thought=""), self._emit)
            answers = [_Answer(reply, reply.output.calls) for reply in replies]
        else:
            answers = [await self._answer(index) for index in range(request.n)]
        events: list[Event] = []
        for index, answer in enumerate(answers):
            events += [Choice(index), *self._last_events(answer)]
        self._trace.calls = [call for answer in answers for call in answer.calls]
        await self._emit([*events, End(self._trace.usage)])

    async def _emit_and_keep(self, events: list[Event]) -> None:
        self._trace.events += events
        await self._sink(events)

    async def _emit_all_but_text(self, events: list[Event]) -> None:
        self._held += [event for event in events if isinstance(event, Text | Logprobs)]
        await self._emit([event for event in events if not isinstance(event, Text | Logprobs)])

    def _first_ask(self, n: int = 1, *, thought: str | None, options: Json | None = None) -> Ask:
        ask = Ask(self._request, n, options or {})
        if not self._request.forced:
            return ask
        return replace(ask, constraint=Constraint(tuple(self._request.tools.callable)), thought=thought)

    async def _answer(self, index: int) -> _Answer:
        request, options = self._request, {}
        if index:
            await self._emit([Choice(index)])
            if isinstance(seed := request.options.get("seed"), int):
                options = {"seed": seed + index}
        emit = self._emit_all_but_text if self._formatted else self._emit
        if request.forced and self._profile.constrains and self._profile.thinking:
            reply = await self._think_then_call(self._profile.thinking[1], options)
        else:
            (reply,) = await self._read(self._first_ask(thought="", options=options), emit)
        answer = await self._mend(reply, emit)
        answer.reply.output.finish()
        if events := answer.reply.take():
            await emit(events)
        if self._formatted:
            await self._fit_format(answer)
        return answer

    async def _think_then_call(self, closer: str, options: Json) -> Reply:
        """A constraint binds from the first token, so reasoning gets a request of its own."""
        request, before = self._request, _written(self._trace.usage)
        (first,) = await self._read(Ask(request, options=options | {"stop": [*request.stops, closer]}), self._emit)
        output = first.output
        if first.stop == closer:
            first.stop = None
        if first.finish != "stop" or first.stop or output.delivered or output.calls:
            return first
        if isinstance(limit := request.options.get("max_tokens"), int):
            options = options | {"max_tokens": max(1, limit - _written(self._trace.usage) + before)}
        ask = self._first_ask(thought="".join(output.thought), options=options)
        try:
            stream = await self._source.ask(ask)
        except ProxyError:
            if output.said or output.outcomes:
                return first
            raise
        return (await self._read(ask, self._emit, stream))[0]

    async def _mend(self, first: Reply, emit: Emit) -> _Answer:
        request, trace = self._request, self._trace
        wrong = complaint(request, first)
        more = wrong.messages(first) if wrong else ()
        for _ in range(self._policy.reask if wrong else 0):
            assert wrong
            trace.reasks.append(False)
            ask = Ask(request, more=more, constraint=wrong.constraint, thought="" if wrong.constraint else None)
            attempt = await self._attempt(ask)
            if attempt is None:
                break
            second, events = attempt
            if (calls := mended(wrong, first, second)) is not None:
                trace.reasks[-1] = True
                trace.rejections += [_broken(o) for o in wrong.faulty if isinstance(o, Call)]
                first.output.discard(wrong.faulty)
                if wrong.constraint:
                    return _Answer(first, calls)
                await emit(events)
                return _Answer(second, calls)
            more += (complaint(request, second) or wrong).messages(second)
        return _Answer(first, first.output.calls)

    async def _fit_format(self, answer: _Answer) -> None:
        """With tools and `response_format`, an answer without a call that does not fit is written again."""
        schema, output, events = self._request.answer_schema, answer.reply.output, self._held
        self._held = []
        if not answer.calls and not answer.reply.cut and problem_with("".join(output.said), schema):
            attempt = await self._attempt(Ask(self._request, answer_only=True, thought="".join(output.thought)))
            if attempt and (attempt[0].finish != "stop" or not problem_with("".join(attempt[0].output.said), schema)):
                answer.reply, events = attempt[0], [e for e in attempt[1] if not isinstance(e, Reasoning)]
            else:
                self._trace.warn("The answer does not fit response_format, and the engine gave no better one.")
        await self._emit(events)

    async def _attempt(self, ask: Ask) -> tuple[Reply, list[Event]] | None:
        """A later attempt, of which nothing is sent until it has been judged. None if it fails."""
        events: list[Event] = []

        async def keep(more: list[Event]) -> None:
            events.extend(more)

        with suppress(ProxyError):
            (reply,) = await self._read(ask, keep, live=False)
            return reply, events
        return None

    def _rules(self, ask: Ask, live: bool) -> Rules:
        request, policy = self._request, self._policy
        tools = request.tools.only(()) if ask.answer_only else request.tools
        answers_only = request.answer_schema is not None and not request.declarations
        return Rules(
            policy.vocabulary(prompted=self._profile.written or ask.constraint is not None),
            Judge(
                tools, request.results if tools.allowed else (), policy.unknown_tools_are_calls and not request.forced
            ),
            answer_schema=None if ask.constraint else request.answer_schema,
            constrained=ask.constraint is not None or ask.answer_only or answers_only,
            expects_call=ask.constraint is not None,
            first_only=request.parallel is False,
            live=live and self._trace.live and request.n == 1,
        )

    async def _read(self, ask: Ask, emit: Emit, stream: Stream | None = None, *, live: bool = True) -> list[Reply]:
        stream = stream or await self._source.ask(ask)
        trace, rules = self._trace, self._rules(ask, live)
        replies = [Reply(rules, stream.opened) for _ in range(ask.n)]
        begun = False
        try:
            while deltas := await stream.read():
                events: list[Event] = []
                for delta in deltas:
                    reply = replies[delta.index]
                    reply.feed(delta)
                    while reply.step():
                        await asyncio.sleep(0)
                    if ask.n > 1:
                        events.append(Choice(delta.index))
                    events += reply.take()
                    if delta.logprobs:
                        events.append(Logprobs(delta.logprobs))
                    if trace.first_token is None and (delta.content or delta.reasoning or delta.calls):
                        trace.first_token = time.monotonic() - self._started
                if events or not begun:
                    begun = True
                    await emit(events)
                self._check(reply)
        except ProxyError as error:
            self._source.failed(error)
            raise
        finally:
            await stream.close()
            self._note(replies, stream)
        self._source.finished(ask, stream, empty=all(reply.empty for reply in replies))
        return replies

    def _check(self, reply: Reply) -> None:
        if broken := reply.output.broken:
            message = f"The call to {broken.name} was started but cannot be finished: {broken.detail}."
            raise ProxyError(
                400, message, "tool_call_cut_off" if broken.reason is Reason.CUT_OFF else "invalid_tool_call"
            )
        if reply.held > self._policy.max_held:
            message = f"More than {self._policy.max_held} characters of the reply are held back. See --max-held."
            raise ProxyError(400, message, "reply_too_large")

    def _note(self, replies: list[Reply], stream: Stream) -> None:
        trace = self._trace
        trace.usage = _summed(trace.usage, stream.usage)
        for reply in replies:
            trace.rejections += [outcome for outcome in reply.output.outcomes if isinstance(outcome, Rejected)]
            if trace.detailed:
                trace.replies.append(RawReply(reply.raw, reply.output.spans))
            if reply.output.lone_closer:
                trace.warn(
                    "A reasoning block was closed but never opened. If the prompt opens it, set --reasoning-open yes."
                )
            if reply.output.unread_markup:
                trace.warn("Call markup was seen but not understood. --record or --inspect shows it.")

    def _last_events(self, answer: _Answer) -> list[Event]:
        reply, calls, tools = answer.reply, answer.calls, self._request.tools.by_name
        for call in calls:
            if call.problem and call.name in tools and tools[call.name].strict:
                self._trace.rejections.append(_broken(call))
                message = f"The call to the strict tool {call.name} does not fit its schema: {call.problem}."
                raise ProxyError(502, message, "invalid_tool_call")
        cut = any(isinstance(o, Rejected) and o.reason is Reason.CUT_OFF for o in reply.output.outcomes)
        if cut and not calls and self._policy.cut_off_is_error:
            message = "The reply was cut off inside a tool call. Raise the token limit, or write less in one call."
            raise ProxyError(400, message, "tool_call_cut_off")
        reply.output.finish()
        self._trace.finish = reason = "tool_calls" if calls and reply.finish == "stop" else reply.finish or "stop"
        return [*reply.take(), *calls[reply.output.delivered :], Finished(reason, reply.stop or None)]


def _broken(call: Call) -> Rejected:
    return rejection(call, Reason.SCHEMA, call.problem or "")


def _written(usage: Json | None) -> int:
    count = (usage or {}).get("completion_tokens")
    return count if isinstance(count, int) else 0


def _summed(total: Json | None, more: Json | None) -> Json | None:
    if not total or not more:
        return total or more
    summed = dict(total)
    for key, value in more.items():
        before = total.get(key)
        if isinstance(value, dict) and isinstance(before, dict):
            summed[key] = _summed(before, value)
        elif isinstance(value, int | float) and isinstance(before, int | float):
            summed[key] = before + value
        elif before is None:
            summed[key] = value
    return summed
