"""What has been learnt about one engine, and how a request gets at it. It knows no engine, and has no defaults.

A fact that is known is used at once, and checked again in the background. One that is not is waited for. If it cannot
be had, the caller hears why, and must take a route that is right either way or fail.

While a probe has no answer, a request takes a route that suits any flags: token ids on vLLM and SGLang, and tools in
the messages on LMDeploy.
"""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

from cachetools import LRUCache

from proxy.core.events import Json
from proxy.errors import OddAnswerError, ProxyError, RefusalError
from proxy.upstream.http import Link

T = TypeVar("T")
Probe = Callable[[Link], Awaitable[T]]

FRESH_FOR = 15.0
"""Shorter than an engine takes to restart, so that a change of flags or model is seen even if no request fails."""
RETRY_AFTER = 5.0
GRACE = 0.5
"""How long a request waits for the check of a fact that may be out of date, before it goes on with the old one."""
PATIENCE = 30.0
_GRACE_WHEN_INVALID = 5.0
_RECHECK_EVERY = 1.0
_LONGEST_PROBE = 60.0
_MAX_ENTRIES = 512
_ONE_CLIENTS_OWN = (400, 401, 403, 404, 429)
_NOT_ON_OFFER = (400, 403, 404, 405, 422, 500, 501)


def is_missing(error: ProxyError) -> bool:
    """Returns whether a route is hidden or broken, as opposed to the engine being busy or away."""
    return isinstance(error, OddAnswerError) or (isinstance(error, RefusalError) and error.status in _NOT_ON_OFFER)


def _too_slow() -> ProxyError:
    message = "The engine has not yet answered what toolmend must know to ask it rightly. Try again."
    return ProxyError(503, message, "engine_not_known", headers={"retry-after": "1"})


@dataclass
class _Entry:
    """One fact, the probe for it that may be running, and the last refusal of one."""

    value: Any = None
    known: bool = False
    check_after: float = float("-inf")
    trusted_until: float = float("-inf")
    grace: float = 0.0
    rechecked: float = float("-inf")
    probe: asyncio.Task[ProxyError | None] | None = None
    probe_started: float = 0.0
    refusal: ProxyError | None = None
    refused_to: bytes = b""


