"""uvicorn, set up for long streams and for rollouts."""

import asyncio
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

import uvicorn
from starlette.types import ASGIApp

from proxy.config.files import UsageError
from proxy.observe.log import logger

_BACKLOG = 2048
_GRACE = 1.0


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::")
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot listen on {host}:{port}: {getattr(error, 'strerror', error)}") from None


class Server(uvicorn.Server):
    """The HTTP server.

    On SIGTERM or SIGHUP it calls `drain`, takes requests for `delay` seconds more, and then gives open ones `timeout`
    seconds.
    """

    def __init__(
        self,
        app: ASGIApp,
        listener: socket.socket,
        drain: Callable[[], None] = lambda: None,
        delay: float = 0,
        timeout: float = 5,
        idle_timeout: float = 5,
    ) -> None:
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            ws="none",
            backlog=_BACKLOG,
            timeout_keep_alive=idle_timeout,  # type: ignore[arg-type]  # typed as int, used as seconds
            timeout_graceful_shutdown=timeout,  # type: ignore[arg-type]  # typed as int, used as seconds
        )
        super().__init__(config)
        host, port = listener.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self._listener = listener
        self._drain = drain
        self._delay = delay
        self._stop_at: float | None = None

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._drain()
        if self._stop_at is None:
            self._stop_at = time.monotonic() + (0 if sig == signal.SIGINT else self._delay)
        elif sig == signal.SIGINT:
            self.should_exit = self.force_exit = True

    async def on_tick(self, counter: int) -> bool:
        if self._stop_at is not None and time.monotonic() >= self._stop_at:
            self.should_exit = True
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Stops taking connections, and lets the open ones finish.

        uvicorn would drop connections whose request has not been read yet, and a balancer does not resend a POST.
        """
        if self._stop_at is not None:
            logger.info("shutting down")
            deadline = time.monotonic() + _GRACE
            while select.select([self._listener], [], [], 0)[0] and time.monotonic() < deadline:
                await asyncio.sleep(0)  # each round accepts from the backlog
            for server in self.servers:
                server.close()
            self._listener.close()
            await asyncio.sleep(_GRACE)
        await super().shutdown(sockets)

    def serve_until_stopped(self) -> None:
        in_main_thread = threading.current_thread() is threading.main_thread()
        # Under nohup the signal is ignored, and must stay so.
        if in_main_thread and sys.platform != "win32" and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
            signal.signal(signal.SIGHUP, self.handle_exit)
        self.run([self._listener])

    @contextmanager
    def in_background(self) -> Iterator[str]:
        """Serves from a thread, and yields the URL."""
        thread = threading.Thread(target=self.serve_until_stopped, daemon=True)
        thread.start()
        try:
            yield self.url
        finally:
            self.should_exit = True
            thread.join()
