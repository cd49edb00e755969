"""What a store is: bytes by key, each kept for a while after its last use."""

from typing import NamedTuple, Protocol

from proxy.errors import ProxyError


class StoreError(ProxyError):
    """The error of a store that cannot do what was asked, for now."""

    def __init__(self, cause: str) -> None:
        super().__init__(503, f"The store of responses {cause}.", "store_unavailable", headers={"retry-after": "2"})


class Store(Protocol):
    """A store of entries by key. Any entry may be evicted at any time. Reading or keeping one counts as a use."""

    async def read(self, keys: list[str]) -> list[bytes | None]:
        """Returns the value of each key, or None where there is none."""

    async def keep(self, entries: dict[str, bytes]) -> None:
        """Stores these entries in their order. A key's value never changes, so one that exists is only renewed."""

    async def delete(self, keys: list[str]) -> None: ...

    async def close(self) -> None: ...


class Stores(NamedTuple):
    responses: Store
    thoughts: Store
    """A turn can do without these, so they are kept more briefly, and push out no response."""
