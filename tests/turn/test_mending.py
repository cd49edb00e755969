"""Faulty calls: the model goes on from the last sound point, and its later call is taken whole or refused."""

import json

import jsonschema_rs
import pytest

from tests.support.engine import Say, as_hermes, chunk, sse
from tests.support.engines import LlamaCpp6800, LmDeploy09, Sglang, Vllm
from tests.support.proxy import calls, choice, content, deltas, hermes, in_thread, received
from tests.support.writers import WRITERS

STOP = {"type": "object", "properties": {"city": {"type": "string"}, "nights": {"type": "integer"}}}
PROPERTIES = {
    "to": {"type": "string"},
    "amount": {"type": "integer"},
    "currency": {"enum": ["EUR", "Pound Sterling"]},
    "note": {"type": "string"},
    "stops": {"anyOf": [{"type": "array", "items": STOP}, {"type": "null"}]},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["to", "amount"]}
PAY = {"type": "function", "function": {"name": "pay", "parameters": SCHEMA}}
CLOSED = {"type": "function", "function": {"name": "pay", "parameters": SCHEMA | {"additionalProperties": False}}}
ALICE = {"to": "Alice", "amount": 100, "currency": "EUR"}
END = "}}\n</tool_call>"


def pay(arguments):
    return hermes(arguments if isinstance(arguments, str) else json.dumps(arguments), "pay")


def bare(arguments):
    return json.dumps({"name": "pay", "arguments": arguments})


@pytest.fixture(scope="module")
def pairs():
    """An engine that can continue a prompt, and one that cannot."""
    with (
        Vllm(write_calls=as_hermes) as one,
        LmDeploy09() as other,
        in_thread(one.url) as before_one,
        in_thread(other.url) as before_other,
    ):
        yield (one, before_one), (other, before_other)


@pytest.fixture
def continuing(pairs):
    return pairs[0]


@pytest.fixture
def complaining(pairs):
    return pairs[1]


TWO_PAYEES = '{"to": "Alice", "amount": 100, "to": "Bob"}'


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        (['": "Alice", "amount": 100' + END], '{"to": "Alice", "amount": 100}'),
        (['": "Alice", "amount": 100, "to": "Bob"' + END, bare(ALICE)], json.dumps(ALICE)),
        (["No.", "No."], TWO_PAYEES),
    ],
    ids=["at once", "after it came twice again", "never"],
)
def test_a_key_with_two_values_is_asked_for_again(continuing, later, expected):
    engine, proxy = continuing
    engine.script(pay(TWO_PAYEES), *later)
    assert calls(proxy.chat(tools=[PAY])) == [("pay", expected)]
    assert len(engine.generations) == 1 + len(later)


def test_a_repeated_parameter_before_an_unclosed_one_does_not_move_the_cut(continuing):
    engine, proxy = continuing
    pairs = "<parameter=amount>100</parameter>" * 2
    engine.script(f"<function=pay>{pairs}<parameter=to>Ali<function=other>", ">Bob</parameter></function>")
    assert received(proxy.chat(tools=[PAY])) == []
    assert engine.generations[1].prompt.endswith("<parameter=to")


@pytest.mark.parametrize("kind", [Vllm, Sglang, LlamaCpp6800])
@pytest.mark.parametrize("thought", ["", "Hm.\n</think>\n\n"])
def test_the_model_goes_on_from_the_faulty_key_of_its_own_reply(pair, logged, kind, thought):
    prompt_end = "<|im_start|>assistant\n" + ("<think>\n" if thought else "")
    engine, proxy = pair(kind(write_calls=as_hermes, prompt_end=prompt_end))
    reply = thought + "Paying.\n" + pay(ALICE | {"amount": "about 100"}) + "\nI will report back."
    engine.script(reply, '": 100, "currency": "EUR"' + END)
    response = proxy.chat(tools=[PAY])
    assert (content(response), received(response)) == ("Paying.\nI will report back.", [ALICE])
    first, second = engine.generations
    assert second.prompt == first.prompt + reply.partition('": "about')[0]
    assert not second.body.keys() & {"response_format", "json_schema"}
    assert logged(response)["attempts"] == ["request/ask:used", "faulty_call/continue:used"]


