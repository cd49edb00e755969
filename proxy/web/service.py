"""What all requests of one server share: settings, the models, observers, and who may come in."""

import base64
import binascii
import hashlib
import hmac
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from proxy.config.settings import ServeOptions, is_loopback
from proxy.errors import ProxyError
from proxy.observe.inspector import Inspector
from proxy.observe.log import TurnLog, logger
from proxy.observe.metrics import Metrics
from proxy.observe.recorder import Recorder
from proxy.observe.tracing import tracing_from_environment
from proxy.request.chat import ChatRequest
from proxy.store.records import Records
from proxy.trace import Trace
from proxy.turn.checks.pool import CheckPool
from proxy.web.http.bodies import Bodies
from proxy.web.http.client import Client
from proxy.web.http.cors import Cors, forbidden_origin
from proxy.web.models import Models


class Service:
    """The state of one server, which all its routes share."""

    def __init__(self, options: ServeOptions) -> None:
        self.options = options
        self.models = Models(options)
        self.cors = Cors(options.cors_origin, is_on_loopback=is_loopback(options.host))
        self.bodies = Bodies(options.max_body, options.body_memory)
        self.check_pool = CheckPool()
        self._stores = options.opened_stores()
        self._key_digests = [hashlib.sha256(key.encode()).digest() for key in options.api_key]
        self.open_streams = 0
        self.draining = False
        self.metrics = Metrics(lambda: self.open_streams, [model.name for model in self.models.all])
        self.inspector = Inspector(self.models.policy_for) if options.inspect else None
        self.recorder: Recorder | None = None
        if options.record:
            only_trouble = options.record_only == "trouble"
            self.recorder = Recorder(
                options.record, self.models.policy_for, options.record_limit, only_trouble=only_trouble
            )
        self.tracing = tracing_from_environment()
        self._observers: list[Callable[[Trace], None]] = [TurnLog(), self.metrics, _end_spans]
        self._observers += filter(None, [self.inspector, self.recorder])

    @property
    def keeps_turns(self) -> bool:
        return bool(self.inspector or self.recorder)

    async def close(self) -> None:
        await self.models.close()
        await self.check_pool.aclose()
        for store in self._stores or ():
            await store.close()
        if self.recorder:
            self.recorder.close()
        if self.tracing:
            self.tracing.close()

    def records_of(self, client: Client) -> Records | None:
        """Returns the stored responses that this client's key may see. None if nothing is stored."""
        if self._stores is None:
            return None
        listed = [key.encode() for key in self.options.api_key]
        # The newest key writes, so that what is in use outlives the keys that are withdrawn.
        return Records(self._stores, listed[::-1] or client.keys, partial(self.bodies.make_room, client))

    def begin(self, trace: Trace, request: ChatRequest) -> None:
        """Notes in a trace what its observers need of the request, and lists the turn as one in progress."""
        trace.model = request.model
        if trace.detailed or trace.spans:
            trace.options = request.main_options
        if trace.detailed:
            trace.messages = request.messages
            tools = request.tools.by_name.values()
            forbidden = [{"function": {"name": tool.name, "parameters": tool.parameters}} for tool in tools]
            trace.tools = request.declarations or forbidden
        if self.inspector:
            self.inspector.begin(trace)

    def observe(self, trace: Trace) -> None:
        for observer in self._observers:
            try:
                observer(trace)
            except Exception:
                logger.exception("a turn could not be observed")

    def authorize(self, headers: dict[bytes, bytes], *, browser: bool = False) -> None:
        """Raises unless the request has the API key.

        A `browser` is asked for the key as a password. The API takes none, or any page could use it.
        """
        if self.options.api_key and not self._has_key(headers, browser=browser):
            challenge = {"www-authenticate": 'Basic realm="toolmend"' if browser else "Bearer"}
            raise ProxyError(401, "The API key is missing or wrong.", "invalid_api_key", headers=challenge)

    def _has_key(self, headers: dict[bytes, bytes], *, browser: bool = False) -> bool:
        scheme, _, credential = headers.get(b"authorization", b"").partition(b" ")
        offered = [headers.get(name, b"") for name in (b"x-api-key", b"api-key")]
        offered.append(credential.strip() if scheme.lower() == b"bearer" else b"")
        if browser and scheme.lower() == b"basic":
            offered.append(_password(credential))
        # Digests have one length, so the comparison does not tell the key's either.
        guesses = [hashlib.sha256(guess).digest() for guess in offered]
        return bool(sum(hmac.compare_digest(guess, wanted) for guess in guesses for wanted in self._key_digests))

    @contextmanager
    def admitted(self, client: Client) -> Iterator[None]:
        """Lets a request in, or raises. When it ends, its place and the memory of its body are free again."""
        if self.cors.is_foreign_page(client.headers) and not self._has_key(client.headers):
            raise forbidden_origin()
        self.authorize(client.headers)
        if self.open_streams >= self.options.max_streams:
            message = f"{self.open_streams} requests are in progress, which is the limit (--max-streams). Try again."
            raise ProxyError(503, message, "too_many_streams", headers={"retry-after": "1"})
        self.open_streams += 1
        try:
            yield
        finally:
            self.open_streams -= 1
            self.bodies.release(client)


def _end_spans(trace: Trace) -> None:
    if trace.spans:
        trace.spans.end(trace)


def _password(credential: bytes) -> bytes:
    try:
        return base64.b64decode(credential).partition(b":")[2]
    except binascii.Error:
        return b""
