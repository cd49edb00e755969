"""What a dialect must be like to be used, whether a user wrote it or it was learnt."""

from dataclasses import asdict
from typing import Any

from proxy.core.dialects.table import Dialect, Shape
from proxy.core.scan.markers import NAME, atoms

NAMED_KEYS = ("call", "parameter", "hint")
_NOT_MARKERS = ("name", "shape", "models", "also")
_MAX_MARKER = 100


class DialectError(ValueError):
    """A mistake in one key of a dialect."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"`{key}` {problem}")


def check_dialect(dialect: Dialect) -> None:
    if not dialect.name.strip():
        raise DialectError("name", "must not be empty")
    for key, value in asdict(dialect).items():
        if value and key not in _NOT_MARKERS and not isinstance(value, bool):
            _check_markers(dialect, key, value)
    if dialect.shape in (Shape.TAGS, Shape.KEY_VALUE) and not dialect.parameter:
        raise DialectError("parameter", f"is required for the shape {dialect.shape}")
    starts = (dialect.wrappers, dialect.call, dialect.call_frames, dialect.bare, dialect.message_ends)
    others = (dialect.thinking, dialect.thinking_frames, dialect.frames, dialect.ends, dialect.leads, dialect.results)
    if not any(starts) and (dialect.parameter or not any(others)):
        raise DialectError("wrappers", "or `call` is required: nothing says where a call starts")


def _check_markers(dialect: Dialect, key: str, value: Any) -> None:
    groups = [(value,)] if isinstance(value, str) else [value] if key in NAMED_KEYS else value
    for group in groups:
        for at, marker in enumerate((group,) if isinstance(group, str) else group):
            if key == "wrappers" and at == 1 and not marker:
                continue
            parts = atoms(marker)
            padded = marker != marker.strip() and key != "leads"
            if not 2 <= len(parts) <= _MAX_MARKER or parts[0] in (NAME, "{word}") or padded:
                problem = f"must have 2 to {_MAX_MARKER} characters, start with fixed text and have no space around it"
                raise DialectError(key, f"has the marker {marker!r}, which {problem}")
            named = key in NAMED_KEYS and (at == 0 or (key == "parameter" and dialect.nested))
            if parts.count(NAME) != named or parts[-1] == NAME:
                problem = f"must hold {NAME} once, with fixed text after it" if named else f"must not hold {NAME}"
                raise DialectError(key, f"has the marker {marker!r}, which {problem}")
