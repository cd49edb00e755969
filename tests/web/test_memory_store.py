from types import SimpleNamespace

import pytest

from proxy.store import memory
from proxy.store.memory import MemoryStore

VALUE = b"x" * 9000


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(memory, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


async def test_an_entry_lasts_from_its_last_use(clock):
    store = MemoryStore(100_000, 60)
    await store.keep({"read": b"1", "kept again": b"2", "unused": b"3"})
    clock.now = 59
    await store.read(["read"])
    await store.keep({"kept again": b"2"})
    clock.now = 60
    assert await store.read(["read", "kept again", "unused"]) == [b"1", b"2", None]


async def test_a_full_store_drops_what_has_gone_unused_for_longest():
    store = MemoryStore(30_000, 60)
    await store.keep(dict.fromkeys("abc", VALUE))
    await store.keep(dict.fromkeys("da", VALUE))
    assert await store.read(list("abcd")) == [VALUE, None, VALUE, VALUE]


async def test_what_is_deleted_or_has_expired_leaves_its_room(clock):
    store = MemoryStore(30_000, 60)
    await store.keep(dict.fromkeys("abc", VALUE))
    await store.delete(["a"])
    clock.now = 60
    await store.keep(dict.fromkeys("def", VALUE))
    assert await store.read(list("abcdef")) == [None] * 3 + [VALUE] * 3
