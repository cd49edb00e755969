"""The prompt cache of a recurrent or hybrid model on llama.cpp, which can go back only to a checkpoint.

The chat route makes a checkpoint before the last question, and `/completion` has no field for that. But every request
leaves one near its end. So the head of a prompt, up to its last question, is first sent alone.

With a tiny recurrent model, a second question then reused 4,311 of its 5,129 tokens.
"""

import hashlib
import secrets
from collections.abc import Callable
from functools import partial

from cachetools import FIFOCache

from proxy.core.events import Json
from proxy.upstream.http import Link

_SHORTEST_HEAD = 2000
"""In characters. A shorter head is read faster than a second request is made."""
_MOST_HEADS = 4096
_SHARED_START = "Hello there. " * 4


class Checkpoints:
    """The heads that one engine has been sent. It changes no prompt, so a wrong entry costs only time."""

    def __init__(self) -> None:
        self._goes_back_freely: dict[str, bool] = {}
        self._heads: FIFOCache[bytes, None] = FIFOCache(_MOST_HEADS)

    async def make(self, link: Link, model: Json, head: str, fields: Json) -> Callable[[Json], None]:
        """Makes a checkpoint after `head` if one is needed, and returns a function for the next generation's timings.

        A head is sent only once. The engine may hold more than the head by then, and would drop that.
        """
        digest = _digest(model, head)
        if len(head) < _SHORTEST_HEAD or digest in self._heads or not await self._are_needed(link, model):
            return partial(self._forget_if_lost, digest)
        self._heads[digest] = None
        timings = await _read(link, fields | {"prompt": head})
        return partial(_count_as_read, int(timings.get("prompt_n") or 0))

    def _forget_if_lost(self, digest: bytes, timings: Json) -> None:
        if timings.get("cache_n") == 0:
            self._heads.pop(digest, None)

    async def _are_needed(self, link: Link, model: Json) -> bool:
        """Returns whether the model needs checkpoints.

        If it does, it reuses nothing of two prompts that begin alike.
        """
        name = _name(model)
        if name not in self._goes_back_freely:
            # Each ends in its own way: with such a model, build 9222 aborts on a prompt that it has just read.
            prompts = [_SHARED_START + secrets.token_hex(32) for _ in range(2)]
            timings = [await _read(link.aside(), {"model": model.get("id"), "prompt": prompt}) for prompt in prompts]
            self._goes_back_freely[name] = timings[-1].get("cache_n") != 0
        return not self._goes_back_freely[name]


def _count_as_read(tokens: int, timings: Json) -> None:
    """Corrects the timings, in which the tokens that we had the engine read just before count as cached."""
    if moved := min(tokens, timings.get("cache_n", 0)):
        timings |= {"cache_n": timings["cache_n"] - moved, "prompt_n": timings.get("prompt_n", 0) + moved}


def _name(model: Json) -> str:
    """Returns a model's name with its size, since an alias may stand for other weights after a restart."""
    return f"{model.get('id')} {(model.get('meta') or {}).get('n_params')}"


def _digest(model: Json, head: str) -> bytes:
    return hashlib.sha256(f"{model.get('id')} {head}".encode(errors="replace")).digest()


async def _read(link: Link, body: Json) -> Json:
    """Has a prompt read without a reply, and returns the engine's timings."""
    answer = await link.json("/completion", body | {"n_predict": 0, "response_fields": ["timings"]})
    return dict(answer.get("timings") or {})
