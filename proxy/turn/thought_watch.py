"""When a model that is still thinking has thought enough. It watches one reply until the first word of its answer."""

from proxy.core.events import Event, Reasoning
from proxy.core.mending.loops import Loops
from proxy.request.chat import ChatRequest
from proxy.trace import Cause, Step
from proxy.turn.attempt import Attempt
from proxy.turn.policy import Policy
from proxy.upstream.stream import Stream

_SHARE_OF_THE_ANSWER = 4
_MOST_KEPT_FOR_THE_ANSWER = 4096
_SHORT_THOUGHT = 16
_SHORT_CALL = 48
"""Less room than so many tokens would end the thought for nothing."""


def thinking_budget(request: ChatRequest, policy: Policy, own_budget: str) -> int | None:
    """Returns the budget that we must keep to. There is none if the engine does that itself."""
    if request.options.get(own_budget) is not None:
        return None
    return policy.reasoning_budget if request.thinking_budget is None else request.thinking_budget


class ThoughtWatch:
    """Counts the tokens of one reply's thought, and says when it is to be ended."""

    def __init__(self, attempt: Attempt, stream: Stream, policy: Policy) -> None:
        ask = attempt.ask
        profile = attempt.record.profile
        assert profile
        self._attempt = attempt
        self._stream = stream
        self._tokens = 0
        self._limits: dict[Cause, int] = {}
        self._loops: Loops | None = None
        if not profile.continues or ask.step not in (Step.ASK, Step.THINK) or ask.request.continues:
            return
        if (budget := thinking_budget(ask.request, policy, profile.own_budget)) is not None:
            self._limits[Cause.BUDGET] = budget
        limit = stream.token_limit or 0
        least = _SHORT_CALL if limit >= _SHORT_CALL + _SHORT_THOUGHT else 0
        kept = min(max(limit // _SHARE_OF_THE_ANSWER, least), _MOST_KEPT_FOR_THE_ANSWER)
        if policy.reask and kept and ask.request.declarations:
            self._limits[Cause.TOKEN_LIMIT] = limit - kept
        self._loops = Loops() if policy.reask else None

    def trigger(self, events: list[Event], *, is_newest: bool) -> Cause | None:
        """Takes the events of one more delta. The engine's own count holds only for the newest that has come."""
        self._tokens += 1
        thought = [event.text for event in events if type(event) is Reasoning]
        if not thought:
            return None
        if is_newest and self._stream.counts_as_it_goes:
            self._tokens = self._stream.tokens_written or self._tokens
        attempt = self._attempt
        attempt.thought_tokens = self._tokens
        cause = Cause.LOOP if self._loops and self._loops.add("".join(thought)) else None
        for limit_cause, limit in self._limits.items():
            if self._tokens >= limit:
                cause = cause or limit_cause
        reply = attempt.reply
        is_thinking = cause and not (reply.finish or reply.outbox.content_size or reply.findings.outcome_count)
        return cause if is_thinking and attempt.thought_block else None
