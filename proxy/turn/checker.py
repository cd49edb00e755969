"""Schema checks that pause no other stream. One that may be slow runs in a process of its own, which can be ended.

Run as a module, this is that process: it reads a text and a schema, and writes the problem.
"""

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from proxy.core.tools.validation import is_quick, problem_with

TIME_LIMIT = 10.0
_WAITERS = ThreadPoolExecutor(2, "checker")
"""Each waits for one process, so no more than these run at once."""


class Checker:
    """The checks of one turn. `warn` hears of one that had to be given up."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._running: asyncio.Task[str | None] | None = None

    async def problem(self, text: str, schema: object) -> str | None:
        return problem_with(text, schema) if is_quick(text, schema) else await self._elsewhere(text, schema)

    def check(self, text: str, schema: object) -> Generator[None, None, str | None]:
        """For the core, which cannot await. Whoever steps the reading must `pause` between two steps."""
        if is_quick(text, schema):
            return problem_with(text, schema)
        task = asyncio.create_task(self._elsewhere(text, schema))
        self._running = task
        while not task.done():
            yield
        self._running = None
        return task.result()

    async def pause(self) -> None:
        await (self._running or asyncio.sleep(0))

    async def _elsewhere(self, text: str, schema: object) -> str | None:
        try:
            return await asyncio.get_running_loop().run_in_executor(_WAITERS, _in_a_process, text, schema)
        except (subprocess.SubprocessError, OSError):
            self._warn(f"A check against a schema did not end within {TIME_LIMIT:g} s, so the value was not checked.")
            return None


def _in_a_process(text: str, schema: object) -> str | None:
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-P", "-m", __name__]
    task = json.dumps([text, schema]).encode()
    done = subprocess.run(command, input=task, env=environment, capture_output=True, timeout=TIME_LIMIT, check=True)
    problem: str | None = json.loads(done.stdout)
    return problem


if __name__ == "__main__":
    json.dump(problem_with(*json.load(sys.stdin)), sys.stdout)
