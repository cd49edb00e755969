"""The few long-lived processes that all turns share for their schema checks. It does not know what a check is for."""

import asyncio
import json
import os
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from contextlib import suppress
from pathlib import Path

from proxy.core.events import Json
from proxy.turn.checks import worker as program

WORKERS = 2
PATIENCE = 30.0
"""How long a check may wait for a worker and run in it, on a machine that gives the worker little time."""
_CAUSES = {
    "SIGPROF": f"the check takes more than {program.CPU_SECONDS:g} s",
    **dict.fromkeys(("SIGABRT", "SIGSEGV"), f"the check takes more than {program.MEMORY_MIB} MiB of memory"),
}
_LONGEST_ANSWER = 1 << 30


class CheckPool:
    """Runs checks in at most `WORKERS` processes, which it starts when they are needed. It must be closed."""

    def __init__(self) -> None:
        self._places = asyncio.Semaphore(WORKERS)
        self._idle: list[Process] = []

    async def answer(self, text: str, schema_text: str) -> Json:
        """Returns what `worker.answer` does. With `passing`, the `cause` is not the schema's fault."""
        try:
            async with asyncio.timeout(PATIENCE), self._places:
                self._idle = [worker for worker in self._idle if worker.returncode is None]
                worker = self._idle.pop() if self._idle else await _start_worker()
                return await self._ask(worker, json.dumps((text, schema_text)).encode() + b"\n")
        except TimeoutError:
            return {"cause": f"the check did not end within {PATIENCE:g} s", "passing": True}
        except OSError:
            return {"cause": "no process could be started for the check", "passing": True}

    async def _ask(self, worker: Process, question: bytes) -> Json:
        assert worker.stdin and worker.stdout
        try:
            worker.stdin.write(question)
            line = await worker.stdout.readline()
        except asyncio.CancelledError:  # the check cannot be interrupted in any other way
            await _end(worker)
            raise
        if line.endswith(b"\n"):
            self._idle.append(worker)
            answer: Json = json.loads(line)
            return answer
        status = await worker.wait()
        cause = next((cause for name, cause in _CAUSES.items() if getattr(signal, name, None) == -status), None)
        return {"cause": cause} if cause else {"cause": "the process that checks it has ended", "passing": True}

    async def aclose(self) -> None:
        while self._idle:
            await _end(self._idle.pop())


async def _start_worker() -> Process:
    """Starts a worker process.

    It gets none of the server's variables, among which are keys, and no signal from the server's terminal.
    """
    needed = {name: os.environ[name] for name in ("SYSTEMROOT", "LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ}
    environment = needed | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[3]), *filter(None, sys.path)])}
    command = [sys.executable, "-P", "-m", program.__name__]
    return await asyncio.create_subprocess_exec(
        *command,
        stdin=PIPE,
        stdout=PIPE,
        stderr=DEVNULL,
        env=environment,
        start_new_session=True,
        limit=_LONGEST_ANSWER,
    )


async def _end(worker: Process) -> None:
    with suppress(ProcessLookupError):
        worker.kill()
    await worker.wait()
