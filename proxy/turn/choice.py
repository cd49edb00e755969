"""One choice of a turn, from its first reply to its last event. It decides what is asked again, and in what order.

Every call that it delivers was written whole by the model, in one generation. Text that was sent stays, and so do
sound calls and their order.
"""

from dataclasses import dataclass, replace

from proxy.core.events import Call, Event, Finished, Json, Reason, Rejected, Text, rejection
from proxy.core.mending.shortfalls import Shortfall, shortfalls
from proxy.core.mending.stalls import end_of_announcement, is_silent
from proxy.errors import ProxyError
from proxy.prompt.plan import Ask
from proxy.trace import Trace
from proxy.turn import ending
from proxy.turn.attempt import NOTHING, WORDS, Attempt
from proxy.turn.attempts import Emit
from proxy.turn.follow_ups.answer_format import AnswerFormat
from proxy.turn.follow_ups.faulty_calls import CallMender
from proxy.turn.follow_ups.forbidden import CallWatch, forbids_calls
from proxy.turn.follow_ups.forced import ForcedCall, demand_again
from proxy.turn.follow_ups.stalls import after_announcement, after_silence, words_after_the_call
from proxy.turn.follow_ups.thoughts import after_the_thought
from proxy.turn.follow_ups.unknown_tools import ask_with_results, with_calls_in_place
from proxy.turn.ladder import Ladder
from proxy.turn.policy import Policy


@dataclass(frozen=True)
class _Mended:
    """What has become of a reply: its calls, the attempts whose words go out, and how it still falls short."""

    calls: list[Call]
    speakers: list[Attempt]
    last: Attempt
    left: list[Shortfall]
    more_words: str = ""


