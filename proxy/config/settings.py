"""The options of the commands. Each field is a flag and a TOOLMEND_* variable, and docs/settings.md lists them."""

import ipaddress
import ssl
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    model_validator,
)

from proxy.config.dialect_file import load_dialects
from proxy.config.files import UsageError
from proxy.core.dialects.table import DIALECTS
from proxy.core.learning.dialects import LEARNT
from proxy.engines.backend import Backend, Overrides
from proxy.engines.recipes import ENGINES
from proxy.store.base import Store, Stores
from proxy.store.memory import MemoryStore
from proxy.turn.policy import Policy
from proxy.upstream.http import Upstream


def _engine_url(url: str) -> str:
    parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or " " in parts.netloc:
        raise ValueError("must be an http or https URL, such as http://127.0.0.1:8000")
    if parts.username or parts.password:
        raise ValueError("must not hold a user or password. Use --upstream-api-key")
    if parts.query or parts.fragment:
        raise ValueError("must not hold a query or fragment")
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/').removesuffix('/v1')}"


def _key(key: str) -> str:
    key = key.strip()  # a Secret made from a file ends in a newline
    if not key or not key.isascii() or not key.isprintable():
        raise ValueError("must be printable ASCII, and not empty")
    return key


def _keys(value: object) -> object:
    """Returns a list of keys. A key may hold a comma, so several in one text stand on lines of their own."""
    return value.strip().split("\n") if isinstance(value, str) else [] if value is None else value


def _store(store: str) -> str:
    store = store.strip()
    if store in ("memory", "off"):
        return store
    if not store.startswith(("redis://", "rediss://")):
        raise ValueError("must be memory, off, or a URL such as redis://127.0.0.1:6379")
    try:
        _shared_store(store, 1)
    except ImportError:
        raise ValueError("needs the redis library. Install toolmend with its extra, as toolmend[redis]") from None
    except (ValueError, TypeError):
        raise ValueError("is not a URL that Redis takes. Percent-encode a password, and check the port") from None
    return store


def _shared_store(url: str, max_age: float) -> Store:
    from proxy.store.shared import SharedStore  # its library is optional

    return SharedStore(url, max_age)


def _certificates(path: Path) -> Path:
    try:
        ssl.create_default_context(cafile=path)
    except OSError:
        raise ValueError("must be a readable file of PEM certificates") from None
    return path


def _names(value: object) -> list[str]:
    given: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(name, str) for name in given):
        raise ValueError('must be a list of names, such as ["a", "b"]')
    return [name.strip() for name in ",".join(given).split(",") if name.strip()]


def _origins(origins: list[str]) -> list[str]:
    return [origin if origin == "*" else _origin(origin) for origin in origins]


def _origin(origin: str) -> str:
    """Returns an origin spelt as a browser sends it."""
    parts = urlsplit(origin.lower())
    has_more = parts.path.strip("/") or parts.query or "*" in parts.netloc
    if not parts.scheme or not parts.hostname or has_more or not origin.isascii():
        raise ValueError("must be * or an origin without a path, such as https://chat.example.com")
    default_port = {"http": ":80", "https": ":443"}.get(parts.scheme, "")
    return f"{parts.scheme}://{parts.netloc.removesuffix(default_port)}"


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


