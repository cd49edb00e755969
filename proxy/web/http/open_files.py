"""Living within a limit on open files, so that a request past it gets a 503 and not a reset."""

import asyncio
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import uvicorn

_WANTED = 65536
_RESERVE = 64
"""For the interpreter, the event loop, probes and recordings."""
_FILES_PER_STREAM = 2.25
"""Two sockets, and room to accept a request in order to refuse it."""
_PAUSE = 0.02


@dataclass(frozen=True)
class Room:
    """How many streams, and how many connections of clients, a tight limit leaves room for."""

    streams: int
    connections: int


def make_room(streams: int) -> Room | None:
    """Raises the soft limit on open files, which is usually 1024.

    Returns None if that leaves plenty of room for so many streams.
    """
    if sys.platform == "win32":
        return None
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = max(soft, _WANTED, 4 * streams)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard) if hard > 0 else wanted, hard))
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if limit < 0 or limit >= 4 * streams + _RESERVE:
        return None
    streams = max(1, min(streams, int((limit - _RESERVE) / _FILES_PER_STREAM)))
    return Room(streams, max(2, limit - _RESERVE - streams))


async def accept_within(limit: int, listener: socket.socket, server: uvicorn.Server) -> None:
    """Accepts no more than `limit` connections. Others wait in the backlog, where the event loop would reset them."""
    loop = asyncio.get_running_loop()
    connections = server.server_state.connections
    new_protocol: Callable[..., asyncio.Protocol] = server.config.http_protocol_class

    def protocol() -> asyncio.Protocol:
        return new_protocol(config=server.config, server_state=server.server_state, app_state=server.lifespan.state)

    listener.setblocking(False)
    while True:
        if len(connections) >= limit:
            for connection in [one for one in connections if one.cycle and one.cycle.response_complete]:  # type: ignore[union-attr]
                connection.shutdown()  # it is only being kept alive
            await asyncio.sleep(_PAUSE)
            continue
        try:
            accepted, _ = await loop.sock_accept(listener)
            await loop.connect_accepted_socket(protocol, accepted)
        except OSError:
            await asyncio.sleep(_PAUSE)
