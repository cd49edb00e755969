"""The same requests, straight to each real engine and through toolmend.

Whatever differs must be a row of "Differences from the engine alone", and each row must be shown by a test.
"""

import re
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import httpx
import pytest

from tests.real.sameness import LONG, SOUND, UNSOUND, Turn, differences, ollamas_result, reply_of, result
from tests.support.llamacpp import HERMES_TEMPLATE, last_prompt, llama_server
from tests.support.ollama import THINKING
from tests.support.parrot import write_parrot
from tests.support.proxy import ARGUMENTS, hermes, in_thread
from tests.support.vllm import FAMILIES, FLAGS

ROOT = Path(__file__).parents[2]
TURNS = SOUND | UNSOUND
PROMPT = {"asked prompt", "prompt_tokens", "total_tokens", "asked max_tokens", "asked tokens"}
READING = {"content", "reasoning", "calls", "finish_reason", "reasoning_tokens"}
# The thought and the call, as each engine's model writes them.
FORMS = {
    "llama.cpp": ("", hermes()),
    "Ollama": ("<think>{}</think>", hermes()),
    "LMDeploy 0.18": (FAMILIES["Qwen3.6"].thought, FAMILIES["Qwen3.6"].call),
    "LMDeploy 0.6": ("", f"<function=get_weather>{ARGUMENTS}</function>"),
} | {
    f"vLLM, {name}, {flags}": (family.thought, family.call, family.answer)
    for name, family in FAMILIES.items()
    for flags in FLAGS
}


@dataclass(frozen=True)
class Difference:
    """What may differ where `where` matches "engine: turn". It must differ in the case that is `shown_by`."""

    keys: set
    where: str
    shown_by: str


# By the words with which each row of the manual begins.
DIFFERENCES = {
    "The engine's own grammar": Difference({"calls"}, "llama.cpp: (unknown|lost)", "llama.cpp: unknown key"),
    "`model`": Difference({"model"}, "llama.cpp", "llama.cpp: answer"),
    "On Ollama, a message's parts": Difference(PROMPT, "Ollama: parts", "Ollama: parts of text"),
    "Calls and reasoning are read without a parser flag": Difference(
        READING | {"status"}, "vLLM.*, (no|tool|reasoning) parser:", "vLLM, Qwen3, no parser: call"
    ),
    "A call to an undeclared tool": Difference({"calls"}, ": unknown tool", "vLLM, Qwen3, both parsers: unknown tool"),
    "A call that breaks a `strict` schema": Difference({"status"}, ": strict", "vLLM, Qwen3, both parsers: strict"),
    "An example of a call": Difference({"content"}, ": example", "vLLM, Qwen3.6, both parsers: example"),
    'Under `tool_choice: "none"`': Difference(PROMPT, ": tool_choice none", "llama.cpp: tool_choice none"),
    "A tool's description may be longer": Difference(
        PROMPT, "(Gemma|gpt-oss|Ollama).*: hidden schema", "vLLM, Gemma 4, both parsers: hidden schema"
    ),
    "`reasoning_tokens`": Difference({"reasoning_tokens"}, "vLLM", "vLLM, Qwen3, both parsers: answer"),
    "A stop string ends the answer": Difference(
        {"content", "asked stop", "completion_tokens", "total_tokens", "system_fingerprint"},
        ": stop string",
        "LMDeploy 0.18: stop string",
    ),
    "On LMDeploy 0.6": Difference(PROMPT | {"status", "content"}, "LMDeploy 0.6", "LMDeploy 0.6: second turn"),
}
# Rows that need more than one request, and the tests that show them.
SHOWN_ELSEWHERE = {
    "A [thought may be ended]": "test_vllm.py::test_the_models_own_token_limit_holds_for_all_attempts",
    "Whitespace beside markup": "test_vllm.py::test_reasoning_has_one_name_and_no_whitespace_around_it",
    "`reasoning` is called": "test_vllm.py::test_reasoning_has_one_name_and_no_whitespace_around_it",
    "A control token": "test_vllm.py::test_a_control_token_of_no_dialect_stays",
    "`token_ids`": "test_vllm.py::test_a_thought_is_ended_although_token_ids_are_asked_for",
    "If the last message": "test_llamacpp_alone.py::test_a_thinking_model_on_llamacpp_thinks_as_it_does_alone",
}


