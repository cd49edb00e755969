"""Growing a model's context on Ollama, whose default is too small for the tools of many apps.

Each other size loads the model again. So the size only doubles, and every request and probe carries it from then on.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from proxy.core.events import Json
from proxy.errors import RefusalError
from proxy.upstream.http import Link

USUAL_SIZE = 4096
_REMEMBERED_FOR = 60.0
"""The list of loaded models may be older than a model's last use, but never by so many seconds."""


async def loaded_sizes(link: Link) -> dict[str, int]:
    """Returns the context size of each model that is loaded. Ollama tells none for the others.

    After a model was made anew, its old weights may still be loaded under the same name. Those are listed last.
    """
    loaded = (await link.json("/api/ps"))["models"]
    return {full_name(model["name"]): int(model.get("context_length") or 0) for model in reversed(loaded)}


def full_name(model: str | None) -> str:
    name = str(model).lower()
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


@dataclass
class Context:
    """The context of one model, for as long as it stays loaded."""

    model: str
    grown: int | None = None
    too_large: int | None = None
    """A size at which the model did not load."""
    last_used: float = 0.0
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def use(self, *, is_loaded: bool) -> None:
        """Notes a request. Once Ollama has unloaded the model, it starts at its default size again."""
        if not is_loaded and time.monotonic() > self.last_used + _REMEMBERED_FOR and not self._lock.locked():
            self.grown = self.too_large = None
        self.last_used = time.monotonic()

    def in_options(self, options: Json) -> Json:
        return options | {"num_ctx": self.grown} if self.grown and not options.get("num_ctx") else options

    def can_grow(self, size: int, largest: int) -> bool:
        return size < largest and (self.too_large is None or min(2 * size, largest) < self.too_large)

    async def grow(self, link: Link, fits: Callable[[], Awaitable[bool]], guess: int, largest: int) -> bool:
        """Doubles the size until a prompt `fits`, and returns whether it has changed.

        Asking `fits` loads the model. Sizes below the `guess` are skipped.
        """
        async with self._lock:
            before = self.grown
            has_room = await fits()
            while not has_room and (size := (await loaded_sizes(link)).get(self.model)):
                size = max(size, self.grown or 0)
                if not self.can_grow(size, largest):
                    break
                has_room = await self._try(self._next_size(size, guess, largest), fits)
            return self.grown != before

    def _next_size(self, size: int, guess: int, largest: int) -> int:
        size = min(2 * size, largest)
        while size < guess and self.can_grow(size, largest):
            size = min(2 * size, largest)
        return size

    async def _try(self, size: int, fits: Callable[[], Awaitable[bool]]) -> bool:
        last_good, self.grown = self.grown, size
        try:
            return await fits()
        except RefusalError as error:
            self.grown = last_good
            if error.status != 500:
                raise
            self.too_large = size
            return await fits()
