"""Reasoning that a client drops is put back."""

import pytest

from tests.support.engine import as_hermes
from tests.support.engines import Vllm, Windowed
from tests.support.proxy import CITY, QUESTION, choice, hermes, past_call, second_turn

THOUGHT = "<think>Oslo is in Norway.</think>"
SHOWN = "<think>Oslo is in Norway.</think><tool_call>"


def showing_reasoning(kind):
    class Showing(kind):
        def render(self, body, tools):
            messages = [
                one | {"content": f"<think>{one['reasoning']}</think>{one['content']}"} if one.get("reasoning") else one
                for one in body["messages"]
            ]
            return super().render(body | {"messages": messages}, tools)

    return Showing(write_calls=as_hermes)


def first_turn(engine, proxy, thought=THOUGHT, headers=None):
    engine.script(thought + hermes(), "Sunny.", "Sunny.", "Sunny.")
    return second_turn(past_call(choice(proxy.chat(headers))["message"]["tool_calls"][0]["id"]))


def test_on_chat_it_is_put_back_for_the_same_key_and_model_and_never_replaces_the_clients(pair):
    engine, proxy = pair(showing_reasoning(Vllm))
    ann = {"authorization": "Bearer ann"}
    history = first_turn(engine, proxy, headers=ann)
    own = [history[0], history[1] | {"reasoning_content": "Mine."}, history[2]]
    for headers, fields, is_shown in [
        (ann, {}, True),
        ({"authorization": "Bearer bob"}, {}, False),
        (ann, {"model": "other"}, False),
        (ann, {"messages": own}, False),
    ]:
        engine.script("Sunny.")
        proxy.chat(headers, **{"messages": history} | fields)
        assert (SHOWN in engine.last.prompt) == is_shown
    assert "<think>Mine.</think>" in engine.last.prompt


@pytest.mark.parametrize("stream", [False, True])
def test_on_messages_and_responses(pair, stream):
    engine, proxy = pair(showing_reasoning(Vllm))
    engine.script(*[THOUGHT + hermes(), "Sunny."] * 2)
    body = {"model": "m", "stream": stream, "max_tokens": 99, "tools": [{"name": "get_weather", "input_schema": CITY}]}
    call_id = "toolu_" + proxy.post("/v1/messages", body | {"messages": [QUESTION]}).text.split("toolu_")[1][:24]
    use = {"type": "tool_use", "id": call_id, "name": "get_weather", "input": {"city": "Oslo"}}
    result = {"type": "tool_result", "tool_use_id": call_id, "content": "Sun"}
    history = [QUESTION, {"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    proxy.post("/v1/messages", body | {"messages": history})
    assert SHOWN in engine.last.prompt

    body = {"model": "m", "stream": stream, "tools": [{"type": "function", "name": "get_weather", "parameters": CITY}]}
    call_id = proxy.post("/v1/responses", body | {"input": "Oslo?"}).text.split('"call_id":"')[1][:29]
    call = {"type": "function_call", "call_id": call_id, "name": "get_weather", "arguments": '{"city":"Oslo"}'}
    result = {"type": "function_call_output", "call_id": call_id, "output": "Sun"}
    proxy.post("/v1/responses", body | {"input": [QUESTION, call, result]})
    assert SHOWN in engine.last.prompt


@pytest.mark.parametrize("options", [{"store": "off"}, {"keep_reasoning": False}, {"store": "redis://127.0.0.1:1"}])
def test_without_a_store_the_turn_runs_as_it_is(pair, options):
    engine, proxy = pair(showing_reasoning(Vllm), **options)
    assert choice(proxy.chat(messages=first_turn(engine, proxy)))["message"]["content"] == "Sunny."
    assert "Norway" not in engine.last.prompt


def test_nothing_is_kept_if_the_template_would_not_show_it(pair):
    engine, proxy = pair(Vllm(write_calls=as_hermes))
    proxy.chat(messages=first_turn(engine, proxy))
    assert b"Norway" not in engine.last.raw


def test_it_is_left_out_if_the_prompt_would_not_fit(pair):
    engine, proxy = pair(showing_reasoning(Windowed))
    history = first_turn(engine, proxy, f"<think>{' '.join(map(str, range(1200)))}</think>")
    assert choice(proxy.chat(messages=history, max_tokens=50))["message"]["content"] == "Sunny."
    assert "1199" not in engine.last.prompt


def test_it_pushes_no_stored_response_out(pair):
    engine, proxy = pair(showing_reasoning(Vllm), store_memory=20_000)
    engine.script("Hi.")
    stored = proxy.post("/v1/responses", {"model": "m", "input": "Hi."}).json()["id"]
    for _ in range(30):
        history = first_turn(engine, proxy)
    proxy.chat(messages=history)
    assert SHOWN in engine.last.prompt and proxy.http.get(f"/v1/responses/{stored}").status_code == 200


@pytest.mark.parametrize(
    ("name", "arguments", "is_shown"),
    [
        ("get_weather", '{"days":3.0,"city":"Oslo"}', True),
        ("get_weather", '{"city": "[redacted]", "days": 3}', False),
        ("get_weather", '{"city": "Oslo"}', False),
        ("other", '{"city": "Oslo", "days": 3}', False),
    ],
)
def test_it_is_put_back_only_for_the_very_call_which_then_has_the_models_order(pair, name, arguments, is_shown):
    engine, proxy = pair(showing_reasoning(Vllm))
    engine.script(THOUGHT + hermes(written := '{"city": "Oslo", "days": 3}'), "Sunny.")
    call_id = choice(proxy.chat())["message"]["tool_calls"][0]["id"]
    proxy.chat(messages=second_turn(past_call(call_id, arguments, name)))
    assert (SHOWN in engine.last.prompt) == is_shown and (written if is_shown else arguments) in engine.last.prompt


def test_it_is_forgotten_with_its_response(pair):
    engine, proxy = pair(showing_reasoning(Vllm))
    engine.script(THOUGHT + hermes(), "Sunny.")
    body = {"model": "m", "input": "Oslo?", "tools": [{"type": "function", "name": "get_weather", "parameters": CITY}]}
    made = proxy.post("/v1/responses", body).json()
    assert proxy.http.delete(f"/v1/responses/{made['id']}").status_code == 200
    proxy.chat(messages=second_turn(past_call(made["output"][-1]["call_id"])))
    assert "Norway" not in engine.last.prompt


@pytest.mark.parametrize(
    ("length", "limit", "is_shown"), [(2300, None, False), (2300, 1500, False), (2300, 200, True), (900, 32000, True)]
)
def test_the_reply_keeps_the_room_that_it_would_have_had(pair, length, limit, is_shown):
    engine, proxy = pair(showing_reasoning(Windowed))
    thought = "".join(f"{at * at:x} " for at in range(999))[:length]
    history = first_turn(engine, proxy, f"<think>{thought}</think>")
    assert proxy.chat(messages=history, max_tokens=limit).status_code == 200
    assert (thought.strip() in engine.last.prompt, len(engine.generations)) == (is_shown, 2)
