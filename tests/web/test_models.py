"""Several models behind one URL, and what an operator sees of their engines."""

import json
import socket
import subprocess
import time

import pytest

from proxy.cli import main
from proxy.recording.format import load
from tests.support.engine import Engine, Refuse
from tests.support.engines import Djl, Sglang, Vllm
from tests.support.proxy import (
    OSLO,
    calls,
    choice,
    command,
    content,
    eventually,
    free_port,
    hermes,
    started,
)

FILE = """
[models.coder]
upstream = "{first}"
upstream_model = "m"
aliases = ["claude-*", "best[1m]"]
upstream_api_key_env = "CODER_KEY"

[models.small]
upstream = "{second}"
aliases = ["claude-haiku"]
unknown_tools = "call"
reasoning_field = "reasoning"
"""


class Embedding(Vllm):
    def route(self, handler, path, body):
        return {"model": "own"} if "embed" in path or "audio" in path else super().route(handler, path, body)


@pytest.fixture
def two(stack, team):
    first, second = (stack.enter_context(Embedding()) for _ in range(2))
    text = FILE.format(first=first.url, second=second.url)
    return first, second, lambda *flags: team(text, *flags, CODER_KEY="coders-own-key")


def test_a_name_leads_to_its_engine_with_its_settings_and_its_key(two, tmp_path):
    first, second, start = two
    proxy = start("--record", str(tmp_path / "turns"))
    for name in ("coder", "claude-opus", "best[1m]"):
        first.script(hermes())
        response = proxy.chat(model=name)
        assert (calls(response), response.json()["model"], first.last.body["model"]) == (OSLO, name, "m")
    second.script("<think>Hm.</think>" + hermes(name="other"))
    message = choice(proxy.chat(model="claude-haiku"))["message"]
    assert (message["reasoning"], message["tool_calls"][0]["function"]["name"]) == ("Hm.", "other")
    assert second.last.body["model"] == "small"
    assert {seen.headers.get("authorization") for seen in first.requests} == {"Bearer coders-own-key"}
    assert {seen.headers.get("authorization") for seen in second.requests} == {None}
    eventually(lambda: len(list((tmp_path / "turns").glob("*.jsonl"))) == 4)
    settings = [load(path).header.settings.unknown_tools for path in (tmp_path / "turns").glob("*.jsonl")]
    assert sorted(settings) == ["call", "content", "content", "content"]
    assert proxy.metric('toolmend_calls_total{dialect="hermes",model="coder"}') == 3
    assert "claude" not in proxy.http.get("/metrics").text


def test_an_unknown_name_gets_the_list_unless_an_engine_takes_the_rest(two, stack):
    proxy = two[2]()
    listed = proxy.http.get("/v1/models").json()["data"]
    assert [(entry["id"], entry["max_model_len"]) for entry in listed] == [("coder", 32768), ("small", 32768)]
    for path in ("/v1/chat/completions", "/v1/messages", "/v1/responses", "/v1/embeddings"):
        response = proxy.post(path, {"model": "made-up", "input": "a", "messages": [{"role": "user", "content": "a"}]})
        assert response.status_code == 404 and "coder, small" in response.json()["error"]["message"]
    assert "made-up" not in proxy.http.get("/metrics").text
    rest = stack.enter_context(Vllm())
    proxy = two[2]("--upstream", rest.url)
    rest.script("Here.")
    assert (content(proxy.chat(model="made-up")), rest.last.body["model"]) == ("Here.", "made-up")
    assert [entry["id"] for entry in proxy.http.get("/v1/models").json()["data"]] == ["coder", "small", "m"]


def test_routes_that_pass_through_follow_their_bodys_model(two):
    first, second, start = two
    proxy = start()
    assert proxy.post("/v1/embeddings", {"model": "coder"}).json() == {"model": "coder"}
    assert (first.requests[-1].body, second.requests) == ({"model": "m"}, [])
    proxy.http.post("/v1/audio/transcriptions", data={"model": "claude-haiku"}, files={"file": b"sound"})
    assert b'name="model"\r\n\r\nsmall\r\n' in second.requests[-1].raw


def test_an_engine_that_hangs_cannot_take_every_place(two, stack):
    first, second, start = two
    proxy = start("--max-streams", "4")
    first.script(*[lambda handler: handler.peer_left()] * 3)
    for _ in range(3):
        stack.enter_context(proxy.connect(model="coder", stream=True))
    eventually(lambda: len(first.generations) == 3)
    second.script("Here.")
    assert (proxy.chat(model="coder").status_code, content(proxy.chat(model="small"))) == (503, "Here.")


