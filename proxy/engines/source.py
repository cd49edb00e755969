"""One turn's dealings with the engine: which recipe it gets, and what is tried when the engine refuses.

Nothing learnt from a refusal is remembered, so a history gives the same prompt on every replica.
"""

import re
from dataclasses import dataclass, replace

from proxy import jsonio
from proxy.engines.base import Engine
from proxy.engines.detect import Detector
from proxy.errors import ProxyError, RefusalError
from proxy.prompt.plan import PARSED_CHAT, Ask, Plan, Profile, make_plan
from proxy.prompt.remedies import Remedy, remedies_for
from proxy.request.chat import ChatRequest
from proxy.trace import Recipe, Trace
from proxy.upstream.http import Link
from proxy.upstream.stream import Stream

_TOO_LONG = re.compile(r"context (length|size|window)|too long|max_model_len|max_(completion_)?tokens", re.IGNORECASE)
_NO_SUCH_ROUTE = (404, 405, 501)
_CHARACTERS_PER_TOKEN = 12
"""Far more than any tokenizer packs into a token of JSON."""


@dataclass(frozen=True)
class Overrides:
    """Settings that overrule what probes find."""

    reasoning_open: bool | None = None
    write_tools: bool = False


class EngineSource:
    """The engine as the source of one turn's replies: the twin of a recording's `RecordedSource`."""

    def __init__(self, detector: Detector, link: Link, overrides: Overrides, trace: Trace) -> None:
        self._detector = detector
        self._link = link
        self._overrides = overrides
        self._trace = trace
        self._known: tuple[Engine, Profile] | None = None
        self._planned: Profile | None = None
        self._rechecked = False
        self._remedies: set[Remedy] = set()

    async def profile(self, request: ChatRequest) -> Profile:
        """That of the last attempt's plan, which a refusal may have changed."""
        return self._planned or (await self._recipe(request))[1]

    async def _recipe(self, request: ChatRequest) -> tuple[Engine, Profile]:
        if self._known is None:
            engine = await self._detector.engine(self._link)
            profile = await engine.profile(self._link, request)
            if self._overrides.write_tools:
                profile = replace(profile, tools_in_messages=True, constrains=True)
            if self._overrides.reasoning_open is not None:
                opened = (profile.opened or "") if self._overrides.reasoning_open else None
                profile = replace(profile, opened=opened, reasoning_block=profile.reasoning_block or _any_block(opened))
            self._known = engine, profile
            self._trace.engine = engine.name
            self._adopt(profile)
        return self._known

    def _adopt(self, profile: Profile) -> None:
        self._planned = profile
        self._trace.recipe = Recipe(
            profile.route, profile.tools_in_messages, profile.reasoning_block, profile.constrains, profile.has_n
        )

    async def count(self, request: ChatRequest) -> int:
        engine, profile = await self._recipe(request)
        return await engine.count(
            self._link, make_plan(Ask(request, options={"max_tokens": 1}), profile, self._remedies)
        )

    async def ask(self, ask: Ask) -> Stream:
        trace = self._trace
        try:
            stream = await self._open(ask)
        except ProxyError as error:
            self.failed(error)
            raise
        self._rechecked = True
        if self._overrides.reasoning_open is not None and ask.reasoning is None:
            stream.opened = (stream.opened or "") if self._overrides.reasoning_open else None
        if trace.exchanges:
            trace.exchanges[-1].answers = True
            trace.exchanges[-1].opened = stream.opened
        names = ask.request.tools.allowed
        if stream.prompt is not None and names and not any(name in stream.prompt for name in names):
            self._tools_vanished()
        stream.prompt = None
        return stream

    def failed(self, error: ProxyError) -> None:
        """An attempt has ended in an error."""
        for key in self._link.keys:
            error.message = error.message.replace(key.decode(), "[key]")
        if self._trace.exchanges:
            self._trace.exchanges[-1].answers = True
            self._trace.exchanges[-1].failure = error
        if error.code in ("engine_unreachable", "engine_failed") or error.status in (502, 503):
            self._detector.probes.clear()

    def finished(self, ask: Ask, stream: Stream, *, empty: bool) -> None:
        """An attempt has ended well. Its usage and its text may still show that the recipe does not fit."""
        tokens = (stream.usage or {}).get("prompt_tokens")
        unseen = self._known is not None and self._known[1].route == PARSED_CHAT and self._known[0].counts_whole_prompt
        if unseen and isinstance(tokens, int) and 0 < tokens * _CHARACTERS_PER_TOKEN < _size(ask):
            self._tools_vanished()
        if empty:  # a parser that was switched on since the probe swallows calls
            self._detector.probes.forget()

    def _tools_vanished(self) -> None:
        self._trace.warn("The tools seem to be missing from the prompt. Run `toolmend doctor`, or set --write-tools.")

    async def _open(self, ask: Ask) -> Stream:
        while True:
            engine, profile = await self._recipe(ask.request)
            plan = make_plan(ask, profile, self._remedies)
            self._adopt(plan.profile)
            try:
                return await engine.open(self._link, plan)
            except RefusalError as error:
                if error.status not in (400, 422, 500, *_NO_SUCH_ROUTE) or _TOO_LONG.search(error.message):
                    raise
                if await self._recipe_changed(ask.request) or self._remedy(error, plan):
                    continue
                if error.status not in _NO_SUCH_ROUTE or engine.on_chat_only(profile) == profile:
                    raise
                self._known = engine, engine.on_chat_only(profile)

    async def _recipe_changed(self, request: ChatRequest) -> bool:
        """The engine may have been restarted with other flags or another model."""
        if self._rechecked or self._known is None:
            return False
        engine, profile = self._known
        self._known = None
        self._rechecked = True
        self._detector.probes.forget()
        now = await self._recipe(request)
        return (now[0].name, now[1]) != (engine.name, profile)

    def _remedy(self, error: RefusalError, refused: Plan) -> bool:
        """Adopt the next remedy that the engine's words call for and that changes the request."""
        for remedy in remedies_for(error.message):
            if remedy not in self._remedies and self._known:
                self._remedies.add(remedy)
                if make_plan(refused.ask, self._known[1], self._remedies) != refused:
                    return True
        return False


def _any_block(opened: str | None) -> tuple[str, str] | None:
    return None if opened is None else ("<think>", "</think>")


def _size(ask: Ask) -> int:
    return len(jsonio.dumps(ask.request.declarations))
