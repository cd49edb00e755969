"""One turn's dealings with the engine: which recipe it gets, and what is tried when the engine refuses.

Nothing learnt from a refusal is remembered, so a history gives the same prompt on every replica.
"""

import re
from dataclasses import dataclass, replace

from proxy import jsonio
from proxy.engines.base import Engine
from proxy.engines.detect import Detector
from proxy.errors import ProxyError, RefusalError
from proxy.prompt.messages import Style, styled
from proxy.prompt.plan import PARSED_CHAT, Ask, Plan, Profile
from proxy.request.chat import ChatRequest
from proxy.trace import Trace
from proxy.upstream.http import Link
from proxy.upstream.stream import Stream

_TOO_LONG = re.compile(r"context (length|size|window)|too long|max_model_len|max_(completion_)?tokens", re.IGNORECASE)
_NO_SUCH_ROUTE = (404, 405, 501)
_SCHEMA = r"schema|grammar|pattern|regex|\$ref|response_format|guided|structured"
_REMEDIES = {
    name: re.compile(pattern, re.IGNORECASE)
    for name, pattern in {
        "one_call_a_turn": r"single tool.?call|one tool.?call",
        "mistral_ids": r"\bids?\b.*(length.{0,4} 9|\b9 (char|alpha))",
        "leading_system_only": r"system message.*(beginning|first|start)|role 'system' after",
        "alternating": r"must alternate|system role not supported",
        "written": r"does not support tools|--enable-auto-tool-choice|--tool-call-parser|requires --jinja",
        "no_usage": r"stream_options",
        "free_choice": r"tool.choice",
        "loose_constraint": _SCHEMA,
        "no_constraint": _SCHEMA,
    }.items()
}
_FORMAT_NOTE = "Unless you call a function, answer with nothing but JSON that fits this schema: {schema}"
_CHARACTERS_PER_TOKEN = 12
"""Far more than any tokenizer packs into a token of JSON."""


@dataclass(frozen=True)
class Overrides:
    """Settings that overrule what probes find."""

    reasoning_open: bool | None = None
    write_tools: bool = False


class EngineSource:
    def __init__(self, detector: Detector, link: Link, overrides: Overrides, trace: Trace) -> None:
        self._detector = detector
        self._link = link
        self._overrides = overrides
        self._trace = trace
        self._known: tuple[Engine, Profile] | None = None
        self._rechecked = False
        self._remedies: set[str] = set()

    async def profile(self, request: ChatRequest) -> Profile:
        return (await self._recipe(request))[1]

    async def _recipe(self, request: ChatRequest) -> tuple[Engine, Profile]:
        if self._known is None:
            engine = await self._detector.engine(self._link)
            profile = await engine.profile(self._link, request)
            if self._overrides.write_tools:
                profile = replace(profile, written=True, constrains=True)
            if self._overrides.reasoning_open is not None:
                opened = (profile.opened or "") if self._overrides.reasoning_open else None
                profile = replace(profile, opened=opened, thinking=profile.thinking or _any_block(opened))
            self._known = engine, profile
            self._trace.engine, self._trace.profile = engine.name, vars(profile)
        return self._known

    async def count(self, request: ChatRequest) -> int:
        engine, profile = await self._recipe(request)
        return await engine.count(self._link, self._plan(Ask(request, options={"max_tokens": 1}), profile))

    async def ask(self, ask: Ask) -> Stream:
        trace = self._trace
        try:
            stream = await self._open(ask)
        except ProxyError as error:
            self.failed(error)
            raise
        self._rechecked = True
        if self._overrides.reasoning_open is not None and ask.thought is None:
            stream.opened = (stream.opened or "") if self._overrides.reasoning_open else None
        if trace.exchanges:
            trace.exchanges[-1].answers, trace.exchanges[-1].opened = True, stream.opened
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
            self._trace.exchanges[-1].answers, self._trace.exchanges[-1].failure = True, error
        if error.code in ("engine_unreachable", "engine_failed") or error.status in (502, 503):
            self._detector.probes.clear()

    def finished(self, ask: Ask, stream: Stream, *, empty: bool) -> None:
        """An attempt has ended well. Its usage and its text may still show that the recipe does not fit."""
        tokens = (stream.usage or {}).get("prompt_tokens")
        unseen = self._known is not None and self._known[1].route == PARSED_CHAT and self._known[0].name != "ollama"
        if unseen and isinstance(tokens, int) and 0 < tokens * _CHARACTERS_PER_TOKEN < _size(ask):
            self._tools_vanished()
        if empty:  # a parser that was switched on since the probe swallows calls
            self._detector.probes.forget()

    def _tools_vanished(self) -> None:
        self._trace.warn("The tools seem to be missing from the prompt. Run `toolmend doctor`, or set --write-tools.")

    async def _open(self, ask: Ask) -> Stream:
        while True:
            engine, profile = await self._recipe(ask.request)
            plan = self._plan(ask, profile)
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
        (engine, profile), self._known, self._rechecked = self._known, None, True
        self._detector.probes.forget()
        now = await self._recipe(request)
        return (now[0].name, now[1]) != (engine.name, profile)

    def _remedy(self, error: RefusalError, refused: Plan) -> bool:
        """Adopt the next remedy that the engine's words call for and that changes the request."""
        for name, complaint in _REMEDIES.items():
            if name not in self._remedies and complaint.search(error.message[:2000]) and self._known:
                self._remedies.add(name)
                if self._plan(refused.ask, self._known[1]) != refused:
                    return True
        return False

    def _plan(self, ask: Ask, profile: Profile) -> Plan:
        request, remedies = ask.request, self._remedies
        if "written" in remedies:
            profile = replace(profile, written=True, constrains=True)
        if "free_choice" in remedies and (request.choice or ask.constraint):
            profile = replace(profile, constrains=True)
            ask = replace(ask, request=replace(request, choice=None))
        style = Style(
            "mistral" if "mistral_ids" in remedies else profile.ids,
            profile.reasoning_field,
            profile.written,
            one_call_a_turn="one_call_a_turn" in remedies,
            alternating="alternating" in remedies,
            leading_system_only="leading_system_only" in remedies,
        )
        body = request.options | ask.options | {"stream": True}
        note = ""
        if request.declarations and request.answer_schema is not None and not request.forced:
            note = _FORMAT_NOTE.format(schema=jsonio.text(request.answer_schema))
        if request.declarations and request.answer_schema is not None and not ask.answer_only:
            del body["response_format"]  # it would forbid every call
        body["messages"] = styled([*request.messages, *ask.more], request.declarations, style, note)
        if "no_usage" not in remedies:
            body["stream_options"] = request.stream_options | {"include_usage": True}
        if ask.n > 1:
            body["n"] = ask.n
        if ask.constraint and profile.constrains and "no_constraint" not in remedies:
            schema = ask.constraint.schema(loose="loose_constraint" in remedies)
            body["response_format"] = {"type": "json_schema", "json_schema": {"name": "call", "schema": schema}}
        return Plan(ask, profile, body, [] if profile.written else request.declarations)


def _any_block(opened: str | None) -> tuple[str, str] | None:
    return None if opened is None else ("<think>", "</think>")


def _size(ask: Ask) -> int:
    return len(jsonio.dumps(ask.request.declarations))
