"""One turn: ask the engine, hold the calls, ask again where that helps, and deliver.

Text goes out as it comes. Calls go out last, once nothing can fail any more. It knows no API and no engine.
"""

from dataclasses import dataclass, replace
from functools import partial

from proxy.core.events import (
    Call,
    Choice,
    End,
    Event,
    Finished,
    Json,
    Logprobs,
    Reason,
    Reasoning,
    Rejected,
    Text,
    rejection,
)
from proxy.core.reply import Reply
from proxy.errors import ProxyError
from proxy.prompt.plan import Ask, Profile
from proxy.request.chat import ChatRequest
from proxy.trace import Trace
from proxy.turn.attempts import Attempts, Emit, ReplySource
from proxy.turn.forced import SCHEMA_AFTER_ALL, ForcedCall
from proxy.turn.policy import Policy
from proxy.turn.reask import Complaint, complaint, forced_constraint, mended


@dataclass
class _Answer:
    """One choice: the reply that stands, and the calls that will be sent."""

    reply: Reply
    calls: list[Call]
    sent: int
    """How many of them have gone out live."""

    @classmethod
    def of(cls, reply: Reply) -> "_Answer":
        return cls(reply, reply.calls, len(reply.sent_calls))


class Turn:
    """One request of a client, from its first attempt to its last event.

    The first `emit` comes when the engine has begun to answer, and may be empty. The last ends with End.
    """

    def __init__(self, request: ChatRequest, source: ReplySource, policy: Policy, trace: Trace, emit: Emit) -> None:
        self._request = request
        self._source = source
        self._policy = policy
        self._trace = trace
        self._emit = partial(_emit_and_keep, trace, emit) if trace.detailed else emit
        self._profile = Profile()
        self._attempts = Attempts(source, policy, trace)
        self._held: list[Event] = []
        """Text that may yet be replaced, by an answer in the client's format."""

    async def run(self) -> None:
        try:
            await self._run()
        finally:
            self._attempts.close()

    async def _run(self) -> None:
        request = self._request
        self._profile = await self._source.profile(request)
        if request.n > 1 and self._profile.has_n and not request.calls_or_answers_in_format:
            replies = await self._attempts.read(self._first_ask(request.n, {}), self._emit)
            answers = [_Answer.of(reply) for reply in replies]
        else:
            answers = [await self._answer(index) for index in range(request.n)]
        events: list[Event] = []
        for index, answer in enumerate(answers):
            events += [Choice(index), *self._last_events(answer)]
        self._trace.calls = [call for answer in answers for call in answer.calls]
        await self._emit([*events, End(self._trace.usage, self._trace.extras)])

    async def _emit_all_but_text(self, events: list[Event]) -> None:
        self._held += [event for event in events if isinstance(event, Text | Logprobs)]
        await self._emit([event for event in events if not isinstance(event, Text | Logprobs)])

    def _first_ask(self, n: int, options: Json) -> Ask:
        ask = Ask(self._request, n, options)
        if not self._request.forced:
            return ask
        return replace(ask, constraint=forced_constraint(self._request), reasoning="")

    async def _answer(self, index: int) -> _Answer:
        request = self._request
        options = {}
        if index:
            await self._emit([Choice(index)])
            if isinstance(seed := request.options.get("seed"), int):
                options = {"seed": seed + index}
        emit = self._emit_all_but_text if request.calls_or_answers_in_format else self._emit
        ask = self._first_ask(1, options)
        if request.forced:
            reply = await ForcedCall(self._attempts, self._profile, self._trace, emit).get(ask)
        else:
            (reply,) = await self._attempts.read(ask, emit)
        answer = await self._mend(reply, emit)
        if events := answer.reply.close():
            await emit(events)
        if request.calls_or_answers_in_format:
            await self._fit_format(answer)
        return answer

    async def _mend(self, first: Reply, emit: Emit) -> _Answer:
        request = self._request
        trace = self._trace
        wrong = complaint(request, first)
        if wrong is None:
            return _Answer.of(first)
        ask = Ask(request, constraint=wrong.constraint, reasoning="" if wrong.constraint else None)
        ask = self._told(ask, wrong, first)
        for _ in range(self._policy.reask):
            trace.reasks.append(False)
            attempt = await self._ask_again(ask, wrong, first)
            if attempt is None:
                break
            second, events = attempt
            if (calls := mended(wrong, first, second)) is not None:
                trace.reasks[-1] = True
                trace.rejections += [_broken(o) for o in wrong.faulty if isinstance(o, Call)]
                first.discard(wrong.faulty)
                if not wrong.constraint:
                    paragraph = [Text("\n\n")] if first.content and second.content else []
                    await emit([*first.close(), *paragraph, *events, *second.close()])
                    return _Answer(second, calls, sent=len(first.sent_calls))
                return _Answer(first, calls, sent=len(first.sent_calls))
            ask = self._told(ask, complaint(request, second) or wrong, second)
        if any(isinstance(outcome, Rejected) for outcome in wrong.faulty):
            trace.warn("The reply ends in a call that failed, so its markup was sent as content.")
        return _Answer.of(first)

    def _told(self, ask: Ask, wrong: Complaint, reply: Reply) -> Ask:
        retort = wrong.retort(reply, opened=self._profile.opened is not None)
        return replace(ask, more=ask.more + wrong.messages(reply), retorts=(*ask.retorts, retort))

    async def _ask_again(self, ask: Ask, wrong: Complaint, first: Reply) -> tuple[Reply, list[Event]] | None:
        if wrong.constraint and self._profile.call_start:
            attempt = await self._attempts.read_quietly(replace(ask, in_own_words=True))
            is_mended = attempt is not None and mended(wrong, first, attempt[0]) is not None
            if is_mended or not wrong.allows_json(self._request):
                return attempt
            self._trace.fallbacks.append(SCHEMA_AFTER_ALL)
        return await self._attempts.read_quietly(ask)

    async def _fit_format(self, answer: _Answer) -> None:
        """With tools and `response_format`, an answer without a call that does not fit is written again."""
        schema = self._request.answer_schema
        problem = self._attempts.checker.problem
        events = self._held
        self._held = []
        if not answer.calls and not answer.reply.cut and await problem(answer.reply.content, schema):
            attempt = await self._attempts.read_quietly(
                Ask(self._request, answer_only=True, reasoning=answer.reply.reasoning)
            )
            if attempt and (attempt[0].finish != "stop" or not await problem(attempt[0].content, schema)):
                answer.reply = attempt[0]
                events = [e for e in attempt[1] if not isinstance(e, Reasoning)]
            else:
                self._trace.warn("The answer does not fit response_format, and the engine gave no better one.")
        await self._emit(events)

    def _last_events(self, answer: _Answer) -> list[Event]:
        reply = answer.reply
        calls = answer.calls
        tools = self._request.tools.by_name
        for call in calls:
            if call.problem and call.name in tools and tools[call.name].strict:
                self._trace.rejections.append(_broken(call))
                message = f"The call to the strict tool {call.name} does not fit its schema: {call.problem}."
                raise ProxyError(502, message, "invalid_tool_call")
        cut = any(isinstance(o, Rejected) and o.reason is Reason.CUT_OFF for o in reply.outcomes)
        if cut and not calls and self._policy.cut_off_is_error:
            message = "The reply was cut off inside a tool call. Raise the token limit, or write less in one call."
            raise ProxyError(400, message, "tool_call_cut_off")
        last_words = reply.close()
        only_cut_off = reply.cut and not reply.content.strip()
        if self._request.forced and not calls and not only_cut_off:
            self._no_call()
        reason = "tool_calls" if calls and reply.finish == "stop" else reply.finish or "stop"
        self._trace.finish = reason
        return [*last_words, *calls[answer.sent :], Finished(reason, reply.stop or None)]

    def _no_call(self) -> None:
        if not self._request.has_own_grammar:
            raise ProxyError(
                502, "tool_choice demands a call, but the model gave none that can be used.", "no_tool_call"
            )
        self._trace.warn("tool_choice demands a call, but the client's own grammar decided the reply, and it has none.")


async def _emit_and_keep(trace: Trace, emit: Emit, events: list[Event]) -> None:
    trace.events += events
    await emit(events)


def _broken(call: Call) -> Rejected:
    return rejection(call, Reason.SCHEMA, call.problem or "")
