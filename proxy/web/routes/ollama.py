"""What Ollama's clients ask besides a chat. An Ollama answers itself, and for another engine we say what we know."""

import asyncio
import hashlib
from contextlib import suppress

from starlette.routing import Route

from proxy.core.events import Json
from proxy.core.tools.schema import listed
from proxy.errors import BadRequestError, ProxyError
from proxy.fronts.ollama import reply_line
from proxy.request.chat import read_request
from proxy.request.fields import Fields
from proxy.trace import Trace
from proxy.upstream.http import Headers
from proxy.web.http.client import Client
from proxy.web.models import Model
from proxy.web.routes.model_list import created_at
from proxy.web.routes.side_route import AboutAllModels, SideRoute
from proxy.web.service import Service
from proxy.web.serving.body import Body
from proxy.web.serving.relay import pass_on, relay, target_of

_API_VERSION = "0.24.0"
"""The version whose API we serve. Clients decide by it whether they may send tools and `think`."""
_WITHIN = 5.0
_NO_DETAILS: Json = {"families": []} | dict.fromkeys(
    ("parent_model", "format", "family", "parameter_size", "quantization_level"), ""
)
_INSTEAD = {"/api/generate": "/api/chat", "/api/embed": "/v1/embeddings", "/api/embeddings": "/v1/embeddings"}
_STAYS_LOADED = {"expires_at": "2318-01-01T00:00:00Z", "size_vram": 1}
"""Ollama's command shows these as "Forever" and an unknown processor. Without them it would claim a CPU."""
_UNLOADING = (0, "0", "0s", "0m")


def ollama_routes(service: Service) -> list[Route]:
    return [
        Route("/", _Greeting(service), methods=["GET", "OPTIONS"]),
        Route("/api/version", _Version(service), methods=["GET", "OPTIONS"]),
        *(Route(path, _Listing(service), methods=["GET", "OPTIONS"]) for path in ("/api/tags", "/api/ps")),
        Route("/api/show", _Show(service), methods=["POST", "OPTIONS"]),
        *(Route(path, _OnlyOllamas(service), methods=["POST", "OPTIONS"]) for path in _INSTEAD),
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


class _AboutOneModel(SideRoute):
    def _is_the_engines(self, client: Client) -> bool:
        """Returns False, since only the body tells the model, and with it the mode."""
        return False


class _Show(_AboutOneModel):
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
            await client.json(200, _with_tools(shown))
            return
        if engine.lacks(name):
            raise ProxyError(404, f"model {name[:100]!r} not found", "model_not_found")
        capabilities = ["completion", "tools", *(["vision"] if await engine.sees_images(facts, name) else [])]
        if engine.is_loaded(name) and await _is_known_to_think(model, name, headers):
            capabilities.append("thinking")
        # Clients find the window under the name of the architecture, which no other engine tells.
        window = {"unknown.context_length": size} if (size := await engine.window(facts, name)) else {}
        about = {
            "model_info": {"general.architecture": "unknown"} | window,
            "modified_at": created_at(engine.listing(name)),
        }
        await client.json(200, about | {"details": _NO_DETAILS, "capabilities": capabilities})


async def _is_known_to_think(model: Model, name: str, headers: Headers) -> bool:
    request = read_request({"model": name, "messages": [{"role": "user", "content": "Hello."}]})
    with suppress(ProxyError, TimeoutError):
        profile = await asyncio.wait_for(model.backend.source(headers, Trace("", "")).profile(request), _WITHIN)
        return bool(profile.reasoning_block or profile.template_block)
    return False


class _OnlyOllamas(_AboutOneModel):
    """`/api/generate` and the routes for embeddings."""

    async def _answer(self, client: Client, trace: Trace) -> None:
        path = client.scope["path"]
        body = await Body.of(client, self._service.bodies)
        only_loads = path == "/api/generate" and isinstance(body.json, dict) and not body.json.get("prompt")
        if only_loads:
            await load_model(self._service, client, trace, body)
        elif await _goes_to_the_engine(self._service, client, body):
            await pass_on(self._service, client, trace, body)
        else:
            message = f"Only an Ollama serves {path}, and this model's engine is none. Use {_INSTEAD[path]}."
            raise ProxyError(501, message, "unsupported_route")


async def _goes_to_the_engine(service: Service, client: Client, body: Body) -> bool:
    if service.models.leaves_to_engine(client, body.model):
        return True
    engine, _ = await service.models.find(body.model).backend.engine(client.headers_for_own_requests())
    return engine.speaks_ollama


async def load_model(service: Service, client: Client, trace: Trace, body: Body) -> None:
    """Serves a request without messages or prompt, by which Ollama's clients load a model or unload it."""
    if await _goes_to_the_engine(service, client, body):
        await pass_on(service, client, trace, body)
        return
    name = (fields := Fields(body.take_json())).need("model", str)
    if fields.data.get("keep_alive") in _UNLOADING:
        raise ProxyError(501, "Only an Ollama unloads a model, and this model's engine is none.", "unsupported_route")
    await client.json(200, reply_line(name, {}, response="", done=True, done_reason="load"))
