"""What can be checked of the deployment files without a container engine or a cluster."""

import getpass
import json
import os
import re
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from proxy.cli import read_options
from tests.support.engine import DONE, chunk, sse
from tests.support.engines import Vllm
from tests.support.proxy import Proxy, deltas, eventually, free_port, hermes, in_process, started

ROOT = Path(__file__).parents[1]
NGINX = """
user {user}; daemon off; master_process off; pid nginx.pid; error_log stderr crit;
events {{}}
http {{
  access_log off;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  upstream toolmend {{ server 127.0.0.1:{first} fail_timeout=1s; server 127.0.0.1:{second} fail_timeout=1s; }}
  server {{
    listen 127.0.0.1:{port};
    location /v1/ {{
      proxy_pass http://toolmend; proxy_buffering off; proxy_http_version 1.1;
      proxy_next_upstream error non_idempotent;
    }}
  }}
}}
"""


def output(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.mark.parametrize("profile", ["", "llamacpp", "lmdeploy"])
def test_compose_publishes_only_the_proxy_and_only_on_loopback(program, profile):
    config = output(
        program("docker-compose"), *(["--profile", profile] if profile else []), "config", "--format", "json", cwd=ROOT
    )
    services = json.loads(config)["services"]
    ports = [(name, port["host_ip"]) for name, service in services.items() for port in service.get("ports", [])]
    assert ports == [("toolmend", "127.0.0.1")]
    assert read_options(["serve"], services["toolmend"]["environment"])[1].upstream == "http://engine:8000"
    engine = services[profile or "vllm"]
    assert services.keys() == {"toolmend", profile or "vllm"}
    assert (profile or "vllm") in services["toolmend"]["depends_on"]
    assert engine["networks"]["default"]["aliases"] == ["engine"] and "8000" in engine["command"]
    assert re.search(r":\D*\d", engine["image"]), "the tag must name a version"


def test_compose_can_be_rolled_out_in_steps(program):
    flags = "--enable-auto-tool-choice --tool-call-parser hermes"
    variables = {"TOOLMEND_MODE": "observe", "TOOLMEND_RECORD": "turns", "TOOLMEND_RECORD_ONLY": "trouble"}
    variables |= {"TOOLMEND_INSPECT": "true", "TOOLMEND_API_KEY": "secret", "ENGINE_FLAGS": flags}
    config = output(program("docker-compose"), "config", "--format", "json", cwd=ROOT, env=os.environ | variables)
    services = json.loads(config)["services"]
    options = read_options(["serve"], services["toolmend"]["environment"])[1]
    assert (options.mode, str(options.record), options.record_only) == ("observe", "turns", "trouble")
    assert options.inspect and services["vllm"]["command"][-3:] == flags.split()
    assert [volume["target"] for volume in services["toolmend"]["volumes"]] == ["/data"]


def test_the_manifests_fit_their_schemas_and_our_settings(program, tmp_path):
    rendered = output(program("kubectl"), "kustomize", ROOT / "deploy/kubernetes")
    everything = list(yaml.safe_load_all(rendered))
    objects = {one["kind"]: one for one in everything if one["metadata"]["name"].startswith("toolmend")}
    route = json.dumps(objects.pop("HTTPRoute"))
    output(program("check-http-route"), input=route)
    with pytest.raises(subprocess.CalledProcessError):
        output(program("check-http-route"), input=route.replace('"0s"', '"forever"'))
    for one in objects.values():
        kubernetes_validate.validate(one, "1.34", strict=True)
    assert len(objects) == 6
    (tmp_path / "toolmend.toml").write_text(objects["ConfigMap"]["data"]["toolmend.toml"])
    _, options = read_options(["serve", "--config", str(tmp_path / "toolmend.toml")], {})
    pod = objects["Deployment"]["spec"]["template"]
    assert pod["spec"]["volumes"][0]["configMap"]["name"] == objects["ConfigMap"]["metadata"]["name"]
    assert pod["spec"]["containers"][0]["readinessProbe"]["httpGet"]["path"] == "/readyz/self"
    assert pod["spec"]["terminationGracePeriodSeconds"] > options.drain_delay + options.drain_timeout
    assert pod["spec"]["containers"][0]["ports"][0]["containerPort"] == options.port
    assert objects["Service"]["spec"]["selector"] == pod["metadata"]["labels"]
    annotations = objects["Ingress"]["metadata"]["annotations"]
    assert annotations["nginx.ingress.kubernetes.io/proxy-body-size"] == f"{options.max_body >> 20}m"


def test_the_manifests_store_starts_with_its_arguments_and_serves_toolmend(program):
    rendered = yaml.safe_load_all(output(program("kubectl"), "kustomize", ROOT / "deploy/kubernetes"))
    objects = {(one["kind"], one["metadata"]["name"]): one for one in rendered}
    service, deployment = (objects[kind, "response-store"] for kind in ("Service", "Deployment"))
    for one in (service, deployment):
        kubernetes_validate.validate(one, "1.34", strict=True)
    store_pod, our_pod = deployment["spec"]["template"], objects["Deployment", "toolmend"]["spec"]["template"]
    assert service["spec"]["selector"] == store_pod["metadata"]["labels"] != our_pod["metadata"]["labels"]

    port = free_port()
    variables = {variable["name"]: variable.get("value") for variable in our_pod["spec"]["containers"][0]["env"]}
    assert list(variables).index("STORE_PASSWORD") < list(variables).index("TOOLMEND_STORE")
    url = variables["TOOLMEND_STORE"].replace("response-store:6379", f"127.0.0.1:{port}")
    arguments = [word.replace("$(STORE_PASSWORD)", "abc") for word in store_pod["spec"]["containers"][0]["args"]]
    store = [program("valkey-server"), *arguments, "--bind", "127.0.0.1", "--port", str(port)]
    with (
        started(store, port, stdout=subprocess.DEVNULL),
        Vllm() as engine,
        in_process(engine.url, "--store", url.replace("$(STORE_PASSWORD)", "abc")) as proxy,
    ):
        engine.script("Fine.")
        assert proxy.post("/v1/responses", {"input": "Hi."}).json()["store"] is True


def test_compose_has_a_store_that_only_toolmend_can_reach(program):
    profiles = ("--profile", "vllm", "--profile", "store")
    environment = os.environ | {"TOOLMEND_STORE": "redis://valkey"}
    config = output(program("docker-compose"), *profiles, "config", "--format", "json", cwd=ROOT, env=environment)
    services = json.loads(config)["services"]
    assert {name for name, service in services.items() if "store" in service["networks"]} == {"toolmend", "valkey"}
    assert "ports" not in services["valkey"] and "valkey" in services["toolmend"]["depends_on"]
    assert read_options(["serve"], services["toolmend"]["environment"])[1].store == "redis://valkey"


def test_the_sidecar_patch_adds_toolmend_to_an_engines_pod(program, tmp_path):
    labels = {"app": "engine"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "vllm", "image": "vllm"}]}}
    pod["spec"]["terminationGracePeriodSeconds"] = 900
    engine = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "engine"}}
    (tmp_path / "engine.json").write_text(
        json.dumps(engine | {"spec": {"selector": {"matchLabels": labels}, "template": pod}})
    )
    patch = ["patch", "--local", "-f", tmp_path / "engine.json", "--patch-file", ROOT / "deploy/sidecar/patch.yaml"]
    patched = json.loads(output(program("kubectl"), *patch, "-o", "json"))
    kubernetes_validate.validate(patched, "1.34", strict=True)
    spec = patched["spec"]["template"]["spec"]
    theirs, ours = spec["containers"]
    _, options = read_options(["serve"], {variable["name"]: variable["value"] for variable in ours["env"]})
    assert (theirs["name"], options.port) == ("vllm", ours["ports"][0]["containerPort"])
    assert options.sidecar and spec["terminationGracePeriodSeconds"] == 900
    assert options.drain_delay + options.drain_timeout < 140


