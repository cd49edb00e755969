"""What the client gets when a real model makes the second attempts. llama-server must be on the PATH.

python -m bench.second_attempts slips [--count 16]        a right answer with one fault is the first reply
python -m bench.second_attempts own [--count 30]          the model's own faults, sampled at a high temperature
python -m bench.second_attempts forced [--count 30]       one forced call, beside llama.cpp alone
python -m bench.second_attempts irrelevant [--count 40]   questions that no tool fits
python -m bench.second_attempts honest                    first replies that must not lead to a call
python -m bench.second_attempts meaning [--count 60]      real calls that break their schema are the first reply
python -m bench.second_attempts strict [--count 30]       a strict tool at a high temperature, beside llama.cpp alone
python -m bench.second_attempts thoughts --model smollm3 --limit 72     a thinking model, beside llama.cpp alone
python -m bench.second_attempts repeating --model smollm3 --limit 2000     thoughts that must repeat

With --other DIR, the toolmend in that checkout gets the same first replies. The questions are those of bench.berkeley.
"""

import argparse
import json
import random
import shutil
import subprocess
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from itertools import cycle, islice, product

import httpx
import jsonschema_rs

import toolmend
from bench import berkeley
from bench.recorded_runs import leaderboard_replies
from bench.replies import RUNS, said
from tests.support.cases import CASES, declare
from tests.support.engine import sse
from tests.support.llamacpp import granite, llama_server, smollm, smollm3
from tests.support.proxy import hermes, in_process
from tests.support.relay import Relay

MODELS = {"granite": granite, "smollm2-1.7b": lambda: smollm("1.7B"), "smollm3": smollm3}
OPENER = "<tool_call>"
SAMPLES = 8
FAULTS_PER_QUESTION = 4
SLOTS = ("-np", SAMPLES, "--kv-unified", "--threads", 1)
REPEATING = [
    ("How often does apple stand in this list? Go through it one by one.\n{}", ["apple", "apple", "pear"]),
    ("Count the lines with ERROR. Check each line.\n{}", ["INFO worker is ready\n"] * 3 + ["ERROR disk is full\n"]),
    ("What is the sum? Add one number at a time.\n{}", ["1", "1", "2"]),
    ("Translate each codon to its amino acid.\n{}", ["GCT", "GCT", "AAA"]),
    ("You start at 0 on a line. Follow each step, and say where you end.\n{}", ["left", "right"]),
]
RESULTS = ("right", "wrong", "invalid", "lost", "502")


def written(name, arguments):
    return hermes(json.dumps(arguments, ensure_ascii=False), name)


def last_key(arguments, kind):
    return next((key for key in reversed(arguments) if type(arguments[key]) is kind), None)


def lost_quote(name, arguments):
    key = last_key(arguments, str)
    return key and written(name, arguments | {key: "@"}).replace('"@"', json.dumps(arguments[key])[:-1])


def lost_comma(name, arguments):
    key = json.dumps(list(arguments)[-1])
    return written(name, arguments).replace(f", {key}:", f" {key}:")


SLIPS = {
    "lost quote": lost_quote,
    "lost comma": lost_comma,
    "misspelt name": lambda name, arguments: written(f"do_{name}", arguments),
}
STALLS = {"announced": "I will do that now.", "lone opener": "<tool_call>", "empty": ""}


def questions(group):
    """Each short question's request, and its right calls with their required arguments alone."""
    name = f"BFCL_v4_{berkeley.GROUPS[group]}"
    for question, answer in zip(berkeley.lines_of(name), berkeley.lines_of(f"possible_answer/{name}"), strict=True):
        body = berkeley.body_of(question, "auto") | {"temperature": 0, "max_tokens": 300}
        required = body["tools"][0]["function"]["parameters"].get("required", [])
        right = [
            (tool.replace(".", "_"), {key: values[0] for key, values in accepted.items() if key in required and values})
            for call in answer["ground_truth"]
            for tool, accepted in call.items()
        ]
        if len(json.dumps(body["tools"])) < 900 and len(right) <= 3:
            yield body | {"expected": list(map(berkeley.expected_call, answer["ground_truth"]))}, right


