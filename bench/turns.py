"""The CPU that one turn of a coding agent costs toolmend on each API, beside the hand-written relay (Linux).

python -m bench.turns [--engine vllm] [--api chat] [--history "200 KB"]

A history has calls and their results, with source code from Python's own library. The scripted engine takes the routes
that the real one gets, and returns as many token ids or as long a prompt. Each reply is a call of 24 tokens,
at 100 a second.
"""

import argparse
import http.client
import json
import os
import re
import subprocess
import sys
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import cache
from itertools import product
from pathlib import Path
from statistics import median

import orjson

from tests.support.engine import DONE, as_hermes, chunk
from tests.support.engines import LlamaCpp6800, Vllm, text_of, tokens
from tests.support.proxy import free_port, hermes, in_process, started

# name: (rounds of a call and its result, characters of a result, whether the client has dropped their reasoning)
HISTORIES = {"200 KB": (50, 3400, False), "2 MB": (300, 6000, False), "200 calls": (200, 600, True)}
THOUGHT = "The test fails in the parser, so I should read that part of the file first. " * 6
SCHEMA = {
    "type": "object",
    "properties": {"path": {"type": "string", "description": "An absolute path. " * 5}, "limit": {"type": "integer"}},
    "required": ["path"],
}
FUNCTIONS = [
    {"name": name, "description": f"Use this to {name} a file, and mind the rules. " * 12, "parameters": SCHEMA}
    for name in ("read", "write", "edit", "find", "grep", "list", "run", "fetch", "plan", "ask", "move", "test")
]
SYSTEM = "You are a coding agent. Work carefully, and keep your changes small. " * 80
ARGUMENTS = {"path": "/work/src/parser.py", "limit": 200}
CALL = hermes(json.dumps(ARGUMENTS), "read")
RUNS = 15
_SMALL = 6000
_TAIL = 48


@cache
def source() -> str:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return "".join(path.read_text("utf-8") for path in files[:100])


@cache
def many_ids(count: int) -> bytes:
    return orjson.dumps([(at * at) % (900, 30_000, 150_000)[at % 3] for at in range(count)])[:-1]


