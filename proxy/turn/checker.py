"""Schema checks that pause no other stream. One that may be slow runs in a process of its own, which can be ended.

Run as a module, this is that process: it reads the name of a check, a text and a schema, and writes the result.
"""

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from proxy.core.scan.cursor import Reading
from proxy.core.tools.validation import Kind, Violation, is_quick, problem_with, violations_in

T = TypeVar("T")

TIME_LIMIT = 10.0
_WAITERS = ThreadPoolExecutor(2, "checker")
"""Each waits for one process, so no more than these run at once."""
_CHECKS: dict[str, Callable[[str, object], object]] = {"problem": problem_with, "violations": violations_in}
_FEW_VALUES = 1000
"""Each value may be a violation, and listing those takes far longer than finding the first."""


class Checker:
    """The checks of one turn. `warn` hears of one that had to be given up."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._running: asyncio.Task[Any] | None = None

    async def problem(self, text: str, schema: object) -> str | None:
        return await self.run(self.check(text, schema))

    async def violations(self, text: str, schema: object) -> list[Violation]:
        if is_quick(text, schema) and text.count(",") < _FEW_VALUES:
            return violations_in(text, schema)
        found = await self._elsewhere("violations", text, schema)
        return [Violation(tuple(path), Kind(kind), reason) for path, kind, reason in found or ()]

    def check(self, text: str, schema: object) -> Generator[None, None, str | None]:
        """For the core, which cannot await. Whoever steps the reading must `pause` between two steps."""
        if is_quick(text, schema):
            return problem_with(text, schema)
        task = asyncio.create_task(self._elsewhere("problem", text, schema))
        self._running = task
        while not task.done():
            yield
        self._running = None
        problem: str | None = task.result()
        return problem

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

    async def _elsewhere(self, check: str, text: str, schema: object) -> Any:
        try:
            return await asyncio.get_running_loop().run_in_executor(_WAITERS, _in_a_process, check, text, schema)
        except (subprocess.SubprocessError, OSError):
            self._warn(f"A check against a schema did not end within {TIME_LIMIT:g} s, so the value was not checked.")
            return None


def _in_a_process(check: str, text: str, schema: object) -> Any:
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-P", "-m", __name__]
    task = json.dumps([check, text, schema]).encode()
    done = subprocess.run(command, input=task, env=environment, capture_output=True, timeout=TIME_LIMIT, check=True)
    return json.loads(done.stdout)


if __name__ == "__main__":
    name, *arguments = json.load(sys.stdin)
    json.dump(_CHECKS[name](*arguments), sys.stdout)