@pytest.mark.parametrize(
    ("first", "prompt_end", "answer", "mended"),
    [
        ('{"to": "Alice"}', '"Alice", "amount', '": 7, "note": "x"', {"to": "Alice", "amount": 7, "note": "x"}),
        ('{"amount": 7, "to": "Alice}', '7, "to', '": "Alice"', {"amount": 7, "to": "Alice"}),
        ('{"to": "Alice" "amount": 7}', '"Alice", "amount', '": 7', {"to": "Alice", "amount": 7}),
        ('{"to": Alice, "amount": 7}', '{"to', '": "Alice", "amount": 7', {"to": "Alice", "amount": 7}),
        ('{"to": "A "li, "amount": 7}', '{"to', '": "A \\"li", "amount": 7', {"to": 'A "li', "amount": 7}),
        ('{"amount": 7, "name": "Alice"}', '7, "to', '": "Alice"', {"amount": 7, "to": "Alice"}),
        ('{"amount": 7, "to": "A"}}lice"}', '7, "to', '": "A}}lice"', {"amount": 7, "to": "A}}lice"}),
        (
            '{"to": "A", "amount": 1, "stops": [{"city": "Oslo", "nights": "two"}, {"city": "Rome"}]}',
            '"Oslo", "nights',
            '": 2}, {"city": "Rome"}]',
            {"to": "A", "amount": 1, "stops": [{"city": "Oslo", "nights": 2}, {"city": "Rome"}]},
        ),
    ],
    ids=["missing", "quote", "comma", "bare word", "inner quote", "other key", "leftover", "nested"],
)
def test_each_kind_of_fault_has_its_sound_point(continuing, first, prompt_end, answer, mended):
    engine, proxy = continuing
    engine.script(pay(first), answer + END)
    response = proxy.chat(tools=[PAY])
    assert (content(response), calls(response)) == (None, [("pay", json.dumps(mended))])
    assert engine.last.prompt.endswith(prompt_end)


@pytest.mark.parametrize("dialect", WRITERS)
@pytest.mark.parametrize("first", [ALICE | {"amount": "lots"}, {"to": "Alice"}], ids=["wrong", "missing"])
def test_a_value_is_mended_in_every_dialect(continuing, dialect, first):
    engine, proxy = continuing
    right = WRITERS[dialect]([("pay", ALICE)])

    def go_on(handler):
        begun = handler.seen.prompt.rpartition("<|im_start|>assistant\n")[2]
        assert begun.endswith("amount") and right.startswith(begun)
        handler.stream(sse(chunk({"content": right.removeprefix(begun)}, "stop")))

    engine.script(WRITERS[dialect]([("pay", first)]), go_on)
    assert received(proxy.chat(tools=[PAY])) == [ALICE]


def test_a_call_in_which_the_model_ended_its_turn_gets_the_rest_of_its_arguments(continuing):
    engine, proxy = continuing
    engine.script(pay(ALICE).partition("100")[0], '": 100, "currency": "EUR"' + END)
    assert received(proxy.chat(tools=[PAY])) == [ALICE]


def test_a_model_that_repeats_its_fault_is_told_and_held_to_the_whole_call(continuing):
    engine, proxy = continuing
    faulty = pay(ALICE | {"amount": "lots"})
    engine.script(faulty, '": "lots"' + END, bare(ALICE))
    assert received(proxy.chat(tools=[PAY])) == [ALICE]
    first, _, third = engine.generations
    assert third.prompt.startswith(f"{first.prompt}{faulty}<|im_end|>\n<|im_start|>user\nThe arguments for pay")
    schema = third.body["response_format"]["json_schema"]["schema"]
    answers = [ALICE, ALICE | {"to": "Bob"}, ALICE | {"note": "invented"}]
    assert [jsonschema_rs.is_valid(schema, json.loads(bare(answer))) for answer in answers] == [True, False, False]


@pytest.mark.parametrize("first", ['{"amount": 1, "to": "say "hi}', json.dumps({"to": "A", "note": "x" * 2000})])
@pytest.mark.parametrize("at", [0, 1])
def test_a_broken_string_or_a_long_call_is_never_written_under_a_grammar(pairs, first, at):
    engine, proxy = pairs[at]
    engine.script(pay(first), "No.", "No.")
    proxy.chat(tools=[PAY])
    assert len(engine.generations) == 3 - at and "corrected" in engine.last.prompt
    assert not any("response_format" in seen.body for seen in engine.generations)


def test_a_fault_that_every_call_has_is_mended_in_each(continuing):
    engine, proxy = continuing
    right = [{"to": name, "amount": 1} for name in "ABCDE"]
    engine.script("".join(pay(one | {"amount": "one"}) for one in right), '": "one"' + END, *map(bare, right))
    assert received(proxy.chat(tools=[PAY])) == right


