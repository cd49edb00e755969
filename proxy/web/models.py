"""Which engine a model's name leads to, and with which settings."""

from dataclasses import dataclass, replace

from proxy.config.settings import ServeOptions
from proxy.engines.backend import Backend
from proxy.request.chat import ChatRequest
from proxy.turn.policy import Policy


@dataclass(frozen=True)
class Model:
    """An engine, and the settings that apply to the requests that are sent there."""

    options: ServeOptions
    policy: Policy
    backend: Backend

    @classmethod
    def of(cls, options: ServeOptions) -> "Model":
        policy = options.policy()
        return cls(options, policy, options.backend(policy))

    def addressed(self, request: ChatRequest) -> ChatRequest:
        """With the name that the engine knows."""
        name = self.options.upstream_model
        return replace(request, options=request.options | {"model": name}) if name else request


class Models:
    """All that one server offers."""

    def __init__(self, options: ServeOptions) -> None:
        self.rest = Model.of(options)
        self.depend_on_name = options.upstream_model is not None

    def find(self, name: str | None) -> Model:
        return self.rest

    async def close(self) -> None:
        await self.rest.backend.close()
