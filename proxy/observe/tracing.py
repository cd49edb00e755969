"""Whether turns are traced. OpenTelemetry is optional, so this imports it only if its variables ask for traces."""

import os
from typing import TYPE_CHECKING

from proxy.observe.log import logger

if TYPE_CHECKING:
    from proxy.observe.spans import Tracing

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def tracing_from_environment() -> "Tracing | None":
    """Returns the tracing that the standard variables ask for. A wrong one is only a warning, as in any SDK."""
    exporters = {name.strip() for name in _variable("OTEL_TRACES_EXPORTER").split(",")} - {""}
    is_wanted = exporters or any(map(_variable, _ENDPOINTS))
    if not is_wanted or exporters == {"none"} or _variable("OTEL_SDK_DISABLED") == "true":
        return None
    protocol = _variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or _variable("OTEL_EXPORTER_OTLP_PROTOCOL")
    if (exporters and "otlp" not in exporters) or protocol not in ("", "http/protobuf", "grpc"):
        logger.warning("no traces are sent: toolmend exports them only by OTLP, as http/protobuf or grpc")
        return None
    if unknown := _variable("TOOLMEND_UNKNOWN_PROPAGATORS"):  # set by the entry point
        logger.warning(
            "some of OTEL_PROPAGATORS are not installed, and are left out", extra={"fields": {"names": unknown}}
        )
    try:
        from proxy.observe.spans import Tracing

        return Tracing(by_grpc=protocol == "grpc")
    except ImportError:
        logger.warning("no traces are sent: install toolmend with its extra, as toolmend[otel]")
    except ValueError as error:
        logger.warning("no traces are sent: an OTEL variable is wrong", extra={"fields": {"cause": str(error)}})
    return None
