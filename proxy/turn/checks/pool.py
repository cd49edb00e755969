"""The few long-lived processes that all turns share for their schema checks. It does not know what a check is for."""

import asyncio
import atexit
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from queue import Empty, LifoQueue

from proxy.core.events import Json
from proxy.turn.checks import worker as program

WORKERS = 2
PATIENCE = 30.0
"""How long a check may wait for a worker and run in it, on a machine that gives the worker little time."""
_CAUSES = {
    "SIGPROF": f"the check takes more than {program.CPU_SECONDS:g} s",
    **dict.fromkeys(("SIGABRT", "SIGSEGV"), f"the check takes more than {program.MEMORY_MIB} MiB of memory"),
}

Worker = subprocess.Popen[bytes]


class _Job:
    """One check, which a thread hands to a worker. The event loop may abandon it at any moment."""

    def __init__(self, request: tuple[str, str]) -> None:
        self._request = request
        self._lock = threading.Lock()
        self._worker: Worker | None = None
        self._is_abandoned = False

    def abandon(self) -> None:
        with self._lock:
            self._is_abandoned = True
            if self._worker:
                self._worker.kill()

    def run_in(self, worker: Worker) -> bytes:
        """Returns the worker's answer, or nothing if it has ended."""
        assert worker.stdin and worker.stdout
        with self._lock:
            if self._is_abandoned:
                return b"{}"
            self._worker = worker
        try:
            worker.stdin.write(json.dumps(self._request).encode() + b"\n")
            worker.stdin.flush()
            line = worker.stdout.readline()
        except OSError:
            line = b""
        with self._lock:
            self._worker = None
            return b"" if self._is_abandoned else line


class CheckPool:
    """Runs checks in at most `WORKERS` processes, and replaces one that has ended."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(WORKERS, "checker")
        self._idle: LifoQueue[Worker] = LifoQueue()
        atexit.register(self._close)

    def warm_up(self) -> None:
        """Starts the workers, so that no client waits for an interpreter."""
        for _ in range(WORKERS - self._idle.qsize()):
            with suppress(OSError):
                self._idle.put(_start_worker())

    async def answer(self, text: str, schema_text: str) -> Json:
        """Returns what `worker.answer` does. With `passing`, the `cause` is not the schema's fault."""
        job = _Job((text, schema_text))
        try:
            async with asyncio.timeout(PATIENCE):
                return await asyncio.get_running_loop().run_in_executor(self._threads, self._run, job)
        except TimeoutError:
            return {"cause": f"the check did not end within {PATIENCE:g} s", "passing": True}
        except OSError:
            return {"cause": "no process could be started for the check", "passing": True}
        finally:
            job.abandon()

    def _run(self, job: _Job) -> Json:
        worker = self._take_worker()
        if (line := job.run_in(worker)).endswith(b"}\n") or line == b"{}":
            self._idle.put(worker)
            answer: Json = json.loads(line)
            return answer
        status = _end(worker)
        cause = next((cause for name, cause in _CAUSES.items() if getattr(signal, name, None) == -status), None)
        return {"cause": cause} if cause else {"cause": "the process that checks it has ended", "passing": True}

    def _take_worker(self) -> Worker:
        with suppress(Empty):
            while (worker := self._idle.get_nowait()).poll() is not None:
                _end(worker)
            return worker
        return _start_worker()

    def _close(self) -> None:
        while not self._idle.empty():
            _end(self._idle.get())


def _start_worker() -> Worker:
    """Starts a worker process.

    It gets none of the server's variables, among which are keys, and no signal from the server's terminal.
    """
    needed = {name: os.environ[name] for name in ("SYSTEMROOT", "LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ}
    environment = needed | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[3]), *filter(None, sys.path)])}
    command = [sys.executable, "-P", "-m", program.__name__]
    pipe = subprocess.PIPE
    return subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment, start_new_session=True
    )


def _end(worker: Worker) -> int:
    """Returns the worker's exit status, which is that of its own ending if it has ended already."""
    with suppress(subprocess.TimeoutExpired):
        worker.wait(0.1)
    worker.kill()
    with suppress(OSError), worker:
        pass
    return worker.wait()


POOL = CheckPool()
