"""Sound requests, straight to each engine and through toolmend. docs/engines.md explains each difference."""

import json
from contextlib import contextmanager

import pytest

from tests.support.llamacpp import HERMES_TEMPLATE, THINKING_TEMPLATE, last_prompt, llama_server
from tests.support.ollama import THINKING
from tests.support.parrot import write_parrot
from tests.support.proxy import ARGUMENTS, QUESTION, Proxy, choice, hermes, in_thread, second_turn
from tests.support.recurrent import write_recurrent

XML = "<tool_call>\n<function=get_weather>\n<parameter=city>\nOslo\n</parameter>\n</function>\n</tool_call>"
# name: (more fields of the request, the reply)
TURNS = {
    "no tools": ({"tools": None}, "{think}It rains."),
    "answer": ({}, "{think}It rains."),
    "call": ({}, "{think}{call}"),
    "words and a call": ({}, "{think}Let me look.\n{call}"),
    "second turn": ({"messages": second_turn()}, "{think}It rains."),
    "stop string": ({"stop": ["al"]}, "{think}It rains all day."),
    "token limit": (
        {"max_tokens": 14},
        "{think}It rains all day long, and by night we expect some hail from the west.",
    ),
}
TOOLS_IN_MESSAGES = {"prompt", "prompt_tokens"}
# (engine, turn): what differs
DIFFERENCES = {
    ("old_llama", "answer"): TOOLS_IN_MESSAGES,
    ("old_llama", "stop string"): TOOLS_IN_MESSAGES | {"content"},
    ("parsing_qwen", "stop string"): {"content"},
    ("old_llama", "token limit"): TOOLS_IN_MESSAGES,
    ("old_llama", "call"): TOOLS_IN_MESSAGES | {"content"},
    ("old_llama", "words and a call"): TOOLS_IN_MESSAGES | {"content"},
    ("old_llama", "second turn"): {"status"},
}


def seen(response, prompt):
    if response.status_code != 200:
        return {"status": response.status_code}
    message = choice(response)["message"]
    functions = [call["function"] for call in message.get("tool_calls") or []]
    return {
        "status": 200,
        "prompt": prompt(),
        # Whitespace beside markup that was taken off is not compared.
        "content": (message.get("content") or "").strip(),
        "reasoning": (message.get("reasoning_content") or message.get("reasoning") or "").strip(),
        "calls": [(function["name"], json.loads(function["arguments"])) for function in functions],
        "finish_reason": choice(response)["finish_reason"],
        "system_fingerprint": response.json().get("system_fingerprint"),
        "has_timings": "timings" in response.json(),
        **{key: response.json()["usage"][key] for key in ("prompt_tokens", "completion_tokens")},
    }


@contextmanager
def scripted_engine(request, name, reply):
    """The engine's URL, and a function that gives its last prompt."""
    if name != "llama.cpp":
        engine = request.getfixturevalue(name)
        engine.script(reply, *([THINKING] if name == "ollama" else []))
        yield engine.url, lambda: engine.prompts()[-1]
        return
    model = request.getfixturevalue("tmp_path") / "m.gguf"
    write_parrot(model, reply)
    server = request.getfixturevalue("program")("llama-server")
    with llama_server(server, model, "--chat-template-file", HERMES_TEMPLATE, "--slots") as url:
        yield url, lambda: last_prompt(url)


FORMS = {
    "llama.cpp": {"think": "", "call": hermes()},
    "ollama": {"think": "<think>Hm.</think>", "call": hermes()},
    "parsing_qwen": {"think": "Hm.\n</think>\n\n", "call": XML},
    "old_llama": {"think": "", "call": f"<function=get_weather>{ARGUMENTS}</function>"},
}


@pytest.mark.parametrize("turn", TURNS)
@pytest.mark.parametrize("name", FORMS)
def test_toolmend_changes_nothing_that_the_manual_does_not_name(request, name, turn):
    fields, reply = TURNS[turn]
    with scripted_engine(request, name, reply.format(**FORMS[name])) as (url, prompt), in_thread(url) as proxy:
        direct, through = both_ways(url, proxy, prompt, **fields)
    assert through["status"] == 200
    differences = {key for key in direct if direct[key] != through[key]}
    assert differences == DIFFERENCES.get((name, turn), set()), {
        key: (direct[key], through[key]) for key in differences
    }


def both_ways(url, proxy, prompt, **fields):
    engine = Proxy(url)
    with engine.http:
        direct = seen(engine.chat({"content-type": "application/json"}, temperature=0, **fields), prompt)
    return direct, seen(proxy.chat(temperature=0, **fields), prompt)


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
        direct, through = both_ways(url, proxy, lambda: last_prompt(url), **fields)
    assert (through["reasoning"], through["content"]) == expected
    assert through["prompt"] == direct["prompt"]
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
