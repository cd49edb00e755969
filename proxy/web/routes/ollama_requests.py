"""The requests to Ollama's API that use a model and are no chat: loading it, `/api/generate`, and embeddings."""

from proxy import jsonio
from proxy.core.events import Json
from proxy.engines.recipes.ollama import Ollama
from proxy.errors import OddAnswerError, ProxyError
from proxy.fronts.ollama import reply_line
from proxy.request.fields import Fields
from proxy.web.endpoint import RequestContext
from proxy.web.serving.body import Body
from proxy.web.serving.relay import pass_on

_UNLOADING = (0, "0", "0s", "0m")


async def goes_to_the_engine(context: RequestContext, body: Body) -> bool:
    models = context.service.models
    if models.leaves_to_engine(context.client, body.model):
        return True
    return (await models.find(body.model).engine(context.client)).speaks_ollama


async def to_ollama(context: RequestContext, body: Body) -> None:
    """Passes a request on with the context size that toolmend has asked for, or it would shrink the context again."""
    model = context.service.models.find(body.model)
    engine = model.backend.latest
    if isinstance(engine, Ollama) and isinstance(body.json, dict):
        options = Fields(body.json).object("options").data
        kept = engine.context_of(model.options.upstream_model or body.model).in_options(options)
        if kept != options:
            body.data = jsonio.dumps(body.json | {"options": kept})
    await pass_on(context, body)


async def load(context: RequestContext, body: Body) -> None:
    """Serves a request without messages or prompt, by which Ollama's clients load a model or unload it."""
    fields = Fields(body.take_json())
    if fields.data.get("keep_alive") in _UNLOADING:
        raise ProxyError(501, "This model's engine is not Ollama, and cannot unload a model.", "unsupported_route")
    await context.client.json(
        200, reply_line(fields.need("model", str), {}, response="", done=True, done_reason="load")
    )


async def embed(context: RequestContext) -> None:
    """Serves `/api/embed`, and the older `/api/embeddings`, which takes one text."""
    service = context.service
    body = await Body.of(context.client, service.bodies)
    if await goes_to_the_engine(context, body):
        await pass_on(context, body)
    else:
        with service.models.using(service.models.find(body.model)):
            await context.client.run_until_disconnect(_embed(context, Fields(body.take_json())))


async def _embed(context: RequestContext, fields: Fields) -> None:
    client = context.client
    name = fields.need("model", str)
    model = context.service.models.find(name)
    context.trace.known_model = model.name
    is_older = client.scope["path"].rstrip("/") == "/api/embeddings"
    texts = _texts(fields, "prompt" if is_older else "input")
    request: Json = {"model": await _engines_name(context, name), "input": texts, "encoding_format": "float"}
    if size := fields.get("dimensions", int):
        request["dimensions"] = size
    answer = await model.link(client).json("/v1/embeddings", request) if texts else {"data": []}
    vectors = _vectors(answer, len(texts))
    if size and any(len(vector) != size for vector in vectors):
        raise fields.wrong("dimensions", "is not supported by this engine")
    tokens = (answer.get("usage") or {}).get("prompt_tokens", 0)
    newer = {"model": name, "embeddings": vectors, "prompt_eval_count": tokens}
    await client.json(200, {"embedding": next(iter(vectors), [])} if is_older else newer)


async def _engines_name(context: RequestContext, name: str) -> str:
    """Returns the engine's name for exactly this model. llama.cpp would answer to any, and spoil a search index."""
    models = context.service.models
    model = models.find(name)
    if models.is_named(name):
        return model.options.upstream_model or name
    listed = [entry.get("id") for entry in (await model.engine(context.client)).models]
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
