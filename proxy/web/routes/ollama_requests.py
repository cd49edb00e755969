"""The requests to Ollama's API that use a model and are no chat: loading it, `/api/generate`, and embeddings."""

from proxy import jsonio
from proxy.core.events import Json
from proxy.engines.recipes.ollama import Ollama
from proxy.errors import BadRequestError, OddAnswerError, ProxyError
from proxy.fronts.ollama import reply_line
from proxy.request.fields import Fields
from proxy.trace import Mode, Trace
from proxy.web.http.client import Client
from proxy.web.routes.side_route import AboutOneModel
from proxy.web.routes.turns import Serve
from proxy.web.service import Service
from proxy.web.serving.body import Body
from proxy.web.serving.relay import pass_on

_UNLOADING = (0, "0", "0s", "0m")


async def unless_a_chat(service: Service, client: Client, body: Body) -> Serve | None:
    if body.has("messages"):
        return None
    return _to_ollama if await _goes_to_the_engine(service, client, body) else _load


async def unless_ours_to_generate(service: Service, client: Client, body: Body) -> Serve | None:
    if await _goes_to_the_engine(service, client, body):
        return _to_ollama
    if service.models.mode_for(client, body.model) is Mode.OBSERVE:
        raise BadRequestError(None, "Only an Ollama has /api/generate, so it cannot be observed on this engine.")
    return None if body.has("prompt") else _load


async def _goes_to_the_engine(service: Service, client: Client, body: Body) -> bool:
    if service.models.leaves_to_engine(client, body.model):
        return True
    engine, _ = await service.models.find(body.model).backend.engine(client.headers_for_own_requests())
    return engine.speaks_ollama


async def _to_ollama(service: Service, client: Client, trace: Trace, body: Body) -> None:
    """Passes a request on with the context size that toolmend has asked for, or it would shrink the context again."""
    model = service.models.find(body.model)
    engine = model.backend.detector.latest
    if isinstance(engine, Ollama) and isinstance(body.json, dict):
        options = Fields(body.json).object("options").data
        kept = engine.context_of(model.options.upstream_model or body.model).in_options(options)
        if kept != options:
            body.data = jsonio.dumps(body.json | {"options": kept})
    await pass_on(service, client, trace, body)


async def _load(service: Service, client: Client, trace: Trace, body: Body) -> None:
    """Serves a request without messages or prompt, by which Ollama's clients load a model or unload it."""
    fields = Fields(body.take_json())
    if fields.data.get("keep_alive") in _UNLOADING:
        raise ProxyError(501, "This model's engine is not Ollama, and cannot unload a model.", "unsupported_route")
    await client.json(200, reply_line(fields.need("model", str), {}, response="", done=True, done_reason="load"))


class Embedding(AboutOneModel):
    """`/api/embed`, and the older `/api/embeddings`, which takes one text."""

    async def _answer(self, client: Client, trace: Trace) -> None:
        service = self._service
        body = await Body.of(client, service.bodies)
        if await _goes_to_the_engine(service, client, body):
            await pass_on(service, client, trace, body)
        else:
            with service.models.using(service.models.find(body.model)):
                await client.attend(self._embed(client, Fields(body.take_json()), trace))

    async def _embed(self, client: Client, fields: Fields, trace: Trace) -> None:
        name = fields.need("model", str)
        model = self._service.models.find(name)
        trace.known_model = model.name
        is_older = client.scope["path"].rstrip("/") == "/api/embeddings"
        texts = _texts(fields, "prompt" if is_older else "input")
        request: Json = {"model": await self._engines_name(client, name), "input": texts, "encoding_format": "float"}
        if size := fields.get("dimensions", int):
            request["dimensions"] = size
        link = model.backend.upstream.link(client.headers_for_own_requests())
        answer = await link.json("/v1/embeddings", request) if texts else {"data": []}
        vectors = _vectors(answer, len(texts))
        if size and any(len(vector) != size for vector in vectors):
            raise fields.wrong("dimensions", "is not supported by this engine")
        tokens = (answer.get("usage") or {}).get("prompt_tokens", 0)
        newer = {"model": name, "embeddings": vectors, "prompt_eval_count": tokens}
        await client.json(200, {"embedding": next(iter(vectors), [])} if is_older else newer)

    async def _engines_name(self, client: Client, name: str) -> str:
        """Returns the engine's name for exactly this model. llama.cpp would answer to any, and spoil a search index."""
        models = self._service.models
        model = models.find(name)
        if models.is_named(name):
            return model.options.upstream_model or name
        engine, _ = await model.backend.engine(client.headers_for_own_requests())
        listed = [entry.get("id") for entry in engine.models]
        for spelling in (name, name.removesuffix(":latest")):
            if spelling in listed:
                return spelling
        message = f"model {name[:100]!r} not found. For embeddings, use a name that /api/tags lists."
        raise ProxyError(404, message, "model_not_found")


def _texts(fields: Fields, key: str) -> list[str]:
    given = fields.data.get(key) or []
    texts = [given] if isinstance(given, str) else given
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise fields.wrong(key, "must be a string or an array of strings")
    return texts


def _vectors(answer: Json, count: int) -> list[list[float]]:
    try:
        by_index = {entry["index"]: entry["embedding"] for entry in answer["data"]}
        return [by_index[at] for at in range(count)]
    except (LookupError, TypeError):
        raise OddAnswerError("/v1/embeddings") from None
