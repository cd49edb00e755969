"""One engine over the server's life: its address, what is known of it, and the settings that overrule that."""

from collections.abc import Iterable
from dataclasses import dataclass

from proxy.core.dialects.vocabulary import Vocabulary
from proxy.engines.detect import kind_of_engine, listed_models
from proxy.engines.probes import Facts, Probes
from proxy.engines.recipes import ENGINES
from proxy.engines.recipes.base import Engine
from proxy.profile import Profile, PromptEnd
from proxy.upstream.http import Link, Upstream


@dataclass(frozen=True)
class Overrides:
    """Settings that overrule what probes find."""

    engine: str = "auto"
    reasoning_open: bool | None = None
    write_tools: bool = False
    max_context: int = 0

    def prompt_end(self, found: PromptEnd) -> PromptEnd:
        if self.reasoning_open is None:
            return found
        return PromptEnd((found.opener or "") if self.reasoning_open else None)

    def applied_to(self, profile: Profile) -> Profile:
        if self.write_tools:
            profile = profile._replace(tools_in_messages=True, constrains=True)
        if self.reasoning_open is None:
            return profile
        block = profile.reasoning_block or (("<think>", "</think>") if self.reasoning_open else None)
        return profile._replace(prompt_end=self.prompt_end(profile.prompt_end), reasoning_block=block)


class Backend:
    """Finds out which engine answers, unless it was named, and keeps what is learnt about it."""

    def __init__(self, upstream: Upstream, vocabulary: Vocabulary, overrides: Overrides) -> None:
        self.upstream = upstream
        self.overrides = overrides
        self.probes = Probes()
        self.latest: Engine | None = None
        self._vocabulary = vocabulary
        self._named = ENGINES.get(overrides.engine)
        self._last_listed: tuple[bytes, Engine] | None = None

    def facts(self, headers: Iterable[tuple[bytes, bytes]]) -> Facts:
        """Returns the probes as a client with these headers uses them."""
        return Facts(self.probes, self.upstream.link(headers))

    async def engine(self, facts: Facts) -> Engine:
        """Returns the recipe for the engine.

        A gateway may show each key other models, or none, so each key finds out for itself.
        """
        key = facts.clients_key
        engine = await facts.get_if_offered(("engine", key), self.detect, common=not key)
        if engine and engine.models:
            self._last_listed = key, engine
        elif self._last_listed and self._last_listed[0] != key and (engine is None or type(engine) is Engine):
            facts.fallbacks.append("The engine lists no models for this key, so it was told by another key's list.")
            return self._last_listed[1]
        if engine is None:
            facts.fallbacks.append("The engine refused to list its models, so it could not be told by them.")
        return engine or (self._named or Engine)(self._vocabulary, [])

    async def detect(self, link: Link | None = None) -> Engine:
        link = link or self.upstream.link()
        models = await listed_models(link)
        engine = (self._named or await kind_of_engine(link, models))(self._vocabulary, models)
        if self.latest:
            engine.take_over(self.latest)
        self.latest = engine
        return engine

    async def close(self) -> None:
        await self.probes.close()
        await self.upstream.close()
