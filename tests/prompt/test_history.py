"""No earlier turn may break a later one."""

import json
import re

import pytest

from tests.support.engine import Refuse
from tests.support.engines import Ollama09, Sglang, Vllm
from tests.support.proxy import ARGUMENTS, QUESTION, content, past_call, second_turn


def sent(engine, proxy, messages, **fields):
    engine.script("Fine.")
    assert content(proxy.chat(messages=messages, **fields)) == "Fine."
    return engine.last.body["messages"]


def test_an_sdks_echo_becomes_plain_messages(engine, proxy):
    call = past_call() | {"index": 0}
    call["function"]["parsed_arguments"] = None
    echoed = {
        "role": "assistant",
        "content": None,
        "tool_calls": [call],
        "reasoning": "Hm.",
        "reasoning_content": "Hm.",
    }
    echoed |= dict.fromkeys(["parsed", "refusal", "audio", "annotations", "function_call"])
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b", "cache_control": {}}]
    history = [{"role": "developer", "content": "One."}, {"role": "system", "content": parts}, QUESTION, echoed]
    assert sent(engine, proxy, [*history, {"role": "tool", "tool_call_id": "call_1", "content": parts, "mine": 1}]) == [
        {"role": "system", "content": "One.\n\na\nb"},
        QUESTION,
        {"role": "assistant", "content": "", "tool_calls": [past_call()], "reasoning": "Hm."},
        {"role": "tool", "tool_call_id": "call_1", "content": [parts[0], parts[0] | {"text": "b"}], "mine": 1},
    ]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("", {}),
        (None, {}),
        ({"city": "Oslo"}, {"city": "Oslo"}),
        ("{'city': 'Oslo',}", {"city": "Oslo"}),
        ('{"city": "Os', {"unparsed_arguments": '{"city": "Os'}),
        ("[1]", {"unparsed_arguments": "[1]"}),
    ],
)
def test_past_arguments_are_always_a_json_object(engine, proxy, given, expected):
    (call,) = sent(engine, proxy, second_turn(past_call(arguments=given)))[1]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == expected


@pytest.mark.parametrize(
    ("kind", "field"), [(Vllm, "reasoning"), (Ollama09, "reasoning"), (Sglang, "reasoning_content")]
)
@pytest.mark.parametrize("given", ["reasoning", "reasoning_content"])
def test_reasoning_goes_back_in_the_field_that_the_engine_reads(pair, kind, field, given):
    history = [QUESTION, {"role": "assistant", "content": "A.", given: "Hm."}, QUESTION]
    assert sent(*pair(kind()), history)[1] == {"role": "assistant", "content": "A.", field: "Hm."}


def test_both_token_limits_become_one(engine, proxy):
    sent(engine, proxy, [QUESTION], max_tokens=5, max_completion_tokens=7)
    assert engine.last.body["max_tokens"] == 7
    assert "max_completion_tokens" not in engine.last.body


def ids(messages):
    asked = [call["id"] for message in messages for call in message.get("tool_calls", [])]
    assert asked == [message["tool_call_id"] for message in messages if message["role"] == "tool"]
    return asked


def test_mistral_gets_nine_letters_and_digits_and_the_same_ones_each_time(pair):
    engine, proxy = pair(Vllm(model="mistralai/Devstral-Small"))
    history = second_turn(past_call("call_1"), past_call("a1b2c3d4e"))
    first = ids(sent(engine, proxy, history))
    assert all(re.fullmatch("[A-Za-z0-9]{9}", one) for one in first)
    assert ids(sent(engine, proxy, history + second_turn()))[:2] == [first[0], "a1b2c3d4e"]


def test_kimi_gets_names_and_a_running_count(pair):
    history = second_turn(past_call("0"), past_call("0", name="other")) + second_turn(past_call("0"))
    expected = ["functions.get_weather:0", "functions.other:1", "functions.get_weather:2"]
    assert ids(sent(*pair(Vllm(model="moonshotai/Kimi-K2-Instruct")), history)) == expected


def test_missing_ids_are_made_and_paired_in_order(engine, proxy):
    assert len(set(ids(sent(engine, proxy, second_turn(past_call(None), past_call(None)))))) == 2


def test_llama_31_gets_one_call_a_turn(pair):
    def check(messages):
        if any(len(message.get("tool_calls", [])) > 1 for message in messages):
            raise Refuse("This model only supports single tool-calls at once!")

    history = second_turn(past_call("a"), past_call("b"))
    history[2:] = reversed(history[2:])
    messages = sent(*pair(Vllm(template_check=check)), history)
    assert [message["role"] for message in messages] == ["user", "assistant", "tool", "assistant", "tool"]
    assert ids(messages) == ["a", "b"]


def test_a_late_system_message_becomes_a_users_where_the_template_refuses_it(pair):
    def check(messages):
        if any(message["role"] == "system" for message in messages[1:]):
            raise Refuse("System message must be at the beginning.")

    messages = sent(*pair(Vllm(template_check=check)), [QUESTION, {"role": "developer", "content": "Be brief."}])
    assert messages == [{"role": "user", "content": "Weather in Oslo?\n\nBe brief."}]


def test_a_template_of_only_user_and_assistant_gets_everything_written_out(pair):
    def check(messages):
        if [message["role"] for message in messages] != ["user", "assistant"] * (len(messages) // 2) + ["user"]:
            raise Refuse("Conversation roles must alternate user/assistant/user/assistant/...")

    engine, proxy = pair(Vllm(template_check=check, template_has_tools=False))
    question, call, results = sent(engine, proxy, second_turn(past_call("a"), past_call("b")))
    assert "The weather." in question["content"]
    assert call["content"].count(ARGUMENTS) == 2
    assert re.findall(r"<tool_response>\n(.*)\n", results["content"]) == ["result 0", "result 1"]
    assert "tools" not in engine.last.body


def test_a_longer_history_starts_with_the_same_prompt(pair):
    engine, proxy = pair(Vllm(template_has_tools=False, prompt_end=""))
    sent(engine, proxy, second_turn())
    before = engine.last.prompt
    sent(engine, proxy, second_turn() + second_turn()[1:])
    assert engine.last.prompt.startswith(before)


def test_an_image_with_a_null_text_in_a_result_is_taken(engine, proxy):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,QUJD"}, "text": None}
    history = second_turn()
    history[-1]["content"] = [{"type": "text", "text": "Here."}, image]
    assert sent(engine, proxy, history)[-1]["content"][1] == image
