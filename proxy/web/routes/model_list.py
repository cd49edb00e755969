"""`/v1/models`, with each model's window, in the shape of the client's API."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from proxy.core.events import Json
from proxy.core.tools.schema import listed
from proxy.errors import ProxyError
from proxy.fronts import Messages
from proxy.trace import Trace
from proxy.upstream.http import Headers
from proxy.web.http.client import Client
from proxy.web.models import Model
from proxy.web.routes.side_route import AboutAllModels

_WITHIN = 2.0
_LAST_MOMENT = 1 << 33


class ModelList(AboutAllModels):
    """The route for the list of models, or for one entry if the path has a name."""

    async def _answer(self, client: Client, trace: Trace) -> None:
        is_anthropics = Messages.is_spoken_in(client.scope["path"], client.headers)
        headers = client.headers_for_own_requests()
        shape: Callable[[Json], Json] = _as_anthropics if is_anthropics else dict
        if name := client.scope["path_params"].get("name"):
            await client.json(200, shape(await self._one(name, headers)))
        else:
            listing = await self._all(headers, trace)
            entries = list(map(shape, listing["data"]))
            await client.json(200, _page(entries) if is_anthropics else listing)
        trace.finish = "2xx"

    async def _all(self, headers: Headers, trace: Trace) -> Json:
        models = self._service.models
        own = [model for model in models.all if model.name]
        entries = asyncio.gather(*(_own_entry(model, model.name, headers) for model in own))
        listing: Json = {"object": "list", "data": await entries}
        if models.rest is None or models.rest.name:
            return listing
        if not own:
            return await _engines_listing(models.rest, headers)
        try:
            others = (await asyncio.wait_for(_engines_listing(models.rest, headers), _WITHIN))["data"]
        except (ProxyError, TimeoutError):
            trace.warn("The engine of --upstream did not list its models, so they are missing from the list.")
            return listing
        return listing | {"data": listing["data"] + [entry for entry in others if entry.get("id") not in models.named]}

    async def _one(self, name: str, headers: Headers) -> Json:
        model = self._service.models.find(name)
        if model.options.upstream_model:
            return await _own_entry(model, name, headers)
        entries: list[Json] = (await _engines_listing(model, headers))["data"]
        for entry in entries:
            if entry.get("id") in (name, f"{name}:latest"):  # Ollama's names have a tag
                return entry
        raise ProxyError(404, "The engine lists no such model. See /v1/models.", "model_not_found", param="model")


async def _engines_listing(model: Model, headers: Headers) -> Json:
    listing = await model.backend.upstream.link(headers).json("/v1/models")
    entries = [entry for entry in listed(listing.get("data")) if isinstance(entry, dict)]
    windows = await asyncio.gather(*(_window(model, entry.get("id"), headers) for entry in entries))
    return listing | {"data": [window | entry for window, entry in zip(windows, entries, strict=True)]}


async def _own_entry(model: Model, name: str, headers: Headers) -> Json:
    entry = {"id": name, "object": "model", "created": 0, "owned_by": "toolmend"}
    return entry | await _window(model, model.options.upstream_model, headers)


async def _window(model: Model, name: str | None, headers: Headers) -> Json:
    """Returns a model's context size, under vLLM's name and OpenRouter's.

    It is left out if the engine does not tell, or is away.
    """
    with suppress(ProxyError, TimeoutError):
        if size := await asyncio.wait_for(model.backend.window(headers, name), _WITHIN):
            return {"max_model_len": size, "context_length": size}
    return {}


def created_at(entry: Json) -> str:
    """Returns the date of an engine's entry in ISO 8601, or the epoch if the entry has none that is plausible."""
    created = entry.get("created")
    seconds = created if isinstance(created, int) and 0 < created < _LAST_MOMENT else 0
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def _as_anthropics(entry: Json) -> Json:
    return {
        "type": "model",
        "id": entry.get("id"),
        "display_name": entry.get("id"),
        "created_at": created_at(entry).replace("+00:00", "Z"),
        "lifecycle": "active",
        "max_input_tokens": entry.get("context_length"),
        "max_tokens": entry.get("context_length"),
    }


def _page(entries: list[Json]) -> Json:
    ids = [entry["id"] for entry in entries] or [None]
    return {"data": entries, "has_more": False, "first_id": ids[0], "last_id": ids[-1]}
