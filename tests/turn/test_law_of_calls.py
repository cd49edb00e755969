"""Whatever the first reply and the later answers are, the client gets only calls that one generation wrote whole."""

import json
import random
import re
from collections import Counter

import pytest

from tests.support.engine import as_hermes, chunk, sse
from tests.support.engines import LmDeploy09, Vllm
from tests.support.proxy import calls, hermes, in_thread

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
METHODS = [
    {"type": "object", "properties": {"kind": {"const": kind}, "to": STRING, "sum": INTEGER}, "required": ["to", "sum"]}
    for kind in ("card", "cash")
]
SCHEMAS = {
    "pay": {"ref": STRING, "method": {"oneOf": METHODS}},
    "delete_rows": {"ref": STRING, "ids": {"type": "array", "items": INTEGER}, "dry_run": {"type": "boolean"}},
    "backup": {"ref": STRING, "days": INTEGER},
}
TOOLS = [
    {"function": {"name": name, "parameters": {"properties": keys, "required": ["ref"], "additionalProperties": False}}}
    for name, keys in SCHEMAS.items()
]
FAULTS = {
    "none": lambda text: text,
    "words for a number": lambda text: re.sub(r"\b(\d+)([],}])", r'"about \1"\2', text, count=1),
    "null in a list": lambda text: text.replace("[", "[null, "),
    "forbidden key": lambda text: text.replace('"arguments": {', '"arguments": {"force": true, '),
    "lost quote": lambda text: re.sub(r'("ref": "\w+)"', r"\1", text),
    "lost name": lambda text: re.sub(r'"name": "\w+", ', "", text),
    "misspelt name": lambda text: text.replace('"name": "', '"name": "do_'),
    "invented name": lambda text: re.sub(r'"name": "\w+"', '"name": "launch"', text),
}


@pytest.fixture(scope="module", params=[Vllm, LmDeploy09], ids=["continues", "cannot continue"])
def served(request):
    with request.param(write_calls=as_hermes) as engine, in_thread(engine.url) as proxy:
        yield engine, proxy


def some_call(draw, ref, name=None):
    name = name or draw.choice(list(SCHEMAS))
    method = {"kind": draw.choice(["card", "cash"]), "to": draw.choice(["Ann", "Bo"]), "sum": draw.randint(1, 3)}
    values = {
        "ref": ref,
        "method": method,
        "ids": draw.sample(range(9), 2),
        "dry_run": True,
        "days": draw.randint(1, 3),
    }
    return name, {key: values[key] for key in SCHEMAS[name]}


def written(draw, call):
    name, arguments = call
    return hermes(json.dumps(dict(draw.sample(list(arguments.items()), len(arguments)))), name)


def canonical(name, arguments):
    return name, json.dumps(arguments, sort_keys=True)


def calls_written_in(text):
    """A strict reader of its own, so that the law does not share the product's mistakes."""
    for start in re.finditer(r'\{"name"', text):
        try:
            call = json.JSONDecoder().raw_decode(text, start.start())[0]
        except ValueError:
            continue
        yield canonical(call["name"], call.get("arguments"))


class Model:
    """Answers with what it meant, with other values, with other calls or with words. It keeps each whole generation."""

    def __init__(self, draw, meant, texts):
        self.draw, self.meant, self.texts, self.generations = draw, meant, texts, []

    def __call__(self, handler):
        draw = self.draw
        begun = handler.seen.prompt.rpartition("<|im_start|>assistant\n")[2]
        changed = [some_call(draw, arguments["ref"], name) for name, arguments in self.meant]
        pool = [draw.choice(pair) for pair in zip(self.meant, changed, strict=True)] + [some_call(draw, "new")]
        answer = "\n".join(written(draw, call) for call in draw.sample(pool, draw.randint(0, len(pool)))) or "No."
        if begun and draw.random() < 0.8:
            right = self.texts[begun.count("<tool_call>") - 1]
            own = begun[begun.rfind("<tool_call>") :]
            answer = right.removeprefix(own) + draw.choice(["", "\n" + answer]) if right.startswith(own) else answer
        self.generations.append(begun + answer)
        handler.stream(sse(chunk({"content": answer}, "stop")))


def test_each_call_is_one_that_a_single_generation_wrote_and_none_is_doubled_or_moved(served):
    engine, proxy = served
    seen = Counter()
    for seed in range(300):
        draw = random.Random(seed)
        meant = [some_call(draw, f"r{at}") for at in range(draw.randint(1, 3))]
        texts = [written(draw, call) for call in meant]
        faults = [draw.choice(["none", *FAULTS]) for _ in meant]
        first = "\n".join(FAULTS[fault](text) for fault, text in zip(faults, texts, strict=True))
        model = Model(draw, meant, texts)
        engine.script(first, *[model] * 12)
        got = [(name, json.loads(arguments)) for name, arguments in calls(proxy.chat(tools=TOOLS))]

        whole = {call for text in (first, *model.generations) for call in calls_written_in(text)}
        assert {canonical(*call) for call in got} <= whole, seed
        refs = [arguments["ref"] for _, arguments in got]
        assert len(set(refs)) == len(refs), seed
        # After an error for a tool that does not exist, the model's next reply counts like a first one.
        named = {f"r{at}" for at, fault in enumerate(faults) if fault not in ("invented name", "misspelt name")}
        was_answered = any("no tool is called" in generation.prompt for generation in engine.generations)
        kept = [ref for ref in refs if ref in named or not was_answered]
        assert kept == sorted(kept) and "new" not in kept, seed
        assert all(call in got for call, fault in zip(meant, faults, strict=True) if fault == "none"), seed
        seen.update(fault for call, fault in zip(meant, faults, strict=True) if call in got)
    assert seen.keys() == FAULTS.keys() - {"forbidden key"}, "each other kind of fault is mended in some turn"
