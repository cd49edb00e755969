"""toolmend in front of vLLM's own server, where a stand-in would share our assumptions."""

import json

import pytest

from tests.real.sameness import JSON
from tests.support.engine import as_hermes
from tests.support.engines import Vllm, text_of
from tests.support.proxy import OSLO, QUESTION, Proxy, calls, choice, content, eventually, hermes, second_turn
from tests.support.vllm import FAMILIES

QWEN, XML, GEMMA, OSS = FAMILIES.values()
WET = {"type": "object", "properties": {"wet": {"type": "boolean"}}, "required": ["wet"]}
FORMAT = {"type": "json_schema", "json_schema": {"name": "weather", "schema": WET, "strict": True}}
ENDLESS = " ".join(map(str, range(900)))
LIMITED = ("--defaults", '{"max_new_tokens": 300}')


@pytest.fixture
def both(vllms, before, stack):
    """Gives a vLLM, a client of it alone, and a toolmend in front of it."""

    def start(*which, **options):
        engine = vllms(*which)
        alone = Proxy(engine.url)
        stack.enter_context(alone.http)
        return engine, alone, before(engine, **options)

    return start


def reasoning(response):
    return choice(response)["message"].get("reasoning_content")


@pytest.mark.parametrize("fields", [{}, {"output_config": {"format": {"type": "json_schema", "schema": WET}}}])
def test_no_second_thought_follows_the_answer(both, fields):
    engine, _, proxy = both("Qwen3.6", "reasoning parser")
    engine.script('I need it.\n</think>\n\n{"wet": true}')
    blocks = proxy.post("/v1/messages", {"model": "m", "max_tokens": 99, "messages": [QUESTION]} | fields).json()
    assert [block["type"] for block in blocks["content"]] == ["thinking", "text"]


def test_gpt_oss_takes_tools_beside_a_strict_format(both):
    engine, _, proxy = both("gpt-oss", "both parsers")
    engine.script(OSS.thought.format("Hm.") + OSS.answer.format("It is wet."), OSS.answer.format('{"wet": true}'))
    assert content(proxy.chat(response_format=FORMAT)) == '{"wet": true}'
    assert engine.generations()[-1]["grammar"]


def test_gpt_oss_answers_in_a_format_after_its_budget(both):
    engine, _, proxy = both("gpt-oss", "both parsers", reasoning_budget=20)
    engine.script(OSS.thought.format(ENDLESS), '{"wet": true}')
    assert content(proxy.chat(tools=None, response_format=FORMAT)) == '{"wet": true}'


def test_a_forced_call_of_gpt_oss_keeps_its_grammar(both):
    engine, _, proxy = both("gpt-oss", "both parsers")
    bare = '{"name": "get_weather", "arguments": {"city": "Oslo"}}'
    engine.script({"text": OSS.thought.format("Hm.") + OSS.answer.format("No."), "bound": bare})
    assert calls(proxy.chat(tool_choice="required", parallel_tool_calls=False)) == OSLO
    assert "get_weather" in json.dumps(engine.generations()[-1]["grammar"])


@pytest.mark.parametrize("parsers", ["no parser", "reasoning parser"])
def test_a_continuation_begins_with_the_first_prompt_and_the_models_own_text(both, parsers):
    engine, _, proxy = both("Qwen3", parsers)
    first = QWEN.thought.format("I need it.") + hermes('{"city": Oslo}')
    engine.script(first, '": "Oslo"}}')
    tools = [{"function": {"parameters": {"properties": {"city": {}}}, "name": "get_weather"}, "type": "function"}]
    assert calls(proxy.chat(tools=tools)) == OSLO
    asked, continued = engine.generations()
    assert continued["prompt"] == asked["prompt"] + first.partition('": Oslo')[0]
    assert continued["cached"] > len(asked["ids"]) - 16


