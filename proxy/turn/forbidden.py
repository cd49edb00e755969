"""A reply with a call although `tool_choice` is `none`. If it is nothing but the call, it is asked for again in words.

Such a request is read without tools, so that its text stays untouched. A second reading, with the tools, only says
for how long that text must wait, and whether the operator must hear of it.
"""

from dataclasses import replace

from proxy.core.events import Event, Text
from proxy.core.mending.faults import doubts, failed_calls
from proxy.core.reader import Delta, Reader
from proxy.core.reply import Reply
from proxy.core.rules import Rules
from proxy.prompt.plan import Ask
from proxy.request.chat import ChatRequest
from proxy.trace import Cause, Step, Trace
from proxy.turn.attempt import WORDS, Attempt
from proxy.turn.attempts import Emit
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

    def __init__(self, rules: Rules, ladder: Ladder, trace: Trace, emit: Emit) -> None:
        tools = rules.judge.tools
        self._rules = replace(rules, judge=replace(rules.judge, tools=tools.only(tools.by_name)))
        self._reader = Reader(self._rules)
        self._ladder = ladder
        self._trace = trace
        self._emit = emit
        self._held: list[Event] = []

    @property
    def _has_words(self) -> bool:
        return self._reader.reply.outbox.content_size > 0

    async def emit(self, events: list[Event]) -> None:
        await self._read(self._reader, Delta("".join(event.text for event in events if isinstance(event, Text))))
        if self._has_words or not self._ladder.reask:
            events = self._take() + events
        else:
            self._held += [event for event in events if isinstance(event, WORDS)]
            events = [event for event in events if not isinstance(event, WORDS)]
        await self._emit(events)

    async def settle(self, first: Attempt) -> Attempt:
        """Returns the attempt whose words the client gets, and sends those that were held."""
        await self.emit(first.close())
        await self._read(self._reader, Delta(finish=first.reply.finish, stop=first.reply.stop))
        second = None
        if self._held and _is_only_call_markup(self._reader.reply):
            complaints = (first.complaint(_IN_WORDS),)
            ask = Ask(first.ask.request, cause=Cause.FORBIDDEN_CALL, step=Step.COMPLAIN, complaints=complaints)
            second = await self._ladder.climb([ask], self._use)
        if second is None:
            if self._reader.reply.calls or failed_calls(self._reader.reply):
                self._trace.warn("tool_choice is none, but the model wrote a call. It was sent as content.")
            await self._emit(self._take())
            return first
        first.record.used.remove("content")
        await self._emit(second.release())
        return second

    async def _use(self, second: Attempt) -> Attempt | None:
        second.close()
        reader = Reader(self._rules)
        await self._read(reader, Delta(second.reply.content, finish=second.reply.finish))
        return second if reader.reply.content.strip() and not reader.reply.outcomes else None

    async def _read(self, reader: Reader, delta: Delta) -> None:
        await self._ladder.checker.run(reader.read(delta))

    def _take(self) -> list[Event]:
        events = self._held
        self._held = []
        return events


def _is_only_call_markup(reply: Reply) -> bool:
    return bool(reply.calls or failed_calls(reply) or doubts(reply)) and not reply.content.strip()
