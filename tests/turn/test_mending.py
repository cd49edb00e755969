"""Faulty calls: how a call is written is mended, and what it says never is."""

import json

import pytest

from tests.support.engine import Refuse, Say, as_hermes, chunk, sse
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


STRICT = {"type": "function", "function": CLOSED["function"] | {"strict": True}}
UNREADABLE = pay('{"to": Bob, "amount": 1}')


@pytest.mark.parametrize(
    "arguments",
    [
        '{"to": "Alice", "amount": 100, "to": "Bob"}',
        '{"to": "Alice", "amount": "about 100"}',
        '{"to": "Alice", "amount": null}',
        '{"to": "Alice"}',
        '{"to": "Alice", "amount": 1, "currency": "NOK", "memo": "rent"}',
    ],
)
def test_a_readable_call_that_breaks_an_ordinary_schema_is_sent_as_written(continuing, arguments):
    engine, proxy = continuing
    engine.script(pay(arguments), pay(ALICE))
    response = proxy.chat(tools=[CLOSED])
    assert (calls(response), len(engine.generations)) == ([("pay", arguments)], 1)
    assert response.json()["toolmend"]["faults"][0]["kind"] == "schema"


@pytest.mark.parametrize(
    ("written", "expected"),
    [("60.0", "60"), ('"60.0"', "60"), ("6e1", "60"), ("-0.0", "0"), ("60.5", "60.5"), ("1e400", "1e400")],
)
def test_a_whole_number_is_written_as_an_integer_only_where_one_is_wanted(continuing, written, expected):
    engine, proxy = continuing
    engine.script(pay(f'{{"amount": {written}, "rate": 60.0}}'))
    schema = {"properties": {"amount": {"type": "integer"}, "rate": {"type": "number"}}}
    response = proxy.chat(tools=[{"function": {"name": "pay", "parameters": schema}}])
    assert calls(response) == [("pay", f'{{"amount": {expected}, "rate": 60.0}}')]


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
    reply = thought + "Paying.\n" + pay('{"to": "Alice", "amount": 100, "currency": EUR}')
    engine.script(reply, '": "EUR"' + END)
    response = proxy.chat(tools=[PAY])
    assert (content(response), received(response)) == ("Paying.", [ALICE])
    first, second = engine.generations
    assert second.prompt == first.prompt + reply.partition('": EUR')[0]
    assert not second.body.keys() & {"response_format", "json_schema"}
    assert logged(response)["attempts"] == ["request/ask:used", "faulty_call/continue:used"]


@pytest.mark.parametrize(
    ("first", "prompt_end", "answer", "mended"),
    [
        ('{"amount": 7, "to": "Alice}', '7, "to', '": "Alice"', {"amount": 7, "to": "Alice"}),
        ('{"to": "Alice" "amount": 7}', '"Alice", "amount', '": 7', {"to": "Alice", "amount": 7}),
        ('{"to": Alice, "amount": 7}', '{"to', '": "Alice", "amount": 7', {"to": "Alice", "amount": 7}),
        ('{"to": "A "li, "amount": 7}', '{"to', '": "A \\"li", "amount": 7', {"to": 'A "li', "amount": 7}),
        ('{"to": "A"}}, "amount": 7}', '{"to', '": "A", "amount": 7', {"to": "A", "amount": 7}),
        ('{"to": A, "amount": "lots"}', '{"to', '": "A", "amount": "lots"', {"to": "A", "amount": "lots"}),
    ],
    ids=["quote", "comma", "bare word", "inner quote", "leftover", "off its schema too"],
)
def test_each_kind_of_fault_has_its_sound_point(continuing, first, prompt_end, answer, mended):
    engine, proxy = continuing
    engine.script(pay(first), answer + END)
    response = proxy.chat(tools=[PAY])
    assert (content(response), calls(response)) == (None, [("pay", json.dumps(mended))])
    assert engine.last.prompt.endswith(prompt_end)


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


def test_one_of_several_choices_is_mended_with_its_own_seed(continuing):
    engine, proxy = continuing
    both = sse(chunk({"content": pay(ALICE)}, "stop"), chunk({"content": UNREADABLE}, "stop", 1))
    engine.script(lambda handler: handler.stream(both), '": "Bob", "amount": 1' + END)
    second = proxy.chat(tools=[PAY], n=2, seed=7).json()["choices"][1]["message"]["tool_calls"][0]
    assert (second["function"]["arguments"], engine.last.body["seed"]) == ('{"to": "Bob", "amount": 1}', 8)


def test_logprobs_describe_the_tokens_that_were_used(continuing):
    def tokens(*texts):
        events = [chunk({"content": t}, logprobs={"content": [{"token": t, "logprob": -1}]}) for t in texts]
        return lambda handler: handler.stream(sse(*events, chunk(finish="stop")))

    engine, proxy = continuing
    start = '<tool_call>\n{"name": "pay", "arguments": {"amount": 5, "to'
    engine.script(tokens("Now.", start, '": A', END), tokens('": "A"', END))
    described = choice(proxy.chat(tools=[PAY], logprobs=True))["logprobs"]["content"]
    assert [entry["token"] for entry in described] == ["Now.", start, '": "A"', END]


