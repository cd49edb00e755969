"""The attempts of one choice, within one budget. It does not know what an attempt is for.

Forced calls, mended calls, stalls and format rewrites each list their steps, from the one that keeps the most of the
model's reply to the one that presses it hardest. The ladder makes them in turn, and skips those that it cannot make.
"""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from proxy.core.events import Event, Json
from proxy.errors import ProxyError, StepError
from proxy.profile import Profile
from proxy.prompt.constraint import MAX_CALLS
from proxy.prompt.plan import Ask
from proxy.request.chat import ChatRequest
from proxy.trace import Step
from proxy.turn.attempt import EVERYTHING, NOTHING, Attempt, Held
from proxy.turn.attempts import Attempts, Emit, Listener

T = TypeVar("T")

_STEPS_BEFORE_A_COMPLAINT = 3
"""The most generations before a complaint: think, begin, continue."""


class Ladder:
    """One choice's attempts. Together they keep to the client's token limit and to a number of generations."""

    def __init__(self, attempts: Attempts, request: ChatRequest, index: int, reask: int) -> None:
        self.request = request
        self.checker = attempts.checker
        self.reask = reask
        self._attempts = attempts
        self._index = index
        seed = request.options.get("seed")
        self._options: Json = {"seed": seed + index} if index and isinstance(seed, int) else {}
        limit = request.options.get("max_tokens")
        self._tokens_left = limit if isinstance(limit, int) and limit > 0 else None
        self._is_first = True
        self._generations_left = _STEPS_BEFORE_A_COMPLAINT + reask
        if request.calls_or_answers_in_format:
            self._generations_left -= 1  # kept for the answer in that format
        self._refunds_left = MAX_CALLS

    @property
    def is_out_of_tokens(self) -> bool:
        return self._tokens_left is not None and self._tokens_left <= 0

    @property
    def has_room(self) -> bool:
        return self._generations_left > 0 and not self.is_out_of_tokens

    async def profile(self) -> Profile:
        return await self._attempts.profile(self.request)

    def charge(self, attempt: Attempt) -> None:
        """Takes an attempt off the budget. One that ran into the token limit has used it up, whatever was counted."""
        self._is_first = False
        self._generations_left -= 1
        if self._tokens_left is not None:
            self._tokens_left = 0 if attempt.reply.finish == "length" else self._tokens_left - attempt.tokens

    def refund(self) -> None:
        """Gives back a generation that has mended a call or ended a thought, so that other faults can be mended."""
        if self._refunds_left:
            self._refunds_left -= 1
            self._generations_left += 1

    async def demand(self, ask: Ask, emit: Emit, held: Held = NOTHING, listener: Listener | None = None) -> Attempt:
        """Makes an attempt that the turn cannot do without, so the engine's error is the turn's."""
        (attempt,) = await self._attempts.read(self._within_budget(ask), emit, held, listener)
        self.charge(attempt)
        return attempt

    async def climb(
        self,
        steps: Iterable[Ask],
        use: Callable[[Attempt], Awaitable[T | None]],
        emit: Emit | None = None,
        held: Held = EVERYTHING,
    ) -> T | None:
        """Makes the steps until `use` has a result for one. A last step that complains is made `reask` times."""
        attempt = None
        for ask in steps:
            attempt = await self.try_once(ask, emit, held)
            if attempt and (result := await use(attempt)) is not None:
                return result
        for _ in range(self.reask - 1):
            if attempt is None or attempt.ask.step is Step.CONTINUE or not attempt.ask.complaints:
                break
            complaints = attempt.ask.complaints
            again = replace(attempt.ask, complaints=(*complaints, attempt.complaint(complaints[-1].reason)))
            attempt = await self.try_once(again, emit, held)
            if attempt and (result := await use(attempt)) is not None:
                return result
        return None

    async def try_once(
        self, ask: Ask, emit: Emit | None, held: Held, listener: Listener | None = None, *, is_owed: bool = False
    ) -> Attempt | None:
        """Returns None if the step cannot be made, or if one that is not owed fails before the client has seen it."""
        if not self.has_room or (ask.opening and not (await self.profile()).continues):
            return None
        has_sent = False

        async def pass_on(events: list[Event]) -> None:
            nonlocal has_sent
            if emit and events:
                has_sent = True
                await emit(events)

        try:
            return await self.demand(ask, pass_on, held, listener)
        except StepError:
            return None
        except ProxyError:
            if has_sent or is_owed:
                raise
            self._generations_left = 0  # an engine that has just failed is not pressed further
            return None

    def _within_budget(self, ask: Ask) -> Ask:
        options = ask.options | self._options
        if self._tokens_left is not None and not self._is_first:
            options["max_tokens"] = self._tokens_left
        if self.request.options.get("min_tokens") and not self._is_first:
            options["min_tokens"] = 0
        return replace(ask, n=1, choice=self._index, options=options)
