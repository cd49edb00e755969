"""One log line for each turn. It holds names, counts and codes, never a key, a prompt or a reply."""

import json
import logging
import os
import queue
import re
import threading
import time
import traceback
from datetime import UTC, datetime

from cachetools import LRUCache

from proxy.core.events import FaultKind, Json
from proxy.errors import BadRequestError
from proxy.trace import AttemptRecord, Mode, NoteKind, Trace

logger = logging.getLogger("toolmend")

_PLAIN = re.compile(r"[\w./:,+@-]+", re.ASCII)
_MAX_WAITING_LINES = 4096
_MAX_NOTICES = 256
_TIME_TO_FLUSH = 1.0
_STANDARD_ERROR = 2
_LINES_AT_ONCE = 64
_PAUSE = 0.1
"""Lines collect for so long after a write. Waking the thread for each one would take a tenth of a short turn's CPU."""


class _Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields: Json = dict(getattr(record, "fields", {}))
        if record.exc_info and record.exc_info[0]:
            # An exception's own words may quote a prompt.
            frames = traceback.extract_tb(record.exc_info[2])
            fields["exception"] = record.exc_info[0].__name__
            fields["at"] = [f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in frames]
        level = record.levelname.lower()
        message = record.getMessage().strip()
        if self._as_json:
            return json.dumps({"time": moment, "level": level, "message": message, **fields})
        return " ".join([moment, level, message, *(f"{key}={_word(value)}" for key, value in fields.items())])


def _word(value: object) -> str:
    text = ",".join(value) if isinstance(value, list) else str(value)
    return text if _PLAIN.fullmatch(text) else json.dumps(text)


class _Outlet(logging.Handler):
    """Writes lines from a thread of its own, so that a standard error that nobody reads stalls no stream."""

    def __init__(self) -> None:
        super().__init__()
        self.dropped = 0
        self._reported = 0
        self._lines: queue.Queue[bytes] = queue.Queue(_MAX_WAITING_LINES)
        self._thread: threading.Thread | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._write, name="log", daemon=True)
            self._thread.start()
        if self.dropped > self._reported and self._lines.empty():
            fields = {"lines": self.dropped - self._reported}
            self._reported = self.dropped
            self._put(
                logging.makeLogRecord({"levelname": "WARNING", "msg": "log lines were dropped", "fields": fields})
            )
        self._put(record)

    def _put(self, record: logging.LogRecord) -> None:
        try:
            self._lines.put_nowait(self.format(record).encode(errors="backslashreplace") + b"\n")
        except queue.Full:
            self.dropped += 1

    def _write(self) -> None:
        while True:
            lines = [self._lines.get()]
            lines += [self._lines.get() for _ in range(min(self._lines.qsize(), _LINES_AT_ONCE))]
            data = b"".join(lines)
            try:
                # Not through sys.stderr: a thread that is stuck in it holds a lock that the process needs to exit.
                while data:
                    data = data[os.write(_STANDARD_ERROR, data) :]
            except OSError:
                self.dropped += data.count(b"\n")
            for _ in lines:
                self._lines.task_done()
            if len(lines) < _LINES_AT_ONCE:
                time.sleep(_PAUSE)

    def flush(self) -> None:
        """Waits a moment at exit for the lines in the queue. Those that still cannot be written then are lost."""
        deadline = time.monotonic() + _TIME_TO_FLUSH
        while self._lines.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.005)


_outlet = _Outlet()


def dropped_lines() -> int:
    return _outlet.dropped


def configure(level: str, *, as_json: bool) -> None:
    # No line shows these, and finding them out takes as long as to write one.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging._srcfile = None
    _outlet.setFormatter(_Formatter(as_json=as_json))
    logging.basicConfig(handlers=[_outlet], level=max(logging.WARNING, logging.getLevelName(level.upper())), force=True)
    logger.setLevel(level.upper())


class TurnLog:
    """Logs each turn, and each notice the first time that it comes up."""

    def __init__(self) -> None:
        self._noticed: LRUCache[str, None] = LRUCache(_MAX_NOTICES)

    def __call__(self, trace: Trace) -> None:
        notices = trace.noted(NoteKind.NOTICE)
        news = [notice for notice in notices if notice not in self._noticed]
        self._noticed.update(dict.fromkeys(notices))
        _log_turn(trace, news)


def _attempt(attempt: AttemptRecord) -> str:
    """Returns for example `faulty_call/continue:used`. The names of arguments are a reply's words, and stay out."""
    return f"{attempt.cause}/{attempt.step}:{'used' if attempt.used else 'unused'}"


def _log_turn(trace: Trace, notices: list[str]) -> None:
    warnings = trace.warnings + trace.omissions + notices
    unread = any(rejected.reason in (FaultKind.UNREADABLE, FaultKind.CUT_OFF) for rejected in trace.rejections)
    is_trouble = unread or any(one.is_trouble for one in trace.observations)
    level = logging.WARNING if trace.error or warnings or is_trouble else logging.INFO
    if not logger.isEnabledFor(level):
        return
    has_more_attempts_than_choices = len(trace.attempts) > len({attempt.choice for attempt in trace.attempts})
    fields = {
        "id": trace.id,
        "trace_id": trace.spans and trace.spans.trace_id,
        "response_id": trace.response_id,
        "api": trace.api,
        "mode": trace.mode is Mode.OBSERVE and trace.mode,
        "model": trace.model and trace.model[:100],
        "engine": trace.engine,
        "outcome": trace.outcome,
        "status": trace.error and trace.error.status,
        "verdict": [one.verdict for one in trace.observations],
        "would": [one.would for one in trace.observations if one.is_trouble],
        # Only ours: an engine's may hold anything.
        "field": trace.error.param if isinstance(trace.error, BadRequestError) else None,
        "calls": len(trace.calls),
        "dialects": sorted({call.dialect for call in trace.calls}),
        "repairs": sorted({repair for call in trace.calls for repair in call.repairs}),
        "rejected": sorted({str(rejected.reason) for rejected in trace.rejections}),
        "off_schema": sum(call.problem is not None for call in trace.calls),
        "reasks": len(trace.second_attempts),
        "attempts": [_attempt(attempt) for attempt in trace.attempts] if has_more_attempts_than_choices else None,
        "ended_thoughts": trace.ended_thoughts,
        "context": trace.grown_context,
        "stalls": trace.count(FaultKind.STALL),
        "remedies": trace.noted(NoteKind.REMEDY),
        "fallbacks": trace.noted(NoteKind.FALLBACK),
        "prompt_tokens": trace.prompt_tokens,
        "completion_tokens": trace.completion_tokens,
        "first_token": trace.first_token and round(trace.first_token, 3),
        "seconds": round(trace.seconds, 3),
        "warnings": warnings,
    }
    logger.log(level, "turn", extra={"fields": {key: value for key, value in fields.items() if value}})