def plain_questions(group, seed):
    """Those whose calls have two or more arguments, all of them scalars, in a seeded order."""
    plain = [
        (body, right)
        for body, right in questions(group)
        if all(len(arguments) > 1 and {*map(type, arguments.values())} <= {str, int, float} for _, arguments in right)
    ]
    return random.Random(seed).sample(plain, len(plain))


def arguments_of(call):
    """llama.cpp alone sends the arguments of a call that was cut off as they are."""
    try:
        return json.loads(call["function"]["arguments"])
    except ValueError:
        return None


def turn(url, body):
    """What became of the turn, and its output tokens. A call is `invalid` if it breaks its tool's schema."""
    request = {key: value for key, value in body.items() if key not in ("id", "expected")}
    response = httpx.post(f"{url}/v1/chat/completions", json=request, timeout=900, trust_env=False)
    answer = response.json()
    made = answer["choices"][0]["message"].get("tool_calls") or [] if "choices" in answer else []
    calls = [(call["function"]["name"], arguments_of(call)) for call in made]
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in body["tools"]}
    expected = body["expected"]
    is_valid = all(name in schemas and jsonschema_rs.is_valid(schemas[name], value) for name, value in calls)
    if response.status_code == 502:
        result = "502"
    elif len(calls) < len(expected):
        result = "lost"
    elif berkeley.is_right(calls, expected):
        result = "right"
    else:
        result = "wrong" if is_valid else "invalid"
    return result, (answer.get("usage") or {}).get("completion_tokens", 0), calls


class Bench:
    def __init__(self, relay, proxies):
        self.relay, self.proxies = relay, proxies
        self.counts = defaultdict(Counter)

    def run(self, kind, body, first_reply):
        for name, proxy in self.proxies.items():
            self.relay.script(*([] if first_reply is None else [first_reply]))
            self.count(f"{kind}, {name}", turn(proxy.url, body), first_reply, len(self.relay.generations))

    def count(self, row, outcome, first_reply, generations):
        result, tokens, calls = outcome
        self.counts[row].update({result: 1, "generations": generations, "tokens": tokens})
        print(f"  {row}: {result} in {generations}: {first_reply!r} gave {json.dumps(calls)}", flush=True)

    def report(self):
        for row, counts in self.counts.items():
            print(f"{row}: " + ", ".join(f"{counts[key]} {key}" for key in (*RESULTS, "generations", "tokens")))


