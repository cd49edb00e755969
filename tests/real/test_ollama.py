import subprocess
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from tests.support.ollama import PLAIN, QWEN3_5, QWEN3_CODER, THINKING, TOOLS
from tests.support.parrot import write_parrot
from tests.support.proxy import ARGUMENTS, OSLO, QUESTION, WEATHER, calls, choice, command, content, eventually, hermes

XML = "<tool_call>\n<function=get_weather>\n<parameter=city>\nOslo\n</function>\n</tool_call>"
ROME = '{"city": "Rome"}'
LONG = [
    {"role": "user", "content": "The task."},
    *[{"role": role, "content": "x" * 900} for role in ("assistant", "user") * 3],
]


@pytest.mark.parametrize(
    ("reply", "modelfile"),
    [(hermes("{'city': 'Oslo'}"), TOOLS), (XML, QWEN3_CODER), (hermes(), PLAIN)],
    ids=["generic", "qwen3-coder", "no tools"],
)
def test_a_call_that_its_parser_swallows_or_refuses_arrives(ollama, before, reply, modelfile):
    ollama.script(reply, modelfile)
    assert calls(before(ollama).chat(temperature=0)) == OSLO
    assert "The weather." in ollama.prompts()[-1]


def test_long_numbers_keep_their_digits(ollama, before):
    ollama.script(hermes('{"n": 12345678901234567891}', "f"))
    tools = [{"type": "function", "function": {"name": "f"}}]
    assert calls(before(ollama).chat(tools=tools, temperature=0)) == [("f", '{"n": 12345678901234567891}')]


@pytest.mark.parametrize("tools", [[WEATHER], None], ids=["tools", "no tools"])
def test_a_prompt_is_refused_and_never_cut(ollama, before, tools):
    ollama.script("It rains.")
    response = before(ollama, max_context=0).chat(messages=LONG, tools=tools)
    assert (response.status_code, "context length" in response.json()["error"]["message"]) == (400, True)


@pytest.mark.parametrize("off", [{"chat_template_kwargs": {"enable_thinking": False}}, {"reasoning_effort": "none"}])
@pytest.mark.parametrize("tools", [[WEATHER], None], ids=["tools", "no tools"])
def test_thinking_can_be_switched_off(ollama, before, off, tools):
    ollama.script("It rains.", QWEN3_5)
    message = choice(before(ollama).chat(tools=tools, temperature=0, **off))["message"]
    assert message == {"role": "assistant", "content": "It rains."}
    assert ollama.prompts()[-1].endswith("</think>\n\n")


def test_an_effort_does_not_fail_a_model_that_does_not_think(ollama, before):
    ollama.script("It rains.")
    assert content(before(ollama).chat(reasoning_effort="low", temperature=0)) == "It rains."


def test_a_call_that_the_model_only_considers_is_reasoning(ollama, before):
    ollama.script(f"Maybe {hermes()}? No.</think>It rains.", QWEN3_5)
    response = before(ollama).chat(temperature=0)
    assert (content(response), calls(response)) == ("It rains.", [])


def test_token_counts_are_true_also_when_the_prompt_is_cached(ollama, before):
    ollama.script("It rains.", PLAIN)
    proxy = before(ollama)
    body = {"model": "m", "max_tokens": 20, "messages": [QUESTION]}
    used = [proxy.post("/v1/messages", body).json()["usage"]["input_tokens"] for _ in range(2)]
    counted = proxy.post("/v1/messages/count_tokens", body).json()["input_tokens"]
    # Each byte is a token, but for the template's own two.
    expected = len(ollama.prompts()[-1].replace("<|im_start|>", "_").replace("<|im_end|>", "_"))
    assert [*used, counted] == [expected] * 3


def test_a_forced_call_is_bound_after_the_reasoning(ollama, before):
    ollama.script("<think>Let me see.</think>", THINKING)
    tool = {"function": {"name": "pick", "parameters": {"properties": {"a": {"const": 1}}, "required": ["a"]}}}
    response = before(ollama).chat(
        tools=[tool | {"type": "function"}], tool_choice="required", temperature=0, max_tokens=300
    )
    assert (calls(response), choice(response)["message"]["reasoning_content"]) == (
        [("pick", '{"a": 1}')],
        "Let me see.",
    )


def test_a_turn_on_the_raw_route_replays_also_when_redacted(ollama, before, tmp_path):
    ollama.script("On it. " + hermes(ARGUMENTS + "}"))
    assert calls(before(ollama, record=tmp_path).chat(temperature=0)) == OSLO
    eventually(lambda: list(tmp_path.glob("*.jsonl")))
    for flags in (["--redact"], []):
        subprocess.run(command("replay", tmp_path, *flags), check=True, capture_output=True)


def test_a_forced_call_keeps_the_modelfiles_stop_strings(ollama, before):
    ollama.script(f"{hermes()}<|user|>Do Rome.{hermes(ROME)}", THINKING + '\nPARAMETER stop "<|user|>"')
    assert calls(before(ollama).chat(tool_choice="required", temperature=0)) == OSLO


def test_options_and_keep_alive_reach_ollama(ollama, before):
    ollama.script("It rains all day.")
    response = before(ollama).chat(temperature=0, options={"num_ctx": 2048, "stop": ["all"]}, keep_alive="3h")
    assert content(response).strip() == "It rains"
    loaded = httpx.get(f"{ollama.url}/api/ps", trust_env=False).json()["models"][0]
    assert loaded["context_length"] == 2048
    assert datetime.fromisoformat(loaded["expires_at"]) - datetime.now(UTC) > timedelta(hours=2)


def test_an_effort_of_none_may_be_nested(ollama, before):
    ollama.script("It rains.", THINKING)
    assert content(before(ollama).chat(temperature=0, reasoning={"effort": "none"})) == "It rains."
    assert ollama.prompts()[-1].endswith("<think>\n\n</think>\n\n")


def test_a_reply_that_ollama_ends_for_repeating_is_cut_off(ollama, before):
    write_parrot(ollama.folder / "stutter.gguf", "Well, no", repeats_last=True)
    ollama.load(ollama.folder / "stutter.gguf", TOOLS)
    response = before(ollama).chat(temperature=0)
    assert choice(response)["finish_reason"] == "length" and content(response).startswith("Well, nonono")
