"""One turn must not hurt the others."""

import gc
import os
import resource
import socket
import subprocess
import threading

import pytest

from tests.support.engine import Refuse, Say, chunk, sse
from tests.support.engines import Vllm
from tests.support.proxy import ARGUMENTS, OSLO, calls, eventually, hermes, in_process, second_turn

BARE = f'{{"name": "get_weather", "arguments": {ARGUMENTS}}}'
ENDINGS = {
    "prose": ["It rains."],
    "call": ["<think>Hm.</think>" + hermes()],
    "second attempt": [hermes("{oops}"), BARE],
    "engine's call": [
        Say([{"reasoning": "Hm."}, {"tool_calls": [{"function": {"name": "get_weather", "arguments": "{"}}]}], "abort")
    ],
    "broken off": [lambda handler: handler.stream(sse(chunk({"content": hermes()[:40]})))],
    "refused": [Refuse("No.")],
}


def kept_requests():
    return sum(type(one).__name__ in ("ChatRequest", "Judge", "Reply") for one in gc.get_objects())


@pytest.mark.parametrize("replies", ENDINGS.values(), ids=ENDINGS)
def test_a_turn_is_freed_without_the_garbage_collector(pair, replies):
    engine, proxy = pair()
    gc.collect()
    before = kept_requests()
    gc.disable()
    try:
        for stream in (False, True):
            engine.script(*replies)
            proxy.chat(messages=second_turn(), stream=stream)
        eventually(lambda: kept_requests() <= before, 3)
    finally:
        gc.enable()


def test_a_standard_error_that_nobody_reads_stalls_nothing():
    reader, writer = os.pipe()
    with Vllm() as engine, in_process(engine.url, stderr=writer) as proxy, open(reader, "rb") as log:
        os.close(writer)
        proxy.http.timeout = 10
        while not proxy.metric("toolmend_dropped_log_lines_total"):
            assert [proxy.post("/v1/chat/completions", {}).status_code for _ in range(500)] == [400] * 500
        engine.script(hermes())
        assert calls(proxy.chat()) == OSLO
        lines = []
        threading.Thread(target=lambda: lines.extend(iter(log.readline, b"")), daemon=True).start()
        eventually(lambda: proxy.post("/v1/chat/completions", {}) and b"lines were dropped" in b"".join(lines))
        proxy.process.kill()


def test_streams_past_a_hard_limit_of_open_files_get_the_503():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))
    may_end = threading.Event()

    def waiting(handler):
        handler.start()
        handler.send(sse(chunk({"content": "It"})))
        may_end.wait(60)

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))

    with Vllm() as engine, in_process(engine.url, preexec_fn=limit, stderr=subprocess.DEVNULL) as proxy:
        engine.script("Warm.", *[waiting] * 1200)
        proxy.chat()
        connections, statuses = [], []
        try:
            for _ in range(1200):
                connections.append(proxy.connect(stream=True))
                statuses.append(connections[-1].recv(12, socket.MSG_WAITALL)[-3:])
                if statuses[-1] != b"200":
                    connections.pop().close()
        finally:
            may_end.set()
            for connection in connections:
                connection.close()
    assert set(statuses) == {b"200", b"503"}
    assert 400 < statuses.count(b"200") < 512
