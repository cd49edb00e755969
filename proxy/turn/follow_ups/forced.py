"""Getting the call that `tool_choice` demands: reasoning, then a call that we begin, and at last a schema."""

from contextlib import suppress
from dataclasses import replace

from proxy.core.events import Outcome, Reason, Rejected
from proxy.core.mending.shortfalls import failed_calls
from proxy.core.reply import Reply
from proxy.core.values.tree import Object
from proxy.errors import StepError
from proxy.prompt.constraint import MAX_CALLS, Constraint
from proxy.prompt.own_words import call_opening
from proxy.prompt.plan import Ask
from proxy.request.chat import ChatRequest
from proxy.trace import Cause, Step, Trace
from proxy.turn.attempt import EVERYTHING, NOTHING, WORDS, Attempt
from proxy.turn.attempts import Emit
from proxy.turn.ladder import Ladder


def under_constraint(request: ChatRequest) -> Ask:
    """Returns the ask that holds the engine to a call that `tool_choice` allows."""
    tools = tuple(request.tools.callable)
    constraint = Constraint(tools, or_more=request.parallel is not False)
    return Ask(
        request, cause=Cause.FORCED_CALL, step=Step.CONSTRAIN, reasoning="", expected=tools, constraint=constraint
    )


class ForcedCall:
    """The steps to one choice's first reply, if that must be a call."""

    def __init__(self, ladder: Ladder, trace: Trace, emit: Emit) -> None:
        self._ladder = ladder
        self._trace = trace
        self._emit = emit

    async def get(self) -> Attempt:
        """Returns the first attempt that has a call. If the tokens run out before that, its words are still held."""
        ladder = self._ladder
        last_resort = under_constraint(ladder.request)
        profile = await ladder.profile()
        if profile.reasoning_block and profile.constrains:
            thought = await self._think(profile.reasoning_block[1])
            is_cut_in_reasoning = thought.reply.cut and not thought.reply.content
            if await self._accept(thought) or is_cut_in_reasoning or ladder.is_out_of_tokens:
                return thought
            last_resort = replace(last_resort, reasoning=thought.reply.reasoning)
        if begun := await self._begin(last_resort):
            if await self._accept(begun) or ladder.is_out_of_tokens:
                return begun
            note = "The model did not finish the call that was begun for it, so it was held to a JSON Schema."
            self._trace.fallbacks.append(note)
        return await self._constrain(last_resort)

    async def _think(self, closer: str) -> Attempt:
        """Returns the model's reasoning. It needs its own request, since a call is forced from the first token."""
        request = self._ladder.request
        ask = Ask(request, options={"stop": [*request.stop_strings, closer]}, cause=Cause.FORCED_CALL, step=Step.THINK)
        thought = await self._ladder.demand(ask, self._emit, WORDS)
        if thought.reply.stop == closer:  # that stop string was ours, so the reply counts as ended by the model
            thought.reply.stop = None
        # A model that can also answer without thinking may have done so, in words.
        if thought.reply.content and not thought.reply.outcomes:
            self._trace.fallbacks.append("The model answered in words where it had to call, and they were withheld.")
        return thought

    async def _begin(self, last_resort: Ask) -> Attempt | None:
        """Returns a call that we have begun for the model.

        Live mode leaves this step out, since only a call under a schema is safe to send live.
        """
        start = (await self._ladder.profile()).call_start
        if start and not self._trace.live:
            opening = call_opening(start, last_resort.expected)
            with suppress(StepError):
                ask = replace(last_resort, step=Step.BEGIN, opening=opening, constraint=None)
                return await self._ladder.demand(ask, self._emit, EVERYTHING)
        return None

    async def _constrain(self, ask: Ask) -> Attempt:
        # Text that the limit cuts off under a schema is the start of the call, and no content.
        is_bound = (await self._ladder.profile()).constrains
        attempt = await self._ladder.demand(ask, self._emit, WORDS if is_bound else NOTHING)
        reply = attempt.reply
        if len(reply.calls) == MAX_CALLS and not reply.findings.live_calls:
            reply.findings.drop_repeats()
        if reply.calls or reply.finish != "length":
            await self._emit(attempt.release())
        return attempt

    async def _accept(self, attempt: Attempt) -> bool:
        """Sends what the attempt has held, if it has a call that can be sent or mended."""
        reply = attempt.reply
        has_a_call = (bool(reply.calls) or _has_begun_arguments(reply)) and not _leaves_our_start_as_text(reply)
        if has_a_call:
            await self._emit(attempt.release())
        return has_a_call


async def demand_again(first: Attempt, ladder: Ladder) -> Attempt | None:
    """Returns an attempt whose calls take the place of a reply that has none, and none that could be mended."""
    if _unreadable_calls(first.reply):
        return None
    failed = failed_calls(first.reply)
    reasons = " ".join(dict.fromkeys(f"Your call could not be used: {call.detail}." for call in failed[:MAX_CALLS]))
    names = ", ".join(tool.name for tool in ladder.request.tools.callable)
    complaint = first.complaint(f"{reasons} You must reply with a call to one of these tools: {names}.".strip())
    complaints = (*first.ask.complaints, complaint)

    async def use(second: Attempt) -> Attempt | None:
        if not second.reply.calls or any(call.problem for call in second.reply.calls):
            return None
        first.reply.findings.discard(list(failed))
        return second

    ask = replace(under_constraint(ladder.request), step=Step.COMPLAIN, reason=reasons, complaints=complaints)
    return await ladder.climb([ask], use)


def _unreadable_calls(reply: Reply) -> list[Rejected]:
    return [call for call in failed_calls(reply) if call.reason is Reason.UNREADABLE and call.name]


def _leaves_our_start_as_text(reply: Reply) -> bool:
    """Returns whether the model has spoilt the call that we began, so that our own words would become content."""
    usable: list[Outcome] = [*reply.calls, *_unreadable_calls(reply)]
    return bool(reply.our_start) and all(
        reply.findings.candidate_of(one).start > len(reply.our_start) for one in usable
    )


def _has_begun_arguments(reply: Reply) -> bool:
    """Returns whether an unreadable call has come so far that some of it may be sound."""
    written = (reply.findings.candidate_of(call).arguments for call in _unreadable_calls(reply))
    return any(isinstance(arguments, Object) and arguments.pairs for arguments in written)
