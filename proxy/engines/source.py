"""One turn's dealings with the engine: which recipe it gets, and what is tried when the engine refuses.

Nothing learnt from a refusal is remembered, so a history gives the same prompt on every replica, and one client's
mistake changes nothing for another.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from proxy import jsonio
from proxy.engines.base import Engine
from proxy.engines.detect import Detector
from proxy.engines.probes import Facts, is_missing
from proxy.engines.window import Window
from proxy.errors import BadRequestError, OddAnswerError, ProxyError, RefusalError, StepError, own_words
from proxy.profile import PARSED_CHAT, Profile
from proxy.prompt.plan import Ask, Plan, for_request, make_plan
from proxy.prompt.remedies import (
    MEDIA_STEPS,
    Remedy,
    last_resorts,
    names_an_option,
    refuses_media,
    remedies_for,
    remedies_for_history,
)
from proxy.request.chat import ChatRequest
from proxy.request.media import Place, own_kinds, plain_word, without_media
from proxy.trace import Trace
from proxy.upstream.http import Link
from proxy.upstream.stream import Generation, Stream

T = TypeVar("T")

_ABOUT_LENGTH = re.compile(r"context size|too long|max_(completion_)?tokens", re.IGNORECASE)
_ABOUT_THE_REQUEST = (400, 422, 500)
_CHARACTERS_PER_TOKEN = 12
"""Far more than any tokenizer packs into a token of JSON."""
_TOKENS_OF_AN_EMPTY_REPLY = 8
"""An empty think block and an end token, with room to spare."""
_MANY_TOOLS = 100
_OWN_MEDIA = "ends in a user message with content of type {kind}, which the model {verb} take. Send it as text."
_GIVEN_UP = {
    Remedy.LOOSE_CONSTRAINT: "The engine refused a tool's schema, so only the call's name was constrained.",
    Remedy.NO_CONSTRAINT: "The engine refused to be constrained, so the call could only be checked.",
}


@dataclass(frozen=True)
class Overrides:
    """Settings that overrule what probes find."""

    reasoning_open: bool | None = None
    write_tools: bool = False

    def applied_to(self, profile: Profile) -> Profile:
        if self.write_tools:
            profile = replace(profile, tools_in_messages=True, constrains=True)
        if self.reasoning_open is None:
            return profile
        opened = (profile.opened or "") if self.reasoning_open else None
        block = profile.reasoning_block or (("<think>", "</think>") if self.reasoning_open else None)
        return replace(profile, opened=opened, opened_is_known=True, reasoning_block=block)


class EngineSource:
    """The engine as the source of one turn's replies: the twin of a recording's `RecordedSource`."""

    def __init__(self, detector: Detector, link: Link, overrides: Overrides, trace: Trace) -> None:
        self._detector = detector
        self._link = link
        self._overrides = overrides
        self._trace = trace
        self._known: tuple[Engine, Profile] | None = None
        self._planned: Profile | None = None
        self._may_recheck = True
        self._remedies: set[Remedy] = set()
        self._window = Window(link, trace)
        self._last_plan: Plan | None = None
        self._with_notes: ChatRequest | None = None
        """The request with notes in the place of the media that the model cannot take."""

    async def profile(self, request: ChatRequest) -> Profile:
        """That of the last attempt's plan, which a refusal may have changed."""
        try:
            return self._planned or (await self._recipe(request))[1]
        except ProxyError as error:
            self.failed(error)
            raise

    async def _recipe(self, request: ChatRequest, *, recheck: bool = False) -> tuple[Engine, Profile]:
        if self._known is None or recheck:
            facts = Facts(self._detector.probes, self._link, recheck=recheck)
            engine = await self._detector.engine(facts)
            self._trace.known_model = self._trace.known_model or str(engine.listing(request.model).get("id", ""))
            if request.media:
                self._keep_only(await engine.media(facts, request), request)
            profile = self._overrides.applied_to(await engine.profile(facts, self._with_notes or request))
            self._window.size = await engine.window(facts, request.model)
            self._known = engine, for_request(profile, request)
            self._trace.engine = engine.name
            self._trace.fallbacks += [note for note in facts.fallbacks if note not in self._trace.fallbacks]
            self._trace.profile = self._planned = self._known[1]
        return self._known

    def _keep_only(self, kinds: frozenset[str], request: ChatRequest) -> None:
        if untaken := [kind for kind in own_kinds(request.messages) if kind not in kinds]:
            raise BadRequestError("messages", _OWN_MEDIA.format(kind=plain_word(untaken[0]), verb="cannot"))
        self._leave_out(lambda kind, place: kind not in kinds, request)

    def _leave_out(self, unwanted: Callable[[str, Place], bool], request: ChatRequest) -> bool:
        """Whether there was any such media."""
        omissions: list[str] = []
        messages = without_media((self._with_notes or request).messages, unwanted, omissions)
        if omissions:
            self._with_notes = replace(request, messages=messages)
            self._trace.omit(omissions)
        return bool(omissions)

    async def count(self, request: ChatRequest) -> int:
        ask = Ask(request, options={"max_tokens": 1})
        return await self._until_accepted(ask, lambda engine, plan: engine.count(self._link, plan))

    async def ask(self, ask: Ask) -> Generation:
        stream = await self._until_accepted(ask, self._window.open)
        self._mark_exchange(ask)
        self._may_recheck = False
        if self._overrides.reasoning_open is not None and ask.reasoning is None and not ask.opening:
            stream.opened = (stream.opened or "") if self._overrides.reasoning_open else None
        if exchange := self._link.last_exchange:
            exchange.answers = True
            exchange.echoed_prompt = stream.prompt
            exchange.opened = stream.opened
            exchange.opened_unknown = not stream.opened_is_known
        names = ask.request.tools.allowed
        if stream.prompt is not None and names and not any(name in stream.prompt for name in names):
            self._tools_vanished()
        stream.prompt = None
        assert self._planned
        return Generation(stream, self._planned)

    def failed(self, error: ProxyError) -> None:
        """An attempt has ended in an error."""
        self._link.note_failure(error)
        if error.code == "engine_unreachable":  # it may come back with other flags
            self._detector.probes.doubt()

    def finished(self, ask: Ask, stream: Stream, *, empty: bool, cut: bool) -> None:
        """An attempt has ended well. Its usage and its text may still show that the recipe does not fit."""
        assert self._known and self._planned and self._last_plan
        engine = self._known[0]
        if overflow := self._window.finished(engine, self._last_plan, stream, cut=cut):
            self.failed(overflow)
            raise overflow
        usage = stream.usage or {}
        if warning := engine.warning(self._planned):
            self._trace.omit([warning])
        tokens = usage.get("prompt_tokens")
        unseen = self._planned.route == PARSED_CHAT and engine.counts_whole_prompt
        if unseen and isinstance(tokens, int) and 0 < tokens * _CHARACTERS_PER_TOKEN < _size(ask):
            self._tools_vanished()
        written = usage.get("completion_tokens")
        if empty and ask.request.declarations:  # a parser that was switched on since the probe swallows calls
            self._detector.probes.doubt()
            if isinstance(written, int) and written > _TOKENS_OF_AN_EMPTY_REPLY:
                self._trace.warn(
                    "The engine counted tokens but sent no text. Its own parser may have swallowed a call."
                )

    def _tools_vanished(self) -> None:
        self._trace.warn("The tools seem to be missing from the prompt. Run `toolmend doctor`, or set --write-tools.")

    async def _until_accepted(self, ask: Ask, send: Callable[[Engine, Plan], Awaitable[T]]) -> T:
        try:
            while True:
                engine, profile = await self._recipe(ask.request)
                plan = await self._plan(ask, profile)
                self._last_plan = plan
                self._planned = plan.profile
                if plan.has_neutralised_tokens and not self._trace.has_neutralised_tokens:
                    self._trace.has_neutralised_tokens = True
                    self._trace.fallbacks.append("A message holds the model's control tokens, which were made text.")
                if ask.opening and not plan.profile.continues:
                    raise StepError(502, "The engine cannot go on from the start of a reply.", "engine_failed")
                try:
                    return await send(engine, plan)
                except (RefusalError, OddAnswerError) as error:
                    if not await self._find_another_way(error, ask, plan):
                        _blame_own_media(error, ask.request)
                        raise
        except StepError:
            raise
        except ProxyError as error:
            self.failed(error)
            self._mark_exchange(ask)
            raise

    def _mark_exchange(self, ask: Ask) -> None:
        if exchange := self._link.last_exchange:
            exchange.step = ask.step
            exchange.profile = self._planned

    async def _plan(self, ask: Ask, profile: Profile) -> Plan:
        if self._with_notes:
            ask = replace(ask, request=self._with_notes)
        if ask.constraint and len(ask.constraint.tools) > _MANY_TOOLS:  # their schema would pause other streams
            return await asyncio.to_thread(make_plan, ask, profile, frozenset(self._remedies))
        return make_plan(ask, profile, self._remedies)

    async def _find_another_way(self, error: ProxyError, ask: Ask, refused: Plan) -> bool:
        """From what the engine asks for, through what it may mean, to asking it as the client would have."""
        request = ask.request
        words = own_words(error.message, refused.body)
        if not is_missing(error) or error.is_overflow or _ABOUT_LENGTH.search(words):
            return False
        about_the_request = error.status in _ABOUT_THE_REQUEST
        if about_the_request and refuses_media(error.status, words) and self._less_media(request):
            return True
        if about_the_request and await self._remedy(remedies_for(words), ask, refused):
            return True
        unexplained = about_the_request and not names_an_option(f"{error.param} {words}", request.options)
        if unexplained and await self._remedy(remedies_for_history(request.messages), ask, refused):
            return True
        if unexplained and await self._recipe_changed(request):
            return True
        # A template for text alone fails on a list of parts, in words that name no media.
        if unexplained and error.status < 500 and last_resorts(words) and self._less_media(request):
            return True
        # The chat route renders the same template, and would fail in the same way.
        if unexplained and await self._remedy(last_resorts(words), ask, refused):
            return True
        return self._fall_back_to_chat(refused)

    def _less_media(self, request: ChatRequest) -> bool:
        if not any(self._leave_out(unwanted, request) for unwanted in MEDIA_STEPS):
            return False
        # Without media there may be a better route, and the other remedies may not have been needed.
        self._known = None
        self._remedies.clear()
        self._note(Remedy.NO_MEDIA)
        return True

    async def _remedy(self, remedies: list[Remedy], ask: Ask, refused: Plan) -> bool:
        """Adopt the first of these that changes the request."""
        assert self._known
        for remedy in remedies:
            if remedy in self._remedies:
                continue
            self._remedies.add(remedy)
            plan = await self._plan(ask, self._known[1])
            if (plan.body, plan.tools, plan.ask.request.choice) != (
                refused.body,
                refused.tools,
                refused.ask.request.choice,
            ):
                self._note(remedy)
                return True
            self._remedies.remove(remedy)
        return False

    def _note(self, remedy: Remedy) -> None:
        self._trace.remedies.append(remedy)
        if remedy in _GIVEN_UP:
            self._trace.warn(_GIVEN_UP[remedy])

    async def _recipe_changed(self, request: ChatRequest) -> bool:
        """The engine may have been restarted with other flags or another model."""
        if not self._may_recheck:
            return False
        self._may_recheck = False
        engine, profile = await self._recipe(request)
        now = await self._recipe(request, recheck=True)
        if (now[0].name, now[1]) == (engine.name, profile):
            return False
        self._remedies.clear()
        return True

    def _fall_back_to_chat(self, refused: Plan) -> bool:
        profile = refused.profile
        off_chat = profile.route != profile.chat_route or refused.extends_prompt
        if not profile.chat_route or not off_chat:
            return False
        self._remedies = {Remedy.CHAT_ROUTE}  # the others were meant for a route that may never have been reached
        self._note(Remedy.CHAT_ROUTE)
        return True


def _blame_own_media(error: ProxyError, request: ChatRequest) -> None:
    """llama.cpp answers an image that it cannot take with 500, which clients would send again and again."""
    kinds = own_kinds(request.messages)
    if not kinds or error.is_overflow or error.status not in _ABOUT_THE_REQUEST:
        return
    words = own_words(error.message)
    if refuses_media(error.status, words) or last_resorts(words):
        cause = _OWN_MEDIA.format(kind=plain_word(kinds[0]), verb="did not")
        error.message = f"`messages` {cause} The engine says: {error.message}"
        error.status = 400
        error.param = "messages"
        error.code = "invalid_request"
        error.details.pop("type", None)


def _size(ask: Ask) -> int:
    return len(jsonio.dumps(ask.request.declarations))
