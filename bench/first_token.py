"""The time that toolmend adds before the first token of an agent's turn, on vLLM's real server and tokenizer.

python -m bench.first_token        vllm-0.36-python must be on the PATH

A script stands in for the model, so the times hold no prefill.
"""

import shutil
import subprocess
import time
from statistics import median

import httpx

from bench.turns import chat, encoded, source
from tests.support.proxy import in_process
from tests.support.vllm import FAMILIES, Vllms

ROUNDS = {"20 KB": 1, "200 KB": 50}
RESULT_SIZE = 3400
LONG_CONTEXT = ("--hf-overrides", '{"max_position_embeddings": 131072}')


def milliseconds_to_first_token(http: httpx.Client, url: str, body: bytes) -> float:
    start = time.perf_counter()
    with http.stream("POST", f"{url}/v1/chat/completions", content=body) as response:
        arrivals = [time.perf_counter() for line in response.iter_lines() if "First" in line]
    return (arrivals[0] - start) * 1000


def main() -> None:
    family = FAMILIES["Qwen3"]
    with (
        Vllms(shutil.which("vllm-0.36-python")) as forks,
        forks.server(family.template, *family.model, *family.flags("both parsers"), *LONG_CONTEXT) as engine,
        in_process(engine.url, stderr=subprocess.DEVNULL) as proxy,
        httpx.Client(headers={"content-type": "application/json"}, timeout=120, trust_env=False) as http,
    ):
        engine.script(family.thought.format("First, I look at the parser.") + "Done.")
        print("| History | vLLM alone, ms | Through toolmend | Added |")
        for name, count in ROUNDS.items():
            rounds = [(f"call_{at}", source()[at * RESULT_SIZE :][:RESULT_SIZE]) for at in range(count)]
            body = encoded(chat(rounds))
            pairs = [[milliseconds_to_first_token(http, way.url, body) for way in (engine, proxy)] for _ in range(22)]
            alone, through = map(median, zip(*pairs[2:], strict=True))
            print(f"| {name} | {alone:.0f} | {through:.0f} | {through - alone:.0f} |", flush=True)


if __name__ == "__main__":
    main()