class Probes:
    """The facts of one engine, by key.

    Facts whose keys a client can choose freely are kept apart, so that a flood of them pushes out no common one.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.clock = clock
        self._common: LRUCache[Hashable, _Entry] = LRUCache(_MAX_ENTRIES)
        self._rare: LRUCache[Hashable, _Entry] = LRUCache(_MAX_ENTRIES)
        self._running: set[asyncio.Task[ProxyError | None]] = set()

    def invalidate(self) -> None:
        """Has every fact checked before its next use, since the engine may have been restarted.

        Each is kept until then.
        """
        for entry in (*self._common.values(), *self._rare.values()):
            entry.check_after = float("-inf")
            entry.trusted_until = float("-inf")
            entry.grace = _GRACE_WHEN_INVALID

    async def close(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def entry(self, key: Hashable, *, common: bool) -> _Entry:
        return (self._common if common else self._rare).setdefault(key, _Entry())

    def start(self, entry: _Entry, probe: Probe[object], link: Link, patience: float) -> None:
        entry.probe = asyncio.create_task(self._run(entry, probe, link.aside(), max(patience, _LONGEST_PROBE)))
        entry.probe_started = self.clock()
        self._running.add(entry.probe)
        entry.probe.add_done_callback(self._running.discard)

    async def _run(self, entry: _Entry, probe: Probe[object], link: Link, timeout: float) -> ProxyError | None:
        try:
            async with asyncio.timeout(timeout):
                entry.value = await probe(link)
        except ProxyError as error:
            return self._failed(entry, error.copy(), link)
        except TimeoutError:
            return self._failed(entry, _too_slow(), link)
        except (LookupError, TypeError, ValueError, AttributeError):
            return self._failed(entry, OddAnswerError("a probe"), link)
        finally:
            entry.probe = None
        entry.known = True
        entry.refusal = None
        entry.grace = GRACE
        entry.check_after = self.clock() + FRESH_FOR
        entry.trusted_until = self.clock() + 2 * FRESH_FOR
        return None

    def _failed(self, entry: _Entry, error: ProxyError, link: Link) -> ProxyError:
        if entry.known and error.status not in _ONE_CLIENTS_OWN:
            entry.check_after = self.clock() + RETRY_AFTER
        elif not entry.known and is_missing(error):
            entry.check_after = self.clock() + RETRY_AFTER
            entry.refusal = error
            entry.refused_to = link.credentials
        return error


class Facts:
    """The probes as one request uses them, with its own headers. If it is a `recheck`, it trusts none of them."""

    def __init__(self, probes: Probes, link: Link, *, recheck: bool = False) -> None:
        self.fallbacks: list[str] = []
        """What a recipe did for lack of a fact."""
        self._probes = probes
        self._link = link
        self._recheck = recheck

    @property
    def clients_key(self) -> bytes:
        """Returns a digest of the key that this request brings for the engine.

        It is empty if every request has the same one.
        """
        credentials = b"" if self._link.upstream.api_key else self._link.credentials
        return credentials and hashlib.sha256(credentials).digest()

    async def get(self, key: Hashable, probe: Probe[T], *, common: bool = True, patience: float = PATIENCE) -> T:
        """Returns a fact. It raises the probe's error, or a 503 after `patience` seconds, while the probe goes on."""
        entry = self._probes.entry(key, common=common)
        if not entry.known:
            await self._learn(entry, probe, patience)
        elif self._recheck or self._probes.clock() >= min(entry.check_after, entry.trusted_until):
            await self._check(entry, probe, patience)
        value: T = entry.value
        return value

    async def get_if_offered(
        self, key: Hashable, probe: Probe[T], *, common: bool = True, patience: float = PATIENCE
    ) -> T | None:
        """Returns a fact, or None where the engine, or a gateway before it, has no way to tell."""
        try:
            return await self.get(key, probe, common=common, patience=patience)
        except ProxyError as error:
            if is_missing(error):
                return None
            raise

    async def get_or_none(self, key: Hashable, probe: Probe[T], *, common: bool = True, patience: float) -> T | None:
        """Returns a fact, or None after any failure. It is for a fact without which some route is right either way."""
        try:
            return await self.get(key, probe, common=common, patience=patience)
        except ProxyError:
            return None

    async def offers(self, path: str, body: Json) -> bool:
        """Returns whether the engine is known to take this tiny request. A gateway may hide its route."""

        async def probe(link: Link) -> bool:
            await (await link.open(path, body)).close()
            return True

        return bool(await self.get_or_none(("offers", path, body.get("model")), probe, common=False, patience=GRACE))

    async def _learn(self, entry: _Entry, probe: Probe[object], patience: float) -> None:
        probes = self._probes
        while not entry.known:
            refused_just_now = probes.clock() < entry.check_after and entry.refused_to == self._link.credentials
            if entry.refusal and refused_just_now:
                raise entry.refusal.copy()
            own = entry.probe is None
            if own:
                probes.start(entry, probe, self._link, patience)
            task = entry.probe
            assert task
            await asyncio.wait([task], timeout=max(0, entry.probe_started + patience - probes.clock()))
            if not task.done():
                raise _too_slow()
            error = task.result()
            # Another client's key or rate limit says nothing about this one's.
            if error and (own or error.status not in _ONE_CLIENTS_OWN):
                raise error.copy()

    async def _check(self, entry: _Entry, probe: Probe[object], patience: float) -> None:
        now = self._probes.clock()
        recheck = self._recheck and now >= entry.rechecked + _RECHECK_EVERY
        if recheck:
            entry.rechecked = now
        if entry.probe is None and (recheck or now >= entry.check_after):
            self._probes.start(entry, probe, self._link, patience)
        wait = entry.probe_started + min(entry.grace, patience) - now
        if entry.probe and wait > 0 and (recheck or now >= entry.trusted_until):
            await asyncio.wait([entry.probe], timeout=wait)
