"""llama.cpp's router mode, in which a request for a model loads it, and unloads another if there is no room.

A turn takes several requests. If those of two models took turns, each request would load its model again.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

_BETWEEN_REQUESTS = 0.5
"""How long a model keeps its place after a request, so that the turn's next one finds it loaded."""
_LONGEST_WAIT = 60.0
"""After this a request goes ahead, so that steady traffic for one model cannot shut another out."""


class ModelSlots:
    """Lets requests through for only as many models at once as the router keeps loaded. A `size` of 0 is no limit."""

    def __init__(self) -> None:
        self.size = 0
        self._requests: Counter[str] = Counter()
        self._changed = asyncio.Event()

    @asynccontextmanager
    async def held_for(self, model: object) -> AsyncIterator[None]:
        if not self.size:
            yield
            return
        name = str(model)
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_WAIT):
                while name not in self._requests and len(self._requests) >= self.size:
                    self._changed.clear()
                    await self._changed.wait()
        self._requests[name] += 1
        try:
            yield
        finally:
            asyncio.get_running_loop().call_later(_BETWEEN_REQUESTS, self._release, name)

    def _release(self, name: str) -> None:
        self._requests -= Counter([name])
        self._changed.set()
