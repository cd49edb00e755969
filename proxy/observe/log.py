"""One log line for each turn. It holds names, counts and codes, never a key, a prompt or a reply."""

import json
import logging
import re
import sys
import traceback
from datetime import UTC, datetime

from proxy.core.events import Json, Reason
from proxy.trace import Trace

logger = logging.getLogger("toolmend")

_PLAIN = re.compile(r"[\w./:,+@-]+", re.ASCII)


class _Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields: Json = dict(getattr(record, "fields", {}))
        if record.exc_info and record.exc_info[0]:
            # An exception's own words may quote a prompt.
            frames = traceback.extract_tb(record.exc_info[2])
            fields["exception"] = record.exc_info[0].__name__
            fields["at"] = [f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in frames]
        level = record.levelname.lower()
        message = record.getMessage().strip()
        if self._as_json:
            return json.dumps({"time": time, "level": level, "message": message, **fields})
        return " ".join([time, level, message, *(f"{key}={_word(value)}" for key, value in fields.items())])


def _word(value: object) -> str:
    text = ",".join(value) if isinstance(value, list) else str(value)
    return text if _PLAIN.fullmatch(text) else json.dumps(text)


def configure(level: str, *, as_json: bool) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(as_json=as_json))
    logging.basicConfig(handlers=[handler], level=max(logging.WARNING, logging.getLevelName(level.upper())), force=True)
    logger.setLevel(level.upper())


def log_turn(trace: Trace) -> None:
    unread = any(rejected.reason in (Reason.UNREADABLE, Reason.CUT_OFF) for rejected in trace.rejections)
    level = logging.WARNING if trace.error or trace.warnings or trace.omissions or unread else logging.INFO
    if not logger.isEnabledFor(level):
        return
    usage = trace.usage or {}
    fields = {
        "id": trace.id,
        "api": trace.api,
        "model": trace.model and trace.model[:100],
        "engine": trace.engine,
        "outcome": trace.outcome,
        "status": trace.error and trace.error.status,
        "calls": len(trace.calls),
        "dialects": sorted({call.dialect for call in trace.calls}),
        "repairs": sorted({repair for call in trace.calls for repair in call.repairs}),
        "rejected": sorted({str(rejected.reason) for rejected in trace.rejections}),
        "off_schema": sum(call.problem is not None for call in trace.calls),
        "reasks": len(trace.reasks),
        "prompt_tokens": usage.get("prompt_tokens"),
        "completion_tokens": usage.get("completion_tokens"),
        "first_token": trace.first_token and round(trace.first_token, 3),
        "seconds": round(trace.seconds, 3),
        "warnings": trace.warnings + trace.omissions,
    }
    logger.log(level, "turn", extra={"fields": {key: value for key, value in fields.items() if value}})
