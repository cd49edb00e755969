"""Spans, as a collector on loopback receives them over OTLP."""

import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as otlp_grpc
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from proxy.observe.tracing import tracing_from_environment
from tests.support.engine import Refuse, as_hermes
from tests.support.engines import Vllm
from tests.support.proxy import (
    OSLO,
    calls,
    command,
    eventually,
    hermes,
    in_thread,
)

TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"
CLIENTS_SPAN = "00f067aa0ba902b7"
TRACEPARENT = {"traceparent": f"00-{TRACE_ID}-{CLIENTS_SPAN}-01", "tracestate": "vendor=value"}


@contextmanager
def http_receiver(exports):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/traces"
            exports.append(
                otlp.ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            )
            self.send_response(200)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()


@contextmanager
def grpc_receiver(exports):
    class Service(otlp_grpc.TraceServiceServicer):
        def Export(self, request, context):
            exports.append(request)
            return otlp.ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    otlp_grpc.add_TraceServiceServicer_to_server(Service(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield port
    server.stop(None)


@pytest.fixture
def traced(pair, stack, monkeypatch):
    """Starts an engine, a proxy and a receiver. The last result waits for so many spans, and returns them in order."""

    def start(receiver=http_receiver, **variables):
        exports = []
        port = stack.enter_context(receiver(exports))
        defaults = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}", "OTEL_BSP_SCHEDULE_DELAY": "20"}
        for name, value in (defaults | {"no_proxy": "127.0.0.1"} | variables).items():
            monkeypatch.setenv(name, value)

        def spans(count):
            def received():
                scopes = (scope for one in exports for part in one.resource_spans for scope in part.scope_spans)
                return sorted((span for scope in scopes for span in scope.spans), key=lambda s: s.start_time_unix_nano)

            return eventually(lambda: len(received()) == count and received())

        return *pair(Vllm(write_calls=as_hermes)), exports, spans

    return start


def attributes(holder):
    def plain(value):
        ((kind, inner),) = value.items()
        return (
            list(map(plain, inner["values"])) if kind == "arrayValue" else int(inner) if kind == "intValue" else inner
        )

    return {pair.key: plain(MessageToDict(pair.value)) for pair in holder.attributes}


@pytest.mark.parametrize(("receiver", "protocol"), [(http_receiver, "http/protobuf"), (grpc_receiver, "grpc")])
def test_a_turn_is_a_span_under_the_clients_with_a_child_for_each_attempt(traced, logged, receiver, protocol):
    engine, proxy, exports, spans = traced(receiver, OTEL_EXPORTER_OTLP_PROTOCOL=protocol)
    engine.script("Secret words. " + hermes("{'city': Oslo}"), "': 'Oslo'}}")
    response = proxy.chat(TRACEPARENT | {"authorization": "Bearer secret-key"}, max_tokens=99, temperature=0.5)
    assert calls(response) == OSLO
    turn, *attempts = spans(3)

    assert {span.trace_id.hex() for span in (turn, *attempts)} == {TRACE_ID} == {logged(response)["trace_id"]}
    assert (turn.name, turn.kind) == ("POST /v1/chat/completions", Span.SPAN_KIND_SERVER)
    assert turn.parent_span_id.hex() == CLIENTS_SPAN
    for span, generation in zip(attempts, engine.generations, strict=True):
        assert (span.name, span.kind, span.parent_span_id) == ("chat m", Span.SPAN_KIND_CLIENT, turn.span_id)
        assert generation.headers["traceparent"] == f"00-{TRACE_ID}-{span.span_id.hex()}-01"
        assert generation.headers["tracestate"] == "vendor=value"
    assert attempts[0].end_time_unix_nano <= attempts[1].start_time_unix_nano
    assert attempts[1].end_time_unix_nano <= turn.end_time_unix_nano
    assert turn.span_id.hex() in engine.requests[0].headers["traceparent"], "probes hang from the turn"

    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "vllm",
        "gen_ai.request.model": "m",
        "gen_ai.request.max_tokens": 99,
        "gen_ai.request.temperature": 0.5,
        "gen_ai.response.id": response.json()["id"],
        "gen_ai.request.stream": True,
        "server.address": "127.0.0.1",
    }
    assert expected.items() <= attributes(attempts[0]).items()
    assert not [name for name in attributes(turn) if name.startswith("gen_ai.")], "each token is counted once"
    expected = {
        "toolmend.usage.output_tokens": 14,
        "url.path": "/v1/chat/completions",
        "http.response.status_code": 200,
        "toolmend.repairs": ["python_literal"],
        "toolmend.faults": ["unreadable"],
        "toolmend.second_attempts": 1,
    }
    assert expected.items() <= attributes(turn).items()
    second = {
        "toolmend.attempt.cause": "faulty_call",
        "toolmend.attempt.step": "continue",
        "toolmend.attempt.used": True,
    }
    assert (second | {"gen_ai.usage.output_tokens": 7}).items() <= attributes(attempts[1]).items()
    assert attributes(exports[0].resource_spans[0].resource)["service.name"] == "toolmend"
    everything = json.dumps(list(map(MessageToDict, exports))).lower()
    assert [word for word in ("secret", "oslo", "weather") if word in everything] == []


