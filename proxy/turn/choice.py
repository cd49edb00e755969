"""One choice of a turn, from its first reply to its last event. It decides what is asked again, and in what order.

What was sound is never generated again: text that was sent stays, and so do sound calls, their values and their order.
"""

from proxy.core.events import Call, Event, Finished, Reason, Rejected, Text, rejection
from proxy.core.mending.faults import doubts
from proxy.core.mending.further_calls import further_calls
from proxy.core.mending.stalls import announced_call, is_silent
from proxy.errors import ProxyError
from proxy.prompt.plan import Ask
from proxy.trace import Trace
from proxy.turn import ending
from proxy.turn.answer_format import AnswerFormat
from proxy.turn.attempt import NOTHING, WORDS, Attempt
from proxy.turn.attempts import Emit
from proxy.turn.doubts import meant_calls, meant_further_calls
from proxy.turn.failed_calls import FailedCalls
from proxy.turn.faulty_calls import CallMender
from proxy.turn.forbidden import CallWatch, forbids_calls
from proxy.turn.forced import ForcedCall
from proxy.turn.ladder import Ladder
from proxy.turn.policy import Policy
from proxy.turn.stalls import after_silence, announced_calls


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
        self._sent = 0
        """How many of the calls have gone out live."""
        self._last: Attempt | None = None
        """The attempt whose ending is the choice's."""
        self._ran_out_of_tokens = False

    async def run(self) -> None:
        request = self._request
        ladder = self._ladder
        if request.forced:
            await self._settle(await ForcedCall(ladder, self._trace, self._emit).get())
        elif forbids_calls(request):
            self._last = await CallWatch(ladder, self._trace, self._emit).run()
        else:
            await self._settle(await ladder.demand(Ask(request), self._emit, self._held))

    async def go_on_from(self, first: Attempt) -> None:
        """Takes a first reply that the engine wrote together with those of the other choices."""
        self._ladder.charge(first)
        await self._settle(first)

    async def _settle(self, first: Attempt) -> None:
        may_stall = not (self._request.forced or self._request.has_own_grammar or self._request.continues)
        if may_stall and self._ladder.reask and is_silent(first.reply):
            await self._close(first)
            first = await after_silence(first, self._ladder, self._emit, self._held) or first
        self._last = first
        mender = CallMender(first, self._ladder, self._trace)
        await mender.run()
        second = await FailedCalls(first, self._ladder).ask_again()
        await mender.run()  # a name that was mended may show a fault in the arguments
        self.calls = list(first.reply.calls)
        self._sent = len(first.reply.found.live_calls)
        if may_stall:
            await self._end_the_stall(first)
        if not second and self._ladder.reask:
            await self._settle_doubts(first)
        if second:
            first = await self._add(first, second)
        elif ending.ends_in_a_failed_call(first.reply):
            self._trace.warn(ending.LEFT_AS_CONTENT)
        if self._held and not self.calls:
            answer = await AnswerFormat(self._ladder, self._trace, self._emit).fit(first)
            self._last = answer or first
            self._ran_out_of_tokens = answer is None
        else:
            await self._close(first, release=bool(self._held))
        if not second and not self._request.forced:
            await self._settle_further_calls(first)

    async def _end_the_stall(self, first: Attempt) -> None:
        if self.calls:
            return
        cut = announced_call(first.reply)
        second = await announced_calls(first, cut, self._ladder) if cut and self._ladder.reask else None
        if await self._take_calls(second):
            first.reply.found.discard_empty_opener()
        elif cut or (is_silent(first.reply) and not self._held):
            self._trace.stalls += 1
            self._trace.warn(ending.ANNOUNCED if cut else ending.SILENT)

    async def _settle_doubts(self, first: Attempt) -> None:
        in_doubt = doubts(first.reply)
        if in_doubt and await self._take_calls(await meant_calls(first, in_doubt, self._ladder)):
            called = {None, *(call.name for call in self.calls)}
            first.reply.found.discard([doubt for doubt in in_doubt if doubt.name in called])

    async def _settle_further_calls(self, first: Attempt) -> None:
        ladder = self._ladder
        further = await ladder.checker.run(further_calls(first.reply))
        meant = await meant_further_calls(first, further, ladder) if further and ladder.reask else []
        self.calls += meant
        if len(meant) < len(further):
            self._trace.warn(ending.FURTHER_CALL)

    async def _take_calls(self, second: Attempt | None) -> bool:
        """Makes a second attempt's calls the choice's, once they are mended. Returns False if it has none."""
        if second:
            await CallMender(second, self._ladder, self._trace).run()
        if second and second.reply.calls:
            self.calls = list(second.reply.calls)
            self._last = second
        return bool(self.calls)

    async def _add(self, first: Attempt, second: Attempt) -> Attempt:
        """Sends a second attempt that takes the place of failed markup. Returns it, for the words that it may hold."""
        sound = {(call.name, call.arguments) for call in self.calls}
        self.calls += [call for call in second.reply.calls if (call.name, call.arguments) not in sound]
        self._last = second
        if self._held and not self.calls:
            return second
        await self._close(first, release=True)
        if not self._request.forced:
            paragraph = [Text("\n\n")] if first.reply.content and second.reply.content else []
            await self._emit([*paragraph, *second.release()])
        return second

    async def _close(self, attempt: Attempt, *, release: bool = False) -> None:
        if events := [*(attempt.release() if release else []), *attempt.close()]:
            await self._emit(events)

    def last_events(self) -> list[Event]:
        """Returns the calls and the finish reason. Raises if a promise to the client cannot be kept."""
        assert self._last
        reply = self._last.reply
        if call := ending.broken_strict_call(self._request, self.calls):
            self._trace.rejections.append(rejection(call, Reason.SCHEMA, call.problem or ""))
            raise ending.strict_call_error(call)
        cut_in_a_call = any(isinstance(o, Rejected) and o.reason is Reason.CUT_OFF for o in reply.outcomes)
        if cut_in_a_call and not self.calls and self._policy.cut_off_is_error:
            message = "The reply was cut off inside a tool call. Raise the token limit, or write less in one call."
            raise ProxyError(400, message, "tool_call_cut_off")
        finish = "length" if self._ran_out_of_tokens else reply.finish or "stop"
        if self._request.forced and not self.calls:
            finish = self._finish_without_the_call(self._last)
        reason = ending.finish_reason(finish, has_calls=bool(self.calls))
        self._trace.finish = reason
        return [*self.calls[self._sent :], Finished(reason, reply.stop or None)]

    def _finish_without_the_call(self, last: Attempt) -> str:
        """Returns the finish reason if the reply was only cut off before its forced call, and raises otherwise."""
        has_answered = "content" in last.record.used
        if not has_answered and (last.reply.cut or self._ladder.is_out_of_tokens):
            return "length" if self._ladder.is_out_of_tokens else last.reply.finish or "stop"
        if not self._request.has_own_grammar:
            raise ending.no_call_error()
        self._trace.warn("tool_choice demands a call, but the client's own grammar decided the reply, and it has none.")
        return last.reply.finish or "stop"
