"""Which engine a model's name leads to, and with which settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase

from proxy.config.settings import ModelOptions, ServeOptions
from proxy.errors import ProxyError
from proxy.request.chat import ChatRequest
from proxy.turn.policy import Policy

_LONGEST_NAME = 1000
_CROWDED = 0.75


class Model:
    """An engine, and the settings for the requests that go there. `name` is a configured one, or empty."""

    def __init__(self, name: str, options: ModelOptions) -> None:
        self.name = name or options.upstream_model or ""
        self.options = options
        self.policy = options.policy()
        self.backend = options.backend(self.policy)

    def addressed(self, request: ChatRequest) -> ChatRequest:
        """Returns the request with the name by which the engine knows the model."""
        name = self.options.upstream_model
        return replace(request, options=request.options | {"model": name}) if name else request


class Models:
    """All that one server offers."""

    def __init__(self, options: ServeOptions) -> None:
        self.named = {name: Model(name, table) for name, table in options.models.items()}
        self.rest = Model("", options) if options.upstream else None
        self.all = [*self.named.values(), *filter(None, [self.rest])]
        self.depend_on_name = bool(self.named or options.upstream_model)
        aliases = {alias: self.named[name] for name, table in options.models.items() for alias in table.aliases}
        self._exact = aliases | self.named
        # Brackets stand for themselves, as in Claude Code's `claude-opus[1m]`.
        self._patterns = [(alias.replace("[", "[[]"), model) for alias, model in aliases.items() if "*" in alias]
        self._max_streams = options.max_streams
        self._open_streams = {model.options.upstream: 0 for model in self.all}
        """For each engine, however many tables name it."""

    def _match(self, name: str | None) -> Model | None:
        if not name:
            return self.all[0] if len(self.all) == 1 else self.rest
        matches = (model for pattern, model in self._patterns if fnmatchcase(name[:_LONGEST_NAME], pattern))
        return self._exact.get(name) or next(matches, self.rest)

    def find(self, name: str | None) -> Model:
        if model := self._match(name):
            return model
        problem = f"There is no model {name[:100]!r}." if name else "The request names no model."
        raise ProxyError(404, f"{problem} The models are: {', '.join(self.named)}.", "model_not_found", param="model")

    def is_named(self, name: str | None) -> bool:
        """Returns whether the configuration has exactly this name, as opposed to a pattern or a default for it."""
        return name in self._exact

    def policy_for(self, name: str | None) -> Policy:
        model = self._match(name)
        return model.policy if model else Policy()

    @contextmanager
    def using(self, model: Model) -> Iterator[None]:
        """Holds one of the engine's places for a request.

        An engine that hangs collects requests, and must not take the last places from the others.
        """
        streams = self._open_streams
        engine = model.options.upstream
        is_crowded = sum(streams.values()) + 1 > _CROWDED * self._max_streams
        if is_crowded and streams[engine] + 1 > max(1, self._max_streams / len(streams)):
            message = "This engine has its share of the requests that may be in progress (--max-streams). Try again."
            raise ProxyError(503, message, "too_many_streams", headers={"retry-after": "1"})
        streams[engine] += 1
        try:
            yield
        finally:
            streams[engine] -= 1

    async def close(self) -> None:
        for model in self.all:
            await model.backend.close()
