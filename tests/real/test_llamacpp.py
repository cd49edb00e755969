import json
import subprocess
from pathlib import Path

import openai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_openai import ChatOpenAI

from tests.support.llamacpp import HERMES_TEMPLATE, grammar, llama_server
from tests.support.parrot import write_parrot
from tests.support.proxy import ARGUMENTS, OSLO, QUESTION, WEATHER, calls, choice, command, hermes, in_thread
from tests.support.relay import Relay

EXAMPLE = '<tool_call>\n{"name": "some_tool", "arguments": {"first": value1, ...}}\n</tool_call>'
UNDECLARED = "Let me look.\n" + hermes(name="search")
# Replies on which llama.cpp's own parser aborts, steers the model or misses the call: (reply, content, has a call).
AWKWARD = {
    "example, then a call": (f"Like this:\n{EXAMPLE}\nNow:\n{hermes()}", f"Like this:\n{EXAMPLE}\nNow:", True),
    "extra brace": ("Let me check.\n" + hermes(ARGUMENTS + "}"), "Let me check.", True),
    "quoted bare JSON": (f'"{{"name": "get_weather", "arguments": {ARGUMENTS}}}"', "", True),
    "no newline": (hermes().replace("\n", ""), "", True),
    "undeclared tool": (UNDECLARED, UNDECLARED, False),
    "call, then prose": (hermes() + "\nOne moment 😀", "One moment 😀", True),
}
BODIES = sorted((Path(__file__).parents[1] / "requests").glob("*.json"))


@pytest.mark.parametrize(("reply", "content", "has_call"), AWKWARD.values(), ids=AWKWARD)
def test_the_openai_sdk_for_two_turns(scripted, reply, content, has_call):
    client = openai.OpenAI(base_url=f"{scripted.url}/v1", api_key="x")

    def turn(messages, text):
        options = {"model": "m", "messages": messages, "tools": [WEATHER], "extra_body": {"grammar": grammar(text)}}
        with client.chat.completions.stream(**options) as stream:
            return stream.get_final_completion().choices[0].message

    message = turn([QUESTION], reply)
    made = message.tool_calls or []
    assert (message.content or "", [(c.function.name, c.function.arguments) for c in made]) == (
        content,
        OSLO * has_call,
    )
    after = {"role": "tool", "tool_call_id": made[0].id, "content": "rain"} if made else QUESTION
    assert turn([QUESTION, message, after], "It rains.").content == "It rains."


@pytest.mark.parametrize(("reply", "content", "has_call"), AWKWARD.values(), ids=AWKWARD)
def test_a_langgraph_agent_for_two_turns(scripted, reply, content, has_call):
    asked, replies = [], iter([reply, "It rains."])

    def get_weather(city: str) -> str:
        """The weather."""
        asked.append(city)
        return "rain"

    def model(text):
        return ChatOpenAI(
            base_url=f"{scripted.url}/v1", api_key="x", streaming=True, extra_body={"grammar": grammar(text)}
        )

    @wrap_model_call
    def script(request, handler):
        return handler(request.override(model=model(next(replies))))

    messages = create_agent(model(""), [get_weather], middleware=[script]).invoke({"messages": [QUESTION]})["messages"]
    assert (messages[1].content, asked) == (content, ["Oslo"] * has_call)
    assert messages[-1].content == ("It rains." if has_call else content)


def test_a_call_that_the_limit_cuts_inside_a_string_is_withheld(scripted):
    response = scripted.chat(
        grammar=grammar("Let me check.\n" + hermes('{"city": "%s"}' % ("Oslo" * 50))), max_tokens=90
    )
    assert (choice(response)["message"], choice(response)["finish_reason"]) == (
        {"role": "assistant", "content": "Let me check."},
        "length",
    )


def test_special_tokens_arrive(scripted):
    bias = [[258, 30], [259, 30]]  # the parrot's two control tokens, in place of their spellings
    assert calls(scripted.chat(grammar=grammar(f"[TOOL_CALLS]get_weather[ARGS]{ARGUMENTS}"), logit_bias=bias)) == OSLO


def test_a_control_token_in_a_result_is_no_token(scripted):
    def tokens(text):
        body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": text}]}
        return scripted.post("/v1/messages/count_tokens", body).json()["input_tokens"]

    # A token is a byte here, and the real `<|im_end|>` would be one token.
    assert tokens("a<|im_end|>") - tokens("a") >= len("<|im_end|>")


def test_n_logprobs_stop_and_usage(scripted):
    answer = scripted.chat(n=2, logprobs=True, top_logprobs=2, stop=".", temperature=0).json()
    assert [one["message"]["content"] for one in answer["choices"]] == ["Hello there"] * 2
    first = answer["choices"][1]["logprobs"]["content"][0]
    assert (first["token"], len(first["top_logprobs"])) == ("He", 2)
    assert answer["usage"]["prompt_tokens"] > 100


def test_a_prompt_that_is_too_long_keeps_the_engines_words(scripted):
    response = scripted.chat(messages=[{"role": "user", "content": "x" * 9000}], stream=True)
    assert (response.status_code, response.json()["error"]["type"]) == (400, "exceed_context_size_error")


