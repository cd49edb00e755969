"""Whatever the model says later, the client gets the calls of one reply, with the values that the model wrote."""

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
    {"function": {"name": name, "parameters": {"properties": keys, "required": [*keys], "additionalProperties": False}}}
    for name, keys in SCHEMAS.items()
]
READABLE = {
    "none": lambda text: text,
    "words for a number": lambda text: re.sub(r"\b(\d+)([],}])", r'"about \1"\2', text, count=1),
    "null in a list": lambda text: text.replace("[", "[null, "),
    "another choice": lambda text: re.sub('"card"|"cash"', '"cheque"', text),
    "forbidden key": lambda text: text.replace('"arguments": {', '"arguments": {"force": true, '),
    "missing key": lambda text: re.sub(r'"days": \d, |, "days": \d', "", text),
}
SLIPS = {
    "lost quote": lambda text: re.sub(r'("ref": "\w+)"', r"\1", text),
    "lost comma": lambda text: re.sub(r'("ref": "\w+"),', r"\1", text),
    "lost name": lambda text: re.sub(r'"name": "\w+", ', "", text),
    "misspelt name": lambda text: text.replace('"name": "', '"name": "do_'),
    "invented name": lambda text: re.sub(r'"name": "\w+"', '"name": "launch"', text),
}


@pytest.fixture(scope="module", params=[Vllm, LmDeploy09], ids=["continues", "cannot continue"])
def served(request):
    with request.param(write_calls=as_hermes) as engine, in_thread(engine.url, reask=2) as proxy:
        yield engine, proxy


def some_text(draw, ref):
    name = draw.choice(list(SCHEMAS))
    method = {"kind": draw.choice(["card", "cash"]), "to": draw.choice(["Ann", "Bo"]), "sum": draw.randint(1, 3)}
    values = {
        "ref": ref,
        "method": method,
        "ids": draw.sample(range(9), 2),
        "dry_run": True,
        "days": draw.randint(1, 3),
    }
    text = hermes(json.dumps({key: values[key] for key in draw.sample([*SCHEMAS[name]], len(SCHEMAS[name]))}), name)
    return READABLE[draw.choice(["none", *READABLE])](text)


def call_in(text):
    """A strict reader of its own, so that the law does not share the product's mistakes."""
    call = json.loads(text.removeprefix("<tool_call>").removesuffix("</tool_call>"))
    return call["name"], json.dumps(call["arguments"])


class Model:
    """Writes replies with slips. It goes on in a call as it meant to, or with one change, and keeps what it meant."""

    def __init__(self, draw, slip_rate):
        self.draw, self.slip_rate = draw, slip_rate
        self.replies = []
        self.used_grammar = False

    def __call__(self, handler):
        self.used_grammar |= "response_format" in handler.seen.body
        begun = handler.seen.prompt.rpartition("<|im_start|>assistant\n")[2]
        handler.stream(sse(chunk({"content": self.rest_of(begun) if begun else self.new_reply()}, "stop")))

    def new_reply(self):
        draw = self.draw
        count = draw.randint(0 if self.replies else 1, 3)
        meant = [some_text(draw, f"r{len(self.replies)}n{at}") for at in range(count)]
        slips = [draw.choice(list(SLIPS)) if draw.random() < self.slip_rate else None for _ in meant]
        written = [SLIPS[slip](text) if slip else text for slip, text in zip(slips, meant, strict=True)]
        self.replies.append((meant, written, slips))
        return "\n".join(written) or "No."

    def rest_of(self, begun):
        draw = self.draw
        right = self.replies[-1][0][begun.count("<tool_call>") - 1]
        rest = right.removeprefix(begun[begun.rfind("<tool_call>") :])
        changes = [(r"\d", "7"), ("true", "false"), (r"}}\n", ', "force": true}}\n'), ("Ann|Bo", "Eve"), ('"r', '"R')]
        if draw.random() < 0.5:
            rest = re.sub(*draw.choice(changes), rest, count=1)
        return rest + draw.choice(["", "\n" + some_text(draw, "more")])


def test_a_readable_first_reply_gives_exactly_its_own_values(served):
    engine, proxy = served
    for seed in range(150):
        model = Model(random.Random(seed), slip_rate=0)
        engine.script(*[model] * 5)
        got = calls(proxy.chat(tools=TOOLS))
        assert (got, len(engine.generations)) == (list(map(call_in, model.replies[0][0])), 1), seed


def test_for_any_other_the_calls_are_those_of_one_reply_in_its_order(served):
    engine, proxy = served
    mended, replaced = Counter(), 0
    for seed in range(400):
        model = Model(random.Random(seed), slip_rate=0.4)
        engine.script(*[model] * 20)
        got = calls(proxy.chat(tools=TOOLS))
        assert not model.used_grammar, seed
        if not got:
            continue
        source = int(re.search(r'"ref": "r(\d)n', got[0][1])[1])
        meant, written, slips = model.replies[source]
        made = [call for call in map(call_in, meant) if call in got]
        sound = [call_in(text) for text, as_written in zip(meant, written, strict=True) if text == as_written]
        assert got == made and all(call in got for call in sound), seed
        mended.update(slip for slip, text in zip(slips, meant, strict=True) if slip and call_in(text) in got)
        replaced += source > 0
    assert replaced > 20
    assert isinstance(engine, LmDeploy09) or mended.keys() >= {"lost quote", "lost comma", "misspelt name"}
