"""What one turn knows of its engine and its model, and the plan that follows from that for each attempt."""

import asyncio
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, replace

from proxy import jsonio
from proxy.engines.detect import Detector
from proxy.engines.probes import Facts
from proxy.engines.recipes.base import Engine
from proxy.errors import BadRequestError
from proxy.profile import Profile
from proxy.prompt.ask import Ask
from proxy.prompt.boundaries import ENDS_OF_A_RESULT, suspects, tokens_in
from proxy.prompt.efforts import effort_of, nearest_efforts
from proxy.prompt.plan import Plan, for_request, make_plan
from proxy.prompt.remedies import MEDIA_STEPS, Remedy
from proxy.request.chat import ChatRequest
from proxy.request.media import MediaPlace, own_kinds, plain_word, without_media
from proxy.request.shortening import without_given_back, without_oldest_turns
from proxy.trace import Trace
from proxy.upstream.http import Link

OWN_MEDIA = "ends in a user message with content of type {kind}, which the model {verb} take. Send it as text."
_MANY_TOOLS = 100


@dataclass(frozen=True)
class Overrides:
    """Settings that overrule what probes find."""

    reasoning_open: bool | None = None
    write_tools: bool = False
    max_context: int = 0

    def applied_to(self, profile: Profile) -> Profile:
        if self.write_tools:
            profile = replace(profile, tools_in_messages=True, constrains=True)
        if self.reasoning_open is None:
            return profile
        opened = (profile.opened or "") if self.reasoning_open else None
        block = profile.reasoning_block or (("<think>", "</think>") if self.reasoning_open else None)
        return replace(profile, opened=opened, opened_is_known=True, reasoning_block=block)


@dataclass(frozen=True)
class Setup:
    """The engine's recipe, the model's profile for this request, and the size of its context if that is known."""

    engine: Engine
    profile: Profile
    window: int | None


