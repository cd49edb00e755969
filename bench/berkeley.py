"""Berkeley Function Calling Leaderboard questions for Granite 4.0 350M on llama.cpp, alone and through toolmend.

python -m bench.berkeley [--count 20] [--ways alone toolmend]        llama-server must be on the PATH

The questions and their answers are the leaderboard's (Patil and others, Apache 2.0), from PyPI's bfcl-eval, and are
fetched when this runs. A reply is right if its calls are the expected ones, in any order, each with an accepted value
for every argument. Strings are compared without case, spaces and punctuation, as the leaderboard does.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import zipfile

from tests.support.llamacpp import MODELS, granite, llama_server
from tests.support.proxy import Proxy, in_process

PACKAGE = "bfcl-eval==2026.3.23"
GROUPS = {"one call": "simple_python", "several calls": "parallel"}
CHOICES = ("auto", "required", "named")
TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


def questions(group: str, count: int) -> list[tuple[dict, list]]:
    """The first ones of a group: a chat body, and the accepted answers."""
    folder = MODELS.parent / "bfcl"
    if not list(folder.glob("*.whl")):
        subprocess.run([sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder, PACKAGE], check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        asked, answers = (
            map(json.loads, wheel.read(f"bfcl_eval/data/{place}BFCL_v4_{group}.json").splitlines()[:count])
            for place in ("", "possible_answer/")
        )
    return [(body_of(one), answer["ground_truth"]) for one, answer in zip(asked, answers, strict=True)]


def body_of(question: dict) -> dict:
    text = re.sub(
        r'"type": "(dict|float|tuple|any)"', lambda m: f'"type": "{TYPES[m[1]]}"', json.dumps(question["function"])
    )
    tools = [{"type": "function", "function": f | {"name": f["name"].replace(".", "_")}} for f in json.loads(text)]
    return {
        "messages": question["question"][0],
        "tools": tools,
        "temperature": 0,
        "max_tokens": 300,
        "parallel_tool_calls": True,
    }


def accepts(accepted: object, value: object) -> bool:
    if isinstance(accepted, dict) and isinstance(value, dict):
        return value.keys() <= accepted.keys() and all(
            any(accepts(one, value.get(key, "")) for one in options) for key, options in accepted.items()
        )
    if isinstance(accepted, list) and isinstance(value, list):
        return len(accepted) == len(value) and all(map(accepts, accepted, value))
    if isinstance(accepted, str) and isinstance(value, str):
        return re.sub(r"[ ,./\-_*^]", "", accepted).lower() == re.sub(r"[ ,./\-_*^]", "", value).lower()
    return accepted == value


def is_right(answer: dict, expected: list) -> bool:
    try:
        functions = [call["function"] for call in answer["choices"][0]["message"]["tool_calls"]]
        calls = [(function["name"], json.loads(function["arguments"])) for function in functions]
    except (LookupError, TypeError, ValueError):
        return False
    for name, arguments in (pair for call in expected for pair in call.items()):
        match = next(
            (call for call in calls if call[0] == name.replace(".", "_") and accepts(arguments, call[1])), None
        )
        if match is None:
            return False
        calls.remove(match)
    return not calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--ways", nargs="+", default=["alone", "toolmend"], choices=["alone", "toolmend"])
    options = parser.parse_args()
    server = llama_server(shutil.which("llama-server"), granite(), "--threads", 1)
    with server as url, in_process(url, stderr=subprocess.DEVNULL) as proxy:
        ways = {way: {"alone": Proxy(url), "toolmend": proxy}[way] for way in options.ways}
        for label, group in GROUPS.items():
            right = {(way, choice): [] for choice in CHOICES for way in ways}
            for number, (body, expected) in enumerate(questions(group, options.count)):
                named = {"type": "function", "function": {"name": body["tools"][0]["function"]["name"]}}
                for way, choice in right:
                    asked = body | {"tool_choice": named if choice == "named" else choice}
                    if is_right(ways[way].post("/v1/chat/completions", asked).json(), expected):
                        right[way, choice].append(number)
            for (way, choice), numbers in right.items():
                print(f"{label}, {choice}, {way}: {len(numbers)} of {options.count} right {numbers}", flush=True)


if __name__ == "__main__":
    main()
