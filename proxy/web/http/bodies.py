"""Reading request bodies, within one budget for the memory that all bodies in progress take."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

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

    async def read(self, client: Client, *, to_parse: bool) -> bytes:
        """Returns a request's whole body. One that is `to_parse` gets its room in one step, in `parse`."""
        self._check_size(int(client.headers.get(b"content-length", 0)))
        data = await self._receive(client)
        if not to_parse:
            await self._reserve(client, _cost_of_bytes(len(data)))
        return data

    async def parse(self, client: Client, data: bytes) -> Any:
        """Returns the value of a request's body, once there is room for it. It raises ValueError if that is no JSON."""
        return await self._parse(client, data, _cost_of_bytes(len(data)))

    async def _parse(self, client: Client, data: bytes, cost_so_far: int) -> Any:
        """Returns the value of JSON, and raises the client's share by what that takes.

        A small body is parsed first, since that is the quickest way to count its values.
        """
        if len(data) > _SMALL:
            values = await in_thread_if_large(len(data), partial(jsonio.count_values, data))
        else:
            value, values = jsonio.loads_counted(data)
            if self._take(client, cost_so_far + _cost_of_parsing(data, values)):
                return value
            del value  # a body that waits holds only what is counted
        if values > jsonio.MAX_VALUES:
            raise BadRequestError(
                None, f"The body has more than {jsonio.MAX_VALUES:,} JSON values, which is the limit."
            )
        cost = await in_thread_if_large(len(data), partial(_cost_of_parsing, data, values))
        await self._reserve(client, cost_so_far + cost)
        return await in_thread_if_large(len(data), partial(jsonio.loads, data))

    async def make_room(self, client: Client, size: int) -> None:
        """Makes room for so many more bytes from the store, before they are read. They count as a part of the body."""
        self._from_store[client] += size
        if self._from_store[client] > self._max_body:
            message = "The stored conversation is larger than a request may be (--max-body). Start a new one."
            raise ProxyError(413, message, "body_too_large")
        await self._reserve(client, self._held[client] + _cost_of_bytes(size))

    async def parsed(self, client: Client, items: list[bytes]) -> list[Json]:
        """Returns items from the store, for whose bytes there is room already."""
        return list(await self._parse(client, b"[%b]" % b",".join(items), self._held[client]))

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
        if self._take(client, cost):
            return
        share, limit = self._share_and_limit(cost)
        await self._wait(client, limit - share)
        if not self._take(client, cost):
            message = "The request bodies in progress take all the memory that they may (--body-memory). Try again."
            raise ProxyError(503, message, "too_many_bodies", headers={"retry-after": "2"})

    def _take(self, client: Client, cost: int) -> bool:
        """Raises a client's share to `cost`, and returns False if there is no room for that now."""
        share, limit = self._share_and_limit(cost)
        more = max(0, share - self._held[client])
        if more and self._total + more > limit:
            return False
        self._held[client] += more
        self._total += more
        return True

    def _share_and_limit(self, cost: int) -> tuple[int, int]:
        """Returns what a body counts as, and what all may then take. One that costs more than there is runs alone."""
        room = int(self._budget * _SHARE_OF_LARGE) if cost > _LARGE_COST else self._budget
        return min(cost, room), self._budget if cost >= room else room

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


def _cost_of_parsing(data: bytes, values: int) -> int:
    """Returns the memory that a JSON body takes beyond the cost of its bytes.

    Python keeps a whole string in up to four bytes a character, if a single one needs that.
    """
    # In a small body any escape counts, since the search for `\u` costs more than the estimate is worth.
    is_wide = (b"\\u" if len(data) > _SMALL else b"\\") in data or not data.isascii()
    return (_cost_of_bytes(len(data)) if is_wide else 0) + values * _BYTES_PER_VALUE