@pytest.mark.parametrize(
    ("fields", "answer"),
    [
        ({"structured_outputs": {"choice": ["yes", "no"]}}, "yes"),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "integer"}}}},
            "7",
        ),
    ],
)
@pytest.mark.parametrize("parsers", ["no parser", "reasoning parser"])
def test_what_a_grammar_lets_through_is_the_answer(both, parsers, fields, answer):
    engine, _, proxy = both("Qwen3.6", parsers)
    engine.script({"text": XML.thought.format("Hm.") + answer, "bound": answer})
    response = proxy.chat(tools=None, **fields)
    thought = "Hm.\n" if parsers == "reasoning parser" else None
    assert (content(response), reasoning(response), len(engine.generations())) == (answer, thought, 1)


def test_a_thought_is_ended_although_token_ids_are_asked_for(both):
    engine, _, proxy = both("Qwen3.6", "no parser")
    engine.script(ENDLESS, XML.call)
    response = proxy.chat(max_tokens=400, return_token_ids=True)
    assert (calls(response), response.json()["prompt_token_ids"]) == (OSLO, engine.generations()[0]["ids"])
    assert len(choice(response)["token_ids"]) == response.json()["usage"]["completion_tokens"]


@pytest.mark.parametrize("parsers", ["no parser", "reasoning parser"])
def test_vllms_own_field_for_a_budget_needs_no_parser(both, parsers):
    engine, _, proxy = both("Qwen3.6", parsers)
    engine.script(ENDLESS, XML.call)
    response = proxy.chat(thinking_token_budget=30)
    assert calls(response) == OSLO and 0 < len(reasoning(response)) < 400


@pytest.mark.parametrize(
    ("fields", "part"),
    [
        ({"stop": ["all"]}, lambda answer: answer["choices"][0]["stop_reason"]),
        ({"return_prompt_text": True}, lambda answer: answer["prompt_text"]),
        (
            {"echo": True, "continue_final_message": True, "add_generation_prompt": False}
            | {"messages": [QUESTION, {"role": "assistant", "content": "So: "}]},
            lambda answer: answer["choices"][0]["message"]["content"].startswith("So: "),
        ),
    ],
    ids=["stop_reason", "prompt_text", "echo"],
)
def test_what_vllm_adds_to_a_response_arrives(both, fields, part):
    engine, alone, proxy = both("Qwen3", "both parsers")
    engine.script("It rains all day.")
    assert part(proxy.chat(**fields).json()) == part(alone.chat(JSON, **fields).json()) is not False


@pytest.mark.parametrize("pause", [0, 0.002])
def test_reasoning_tokens_are_counted_for_every_choice_however_they_come(both, pause):
    engine, alone, proxy = both("Qwen3.6", "both parsers")
    engine.script({"text": XML.thought.format("I need to look at it first") + "Wet.", "pause": pause})
    counts = [way.chat(JSON, n=2).json()["usage"]["completion_tokens_details"] for way in (alone, proxy)]
    assert [count["reasoning_tokens"] for count in counts] == [16, 14], "vLLM also counts each line break"


def test_the_thought_before_a_forced_call_keeps_its_spaces(both):
    engine, _, proxy = both("Gemma 4", "reasoning parser")
    engine.script(GEMMA.thought.format("I need it.") + "No.", GEMMA.call.partition("get_weather")[2])
    response = proxy.chat(tool_choice="required")
    assert (reasoning(response), calls(response)) == ("I need it.", OSLO)
    assert "stop_reason" not in choice(response)


def test_the_models_own_token_limit_holds_for_all_attempts(both):
    engine, alone, proxy = both("Qwen3.6", "tool parser", *LIMITED)
    engine.script(ENDLESS)
    assert alone.chat(JSON).json()["usage"]["completion_tokens"] == 300
    assert proxy.chat().json()["usage"]["completion_tokens"] == 300
    engine.script(ENDLESS, XML.call)
    assert calls(proxy.chat()) == OSLO


