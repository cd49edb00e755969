"""The default store, in this process's memory."""

import time
from collections import OrderedDict

from proxy.store.base import StoreError

_BYTES_PER_ENTRY = 600
"""What a key and the dictionary's own links take."""


class MemoryStore:
    """A store in this process's memory. When it is full, it drops the entries that have gone unused for longest.

    A TTLCache would do the same, but takes several times as long to renew an entry.
    """

    def __init__(self, max_bytes: int, max_age: float) -> None:
        self._max_bytes = max_bytes
        self._max_age = max_age
        self._kept: OrderedDict[str, tuple[float, bytes]] = OrderedDict()
        self._bytes = 0

    async def read(self, keys: list[str]) -> list[bytes | None]:
        now = time.monotonic()
        self._evict(now)
        values: list[bytes | None] = []
        for key in keys:
            if entry := self._kept.pop(key, None):
                self._kept[key] = now, entry[1]
            values.append(entry[1] if entry else None)
        return values

    async def keep(self, entries: dict[str, bytes]) -> None:
        if sum(map(len, entries.values())) + len(entries) * _BYTES_PER_ENTRY > self._max_bytes:
            raise StoreError("is too small for this conversation (--store-memory)")
        now = time.monotonic()
        # All are renewed before any is added, so that no new turn evicts an early one.
        for key, known in zip(entries, await self.read(list(entries)), strict=True):
            if known is None:
                self._kept[key] = now, bytes(memoryview(entries[key]))  # orjson's own bytes keep kilobytes to spare
                self._bytes += len(entries[key]) + _BYTES_PER_ENTRY
        self._evict(now)

    async def delete(self, keys: list[str]) -> None:
        for key in keys:
            self._drop(key)

    async def close(self) -> None:
        """Does nothing, since there is no connection to release."""

    def _drop(self, key: str) -> None:
        if entry := self._kept.pop(key, None):
            self._bytes -= len(entry[1]) + _BYTES_PER_ENTRY

    def _evict(self, now: float) -> None:
        while self._kept:
            key, (last_used, _) = next(iter(self._kept.items()))
            if self._bytes <= self._max_bytes and now < last_used + self._max_age:
                return
            self._drop(key)
