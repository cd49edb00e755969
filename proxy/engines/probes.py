"""A cache of what has been learnt about the engine. A probe that fails fails no request."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from proxy.errors import ProxyError

T = TypeVar("T")

FRESH_FOR = 15.0
"""Shorter than an engine takes to restart, so that a change of flags or model is seen even if no request fails."""
RETRY_AFTER = 5.0
_TIMEOUT = 5.0
_MAX_ENTRIES = 512


@dataclass
class _Entry:
    """One answer, and until when it need not be checked."""

    value: Any = None
    learnt: bool = False
    expires: float = float("-inf")
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Probes:
    """Answers by key. Requests that come together share one probe."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()

    def forget(self) -> None:
        """Have every answer checked again before its next use. A probe that has just failed still waits."""
        for entry in self._entries.values():
            if entry.learnt:
                entry.expires = float("-inf")

    def clear(self) -> None:
        """The engine is gone, and may come back as anything."""
        self._entries.clear()

    async def get(self, key: Hashable, probe: Callable[[], Awaitable[T]], default: T) -> T:
        entry = self._entries.get(key)
        if entry is None:
            entry = _Entry(default)
            self._entries[key] = entry
            if len(self._entries) > _MAX_ENTRIES:
                self._entries.popitem(last=False)
        # While one request checks an answer again, the others go on with the old one.
        if self._clock() >= entry.expires and not (entry.learnt and entry.lock.locked()):
            async with entry.lock:
                if self._clock() >= entry.expires:
                    await self._run(entry, probe)
        value: T = entry.value
        return value

    async def _run(self, entry: _Entry, probe: Callable[[], Awaitable[object]]) -> None:
        try:
            async with asyncio.timeout(_TIMEOUT):
                entry.value = await probe()
                entry.learnt = True
            entry.expires = self._clock() + FRESH_FOR
        except (ProxyError, TimeoutError, LookupError, TypeError, ValueError, AttributeError) as error:
            # One client's wrong key says nothing about the engine.
            if not (isinstance(error, ProxyError) and error.status in (401, 403)):
                entry.expires = self._clock() + RETRY_AFTER