class Preparation:
    """Finds out once what one turn must know of its engine, and makes the turn's plans from it."""

    def __init__(self, detector: Detector, link: Link, overrides: Overrides, trace: Trace) -> None:
        self._detector = detector
        self._link = link
        self._overrides = overrides
        self._trace = trace
        self._setup: Setup | None = None
        self._may_recheck = True
        self._searched: Setup | None = None
        self._guarded: frozenset[str] = frozenset()
        self._efforts: Iterator[str] | None = None
        self._effort: str | None = None
        self._changed: ChatRequest | None = None
        """The request without what the model cannot take: some media, or the part of a history that does not fit."""

    async def setup(self, request: ChatRequest) -> Setup:
        self._setup = self._setup or await self._look_up(request, recheck=False)
        return self._setup

    async def plan(self, ask: Ask, remedies: Set[Remedy]) -> Plan:
        setup = await self.setup(ask.request)
        profile = setup.profile
        if self._changed:
            ask = replace(ask, request=self._changed)
        if (fields := ask.request.ollama_fields) is not None:
            notices: list[str] = []
            ask = replace(ask, options=setup.engine.in_own_words(fields, setup.window, notices) | ask.options)
            self._trace.notice(notices)
        if guarded := await self._control_tokens_in(ask, setup):
            profile = replace(profile, guarded=guarded)
        if self._effort is not None:
            profile = replace(profile, effort=self._effort)
        if ask.constraint and len(ask.constraint.tools) > _MANY_TOOLS:  # their schema would pause other streams
            return await asyncio.to_thread(make_plan, ask, profile, frozenset(remedies))
        return make_plan(ask, profile, remedies)

    async def _control_tokens_in(self, ask: Ask, setup: Setup) -> frozenset[str]:
        """Returns the control tokens in this prompt, and in the turn's earlier ones, from which it may quote."""
        guard = suspects(setup.profile)
        found = guard.found_in(jsonio.text(ask.added_messages))
        if self._searched is not setup:
            self._searched = setup
            found |= tokens_in(ask.request, guard)
        for token in sorted(found - self._guarded):
            # What the template sets turns apart with must be broken, whether or not it is a single token.
            is_structure = token in setup.profile.boundary_tokens | ENDS_OF_A_RESULT
            facts = Facts(self._detector.probes, self._link)
            if is_structure or await setup.engine.may_be_one_token(facts, ask.request, token):
                self._guarded |= {token}
                self._trace.fall_back("The request holds the model's control tokens, which were made text.")
        return self._guarded

    def try_another_effort(self, request: ChatRequest) -> bool:
        """Takes the next nearest reasoning effort, and returns False if there is none left to try."""
        if self._efforts is None:
            self._efforts = iter(nearest_efforts(effort_of(request.options)))
        self._effort = next(self._efforts, None)
        return self._effort is not None

    def trust(self) -> None:
        """Notes that the engine has accepted a request, so that no later refusal puts the setup in doubt."""
        self._may_recheck = False

    async def has_changed(self, request: ChatRequest) -> bool:
        """Probes again, once, and returns whether the engine has been restarted with other flags or another model."""
        if not self._may_recheck:
            return False
        self._may_recheck = False
        before = await self.setup(request)
        self._setup = now = await self._look_up(request, recheck=True)
        return (now.engine.name, now.profile) != (before.engine.name, before.profile)

    def shorten(self, request: ChatRequest, cure: str = "") -> bool:
        """Takes something out of a history that does not fit the context. Returns False if nothing may go."""
        request = self._changed or request
        if request.given_back:
            self._changed = without_given_back(request)
            self._trace.fall_back("With the reasoning put back the reply had too little room, so that was left out.")
        elif shorter := request.truncates and self._shorter(request):
            self._changed = shorter
            self._trace.leave_out(
                "turns", [f"The oldest turns did not fit the context, and were left out. {cure}".strip()]
            )
        return self._changed is not None and self._changed is not request

    def _shorter(self, request: ChatRequest) -> ChatRequest | None:
        fields = request.ollama_fields
        if fields is None or not (self._setup and self._setup.engine.speaks_ollama):
            return without_oldest_turns(request, as_few_as_may_be=fields is not None)
        return None if fields.get("truncate") else replace(request, ollama_fields=fields | {"truncate": True})

    def leave_out_more_media(self, request: ChatRequest) -> bool:
        """Leaves out the next class of media, and returns False if there is none left to leave out."""
        if not any(self._leave_out(unwanted, request) for unwanted in MEDIA_STEPS):
            return False
        self._setup = None  # without that media there may be a better route
        return True

    async def _look_up(self, request: ChatRequest, *, recheck: bool) -> Setup:
        trace = self._trace
        facts = Facts(self._detector.probes, self._link, recheck=recheck)
        engine = await self._detector.engine(facts)
        trace.known_model = trace.known_model or str(engine.listing(request.model).get("id", ""))
        if request.media:
            self._keep_only(await engine.media(facts, request), request)
        profile = self._overrides.applied_to(await engine.profile(facts, self._changed or request))
        profile = replace(profile, takes_text_parts=engine.takes_text_parts)
        setup = Setup(engine, for_request(profile, request), await engine.window(facts, request.model))
        trace.engine = engine.name
        trace.profile = setup.profile
        trace.fallbacks += [note for note in facts.fallbacks if note not in trace.fallbacks]
        return setup

    def _keep_only(self, kinds: frozenset[str], request: ChatRequest) -> None:
        if untaken := [kind for kind in own_kinds(request.messages) if kind not in kinds]:
            raise BadRequestError("messages", OWN_MEDIA.format(kind=plain_word(untaken[0]), verb="cannot"))
        self._leave_out(lambda kind, place: kind not in kinds, request)

    def _leave_out(self, unwanted: Callable[[str, MediaPlace], bool], request: ChatRequest) -> bool:
        """Puts notes in the place of the unwanted media, and returns whether there was any."""
        omissions: list[str] = []
        request = self._changed or request
        messages = without_media(request.messages, unwanted, omissions)
        if omissions:
            self._changed = replace(request, messages=messages)
            self._trace.leave_out("parts", omissions)
        return bool(omissions)
