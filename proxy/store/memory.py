"""The default store, in this process's memory."""

from cachetools import TTLCache

from proxy.store.base import StoreError

_BYTES_PER_ENTRY = 600
"""What a key and the cache's own links take."""


def _size(value: bytes) -> int:
    return len(value) + _BYTES_PER_ENTRY


class MemoryStore:
    """A store in this process's memory. When it is full, it drops the entries that have gone unused for longest."""

    def __init__(self, max_bytes: int, max_age: float) -> None:
        self._entries: TTLCache[str, bytes] = TTLCache(max_bytes, max_age, getsizeof=_size)

    async def read(self, keys: list[str]) -> list[bytes | None]:
        return list(map(self._renewed, keys))

    async def keep(self, entries: dict[str, bytes]) -> None:
        if sum(map(_size, entries.values())) > self._entries.maxsize:
            raise StoreError("is too small for this conversation (--store-memory)")
        # All are renewed before any is added, so that no new turn evicts an early one.
        new = [key for key in entries if self._renewed(key) is None]
        for key in new:
            self._entries[key] = bytes(memoryview(entries[key]))  # orjson's own bytes keep kilobytes of spare room

    def _renewed(self, key: str) -> bytes | None:
        value = self._entries.get(key)
        if value is not None:
            self._entries[key] = value
        return value

    async def delete(self, keys: list[str]) -> None:
        for key in keys:
            self._entries.pop(key, None)

    async def close(self) -> None:
        self._entries.clear()
