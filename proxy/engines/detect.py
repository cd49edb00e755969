"""Telling which engine is upstream. It knows each by name, and none of their routes."""

from contextlib import suppress

from proxy.core.dialects.vocabulary import Vocabulary
from proxy.core.events import Json
from proxy.core.tools.schema import listed
from proxy.engines.base import Engine
from proxy.engines.llamacpp import LlamaCpp
from proxy.engines.lmdeploy import LmDeploy
from proxy.engines.ollama import Ollama
from proxy.engines.probes import Probes
from proxy.engines.sglang import Sglang
from proxy.engines.vllm import Vllm
from proxy.errors import ProxyError, RefusalError
from proxy.upstream.http import Link


class Djl(Engine):
    """DJL needs no recipe of its own: its bare JSON lines and finish reasons are read from any engine."""

    name = "djl"


ENGINES = {engine.name: engine for engine in (Vllm, LlamaCpp, LmDeploy, Sglang, Ollama, Djl, Engine)}


class Detector:
    """Finds out which engine answers, unless it was named, and keeps what is learnt about it."""

    def __init__(self, vocabulary: Vocabulary, name: str = "auto", probes: Probes | None = None) -> None:
        self.probes = probes or Probes()
        self._vocabulary = vocabulary
        self._named = ENGINES.get(name)
        self._fallback = (self._named or Engine)(self.probes, vocabulary, [])

    async def engine(self, link: Link) -> Engine:
        return await self.probes.get("engine", lambda: self.detect(link), self._fallback)

    async def detect(self, link: Link) -> Engine:
        models: list[Json] = []
        try:
            models = [entry for entry in listed((await link.json("/v1/models")).get("data")) if isinstance(entry, dict)]
        except RefusalError as error:
            if error.status not in (400, 404, 405):
                raise
        kind = self._named or await _kind(link, models)
        return kind(self.probes, self._vocabulary, models)


async def _kind(link: Link, models: list[Json]) -> type[Engine]:
    owners = {str(entry.get("owned_by")) for entry in models} | {link.server.replace(".", "")}
    for kind in (Vllm, LlamaCpp, LmDeploy, Sglang):
        if kind.name in owners:
            return kind
    with suppress(ProxyError):
        if "version" in await link.json("/api/version"):
            return Ollama
    if not models:
        with suppress(ProxyError):
            await (await link.open("/ping")).close()
            return Djl
    return Engine