def test_an_answer_about_another_call_is_not_used(complaining):
    engine, proxy = complaining
    bob = {"to": "Bob", "amount": "five"}
    engine.script(pay(ALICE) + pay(bob), bare(ALICE))
    assert received(proxy.chat(tools=[PAY])) == [ALICE, bob]
    engine.script(pay(ALICE) + pay(bob), pay(ALICE) + pay(bob | {"amount": 5}))
    assert received(proxy.chat(tools=[PAY])) == [ALICE, bob | {"amount": 5}]


def test_items_of_a_list_that_come_back_in_another_order_are_not_used(complaining):
    engine, proxy = complaining
    first = ALICE | {"stops": [{"city": "Oslo", "nights": "two"}, {"city": "Rome", "nights": 5}]}
    engine.script(pay(first), bare(ALICE | {"stops": [{"city": "Rome", "nights": 5}, {"city": "Oslo", "nights": 2}]}))
    assert received(proxy.chat(tools=[PAY])) == [first]


@pytest.mark.parametrize(
    ("first", "answer", "expected"),
    [
        ({"memo": ""}, {}, {}),
        ({"memo": "rent"}, {"note": "rent"}, {"note": "rent"}),
        ({"memo": "rent"}, {"note": "other"}, {"memo": "rent"}),
        ({"stops": "Oslo"}, {}, {"stops": "Oslo"}),
    ],
)
def test_only_an_empty_value_may_be_left_out_and_one_under_a_forbidden_key_may_move(
    complaining, first, answer, expected
):
    engine, proxy = complaining
    engine.script(pay(ALICE | first), bare(ALICE | answer))
    assert received(proxy.chat(tools=[CLOSED])) == [ALICE | expected]


@pytest.mark.parametrize("live", ["false", "true"])
@pytest.mark.parametrize("dialect", WRITERS)
def test_an_optional_null_that_the_schema_forbids_is_a_repair(continuing, logged, dialect, live):
    engine, proxy = continuing
    schema = {"properties": {"days": {"type": "integer"}, "stops": PROPERTIES["stops"], "to": {"type": "string"}}}
    engine.script(Say(list(WRITERS[dialect]([("pay", {"days": None, "stops": None, "to": "A"})]))))
    tools = [{"function": {"name": "pay", "parameters": schema}}]
    response = proxy.chat({"x-toolmend-stream-arguments": live}, tools=tools, stream=True)
    sent = "".join(call["function"]["arguments"] for delta in deltas(response) for call in delta.get("tool_calls", []))
    assert (sent, len(engine.generations)) == ('{"stops": null, "to": "A"}', 1)
    assert "optional_null" in logged(response)["repairs"]


def test_a_required_null_is_asked_for(continuing):
    engine, proxy = continuing
    engine.script(pay({"to": "A", "amount": None}), bare({"to": "A", "amount": 5}))
    assert received(proxy.chat(tools=[PAY])) == [{"to": "A", "amount": 5}]


def test_garbled_markup_is_not_replaced_by_other_values(complaining):
    engine, proxy = complaining
    garbled = "<tool_call>\n<function=pay\n<parameter=to>Alice</parameter><parameter=amount>7</parameter></tool_call>"
    for answer, expected in ({"to": "Alice", "amount": 7}, 1), ({"to": "Bob", "amount": 7}, 0):
        engine.script(garbled, bare(answer))
        assert received(proxy.chat(tools=[PAY])) == [answer] * expected


def test_a_call_with_an_unreadable_and_a_wrong_value_is_written_again_whole(continuing):
    engine, proxy = continuing
    engine.script(pay('{"amount": "lots", "to": Alice}'), bare({"amount": 5, "to": "Alice"}))
    assert received(proxy.chat(tools=[PAY])) == [{"amount": 5, "to": "Alice"}]


@pytest.mark.parametrize("written", ["pound sterling", "POUND_STERLING", "pound-sterling", "PoundSterling "])
def test_an_enum_value_in_another_spelling_is_a_repair(continuing, logged, written):
    engine, proxy = continuing
    engine.script(pay(ALICE | {"currency": written}))
    response = proxy.chat(tools=[PAY])
    assert (received(response), logged(response)["repairs"]) == ([ALICE | {"currency": "Pound Sterling"}], ["choice"])


@pytest.mark.parametrize(("written", "choices"), [("mw", ["mW", "MW"]), ("1-2", ["12"]), ("-1", ["1"])])
def test_an_enum_value_with_another_meaning_is_not(continuing, written, choices):
    engine, proxy = continuing
    engine.script(pay({"unit": written}))
    tool = {"function": {"name": "pay", "parameters": {"properties": {"unit": {"enum": choices}}}}}
    assert received(proxy.chat(tools=[tool])) == [{"unit": written}]


