"""Writes sound calls in nine dialects, makes one slip in each, and counts what the client gets."""

import ast
import json
import random
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from proxy.core.events import Json
from tests.support.cases import TOKEN
from tests.support.reading import read_case

VALUES = Path(__file__).with_name("slip_values.json")
OUTCOMES = ("right", "asked again", "error", "lost", "wrong")

Call = tuple[str, Json]
Slip = tuple[str, str]

TEXT = {"type": "string"}
ITEM = {"type": "object", "properties": {"text": TEXT, "done": {"type": "boolean"}}}
TOOLS = {
    name: {"type": "object", "properties": properties, "required": list(properties)[:required]}
    for name, required, properties in [
        ("write_file", 2, {"path": TEXT, "content": TEXT}),
        ("edit", 3, {"path": TEXT, "old": TEXT, "new": TEXT, "all": {"type": "boolean"}}),
        ("bash", 1, {"command": TEXT, "description": TEXT, "timeout": {"type": "integer"}}),
        ("grep", 1, {"pattern": TEXT, "paths": {"type": "array", "items": TEXT}, "limit": {"type": "integer"}}),
        ("todo", 1, {"items": {"type": "array", "items": ITEM}, "note": TEXT}),
    ]
}
JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
PYTHON_STRING = re.compile(JSON_STRING.pattern + r"|'(?:[^'\\]|\\.)*'")
GEMMA_QUOTE = '<|"|>'
TAG = "\0"
"""Stands on each side of a tag while a reply is written, so that tags can be told from values."""


def random_call(dice: random.Random, values: dict[str, list[str]]) -> Call:
    def one(kind: str) -> str:
        return dice.choice(values[kind])

    def maybe(**optional: object) -> Json:
        return {key: value for key, value in optional.items() if dice.random() < 0.4}

    items = [{"text": one("words"), "done": dice.random() < 0.5} for _ in range(dice.randint(1, 3))]
    paths = dice.sample(values["folders"], dice.randint(1, 3))
    calls = {
        "write_file": {"path": one("paths"), "content": one("code")},
        "edit": {"path": one("folders"), "old": one("code"), "new": one("code"), **maybe(all=True)},
        "bash": {"command": one("commands"), **maybe(description=one("words"), timeout=30)},
        "grep": {"pattern": one("patterns"), "paths": paths, **maybe(limit=5)},
        "todo": {"items": items, **maybe(note=one("words"))},
    }
    return dice.choice(list(calls.items()))


