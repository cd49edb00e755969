"""What toolmend, and vLLM's own parser, make of replies that real models wrote. It measures the first reading only.

python -m bench.replies [--vllm PYTHON] [--more]

It clones the repositories that bench.recorded_runs names into .cache/replies. PYTHON is one that has vLLM installed.
"""

import argparse
import json
import re
import subprocess
import time
from collections import Counter
from pathlib import Path

import toolmend
from bench.berkeley import is_right
from bench.recorded_runs import GANGAL, JI, REPOSITORIES, WU, Reply, improvised_replies, leaderboard_replies
from bench.rehearsing import rehearsed
from tests.support.cases import declare

# Each with its repository, its folder there, and vLLM's parser for the form that the model was asked for.
RUNS = {
    "Llama 3.1 8B, own JSON": (WU, "meta-llama_Llama-3.1-8B-Instruct-FC", "llama3_json"),
    "Qwen3 8B, own tags": (WU, "Qwen_Qwen3-8B-FC", "hermes"),
    "xLAM-2 8B, own JSON": (WU, "Salesforce_Llama-xLAM-2-8b-fc-r", "xlam"),
    "Llama 3.1 8B, as Python": (WU, "meta-llama_Llama-3.1-8B-Instruct", "pythonic"),
    "Qwen3 4B, as Python": (GANGAL, "Qwen_Qwen3-4B-Instruct-2507", "pythonic"),
    "Kimi K2, as Python": (JI, "togetherai_moonshotai_Kimi-K2-Instruct", "pythonic"),
}
MORE_RUNS = {
    "Qwen3 8B, as Python": (WU, "Qwen_Qwen3-8B", "pythonic"),
    "Ministral 8B": (WU, "mistralai_Ministral-8B-Instruct-2410", "pythonic"),
    "ToolACE 2 8B": (WU, "Team-ACE_ToolACE-2-8B", "pythonic"),
    "CoALM 8B": (WU, "uiuc-convai_CoALM-8B", "pythonic"),
    "watt-tool 8B": (WU, "watt-ai_watt-tool-8B", "pythonic"),
    "BitAgent 8B": (WU, "BitAgent_BitAgent-8B", "pythonic"),
    "Qwen3 235B Instruct": (JI, "togetherai_Qwen_Qwen3-235B-A22B-Instruct-2507-FP8", "pythonic"),
}
COLUMNS = ("right", "false calls", "left in content", "asked again")
CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]+`", re.DOTALL)


def said(reply: Reply) -> str:
    """Reasoning is for a reasoning parser to take off, and neither side is measured on that."""
    return reply.raw.rpartition("</think>")[2].lstrip()


Readings = list[tuple[list, str, bool]]
"""For each reply: its calls, its content, and whether it would be asked for again."""


def by_toolmend(replies: list[Reply]) -> tuple[Readings, float]:
    """Returns the readings, and the CPU seconds that they took. Most replies come with tools of their own."""
    work = [(said(reply), declare(reply.tools)) for reply in replies]
    start = time.process_time()
    messages = [toolmend.parse(text, tools, reasoning_open=False) for text, tools in work]
    seconds = time.process_time() - start
    readings = []
    for message, (text, tools) in zip(messages, work, strict=True):
        asks_again = bool(message.faults) and rehearsed(text, [tool["function"] for tool in tools]).asks_again
        readings.append(([(call.name, call.arguments_json) for call in message.calls], message.content, asks_again))
    return readings, seconds


def seconds_with_known_tools(replies: list[Reply]) -> float:
    """Returns the CPU seconds for replies whose tools have been seen before, as in the rollouts of one task."""
    seconds = 0.0
    for reply in replies:
        text, tools = said(reply), declare(reply.tools)
        toolmend.parse(text, tools, reasoning_open=False)
        start = time.process_time()
        toolmend.parse(text, tools, reasoning_open=False)
        seconds += time.process_time() - start
    return seconds


def by_vllm(python: str, parser: str, replies: list[Reply]) -> tuple[Readings, float]:
    command = [python, "-P", Path(__file__).with_name("vllm_parser.py"), parser]
    texts = json.dumps(list(map(said, replies)))
    done = json.loads(subprocess.run(command, input=texts, capture_output=True, text=True, check=True).stdout)
    return [(calls, content, False) for calls, content in done["found"]], done["seconds"]


def holds_a_call(content: str, tools: dict[str, dict]) -> bool:
    """Whether a tool's name stands with one of its parameters, as in Python or JSON. Code after prose is quoted."""
    text = content if content.startswith("`") else CODE.sub(" ", content)
    for name, schema in tools.items():
        keys = "|".join(map(re.escape, schema.get("properties") or ()))
        if keys and name in text:
            as_python = re.search(rf"(?<![\w.]){re.escape(name)}\(\s*(?:{keys})\s*=", text)
            as_json = re.search(rf""":\s*["']{re.escape(name)}["']""", text) and re.search(rf'"(?:{keys})"\s*:', text)
            if as_python or as_json:
                return True
    return False


def counted(replies: list[Reply], readings: Readings, show: bool = False) -> str:
    counts = Counter()
    for reply, (calls, content, asked_again) in zip(replies, readings, strict=True):
        is_left = not asked_again and holds_a_call(content, reply.tools)
        if show and is_left:
            print(f"    {content[-400:]!r}")
        made = [(name, json.loads(arguments)) for name, arguments in calls]
        counts["right"] += bool(reply.expected) and is_right(made, reply.expected)
        counts["false calls"] += reply.expected == [] and bool(calls)
        counts["left in content"] += is_left
        counts["asked again"] += asked_again
    return ", ".join(f"{counts[column]} {column}" for column in COLUMNS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--vllm", metavar="PYTHON", help="also run vLLM's parsers, with this Python")
    parser.add_argument("--more", action="store_true", help="other models' runs from the same repositories")
    parser.add_argument("--show", action="store_true", help="print the calls that toolmend leaves in the content")
    options = parser.parse_args()
    for repository in REPOSITORIES:
        print(f"Replies from github.com/{repository.name} at {repository.commit} ({repository.licence})")
    runs = MORE_RUNS if options.more else RUNS
    sets = [(name, leaderboard_replies(repository, run), parser) for name, (repository, run, parser) in runs.items()]
    for name, found, vllm_parser in (
        sets if options.more else [*sets, ("Improvised JSON", improvised_replies(), "hermes")]
    ):
        replies = list(found)
        need, need_none = (
            sum(bool(r.expected) is wanted for r in replies if r.expected is not None) for wanted in (True, False)
        )
        print(f"{name}: {len(replies)} replies, of which {need} need a call and {need_none} need none")
        readings, seconds = by_toolmend(replies)
        rates = f"{len(replies) / seconds:.0f} a second, {len(replies) / seconds_with_known_tools(replies):.0f}"
        print(f"  toolmend: {counted(replies, readings, options.show)}; {rates} with known tools", flush=True)
        if options.vllm:
            readings, seconds = by_vllm(options.vllm, vllm_parser, replies)
            rate = f"{len(replies) / seconds:.0f} a second"
            print(f"  vLLM's {vllm_parser}: {counted(replies, readings)}; {rate}", flush=True)


if __name__ == "__main__":
    main()
