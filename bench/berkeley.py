"""`toolmend compare` on questions of the Berkeley Function Calling Leaderboard, with Granite 4.0 350M on llama.cpp.

python -m bench.berkeley [--count 40] [--temperatures 0 1]        llama-server must be on the PATH

The questions and their answers are the leaderboard's (Patil and others, Apache 2.0), from PyPI's bfcl-eval, and are
fetched when this runs. The requests, the reports and the recordings of what changed are left in .cache/berkeley.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import zipfile
from collections import Counter

import jsonschema_rs

from tests.support.llamacpp import MODELS, granite, llama_server
from tests.support.proxy import command

PACKAGE = "bfcl-eval==2026.3.23"
FOLDER = MODELS.parent / "berkeley"
GROUPS = {"single": "simple_python", "parallel": "parallel", "live": "live_simple", "irrelevant": "irrelevance"}
TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
IGNORED = r"[ ,./\-_*^]"
"""In strings, the leaderboard passes over these characters, and over letter case."""
COLUMNS = ("right", "valid", "in_content", "false_calls", "errors", "prompt_tokens", "completion_tokens", "seconds")


def lines_of(name: str) -> list[dict]:
    if not list(FOLDER.glob("*.whl")):
        subprocess.run([sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", FOLDER, PACKAGE], check=True)
    with zipfile.ZipFile(next(FOLDER.glob("*.whl"))) as wheel:
        return list(map(json.loads, wheel.read(f"bfcl_eval/data/{name}.json").splitlines()))


def requests(group: str, count: int, tool_choice: str) -> list[dict]:
    """Evenly spread over the group, each with its expected calls."""
    questions = lines_of(f"BFCL_v4_{GROUPS[group]}")
    answers = [] if group == "irrelevant" else lines_of(f"possible_answer/BFCL_v4_{GROUPS[group]}")
    truth = {answer["id"]: answer["ground_truth"] for answer in answers}
    return [
        body_of(question, tool_choice) | {"expected": list(map(expected_call, truth[question["id"]] if truth else []))}
        for question in questions[:: len(questions) // count][:count]
    ]


def with_json_types(functions: list[dict]) -> list[dict]:
    pattern = r'"type": "(dict|float|tuple|any)"'
    return json.loads(re.sub(pattern, lambda found: f'"type": "{TYPES[found[1]]}"', json.dumps(functions)))


def is_right(calls: list[tuple[str, object]], expected: list[dict]) -> bool:
    """Whether these are the expected calls, in any order."""

    def is_made(one: dict) -> bool:
        named = (arguments for name, arguments in calls if name.replace(".", "_") == one["name"])
        return any(jsonschema_rs.is_valid(one["schema"], arguments) for arguments in named)

    return len(calls) == len(expected) and all(map(is_made, expected))


def body_of(question: dict, tool_choice: str) -> dict:
    functions = with_json_types(question["function"])
    tools = [{"type": "function", "function": f | {"name": f["name"].replace(".", "_")}} for f in functions]
    named = {"type": "function", "function": {"name": tools[0]["function"]["name"]}}
    return {
        "id": question["id"],
        "messages": question["question"][0],
        "tools": tools,
        "tool_choice": named if tool_choice == "named" else tool_choice,
        "max_tokens": 400,
        "parallel_tool_calls": True,
    }


def expected_call(call: dict) -> dict:
    ((name, arguments),) = call.items()
    return {"name": name.replace(".", "_"), "schema": schema_of(arguments)}


def schema_of(accepted: object) -> dict:
    """In an object, each key has a list of accepted values. An empty string among them makes the key optional."""
    if isinstance(accepted, dict):
        choices = {key: values if isinstance(values, list) else [values] for key, values in accepted.items()}
        return {
            "type": "object",
            "properties": {key: {"anyOf": [False, *map(schema_of, values)]} for key, values in choices.items()},
            "required": [key for key, values in choices.items() if values and "" not in values],
            "additionalProperties": False,
        }
    if isinstance(accepted, list):
        items = {"prefixItems": list(map(schema_of, accepted))} if accepted else {}
        return {"type": "array", "minItems": len(accepted), "maxItems": len(accepted)} | items
    if isinstance(accepted, str):
        letters = [f"\\x{{{ord(letter):x}}}" for letter in re.sub(IGNORED, "", accepted)]
        return {"type": "string", "pattern": f"{IGNORED}*".join(["(?i)^", *letters, "$"])}
    return {"const": accepted}


def compare(url: str, group: str, temperature: float) -> dict:
    kept = FOLDER / f"{group}-{temperature:g}"
    shutil.rmtree(kept, ignore_errors=True)
    flags = ("--upstream", url, "--temperature", temperature, "--keep", kept, "--json")
    report = subprocess.run(command("compare", FOLDER / f"{group}.jsonl", *flags), stdout=subprocess.PIPE).stdout
    (kept / "report.json").write_bytes(report)
    return json.loads(report)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=40, help="questions of each group")
    parser.add_argument("--groups", nargs="+", default=list(GROUPS), choices=GROUPS)
    parser.add_argument("--temperatures", nargs="+", type=float, default=[0, 1])
    parser.add_argument("--tool-choice", default="auto", choices=["auto", "required", "named"])
    options = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    for group in options.groups:
        lines = map(json.dumps, requests(group, options.count, options.tool_choice))
        (FOLDER / f"{group}.jsonl").write_text("\n".join(lines), "utf-8")
    print("Each pair is: directly, through toolmend.")
    with llama_server(shutil.which("llama-server"), granite(), "--threads", 1) as url:
        for temperature in options.temperatures:
            for group in options.groups:
                report = compare(url, group, temperature)
                pairs = [f"{key} {report['direct'][key]:.0f}, {report['toolmend'][key]:.0f}" for key in COLUMNS]
                changes = Counter(request["change"] for request in report["requests"])
                print(f"{group} at {temperature:g}: {'; '.join(pairs)}; {dict(changes)}", flush=True)


if __name__ == "__main__":
    main()