def gemma(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{gemma(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(gemma, value)) + "]"
    return GEMMA_QUOTE + value + GEMMA_QUOTE if isinstance(value, str) else json.dumps(value)


def tagged(frame: str, parameter: str, name: str, arguments: Json) -> str:
    def marked(template: str) -> str:
        return re.sub(r"<[^<>]+>", lambda tag: TAG + tag[0] + TAG, template)

    pairs = (
        marked(parameter).format(
            key, value if isinstance(value, str) else json.dumps(value), string=json.dumps(isinstance(value, str))
        )
        for key, value in arguments.items()
    )
    return marked(frame).format(name, "".join(pairs))


def well_formed(read: Callable[[str], object], text: str) -> bool:
    try:
        read(text)
    except (ValueError, SyntaxError):
        return False
    return True


def python_call(text: str) -> None:
    for keyword in ast.parse(text, mode="eval").body.elts[0].keywords:
        ast.literal_eval(keyword.value)


def bracket_slips(body: str, strings: re.Pattern[str], dice: random.Random) -> Iterator[Slip]:
    spans = [found.span() for found in strings.finditer(body)]
    for sign in "}],{:":
        places = [at for at, seen in enumerate(body) if seen == sign and not any(a <= at < b for a, b in spans)]
        if places:
            before, after = body[: (at := dice.choice(places))], body[at + 1 :]
            yield f"no {sign}", before + after
            if sign in "}]":
                yield f"{sign} twice", before + sign * 2 + after
                yield "trailing comma", before + "," + sign + after
                yield "wrong bracket", before + "}]"[sign == "}"] + after
    start, end = dice.choice(spans)
    size = len(GEMMA_QUOTE) if body.startswith(GEMMA_QUOTE, start) else 1
    yield "no closing quote", body[: end - size] + body[end:]
    yield "no opening quote", body[:start] + body[start + size :]
    yield "wrong closing quote", body[: end - size] + ("'" if body[start] == '"' else '"') + body[end:]
    if size > 1:
        return
    yield "closing quote twice", body[:end] + body[start] + body[end:]
    yield "closing quote escaped", body[: end - 1] + "\\" + body[end - 1 :]
    for kind, escape in (("quote", '\\"'), ("line break", "\\n"), ("backslash", "\\\\")):
        plain = json.loads(f'"{escape}"')
        found = [
            (a, b, hits)
            for a, b in spans
            if (hits := [m.start() for m in re.finditer(r"\\.", body[a:b]) if m[0] == escape])
        ]
        if found:
            a, b, hits = dice.choice(found)
            at = a + dice.choice(hits)
            yield f"one {kind} not escaped", body[:at] + plain + body[at + 2 :]
            unescaped = re.sub(r"\\.", lambda m: plain if m[0] == escape else m[0], body[a:b])  # noqa: B023
            yield f"no {kind} escaped", body[:a] + unescaped + body[b:]


def tag_slips(body: str, dice: random.Random) -> Iterator[Slip]:
    parts = body.split(TAG)
    for at in dice.sample(range(1, len(parts), 2), 2):
        tag = parts[at]
        changes = {"tag missing": "", "tag lacks >": tag[:-1]}
        if tag.startswith("</"):
            changes |= {"closer twice": tag * 2, "closer lacks /": "<" + tag[2:], "closer misspelt": tag[:-1] + "s>"}
        for kind, changed in changes.items():
            before, after = "".join(parts[:at]), "".join(parts[at + 1 :])
            alone = not changed and before.endswith("\n")
            yield kind, before + changed + (after.removeprefix("\n") if alone else after)


def replies(call: Call, dice: random.Random) -> tuple[str, list[Slip]]:
    """One dialect's name, and the call in it: sound, then with each slip."""
    name, arguments = call
    plain = json.dumps(arguments)
    keywords = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
    dsml = "｜DSML｜"
    bracketed = {
        "hermes": (
            "<tool_call>\n",
            json.dumps({"name": name, "arguments": arguments}),
            "\n</tool_call>",
            JSON_STRING,
            json.loads,
        ),
        "harmony": (
            f"<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>",
            plain,
            "",
            JSON_STRING,
            json.loads,
        ),
        "mistral": (f"[TOOL_CALLS]{name}[ARGS]", plain, "", JSON_STRING, json.loads),
        "lfm2": ("<|tool_call_start|>", f"[{name}({keywords})]", "<|tool_call_end|>", PYTHON_STRING, python_call),
        "gemma4": (
            f"<|tool_call>call:{name}",
            gemma(arguments),
            "<tool_call|>",
            re.compile(r'<\|"\|>.*?<\|"\|>', re.S),
            None,
        ),
    }
    tags = {
        "qwen-xml": ("<tool_call>\n<function={}>\n{}</function>\n</tool_call>", "<parameter={}>\n{}\n</parameter>\n"),
        "glm": ("<tool_call>{}{}</tool_call>", "<arg_key>{}</arg_key><arg_value>{}</arg_value>"),
        "minimax-m2": (
            '<minimax:tool_call>\n<invoke name="{}">\n{}</invoke>\n</minimax:tool_call>',
            '<parameter name="{}">{}</parameter>\n',
        ),
        "dsml": (
            f'<{dsml}tool_calls>\n<{dsml}invoke name="{{}}">\n{{}}</{dsml}invoke>\n</{dsml}tool_calls>',
            f'<{dsml}parameter name="{{}}" string="{{string}}">{{}}</{dsml}parameter>\n',
        ),
    }
    dialect = dice.choice([*bracketed, *tags])
    if dialect in tags:
        body = tagged(*tags[dialect], name, arguments)
        return dialect, [("sound", body.replace(TAG, "")), *tag_slips(body, dice)]
    opener, body, closer, strings, strict = bracketed[dialect]
    slips = [
        (kind, text) for kind, text in bracket_slips(body, strings, dice) if not (strict and well_formed(strict, text))
    ]
    return dialect, [(kind, opener + text + closer) for kind, text in [("sound", body), *slips]]


def outcome(call: Call, raw: str, *, live: bool) -> tuple[str, list[Call]]:
    """`error` is a call that was started live and not finished, of which the client is told."""
    read = read_case({"tools": TOOLS}, TOKEN.findall(raw), live=live)
    if read.broken:
        return "error", []
    got = [(name, json.loads(arguments)) for name, arguments in read.streamed_calls]
    if got == [call]:
        return "right", got
    # A call that fits its schema is sent even if another is asked for.
    if any(not sent.problem for sent in read.reply.calls):
        return "wrong", got
    return "asked again" if read.asked_again else "wrong" if got else "lost", got


def measure(seed: int, count: int, *, live: bool, values: Path = VALUES) -> tuple[Counter[str], list[str]]:
    """How often each outcome came, and a line for each fault. `sound misread` counts calls that had no slip."""
    dice = random.Random(seed)
    corpus = json.loads(values.read_text("utf-8"))
    totals: Counter[str] = Counter()
    faults = []
    for _ in range(count):
        call = random_call(dice, corpus)
        dialect, slips = replies(call, dice)
        for kind, raw in slips:
            result, got = outcome(call, raw, live=live)
            if kind == "sound":
                result = "sound" if result == "right" else "sound misread"
            totals[result] += 1
            if result in ("wrong", "lost", "sound misread"):
                faults.append(f"{result} | {dialect} | {kind}\n    {raw!r}\n    {got}")
    return totals, faults
