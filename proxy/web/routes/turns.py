"""The routes for turns, and for counting their tokens. A turn is either mended or only observed."""

from proxy.errors import BadRequestError
from proxy.fronts import FRONTS, Chat, OllamaChat
from proxy.trace import Mode
from proxy.web.endpoint import PASSTHROUGH, Endpoint, RequestContext
from proxy.web.routes.ollama_requests import goes_to_the_engine, load, to_ollama
from proxy.web.service import Service
from proxy.web.serving.body import Body
from proxy.web.serving.mending import Mending
from proxy.web.serving.observing import Observing
from proxy.web.serving.relay import pass_on

_ADAPTER_HEADER = b"x-amzn-sagemaker-adapter-identifier"


def turn_routes(service: Service) -> dict[str, Endpoint]:
    fronts = FRONTS.values()
    return {
        **{front.path: Endpoint(service, _turn, front.api, front) for front in fronts},
        **{one.counting_path: Endpoint(service, _count, "count_tokens", one) for one in fronts if one.counting_path},
        OllamaChat.path: Endpoint(service, _ollama_chat, OllamaChat.api, OllamaChat),
        "/api/generate": Endpoint(service, _ollama_generate, OllamaChat.api, OllamaChat),
        "/invocations": Endpoint(service, _invocation, Chat.api, Chat),
    }


async def _turn(context: RequestContext) -> None:
    await _serve(context, await _read(context))


async def _count(context: RequestContext) -> None:
    await _serve(context, await _read(context), counts=True)


async def _ollama_chat(context: RequestContext) -> None:
    body = await _read(context)
    if body.has("messages"):
        await _serve(context, body)
    else:
        serve = to_ollama if await goes_to_the_engine(context, body) else load
        await serve(_as_no_turn(context), body)


async def _ollama_generate(context: RequestContext) -> None:
    body = await _read(context)
    if await goes_to_the_engine(context, body):
        await to_ollama(_as_no_turn(context), body)
    elif context.service.models.mode_for(context.client, body.model) is Mode.OBSERVE:
        raise BadRequestError(None, "Only an Ollama has /api/generate, so it cannot be observed on this engine.")
    elif body.has("prompt"):
        await _serve(context, body)
    else:
        await load(_as_no_turn(context), body)


async def _invocation(context: RequestContext) -> None:
    """Serves SageMaker, which sends every kind of request here, and names a LoRA adapter in a header."""
    body = await _read(context)
    if context.service.options.sidecar and not body.has("messages"):
        await pass_on(_as_no_turn(context), body)
        return
    if adapter := context.client.headers.get(_ADAPTER_HEADER):
        await body.ask_for(adapter.decode(errors="replace"))
    await _serve(context, body)


async def _read(context: RequestContext) -> Body:
    body = await Body.of(context.client, context.service.bodies)
    context.trace.size = len(body.data)
    return body


async def _serve(context: RequestContext, body: Body, *, counts: bool = False) -> None:
    context.trace.mode = mode = context.service.models.mode_for(context.client, body.model)
    await (Mending(context) if mode is Mode.MEND else Observing(context)).serve(body, counts=counts)


def _as_no_turn(context: RequestContext) -> RequestContext:
    context.trace.api = PASSTHROUGH
    context.trace.sent = context.client.copy = None
    return context
