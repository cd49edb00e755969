"""Reading and deleting a stored response, and listing its input items."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from starlette.datastructures import QueryParams

from proxy.core.events import Json
from proxy.errors import BadRequestError, ProxyError
from proxy.store.records import GoneError, Records, input_id
from proxy.web.endpoint import RequestContext
from proxy.web.http.bodies import in_thread_if_large
from proxy.web.routes.engines_routes import unless_observing
from proxy.web.serving.stored_turn import WHY_NOT_FOUND

_OUTPUT_ID = re.compile(r"[a-z]+_[0-9a-f]{24}")
_USUAL_LIMIT = 20
_HIGHEST_LIMIT = 100


@unless_observing
async def stored_response(context: RequestContext) -> None:
    """Serves `GET` and `DELETE /v1/responses/{id}`."""
    client = context.client
    with _records(context) as records:
        record = await records.record(client.scope["path_params"]["id"])
        if client.scope["method"] == "DELETE":
            await records.delete(record)
            await client.json(200, {"id": record.response["id"], "object": "response", "deleted": True})
        elif QueryParams(client.scope["query_string"]).get("stream") == "true":
            raise BadRequestError("stream", "is only for background responses, and toolmend makes none")
        else:
            await client.json(200, record.response)


@unless_observing
async def input_items(context: RequestContext) -> None:
    """Serves the whole conversation that a response was made from, a page at a time."""
    client = context.client
    query = QueryParams(client.scope["query_string"])
    limit = query.get("limit", str(_USUAL_LIMIT))
    if limit not in map(str, range(1, _HIGHEST_LIMIT + 1)):
        raise BadRequestError("limit", f"must be between 1 and {_HIGHEST_LIMIT}")
    if (order := query.get("order", "desc")) not in ("asc", "desc"):
        raise BadRequestError("order", "must be one of: asc, desc")
    with _records(context) as records:
        record = await records.record(client.scope["path_params"]["id"])
        data = await records.inputs(record)
    stored = await context.service.bodies.parsed(client, data)
    items = await in_thread_if_large(record.input_bytes, partial(_listed, stored, data))
    items = items[:: 1 if order == "asc" else -1]
    if after := query.get("after"):
        ids = [item["id"] for item in items]
        if after not in ids:
            raise BadRequestError("after", "is not the id of one of this response's input items")
        items = items[ids.index(after) + 1 :]
    page = items[: int(limit)]
    ends = {"first_id": page[0]["id"], "last_id": page[-1]["id"]} if page else {"first_id": None, "last_id": None}
    await client.json(200, {"object": "list", "data": page, "has_more": len(items) > len(page), **ends})


@contextmanager
def _records(context: RequestContext) -> Iterator[Records]:
    """Yields the client's stored responses, and makes a 404 of anything that is gone."""
    context.trace.api = "stored_response"
    records = context.service.records_of(context.client)
    if records is None:
        raise ProxyError(404, "No response is stored, since toolmend runs with --store off.", "response_not_found")
    try:
        yield records
    except GoneError:
        message = f"Response with id {context.client.scope['path_params']['id'][:100]!r} not found. {WHY_NOT_FOUND}"
        raise ProxyError(404, message, "response_not_found") from None


def _listed(stored: list[Json], data: list[bytes]) -> list[Json]:
    """Returns stored items in the API's full form. Each has an id of its own, by which a reference finds it.

    An id that a client gave is replaced, since nothing says that it is unique.
    """
    items = []
    ids: set[str] = set()
    for at, item in enumerate(stored):
        full = {"type": "message", "status": "completed"} | {k: v for k, v in item.items() if v is not None}
        if not _OUTPUT_ID.fullmatch(str(full.get("id"))) or full["id"] in ids:
            full["id"] = input_id(data[at], at)
        ids.add(full["id"])
        if full["type"] == "message" and isinstance(text := full.get("content"), str):
            is_reply = full["role"] == "assistant"
            kind: Json = {"type": "output_text", "annotations": []} if is_reply else {"type": "input_text"}
            full["content"] = [kind | {"text": text}]
        items.append(full)
    return items
