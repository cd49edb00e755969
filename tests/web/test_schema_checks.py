"""Schemas that are hostile or only flawed, against a real process: it lives, and no strict call goes unchecked."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.engines import Vllm
from tests.support.hostile_schemas import DEEP, DOUBLING, GOOD_ID, HOSTILE, UUID, tools
from tests.support.proxy import calls, eventually, hermes, in_process


@pytest.fixture(scope="module")
def running():
    with Vllm() as engine, in_process(engine.url, "--reask", 0) as proxy:
        yield engine, proxy


def workers(proxy):
    """The ids of the proxy's living children."""
    tasks = Path(f"/proc/{proxy.process.pid}/task").iterdir()
    children = {int(child) for task in tasks for child in (task / "children").read_text().split()}
    return {child for child in children if state(child) not in "ZX"}


def state(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "X"


@pytest.mark.parametrize("schema", HOSTILE.values(), ids=HOSTILE)
def test_a_hostile_schema_ends_only_its_own_check(running, schema):
    engine, proxy = running
    engine.script(*[hermes(DEEP, "f")] * 2)
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(proxy.chat, tools=tools(schema))
        eventually(lambda: engine.generations)
        assert proxy.http.get("/healthz").status_code == 200
        error = pending.result().json()["error"]
    assert (error["code"], "the check takes more than" in error["message"]) == ("schema_not_checked", True)
    assert calls(proxy.chat(tools=tools(schema, strict=False))) == [("f", DEEP)]


def test_ordinary_patterns_are_checked_by_the_same_few_processes(running):
    engine, proxy = running
    engine.script(*[hermes(GOOD_ID, "f")] * 32, hermes('{"id": "7"}', "f"))
    seen = set()
    for _ in range(32):
        assert calls(proxy.chat(tools=tools(UUID))) == [("f", GOOD_ID)]
        seen |= workers(proxy)
    assert 0 < len(seen) <= 2
    assert proxy.chat(tools=tools(UUID)).json()["error"]["code"] == "invalid_tool_call"


def busy_worker(running):
    engine, proxy = running
    engine.script(hermes(GOOD_ID, "f"), hermes(DEEP, "f"))
    proxy.chat(tools=tools(UUID))
    eventually(lambda: all(state(worker) == "S" for worker in workers(proxy)))
    connection = proxy.connect(tools=tools(DOUBLING))
    return connection, eventually(lambda: [worker for worker in workers(proxy) if state(worker) == "R"])[0]


def test_a_check_stops_when_its_client_leaves(running):
    connection, worker = busy_worker(running)
    os.kill(worker, signal.SIGSTOP)  # so that it cannot reach its own cap
    connection.close()
    assert eventually(lambda: state(worker) in "ZX", 10)


def test_if_the_worker_dies_a_strict_call_is_not_sent(running):
    connection, worker = busy_worker(running)
    os.kill(worker, signal.SIGKILL)
    with connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 503")


@pytest.mark.parametrize(
    ("other", "code"),
    [({"description": None, "pattern": "(?<"}, "invalid_tool_call"), ({"$ref": "#/nowhere"}, "schema_not_checked")],
)
def test_a_flawed_strict_schema_lets_no_wrong_call_through(running, other, code):
    engine, proxy = running
    engine.script(hermes(json.dumps({"count": "many"}), "f"))
    response = proxy.chat(tools=tools({"properties": {"count": {"type": "integer"}, "other": other}}))
    assert response.json()["error"]["code"] == code