def test_an_error_marks_the_spans_without_its_words(traced):
    engine, proxy, exports, spans = traced(OTEL_SERVICE_NAME="edge")
    engine.script(Refuse("Weather in Oslo? is too much", 503))
    proxy.chat({"traceparent": "not a traceparent"})
    turn, attempt = spans(2)
    assert turn.parent_span_id == b""
    assert [span.status.code for span in (turn, attempt)] == [Status.STATUS_CODE_ERROR] * 2
    assert attributes(attempt)["error.type"] == "engine_refused"
    assert attributes(exports[0].resource_spans[0].resource)["service.name"] == "edge"
    assert "Oslo" not in str(exports)


def test_a_trace_that_the_client_does_not_sample_is_passed_on_and_not_sent(traced):
    engine, proxy, _, spans = traced()
    engine.script("One.", "Two.")
    proxy.chat({"traceparent": f"00-{TRACE_ID}-{CLIENTS_SPAN}-00"})
    assert engine.last.headers["traceparent"].startswith(f"00-{TRACE_ID}-")
    proxy.chat()
    assert TRACE_ID not in {span.trace_id.hex() for span in spans(2)}


def test_turns_go_on_while_the_collector_hangs(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as deaf, Vllm() as engine:
        variables = {"ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}", "TIMEOUT": "600"}
        for name, value in variables.items():
            monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        engine.script(*[hermes()] * 21)
        with in_thread(engine.url) as proxy:
            proxy.chat()
            deaf.settimeout(20)
            unanswered, _ = deaf.accept()
            assert [calls(proxy.chat()) for _ in range(20)] == [OSLO] * 20
        unanswered.close()


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"OTEL_EXPORTER_OTLP_ENDPOINT": ""},
        {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1", "OTEL_SDK_DISABLED": "true"},
        {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1", "OTEL_TRACES_EXPORTER": "none"},
    ],
)
def test_without_tracing_the_clients_header_reaches_the_engine_unchanged(pair, monkeypatch, logged, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    engine, proxy = pair()
    engine.script("One.")
    assert "trace_id" not in logged(proxy.chat(TRACEPARENT))
    assert engine.last.headers["traceparent"] == TRACEPARENT["traceparent"]


@pytest.mark.parametrize(("protocol", "words"), [("grpc", "toolmend[otel]"), ("http/json", "only by OTLP")])
def test_variables_that_cannot_be_followed_are_a_warning(monkeypatch, caplog, protocol, words):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    monkeypatch.setitem(sys.modules, "proxy.observe.spans", None)  # as if the extra were not installed
    assert tracing_from_environment() is None
    assert words in caplog.text


def test_a_propagator_that_is_not_installed_stops_no_command():
    environment = os.environ | {"OTEL_PROPAGATORS": "tracecontext,baggage,b3"}
    assert b"serve" in subprocess.run(command("--help"), env=environment, capture_output=True, check=True).stdout
