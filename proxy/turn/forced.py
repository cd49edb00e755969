"""Getting the call that `tool_choice` demands: reasoning, then the model's own words, and at last a schema."""

from dataclasses import replace

from proxy.core.events import Event, Logprobs, Text
from proxy.core.reply import Reply
from proxy.prompt.constraint import MAX_CALLS
from proxy.prompt.plan import Ask, Profile
from proxy.trace import Trace
from proxy.turn.attempts import Attempts, Emit
from proxy.turn.reask import complaint

SCHEMA_AFTER_ALL = "The model did not finish the call that was begun for it, so it was held to a JSON Schema."


class ForcedCall:
    """The attempts at one choice's first reply, if that must be a call."""

    def __init__(self, attempts: Attempts, profile: Profile, trace: Trace, emit: Emit) -> None:
        self._attempts = attempts
        self._profile = profile
        self._trace = trace
        self._emit = emit
        self._words: list[Event] = []
        """Text that the model wrote while it was free to think."""

    async def get(self, ask: Ask) -> Reply:
        block = self._profile.reasoning_block
        if block and self._profile.constrains:
            return await self._think_then_call(ask, block[1])
        return await self._call(ask)

    async def _think_then_call(self, ask: Ask, closer: str) -> Reply:
        """A call is forced from the first token, so reasoning gets a request of its own."""
        request = ask.request
        before = self._completion_tokens()
        free = Ask(request, options=ask.options | {"stop": [*request.stop_strings, closer]})
        (first,) = await self._attempts.read(free, self._emit_all_but_words, live=False, until_prose=True)
        first.forget_stop(closer)
        # A model that can also answer without thinking may have done so, in words.
        answered = bool(first.content) and not first.outcomes
        if first.calls or (first.cut and not answered):
            await self._emit(self._words)
            return first
        if answered:
            self._trace.fallbacks.append("The model answered in words where it had to call, and they were withheld.")
        elif isinstance(limit := request.options.get("max_tokens"), int):
            spent = self._completion_tokens() - before
            ask = replace(ask, options=ask.options | {"max_tokens": max(1, limit - spent)})
        return await self._call(replace(ask, reasoning=first.reasoning))

    async def _call(self, ask: Ask) -> Reply:
        """Only a call under a schema is safe to send live."""
        if self._profile.call_start and not self._trace.live:
            reply, events = await self._attempts.read_held(replace(ask, in_own_words=True), self._emit)
            # A model that rambles on to the token limit looks like one whose call was too long.
            stands = reply.calls or (reply.finish != "length" and not reply.content.strip())
            if stands and not complaint(ask.request, reply):
                await self._emit(events)
                return reply
            self._trace.fallbacks.append(SCHEMA_AFTER_ALL)
        (reply,) = await self._attempts.read(ask, self._emit)
        if len(reply.calls) == MAX_CALLS and not reply.sent_calls:
            reply.drop_repeats()
        return reply

    async def _emit_all_but_words(self, events: list[Event]) -> None:
        self._words += [event for event in events if isinstance(event, Text | Logprobs)]
        await self._emit([event for event in events if not isinstance(event, Text | Logprobs)])

    def _completion_tokens(self) -> int:
        count = (self._trace.usage or {}).get("completion_tokens")
        return count if isinstance(count, int) else 0
