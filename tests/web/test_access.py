"""Limits, keys, passing through, and what logs and metrics show."""

import http.client
import json
import re
import ssl
import subprocess
import threading

import pytest
import trustme

from tests.support.engine import Refuse, Say
from tests.support.engines import Vllm
from tests.support.proxy import OSLO, calls, chat_body, content, eventually, hermes, in_process, in_thread

KEY, ENGINE_KEY = "client-key-123", "engine-key-456"
ROUTES = ["/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/messages/count_tokens", "/v1/embeddings"]


def test_a_body_past_the_limit_is_refused_declared_or_chunked(pair):
    engine, proxy = pair(max_body="1KiB")
    body = json.dumps(chat_body(pad="x" * 2000)).encode()
    for path in ("/v1/chat/completions", "/v1/embeddings"):
        for sent in (body, iter([body[:1000], body[1000:]])):
            response = proxy.http.post(path, content=sent)
            assert (response.status_code, response.json()["error"]["code"]) == (413, "body_too_large")
    assert not engine.requests


def test_a_body_of_many_megabytes_is_ordinary(engine, proxy):
    engine.script("Read.")
    assert content(proxy.chat(messages=[{"role": "user", "content": "word " * 4_000_000}])) == "Read."


def test_too_much_held_text_is_an_error_but_long_prose_is_not(pair):
    engine, proxy = pair(max_held=1000)
    engine.script(Say([hermes()[:-16], "o" * 2000]), Say(["word " * 100] * 10))
    assert proxy.chat().json()["error"]["code"] == "reply_too_large"
    assert len(content(proxy.chat())) == 5000


def test_one_stream_too_many_is_a_503_with_retry_after(pair):
    engine, proxy = pair(max_streams=1)
    engine.script(lambda handler: handler.peer_left(), "Now.")
    with proxy.connect(stream=True):
        eventually(lambda: engine.generations)
        response = proxy.chat()
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")
        assert proxy.metric("toolmend_open_streams") == 1
    eventually(lambda: proxy.metric("toolmend_open_streams") == 0)
    assert content(proxy.chat()) == "Now."


def test_the_api_key_guards_every_api_route(pair):
    engine, proxy = pair(api_key=KEY, upstream_api_key=ENGINE_KEY)
    for headers in ({}, {"authorization": "Bearer wrong"}, {"authorization": KEY}, {"x-api-key": KEY + "x"}):
        assert [proxy.post(path, {}, headers).status_code for path in ROUTES] == [401] * len(ROUTES)
    assert not engine.requests
    engine.script(hermes(), hermes())
    assert calls(proxy.chat({"authorization": f"bearer {KEY}"})) == calls(proxy.chat({"x-api-key": KEY})) == OSLO
    assert proxy.http.get("/v1/models", headers={"x-api-key": KEY}).status_code == 200
    assert [proxy.http.get(path).status_code for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3
    assert {seen.headers["authorization"] for seen in engine.requests} == {f"Bearer {ENGINE_KEY}"}
    assert not any(KEY in str(seen.headers) for seen in engine.requests)


def test_other_routes_pass_through_as_they_are(pair):
    class Echo(Vllm):
        def route(self, handler, path, body):
            handler.json({"path": path, "body": handler.seen.raw.decode()}, 207, **{"x-own": "1", "set-cookie": "a=b"})

    engine, proxy = pair(Echo())
    for _ in range(2):
        response = proxy.http.post("/v1/files/a%2Fb?x=1%202", content=b"raw")
        proxy.http.cookies.clear()
    assert (response.status_code, response.headers["x-own"]) == (207, "1")
    assert response.json() == {"path": "/v1/files/a%2Fb?x=1%202", "body": "raw"}
    assert "cookie" not in engine.requests[-1].headers


@pytest.mark.parametrize(
    "path",
    ["/v1/../tokenize", "/v1/%2e%2e/tokenize", "/v1/a/..%2f..%2fx", "/v1/%252e%252e/x", "/v1/..\\x", "/v1/..;/x", "/x"],
)
def test_a_path_cannot_leave_v1(engine, proxy, path):
    engine.requests.clear()
    connection = http.client.HTTPConnection("127.0.0.1", proxy.port)
    connection.request("GET", path)
    response = connection.getresponse()
    assert response.status in (400, 404) and "error" in json.load(response)
    connection.close()
    assert not engine.requests


def test_an_https_engine_works_with_its_private_ca(tmp_path):
    authority, context, engine = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Vllm()
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    engine.socket = context.wrap_socket(engine.socket, server_side=True)
    url = engine.url.replace("http", "https")
    with engine, in_thread(url, upstream_ca=tmp_path / "ca.pem") as trusting, in_thread(url) as wary:
        engine.script(hermes())
        assert calls(trusting.chat()) == OSLO
        assert "--upstream-ca" in wary.chat().json()["error"]["message"]


def test_metrics_count_what_happened_and_have_no_label_from_a_client(pair):
    engine, proxy = pair()
    engine.script(hermes('{"city": "Oslo",}'), hermes('{"city": Oslo}'), '": "Oslo"}}', Say(hermes()[:-20], "length"))
    for _ in range(3):
        proxy.chat(model="private-model")
    eventually(lambda: proxy.metric("toolmend_requests_total") == 3)
    expected = {
        'toolmend_requests_total{api="chat",model="m",outcome="tool_calls"}': 2,
        'toolmend_calls_total{dialect="hermes",model="m"}': 2,
        'toolmend_repairs_total{model="m",repair="trailing_comma"}': 1,
        'toolmend_reasks_total{model="m",outcome="mended"}': 1,
        'toolmend_rejections_total{model="m",reason="unreadable"}': 1,
        'toolmend_tokens_total{kind="prompt",model="m"}': 44,
        'toolmend_reask_tokens_total{kind="completion",model="m"}': 7,
        "toolmend_request_duration_seconds_count": 3,
        "toolmend_cut_off_calls_total": 1,
        "toolmend_first_token_seconds_count": 3,
    }
    assert {sample: proxy.metric(sample) for sample in expected} == expected
    assert not any(word in proxy.http.get("/metrics").text for word in ("private-model", "get_weather"))


@pytest.mark.parametrize("form", ["text", "json"])
def test_each_turn_is_one_log_line_without_keys_or_prompt_text(form):
    flags = ("--log-format", form, "--api-key", KEY, "--upstream-api-key", ENGINE_KEY)
    with Vllm() as engine, in_process(engine.url, *flags, stderr=subprocess.PIPE, text=True) as proxy:
        engine.script(hermes(), "<tool_call>\nOslo?", Refuse(f"Oslo is refused for {ENGINE_KEY}", 403))
        responses = [proxy.chat({"x-api-key": KEY}, model="a\nforged line") for _ in range(3)]
        threading.Timer(0.2, proxy.process.terminate).start()
        log = proxy.process.communicate(timeout=20)[1]
    assert responses[2].json()["error"]["message"] == "Oslo is refused for [key]"
    lines = [line for line in log.splitlines() if not re.search("listening|the engine answers|shutting down", line)]
    assert log.count("the engine answers") == 1
    assert [r.headers["x-request-id"] in line for r, line in zip(responses, lines, strict=True)] == [True] * 3
    assert "hermes" in lines[0] and "warning" in lines[1] and "not understood" in lines[1]
    assert not any(secret in log for secret in (KEY, ENGINE_KEY, "Oslo"))
    assert form == "text" or json.loads(lines[0])["model"] == "a\nforged line"
