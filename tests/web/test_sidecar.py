"""toolmend in an engine's own pod, behind a router."""

import json
import subprocess
from importlib.metadata import version

import pytest
from prometheus_client.parser import text_string_to_metric_families

from proxy.config.files import UsageError
from proxy.recording.format import load
from tests.support.engines import Vllm
from tests.support.proxy import (
    OSLO,
    Proxy,
    bare_environment,
    calls,
    chat_body,
    deltas,
    eventually,
    free_port,
    hermes,
    in_process,
    started,
)

METRICS = b"""# HELP vllm:num_requests_waiting Requests in the queue.
# TYPE vllm:num_requests_waiting gauge
vllm:num_requests_waiting{model_name="m"} 3.0
# HELP process_cpu_seconds_total The engine's.
# TYPE process_cpu_seconds_total counter
process_cpu_seconds_total 12345.0
"""


class Administered(Vllm):
    def route(self, handler, path, body):
        if path == "/metrics":
            handler.start("text/plain; version=0.0.4")
            handler.send(METRICS)
            return handler.send(b"")
        if path in ("/reset_prefix_cache", "/api/pull", "/invocations"):
            return {"done": path}
        return super().route(handler, path, body)


@pytest.mark.parametrize("path", ["/health", "/ping"])
def test_health_needs_no_key_and_follows_the_engine(pair, path):
    engine, proxy = pair(api_key="secret")
    assert proxy.http.get(path).status_code == 200
    engine.down = True
    assert proxy.http.get(path).status_code == 503


def test_invocations_mends_a_chat_and_a_sidecar_passes_other_bodies_on(pair):
    engine, proxy = pair(Administered(), sidecar=True)
    engine.script(hermes("{'city': 'Oslo'}"))
    assert calls(proxy.post("/invocations", chat_body())) == OSLO
    assert proxy.post("/invocations", {"input": "Embed me."}).json() == {"done": "/invocations"}
    assert pair()[1].post("/invocations", {"input": "Embed me."}).json()["error"]["param"] == "messages"


@pytest.mark.parametrize("path", ["/reset_prefix_cache", "/api/pull"])
@pytest.mark.parametrize("mode", ["mend", "observe"])
def test_other_routes_are_open_only_in_a_sidecar_and_with_the_key(pair, path, mode):
    engine, closed = pair(Administered(), mode=mode)
    response = closed.post(path, {})
    assert (response.status_code, engine.requests) == (
        403 if path == "/api/pull" else 404,
        [],
    ) and "--sidecar" in response.text
    _, sidecar = pair(Administered(), sidecar=True, api_key="secret", mode=mode)
    assert sidecar.post(path, {}).status_code == 401
    assert sidecar.post(path, {}, {"x-api-key": "secret"}).json() == {"done": path}


def test_a_sidecars_metrics_include_the_engines_and_outlive_it(pair):
    engine, proxy = pair(Administered(), sidecar=True)
    names = [family.name for family in text_string_to_metric_families(proxy.http.get("/metrics").text)]
    assert len(names) == len(set(names)) and proxy.metric("vllm:num_requests_waiting") == 3
    engine.down = True
    assert proxy.metric(f'toolmend_build_info{{version="{version("toolmend")}"}}') == 1
    assert pair(Administered())[1].metric("vllm:") == 0


def test_a_sidecar_has_one_engine(team):
    with pytest.raises(UsageError, match="one engine"):
        team('upstream = "127.0.0.1:1"\n[models.b]\nupstream = "127.0.0.1:2"', "--sidecar")


def test_the_version_is_in_the_first_log_line_and_the_response_id_in_the_turns(stack, tmp_path):
    engine = stack.enter_context(Vllm())
    log = stack.enter_context((tmp_path / "log").open("w"))
    proxy = stack.enter_context(in_process(engine.url, "--log-format", "json", "--record", tmp_path, stderr=log))
    engine.script("Fine.")
    response_id = proxy.chat().json()["id"]
    eventually(lambda: f'"response_id": "{response_id}"' in (tmp_path / "log").read_text())
    assert json.loads((tmp_path / "log").read_text().partition("\n")[0])["version"] == version("toolmend")
    assert load(eventually(lambda: next(tmp_path.glob("*.jsonl"), None))).header.response_id == response_id


def test_the_real_vllm_router_finds_two_sidecars_healthy_and_uses_both(program, pair, stack, tmp_path):
    pods = [pair(Administered(), sidecar=True) for _ in range(2)]
    port = free_port()
    arguments = [program("vllm-router"), "--host", "127.0.0.1", "--port", port, "--policy", "round_robin"]
    arguments += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    arguments += ["--worker-urls", *(proxy.url for _, proxy in pods)]
    environment = bare_environment(tmp_path)
    stack.enter_context(started(list(map(str, arguments)), port, env=environment, stdout=subprocess.DEVNULL))
    router = Proxy(f"http://127.0.0.1:{port}")
    stack.enter_context(router.http)
    eventually(lambda: router.http.get("/health").status_code == 200, 60)
    for engine, _ in pods:
        engine.script(*[hermes("{'city': 'Oslo'}")] * 2)
    as_json = {"content-type": "application/json"}
    assert [calls(router.chat(as_json)) for _ in range(2)] == [OSLO, OSLO]
    for _ in range(2):
        (call,) = [call for delta in deltas(router.chat(as_json, stream=True)) for call in delta.get("tool_calls", ())]
        assert tuple(call["function"].values()) == OSLO[0]
    assert [len(engine.generations) for engine, _ in pods] == [2, 2]