def test_a_value_with_markdowns_backslash_is_asked_for_and_never_kept(pair):
    engine, proxy = pair(Vllm(write_calls=as_hermes))
    engine.script(hermes(r'{"city": "New\_York"}', r"get\_weather"), '": "New_York"}}\n</tool_call>')
    assert calls(proxy.chat()) == [("get_weather", '{"city": "New_York"}')]
    assert engine.last.prompt.endswith('{"city')
    tags = r"<tool_call><function=get\_weather><parameter=city>New\_York</parameter></function></tool_call>"
    engine.script(tags, ">New_York</parameter></function></tool_call>")
    assert calls(proxy.chat()) == [("get_weather", '{"city": "New_York"}')]


def test_a_slip_that_every_call_has_is_mended_in_each(continuing):
    engine, proxy = continuing
    engine.script(
        "".join(pay(f'{{"amount": 1, "to": {name}}}') for name in "ABCDE"), *(f'": "{n}"{END}' for n in "ABCDE")
    )
    assert received(proxy.chat(tools=[PAY])) == [{"amount": 1, "to": name} for name in "ABCDE"]


def test_after_other_values_the_model_hears_of_all_its_calls_and_its_next_reply_replaces_them(continuing):
    engine, proxy = continuing
    carol = {"to": "Carol", "amount": 2}
    engine.script(pay(ALICE) + UNREADABLE, '": "Bob", "amount": 10' + END, pay(carol))
    response = proxy.chat(tools=[PAY])
    assert (content(response), received(response)) == (None, [carol])
    _, said, *results = engine.last.body["messages"]
    shown = [json.loads(call["function"]["arguments"]) for call in said["tool_calls"]]
    assert shown == [ALICE, {"unparsed_arguments": UNREADABLE}]
    assert [result["tool_call_id"] for result in results] == [call["id"] for call in said["tool_calls"]]
    assert "None of them was run" in results[0]["content"] and "cannot be read" in results[1]["content"]
    assert not engine.last.body.keys() & {"response_format", "temperature"}


def test_if_the_model_then_answers_in_words_no_call_of_its_first_reply_is_sent(complaining):
    engine, proxy = complaining
    engine.script(hermes("{}", "backup") + pay(ALICE), "I have changed nothing.")
    response = proxy.chat(tools=[PAY])
    assert (content(response), calls(response)) == ("I have changed nothing.", [])


def test_the_model_hears_of_every_one_of_many_calls(complaining):
    engine, proxy = complaining
    engine.script("".join(hermes(f'{{"n": {n}}}', "grep") for n in range(12)), "No.")
    proxy.chat(tools=[PAY])
    assert [message["role"] for message in engine.last.body["messages"]].count("tool") == 12


@pytest.mark.parametrize("later", [Say(pay(ALICE) + "<tool_call>", "length"), UNREADABLE, Refuse("Busy", 429)])
def test_if_nothing_comes_of_that_the_first_reply_stands(complaining, later):
    engine, proxy = complaining
    bob = {"to": "Bob", "amount": 7}
    engine.script(pay(bob) + UNREADABLE, later)
    response = proxy.chat(tools=[PAY])
    assert (content(response), received(response)) == (UNREADABLE, [bob])


def test_a_long_value_is_written_twice_at_most(continuing):
    engine, proxy = continuing
    right = {"to": "Bob", "amount": 1, "note": "x" * 2000}
    engine.script(pay(right).replace('"Bob"', "Bob"), pay(right))
    assert (received(proxy.chat(tools=[PAY])), len(engine.generations)) == ([right], 2)


@pytest.mark.parametrize("at", [0, 1])
def test_a_call_that_breaks_a_strict_schema_is_answered_and_never_put_under_a_grammar(pairs, at):
    engine, proxy = pairs[at]
    faulty = pay(ALICE | {"currency": "NOK"})
    engine.script(faulty, "There are no kroner.")
    response = proxy.chat(tools=[STRICT])
    assert (content(response), calls(response)) == ("There are no kroner.", [])
    assert "NOK" in engine.last.body["messages"][-1]["content"] and "response_format" not in engine.last.body
    engine.script(faulty, faulty, pay(ALICE))
    assert proxy.chat(tools=[STRICT]).json()["error"]["code"] == "invalid_tool_call"


def live_arguments(proxy):
    response = proxy.chat({"x-toolmend-stream-arguments": "true"}, tools=[PAY], stream=True)
    return "".join(call["function"]["arguments"] for delta in deltas(response) for call in delta.get("tool_calls", []))


def test_in_live_mode_a_later_call_waits_for_the_one_that_is_mended(continuing):
    engine, proxy = continuing
    engine.script(
        Say(list(hermes(json.dumps(ALICE), "do_pay") + pay(ALICE | {"to": "Bob"}))), pay(ALICE).partition('{"name')[2]
    )
    assert live_arguments(proxy) == json.dumps(ALICE) + json.dumps(ALICE | {"to": "Bob"})


def test_the_model_is_not_told_that_a_call_was_not_run_which_has_gone_out_live(continuing):
    engine, proxy = continuing
    engine.script(Say(list(pay(ALICE) + hermes("{}", "grep"))), pay(ALICE))
    assert (live_arguments(proxy), len(engine.generations)) == (json.dumps(ALICE), 1)
