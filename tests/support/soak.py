"""Sends mixed and faulty requests to one proxy process, and measures what it holds afterwards (Linux)."""

import http.client
import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from tests.support.engine import DONE, Refuse, Say, chunk, sse
from tests.support.engines import Vllm, tokens
from tests.support.proxy import CITY, WEATHER, eventually, free_port, hermes, started

# The real command, which also reports its asyncio tasks when it gets SIGUSR1.
PROXY = """
import asyncio, signal, sys
from proxy.cli import main
signal.signal(signal.SIGUSR1, lambda *_: print(len(asyncio.all_tasks()), flush=True))
sys.exit(main())
"""


def _killed(handler):
    handler.start()
    handler.send(sse(chunk({"content": "On it." + hermes()[:30]})))
    handler.hang_up()


def _waiting(handler):
    handler.start()
    handler.send(sse(chunk({"content": "On it." + hermes()[:30]})))
    handler.peer_left()


# name: (the engine's reply, what a response that is not streamed must hold)
KINDS = {
    "prose": (Say(["It ", "rains", "."]), "It rains."),
    "call": (Say(list(hermes())), "Oslo"),
    "again": (Say(hermes('{"city": Oslo}')), "Oslo"),
    "cut": (Say(hermes()[:-20], "length"), "7"),
    "refused": (Refuse("Busy.", 429), "Busy."),
    "killed": (_killed, "broke"),
    "endless": (lambda handler: handler.stream(sse(chunk({"content": "a"})), DONE), "finish reason"),
    "left": (_waiting, None),
    "malformed": (None, "JSON"),
}


class MixedEngine(Vllm):
    @staticmethod
    def encode(text):
        """The middle of a large prompt has no tokens, so that the engine's own work stays small."""
        return tokens(text if len(text) < 4000 else text[:2000] + text[-2000:])

    def next_reply(self, handler, prompt):
        self.requests.clear()
        kind = re.search(r"kind:(\w+)", prompt)
        reply = Say(hermes()) if not kind or "was not run" in prompt else KINDS[kind[1]][0]
        if isinstance(reply, Refuse):
            raise Refuse(reply.message, reply.status)
        return reply


def send(port: int, number: int, result: str = "") -> bool:
    """A request with a `result` has it in its history, and goes to the chat route."""
    kind = list(KINDS)[number % len(KINDS)]
    messages = [{"role": "user", "content": f"kind:{kind} {number}"}]
    messages += [{"role": "tool", "tool_call_id": "a", "content": result}] if result else []
    path, body = [
        ("chat/completions", {"messages": messages, "tools": [WEATHER]}),
        ("responses", {"input": messages, "tools": [{"type": "function", **WEATHER["function"]}]}),
        ("messages", {"messages": messages, "tools": [{"name": "get_weather", "input_schema": CITY}]}),
    ][0 if result else number // len(KINDS) % 3]
    stream = kind == "left" or number % 2 == 0
    data = json.dumps(body | {"model": "m", "stream": stream})
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("POST", f"/v1/{path}", data[:-1] if kind == "malformed" else data)
        with connection.getresponse() as response:
            if kind == "left":
                return response.status == 200
            text = response.read().decode()
        if (made := re.search(r"resp_\w+", text)) and kind in ("prose", "call", "again"):
            connection.request("GET", f"/v1/responses/{made[0]}/input_items")
            with connection.getresponse() as response:
                if f"kind:{kind} {number}" not in response.read().decode():
                    return False
    return KINDS[kind][1] in text or (stream and kind in ("prose", "cut") and response.status == 200)


def measure(process: subprocess.Popen) -> dict[str, float]:
    """Once the connections that are kept for reuse have closed."""

    def sockets() -> int:
        return sum("socket" in os.path.realpath(path) for path in Path(f"/proc/{process.pid}/fd").iterdir())

    def settled() -> bool:
        table = Path("/proc/net/tcp").read_text()
        links = [os.path.realpath(path) for path in Path(f"/proc/{process.pid}/fd").iterdir()]
        return sum(f" {found[1]} " in table for link in links if (found := re.search(r"socket:\[(\d+)", link))) == 1

    eventually(settled, 30)
    process.send_signal(signal.SIGUSR1)
    rss = int(Path(f"/proc/{process.pid}/status").read_text().split("VmRSS:")[1].split()[0]) / 1024
    return {"rss_mib": round(rss, 1), "tasks": int(process.stdout.readline()), "sockets": sockets()}


def soak(requests: int) -> tuple[dict[str, float], dict[str, float], int]:
    """The process after a tenth as many requests to warm up, the process at the end, and the wrong responses."""
    port = free_port()
    with MixedEngine() as engine, ThreadPoolExecutor(8) as pool:
        command = [sys.executable, "-c", PROXY, "serve", "--upstream", engine.url, "--port", str(port)]
        command += ["--store-memory", "4MiB"]  # the run's responses fill it several times over
        with started(command, port, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process, process.stdout:
            right = list(pool.map(lambda number: send(port, number), range(requests // 10)))
            warm = measure(process)
            right += pool.map(lambda number: send(port, number), range(requests))
            return warm, measure(process), right.count(False)


def soak_large(requests: int) -> tuple[float, float, int]:
    """Turns with a 10 MB tool result, in turn: MiB after one of each kind, MiB at the end, and wrong responses."""
    port = free_port()
    with MixedEngine() as engine:
        command = [sys.executable, "-c", PROXY, "serve", "--upstream", engine.url, "--port", str(port)]
        with started(command, port, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process, process.stdout:
            right = [send(port, number, "x" * 10_000_000) for number in range(len(KINDS))]
            warm = measure(process)
            right += [send(port, number, "x" * 10_000_000) for number in range(requests)]
            return warm["rss_mib"], measure(process)["rss_mib"], right.count(False)
