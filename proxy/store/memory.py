"""The default store, in this process's memory."""

from cachetools import TTLCache

from proxy.store.base import SPARE_AGE, StoreError

_BYTES_PER_ENTRY = 600
"""What a key and the cache's own links take."""
_SHARE_OF_SPARE = 4

Entries = TTLCache[str, bytes]


def _size(value: bytes) -> int:
    return len(value) + _BYTES_PER_ENTRY


class MemoryStore:
    """A store in this process's memory. When it is full, it drops the entries that have gone unused for longest."""

    def __init__(self, max_bytes: int, max_age: float) -> None:
        self._entries: Entries = TTLCache(max_bytes, max_age, getsizeof=_size)
        self._spare: Entries = TTLCache(max_bytes // _SHARE_OF_SPARE, SPARE_AGE, getsizeof=_size)

    async def read(self, keys: list[str]) -> list[bytes | None]:
        return [_renewed(self._entries, key) for key in keys]

    async def read_spare(self, keys: list[str]) -> list[bytes | None]:
        return [_renewed(self._spare, key) for key in keys]

    async def keep(self, entries: dict[str, bytes]) -> None:
        _keep(self._entries, entries)

    async def keep_spare(self, entries: dict[str, bytes]) -> None:
        _keep(self._spare, entries)

    async def delete(self, keys: list[str]) -> None:
        for key in keys:
            self._entries.pop(key, None)
            self._spare.pop(key, None)

    async def close(self) -> None:
        self._entries.clear()
        self._spare.clear()


def _keep(kept: Entries, entries: dict[str, bytes]) -> None:
    if sum(map(_size, entries.values())) > kept.maxsize:
        raise StoreError("is too small for this conversation (--store-memory)")
    # All are renewed before any is added, so that no new turn evicts an early one.
    new = [key for key in entries if _renewed(kept, key) is None]
    for key in new:
        kept[key] = bytes(memoryview(entries[key]))  # orjson's own bytes keep kilobytes of spare room


def _renewed(kept: Entries, key: str) -> bytes | None:
    value = kept.get(key)
    if value is not None:
        kept[key] = value
    return value
