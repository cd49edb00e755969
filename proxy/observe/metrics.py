"""Prometheus metrics. Every label is one of our own words, or a model that the settings or the engine name."""

from collections.abc import Callable
from importlib.metadata import version

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector, generate_latest

from proxy.core.events import FaultKind
from proxy.fronts import FRONTS
from proxy.observe.log import dropped_lines
from proxy.trace import NoteKind, Trace

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)


class Metrics:
    """Counts finished traces. The series of `models` exist from the start, so that their first increase shows."""

    def __init__(self, open_streams: Callable[[], int], models: list[str]) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"toolmend_{name}", text, ("model", *labels), registry=registry)

        def histogram(name: str, text: str) -> Histogram:
            return Histogram(f"toolmend_{name}", text, ("model",), buckets=_SECONDS, registry=registry)

        Gauge("toolmend_open_streams", "Requests in progress.", registry=registry).set_function(open_streams)
        self._first_token = histogram("first_token_seconds", "Time to the engine's first token.")
        self._duration = histogram("request_duration_seconds", "Time from a turn's request to the end of its response.")
        self._tokens = counter("tokens", "Tokens of all attempts.", "kind")
        self._reask_tokens = counter("reask_tokens", "The part of them that second attempts took.", "kind")
        self._requests = counter("requests", "Finished requests.", "api", "outcome")
        Info("toolmend_build", "The version that runs.", registry=registry).info({"version": version("toolmend")})
        self._turns = counter("turns", "Finished turns.", "mode")
        self._verdicts = counter("verdicts", "Replies that were only observed.", "verdict", "would")
        self._calls = counter("calls", "Calls sent to clients.", "dialect")
        self._repairs = counter("repairs", "Repairs in calls that were sent.", "repair")
        self._reasks = counter("reasks", "Second attempts.", "outcome")
        self._ended_thoughts = counter("ended_thoughts", "Thoughts that were closed for the model.", "trigger")
        self._rejections = counter("rejections", "Call markup that was not sent as a call.", "reason")
        self._remedies = counter("remedies", "Changes to requests that the engine refused.", "remedy")
        self._dropped = Counter(
            "toolmend_dropped_log_lines", "Log lines that standard error did not take in time.", registry=registry
        )
        self._counted_drops = 0
        self._cut_off = counter("cut_off_calls", "Calls withheld because the reply was cut off.")
        self._stalls = counter("stalls", "Replies that stayed empty, or ended where a call was due.")
        for model in models:
            self._stalls.labels(model)
            self._first_token.labels(model)
            self._duration.labels(model)
            self._cut_off.labels(model)
            for kind in ("prompt", "completion"):
                self._tokens.labels(model, kind)
                self._reask_tokens.labels(model, kind)

    def __call__(self, trace: Trace) -> None:
        model = trace.known_model
        self._requests.labels(model, trace.api, trace.outcome).inc()
        if trace.api in FRONTS:
            self._turns.labels(model, trace.mode).inc()
            self._duration.labels(model).observe(trace.seconds)
        for observation in trace.observations:
            self._verdicts.labels(model, observation.verdict, observation.would).inc()
        if trace.first_token is not None:
            self._first_token.labels(model).observe(trace.first_token)
        for attempt in trace.attempts:
            for tokens in (self._tokens, self._reask_tokens) if attempt.is_second else (self._tokens,):
                tokens.labels(model, "prompt").inc(attempt.prompt_tokens)
                tokens.labels(model, "completion").inc(attempt.completion_tokens)
        for call in trace.calls:
            self._calls.labels(model, call.dialect).inc()
            for repair in call.repairs:
                self._repairs.labels(model, repair).inc()
        for remedy in trace.noted(NoteKind.REMEDY):
            self._remedies.labels(model, remedy).inc()
        for attempt in trace.second_attempts:
            self._reasks.labels(model, "mended" if attempt.used else "failed").inc()
        for trigger in trace.ended_thoughts:
            self._ended_thoughts.labels(model, trigger).inc()
        if stalls := trace.count(FaultKind.STALL):
            self._stalls.labels(model).inc(stalls)
        for rejected in trace.rejections:
            if rejected.reason is FaultKind.CUT_OFF:
                self._cut_off.labels(model).inc()
            else:
                self._rejections.labels(model, rejected.reason).inc()

    def render(self) -> bytes:
        dropped = dropped_lines()
        self._dropped.inc(dropped - self._counted_drops)
        self._counted_drops = dropped
        return generate_latest(self._registry)
