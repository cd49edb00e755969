"""Giving a model the reasoning before its earlier calls back, if the client has dropped it.

A turn can do without it, so no failure of the store fails a turn, or holds it up for long.
"""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from decimal import Decimal

from proxy.core.events import Call, Json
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
        found: list[Json | None] = []
        async with self._optional("No reasoning was put back."):
            found = await self._records.thoughts(list(places))
        messages = list(request.messages)
        given_back = set()
        for at, kept in zip(places.values(), found, strict=False):
            if kept and kept["model"] == self._model and (calls := _as_made(messages[at]["tool_calls"], kept["calls"])):
                messages[at] = {**messages[at], "reasoning": kept["reasoning"], "tool_calls": calls}
                given_back.add(at)
        if len(given_back) < len(found) - found.count(None):
            self._trace.fall_back("Some reasoning was not put back, since its calls or its model have changed.")
        if not given_back:
            return request
        return replace(request, messages=messages, given_back=frozenset(given_back))

    async def keep(self, by_call_id: dict[str, tuple[str, list[Call]]]) -> None:
        """Keeps each reply's reasoning and its calls, by the id of the first."""
        thoughts = {
            call_id: {"model": self._model, "reasoning": text, "calls": [(one.name, one.arguments) for one in calls]}
            for call_id, (text, calls) in by_call_id.items()
        }
        async with self._optional("The reasoning was not kept."):
            await self._records.keep_thoughts(thoughts)

    @asynccontextmanager
    async def _optional(self, note: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(_PATIENCE):
                yield
        except TimeoutError:
            self._trace.fall_back(f"{note} The store did not answer in time.")
        except ProxyError as error:
            self._trace.fall_back(f"{note} {error.message}")


def _as_made(calls: list[Json], made: list[tuple[str, str]]) -> list[Json] | None:
    """Returns a message's calls with their arguments as the model wrote them, or None if they are not those calls.

    A client that has changed a value may have redacted a secret, which the reasoning could hold too.
    """
    if len(calls) != len(made):
        return None
    restored = []
    for call, (name, arguments) in zip(calls, made, strict=True):
        sent = call["function"]
        if sent["name"] == name and sent["arguments"] == arguments:
            restored.append(call)
        elif sent["name"] == name and _value(sent["arguments"]) == _value(arguments):
            restored.append(call | {"function": {"name": name, "arguments": arguments}})
        else:
            return None
    return restored


def _value(arguments: str) -> object:
    return json.loads(arguments, parse_int=_number, parse_float=_number)


def _number(digits: str) -> tuple[Decimal]:
    """Returns what equals every spelling of this number. A bare 1 would also equal True."""
    return (Decimal(digits),)
