"""Giving a model the reasoning before its earlier calls back, if the client has dropped it.

A turn can do without it, so no failure of the store fails a turn, or holds it up for long.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from proxy.errors import ProxyError
from proxy.fronts.base import OUR_CALL_ID
from proxy.request.chat import ChatRequest
from proxy.store.records import Records
from proxy.trace import Trace

_PATIENCE = 0.5


class KeptReasoning:
    """The reasoning that is kept for one client's key and one model."""

    def __init__(self, records: Records, model: str, trace: Trace) -> None:
        self._records = records
        self._model = model
        self._trace = trace

    async def put_back(self, request: ChatRequest) -> ChatRequest:
        places = {
            call["id"]: at
            for at, message in enumerate(request.messages)
            if "tool_calls" in message and "reasoning" not in message
            for call in message["tool_calls"]
            if OUR_CALL_ID.fullmatch(call["id"])
        }
        if not places:
            return request
        found: dict[str, str] = {}
        async with self._optional("No reasoning was put back."):
            found = await self._records.reasoning(self._model, list(places))
        if not found:
            return request
        messages = list(request.messages)
        for call_id, reasoning in found.items():
            messages[places[call_id]] = messages[places[call_id]] | {"reasoning": reasoning}
        self._trace.fallbacks.append("Reasoning that the client had dropped was put back.")
        return replace(request, messages=messages, given_back=frozenset(map(places.__getitem__, found)))

    async def keep(self, by_call_id: dict[str, str]) -> None:
        async with self._optional("The reasoning was not kept."):
            await self._records.keep_reasoning(self._model, by_call_id)

    @asynccontextmanager
    async def _optional(self, note: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(_PATIENCE):
                yield
        except TimeoutError:
            self._trace.fallbacks.append(f"{note} The store did not answer in time.")
        except ProxyError as error:
            self._trace.fallbacks.append(f"{note} {error.message}")
