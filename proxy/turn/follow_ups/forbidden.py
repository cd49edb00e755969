"""A reply with a call although `tool_choice` is `none`. If it is nothing but the call, it is asked for again in words.

Such a request is read without tools, so that its text stays untouched. A second reading, with the tools, only says
for how long that text must wait, and whether the operator must hear of it.
"""

from dataclasses import replace

from proxy.core.events import Event
from proxy.core.mending.shortfalls import failed_calls
from proxy.core.reader import Delta, Reader
from proxy.core.reply import Reply
from proxy.prompt.plan import Ask
from proxy.request.chat import ChatRequest
from proxy.trace import Cause, Step, Trace
from proxy.turn.attempt import NOTHING, WORDS, Attempt
from proxy.turn.attempts import Emit
from proxy.turn.follow_ups.thoughts import after_the_thought
from proxy.turn.ladder import Ladder

_IN_WORDS = "You cannot call a tool now. Answer in words."


def forbids_calls(request: ChatRequest) -> bool:
    """Returns whether the client has tools, and wants words.

    A format or a grammar leaves the model no room for a call.
    """
    is_free = request.answer_schema is None and not request.has_own_grammar and not request.continues
    return bool(request.tools.by_name) and not request.tools.allowed and is_free


class CallWatch:
    """Passes one reply's events on, but holds its content while that could be nothing but call markup."""

    def __init__(self, ladder: Ladder, trace: Trace, emit: Emit) -> None:
        self._ladder = ladder
        self._trace = trace
        self._emit = emit
        self._with_tools: Reader | None = None
        self._heard: Reply | None = None
        self._held: list[Event] = []

    async def run(self) -> Attempt:
        """Makes the attempts, and returns the one whose words the client has got."""
        first = await self._ladder.demand(Ask(self._ladder.request), self._pass_on, listener=self._listen)
        await self._pass_on(first.close())
        if second := await after_the_thought(first, self._ladder, self._pass_on, NOTHING, self._listen):
            first = second
            await self._pass_on(first.close())
        seen = await self._listen(first.reply, Delta(finish=first.reply.finish, stop=first.reply.stop))
        if self._ladder.reask and _is_only_call_markup(seen) and (second := await self._ask_for_words(first)):
            first.record.used = [part for part in first.record.used if part != "content"]
            await self._emit(second.release())
            return second
        if seen.calls or failed_calls(seen):
            self._trace.warn("tool_choice is none, but the model wrote a call. It was sent as text.")
        await self._emit(self._take())
        return first

    async def _listen(self, reply: Reply, delta: Delta) -> Reply:
        """Returns the second reading, after one more piece. It needs the raw piece: content has lost its frames."""
        if self._with_tools is None or reply is not self._heard:
            self._with_tools = _reader_with_tools(reply)
            self._heard = reply
        await self._ladder.checker.run(self._with_tools.read(delta))
        return self._with_tools.reply

    async def _pass_on(self, events: list[Event]) -> None:
        has_words = self._with_tools is not None and self._with_tools.reply.outbox.content_size > 0
        if has_words or not self._ladder.reask:
            events = self._take() + events
        else:
            self._held += [event for event in events if isinstance(event, WORDS)]
            events = [event for event in events if not isinstance(event, WORDS)]
        await self._emit(events)

    async def _ask_for_words(self, first: Attempt) -> Attempt | None:
        complaints = (first.complaint(_IN_WORDS),)
        ask = Ask(first.ask.request, cause=Cause.FORBIDDEN_CALL, step=Step.COMPLAIN, complaints=complaints)
        return await self._ladder.climb([ask], self._if_in_words)

    async def _if_in_words(self, second: Attempt) -> Attempt | None:
        second.close()
        reply = second.reply
        reader = _reader_with_tools(reply)
        await self._ladder.checker.run(reader.read(Delta(reply.raw, finish=reply.finish)))
        has_call_markup = reader.reply.outcomes or reply.parsed_calls
        return second if reader.reply.content.strip() and not has_call_markup else None

    def _take(self) -> list[Event]:
        events = self._held
        self._held = []
        return events


def _reader_with_tools(reply: Reply) -> Reader:
    """Returns a new reader for the same reply, to which every declared tool is allowed."""
    judge = reply.rules.judge
    with_tools = replace(judge, tools=judge.tools.only(judge.tools.by_name))
    return Reader(replace(reply.rules, judge=with_tools, live=False), reply.opened)


def _is_only_call_markup(reply: Reply) -> bool:
    return bool(reply.calls or failed_calls(reply)) and not reply.content.strip()
