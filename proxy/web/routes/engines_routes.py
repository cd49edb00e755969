"""Routes that the engine answers in our place: its own, and ours while toolmend only observes."""

from proxy.errors import ProxyError
from proxy.web.endpoint import Handler, RequestContext
from proxy.web.serving.relay import pass_on

_INSTEAD = {
    "/v1/responses/compact": "Ask the model for a summary in an ordinary request.",
    "/v1/messages/batches": "Send each request to /v1/messages.",
}


def unless_observing(handler: Handler, *, is_about_all_models: bool = False) -> Handler:
    """Leaves a route to the engine in that mode. No engine knows the models that the configuration names."""

    async def answer(context: RequestContext) -> None:
        models = context.service.models
        is_observing = models.leaves_to_engine(context.client, None)
        stays_ours = is_about_all_models and models.depend_on_name
        await (pass_on(context) if is_observing and not stays_ours else handler(context))

    return answer


@unless_observing
async def unserved(context: RequestContext) -> None:
    """Refuses a route below one of ours. The engine has never seen our responses, so it could not serve it either."""
    advice = _INSTEAD.get(context.client.scope["path"].rstrip("/"), "")
    raise ProxyError(404, f"toolmend does not serve this route. {advice}".rstrip(), "unsupported_route")