def test_one_engine_that_answers_is_enough_to_be_ready(two):
    first, second, start = two
    proxy = start()
    first.down = True
    assert proxy.http.get("/readyz").status_code == 200
    assert [entry["id"] for entry in proxy.http.get("/v1/models").json()["data"]] == ["coder", "small"]
    second.down = True
    assert [proxy.http.get(path).status_code for path in ("/readyz", "/readyz/self")] == [503, 200]
    proxy.service.draining = True
    assert proxy.http.get("/readyz/self").status_code == 503


def answering(answer):
    return type("Server", (Engine,), {"route": lambda self, handler, path, body: answer(handler, path)})()


def refuse(status):
    raise Refuse("No.", status)


def a_page(handler, status=200):
    handler.send_error(status, "A page")


@pytest.mark.parametrize(
    ("make", "status"),
    [
        (Engine, 200),
        (Sglang, 200),
        (Djl, 200),
        (lambda: answering(lambda handler, path: refuse(401)), 200),
        (lambda: answering(lambda handler, path: refuse(405 if "chat" in path else 404)), 200),
        (lambda: answering(lambda handler, path: refuse(404)), 503),
        (lambda: answering(lambda handler, path: {"status": "ok"}), 503),
        (lambda: answering(lambda handler, path: a_page(handler)), 503),
        (lambda: answering(lambda handler, path: a_page(handler, 401)), 503),
        (lambda: answering(lambda h, path: {"data": [{"owned_by": "vllm"}]} if "v1" in path else refuse(503)), 503),
    ],
)
def test_readiness_needs_an_api_and_asks_for_nothing_that_generates(pair, make, status):
    engine, proxy = pair(make())
    assert proxy.http.get("/readyz").status_code == status
    assert {seen.method for seen in engine.requests} == {"GET"}
    assert status == 503 or "/health" not in [seen.path for seen in engine.requests]


def test_each_engine_gets_a_line_at_start(stack, tmp_path):
    engine, port = stack.enter_context(Vllm()), free_port()
    text = FILE.format(first=engine.url, second="127.0.0.1:1").replace('"m"', '"typo"')
    (tmp_path / "team.toml").write_text(text)
    arguments = command("serve", "--config", tmp_path / "team.toml", "--port", port, "--log-format", "json")
    with started(arguments, port, stderr=subprocess.PIPE, env={"CODER_KEY": "k"}) as process:
        lines = [json.loads(process.stderr.readline()) for _ in range(3)]
    by_name = {line["serves"][0]: line for line in lines[1:]}
    assert [by_name["coder"][key] for key in ("engine", "models", "lacks")] == ["vllm", ["m"], ["typo"]]
    assert "cannot be reached" in by_name["small"]["why"]


def test_doctor_checks_every_model(stack, tmp_path, capsys):
    engine = stack.enter_context(Vllm())
    engine.next_reply = lambda handler, prompt: Vllm.next_reply(engine, handler, engine.script(hermes()) or prompt)
    (tmp_path / "team.toml").write_text(
        f'port = 9\n[models.m]\nupstream = "{engine.url}"\n[models.away]\nupstream = "127.0.0.1:1"'
    )
    assert main(["doctor", "--config", str(tmp_path / "team.toml"), "--json"]) == 1
    assert {name: one["ok"] for name, one in json.loads(capsys.readouterr().out)["models"].items()} == {
        "m": True,
        "away": False,
    }
    assert main(["doctor", "--config", str(tmp_path / "team.toml"), "--model", "m"]) == 0


def test_the_log_line_of_our_own_400_names_the_field(proxy, logged):
    assert logged(proxy.chat(tools=[{"function": {}}]))["field"] == "tools[0].function.name"


def test_an_idle_connection_is_kept_as_long_as_is_set(pair):
    for seconds, expected in ((0.05, b""), (620, b"HTTP")):
        _, proxy = pair(client_idle_timeout=seconds)
        with socket.create_connection(("127.0.0.1", proxy.port), timeout=10) as connection:
            connection.sendall(b"HEAD /healthz HTTP/1.1\r\nhost: x\r\n\r\n")
            connection.recv(4096)
            if not expected:
                assert connection.recv(4) == b""
                continue
            time.sleep(0.2)
            connection.sendall(b"HEAD /healthz HTTP/1.1\r\nhost: x\r\n\r\n")
            assert connection.recv(4) == expected


class Echo(Engine):
    def route(self, handler, path, body):
        return (
            {"asked_for": body["model"]}
            if path in ("/v1/embeddings", "/v1/completions")
            else super().route(handler, path, body)
        )


def test_upstream_model_applies_only_to_routes_that_generate_text(pair):
    _, proxy = pair(Echo(), upstream_model="chat")
    asked_for = [
        proxy.post(f"/v1/{route}", {"model": "nomic"}).json()["asked_for"] for route in ("embeddings", "completions")
    ]
    assert asked_for == ["nomic", "chat"]
