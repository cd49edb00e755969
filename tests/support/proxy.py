"""The real proxy on a loopback socket, and the requests that many tests send to it."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx

from proxy.commands.serve import server_for
from proxy.config.settings import ServeOptions
from proxy.web.service import Service

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"type": "function", "function": {"name": "get_weather", "description": "The weather.", "parameters": CITY}}
QUESTION = {"role": "user", "content": "Weather in Oslo?"}
ARGUMENTS = '{"city": "Oslo"}'
OSLO = [("get_weather", ARGUMENTS)]


def hermes(arguments=ARGUMENTS, name="get_weather"):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


def chat_body(**fields):
    return {"model": "m", "messages": [QUESTION], "tools": [WEATHER], **fields}


def past_call(identifier="call_1", arguments=ARGUMENTS, name="get_weather"):
    return {"id": identifier, "type": "function", "function": {"name": name, "arguments": arguments}}


def second_turn(*calls):
    calls = calls or [past_call()]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": f"result {at}"} for at, call in enumerate(calls)]
    return [QUESTION, {"role": "assistant", "content": None, "tool_calls": list(calls)}, *results]


def choice(response):
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]


def calls(response):
    return [tuple(call["function"].values()) for call in choice(response)["message"].get("tool_calls", [])]


def received(response):
    return [json.loads(arguments) for _, arguments in calls(response)]


def content(response):
    return choice(response)["message"]["content"]


def events(response):
    lines = [line[6:] for line in response.text.split("\n") if line.startswith("data: ")]
    return [line if line == "[DONE]" else json.loads(line) for line in lines]


def deltas(response):
    chunks = [event for event in events(response) if event != "[DONE]"]
    return [one["delta"] for event in chunks for one in event.get("choices", [])]


def streamed_text(response):
    return "".join(delta.get("content", "") for delta in deltas(response))


def eventually(condition, timeout=15):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Proxy:
    def __init__(self, url, service=None, process=None):
        self.url, self.service, self.process = url, service, process
        self.port = int(url.rpartition(":")[2])
        self.http = httpx.Client(base_url=url, timeout=120, trust_env=False, verify=False)

    def post(self, path, body, headers=None):
        return self.http.post(path, content=json.dumps(body), headers=headers)

    def chat(self, headers=None, **fields):
        return self.post("/v1/chat/completions", chat_body(**fields), headers)

    def connect(self, **fields):
        """Send a chat request on a socket of its own, and leave the response unread."""
        body = json.dumps(chat_body(**fields)).encode()
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=20)
        connection.sendall(
            b"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)
        )
        return connection

    def metric(self, sample):
        lines = self.http.get("/metrics").text.split("\n")
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(sample))


def in_thread(upstream, **options):
    return serving(ServeOptions.model_validate({"upstream": upstream, "port": 0, "drain_timeout": 1, **options}))


@contextmanager
def serving(options):
    service = Service(options)
    with server_for(service).in_background() as url, (proxy := Proxy(url, service)).http:
        yield proxy


def bare_environment(home):
    """For an engine: a scratch home, no telemetry, and of our variables only those that a download needs."""
    needed = {
        name: value
        for name, value in os.environ.items()
        if name.startswith("HF_") or "CERT" in name or "CA_BUNDLE" in name
    }
    return needed | {"HOME": str(home), "PATH": os.defpath, "DO_NOT_TRACK": "1"}


def command(*arguments):
    return [sys.executable, "-m", "proxy", *map(str, arguments)]


@contextmanager
def started(arguments, port, timeout=60, **popen):
    """A process of our own, once it listens."""
    process = subprocess.Popen(arguments, **popen)
    try:
        eventually(lambda: process.poll() is not None or accepts(port), timeout)
        assert process.poll() is None, f"{arguments[0]} did not start"
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def in_process(upstream, *flags, port=None, **popen):
    port = port or free_port()
    with started(command("serve", "--upstream", upstream, "--port", port, *flags), port, **popen) as process:
        proxy = Proxy(f"http://127.0.0.1:{port}", process=process)
        with proxy.http:
            yield proxy
