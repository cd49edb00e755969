"""One upstream with all that belongs to it, so that nothing above has to wire its parts together."""

from collections.abc import Iterable

from proxy.core.dialects.vocabulary import Vocabulary
from proxy.engines.detect import Detector, check_health
from proxy.engines.preparation import Overrides
from proxy.engines.probes import Facts
from proxy.engines.recipes.base import Engine
from proxy.engines.source import EngineSource
from proxy.trace import Trace
from proxy.upstream.http import Upstream


class Backend:
    """An engine's address, what has been learnt about it, and the settings that overrule that."""

    def __init__(self, upstream: Upstream, vocabulary: Vocabulary, engine_name: str, overrides: Overrides) -> None:
        self.upstream = upstream
        self.detector = Detector(vocabulary, engine_name)
        self._overrides = overrides

    def source(self, headers: Iterable[tuple[bytes, bytes]], trace: Trace) -> EngineSource:
        """Returns the engine as one turn sees it, with that client's headers."""
        return EngineSource(self.detector, self.upstream.link(headers, trace), self._overrides, trace)

    async def check(self) -> None:
        await check_health(self.upstream.link())

    async def detect(self) -> Engine:
        return await self.detector.detect(self.upstream.link())

    async def engine(self, headers: Iterable[tuple[bytes, bytes]]) -> tuple[Engine, Facts]:
        """Returns the engine's recipe, and the facts that its methods need, as a client with these headers has them."""
        facts = Facts(self.detector.probes, self.upstream.link(headers))
        return await self.detector.engine(facts), facts

    async def window(self, headers: Iterable[tuple[bytes, bytes]], model: str | None) -> int | None:
        engine, facts = await self.engine(headers)
        return await engine.window(facts, model)

    async def close(self) -> None:
        await self.detector.probes.close()
        await self.upstream.close()
