"""Telling which engine is upstream, and whether it is ready. Each recipe says what marks its engine."""

from proxy.core.events import Json
from proxy.core.tools.schema import listed
from proxy.engines.probes import is_missing
from proxy.engines.recipes import ENGINES
from proxy.engines.recipes.base import CHAT, Engine
from proxy.errors import EngineError, OddAnswerError, ProxyError, RefusalError
from proxy.upstream.http import Link

_NO_API = "Something answers at the engine's URL, but it has no OpenAI API there. Check the port and the path."


async def listed_models(link: Link) -> list[Json]:
    try:
        return [entry for entry in listed((await link.json("/v1/models")).get("data")) if isinstance(entry, dict)]
    except RefusalError as error:
        if error.status not in (400, 404, 405):
            raise
        return []


async def check_health(link: Link) -> None:
    """Raises an error in our own words, fit for anyone to read, unless an API answers at the link."""
    try:
        listing = await link.json("/v1/models")
        if "data" not in listing:
            raise OddAnswerError("/v1/models")
        owners = [entry.get("owned_by") for entry in listed(listing["data"]) if isinstance(entry, dict)]
        if any(kind.has_health_route and kind.name in owners for kind in ENGINES.values()):
            await _status(link, "/health", fails_from=500)
    except OddAnswerError:
        raise EngineError(502, _NO_API, "engine_failed") from None
    except RefusalError as error:
        if error.status >= 500:
            raise EngineError(502, f"The engine answers with HTTP {error.status}.", "engine_failed") from None
        wants_a_key = error.status in (401, 403, 429) and link.answered_in_json
        if wants_a_key and await _status(link, "/ping") >= 500:  # vLLM's needs no key, and no engine's generates
            raise EngineError(502, "The engine says that it is not healthy.", "engine_failed") from None
        if not wants_a_key and not await _has_api_without_models(link):
            raise EngineError(502, _NO_API, "engine_failed") from None


async def _has_api_without_models(link: Link) -> bool:
    """Returns whether an API answers that lists no models.

    A route that takes only POST answers a GET with 405. DJL has /ping.
    """
    return await _status(link, "/ping") == 200 or await _status(link, CHAT) == 405


async def _status(link: Link, path: str, *, fails_from: int = 600) -> int:
    try:
        await (await link.open(path)).close()
    except RefusalError as error:
        if error.status >= fails_from:
            raise
        return error.status
    return 200


async def kind_of_engine(link: Link, models: list[Json]) -> type[Engine]:
    for kind in ENGINES.values():
        try:
            if await kind.answers_at(link, models):
                return kind
        except ProxyError as error:
            # A missing route only rules an engine out. The key has just been good enough for /v1/models, so a 401 is
            # a gateway's way of hiding a route.
            if not is_missing(error) and error.status != 401:
                raise
    return Engine