@contextmanager
def scripted(request, engine, reply):
    """Gives the engine's URL, and a function for what its core was last asked."""
    if engine == "llama.cpp":
        model = request.getfixturevalue("tmp_path") / "m.gguf"
        write_parrot(model, reply)
        server = request.getfixturevalue("program")("llama-server")
        with llama_server(server, model, "--chat-template-file", HERMES_TEMPLATE, "--slots") as url:
            yield url, lambda: {"prompt": last_prompt(url)} | sampling_in_slot(url)
    elif engine == "Ollama":
        server = request.getfixturevalue("ollama")
        server.script(reply, THINKING)
        yield server.url, lambda: {"prompt": server.prompts()[-1]}
    else:
        if engine.startswith("vLLM"):
            server = request.getfixturevalue("vllms")(*engine.split(", ")[1:])
        else:
            server = request.getfixturevalue("parsing_qwen" if engine.endswith("18") else "old_llama")
        server.script({"text": reply, "pause": 0})
        yield server.url, lambda: first_generation(server)


def sampling_in_slot(url):
    settings = httpx.get(f"{url}/slots", trust_env=False).json()[0]["params"]
    return {key: settings[key] for key in ("temperature", "top_p", "top_k", "min_p", "seed", "repeat_penalty")}


def first_generation(server):
    first = server.generations()[0]
    (server.state / "seen.jsonl").write_text("")
    return {key: value for key, value in first.items() if key not in ("id", "cached", "ids")}


@pytest.fixture(scope="module")
def proxy_for():
    """One toolmend for each engine that stays, so that it probes only once."""
    with ExitStack() as stack:
        yield cache(lambda url: stack.enter_context(in_thread(url)))


@pytest.mark.parametrize("name", TURNS)
@pytest.mark.parametrize("engine", FORMS)
def test_toolmend_changes_nothing_that_the_manual_does_not_name(request, proxy_for, stack, engine, name):
    turn = TURNS[name]
    with scripted(request, engine, reply_of(turn, *FORMS[engine])) as (url, asked):
        proxy = stack.enter_context(in_thread(url)) if engine == "llama.cpp" else proxy_for(url)
        direct, through = (result(way, turn, asked) for way in (url, proxy.url))
    case = f"{engine}: {name}"
    found = differences(direct, through, is_sound=name in SOUND)
    allowed = {key for row in DIFFERENCES.values() if re.search(row.where, case) for key in row.keys}
    assert {key: values for key, values in found.items() if key not in allowed} == {}
    assert all(row.keys & found.keys() for row in DIFFERENCES.values() if row.shown_by == case)
    assert through["status"] == (502 if name == "strict" else 200)
    if name in SOUND and name not in ("token limit", "stop string"):
        words = "" if turn.calls and "gpt-oss" in engine else turn.words.strip()
        assert (through.get("content", ""), through.get("reasoning")) == (words, (FORMS[engine][0] and "Hm.") or None)
        assert through.get("calls", []) == [("get_weather", {"city": "Oslo"})] * turn.calls


OLLAMAS_OWN = {
    "think": Turn({"think": True}),
    "a level": Turn({"think": "high"}),
    "options": Turn({"options": {"temperature": 0, "top_k": -1, "seed": -1, "num_ctx": 2048, "repeat_last_n": -1}}),
    "token limit": Turn({"tools": None, "options": {"temperature": 0, "num_predict": 12}}, LONG),
} | {name: SOUND[name] for name in ("no tools", "answer", "call", "words and a call", "system message", "example")}


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("name", OLLAMAS_OWN)
def test_on_ollamas_own_api_nothing_differs(ollama, proxy_for, name, stream):
    turn = OLLAMAS_OWN[name]
    ollama.script(reply_of(turn, *FORMS["Ollama"]), THINKING)
    results = [
        ollamas_result(url, turn, stream=stream) | {"prompt": ollama.prompts()[-1]}
        for url in (ollama.url, proxy_for(ollama.url).url)
    ]
    assert results[1] == results[0]


def test_each_row_of_the_manual_is_shown_by_a_test():
    section = (ROOT / "docs/engines.md").read_text("utf-8").split("## Differences from the engine alone")[1]
    rows = re.findall(r"^\| \**(.*?) \|", section.split("\n## ")[0], re.MULTILINE)[2:]
    starts = [*DIFFERENCES, *SHOWN_ELSEWHERE]
    assert sorted(next((start for start in starts if row.startswith(start)), row) for row in rows) == sorted(starts)
    cases = {f"{engine}: {name}" for engine in FORMS for name in TURNS}
    assert {row.shown_by for row in DIFFERENCES.values()} <= cases
    for path, test in (name.split("::") for name in SHOWN_ELSEWHERE.values()):
        assert f"def {test}(" in (ROOT / "tests/real" / path).read_text("utf-8")
