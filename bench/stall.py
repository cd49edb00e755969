"""The longest pause in a paced stream while the same proxy handles one large request or reply.

python -m bench.stall
"""

import json
import subprocess
import time
from itertools import pairwise
from multiprocessing import Process
from socketserver import ForkingMixIn

from tests.support.cases import declare
from tests.support.engine import Say, chunk, sse
from tests.support.engines import Vllm
from tests.support.hostile_replies import HOSTILE, TOOLS
from tests.support.proxy import Proxy, accepts, chat_body, eventually, free_port, in_process

PACE = 0.01
TEXT = "for row in rows:\n    print(row)\n"
PASSWORD = {"write": {"properties": {"text": {"type": "string", "pattern": "(?=.*[A-Z])(?=.*\\d).{8,}"}}}}
NESTED = {"write": {"properties": {"text": {"type": "string", "pattern": "^(?:(?=a)a+|a)+b"}}}}
LARGE = {
    "write": {"properties": {f"key{n}": {"type": "string", "pattern": f"^\\w{{{n % 99}}}x$"} for n in range(5000)}}
}
MANY = {f"tool_{n}": {"properties": {key: {"type": "string"} for key in "abcd"}} for n in range(5000)} | TOOLS
# name: more fields of the request
FIELDS = {
    "a backtracking pattern on 50 KB": {"tools": declare(PASSWORD)},
    "an exponential pattern": {"tools": declare(NESTED)},
    "a schema with 5,000 patterns": {"tools": declare(LARGE)},
    "5,000 tools under required": {"tools": declare(MANY), "tool_choice": "required"},
}


def call(text: str) -> str:
    return f'<tool_call>{{"name": "write", "arguments": {{"text": "{text}"}}}}</tool_call>'


# name: (bytes of history, the reply)
LOADS = {
    "nothing else": (0, "Fine."),
    "a request of 1 MB": (1_000_000, "Fine."),
    "a request of 50 MB": (50_000_000, "Fine."),
    "a call of 1 MB in one chunk": (0, HOSTILE["one long JSON argument"](1_000_000)),
    "300 KB of small values in one chunk": (0, HOSTILE["many small values"](300_000)),
    "a backtracking pattern on 50 KB": (0, call("a" * 50_000)),
    "an exponential pattern": (0, call("a" * 250)),
    "a schema with 5,000 patterns": (0, call("a")),
    "5,000 tools under required": (0, call("a")),
}


def paced(handler):
    handler.start()
    for _ in range(500):
        handler.send(sse(chunk({"content": "word"})))
        time.sleep(PACE)
    handler.send(sse(chunk(finish="stop")))
    handler.send(b"")


class ForkingEngine(ForkingMixIn, Vllm):
    """A process for each connection, so that the large load does not pause the engine's paced stream."""

    def next_reply(self, handler, prompt):
        if "Weather" in prompt:
            return paced
        return Say(LOADS.get(handler.seen.body.get("user"), (0, "ok"))[1])


def serve(port: int) -> None:
    ForkingEngine(port).serve_forever()


def send_load(url: str, name: str) -> None:
    history = [{"role": "user", "content": TEXT * 64}] * (1 + LOADS[name][0] // (len(json.dumps(TEXT)) * 64))
    assert (
        Proxy(url).chat(messages=history, user=name, **FIELDS.get(name, {"tools": declare(TOOLS)})).status_code == 200
    )


def main() -> None:
    engine = Process(target=serve, args=(port := free_port(),))
    engine.start()
    try:
        eventually(lambda: accepts(port))
        with in_process(f"http://127.0.0.1:{port}", stderr=subprocess.DEVNULL) as proxy:
            for name in LOADS:
                with proxy.http.stream("POST", "/v1/chat/completions", json=chat_body(stream=True)) as response:
                    load = Process(target=send_load, args=(proxy.url, name))
                    load.start()
                    times = [time.monotonic() for _ in response.iter_raw()]
                load.join()
                assert load.exitcode == 0
                print(f"{name}: {max(b - a for a, b in pairwise(times)) * 1000:.0f} ms", flush=True)
    finally:
        engine.terminate()


if __name__ == "__main__":
    main()
