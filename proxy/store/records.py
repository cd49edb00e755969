"""The stored form of responses, format 1. docs/stored-responses.md describes it, and later releases must read it.

    response:ID ─ `page` ▸ page:HASH ─ `page` ▸ page:HASH …      each with up to 64 `items` ▸ input:HASH
    output:ID                                                    each output item, for `item_reference`
    thought:CALL_ID                                              the reasoning before a reply's calls, by the first

Input items and full pages are named by their content. All turns of a conversation therefore share them, whether the
client sends `previous_response_id`, references or the whole history.
"""

import hashlib
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from proxy import jsonio
from proxy.core.events import Json
from proxy.store.base import Store, Stores

VERSION = 1
_PAGE = 64
_INPUT_ID = re.compile(r"item_([0-9a-f]{32})_\d+")


class GoneError(Exception):
    """The error for an entry that is unknown, has expired, or is another client's."""

    def __init__(self, key: str) -> None:
        self.identifier = key.partition(":")[2]


@dataclass(frozen=True)
class Record:
    """One response, and where its input is: the last items, and the page of those before them."""

    response: Json
    page: str | None
    items: list[str]
    input_bytes: int


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def input_id(item: bytes, place: int) -> str:
    """Returns an id by which an `item_reference` finds a stored input item. Its place tells equal items apart."""
    return f"item_{_digest(item)}_{place}"


def _key_of_item(item_id: str) -> str:
    found = _INPUT_ID.fullmatch(item_id)
    return f"input:{found[1]}" if found else f"output:{item_id}"


def entries_of(response: Json, inputs: list[Json], *, is_large: bool = False) -> dict[str, bytes]:
    """Returns all that a response needs. Its own entry is the last, so that it is never found before its parts."""
    entries: dict[str, bytes] = {}

    def add(kind: str, value: object) -> str:
        data = jsonio.dumps(value, is_large=is_large)
        key = f"{kind}:{_digest(data)}"
        entries[key] = data
        return key

    keys = [add("input", item) for item in inputs]
    paged = len(keys) - len(keys) % _PAGE
    page = None
    for start in range(0, paged, _PAGE):
        page = add("page", {"page": page, "items": keys[start : start + _PAGE]})
    entries |= {f"output:{item['id']}": jsonio.dumps(item) for item in response["output"]}
    record = {"version": VERSION, "response": response, "page": page, "items": keys[paged:]}
    record["input_bytes"] = sum(len(entries[key]) for key in keys)
    return entries | {f"response:{response['id']}": jsonio.dumps(record)}


class Records:
    """What one client has stored, for one request. `make_room` is told of the bytes that it reads.

    It writes under the first of its keys, and reads under all of them.
    """

    def __init__(self, stores: Stores, keys: list[bytes], make_room: Callable[[int], Awaitable[None]]) -> None:
        self._stores = stores
        self._prefixes = [f"{VERSION}:{_digest(b'toolmend ' + key)}:" for key in keys]
        self._prefix = self._prefixes[0]
        self._make_room = make_room

    async def keep(self, entries: dict[str, bytes]) -> None:
        await self._stores.responses.keep({self._prefix + key: value for key, value in entries.items()})

    async def record(self, response_id: str) -> Record:
        stored = await self._object(f"response:{response_id}")
        return Record(stored["response"], stored["page"], stored["items"], stored["input_bytes"])

    async def inputs(self, record: Record) -> list[bytes]:
        """Returns the JSON of every item that a response was made from, oldest first."""
        await self._make_room(record.input_bytes)
        pages = [record.items]
        key = record.page
        while key:
            page = await self._object(key)
            pages.append(page["items"])
            key = page["page"]
        return await self._values([item for page in reversed(pages) for item in page])

    async def items(self, item_ids: list[str]) -> list[bytes]:
        """Returns the JSON of some output items, or of input items by the ids of their listing.

        Their sizes are not known beforehand, so they are read a few at a time.
        """
        values: list[bytes] = []
        for start in range(0, len(item_ids), _PAGE):
            batch = await self._values(list(map(_key_of_item, item_ids[start : start + _PAGE])))
            await self._make_room(sum(map(len, batch)))
            values += batch
        return values

    async def keep_thoughts(self, by_call_id: dict[str, Json]) -> None:
        entries = {f"{self._prefix}thought:{call_id}": jsonio.dumps(one) for call_id, one in by_call_id.items()}
        await self._stores.thoughts.keep(entries)

    async def thoughts(self, call_ids: list[str]) -> list[Json | None]:
        """Returns the thought before each of the calls, or None where none is kept."""
        thoughts: list[Json | None] = []
        for start in range(0, len(call_ids), _PAGE):
            found = await self._found(call_ids[start : start + _PAGE], self._stores.thoughts, "thought:")
            data = b"[%b]" % b",".join([value or b"null" for value in found])
            await self._make_room(len(data))
            thoughts += jsonio.loads(data)
        return thoughts

    async def delete(self, record: Record) -> None:
        """Deletes a response, its output items, and the thought before its calls.

        Its input items stay until they expire, since other responses may share them.
        """
        output = record.response["output"]
        keys = [f"response:{record.response['id']}", *(f"output:{item['id']}" for item in output)]
        thoughts = [f"thought:{item['call_id']}" for item in output if "call_id" in item]
        await self._stores.responses.delete([prefix + key for prefix in self._prefixes for key in keys])
        await self._stores.thoughts.delete([prefix + key for prefix in self._prefixes for key in thoughts])

    async def _object(self, key: str) -> Json:
        [data] = await self._values([key])
        return dict(jsonio.loads(data, jsonio.MAX_NESTING + 1))

    async def _values(self, keys: list[str]) -> list[bytes]:
        distinct = list(dict.fromkeys(keys))
        found = {}
        for key, value in zip(distinct, await self._found(distinct, self._stores.responses), strict=True):
            if value is None:
                raise GoneError(key)
            found[key] = value
        return [found[key] for key in keys]

    async def _found(self, keys: list[str], store: Store, kind: str = "") -> list[bytes | None]:
        """Returns each key's value under the first of the client's prefixes that has one."""
        values = await store.read([f"{self._prefix}{kind}{key}" for key in keys])
        for prefix in self._prefixes[1:]:
            missing = [at for at, value in enumerate(values) if value is None]
            if not missing:
                break
            found = await store.read([f"{prefix}{kind}{keys[at]}" for at in missing])
            for at, value in zip(missing, found, strict=True):
                values[at] = value
        return values