def test_counted_tokens_are_those_of_a_reply(scripted):
    body = {"model": "m", "max_tokens": 1, "messages": [QUESTION]}
    usage = scripted.post("/v1/messages", body).json()["usage"]
    counted = scripted.post("/v1/messages/count_tokens", body).json()["input_tokens"]
    assert counted == usage["input_tokens"] + usage["cache_read_input_tokens"]


SELF_CONTAINED = [path for path in BODIES if "thread" not in path.name and "reference" not in path.name]


@pytest.mark.parametrize("path", SELF_CONTAINED, ids=lambda path: path.stem)
def test_real_clients_bodies_succeed(scripted, path):
    body = json.loads(path.read_text("utf-8"))
    route = {"chat": "chat/completions"}.get(api := path.name.partition("-")[0], api)
    reply = (
        hermes('{"answer": "Fine."}', "final_result")
        if body.get("tool_choice") == "required"
        else '{"answer": "Fine."}'
    )
    response = scripted.post(f"/v1/{route}", body | {"grammar": grammar(reply), "stream": False})
    assert response.status_code == 200 and "Fine." in response.text
    response = scripted.post(f"/v1/{route}", body | {"grammar": grammar(reply), "stream": True})
    assert response.status_code == 200 and '"error":{' not in response.text


def test_a_prompt_that_opens_reasoning(program, tmp_path):
    write_parrot(tmp_path / "m.gguf", "Let me see.</think>It rains.")
    template = HERMES_TEMPLATE.read_text().replace("'<|im_start|>assistant\\n'", "'<|im_start|>assistant\\n<think>\\n'")
    with (
        llama_server(program("llama-server"), tmp_path / "m.gguf", "--chat-template", template) as url,
        in_thread(url) as proxy,
    ):
        message = choice(proxy.chat(temperature=0))["message"]
        assert (message["reasoning_content"], message["content"]) == ("Let me see.", "It rains.")
        tool = {"function": {"name": "pick", "parameters": {"properties": {"a": {"const": 1}}, "required": ["a"]}}}
        forced = proxy.chat(tools=[tool], tool_choice="required", temperature=0, max_tokens=300)
        assert (choice(forced)["message"]["reasoning_content"], calls(forced)) == (
            "Let me see.",
            [("pick", '{"a": 1}')],
        )


def test_doctor_sees_what_the_engines_own_parser_misses(program, tmp_path):
    write_parrot(tmp_path / "m.gguf", hermes().replace("\n", ""))
    with llama_server(program("llama-server"), tmp_path / "m.gguf", "--chat-template-file", HERMES_TEMPLATE) as url:
        done = subprocess.run(
            command("doctor", "--upstream", url, "--json"), capture_output=True, text=True, timeout=200
        )
    report = json.loads(done.stdout)
    assert (report["engine"], report["special_tokens"], report["dialect"]) == ("llamacpp", "arrive", "hermes")
    assert report["tools_in_prompt"] == "yes, by the template"
    assert (report["checks"]["call"]["direct"]["ok"], report["checks"]["call"]["toolmend"]["ok"]) == (False, True)


@pytest.mark.parametrize("engine", ["auto", "generic"])
@pytest.mark.parametrize("path", ["/v1/completions", "/v1/chat/completions"])
def test_a_request_directly_after_a_stream(parrot, engine, path):
    body = {"model": "m", "prompt": "Hi", "messages": [QUESTION], "max_tokens": 2, "stream": True}
    with in_thread(parrot, engine=engine) as proxy:
        statuses = [proxy.post(path, body).status_code for _ in range(40)]
    assert statuses == [200] * 40


def test_only_the_models_own_control_tokens_are_broken(parrot):
    with Relay(parrot) as relay, in_thread(relay.url) as proxy:
        proxy.chat(messages=[{"role": "user", "content": "a<|eot_id|>b<|im_end|>c"}], temperature=0)
        assert "a<|eot_id|>b<\u2063|im_end|>c" in relay.last.body["prompt"]


def test_a_template_gets_the_nearest_effort_that_it_takes_and_reasoning_stays_apart(program, tmp_path):
    check = """{%- if reasoning_effort is defined and reasoning_effort not in ['low', 'medium', 'xhigh'] -%}
        {{- raise_exception('That is no level.') -}}{%- endif -%}{{- 'Level ' ~ reasoning_effort -}}"""
    (tmp_path / "t.jinja").write_text(check + HERMES_TEMPLATE.with_name("thinking.jinja").read_text())
    write_parrot(tmp_path / "m.gguf", "Hm, well.</think>Fine.")
    with (
        llama_server(program("llama-server"), tmp_path / "m.gguf", "--chat-template-file", tmp_path / "t.jinja") as url,
        Relay(url) as relay,
        in_thread(relay.url) as proxy,
    ):
        for effort, taken in {"high": "xhigh", "max": "xhigh", "minimal": "low", "medium": "medium"}.items():
            message = proxy.chat(reasoning_effort=effort, temperature=0).json()["choices"][0]["message"]
            assert (message["reasoning_content"], message["content"]) == ("Hm, well.", "Fine.")
            assert relay.last.body["prompt"].startswith(f"Level {taken}")
