"""The process under a cap of 1 GiB, with large bodies and hostile schemas, and what a pattern in a schema costs.

python -m bench.limits
"""

import json
import resource
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from tests.support.engines import Vllm
from tests.support.hostile_schemas import DEEP, GOOD_ID, HOSTILE, UUID, tools
from tests.support.large_bodies import ROUTE, body_of
from tests.support.proxy import hermes, in_process

# This engine runs in a process of its own, so that its parsing does not delay the timing of /healthz.
SINK = "from tests.support.large_bodies import Sink; sink = Sink(); print(sink.url, flush=True); sink.serve_forever()"


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))


@contextmanager
def watched(name, proxy):
    """Prints the statuses that the block collects, the slowest /healthz meanwhile, and the peak of memory."""
    done, waits, statuses = threading.Event(), [], Counter()

    def watch():
        while not done.wait(0.05):
            waits.append(proxy.http.get("/healthz").elapsed.total_seconds())

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch)
        try:
            yield statuses
        finally:
            done.set()
        watching.result()
    peak = int(Path(f"/proc/{proxy.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) >> 10
    print(f"{name}: {dict(statuses)}, slowest /healthz {max(waits, default=0):.2f} s, peak {peak} MiB", flush=True)


def large_bodies(url):
    many_values = b'{"messages": [' + b"[]," * 10_000_000 + b"[]]}"
    bodies = {
        "60 MB": body_of(60_000_000),
        "60 MB with an emoji": body_of(60_000_000, "😀"),
        "30 MB of []": many_values,
    }
    for name, body in bodies.items():
        with (
            in_process(url, preexec_fn=cap, stderr=subprocess.DEVNULL) as proxy,
            watched(f"Ten bodies of {name}", proxy) as statuses,
            ThreadPoolExecutor(10) as pool,
        ):
            statuses.update(pool.map(lambda data: proxy.http.post(ROUTE, content=data).status_code, [body] * 10))


def large_conversations(url):
    """Small requests that each go on from one stored conversation of 50 MB, and store a new one."""
    with in_process(url, preexec_fn=cap, stderr=subprocess.DEVNULL) as proxy:
        first = proxy.post("/v1/responses", {"input": "x" * 50_000_000}).json()
        more = {"input": "More.", "previous_response_id": first["id"]}
        with watched("Forty turns on 50 MB of history", proxy) as statuses, ThreadPoolExecutor(40) as pool:
            statuses.update(pool.map(lambda body: proxy.post("/v1/responses", body).status_code, [more] * 40))


def schemas(engine, proxy):
    for name, schema in HOSTILE.items():
        engine.script(hermes(DEEP, "f"))
        with watched(name, proxy) as statuses:
            statuses[proxy.chat(tools=tools(schema)).status_code] += 1
    seconds = {"with": [], "without": []}
    for _ in range(5):
        for name, schema in (("with", UUID), ("without", json.loads(json.dumps(UUID).replace("pattern", "title")))):
            engine.script(*[hermes(GOOD_ID, "f")] * 32)
            started = time.monotonic()
            with ThreadPoolExecutor(32) as pool:
                assert {one.status_code for one in pool.map(lambda s: proxy.chat(tools=tools(s)), [schema] * 32)} == {
                    200
                }
            seconds[name].append(time.monotonic() - started)
    print(
        f"32 calls with a pattern take {sorted(seconds['with'])[2] / sorted(seconds['without'])[2]:.2f} times as long"
    )


def main():
    with subprocess.Popen([sys.executable, "-c", SINK], stdout=subprocess.PIPE, text=True) as sink:
        try:
            url = sink.stdout.readline().strip()
            large_bodies(url)
            large_conversations(url)
        finally:
            sink.kill()
    with Vllm() as engine, in_process(engine.url, preexec_fn=cap, stderr=subprocess.DEVNULL) as proxy:
        schemas(engine, proxy)


if __name__ == "__main__":
    main()
