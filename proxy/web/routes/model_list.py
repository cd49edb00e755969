"""`/v1/models`, with each model's window, in the shape of the client's API."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from proxy.core.events import Json
from proxy.core.tools.schema import listed
from proxy.errors import ProxyError
from proxy.fronts import Messages
from proxy.web.endpoint import RequestContext
from proxy.web.http.client import Client
from proxy.web.models import Model

_WITHIN = 2.0
_LAST_MOMENT = 1 << 33


async def list_models(context: RequestContext) -> None:
    """Serves the list of models, or one entry if the path has a name."""
    client = context.client
    is_anthropics = isinstance(context.front, Messages)
    shape: Callable[[Json], Json] = _as_anthropics if is_anthropics else dict
    if name := client.scope["path_params"].get("name"):
        await client.json(200, shape(await _one(context.service.models.find(name), name, client)))
    else:
        listing = await _all(context)
        await client.json(200, _page(list(map(shape, listing["data"]))) if is_anthropics else listing)
    context.trace.finish = "2xx"


async def _all(context: RequestContext) -> Json:
    models, client = context.service.models, context.client
    own = [model for model in models.all if model.name]
    entries = asyncio.gather(*(_own_entry(model, model.name, client) for model in own))
    listing: Json = {"object": "list", "data": await entries}
    if models.rest is None or models.rest.name:
        return listing
    if not own:
        return await _engines_listing(models.rest, client)
    try:
        others = (await asyncio.wait_for(_engines_listing(models.rest, client), _WITHIN))["data"]
    except (ProxyError, TimeoutError):
        context.trace.warn("The engine of --upstream did not list its models, so they are missing from the list.")
        return listing
    return listing | {"data": listing["data"] + [entry for entry in others if entry.get("id") not in models.named]}


async def _one(model: Model, name: str, client: Client) -> Json:
    if model.options.upstream_model:
        return await _own_entry(model, name, client)
    entries: list[Json] = (await _engines_listing(model, client))["data"]
    for entry in entries:
        if entry.get("id") in (name, f"{name}:latest"):  # Ollama's names have a tag
            return entry
    raise ProxyError(404, "The engine lists no such model. See /v1/models.", "model_not_found", param="model")


async def _engines_listing(model: Model, client: Client) -> Json:
    listing = await model.link(client).json("/v1/models")
    entries = [entry for entry in listed(listing.get("data")) if isinstance(entry, dict)]
    windows = await asyncio.gather(*(_window(model, entry.get("id"), client) for entry in entries))
    return listing | {"data": [window | entry for window, entry in zip(windows, entries, strict=True)]}


async def _own_entry(model: Model, name: str, client: Client) -> Json:
    entry = {"id": name, "object": "model", "created": 0, "owned_by": "toolmend"}
    return entry | await _window(model, model.options.upstream_model, client)


async def _window(model: Model, name: str | None, client: Client) -> Json:
    """Returns a model's context size, under vLLM's name and OpenRouter's.

    It is left out if the engine does not tell, or is away.
    """
    with suppress(ProxyError, TimeoutError):
        if size := await asyncio.wait_for(model.window(client, name), _WITHIN):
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
