"""Reading request bodies, within one budget for the memory that all bodies in progress take."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar

from proxy import jsonio
from proxy.core.events import Json
from proxy.errors import BadRequestError, ProxyError
from proxy.web.http.client import Client

T = TypeVar("T")

WAIT = 5.0
_THREAD = ThreadPoolExecutor(1, "bodies")
_BODY_TIME = 300.0
STALL = 10.0
_COPIES = 4
"""At its peak a large body is held as it came, parsed, rendered, and encoded again for the engine."""
_COPIES_OF_SMALL = 2
"""Small bodies are parsed and encoded one at a time, so only what stays of each counts."""
_BYTES_PER_VALUE = 100
_SMALL = 512 << 10
_LARGE_COST = 8 << 20
_SHARE_OF_LARGE = 7 / 8
"""The rest is kept for ordinary requests, which large ones must not shut out."""


async def in_thread_if_large(size: int, work: Callable[[], T]) -> T:
    """Returns `work()`. Large bodies take turns in one thread, so that no two are at their peak at once."""
    if size <= _SMALL:
        return work()
    return await asyncio.get_running_loop().run_in_executor(_THREAD, work)


class Bodies:
    """The bodies in progress. Each counts against the budget until `release`."""

    def __init__(self, max_body: int, budget: int) -> None:
        self._max_body = max_body
        self._budget = budget
        self._held: Counter[Client] = Counter()
        self._from_store: Counter[Client] = Counter()
        self._waiting: dict[Client, int] = {}
        """For each body that waits for more, the most that the others may hold if it is to get that."""
        self._total = 0
        self._freed = asyncio.Event()

    async def read(self, client: Client, *, to_parse: bool = True) -> bytes:
        """Returns a request's whole body. If it is `to_parse`, there is room for that too."""
        self._check_size(int(client.headers.get(b"content-length", 0)))
        data = await self._receive(client)
        cost = _cost_of_bytes(len(data))
        if to_parse:
            cost = await in_thread_if_large(len(data), partial(_cost_of_json, data))
        await self._reserve(client, cost)
        return data

    async def make_room(self, client: Client, size: int) -> None:
        """Makes room for so many more bytes from the store, before they are read. They count as a part of the body."""
        self._from_store[client] += size
        if self._from_store[client] > self._max_body:
            message = "The stored conversation is larger than a request may be (--max-body). Start a new one."
            raise ProxyError(413, message, "body_too_large")
        await self._reserve(client, self._held[client] + _cost_of_bytes(size))

    async def parsed(self, client: Client, items: list[bytes]) -> list[Json]:
        """Returns items from the store, for whose bytes there is room already."""
        data = b"[%b]" % b",".join(items)
        cost_of_values = await in_thread_if_large(len(data), partial(_cost_of_json, data)) - _cost_of_bytes(len(data))
        await self._reserve(client, self._held[client] + cost_of_values)
        return list(await in_thread_if_large(len(data), partial(jsonio.loads, data)))

    def release(self, client: Client) -> None:
        self._from_store.pop(client, None)
        if held := self._held.pop(client, 0):
            self._total -= held
            self._freed.set()

    async def _receive(self, client: Client) -> bytes:
        """Returns the body. Only the bytes that have arrived count, so an upload that stalls holds little."""
        parts = []
        size = 0
        body = client.body()
        deadline = time.monotonic() + _BODY_TIME
        while True:
            try:
                async with asyncio.timeout(min(STALL, deadline - time.monotonic())):
                    parts.append(await anext(body))
            except StopAsyncIteration:
                return b"".join(parts)
            except TimeoutError:
                message = f"The body stalled for {STALL:g} s, or did not arrive within {_BODY_TIME:g} s."
                raise ProxyError(408, message, "body_timeout") from None
            size += len(parts[-1])
            self._check_size(size)
            await self._reserve(client, 2 * size)  # the parts, and their joined copy

    def _check_size(self, size: int) -> None:
        if size > self._max_body:
            message = f"The request body is larger than {self._max_body} bytes (--max-body)."
            raise ProxyError(413, message, "body_too_large")

    async def _reserve(self, client: Client, cost: int) -> None:
        """Raises a client's share to `cost`. A body that costs more than there is runs with no other large one."""
        room = int(self._budget * _SHARE_OF_LARGE) if cost > _LARGE_COST else self._budget
        more = min(cost, room) - self._held[client]
        if more <= 0:
            return
        limit = self._budget if cost >= room else room
        if self._total + more > limit:
            await self._wait(client, limit - more - self._held[client])
        if self._total + more > limit:
            message = "The request bodies in progress take all the memory that they may (--body-memory). Try again."
            raise ProxyError(503, message, "too_many_bodies", headers={"retry-after": "2"})
        self._held[client] += more
        self._total += more

    async def _wait(self, client: Client, most_of_others: int) -> None:
        """Waits until the other bodies hold no more than this. It does not if bodies would then wait for each other."""
        self._waiting[client] = most_of_others
        try:
            held = sum(self._held[one] for one in self._waiting)
            if any(held - self._held[one] > most for one, most in self._waiting.items()):
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(WAIT):
                    while self._total - self._held[client] > most_of_others:
                        self._freed.clear()
                        await self._freed.wait()
        finally:
            del self._waiting[client]


def _cost_of_bytes(size: int) -> int:
    return size * (_COPIES if size > _SMALL else _COPIES_OF_SMALL)


def _most_values(data: bytes) -> int:
    """Returns how many commas and opening brackets a body has. `replace` finds a byte far faster than `count` does."""
    return sum(len(data) - len(data.replace(sign, b"")) for sign in (b",", b"[", b"{"))


def _cost_of_json(data: bytes) -> int:
    """Returns the memory that a JSON body will take.

    Python keeps a whole string in up to four bytes a character, if a single one needs that.
    """
    is_large = len(data) > _SMALL
    values = jsonio.count_values(data) if is_large else _most_values(data)
    if values > jsonio.MAX_VALUES:
        raise BadRequestError(None, f"The body has more than {jsonio.MAX_VALUES:,} JSON values, which is the limit.")
    # In a small body any escape counts, since the search for `\u` costs more than the estimate is worth.
    is_wide = not data.isascii() or (b"\\u" if is_large else b"\\") in data
    return _cost_of_bytes(len(data)) * (2 if is_wide else 1) + values * _BYTES_PER_VALUE
