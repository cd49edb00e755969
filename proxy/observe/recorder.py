"""Writes recordings in a thread of its own, so that a slow or full disk touches no request."""

import os
import queue
import secrets
import tempfile
import threading
import time
from pathlib import Path

from proxy.config.files import UsageError
from proxy.observe.explanations import State, remarks_on, state_of
from proxy.observe.log import logger
from proxy.recording.capture import recording_of
from proxy.trace import Trace
from proxy.turn.policy import PolicyFor

_BACKLOG = 256
_BACKLOG_BYTES = 64 << 20
_QUIET_FOR = 60.0


def make_private_folder(folder: Path, flag: str) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"{flag}: {folder}: {error.strerror}") from None
    if not os.access(folder, os.W_OK):
        raise UsageError(f"{flag}: {folder}: the folder cannot be written to")


def write_private(path: Path, data: bytes) -> None:
    """Writes a file that only its owner can read, and that appears whole or not at all."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".", suffix=".part")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)
    except OSError:
        Path(temporary).unlink(missing_ok=True)
        raise


class Recorder:
    """Writes each turn to a folder.

    At its `limit` it stops, and it goes on when files are removed. It deletes nothing itself.
    """

    def __init__(self, folder: Path, policy_for: PolicyFor, limit: int, *, only_trouble: bool) -> None:
        make_private_folder(folder, "--record")
        self._folder = folder
        self._policy_for = policy_for
        self._limit = limit
        self._only_trouble = only_trouble
        self._used = 0
        self._measured = float("-inf")
        self._lost = 0
        self._warned = float("-inf")
        self._taken_bytes = 0
        self._written_bytes = 0
        """Two counts, so that each thread changes only one."""
        self._queue: queue.Queue[Trace | None] = queue.Queue()
        self._thread = threading.Thread(target=self._work, name="recorder", daemon=True)
        self._thread.start()

    def __call__(self, trace: Trace) -> None:
        if trace.body is None or (self._only_trouble and state_of(remarks_on(trace)) is State.OK):
            return
        waiting = self._taken_bytes - self._written_bytes
        if self._queue.qsize() < _BACKLOG and waiting < _BACKLOG_BYTES:
            self._taken_bytes += trace.size
            self._queue.put(trace)
        else:
            self._lose("the disk is too slow")

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join(timeout=5)

    def _work(self) -> None:
        while trace := self._queue.get():
            try:
                self._write(recording_of(trace, self._policy_for(trace.model)).encode())
            except OSError as error:
                self._lose(error.strerror or "the file cannot be written")
            except Exception:
                logger.exception("a turn could not be recorded")
            self._written_bytes += trace.size
            del trace  # or it would stay until the next turn comes

    def _write(self, data: bytes) -> None:
        full = self._used + len(data) > self._limit
        if time.monotonic() - self._measured > (1 if full else _QUIET_FOR):
            self._used = sum(path.stat().st_size for path in self._folder.glob("*.jsonl"))
            self._measured = time.monotonic()
        if self._used + len(data) > self._limit:
            return self._lose("the folder has reached --record-limit")
        write_private(
            self._folder / f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{secrets.token_hex(4)}.jsonl", data
        )
        self._used += len(data)
        return None

    def _lose(self, why: str) -> None:
        self._lost += 1
        if time.monotonic() - self._warned > _QUIET_FOR:
            self._warned = time.monotonic()
            logger.warning("a turn was not recorded", extra={"fields": {"why": why, "not_recorded": self._lost}})