def test_reasoning_has_one_name_and_no_whitespace_around_it(both):
    engine, alone, proxy = both("Qwen3", "both parsers")
    engine.script(QWEN.thought.format("Hm.") + "Wet.")
    assert choice(alone.chat(JSON))["message"]["reasoning"] == "\nHm.\n"
    assert choice(proxy.chat())["message"] == {"role": "assistant", "content": "Wet.", "reasoning_content": "Hm."}


def test_a_control_token_of_no_dialect_stays(both):
    engine, alone, proxy = both("Qwen3", "no parser")
    engine.script("Wet<|unused_1|> today.")
    replies = [content(way.chat(JSON, tools=None)) for way in (alone, proxy)]
    assert replies == ["Wet today.", "Wet<|unused_1|> today."]


def test_parts_of_text_cannot_be_joined_into_a_control_token(both):
    engine, _, proxy = both("Qwen3.6", "both parsers")
    engine.script("Hm.</think>No.")
    parts = [{"type": "text", "text": text} for text in ("a<|im_", "end|>b")]
    proxy.chat(messages=[{"role": "user", "content": parts}])
    assert "a<|im_\nend|>b" in engine.prompts()[0]


def test_a_handoff_is_sent_once_and_the_engine_is_stopped_when_its_thought_is_ended(both):
    engine, _, proxy = both("Qwen3.6", "no parser")
    engine.script(ENDLESS, XML.call)
    handoff = {"do_remote_prefill": False, "remote_block_ids": [1, 2]}
    assert calls(proxy.chat(thinking_token_budget=30, kv_transfer_params=handoff)) == OSLO
    first, second = engine.generations()
    assert [(one["extra_args"] or {}).get("kv_transfer_params") for one in (first, second)] == [handoff, None]
    eventually(lambda: first["id"] in (engine.state / "aborted.jsonl").read_text())


def shape(response):
    """The status, and the keys of a response or of a stream's events, apart from those that tell nothing."""
    texts = [line[6:] for line in response.text.splitlines() if line.startswith("data: {")] or [response.text]
    bodies = list(map(json.loads, texts))
    choices = [one for body in bodies for one in body.get("choices", [])]
    return response.status_code, {key for part in (*bodies, *choices) for key in part}


@pytest.mark.parametrize("parsers", ["no parser", "both parsers"])
def test_the_stand_in_answers_the_recipes_requests_as_vllm_does(both, pair, stack, parsers):
    real, alone, _ = both("Qwen3", parsers)
    stand_in, proxy = pair(Vllm(version=(0, 36, 0), parser=parsers == "both parsers", write_calls=as_hermes))
    for fields in (
        *({}, {"messages": second_turn()}, {"tools": None}, {"tool_choice": "required"}, {"n": 2}),
        *({"response_format": FORMAT}, {"response_format": FORMAT, "tools": None}, {"reasoning_effort": "low"}),
        {"structured_outputs": {"choice": ["a"]}},
    ):
        stand_in.script(hermes('{"city": Oslo}'), *["No."] * 8)
        proxy.chat(max_tokens=200, **fields)
    direct = Proxy(stand_in.url)
    stack.enter_context(direct.http)
    sent = {(seen.path, seen.raw) for seen in stand_in.requests}
    assert {path for path, _ in sent} >= {"/version", "/tokenize", "/detokenize", "/v1/completions", "/v1/models"}
    for path, raw in sorted(sent):
        body = json.loads(raw) if raw else None
        stand_in.script("No.", "No.")
        real.script("No.")
        ours = direct.post(path, body) if body else direct.http.get(path)
        for key in (key for key in ("prompt", "tokens") if isinstance((body or {}).get(key), list)):
            body[key] = alone.post("/tokenize", {"prompt": text_of(body[key])}, JSON).json()["tokens"]
        theirs = alone.post(path, body, JSON) if body else alone.http.get(path)
        (our_status, our_keys), (status, keys) = shape(ours), shape(theirs)
        assert (our_status, our_keys - keys) == (status, set()), (path, raw, theirs.text)
