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
from proxy.prompt.constraint import MAX_CALLS
from proxy.prompt.plan import Ask, Profile
from proxy.request.chat import ChatRequest
from proxy.trace import Trace
from proxy.turn.attempts import Attempts, Emit, ReplySource
from proxy.turn.policy import Policy
from proxy.turn.reask import Complaint, complaint, forced_constraint, mended

_SCHEMA_AFTER_ALL = "The model did not finish the call that was begun for it, so it was held to a JSON Schema."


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
        """Text that may yet be replaced, by a forced call or by an answer in the client's format."""

    async def run(self) -> None:
        request = self._request
        self._profile = await self._source.profile(request)
        if request.n > 1 and self._profile.has_n and not request.calls_or_answers_in_format:
            replies = await self._attempts.read(self._first_ask(request.n, reasoning=""), self._emit)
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

    def _first_ask(self, n: int = 1, *, reasoning: str | None, options: Json | None = None) -> Ask:
        ask = Ask(self._request, n, options or {})
        if not self._request.forced:
            return ask
        return replace(ask, constraint=forced_constraint(self._request), reasoning=reasoning)

    async def _answer(self, index: int) -> _Answer:
        request = self._request
        options = {}
        if index:
            await self._emit([Choice(index)])
            if isinstance(seed := request.options.get("seed"), int):
                options = {"seed": seed + index}
        emit = self._emit_all_but_text if request.calls_or_answers_in_format else self._emit
        if request.forced and self._profile.constrains and self._profile.reasoning_block:
            reply = await self._think_then_call(self._profile.reasoning_block[1], options)
        elif request.forced:
            reply = await self._call(self._first_ask(reasoning="", options=options))
        else:
            (reply,) = await self._attempts.read(self._first_ask(reasoning="", options=options), emit)
        answer = await self._mend(reply, emit)
        if events := answer.reply.close():
            await emit(events)
        if request.calls_or_answers_in_format:
            await self._fit_format(answer)
        return answer

    async def _think_then_call(self, closer: str, options: Json) -> Reply:
        """A constraint binds from the first token, so reasoning gets a request of its own."""
        request = self._request
        before = _completion_tokens(self._trace.usage)
        ask = Ask(request, options=options | {"stop": [*request.stop_strings, closer]})
        (first,) = await self._attempts.read(ask, self._emit_all_but_text, live=False, until_prose=True)
        first.forget_stop(closer)
        words = self._held
        self._held = []
        # A model that can also answer without thinking may have done so, in words.
        answered = bool(first.content) and not first.outcomes
        if first.calls or (first.cut and not answered):
            await self._emit(words)
            return first
        if answered:
            self._trace.fallbacks.append("The model answered in words where it had to call, and they were withheld.")
        elif isinstance(limit := request.options.get("max_tokens"), int):
            options = options | {"max_tokens": max(1, limit - _completion_tokens(self._trace.usage) + before)}
        return await self._call(self._first_ask(reasoning=first.reasoning, options=options))

    async def _call(self, ask: Ask) -> Reply:
        """A forced call: in the model's own words, or else under a schema. Only that is safe to send live."""
        if self._profile.call_start and not self._trace.live:
            reply, events = await self._attempts.read_held(replace(ask, in_own_words=True), self._emit)
            # A model that rambles on to the token limit looks like one whose call was too long.
            stands = reply.calls or (reply.finish != "length" and not reply.content.strip())
            if stands and not complaint(self._request, reply):
                await self._emit(events)
                return reply
            self._trace.fallbacks.append(_SCHEMA_AFTER_ALL)
        (reply,) = await self._attempts.read(ask, self._emit)
        if len(reply.calls) == MAX_CALLS and not reply.sent_calls:
            reply.drop_repeats()
        return reply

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
            self._trace.fallbacks.append(_SCHEMA_AFTER_ALL)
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
        if self._request.forced and not calls and (reply.content.strip() or not reply.cut):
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


def _completion_tokens(usage: Json | None) -> int:
    count = (usage or {}).get("completion_tokens")
    return count if isinstance(count, int) else 0
