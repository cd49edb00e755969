"""`toolmend serve`: the proxy itself."""

import gc
import sys
from importlib.metadata import version

from proxy.config.settings import ServeOptions, is_loopback
from proxy.observe import log
from proxy.web.app import create_app
from proxy.web.http.open_files import streams_with_room
from proxy.web.http.server import Server, listen
from proxy.web.service import Service


def server_for(service: Service, *, logs_engines: bool = False) -> Server:
    options = service.options

    def drain() -> None:
        service.draining = True

    listener = listen(options.host, options.port)
    app = create_app(service, logs_engines=logs_engines)
    return Server(app, listener, drain, options.drain_delay, options.drain_timeout, options.client_idle_timeout)


def _tune_process() -> None:
    # A thread that parses a large body must hand the interpreter back soon.
    sys.setswitchinterval(0.001)
    # A full collection stalls every stream, so what exists at start is left out of it.
    gc.collect()
    gc.freeze()
    gc.set_threshold(10_000)


def run(options: ServeOptions) -> int:
    log.configure(options.log_level, as_json=options.log_format == "json")
    streams = streams_with_room(options.max_streams)
    server = server_for(Service(options.model_copy(update={"max_streams": streams})), logs_engines=True)
    fields = {"base_url": f"{server.url}/v1", "version": version("toolmend"), "mode": options.mode}
    log.logger.info("listening", extra={"fields": fields})
    if streams < options.max_streams:
        log.logger.warning("the limit on open files lowers --max-streams", extra={"fields": {"max_streams": streams}})
    if options.inspect:
        log.logger.info("inspecting", extra={"fields": {"url": f"{server.url}/inspect"}})
    if not options.api_key and not is_loopback(options.host):
        log.logger.warning("there is no --api-key, so whoever reaches this port can use the engine")
    _tune_process()
    server.serve_until_stopped()
    return 0
