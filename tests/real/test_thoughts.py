"""Each trigger for ending a thought, and reasoning that is given back, on the real llama.cpp and Ollama.

A parrot starts its one reply anew after any prompt, so what follows the closed block is the same words as content.
"""

from pathlib import Path

import openai
import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI

from tests.support.llamacpp import llama_server
from tests.support.ollama import QWEN3_5
from tests.support.parrot import write_parrot
from tests.support.proxy import QUESTION, WEATHER, choice, hermes, in_thread
from tests.support.relay import Relay

THOUGHT = "Perhaps the quick brown fox jumps over a lazy dog, while sixty zebras vex my grumpy neighbour."
TEMPLATE = Path(__file__).parents[1] / "support" / "thinking.jinja"


@pytest.fixture(params=["llama.cpp", "ollama"])
def thinker(request, stack, program, tmp_path):
    """Starts a model whose prompt opens a think block, and returns a relay that keeps its prompts, and a proxy."""

    def start(reply, **options):
        if request.param == "ollama":
            ollama = request.getfixturevalue("ollama")
            ollama.script(reply, f"{QWEN3_5}\nPARAMETER num_ctx 8192", **options)
            url = ollama.url
        else:
            write_parrot(tmp_path / "m.gguf", reply, **options)
            flags = ("--chat-template-file", TEMPLATE, "--threads", 1)
            url = stack.enter_context(llama_server(program("llama-server"), tmp_path / "m.gguf", *flags))
        relay = stack.enter_context(Relay(url))
        relay.reads_to_the_end = request.param == "ollama"
        return relay, stack.enter_context(in_thread(relay.url))

    return start


def texts(response):
    message = choice(response)["message"]
    return message["reasoning_content"], message["content"]


def test_the_budget_the_token_limit_and_a_reply_that_is_only_a_thought(thinker, logged):
    relay, proxy = thinker(THOUGHT)
    prompt_tokens = set()
    for tools in ([WEATHER], None):
        response = proxy.chat(temperature=0, tools=tools)
        assert (texts(response), logged(response)["ended_thoughts"]) == ((THOUGHT, THOUGHT), ["only_thought"])
        whole = response.json()["usage"]["completion_tokens"] // 2

        response = proxy.chat(temperature=0, tools=tools, thinking_budget_tokens=5)
        reasoning, content = texts(response)
        assert (THOUGHT.startswith(reasoning), 5 <= len(reasoning) < 40, content) == (True, True, THOUGHT)
        assert "".join(relay.last.body["prompt"].split()).endswith("".join(f"<think>{reasoning}</think>".split()))
        usage = response.json()["usage"]
        assert 5 <= usage["completion_tokens"] - whole < 20 and usage["prompt_tokens"] > 20
        assert logged(response)["ended_thoughts"] == ["budget"]
        prompt_tokens.add(usage["prompt_tokens"])
    assert len(prompt_tokens) == 2

    response = proxy.chat(temperature=0, max_tokens=20)
    assert logged(response)["ended_thoughts"] == ["token_limit"]
    assert THOUGHT.startswith(texts(response)[1]) and choice(response)["finish_reason"] == "length"


def test_a_loop(thinker, logged):
    _, proxy = thinker(THOUGHT + " ", loops=True)
    response = proxy.chat(temperature=0, tools=None, max_tokens=2500)
    reasoning, content = texts(response)
    assert (4000 <= len(reasoning) < 4700, content.startswith(THOUGHT)) == (True, True)
    assert logged(response)["ended_thoughts"] == ["loop"]


def test_a_copy_of_the_prompt_is_no_loop(thinker):
    _, proxy = thinker(THOUGHT + " ", loops=True)
    messages = [{"role": "user", "content": f"{THOUGHT} " * 20}]
    response = proxy.chat(temperature=0, tools=None, max_tokens=2500, messages=messages)
    assert len(texts(response)[0]) > 4700 and "toolmend" not in response.json()


def test_a_stop_string_waits_for_the_answer(thinker):
    _, proxy = thinker("The Task: is easy.</think>Quite wet. Task: none")
    response = proxy.chat(temperature=0, stop=["Task:"])
    assert (texts(response), choice(response)["finish_reason"]) == (("The Task: is easy.", "Quite wet. "), "stop")


def test_a_call_that_is_only_weighed_after_the_cut_is_not_sent(thinker):
    relay, proxy = thinker(f"Maybe {hermes()} No.</think>Shall I?")
    relay.script(THOUGHT)
    message = choice(proxy.chat(temperature=0))["message"]
    assert "tool_calls" not in message and message["content"].endswith("No.Shall I?")


def test_a_modelfiles_token_limit_counts_as_the_limit(ollama, before, logged):
    ollama.script(THOUGHT + " ", f"{QWEN3_5}\nPARAMETER num_predict 120", loops=True)
    response = before(ollama).chat(temperature=0)
    assert logged(response)["ended_thoughts"] == ["token_limit"]
    assert response.json()["usage"]["completion_tokens"] == 120


def test_langchain_drops_reasoning_and_gets_the_prompt_of_a_client_that_keeps_it(thinker):
    relay, proxy = thinker("Norway, surely.</think>" + hermes())
    settings = {"base_url": f"{proxy.url}/v1", "api_key": "x"}
    request = {"model": "m", "tools": [WEATHER], "temperature": 0}
    chat = openai.OpenAI(**settings).chat.completions
    kept = chat.create(messages=[QUESTION], **request).choices[0].message
    result = {"role": "tool", "tool_call_id": kept.tool_calls[0].id, "content": "Sun"}
    chat.create(messages=[QUESTION, kept, result], **request)
    with_reasoning = relay.last.body["prompt"]

    model = ChatOpenAI(model="m", temperature=0, **settings).bind_tools([WEATHER])
    history = [HumanMessage(QUESTION["content"])]
    dropped = model.invoke(history)
    assert "Norway" not in dropped.model_dump_json()
    model.invoke([*history, dropped, ToolMessage("Sun", tool_call_id=dropped.tool_calls[0]["id"])])
    assert "Norway, surely." in with_reasoning and relay.last.body["prompt"] == with_reasoning