Key = Annotated[str, AfterValidator(_key)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Names = Annotated[list[str], BeforeValidator(_names)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Size = Annotated[ByteSize, Field(gt=0)]
Port = Annotated[int, Field(ge=0, le=65535)]
MIB = 1 << 20
_SHARE_OF_THOUGHTS = 4
_AGE_OF_THOUGHTS = 3600
if TYPE_CHECKING:
    EngineName = str
else:
    EngineName = Literal[("auto", *ENGINES)]


def problems_of(error: ValidationError) -> list[tuple[str, str]]:
    """Returns each option at fault, and what is wrong with it. No value is repeated, since it may be a key."""
    return [
        (str(problem["loc"][0]) if problem["loc"] else "", problem["msg"].removeprefix("Value error, "))
        for problem in error.errors()
    ]


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class ReadingOptions(Options):
    dialect: Names = Field([], description="Read calls only in these dialects.")
    dialect_file: Path | None = Field(None, description="A TOML file with more dialects.")
    unknown_tools: Literal["content", "call"] = Field(
        "content", description="What a call to an undeclared tool becomes."
    )
    reasoning_open: Literal["auto", "yes", "no"] = Field("auto", description="Whether the prompt opens a think block.")

    def policy(self) -> Policy:
        extra = load_dialects(self.dialect_file) if self.dialect_file else ()
        known = sorted({dialect.name for dialect in (*DIALECTS, *extra)})
        if unknown := [name for name in self.dialect if name not in (*known, LEARNT)]:
            raise UsageError(f"--dialect: {unknown[0]!r} is not a dialect. Choose from: {', '.join(known)}")
        return Policy(frozenset(self.dialect), extra, self.unknown_tools == "call")


class EngineOptions(ReadingOptions):
    upstream: Annotated[str, AfterValidator(_engine_url)] | None = Field(
        None, description="The engine's URL, with or without /v1."
    )
    engine: EngineName = Field("auto", description="Which engine it is.")
    upstream_api_key: Key | None = Field(
        None, repr=False, description="Sent to the engine in place of the client's key."
    )
    upstream_ca: Annotated[Path, AfterValidator(_certificates)] | None = Field(
        None, description="PEM file of the CA that signed an HTTPS engine's certificate."
    )
    upstream_model: Name | None = Field(None, description="The engine's model that serves every request.")
    write_tools: bool = Field(False, description="Write the tools into the messages, whatever the template can do.")
    max_context: int = Field(
        32768, ge=0, description="The most tokens to which Ollama's context is grown; 0 for never."
    )
    connect_timeout: Seconds = Field(5, description="Seconds to wait for a connection to the engine.")
    idle_timeout: Seconds = Field(600, description="Seconds for which the engine may send nothing.")

    def backend(self, policy: Policy) -> Backend:
        assert self.upstream
        upstream = Upstream(
            self.upstream,
            api_key=self.upstream_api_key,
            ca=self.upstream_ca,
            connect_timeout=self.connect_timeout,
            idle_timeout=self.idle_timeout,
        )
        reasoning_open = {"yes": True, "no": False}.get(self.reasoning_open)
        overrides = Overrides(self.engine, reasoning_open, self.write_tools, self.max_context)
        return Backend(upstream, policy.vocabulary(), overrides)


class ModelOptions(EngineOptions):
    """All that may differ from one model to another."""

    mode: Literal["mend", "observe"] = Field(
        "mend", description="Whether replies are mended, or only judged while they pass unchanged."
    )
    reask: int = Field(
        1, ge=0, le=10, description="How often a model is told that its reply failed; 0 turns second attempts off."
    )
    on_cut_off: Literal["length", "error"] = Field("length", description="How a reply that is cut off in a call ends.")
    reasoning_field: Literal["reasoning_content", "reasoning", "both"] = Field(
        "reasoning_content", description="The chat field that carries reasoning."
    )
    reasoning_budget: int | None = Field(
        None, ge=0, description="The most tokens for which a model may think, unless the request has a budget."
    )
    keep_reasoning: bool = Field(True, description="Keep the reasoning before a call, for clients that drop it.")
    stream_arguments: bool | None = Field(
        None, description="Stream every call's arguments as they are written, or none. If unset, only a long call's."
    )
    max_held: Size = Field(ByteSize(16 * MIB), description="The most characters of one reply that may be held back.")

    def policy(self) -> Policy:
        return replace(
            super().policy(),
            reask=self.reask,
            cut_off_is_error=self.on_cut_off == "error",
            max_held=self.max_held,
            reasoning_budget=self.reasoning_budget,
        )

    @property
    def reasoning_fields(self) -> tuple[str, ...]:
        return ("reasoning_content", "reasoning") if self.reasoning_field == "both" else (self.reasoning_field,)


class ModelTable(ModelOptions):
    """A `[models.NAME]` of the configuration file, with what it inherits."""

    aliases: Names = []


class Configured(Options):
    """The options of a command that takes the configuration file."""

    config: Path | None = Field(None, description="A TOML file with options, and with a table for each model.")
    models: dict[str, ModelTable] = Field({}, exclude=True)
    """Only the file can set this."""


class ServeOptions(Configured, ModelOptions):
    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: Port = Field(8787, description="The port to listen on.")
    api_key: Annotated[list[Key], BeforeValidator(_keys)] = Field(
        [], repr=False, description="A key that clients must send. With several, any one will do."
    )
    cors_origin: Annotated[Names, AfterValidator(_origins)] = Field(
        [], description="An origin whose pages may call the API, or * for any."
    )
    sidecar: bool = Field(False, description="Pass every other route to the one engine, and include its metrics.")
    mode_header: bool = Field(True, description="Let a client choose its request's mode with X-Toolmend-Mode.")
    client_idle_timeout: Seconds = Field(75, description="Seconds for which a client's idle connection is kept.")
    max_body: Size = Field(ByteSize(64 * MIB), description="The largest request body.")
    body_memory: Size = Field(
        ByteSize(512 * MIB), description="The memory that all request bodies in progress may take."
    )
    store: Annotated[str, AfterValidator(_store)] = Field(
        "memory", repr=False, description="Where responses are stored: memory, off, or a redis:// or rediss:// URL."
    )
    store_memory: Size = Field(ByteSize(128 * MIB), description="The memory that stored responses may take.")
    store_age: Seconds = Field(
        604800, le=1e9, description="Seconds for which a stored response is kept after its last use."
    )
    max_streams: int = Field(1024, gt=0, description="The most requests in progress at once.")
    keep_alive: Seconds = Field(10, description="Seconds of silence after which a stream gets an empty event.")
    drain_delay: float = Field(0, ge=0, le=3600, description="Seconds after SIGTERM in which requests are still taken.")
    drain_timeout: Seconds = Field(120, description="Seconds after that in which open streams may finish.")
    log_format: Literal["text", "json"] = Field("text", description="The form of log lines.")
    log_level: Literal["info", "warning", "error"] = Field("info", description="The least level that is logged.")
    record: Path | None = Field(None, description="A folder in which turns are recorded, prompts included.")
    record_only: Literal["all", "trouble"] = Field("all", description="Which turns are recorded.")
    record_limit: Size = Field(ByteSize(256 * MIB), description="The size of that folder at which recording stops.")
    inspect: bool = Field(False, description="Serve a page of recent turns at /inspect.")

    def opened_stores(self) -> Stores | None:
        if self.store == "off":
            return None
        if self.store == "memory":
            for_thoughts = MemoryStore(self.store_memory // _SHARE_OF_THOUGHTS, _AGE_OF_THOUGHTS)
            return Stores(MemoryStore(self.store_memory, self.store_age), for_thoughts)
        return Stores(_shared_store(self.store, self.store_age), _shared_store(self.store, _AGE_OF_THOUGHTS))

    @model_validator(mode="after")
    def _inspector_is_guarded(self) -> Self:
        if self.inspect and not self.api_key and not is_loopback(self.host):
            raise ValueError("--inspect shows prompts, so it needs --api-key unless --host is a loopback address")
        return self
