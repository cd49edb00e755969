"""What the attempts of one choice may take together: the client's token limit, its thinking budget, and generations."""

from collections import Counter

from proxy.core.events import Json
from proxy.profile import Profile
from proxy.prompt.ask import Ask
from proxy.request.chat import ChatRequest
from proxy.trace import Cause, Step
from proxy.turn.attempt import Attempt
from proxy.turn.policy import Policy

MAX_CONTINUATIONS = 10
"""How often the model may go on from its own text, in one choice."""
_ONE_COUNT = {Cause.UNKNOWN_TOOL: Cause.FAULTY_CALL}
"""A reply with several faults is answered once, so these causes share their count."""


def thinking_budget(request: ChatRequest, policy: Policy, profile: Profile) -> int | None:
    """Returns the budget that we must keep to. There is none if the engine does that itself."""
    if request.options.get(profile.own_budget) is not None:
        return None
    return policy.reasoning_budget if request.thinking_budget is None else request.thinking_budget


class Budget:
    def __init__(self, request: ChatRequest, policy: Policy, index: int) -> None:
        self._request = request
        self._policy = policy
        self._index = index
        limit = request.options.get("max_tokens")
        self._tokens_left = limit if isinstance(limit, int) and limit > 0 else None
        self._thought_tokens = 0
        self._is_untouched = True
        self._has_engine_failed = False
        self._continuations = 0
        self._complaints: Counter[Cause] = Counter()

    @property
    def is_out_of_tokens(self) -> bool:
        return self._tokens_left is not None and self._tokens_left <= 0

    def allows(self, ask: Ask, profile: Profile) -> bool:
        if self.is_out_of_tokens or (ask.opening and not profile.continues):
            return False
        if ask.step is Step.CONTINUE:
            return self._may_continue and (self._policy.reask > 0 or ask.cause is Cause.BUDGET)
        if ask.step is Step.COMPLAIN:
            told = self._complaints[_ONE_COUNT.get(ask.cause, ask.cause)]
            return told < self._policy.reask and not self._has_engine_failed
        return True

    @property
    def _may_continue(self) -> bool:
        return self._continuations < MAX_CONTINUATIONS and not self._has_engine_failed

    def fitted(self, ask: Ask, profile: Profile) -> Ask:
        """Returns the ask with what is left of the limits."""
        request = self._request
        if self._is_untouched and "max_tokens" not in request.options:
            self._tokens_left = profile.default_limit
        options: Json = {}
        if self._index and isinstance(seed := request.options.get("seed"), int):
            options["seed"] = seed + self._index
        if self._tokens_left is not None and not self._is_untouched:
            options["max_tokens"] = self._tokens_left
        if request.options.get("min_tokens") and not self._is_untouched:
            options["min_tokens"] = 0
        budget = thinking_budget(request, self._policy, profile)
        is_last_continuation = ask.step is Step.CONTINUE and self._continuations + 1 == MAX_CONTINUATIONS
        is_bound_or_begun = ask.step is Step.CONSTRAIN or bool(
            ask.expected or (ask.opening and ask.opening.text.strip())
        )
        return ask._replace(
            n=1,
            choice=self._index,
            options=ask.options | options,
            may_end_thought=self._may_continue and not (is_last_continuation or is_bound_or_begun or request.continues),
            thought_limit=None if budget is None else budget - self._thought_tokens,
        )

    def charge(self, attempt: Attempt) -> None:
        """Takes an attempt off the budget. One that ran into the token limit has used it up, whatever was counted."""
        ask = attempt.ask
        self._is_untouched = False
        self._thought_tokens += attempt.thought_tokens
        self._continuations += ask.step is Step.CONTINUE
        self._complaints[_ONE_COUNT.get(ask.cause, ask.cause)] += ask.step is Step.COMPLAIN
        if self._tokens_left is not None:
            has_run_out = attempt.reply.finish == "length" and not attempt.stopped_by
            self._tokens_left = 0 if has_run_out else self._tokens_left - attempt.tokens

    def note_failure(self) -> None:
        """Notes that the engine has failed. From now on it is asked only for what the client has demanded."""
        self._has_engine_failed = True
