"""Living within a limit on open files, so that a request past it gets a 503 and not a reset."""

import sys
from contextlib import suppress

_WANTED = 65536
_RESERVE = 64
"""For the interpreter, the event loop, probes and recordings."""
_FILES_PER_STREAM = 2.25
"""Two sockets, and room to accept a request in order to refuse it."""


def streams_with_room(streams: int) -> int:
    """Raises the soft limit on open files, which is usually 1024, and returns how many of these streams then fit."""
    if sys.platform == "win32":
        return streams
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = max(soft, _WANTED, 4 * streams)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard) if hard > 0 else wanted, hard))
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return streams if limit < 0 else max(1, min(streams, int((limit - _RESERVE) / _FILES_PER_STREAM)))