class ChoiceRun:
    """The work on one choice. Call `run` or `go_on_from`, and send `last_events` when every choice is done."""

    def __init__(self, ladder: Ladder, policy: Policy, trace: Trace, emit: Emit) -> None:
        self.calls: list[Call] = []
        self._ladder = ladder
        self._request = ladder.request
        self._policy = policy
        self._trace = trace
        self._emit = emit
        self._held = WORDS if self._request.calls_or_answers_in_format else NOTHING
        self._may_stall = not (self._request.forced or self._request.has_own_grammar or self._request.continues)
        self._sent = 0
        """How many of the calls have gone out live."""
        self._last: Attempt | None = None
        """The attempt whose ending is the choice's."""
        self._ran_out_of_tokens = False

    async def run(self) -> None:
        request = self._request
        ladder = self._ladder
        if request.forced:
            await self._mend_reply(await ForcedCall(ladder, self._trace, self._emit).get())
        elif forbids_calls(request):
            self._last = await CallWatch(ladder, self._trace, self._emit).run()
        else:
            await self._mend_reply(await ladder.demand(Ask(request), self._emit, self._held))

    async def go_on_from(self, first: Attempt) -> None:
        """Takes a first reply that the engine wrote together with those of the other choices."""
        self._ladder.charge(first)
        await self._mend_reply(first)

    async def _mend_reply(self, first: Attempt) -> None:
        if self._may_stall:
            first = await after_the_thought(first, self._ladder, self._emit, self._held) or first
        if self._may_stall and self._request.declarations and self._ladder.reask and is_silent(first.reply):
            await self._close(first)
            first = await after_silence(first, self._ladder, self._emit, self._held) or first
        mended = await self._mended(first)
        self.calls = mended.calls
        self._sent = len(first.reply.findings.live_calls)
        self._last = mended.last
        self._report(mended)
        if self._held and not self.calls:
            answer = await AnswerFormat(self._ladder, self._trace, self._emit).fit(mended.last)
            self._last = answer or mended.last
            self._ran_out_of_tokens = answer is None
            return
        await self._close(first, release=bool(self._held))
        for at, later in enumerate(mended.speakers[1:], 1):
            has_spoken = any(earlier.reply.content for earlier in mended.speakers[:at])
            await self._emit([Text("\n\n")] if has_spoken and later.reply.content else [])
            await self._close(later, release=True)
        if mended.more_words:
            mended.last.record.use("content")
            await self._emit([Text(mended.more_words)])

    async def _mended(self, attempt: Attempt) -> _Mended:
        """Mends a reply's faulty calls, and lets the model go on if the reply still falls short."""
        await CallMender(attempt, self._ladder, self._trace).run()
        left = shortfalls(attempt.reply)
        as_it_is = _Mended(attempt.reply.calls, [attempt], attempt, left)
        unknown = [one.outcome for one in left if one.kind == "unknown_tool" and isinstance(one.outcome, Rejected)]
        if not self._ladder.reask or attempt.reply.cut:
            return as_it_is
        if self._request.forced and not as_it_is.calls:
            second = await demand_again(attempt, self._ladder)
            return _Mended(second.reply.calls, [attempt], second, []) if second else as_it_is
        # The next reply could hold an unreadable call again, which would then leave its place.
        if unknown and not self._request.forced and all(one.kind != "unreadable" for one in left):
            return await self._after_unknown_tools(as_it_is, unknown) or as_it_is
        return (self._may_stall and await self._after_announcement(attempt)) or as_it_is

    async def _after_unknown_tools(self, first: _Mended, failed: list[Rejected]) -> _Mended | None:
        async def use(second: Attempt) -> _Mended | None:
            later = await self._mended(second)
            is_stuck = any(isinstance(one.outcome, Rejected) and one.kind != "in_doubt" for one in later.left)
            if not later.calls and (is_stuck or not later.last.reply.content.strip()):
                return None
            calls = await with_calls_in_place(first.last, failed, later.calls, self._ladder)
            if calls is None:
                return None
            first.last.reply.findings.discard(list(failed))
            left = [one for one in first.left if one.kind != "unknown_tool"] + later.left
            return replace(later, calls=calls, speakers=first.speakers + later.speakers, left=left)

        return await self._ladder.climb([await ask_with_results(first.last, failed, self._ladder)], use)

    async def _after_announcement(self, first: Attempt) -> _Mended | None:
        async def use(second: Attempt) -> _Mended | None:
            words = words_after_the_call(first, second)
            if words is not None:
                await CallMender(second, self._ladder, self._trace).run()
            if words is None or not second.reply.calls:
                return None
            first.reply.findings.discard([])
            return _Mended(second.reply.calls, [first], second, shortfalls(second.reply), words)

        end = end_of_announcement(first.reply)
        return None if end is None else await self._ladder.climb([after_announcement(first, end)], use)

    def _report(self, mended: _Mended) -> None:
        """Notes in the trace how the reply still falls short. An answer in a format is still to be asked for."""
        is_answered_later = bool(self._held) and is_silent(mended.last.reply)
        for shortfall in mended.left:
            if shortfall.kind == "stall" and (is_answered_later or not self._may_stall):
                continue
            self._trace.stalls += shortfall.kind == "stall"
            if isinstance(shortfall.outcome, Rejected) and shortfall.kind == "in_doubt":
                self._trace.rejections.append(shortfall.outcome)
            elif shortfall.outcome:
                self._trace.lost.append(shortfall.outcome.name)
            if warning := ending.warning_for(shortfall, mended.last.reply):
                self._trace.warn(warning)

    async def _close(self, attempt: Attempt, *, release: bool = False) -> None:
        if events := [*(attempt.release() if release else []), *attempt.close()]:
            await self._emit(events)

    def last_events(self, extras: Json) -> list[Event]:
        """Returns the calls and the finish reason. Raises if a promise to the client cannot be kept."""
        assert self._last
        reply = self._last.reply
        if call := ending.broken_strict_call(self._request, self.calls):
            self._trace.rejections.append(rejection(call, Reason.SCHEMA, call.problem or ""))
            raise ending.strict_call_error(call)
        cut_off = [one.name for one in reply.outcomes if isinstance(one, Rejected) and one.reason is Reason.CUT_OFF]
        self._trace.lost += cut_off
        if cut_off and not self.calls and self._policy.cut_off_is_error:
            message = "The reply was cut off inside a tool call. Raise the token limit, or write less in one call."
            raise ProxyError(400, message, "tool_call_cut_off")
        finish = "length" if self._ran_out_of_tokens else reply.finish or "stop"
        if self._request.forced and not self.calls:
            finish = self._finish_without_the_call(self._last)
        reason = ending.finish_reason(finish, has_calls=bool(self.calls))
        self._trace.finish = reason
        return [*self.calls[self._sent :], Finished(reason, reply.stop or None, extras)]

    def _finish_without_the_call(self, last: Attempt) -> str:
        """Returns the finish reason if the reply was only cut off before its forced call, and raises otherwise."""
        has_answered = "content" in last.record.used
        if not has_answered and (last.reply.cut or self._ladder.is_out_of_tokens):
            return "length" if self._ladder.is_out_of_tokens else last.reply.finish or "stop"
        if not self._request.has_own_grammar:
            raise ending.no_call_error()
        self._trace.warn("tool_choice demands a call, but the client's own grammar decided the reply, and it has none.")
        return last.reply.finish or "stop"
