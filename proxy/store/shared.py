"""The store that replicas share, in Valkey or Redis. It needs the extra `redis`."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import AuthenticationError, MovedError, ReadOnlyError, RedisError

from proxy.store.base import StoreError

T = TypeVar("T")

PATIENCE = 2.0
_PREFIX = "toolmend:"
_MAX_CONNECTIONS = 4096
"""More than there are requests in progress, so that none is refused for want of one."""


class SharedStore:
    """A store in Valkey or Redis.

    Making one raises ValueError or TypeError for a URL that the client library cannot use.
    """

    def __init__(self, url: str, max_age: float) -> None:
        # One retry replaces a connection that a restart of the store has closed.
        self._redis = Redis.from_url(url, retry=Retry(NoBackoff(), 1), max_connections=_MAX_CONNECTIONS)
        pool: Any = self._redis.connection_pool
        pool.make_connection()  # it checks the URL's options, and does not connect yet
        self._milliseconds = max(1, round(max_age * 1000))

    async def read(self, keys: list[str]) -> list[bytes | None]:
        return await self._run(partial(self._read, keys))

    async def keep(self, entries: dict[str, bytes]) -> None:
        await self._run(partial(self._keep, entries))

    async def delete(self, keys: list[str]) -> None:
        await self._run(partial(self._delete, keys))

    async def close(self) -> None:
        await self._redis.aclose()

    async def _read(self, keys: list[str]) -> list[bytes | None]:
        async with self._redis.pipeline(transaction=False) as commands:
            for key in keys:
                commands.getex(_PREFIX + key, px=self._milliseconds)
            return list(await commands.execute())

    async def _keep(self, entries: dict[str, bytes]) -> None:
        async with self._redis.pipeline(transaction=False) as commands:
            for key in entries:
                commands.pexpire(_PREFIX + key, self._milliseconds)
            for key, exists in zip(entries, await commands.execute(), strict=True):
                if not exists:
                    commands.set(_PREFIX + key, entries[key], px=self._milliseconds)
            await commands.execute()

    async def _delete(self, keys: list[str]) -> None:
        async with self._redis.pipeline(transaction=False) as commands:
            for key in keys:  # a cluster refuses one command for several keys
                commands.delete(_PREFIX + key)
            await commands.execute()

    async def _run(self, commands: Callable[[], Awaitable[T]]) -> T:
        """Runs some commands, and turns a failure into words of our own, since the library's name the address."""
        try:
            async with asyncio.timeout(PATIENCE):
                with suppress(ReadOnlyError):
                    return await commands()
                # After a failover, the old primary is a replica, and the address leads new connections elsewhere.
                await self._redis.connection_pool.disconnect(inuse_connections=False)
                return await commands()
        except TimeoutError:
            raise StoreError(f"did not answer within {PATIENCE:g} s") from None
        except AuthenticationError:
            raise StoreError("does not accept toolmend's password (--store)") from None
        except MovedError:
            raise StoreError("is a cluster of several shards, which toolmend does not support") from None
        except (RedisError, OSError) as error:
            if _is_untrusted(error):
                raise StoreError("has a certificate that toolmend does not trust (ssl_ca_certs in --store)") from None
            raise StoreError(f"cannot be reached, or has failed ({type(error).__name__})") from None


def _is_untrusted(error: BaseException | None) -> bool:
    """Returns whether a failure goes back to the store's certificate. The library wraps that error in its own."""
    return error is not None and (isinstance(error, ssl.SSLCertVerificationError) or _is_untrusted(error.__context__))
