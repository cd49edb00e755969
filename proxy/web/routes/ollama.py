"""What Ollama's clients ask about models. An Ollama answers itself, and for another engine we say what we know."""

import asyncio
import hashlib
from contextlib import suppress

from starlette.routing import Route

from proxy.core.events import Json
from proxy.core.tools.schema import listed
from proxy.engines.source import EngineSource
from proxy.errors import BadRequestError, ProxyError
from proxy.request.chat import read_request
from proxy.web.endpoint import Endpoint, RequestContext
from proxy.web.http.client import Client
from proxy.web.models import Model
from proxy.web.routes.engines_routes import unless_observing, unserved
from proxy.web.routes.model_list import created_at
from proxy.web.routes.ollama_requests import embed
from proxy.web.service import Service
from proxy.web.serving.body import Body
from proxy.web.serving.relay import relay, target_of

_API_VERSION = "0.24.0"
"""The version whose API we serve. Clients decide by it whether they may send tools and `think`."""
_WITHIN = 5.0
_NO_DETAILS: Json = {"families": []} | dict.fromkeys(
    ("parent_model", "format", "family", "parameter_size", "quantization_level"), ""
)
_MANAGING = ("/api/pull", "/api/push", "/api/create", "/api/copy", "/api/delete", "/api/blobs/{digest}")
_TAKES_TOOLS = "{{/* toolmend gives the model its tools. */}}"
"""LiteLLM offers tools only if the template has that word."""
_STAYS_LOADED = {"expires_at": "2318-01-01T00:00:00Z", "size_vram": 1}
"""Ollama's command shows these as "Forever" and an unknown processor. Without them it would claim a CPU."""


def ollama_routes(service: Service) -> list[Route]:
    about_all = {"/": _greet, "/api/version": _version, "/api/tags": _list, "/api/ps": _list}
    about_one = {"/api/show": _show, "/api/embed": embed, "/api/embeddings": embed, "/api/generate": unserved}
    return [
        *(
            Route(
                path, Endpoint(service, unless_observing(handler, is_about_all_models=True)), methods=["GET", "OPTIONS"]
            )
            for path, handler in about_all.items()
        ),
        *(Route(path, Endpoint(service, handler), methods=["POST", "OPTIONS"]) for path, handler in about_one.items()),
        *(Route(path, Endpoint(service, _refuse_to_manage)) for path in _MANAGING if not service.options.sidecar),
    ]


async def _greet(context: RequestContext) -> None:
    await context.client.whole(200, b"Ollama is running", "text/plain; charset=utf-8")  # clients look for these words


async def _version(context: RequestContext) -> None:
    client = context.client
    model = context.service.models.all[0]
    is_ollama = (await model.engine(client)).speaks_ollama
    await client.json(200, await model.link(client).json("/api/version") if is_ollama else {"version": _API_VERSION})


async def _list(context: RequestContext) -> None:
    """Serves `/api/tags`, and `/api/ps` for the models that are loaded."""
    models, client = context.service.models, context.client

    async def entries_of(model: Model) -> list[Json]:
        if len(models.all) == 1:
            return await _entries(model, client)
        try:
            return await asyncio.wait_for(_entries(model, client), _WITHIN)
        except (ProxyError, TimeoutError):
            context.trace.warn("An engine did not list its models, so they are missing from the list.")
            return []

    lists = zip(models.all, await asyncio.gather(*map(entries_of, models.all)), strict=True)
    entries = [one for model, own in lists for one in own if model.name or one.get("name") not in models.named]
    await client.json(200, {"models": entries})


async def _entries(model: Model, client: Client) -> list[Json]:
    engine = await model.engine(client)
    path = client.scope["path"]
    wanted = model.options.upstream_model
    if engine.speaks_ollama:
        answer = await model.link(client).json(path)
        entries = [_with_tools(entry) for entry in listed(answer.get("models")) if isinstance(entry, dict)]
        entries = [entry for entry in entries if not wanted or entry.get("name") in (wanted, f"{wanted}:latest")]
    else:
        entries = []
        for name in [wanted] if wanted else [str(entry["id"]) for entry in engine.models if "id" in entry]:
            if path == "/api/tags":
                entries.append(_entry(name) | {"modified_at": created_at(engine.listing(name))})
            elif engine.is_loaded(name):
                window = await model.window(client, name)
                entries.append(_entry(name) | _STAYS_LOADED | ({"context_length": window} if window else {}))
    return [entry | {"name": model.name, "model": model.name} for entry in entries] if model.name else entries


def _entry(name: str) -> Json:
    """Returns a model's entry. Ollama's command shows the start of `digest`, and fails without one."""
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()
    return {"name": name, "model": name, "size": 0, "digest": digest, "details": _NO_DETAILS}


def _with_tools(shown: Json) -> Json:
    """Returns Ollama's answer with the capability `tools`, since we can give tools to any model that writes text."""
    capabilities = listed(shown.get("capabilities"))
    lacks_it = "completion" in capabilities and "tools" not in capabilities
    return shown | {"capabilities": [*capabilities, "tools"]} if lacks_it else shown


async def _refuse_to_manage(context: RequestContext) -> None:
    message = "Routes that manage models are closed. Use Ollama's own address, or start toolmend with --sidecar."
    raise ProxyError(403, message, "forbidden")


async def _show(context: RequestContext) -> None:
    models, client = context.service.models, context.client
    body = await Body.of(client, context.service.bodies)
    name = body.model or (body.json.get("name") if isinstance(body.json, dict) else None)  # its older spelling
    if not isinstance(name, str) or not name:
        raise BadRequestError("model", "is required, and must be a string")
    model = models.find(name)
    if models.leaves_to_engine(client, name):
        await client.run_until_disconnect(relay(client, model, target_of(client), body, context.trace))
        return
    name = model.options.upstream_model or name
    if not (await model.engine(client)).speaks_ollama:
        await client.json(200, await _about(model, name, client))
        return
    shown = await model.link(client).json("/api/show", body.json | {"model": name})
    template = shown.get("template") or ""
    hides_tools = "completion" in listed(shown.get("capabilities")) and "tools" not in template.lower()
    await client.json(200, _with_tools(shown) | ({"template": template + _TAKES_TOOLS} if hides_tools else {}))


async def _about(model: Model, name: str, client: Client) -> Json:
    """Returns what `/api/show` says of a model on another engine."""
    engine = await model.engine(client)
    if engine.lacks(name):
        raise ProxyError(404, f"model {name[:100]!r} not found", "model_not_found")
    capabilities = ["completion", "tools", *(["vision"] if await engine.sees_images(model.facts(client), name) else [])]
    if engine.is_loaded(name) and await _is_known_to_think(model, name, client):
        capabilities.append("thinking")
    about: Json = {
        "model_info": {"general.architecture": "unknown", "general.basename": name},
        "modified_at": created_at(engine.listing(name)),
        "template": _TAKES_TOOLS,
    }
    if size := await model.window(client, name):
        # Continue reads it among the parameters, and others under the name of the architecture.
        about["parameters"] = f"num_ctx {size}"
        about["model_info"]["unknown.context_length"] = size
    return about | {"details": _NO_DETAILS, "capabilities": capabilities}


async def _is_known_to_think(model: Model, name: str, client: Client) -> bool:
    request = read_request({"model": name, "messages": [{"role": "user", "content": "Hello."}]})
    with suppress(ProxyError, TimeoutError):
        source = EngineSource(model.backend, request, client.headers_for_own_requests())
        profile = await asyncio.wait_for(source.profile(), _WITHIN)
        return bool(profile.reasoning_block or profile.template_block)
    return False
