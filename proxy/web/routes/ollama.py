"""What Ollama's clients ask about models. An Ollama answers itself, and for another engine we say what we know."""

import asyncio
import hashlib
from contextlib import suppress

from starlette.routing import Route

from proxy.core.events import Json
from proxy.core.tools.schema import listed
from proxy.errors import BadRequestError, ProxyError
from proxy.request.chat import read_request
from proxy.trace import Trace
from proxy.upstream.http import Headers
from proxy.web.http.client import Client
from proxy.web.models import Model
from proxy.web.routes.model_list import created_at
from proxy.web.routes.ollama_requests import Embedding
from proxy.web.routes.side_route import AboutAllModels, AboutOneModel, SideRoute, Unserved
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
    return [
        Route("/", _Greeting(service), methods=["GET", "OPTIONS"]),
        Route("/api/version", _Version(service), methods=["GET", "OPTIONS"]),
        *(Route(path, _Listing(service), methods=["GET", "OPTIONS"]) for path in ("/api/tags", "/api/ps")),
        Route("/api/show", _Show(service), methods=["POST", "OPTIONS"]),
        Route("/api/generate", Unserved(service), methods=["OPTIONS"]),
        *(Route(path, Embedding(service), methods=["POST", "OPTIONS"]) for path in ("/api/embed", "/api/embeddings")),
        *(Route(path, _Managing(service)) for path in _MANAGING if not service.options.sidecar),
    ]


class _Greeting(AboutAllModels):
    async def _answer(self, client: Client, trace: Trace) -> None:
        await client.whole(200, b"Ollama is running", "text/plain; charset=utf-8")  # some clients look for these words


class _Version(AboutAllModels):
    async def _answer(self, client: Client, trace: Trace) -> None:
        headers = client.headers_for_own_requests()
        model = self._service.models.all[0]
        engine, _ = await model.backend.engine(headers)
        if engine.speaks_ollama:
            await client.json(200, await model.backend.upstream.link(headers).json("/api/version"))
        else:
            await client.json(200, {"version": _API_VERSION})


class _Listing(AboutAllModels):
    """`/api/tags`, and `/api/ps` for the models that are loaded."""

    async def _answer(self, client: Client, trace: Trace) -> None:
        models = self._service.models.all
        headers = client.headers_for_own_requests()

        async def entries_of(model: Model) -> list[Json]:
            if len(models) == 1:
                return await _entries(model, client.scope["path"], headers)
            try:
                return await asyncio.wait_for(_entries(model, client.scope["path"], headers), _WITHIN)
            except (ProxyError, TimeoutError):
                trace.warn("An engine did not list its models, so they are missing from the list.")
                return []

        named = self._service.models.named
        lists = zip(models, await asyncio.gather(*map(entries_of, models)), strict=True)
        entries = [one for model, own in lists for one in own if model.name or one.get("name") not in named]
        await client.json(200, {"models": entries})


async def _entries(model: Model, path: str, headers: Headers) -> list[Json]:
    engine, facts = await model.backend.engine(headers)
    wanted = model.options.upstream_model
    if engine.speaks_ollama:
        answer = await model.backend.upstream.link(headers).json(path)
        entries = [_with_tools(entry) for entry in listed(answer.get("models")) if isinstance(entry, dict)]
        entries = [entry for entry in entries if not wanted or entry.get("name") in (wanted, f"{wanted}:latest")]
    else:
        entries = []
        for name in [wanted] if wanted else [str(entry["id"]) for entry in engine.models if "id" in entry]:
            if path == "/api/tags":
                entries.append(_entry(name) | {"modified_at": created_at(engine.listing(name))})
            elif engine.is_loaded(name):
                window = await engine.window(facts, name)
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


class _Managing(SideRoute):
    def _is_the_engines(self, client: Client) -> bool:
        return False

    async def _answer(self, client: Client, trace: Trace) -> None:
        message = "Routes that manage models are closed. Use Ollama's own address, or start toolmend with --sidecar."
        raise ProxyError(403, message, "forbidden")


class _Show(AboutOneModel):
    async def _answer(self, client: Client, trace: Trace) -> None:
        models = self._service.models
        body = await Body.of(client, self._service.bodies)
        name = body.model or (body.json.get("name") if isinstance(body.json, dict) else None)  # its older spelling
        if not isinstance(name, str) or not name:
            raise BadRequestError("model", "is required, and must be a string")
        model = models.find(name)
        if models.leaves_to_engine(client, name):
            await client.attend(relay(client, model, target_of(client), body, trace))
            return
        name = model.options.upstream_model or name
        headers = client.headers_for_own_requests()
        engine, facts = await model.backend.engine(headers)
        if engine.speaks_ollama:
            shown = await model.backend.upstream.link(headers).json("/api/show", body.json | {"model": name})
            template = shown.get("template") or ""
            hides_tools = "completion" in listed(shown.get("capabilities")) and "tools" not in template.lower()
            await client.json(200, _with_tools(shown) | ({"template": template + _TAKES_TOOLS} if hides_tools else {}))
            return
        if engine.lacks(name):
            raise ProxyError(404, f"model {name[:100]!r} not found", "model_not_found")
        capabilities = ["completion", "tools", *(["vision"] if await engine.sees_images(facts, name) else [])]
        if engine.is_loaded(name) and await _is_known_to_think(model, name, headers):
            capabilities.append("thinking")
        about: Json = {
            "model_info": {"general.architecture": "unknown", "general.basename": name},
            "modified_at": created_at(engine.listing(name)),
            "template": _TAKES_TOOLS,
        }
        if size := await engine.window(facts, name):
            # Continue reads it among the parameters, and others under the name of the architecture.
            about["parameters"] = f"num_ctx {size}"
            about["model_info"]["unknown.context_length"] = size
        await client.json(200, about | {"details": _NO_DETAILS, "capabilities": capabilities})


async def _is_known_to_think(model: Model, name: str, headers: Headers) -> bool:
    request = read_request({"model": name, "messages": [{"role": "user", "content": "Hello."}]})
    with suppress(ProxyError, TimeoutError):
        profile = await asyncio.wait_for(model.backend.source(headers, Trace("", "")).profile(request), _WITHIN)
        return bool(profile.reasoning_block or profile.template_block)
    return False