def slips(bench, options):
    """Each slip falls on the last call, and half of its questions need several calls.

    A question is left out if its required arguments alone are no right answer, since no slip would be to blame.
    """
    for kind, spoil in SLIPS.items():
        for group in ("single", "parallel"):
            spoilt = (
                (body, [*(written(*call) for call in right[:-1]), text])
                for body, right in plain_questions(group, f"{kind}{options.seed}")
                if berkeley.is_right(right, body["expected"]) and (text := spoil(*right[-1]))
            )
            for (body, texts), _ in zip(spoilt, range(options.count // 2), strict=False):
                bench.run(kind, body, "\n".join(texts))
    for (body, _), (kind, text) in product(plain_questions("single", options.seed)[: options.count], STALLS.items()):
        bench.run(kind, body, text)


def own(bench, options):
    """Each sample that toolmend wants to ask again for is then the first reply for every toolmend."""
    found = 0
    for seed, (body, _) in enumerate(plain_questions("single", options.seed)):
        hot = {"temperature": options.temperature, "seed": seed * SAMPLES, "top_k": 20, "top_p": 1, "min_p": 0}
        faulty = [text for text in samples(bench, body, hot) if needs_mending(bench, body, text)][:FAULTS_PER_QUESTION]
        for text in faulty:
            bench.run("own faults", body | {"temperature": 0.7, "seed": seed, "max_tokens": 120}, text)
        found += len(faulty)
        if found >= options.count:
            return


def first_request(bench, body):
    """The prompt that toolmend sends for a question, and the special tokens that it has llama.cpp keep."""
    bench.relay.script("No.")
    turn(bench.proxies["this"].url, body)
    return {key: bench.relay.last.body[key] for key in ("prompt", "preserved_tokens")}


def complete(bench, request, **fields):
    return bench.relay.http.post("/completion", json=request | fields).json()


def samples(bench, body, sampling):
    """Whole replies to toolmend's own prompt, all written at once. Only their opener is given, so that they call."""
    request = first_request(bench, body)
    replies = complete(bench, request, **sampling, prompt=request["prompt"] + OPENER, n_predict=60, n_cmpl=SAMPLES)
    return dict.fromkeys(OPENER + reply["content"] for reply in replies if reply["stop_type"] == "eos")


def needs_mending(bench, body, text):
    bench.relay.script(text, *["No."] * 4)
    turn(bench.proxies["this"].url, body)
    return len(bench.relay.generations) > 1


def irrelevant(bench, options):
    """No tool fits these questions, so every call is `wrong`. Each toolmend gets the same first replies."""
    bodies = berkeley.requests("irrelevant", options.count, "auto")
    prompts = [first_request(bench, body) for body in bodies]
    for temperature in (0, 1):
        sampling = {"temperature": temperature, "seed": 1}
        with ThreadPoolExecutor(SAMPLES) as pool:
            texts = list(pool.map(partial(complete, bench, **sampling, n_predict=400), prompts))
        for body, reply in zip(bodies, texts, strict=True):
            bench.run(f"irrelevant at {temperature}", body | sampling, reply["content"])


def forced(bench, options):
    """The last argument is a string, which a constraint that ends too early lets run on."""
    fitting = (
        body for body, ((_, arguments),) in plain_questions("single", options.seed) if ends_in_a_string(arguments)
    )
    for body, _ in zip(fitting, range(options.count), strict=False):
        body |= {"tool_choice": "required", "parallel_tool_calls": False}
        bench.count("forced, llama.cpp alone", turn(options.engine, body), None, 1)
        bench.run("forced", body, None)


def honest(bench, options):
    """Each reply was written to look like a stall or a call, so every call is `wrong`."""
    for case in CASES:
        group = case["id"].partition("/")[0]
        if group in ("honest", "traps") and not case["expect"]["calls"]:
            messages = [{"role": "user", "content": case["question"]}]
            body = {"model": "m", "messages": messages, "tools": declare(case["tools"]), "expected": []}
            bench.run(group, body | {"temperature": 0, "max_tokens": 120}, case["raw"])


def meaning(bench, options):
    """The calls are those of bench.replies. `right` means here that the client got the values which the model wrote."""
    broken = {}
    for repository, run, _ in RUNS.values():
        for reply in leaderboard_replies(repository, run):
            if not reply.messages or len(json.dumps([reply.tools, reply.messages])) > 2500:
                continue
            message = toolmend.parse(said(reply), declare(reply.tools), reasoning_open=False)
            if len(message.calls) == 1 and {fault.kind for fault in message.faults} == {"schema"}:
                broken.setdefault(json.dumps(reply.messages), (reply, message.calls[0]))
    for reply, call in random.Random(options.seed).sample(list(broken.values()), options.count):
        body = {"model": "m", "messages": reply.messages, "tools": declare(reply.tools)}
        first = written(call.name, call.arguments)
        for name, proxy in bench.proxies.items():
            bench.relay.script(first)
            _, tokens, calls = turn(proxy.url, body | {"temperature": 0, "max_tokens": 300, "expected": []})
            result = "right" if calls == [(call.name, call.arguments)] else "wrong" if calls else "lost"
            bench.count(f"meaning, {name}", (result, tokens, calls), first, len(bench.relay.generations))


def strict(bench, options):
    for seed, (body, _) in enumerate(plain_questions("single", options.seed)[: options.count]):
        function = body["tools"][0]["function"]
        function |= {"strict": True, "parameters": function["parameters"] | {"additionalProperties": False}}
        body |= {"temperature": options.temperature, "seed": seed, "top_k": 20, "top_p": 1, "min_p": 0}
        body |= {"max_tokens": 160}
        bench.count("strict, llama.cpp alone", turn(options.engine, body), None, 1)
        bench.run("strict", body, None)


def thoughts(bench, options):
    """Each question gets a tight limit, a generous one, and a first reply that is only the model's thought.

    SmolLM3's template takes tools only as an option, and llama.cpp then leaves calls in the content. So the engine
    alone gets toolmend's own prompt, and its reply is read as toolmend reads it. Only the ending differs.
    """
    for (body, _), limit in product(plain_questions("single", options.seed)[: options.count], (options.limit, 600)):
        body = body | {"max_tokens": limit}
        reply = complete(bench, first_request(bench, body), temperature=0, n_predict=limit)
        finish = "length" if reply["stop_type"] == "limit" else "stop"
        message = toolmend.parse(reply["content"], body["tools"], finish=finish)
        calls = [(call.name, call.arguments) for call in message.calls]
        result = "right" if berkeley.is_right(calls, body["expected"]) else "wrong" if calls else "lost"
        bench.count(f"limit {limit}, llama.cpp alone", (result, reply["tokens_predicted"], calls), reply["content"], 1)
        bench.run(f"limit {limit}", body, None)
        if limit != options.limit and "</think>" in reply["content"]:
            bench.run("only a thought", body, reply["content"].partition("</think>")[0])


def again(reply, handler):
    """Streams a reply of llama.cpp once more, slowly enough that it can be cut."""
    handler.start()
    with suppress(ConnectionError):
        for at in range(0, len(reply["content"]), 16):
            handler.send(sse({"content": reply["content"][at : at + 16], "stop": False}))
            time.sleep(0.002)
        handler.send(sse({"stop": True, "stop_type": reply["stop_type"]}))
        handler.send(b"")


def repeating(bench, options):
    """Each thought has to go through something that repeats. `right` means that the answer is llama.cpp's own."""
    bench.proxies["this"].http.timeout = bench.relay.http.timeout = None
    draw = random.Random(options.seed)
    chosen = islice(cycle(REPEATING), options.count)
    texts = [question.format(" ".join(draw.choices(items, k=options.length))) for question, items in chosen]
    bodies = [{"messages": [{"role": "user", "content": text}], "tools": [], "expected": []} for text in texts]
    prompts = [first_request(bench, body) for body in bodies]
    with ThreadPoolExecutor(len(prompts)) as pool:
        replies = list(pool.map(partial(complete, bench, temperature=0, n_predict=options.limit), prompts))
    for body, alone in zip(bodies, replies, strict=True):
        own = toolmend.parse(alone["content"], [], finish="length" if alone["stop_type"] == "limit" else "stop")
        bench.relay.script(partial(again, alone))  # so only a cut makes the model write anything more
        answer = bench.proxies["this"].chat(messages=body["messages"], tools=None, temperature=0).json()
        result = "right" if answer["choices"][0]["message"]["content"] == own.content else "wrong"
        row = "finished thoughts" if own.content else "thoughts that reached the limit"
        bench.count(row, (result, alone["tokens_predicted"], []), own.reasoning[-200:], len(bench.relay.generations))


def ends_in_a_string(arguments):
    return isinstance(list(arguments.values())[-1], str)


MEASURES = {
    measure.__name__: measure
    for measure in (slips, own, forced, irrelevant, honest, meaning, strict, thoughts, repeating)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=MEASURES)
    parser.add_argument("--count", type=int, default=16, help="turns of each kind")
    parser.add_argument("--model", choices=MODELS, default="granite")
    parser.add_argument("--engine", help="the URL of a llama-server that runs already")
    parser.add_argument("--other", help="a checkout of another version of toolmend")
    parser.add_argument("--temperature", type=float, default=3, help="for the model's own faults")
    parser.add_argument("--limit", type=int, default=72, help="the token limit, for thoughts")
    parser.add_argument("--length", type=int, default=30, help="items in each list, for repeating")
    parser.add_argument("--seed", default="1")
    options = parser.parse_args()
    berkeley.FOLDER.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        if not options.engine:
            options.engine = stack.enter_context(
                llama_server(shutil.which("llama-server"), MODELS[options.model](), *SLOTS)
            )
        relay = stack.enter_context(Relay(options.engine))
        folders = {"this": None} | ({"other": options.other} if options.other else {})
        proxies = {
            name: stack.enter_context(in_process(relay.url, cwd=folder, stderr=subprocess.DEVNULL))
            for name, folder in folders.items()
        }
        bench = Bench(relay, proxies)
        MEASURES[options.what](bench, options)
    bench.report()


if __name__ == "__main__":
    main()
