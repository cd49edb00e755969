"""The entry point. It runs before FastAPI is imported, which loads OpenTelemetry's propagators."""

import os
from importlib.metadata import entry_points


def _drop_unknown_propagators() -> None:
    """Clusters set OTEL_PROPAGATORS for all pods, and OpenTelemetry raises on import for one that is not installed."""
    wanted = [name.strip() for name in os.environ.get("OTEL_PROPAGATORS", "").split(",") if name.strip()]
    known = {*entry_points(group="opentelemetry_propagator").names, "none"} if wanted else set()
    if unknown := [name for name in wanted if name not in known]:
        os.environ["OTEL_PROPAGATORS"] = ",".join(name for name in wanted if name in known) or "tracecontext,baggage"
        os.environ["TOOLMEND_UNKNOWN_PROPAGATORS"] = ",".join(unknown)


def main() -> int:
    _drop_unknown_propagators()
    from proxy import cli

    return cli.main()


if __name__ == "__main__":
    raise SystemExit(main())
