"""What one turn tries when the engine refuses its request.

Nothing that is learnt from a refusal is remembered. A history therefore gives the same prompt on every replica, and
one client's mistake changes nothing for another.
"""

import re

from proxy.engines.preparation import OWN_MEDIA, Preparation
from proxy.engines.probes import is_missing
from proxy.errors import ProxyError, without_echo
from proxy.prompt.ask import Ask
from proxy.prompt.plan import Plan
from proxy.prompt.remedies import (
    ABOUT_THE_EFFORT,
    Remedy,
    last_resorts,
    names_an_option,
    refuses_media,
    remedies_for,
    remedies_for_history,
)
from proxy.request.chat import ChatRequest
from proxy.request.media import own_kinds, plain_word
from proxy.trace import Trace

_ABOUT_LENGTH = re.compile(r"context size|too long|max_(completion_)?tokens", re.IGNORECASE)
_ABOUT_THE_REQUEST = (400, 422, 500)
_GIVEN_UP = {
    Remedy.LOOSE_CONSTRAINT: "The engine refused a tool's schema, so only the call's name was constrained.",
    Remedy.NO_CONSTRAINT: "The engine refused to be constrained, so the call could only be checked.",
}


class Refusals:
    """Answers each refusal with one more remedy, as long as there is one. `remedies` are those in force."""

    def __init__(self, preparation: Preparation, trace: Trace) -> None:
        self.remedies: set[Remedy] = set()
        self._preparation = preparation
        self._trace = trace

    async def find_another_way(self, error: ProxyError, ask: Ask, refused: Plan) -> bool:
        """Returns whether the next plan will differ from the refused one.

        It tries what the engine asks for, then what it may mean, and at last asks it as the client would have.
        """
        request = ask.request
        words = without_echo(error.message, refused.body)
        if not is_missing(error) or error.is_overflow or _ABOUT_LENGTH.search(words):
            return False
        about_the_request = error.status in _ABOUT_THE_REQUEST
        if about_the_request and refuses_media(error.status, words) and self._less_media(request):
            return True
        if about_the_request and ABOUT_THE_EFFORT.search(words) and self._preparation.try_another_effort(request):
            self._note(Remedy.COMMON_EFFORT)
            return True
        if about_the_request and await self._adopt(remedies_for(words), ask, refused):
            return True
        unexplained = about_the_request and not names_an_option(f"{error.param} {words}", request.options)
        if unexplained and await self._adopt(remedies_for_history(request.messages), ask, refused):
            return True
        if unexplained and await self._engine_has_changed(request):
            return True
        # A template for text alone fails on a list of parts, in words that name no media.
        if unexplained and error.status < 500 and last_resorts(words) and self._less_media(request):
            return True
        # The chat route renders the same template, and would fail in the same way.
        if unexplained and await self._adopt(last_resorts(words), ask, refused):
            return True
        return self._fall_back_to_chat(refused)

    def _less_media(self, request: ChatRequest) -> bool:
        if not self._preparation.leave_out_more_media(request):
            return False
        self.remedies.clear()  # they may have been needed only for the media
        self._note(Remedy.NO_MEDIA)
        return True

    async def _adopt(self, remedies: list[Remedy], ask: Ask, refused: Plan) -> bool:
        """Adopts the first of these remedies that changes the request, and returns False if none does."""
        for remedy in remedies:
            if remedy in self.remedies:
                continue
            plan = await self._preparation.plan(ask, self.remedies | {remedy})
            if _as_sent(plan) != _as_sent(refused):
                self.remedies.add(remedy)
                self._note(remedy)
                return True
        return False

    async def _engine_has_changed(self, request: ChatRequest) -> bool:
        if not await self._preparation.has_changed(request):
            return False
        self.remedies.clear()
        return True

    def _fall_back_to_chat(self, refused: Plan) -> bool:
        profile = refused.profile
        off_chat = profile.route != profile.chat_route or refused.extends_prompt
        if not profile.chat_route or not off_chat:
            return False
        self.remedies = {Remedy.CHAT_ROUTE}  # the others were meant for a route that may never have been reached
        self._note(Remedy.CHAT_ROUTE)
        return True

    def _note(self, remedy: Remedy) -> None:
        self._trace.remedies.append(remedy)
        if remedy in _GIVEN_UP:
            self._trace.warn(_GIVEN_UP[remedy])


def _as_sent(plan: Plan) -> tuple[object, ...]:
    return plan.body, plan.tools, plan.ask.request.choice


def blame_own_media(error: ProxyError, request: ChatRequest) -> None:
    """Makes a refusal of the client's own media a 400. llama.cpp answers 500, which clients would retry."""
    kinds = own_kinds(request.messages)
    if not kinds or error.is_overflow or error.status not in _ABOUT_THE_REQUEST:
        return
    words = without_echo(error.message)
    if refuses_media(error.status, words) or last_resorts(words):
        cause = OWN_MEDIA.format(kind=plain_word(kinds[0]), verb="did not")
        error.message = f"`messages` {cause} The engine says: {error.message}"
        error.status = 400
        error.param = "messages"
        error.code = "invalid_request"
        error.details.pop("type", None)
