"""With tools and `response_format`, the engine can be given only the tools. An answer is made to fit here."""

from proxy.core.events import Event, Reason, Rejected, Text
from proxy.core.mending.names import as_call_to
from proxy.core.tools.schema import Schema
from proxy.core.tools.toolset import Tool
from proxy.errors import ProxyError, StepError
from proxy.prompt.plan import Ask
from proxy.trace import Cause, Step, Trace
from proxy.turn.attempt import EVERYTHING, Attempt
from proxy.turn.attempts import Emit
from proxy.turn.ladder import Ladder

_TOO_MANY_REQUESTS = 429


class AnswerFormat:
    """Sends an answer that fits the client's format, in the place of the held words of a reply without a call."""

    def __init__(self, ladder: Ladder, trace: Trace, emit: Emit) -> None:
        self._ladder = ladder
        self._request = ladder.request
        self._trace = trace
        self._emit = emit

    async def fit(self, first: Attempt) -> Attempt | None:
        """Returns the attempt whose answer was sent, or None if the token limit has left no room for one that fits."""
        if (answer := await self._called_answer(first)) is not None:
            first.record.use("content")
            await self._emit([Text(answer)])
            return first
        first.close()
        problem = None if first.reply.cut else await self._problem(first)
        if problem is None:
            return await self._send(first)
        if self._ladder.is_out_of_tokens:
            await self._send(first)
            return None
        second = await self._rewrite(first, problem)
        if second and (second.reply.finish != "stop" or not await self._problem(second)):
            return await self._send(second)
        if second and self._request.format_is_strict:
            raise ProxyError(502, "The answer does not fit the strict response_format.", "invalid_answer")
        self._trace.warn("The answer does not fit response_format, and the engine gave no better one.")
        return await self._send(first)

    async def _called_answer(self, attempt: Attempt) -> str | None:
        """Returns the arguments of a call that is named after the format, if they fit it."""
        reply = attempt.reply
        unknown = [o for o in reply.outcomes if isinstance(o, Rejected) and o.reason is Reason.UNKNOWN_TOOL]
        named = [call for call in unknown if reply.rules.judge.is_answer(reply.findings.candidate_of(call))]
        if len(named) != 1:
            return None
        tool = Tool("answer", self._request.answer_schema or {})
        call = await self._ladder.checker.run(as_call_to(reply, named[0], tool))
        if call is None or call.problem:
            return None
        self._trace.fallbacks.append("The model wrote its answer as a call named after response_format.")
        return call.arguments

    async def _rewrite(self, first: Attempt, problem: str) -> Attempt | None:
        """Returns an answer that was written again under the format.

        An engine alone would have kept to the format or failed, so a passing error must reach the client.
        """
        reason = f"The check said: {problem}."
        ask = Ask(self._request, cause=Cause.FORMAT, step=Step.CONSTRAIN, reason=reason, reasoning=first.thought)
        try:
            second = await self._ladder.demand(ask, _discard, EVERYTHING)
        except StepError:
            return None
        except ProxyError as error:
            if self._request.format_is_strict or error.status == _TOO_MANY_REQUESTS or error.status >= 500:
                raise
            return None
        second.close()
        return second

    async def _problem(self, attempt: Attempt) -> str | None:
        return await self._ladder.checker.problem(attempt.reply.content, Schema(self._request.answer_schema))

    async def _send(self, attempt: Attempt) -> Attempt:
        await self._emit(attempt.release_words())
        return attempt


async def _discard(events: list[Event]) -> None:
    """Does nothing. Everything of a rewrite is held, so there is nothing to send."""
