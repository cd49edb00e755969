"""Thinking and the prompt cache on llama.cpp, alone and through toolmend."""

import pytest

from tests.real.sameness import Turn, result
from tests.support.llamacpp import HERMES_TEMPLATE, THINKING_TEMPLATE, last_prompt, llama_server
from tests.support.parrot import write_parrot
from tests.support.proxy import QUESTION, Proxy, in_thread
from tests.support.recurrent import write_recurrent

FORMAT = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "object"}}}
# name: (flags of the server, more fields of the request, the reply, the reasoning and the content that arrive)
THOUGHTS = {
    "a format": ((), {"tools": None, "response_format": FORMAT}, 'Hm.</think>{"wet": 1}', ("Hm.", '{"wet": 1}')),
    "an effort with reasoning off": (("--reasoning", "off"), {"reasoning_effort": "high"}, "Wet.", ("", "Wet.")),
    "a continued answer": (
        ("--reasoning", "off"),
        {"messages": [QUESTION, {"role": "assistant", "content": "It is"}]},
        " wet.",
        ("", "wet."),
    ),
    "a continued thought": (
        (),
        {"messages": [QUESTION, {"role": "assistant", "content": "", "reasoning_content": "I could"}]},
        " look.</think>Wet.",
        ("look.", "Wet."),
    ),
}


@pytest.mark.parametrize(("flags", "fields", "reply", "expected"), THOUGHTS.values(), ids=THOUGHTS)
def test_a_thinking_model_on_llamacpp_thinks_as_it_does_alone(program, tmp_path, flags, fields, reply, expected):
    write_parrot(tmp_path / "m.gguf", reply)
    flags = ("--chat-template-file", THINKING_TEMPLATE, "--slots", *flags)
    with llama_server(program("llama-server"), tmp_path / "m.gguf", *flags) as url, in_thread(url) as proxy:
        direct, through = (
            {"reasoning": ""} | result(way, Turn(fields), lambda: {"prompt": last_prompt(url)})
            for way in (url, proxy.url)
        )
    assert (through["reasoning"], through["content"]) == expected
    assert through["asked prompt"] == direct["asked prompt"]
    # Alone, llama.cpp repeats the start that the client gave it.
    assert direct["reasoning"].endswith(through["reasoning"]) and direct["content"].endswith(through["content"])


@pytest.mark.parametrize("is_recurrent", [False, True], ids=["transformer", "recurrent"])
def test_as_many_prompt_tokens_are_reused_as_by_llamacpp_alone(program, tmp_path, is_recurrent):
    model = tmp_path / "m.gguf"
    write_recurrent(model) if is_recurrent else write_parrot(model, "It rains.")

    def reused(client, system):
        questions = ["first " * 130, "second " * 110, "second " * 110 + "and more"]
        chats = ([{"role": "system", "content": system}, {"role": "user", "content": text}] for text in questions)
        answers = (client.chat({"content-type": "application/json"}, messages=chat, temperature=0) for chat in chats)
        return [answer.json()["usage"]["prompt_tokens_details"]["cached_tokens"] for answer in answers]

    flags = ("--chat-template-file", HERMES_TEMPLATE, "--cache-ram", 0, "--threads", 1)
    with llama_server(program("llama-server"), model, *flags) as url, in_thread(url) as proxy:
        engine = Proxy(url)
        with engine.http:
            direct = reused(engine, "Be brief. " * 220)
        through = reused(proxy, "Do think. " * 220)
    assert through[0] < 20 and through[1] > 2200, "a new question reuses the system prompt"
    assert all(ours >= 0.9 * theirs for ours, theirs in zip(through[1:], direct[1:], strict=True)), (through, direct)
