"""Sound requests, straight to each engine and through toolmend. docs/engines.md explains each difference."""

import json
from contextlib import contextmanager

import httpx
import pytest

from tests.support.llamacpp import HERMES_TEMPLATE, llama_server
from tests.support.ollama import THINKING
from tests.support.parrot import write_parrot
from tests.support.proxy import ARGUMENTS, Proxy, choice, eventually, hermes, in_thread, second_turn

XML = "<tool_call>\n<function=get_weather>\n<parameter=city>\nOslo\n</parameter>\n</function>\n</tool_call>"
# name: (more fields of the request, the reply)
TURNS = {
    "no tools": ({"tools": None}, "{think}It rains."),
    "answer": ({}, "{think}It rains."),
    "call": ({}, "{think}{call}"),
    "words and a call": ({}, "{think}Let me look.\n{call}"),
    "second turn": ({"messages": second_turn()}, "{think}It rains."),
    "token limit": (
        {"max_tokens": 14},
        "{think}It rains all day long, and by night we expect some hail from the west.",
    ),
}
TOOLS_IN_MESSAGES = {"prompt", "prompt_tokens"}
# (engine, turn): what differs
DIFFERENCES = {
    ("old_llama", "answer"): TOOLS_IN_MESSAGES,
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
        yield url, lambda: eventually(lambda: httpx.get(f"{url}/slots", trust_env=False).json()[0]["prompt"])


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
        engine = Proxy(url)
        with engine.http:
            direct = seen(engine.chat({"content-type": "application/json"}, temperature=0, **fields), prompt)
        through = seen(proxy.chat(temperature=0, **fields), prompt)
    assert through["status"] == 200
    differences = {key for key in direct if direct[key] != through[key]}
    assert differences == DIFFERENCES.get((name, turn), set()), {
        key: (direct[key], through[key]) for key in differences
    }