def test_in_live_mode_a_later_call_waits_for_the_one_that_is_mended(continuing):
    engine, proxy = continuing
    garbled = "<tool_call>\n<function=pay\n<parameter=to>Bob</parameter><parameter=amount>1</parameter></tool_call>"
    engine.script(Say(list(garbled + pay(ALICE))), bare({"to": "Bob", "amount": 1}))
    response = proxy.chat({"x-toolmend-stream-arguments": "true"}, tools=[PAY], stream=True)
    sent = "".join(call["function"]["arguments"] for delta in deltas(response) for call in delta.get("tool_calls", []))
    assert sent == '{"to": "Bob", "amount": 1}' + json.dumps(ALICE)


def test_one_of_several_choices_is_mended_with_its_own_seed(continuing):
    engine, proxy = continuing
    both = sse(chunk({"content": pay(ALICE)}, "stop"), chunk({"content": pay({"to": "Bob"})}, "stop", 1))
    engine.script(lambda handler: handler.stream(both), '": 5' + END)
    second = proxy.chat(tools=[PAY], n=2, seed=7).json()["choices"][1]["message"]["tool_calls"][0]
    assert (second["function"]["arguments"], engine.last.body["seed"]) == ('{"to": "Bob", "amount": 5}', 8)


def test_logprobs_describe_the_tokens_that_were_used(continuing):
    def tokens(*texts):
        events = [chunk({"content": t}, logprobs={"content": [{"token": t, "logprob": -1}]}) for t in texts]
        return lambda handler: handler.stream(sse(*events, chunk(finish="stop")))

    engine, proxy = continuing
    start = '<tool_call>\n{"name": "pay", "arguments": {"to": "A", "amount'
    engine.script(tokens("Now.", start, '": "lots"', END), tokens('": 5', END))
    described = choice(proxy.chat(tools=[PAY], logprobs=True))["logprobs"]["content"]
    assert [entry["token"] for entry in described] == ["Now.", start, '": 5', END]


STRICT = {"type": "function", "function": CLOSED["function"] | {"strict": True}}


def test_only_a_strict_tool_under_a_schema_may_lose_a_forbidden_key(continuing):
    engine, proxy = continuing
    first = ALICE | {"memo": "rent"}
    for tool, expected in (STRICT, ALICE), (CLOSED, first):
        engine.script(pay(first), bare(ALICE))
        assert received(proxy.chat(tools=[tool])) == [expected]
        assert "response_format" in engine.last.body


def test_a_strict_tools_last_step_is_constrained_even_after_a_broken_string(continuing):
    engine, proxy = continuing
    right = {"amount": 1, "to": 'say "hi'}
    engine.script(pay('{"amount": 1, "to": "say "hi}'), "No.", "No.", bare(right))
    assert received(proxy.chat(tools=[STRICT])) == [right]
    assert ["response_format" in seen.body for seen in engine.generations] == [False, False, False, True]


def test_a_mended_call_never_repeats_another_and_brings_no_other(complaining):
    engine, proxy = complaining
    faulty = ALICE | {"amount": "about 5"}
    reordered = dict(reversed(ALICE.items()))
    engine.script(pay(ALICE) + pay(faulty), pay(reordered))
    assert received(proxy.chat(tools=[PAY])) == [ALICE, faulty]
    engine.script(pay(faulty), pay({"to": "Bob", "amount": 1}) + pay(ALICE | {"amount": 5}))
    assert received(proxy.chat(tools=[PAY])) == [ALICE | {"amount": 5}]


def test_a_call_that_has_lost_its_name_is_mended_in_its_place(complaining):
    engine, proxy = complaining
    bob = {"to": "Bob", "amount": 1}
    nameless = "<tool_call>\n<parameter=to>Bob</parameter><parameter=amount>1</parameter></function></tool_call>"
    engine.script(nameless + pay(ALICE), pay(ALICE) + pay(bob))
    response = proxy.chat(tools=[PAY])
    assert (content(response), received(response)) == (None, [bob, ALICE])


def test_a_value_with_markdowns_backslash_is_asked_for_and_never_kept(pair):
    engine, proxy = pair(Vllm(write_calls=as_hermes))
    engine.script(hermes(r'{"city": "New\_York"}', r"get\_weather"), '": "New_York"}}\n</tool_call>')
    assert calls(proxy.chat()) == [("get_weather", '{"city": "New_York"}')]
    assert engine.last.prompt.endswith('{"city')
    tags = r"<tool_call><function=get\_weather><parameter=city>New\_York</parameter></function></tool_call>"
    engine.script(tags, ">New_York</parameter></function></tool_call>")
    assert calls(proxy.chat()) == [("get_weather", '{"city": "New_York"}')]
