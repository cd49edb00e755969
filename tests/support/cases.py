"""The case files, and how a reading is compared with a case.

The cases are model-written; none was captured from a model. Each runs in four chunkings, and through every API in whole
and live mode. A case has these keys:

id, why, source: its name, one sentence, and the public report that it is shaped after
tools: each tool's parameters, by name
raw or deltas: the reply's text, or the deltas of an engine that parsed it
finish: the engine's finish reason; `stop` if absent
request, history: more fields of the request, and earlier messages
reasoning_open, generation_prompt: the prompt ends in a think block; or exactly how it ends
expect: `content`, `reasoning`, `calls` and `finish_reason`
asked_again: whether a second attempt is made; every case has this key
or_asked_again: sending no call and asking again is as right as `expect`
any_usage: the engine may be stopped early, so token counts are not compared
"""

import json
import random
import re
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "cases"
TOKEN = re.compile(r"<[^<>\s]+>|\[[A-Z_/]+\]| ?\w+|\s|.", re.DOTALL)
CASES = [
    json.loads(line)
    for path in sorted(FOLDER.glob("*.jsonl"))
    for line in path.read_text("utf-8").split("\n")
    if line.strip()
]


@dataclass
class Reading:
    content: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)
    finish: str | None = None


def case_id(case):
    return case["id"]


def declare(tools):
    return [{"type": "function", "function": {"name": name, "parameters": schema}} for name, schema in tools.items()]


def prompt_end(case):
    return case.get(
        "generation_prompt", "<|im_start|>assistant\n" + ("<think>\n" if case.get("reasoning_open") else "")
    )


def chunkings(case):
    if "deltas" in case:
        return [case["deltas"]]
    raw = case["raw"]
    cuts = sorted(random.Random(case["id"]).sample(range(len(raw)), len(raw) // 6))
    return [
        [raw],
        TOKEN.findall(raw),
        list(raw),
        [raw[a:b] for a, b in zip([0, *cuts], [*cuts, len(raw)], strict=True)],
    ]


def typed(text):
    """Parse JSON so that true differs from 1, and no number loses digits."""

    def number(digits):
        return "number", Decimal(digits)

    return json.loads(text, parse_int=number, parse_float=number)


def same_text(got, expected, raw):
    """Whitespace may differ only where markup was taken out."""
    if expected == raw or not expected:
        return got == expected
    intact = (line.strip() for line in expected.split("\n") if line.strip() in raw)
    return "".join(got.split()) == "".join(expected.split()) and all(line in got for line in intact)


def expected_calls(case):
    return [(call["name"], typed(json.dumps(call["arguments"]))) for call in case["expect"]["calls"]]


def check(reading, case, asked_again):
    assert asked_again == case["asked_again"]
    if case.get("or_asked_again") and asked_again and not reading.calls:
        return
    expect = case["expect"]
    assert [(name, typed(arguments)) for name, arguments in reading.calls] == expected_calls(case), reading
    for key in ("content", "reasoning"):
        assert key not in expect or same_text(getattr(reading, key), expect[key], case.get("raw", "")), reading
    assert reading.finish in (None, expect["finish_reason"])
