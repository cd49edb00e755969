"""Prometheus metrics. Every label is one of our own words, never a client's."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from proxy.core.events import Reason
from proxy.observe.log import dropped_lines
from proxy.trace import Trace

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Metrics:
    def __init__(self, open_streams: Callable[[], int]) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"toolmend_{name}", text, labels, registry=registry)

        Gauge("toolmend_open_streams", "Requests in progress.", registry=registry).set_function(open_streams)
        self._first_token = Histogram(
            "toolmend_first_token_seconds", "Time to the engine's first token.", buckets=_SECONDS, registry=registry
        )
        self._requests = counter("requests", "Finished requests.", "api", "outcome")
        self._calls = counter("calls", "Calls sent to clients.", "dialect")
        self._repairs = counter("repairs", "Repairs in calls that were sent.", "repair")
        self._reasks = counter("reasks", "Second attempts.", "outcome")
        self._rejections = counter("rejections", "Call markup that was not sent as a call.", "reason")
        self._remedies = counter("remedies", "Changes to requests that the engine refused.", "remedy")
        self._dropped = counter("dropped_log_lines", "Log lines that standard error did not take in time.")
        self._counted_drops = 0
        self._cut_off = counter("cut_off_calls", "Calls withheld because the reply was cut off.")

    def __call__(self, trace: Trace) -> None:
        self._requests.labels(trace.api, trace.outcome).inc()
        if trace.first_token is not None:
            self._first_token.observe(trace.first_token)
        for call in trace.calls:
            self._calls.labels(call.dialect).inc()
            for repair in call.repairs:
                self._repairs.labels(repair).inc()
        for remedy in trace.remedies:
            self._remedies.labels(remedy).inc()
        for mended in trace.reasks:
            self._reasks.labels("mended" if mended else "failed").inc()
        for rejected in trace.rejections:
            (self._cut_off if rejected.reason is Reason.CUT_OFF else self._rejections.labels(rejected.reason)).inc()

    def render(self) -> bytes:
        dropped = dropped_lines()
        self._dropped.inc(dropped - self._counted_drops)
        self._counted_drops = dropped
        return generate_latest(self._registry)
