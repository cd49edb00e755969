"""A turn as OpenTelemetry spans: one for the request, with a child for each generation.

Attributes follow the GenAI semantic conventions. They hold names, counts and codes, and never a prompt, a reply or a
key. They are all set when the turn ends, so nothing is done for each token.
"""

import threading
from typing import Any, TypeGuard
from urllib.parse import urlsplit

from opentelemetry import propagate
from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, format_trace_id, set_span_in_context

from proxy.trace import AttemptRecord, Trace

_TIME_TO_FLUSH = 2.0
_NUMBERS = ("max_tokens", "temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")
_WHOLE_NUMBERS = ("max_tokens", "seed")
_LARGEST_NUMBER = 2**63


def _exporter(*, by_grpc: bool) -> SpanExporter:
    if by_grpc:
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc  # it is slow to import

        return grpc.OTLPSpanExporter()
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as http

    return http.OTLPSpanExporter()


class Tracing:
    """Sends spans from a thread with a bounded queue, so that a collector that is slow or away delays no turn."""

    def __init__(self, *, by_grpc: bool) -> None:
        resource = Resource.create({"service.name": "toolmend"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(_exporter(by_grpc=by_grpc)))
        self._tracer = self._provider.get_tracer("toolmend")

    def begin(self, headers: dict[bytes, bytes], route: str) -> "TurnSpans":
        carrier = {name.decode("latin-1"): value.decode("latin-1") for name, value in headers.items()}
        return TurnSpans(self._tracer, propagate.extract(carrier, Context()), route)

    def close(self) -> None:
        """Sends the spans that still wait, unless the collector takes too long."""
        flush = threading.Thread(target=self._provider.shutdown, name="spans", daemon=True)
        flush.start()
        flush.join(_TIME_TO_FLUSH)


class TurnSpans:
    """The spans of one turn, under the client's own span if it sent one."""

    def __init__(self, tracer: Tracer, clients: Context, route: str) -> None:
        self._tracer = tracer
        attributes = {"http.request.method": "POST", "http.route": route, "url.path": route, "url.scheme": "http"}
        self._turn = tracer.start_span(f"POST {route}", clients, SpanKind.SERVER, attributes)
        self._generations: list[tuple[Span, list[AttemptRecord]]] = []
        self.trace_id = format_trace_id(self._turn.get_span_context().trace_id)
        self.headers = _headers_under(self._turn)

    def begin_generation(self, attempts: list[AttemptRecord]) -> None:
        span = self._tracer.start_span("chat", set_span_in_context(self._turn, Context()), SpanKind.CLIENT)
        self._generations.append((span, attempts))
        self.headers = _headers_under(span)

    def end(self, trace: Trace) -> None:
        if not self._turn.is_recording():
            return
        request = _about_the_request(trace)
        made = set(map(id, trace.attempts))
        for span, attempts in self._generations:
            first = attempts[0]
            span.update_name(f"chat {trace.known_model}".strip())
            span.set_attributes(request | _about_the_generation(attempts, was_made=id(first) in made))
            if first.error:
                span.set_status(StatusCode.ERROR)
            span.end(first.ended)
        self._turn.set_attributes(_about_the_turn(trace))  # no gen_ai.*, or a backend would count each token twice
        if trace.error and trace.error.status >= 500:
            self._turn.set_status(StatusCode.ERROR)
        self._turn.end()


def _headers_under(span: Span) -> dict[bytes, bytes]:
    carrier: dict[str, str] = {}
    propagate.inject(carrier, set_span_in_context(span, Context()))
    return {name.lower().encode(): value.encode() for name, value in carrier.items()}


def _known(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value not in (None, "", [])}


def _about_the_request(trace: Trace) -> dict[str, Any]:
    options = trace.options
    numbers = {name: value for name in _NUMBERS if _is_a_number(value := options.get(name))}
    numbers |= {name: float(value) for name, value in numbers.items() if name not in _WHOLE_NUMBERS}
    engine = urlsplit(trace.engine_url)
    return _known(
        {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": trace.engine,
            "gen_ai.request.model": (trace.model or "")[:100].encode(errors="replace").decode(),
            "gen_ai.response.model": trace.known_model,
            "gen_ai.response.id": trace.response_id,
            "gen_ai.output.type": "json" if trace.asks_for_json else None,
            "server.address": engine.hostname,
            "server.port": engine.port,
            **{f"gen_ai.request.{name}": value for name, value in numbers.items()},
        }
    )


def _is_a_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and abs(value) < _LARGEST_NUMBER


def _about_the_generation(attempts: list[AttemptRecord], *, was_made: bool) -> dict[str, Any]:
    first = attempts[0]
    return _known(
        {
            "gen_ai.request.choice.count": len(attempts) if len(attempts) > 1 else None,
            "gen_ai.response.finish_reasons": [attempt.finish for attempt in attempts if attempt.finish],
            "gen_ai.usage.input_tokens": first.prompt_tokens or None,
            "gen_ai.usage.cache_read.input_tokens": first.cached_tokens or None,
            "gen_ai.usage.output_tokens": first.completion_tokens or None,
            "gen_ai.request.stream": first.is_streamed,
            "gen_ai.response.time_to_first_chunk": first.first_chunk,
            "error.type": first.error and first.error.label,
            "toolmend.route": first.profile and first.profile.route,
            "toolmend.attempt.cause": str(first.cause),
            "toolmend.attempt.step": str(first.step),
            "toolmend.attempt.used": any(attempt.used for attempt in attempts),
            "toolmend.attempt.skipped": None if was_made else True,
        }
    )


def _about_the_turn(trace: Trace) -> dict[str, Any]:
    faults = {str(rejected.reason) for rejected in trace.rejections} | {str(fault.kind) for fault in trace.faults}
    return _known(
        {
            "http.response.status_code": trace.status,
            "error.type": trace.error and trace.error.label,
            "toolmend.model": trace.known_model,
            "toolmend.usage.input_tokens": trace.prompt_tokens or None,
            "toolmend.usage.output_tokens": trace.completion_tokens or None,
            "toolmend.request_id": trace.id,
            "toolmend.mode": str(trace.mode),
            "toolmend.verdicts": [str(one.verdict) for one in trace.observations],
            "toolmend.outcome": trace.outcome,
            "toolmend.calls": len(trace.calls),
            "toolmend.dialects": sorted({call.dialect for call in trace.calls}),
            "toolmend.repairs": sorted({str(repair) for call in trace.calls for repair in call.repairs}),
            "toolmend.faults": sorted(faults),
            "toolmend.ended_thoughts": list(map(str, trace.ended_thoughts)),
            "toolmend.second_attempts": len(trace.second_attempts),
        }
    )
