"""The learner, on renderings that are written here. tests/real has it behind a real engine."""

import random
import re
from dataclasses import asdict

import pytest

from proxy.core.dialects.vocabulary import Vocabulary, vocabulary
from proxy.core.learning.renderings import CONVERSATIONS, Renderings
from proxy.core.learning.template_facts import facts_of

NO_ROWS = Vocabulary((), frozenset())
HERMES = '<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'
INVENTED = "<|fn|>{name}<|with|>{arguments}<|nf|>"


def renderings(call, end_of_call="<|end|>"):
    def turn(message):
        thought = f"<hm>{message['reasoning']}</hm>" if "reasoning" in message else ""
        calls = "".join(call.format(**one["function"]) for one in message.get("tool_calls", ()))
        return f"<|{message['role']}|>{thought}{message['content']}{calls}{end_of_call if calls else '<|end|>'}"

    return Renderings.of({name: "".join(map(turn, turns)) + "<|assistant|>" for name, turns in CONVERSATIONS.items()})


@pytest.mark.parametrize("end_of_call", ["<|end|>", "<|wait|>"])
def test_a_new_models_markers_are_learnt(end_of_call):
    learnt = facts_of(renderings(INVENTED, end_of_call), NO_ROWS)
    assert (learnt.dialect.wrappers, learnt.dialect.separators) == ((("<|fn|>", "<|nf|>"),), ("<|with|>",))
    assert (learnt.reasoning_block, set(learnt.dialect.ends)) == (("<hm>", "</hm>"), {"<|end|>", end_of_call})
    assert asdict(learnt.call_start) == {
        "opener": "<|fn|>",
        "before_name": "<|fn|>",
    }


def test_a_call_may_begin_with_the_end_token():
    learnt = facts_of(renderings('<|end|>function call<|to|>{{"name": "{name}", "arguments": {arguments}}}'), NO_ROWS)
    assert learnt.dialect.wrappers == (("<|end|>function call<|to|>", ""),)


def test_a_built_in_row_comes_first():
    learnt = facts_of(renderings(HERMES), vocabulary())
    assert (learnt.dialect.wrappers, learnt.dialect.thinking) == ((), (("<hm>", "</hm>"),))
    assert learnt.call_start.opener == "<tool_call>"


def test_a_row_that_does_not_read_its_own_renderings_is_not_kept():
    learnt = facts_of(renderings("{arguments} goes to {name}."), vocabulary())
    assert (learnt.dialect, learnt.reasoning_block, learnt.call_start) == (None, None, None)


def test_a_huge_rendering_teaches_nothing():
    assert facts_of(renderings(INVENTED + "<x " * 10_000), NO_ROWS).call_start is None


@pytest.mark.parametrize("seed", range(40))
def test_whatever_a_template_renders_a_call_is_only_begun_with_text_that_it_rendered(seed):
    chance = random.Random(seed)
    pieces = [*re.findall(r"<[^<>]*>|\{\w+\}|.", INVENTED + '</a> <a b="(:\n[0]', re.DOTALL), "{{", "}}", "to="]
    call = [*chance.choices(pieces, k=chance.randrange(8)), "{name}", "{arguments}"]
    chance.shuffle(call)
    rendered = renderings("".join(call), chance.choice(["<|end|>", "", "\n"]))
    start = facts_of(rendered, NO_ROWS).call_start
    assert start is None or start.opener in rendered.call


def test_markers_need_not_be_tags():
    row = facts_of(renderings("[[call:{name}]]{arguments}[[/call]]"), vocabulary()).dialect
    assert row.call == ("[[call:{name}]]", "[[/call]]")