class Agentic:
    """What both engines share. Their template shows past reasoning."""

    reply = CALL
    pause = 0.01

    def render(self, body, tools):
        shown = (
            one | {"content": f"<think>{thought}</think>{one['content']}"}
            if (thought := one.get("reasoning") or one.get("reasoning_content"))
            else one
            for one in body["messages"]
        )
        return super().render(body | {"messages": list(shown)}, tools)

    def route(self, handler, path, body):
        self.requests.clear()
        is_a_turn = len(handler.seen.raw) > _SMALL and path != "/detokenize"
        if path == "/v1/models":
            return {"data": [{"id": "m", "root": "m", "owned_by": self.owner, "max_model_len": 2_000_000}]}
        if is_a_turn and path in ("/tokenize", "/apply-template"):
            return self.rendered_prompt(handler, body)
        if is_a_turn:
            return self.write_reply(handler, path)
        return super().route(handler, path, body)

    def rendered_prompt(self, handler, body):
        prompt = self.render(body, body.get("tools"))
        self.thoughts = prompt.count(THOUGHT.strip())
        if handler.path == "/apply-template":
            data = orjson.dumps({"prompt": prompt})
        else:
            ids = many_ids(len(prompt) // 3500 * 1000) + b"," + orjson.dumps(tokens(prompt[-_TAIL:]))[1:]
            data = b'{"count":%d,"max_model_len":2000000,"tokens":%b}' % (ids.count(b",") + 1, ids)
        handler.send_response(200)
        handler.send_header("content-type", "application/json")
        handler.send_header("content-length", len(data))
        handler.end_headers()
        handler.wfile.write(data)

    def write_reply(self, handler, path):
        size = -(-len(self.reply) // 24)
        handler.start()
        for written, at in enumerate(range(0, len(self.reply), size), 1):
            handler.send(sse(event(path, self.reply[at : at + size], written)))
            time.sleep(self.pause)
        handler.send(sse(event(path, "", written, is_last=True)) + DONE * (path != "/completion"))
        handler.send(b"")


def sse(event: dict) -> bytes:
    return b"data: %b\n\n" % orjson.dumps(event)


def event(path: str, text: str, written: int, *, is_last: bool = False) -> dict:
    finish = "stop" if is_last else None
    if path == "/completion":
        counts = {"tokens_predicted": written, "tokens_evaluated": 50_000}
        return {"content": text, "stop": is_last} | counts | ({"stop_type": "eos"} if is_last else {})
    if path == "/v1/completions":
        usage = {"prompt_tokens": 50_000, "total_tokens": 50_000 + written, "completion_tokens": written}
        return {"choices": [{"index": 0, "text": text, "finish_reason": finish, "stop_reason": None}], "usage": usage}
    return chunk({"content": text}, finish)


class AgenticVllm(Agentic, Vllm):
    decode = staticmethod(text_of)


class AgenticLlamaCpp(Agentic, LlamaCpp6800):
    pass


ENGINES = {"vllm": AgenticVllm, "llamacpp": AgenticLlamaCpp}
Round = tuple[str, str]


def chat(rounds: list[Round], arguments: object = json.dumps(ARGUMENTS)) -> dict:
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": "Fix the parser."}]
    for call_id, result in rounds:
        call = {"id": call_id, "type": "function", "function": {"name": "read", "arguments": arguments}}
        messages += [{"role": "assistant", "content": "", "tool_calls": [call]}]
        messages += [{"role": "tool", "tool_call_id": call_id, "content": result}]
    return {"messages": messages, "tools": [{"type": "function", "function": one} for one in FUNCTIONS]}


def responses(rounds: list[Round]) -> dict:
    items = [{"role": "user", "content": "Fix the parser."}]
    for call_id, result in rounds:
        items += [{"type": "function_call", "call_id": call_id, "name": "read", "arguments": json.dumps(ARGUMENTS)}]
        items += [{"type": "function_call_output", "call_id": call_id, "output": result}]
    tools = [{"type": "function"} | one for one in FUNCTIONS]
    return {"instructions": SYSTEM, "input": items, "tools": tools, "store": False}


def messages(rounds: list[Round]) -> dict:
    turns = [{"role": "user", "content": "Fix the parser."}]
    for call_id, result in rounds:
        use = {"type": "tool_use", "id": call_id, "name": "read", "input": ARGUMENTS}
        turns += [{"role": "assistant", "content": [use]}]
        turns += [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": result}]}]
    tools = [{"name": one["name"], "description": one["description"], "input_schema": SCHEMA} for one in FUNCTIONS]
    return {"system": SYSTEM, "messages": turns, "tools": tools, "max_tokens": 32000}


APIS = {
    "chat": ("/v1/chat/completions", chat),
    "responses": ("/v1/responses", responses),
    "messages": ("/v1/messages", messages),
    "ollama": ("/api/chat", lambda rounds: chat(rounds, ARGUMENTS)),
}


def post(port: int, path: str, body: bytes) -> bytes:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("POST", path, body, {"content-type": "application/json"})
        return connection.getresponse().read()


def encoded(body: dict, *, stream: bool = True) -> bytes:
    return orjson.dumps(body | {"model": "m", "stream": stream})


def rounds_of(history: str, engine: Agentic, port: int) -> list[Round]:
    """For reasoning to be given back, toolmend must have sent each call itself."""
    count, size, has_reasoning = HISTORIES[history]
    ids = [f"call_{at:024x}" for at in range(count)]
    if has_reasoning:
        engine.reply, engine.pause = f"<think>{THOUGHT}</think>{CALL}", 0
        answers = (post(port, APIS["chat"][0], encoded(chat([]), stream=False)) for _ in range(count))
        ids = [json.loads(answer)["choices"][0]["message"]["tool_calls"][0]["id"] for answer in answers]
        del engine.reply, engine.pause
    return [(call_id, source()[at * size : (at + 1) * size]) for at, call_id in enumerate(ids)]


def cpu_seconds(pid: int) -> float:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def cost(pid: int, port: int, path: str, body: bytes, turns: int) -> float:
    before = cpu_seconds(pid)
    with ThreadPoolExecutor(turns) as pool:
        answers = []
        for _ in range(turns):
            answers.append(pool.submit(post, port, path, body))
            time.sleep(len(body) / 2e7)
    assert not [one.result()[-300:] for one in answers if re.search(rb'"error":[{"]', one.result())]
    return (cpu_seconds(pid) - before) / turns


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, choices in (("--engine", ENGINES), ("--api", APIS), ("--history", HISTORIES)):
        parser.add_argument(name, action="append", choices=choices)
    parser.add_argument("--other", help="a checkout of another version of toolmend, to run in this one's place")
    options = parser.parse_args()
    apis = options.api or list(APIS)
    print("| Engine and history | The relay's ms |", " | ".join(apis), "| Chat turns a second |")
    for name, history in product(options.engine or ENGINES, options.history or HISTORIES):
        with ExitStack() as stack:
            engine = stack.enter_context(ENGINES[name](write_calls=as_hermes))
            proxy = stack.enter_context(in_process(engine.url, cwd=options.other, stderr=subprocess.DEVNULL))
            port = free_port()
            command = [sys.executable, Path(__file__).with_name("baseline_relay.py"), "--upstream", engine.url]
            relay = stack.enter_context(started([*command, "--port", str(port)], port, env=os.environ))
            rounds = rounds_of(history, engine, proxy.port)
            ways = {"relay": (relay.pid, port, APIS["chat"][0], encoded(chat(rounds)))}
            ways |= {api: (proxy.process.pid, proxy.port, APIS[api][0], encoded(APIS[api][1](rounds))) for api in apis}
            turns = 3 if history == "2 MB" else 10
            runs = [{way: cost(*how, turns) for way, how in ways.items()} for _ in range(RUNS + 1)][1:]
            assert engine.thoughts == len(rounds) * HISTORIES[history][2], "the reasoning was not given back"
        ratios = [f"{median(run[api] / run['relay'] for run in runs):.2f}" for api in apis]
        relays, ours = (median(run[way] for run in runs) for way in ("relay", apis[0]))
        print(f"| {name}, {history} | {relays * 1000:.1f} | {' | '.join(ratios)} | {1 / ours:.0f} |", flush=True)


if __name__ == "__main__":
    main()
