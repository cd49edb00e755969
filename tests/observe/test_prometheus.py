"""The dashboard's queries and the alerts, on a real Prometheus that scrapes toolmend."""

import json
import re
import subprocess
from pathlib import Path

import httpx
import yaml

from tests.support.engine import Say
from tests.support.engines import Vllm
from tests.support.proxy import eventually, free_port, hermes, in_process, started

MONITORING = Path(__file__).parents[2] / "deploy" / "monitoring"


def make_trouble(engine, proxy):
    broken = hermes('{"city": Oslo}')
    engine.script(hermes('{"city": "Oslo",}'), broken, broken, Say(hermes()[:-20], "length"), lambda h: h.hang_up())
    for _ in range(4):
        proxy.chat()
    engine.script(hermes())
    proxy.chat({"x-toolmend-mode": "observe"})
    engine.script(lambda handler: handler.peer_left())
    with proxy.connect(stream=True):
        eventually(lambda: engine.generations)
        assert proxy.chat().status_code == 503
    eventually(lambda: proxy.metric("toolmend_open_streams") == 0)


def test_every_panel_has_data_and_every_alert_is_quiet_until_there_is_trouble(program, stack, tmp_path):
    engine, port = stack.enter_context(Vllm()), free_port()
    proxy = stack.enter_context(in_process(engine.url, "--max-streams", 1, stderr=subprocess.DEVNULL))
    config = {
        "global": {"scrape_interval": "200ms", "evaluation_interval": "200ms"},
        "rule_files": [str(MONITORING / "alerts.yaml")],
        "scrape_configs": [{"job_name": "toolmend", "static_configs": [{"targets": [f"127.0.0.1:{proxy.port}"]}]}],
    }
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    arguments = [program("prometheus"), f"--web.listen-address=127.0.0.1:{port}"]
    stack.enter_context(started(arguments, port, cwd=tmp_path, env={}, stderr=subprocess.DEVNULL))
    api = stack.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False))
    eventually(lambda: api.get("/-/ready").is_success, 60)

    def values(expression):
        answer = api.get("/api/v1/query", params={"query": expression}).json()
        assert answer["status"] == "success", answer
        return [series["value"][1] for series in answer["data"]["result"] if series["value"][1] != "NaN"]

    def rules():
        return api.get("/api/v1/rules").json()["data"]["groups"][0]["rules"]

    for _ in range(2):
        engine.script(hermes())
        proxy.chat()
        eventually(lambda: values("sum(toolmend_calls_total)") == [f"{proxy.metric('toolmend_calls_total'):g}"], 60)
    assert [values(rule["query"]) for rule in rules()] == [[], [], []]

    def all_pending():
        make_trouble(engine, proxy)
        return [rule["state"] for rule in rules()] == ["pending"] * 3

    eventually(all_pending, 60)
    for panel in json.loads((MONITORING / "dashboard.json").read_text())["panels"]:
        for target in panel["targets"]:
            query = target["expr"].replace("$model", ".*").replace("$__rate_interval", "1m")
            assert eventually(lambda query=query: values(query)), panel["title"]
            assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(re.findall(r"\w+", query)) | {
                "instance"
            }
