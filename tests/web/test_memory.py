"""Request bodies share one budget of memory, and a response that passes through is never held whole."""

import json
import resource
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy import jsonio
from proxy.web.http import bodies
from tests.support.engine import Engine, chunk, sse
from tests.support.large_bodies import ROUTE, Sink, body_of
from tests.support.proxy import (
    chat_body,
    content,
    eventually,
    in_process,
    past_call,
    second_turn,
)

JSON = st.recursive(st.text('"\\,[{a'), lambda inner: st.lists(inner, min_size=1), max_leaves=20)


@pytest.mark.parametrize("character", ["x", "😀"])
def test_ten_large_bodies_at_once_fit_one_gibibyte(character):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    body = body_of(60_000_000, character)
    with Sink() as engine, in_process(engine.url, preexec_fn=cap) as proxy, ThreadPoolExecutor(10) as pool:
        statuses = list(pool.map(lambda _: proxy.http.post(ROUTE, content=body).status_code, range(10)))
        assert 200 in statuses and set(statuses) <= {200, 503}
        assert proxy.chat().status_code == 200


def test_past_the_budget_a_request_waits_and_then_gets_503_while_small_ones_pass(pair, monkeypatch):
    monkeypatch.setattr("proxy.web.http.bodies.WAIT", 0.2)
    engine, proxy = pair(Engine(), body_memory="16MiB")
    go_on = threading.Event()
    engine.script(
        lambda handler: go_on.wait(20) and handler.stream(sse(chunk({"content": "Ok."}, "stop"))), "Hi.", "Hi."
    )
    body = body_of(3_000_000)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(proxy.http.post, ROUTE, content=body)
        eventually(lambda: engine.generations)
        for upload in (body, iter([body])):
            refused = proxy.http.post(ROUTE, content=upload)
            assert (refused.status_code, refused.headers["retry-after"]) == (503, "2")
        assert proxy.chat().status_code == 200
        go_on.set()
        assert first.result().status_code == 200
    assert proxy.http.post(ROUTE, content=body).status_code == 200


def test_absurdly_many_values_are_a_400_and_commas_in_text_are_not(engine, proxy):
    many = "[" + "[]," * 600_000 + "[]]"
    for body in (f'{{"messages": {many}}}', json.dumps(chat_body(messages=second_turn(past_call(arguments=many))))):
        response = proxy.http.post(ROUTE, content=body)
        assert (response.status_code, "1,000,000" in response.json()["error"]["message"]) == (400, True)
    engine.script("Ok.")
    assert proxy.chat(messages=[{"role": "user", "content": many}]).status_code == 200


@given(JSON, st.integers(1, 9))
def test_values_are_counted_alike_wherever_the_text_is_sliced(value, size):
    def count(node):
        return len(node) + sum(map(count, node)) if isinstance(node, list) else 0

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jsonio, "SLICE", size)
        assert jsonio.count_values(json.dumps(value).encode()) == count(value)


def test_a_renamed_response_of_one_line_passes_before_it_has_ended(pair):
    seen = threading.Event()

    class OneLine(Engine):
        def route(self, handler, path, body):
            handler.start("application/json")
            handler.send(b'{"data": "' + b"x" * 100_000)
            for piece in (b'", "mod', b'el": "big', b'-one"}' if seen.wait(10) else b"", b""):
                handler.send(piece)

    _, proxy = pair(OneLine(), upstream_model="big-one")
    with proxy.http.stream("POST", "/v1/completions", json={"model": "mine"}) as response:
        body = b"".join(seen.set() or piece for piece in response.iter_bytes())
    assert json.loads(body) == {"data": "x" * 100_000, "model": "mine"}


def test_stalled_uploads_hold_nothing_and_are_given_up(pair, stack, monkeypatch):
    monkeypatch.setattr(bodies, "STALL", 1.0)
    engine, proxy = pair()
    uploads = [stack.enter_context(socket.create_connection(("127.0.0.1", proxy.port), timeout=20)) for _ in range(10)]
    for upload, size in zip(uploads, [60_000_000] * 2 + [2_000_000] * 8, strict=True):
        upload.sendall(b"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n{" % size)
    engine.script("Hi.")
    assert content(proxy.chat(messages=[{"role": "user", "content": "x" * 3_000_000}])) == "Hi."
    assert all(upload.recv(20).startswith(b"HTTP/1.1 408") for upload in uploads)


def test_wide_bodies_take_turns_and_do_not_wait_for_each_other(pair):
    engine, proxy = pair(Engine(), body_memory=64 << 20)
    engine.script(*["Hi."] * 4)
    messages = [{"role": "user", "content": "é" + "x" * 3_500_000}]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: proxy.chat(messages=messages).status_code, range(4))) == [200] * 4
