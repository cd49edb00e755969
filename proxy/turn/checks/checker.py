"""The schema checks of one turn. They pause no other stream, and a strict schema is never left unchecked.

A check that is provably cheap runs in place. Every other runs in a worker, under a cap on time and memory.
"""

import asyncio
from collections.abc import Callable, Generator
from typing import TypeVar

from proxy.core.events import Json
from proxy.core.scan.cursor import Reading
from proxy.core.tools.schema import Schema
from proxy.core.tools.validation import is_cheap
from proxy.errors import ProxyError
from proxy.request.chat import ChatRequest
from proxy.turn.checks import worker
from proxy.turn.checks.pool import CheckPool

T = TypeVar("T")


class Checker:
    """Checks values against one request's schemas. `warn` hears of what could not be checked."""

    def __init__(self, request: ChatRequest, pool: CheckPool, warn: Callable[[str], None]) -> None:
        self._pool = pool
        self._request = request
        self._warn = warn
        self._running: asyncio.Task[Json] | None = None

    async def problem(self, text: str, schema: Schema) -> str | None:
        return await self.run(self.check(text, schema))

    def check(self, text: str, schema: Schema) -> Generator[None, None, str | None]:
        """Returns how JSON breaks a schema, for the core, which cannot await.

        Whoever steps the reading must `pause` between two steps.
        """
        if is_cheap(text, schema.text):
            answer: Json = worker.answer(text, schema.text)
        else:
            self._running = task = asyncio.create_task(self._pool.answer(text, schema.text))
            while not task.done():
                yield
            self._running = None
            answer = task.result()
        if "cause" in answer:
            self._give_up(schema, answer["cause"], is_passing=answer.get("passing", False))
        elif answer["flaws"]:
            self._warn("A schema has a malformed keyword, such as a pattern. All of it but that keyword was checked.")
        return answer.get("result")

    async def pause(self) -> None:
        await (self._running or asyncio.sleep(0))

    async def run(self, reading: Reading[T]) -> T:
        """Returns the result of a reading that needs no more text. Other streams go on between its steps."""
        while True:
            try:
                next(reading)
            except StopIteration as stop:
                result: T = stop.value
                return result
            await self.pause()

    def _give_up(self, schema: Schema, cause: str, *, is_passing: bool) -> None:
        request = self._request
        strict = (
            tool.name for tool in request.tools.by_name.values() if tool.strict and tool.parameters is schema.root
        )
        what = next((f"The call to the strict tool {name}" for name in strict), None)
        if request.format_is_strict and schema.root is request.answer_schema:
            what = "The answer in the strict response_format"
        if what:
            raise ProxyError(503 if is_passing else 400, f"{what} cannot be checked: {cause}.", "schema_not_checked")
        self._warn(f"A value was not checked, because {cause}.")