class PacedEngine(Vllm):
    def next_reply(self, handler, prompt):
        def paced(handler):
            handler.start()
            for at in range(0, len(hermes()), 8):
                handler.send(sse(chunk({"content": hermes()[at : at + 8]})))
                time.sleep(0.03)
            handler.send(sse(chunk(finish="stop")) + DONE)
            handler.send(b"")

        return paced


def test_behind_nginx_one_of_two_replicas_is_restarted_under_load_and_no_reply_is_lost(program, stack, tmp_path):
    engine, port, stop = stack.enter_context(PacedEngine()), free_port(), threading.Event()
    first, second = (stack.enter_context(in_process(engine.url, stderr=subprocess.DEVNULL)) for _ in range(2))
    config = NGINX.format(user=getpass.getuser(), first=first.port, second=second.port, port=port)
    (tmp_path / "nginx.conf").write_text(config)
    stack.enter_context(started([program("nginx"), "-e", "stderr", "-p", tmp_path, "-c", "nginx.conf"], port))

    def client():
        front, names = Proxy(f"http://127.0.0.1:{port}"), []
        while not stop.is_set() and len(names) < 300:
            parts = deltas(front.chat(stream=True))
            names.append([part["tool_calls"][0]["function"]["name"] for part in parts if "tool_calls" in part])
        return names

    with ThreadPoolExecutor(16) as pool:
        clients = [pool.submit(client) for _ in range(16)]
        try:
            eventually(lambda: first.metric("toolmend_requests_total") > 20 and first.metric("toolmend_open_streams"))
            first.process.send_signal(signal.SIGTERM)
            assert first.process.wait(20) == 0
            again = stack.enter_context(in_process(engine.url, port=first.port, stderr=subprocess.DEVNULL))
            eventually(lambda: again.metric("toolmend_requests_total") > 20)
        finally:
            stop.set()
    replies = [names for one in clients for names in one.result()]
    assert len(replies) > 80 and replies == [["get_weather"]] * len(replies)
