"""The longest pause in a paced stream while the same proxy handles one large request or reply.

python -m bench.stall
"""

import json
import subprocess
import time
from itertools import pairwise
from multiprocessing import Process
from socketserver import ForkingMixIn

from bench.linear import HOSTILE, TOOLS
from tests.support.cases import declare
from tests.support.engine import Say, chunk, sse
from tests.support.engines import Vllm
from tests.support.proxy import Proxy, accepts, chat_body, eventually, free_port, in_process

PACE = 0.01
TEXT = "for row in rows:\n    print(row)\n"
# name: (bytes of history, the reply)
LOADS = {
    "nothing else": (0, "Fine."),
    "a request of 1 MB": (1_000_000, "Fine."),
    "a request of 50 MB": (50_000_000, "Fine."),
    "a call of 1 MB in one chunk": (0, HOSTILE["one long JSON argument"](1_000_000)),
    "300 KB of small values in one chunk": (0, HOSTILE["many small values"](300_000)),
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
    assert Proxy(url).chat(messages=history, tools=declare(TOOLS), user=name).status_code == 200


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
