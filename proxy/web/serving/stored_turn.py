"""The store's part in one turn of the Responses API: earlier items before it, and keeping its response after it."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from proxy import jsonio
from proxy.core.events import End, Json
from proxy.errors import BadRequestError, ProxyError
from proxy.fronts import Responses
from proxy.fronts.responses_request import is_reference
from proxy.request.chat import ChatRequest
from proxy.request.fields import Fields
from proxy.store.base import StoreError
from proxy.store.records import GoneError, Records, entries_of
from proxy.trace import Trace
from proxy.web.http.bodies import Bodies, in_thread_if_large
from proxy.web.http.client import Client
from proxy.web.serving.body import Body

WHY_NOT_FOUND = "It is unknown, has expired, was not stored, or was stored under another API key."
_PLACE = re.compile(r"input\[(\d+)\]")


class StoredTurn:
    """One request, as if its client had sent the whole conversation."""

    def __init__(self, front: Responses, records: Records, bodies: Bodies, client: Client, trace: Trace) -> None:
        self.is_to_be_stored = False
        self._previous_id: str | None = None
        self._front = front
        self._records = records
        self._bodies = bodies
        self._client = client
        self._trace = trace
        self._inputs: list[Json] = []
        self._earlier = 0
        self._size = 0

    async def request(self, body: Body, parse: Callable[[Json], ChatRequest]) -> ChatRequest:
        """Returns the request for the whole conversation. `parse` has the front read that."""
        self._size = len(body.data)
        whole = await self._whole_body(body.take_json())
        self._trace.size = self._size
        try:
            request = await in_thread_if_large(self._size, partial(parse, whole))
        except BadRequestError as error:
            raise self._in_clients_terms(error) from None
        self._front.tell_of_store(self._previous_id, is_stored=self.is_to_be_stored)
        return replace(request, size=self._size)

    async def _whole_body(self, body: object) -> Json:
        """Returns the body with stored items in the place of `previous_response_id` and of each reference."""
        fields = Fields(body)
        self.is_to_be_stored = fields.get("store", bool) is not False
        self._previous_id = fields.get("previous_response_id", str) or None
        text = fields.data.get("input")
        own = [Fields({"role": "user", "content": text})] if isinstance(text, str) else list(fields.parts("input"))
        references = {at: item.need("id", str) for at, item in enumerate(own) if is_reference(item)}
        earlier = await self._conversation(self._previous_id) if self._previous_id else []
        self._earlier = len(earlier)
        self._inputs = earlier + [item.data for item in own]
        for at, referred in zip(references, await self._referred(list(references.values())), strict=True):
            self._inputs[self._earlier + at] = referred
        if not self._previous_id and not references:
            return fields.data
        return fields.without("previous_response_id") | {"input": self._inputs}

    async def _conversation(self, response_id: str) -> list[Json]:
        try:
            record = await self._records.record(response_id)
            return [*await self._parsed(await self._records.inputs(record)), *record.response["output"]]
        except GoneError:
            message = f"Previous response with id {response_id[:100]!r} not found. {WHY_NOT_FOUND}"
            raise ProxyError(400, message, "previous_response_not_found", param="previous_response_id") from None

    async def _referred(self, item_ids: list[str]) -> list[Json]:
        try:
            return await self._parsed(await self._records.items(item_ids)) if item_ids else []
        except GoneError as gone:
            message = f"Item with id {gone.identifier[:100]!r} not found. {WHY_NOT_FOUND} Send the item itself."
            raise ProxyError(404, message, "item_not_found", param="input") from None

    async def _parsed(self, items: list[bytes]) -> list[Json]:
        self._size += sum(map(len, items))
        return await self._bodies.parsed(self._client, items)

    def _in_clients_terms(self, error: BadRequestError) -> BadRequestError:
        """Returns the error with the place in `input` at which the client sent the item."""
        found = _PLACE.match(error.param or "")
        if found and error.param and self._earlier:
            at = int(found[1]) - self._earlier
            place = f"input[{at}]" if at >= 0 else f"previous_response_id.{found[0]}"
            error.param = error.param.replace(found[0], place, 1)
            error.message = error.message.replace(found[0], place, 1)
        return error

    async def keep(self, end: End) -> None:
        """Stores the response before its last event is sent, since the client may ask for it at once.

        If that fails, the response says so, and is still sent.
        """
        response = self._front.finished(end)
        size = self._size
        entries = await in_thread_if_large(
            size, partial(entries_of, response, self._inputs, is_large=size > jsonio.LARGE)
        )
        try:
            await self._records.keep(entries)
        except StoreError as error:
            response["store"] = False
            self._trace.warn(f"The response was not stored. {error.message}")
