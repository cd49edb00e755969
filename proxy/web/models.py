"""Which engine a model's name leads to, and with which settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase

from proxy.config.files import UsageError
from proxy.config.settings import ModelOptions, ServeOptions
from proxy.engines.probes import Facts
from proxy.engines.recipes.base import Engine
from proxy.errors import BadRequestError, ProxyError
from proxy.request.chat import ChatRequest
from proxy.trace import Mode
from proxy.turn.policy import Policy
from proxy.upstream.http import Link
from proxy.web.http.client import MODE_HEADER, Client

_LONGEST_NAME = 1000
_CROWDED = 0.75
_MODES = {mode.encode(): mode for mode in Mode}


class Model:
    """An engine, and the settings for the requests that go there. `name` is a configured one, or empty."""

    def __init__(self, name: str, options: ModelOptions) -> None:
        self.name = name or options.upstream_model or ""
        self.options = options
        self.policy = options.policy()
        self.backend = options.backend(self.policy)

    def known_name(self, name: str | None) -> str:
        """Returns the configured name, or the engine's own if it has listed its models. It asks the engine nothing."""
        engine = self.backend.latest
        return self.name or (str(engine.listing(name).get("id", "")) if engine else "")

    def link(self, client: Client) -> Link:
        return self.backend.upstream.link(client.headers_for_own_requests())

    def facts(self, client: Client) -> Facts:
        return self.backend.facts(client.headers_for_own_requests())

    async def engine(self, client: Client) -> Engine:
        return await self.backend.engine(self.facts(client))

    async def window(self, client: Client, name: str | None) -> int | None:
        return await (await self.engine(client)).window(self.facts(client), name)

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
        self._is_sidecar = options.sidecar
        self._has_mode_header = options.mode_header
        self._max_streams = options.max_streams
        self._open_streams = {model.options.upstream: 0 for model in self.all}
        """For each engine, however many tables name it."""
        if options.sidecar and len(self._open_streams) > 1:
            raise UsageError(f"--sidecar is for one engine, but {len(self._open_streams)} are configured")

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

    def for_other_route(self, name: str | None) -> Model:
        """Returns the model whose engine serves a route that is not ours. A sidecar's engine serves them all."""
        return (self._match(name) or self.all[0]) if self._is_sidecar else self.find(name)

    def configured_mode(self, name: str | None) -> Mode:
        """Returns the operator's mode. A request for no model in particular is observed only if all of them are."""
        model = self._match(name) if name else None
        are_observed = all(one.options.mode == "observe" for one in ([model] if model else self.all))
        return Mode.OBSERVE if are_observed else Mode.MEND

    def mode_for(self, client: Client, name: str | None) -> Mode:
        """Returns the mode of a turn, which its client may choose."""
        if not self._has_mode_header and MODE_HEADER.encode() in client.headers:
            raise BadRequestError(MODE_HEADER, "is turned off on this server (--no-mode-header)")
        return client.choice_in(MODE_HEADER, _MODES, " or ".join(Mode)) or self.configured_mode(name)

    def leaves_to_engine(self, client: Client, name: str | None) -> bool:
        """Returns whether the engine serves a route that is no turn. A client's header cannot open one."""
        return self.mode_for(client, name) is self.configured_mode(name) is Mode.OBSERVE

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
