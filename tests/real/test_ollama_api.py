"""Ollama's own clients, through toolmend, in front of the real Ollama and the real llama.cpp."""

import json
import subprocess

import httpx
import ollama as package
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_ollama import ChatOllama

from tests.support.llamacpp import grammar, llama_server
from tests.support.ollama import PLAIN, THINKING
from tests.support.parrot import write_parrot
from tests.support.proxy import QUESTION, bare_environment, chat_body, hermes, in_thread
from tests.support.relay import Relay

DAMAGED = hermes("{'city': 'Oslo',}")


def get_weather(city: str) -> str:
    """The weather."""
    return f"drizzle in {city}"


class Prompter(Relay):
    """Ollama's API has no field for a grammar, so this adds the one that scripts the real llama.cpp."""

    reply = ""

    def route(self, handler, path, body):
        if path == "/completion" and body.get("stream"):
            handler.seen.raw = json.dumps(body | {"grammar": grammar(self.reply)}).encode()
        return super().route(handler, path, body)


@pytest.fixture(params=["ollama", "llamacpp"])
def real(request, stack, before):
    """Gives toolmend's URL, a function that scripts the model, and one that gives its last prompt."""
    if request.param == "ollama":
        engine = request.getfixturevalue("ollama")
        return before(engine).url, engine.script, lambda: engine.prompts()[-1]
    relay = stack.enter_context(Prompter(request.getfixturevalue("parrot")))
    return before(relay).url, lambda reply: setattr(relay, "reply", reply), lambda: relay.last.body["prompt"]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_the_package_finishes_a_tool_loop(real, stream):
    url, script, last_prompt = real
    messages = [QUESTION]

    def chat(reply):
        script(reply)
        answer = package.Client(url).chat("m", messages, tools=[get_weather], stream=stream, options={"temperature": 0})
        return [line.message for line in (answer if stream else [answer])]

    (call,) = [call for message in chat(DAMAGED) for call in message.tool_calls or ()]
    result = {"role": "tool", "tool_name": call.function.name, "content": get_weather(**call.function.arguments)}
    messages += [{"role": "assistant", "tool_calls": [call]}, result]
    assert "".join(message.content for message in chat("It drizzles.")) == "It drizzles."
    assert last_prompt().count("Oslo") == 3  # the question, the call and its result


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_chat_ollama_finishes_a_tool_loop(real, stream):
    url, script, last_prompt = real
    replies = iter([DAMAGED, "It drizzles."])

    @wrap_model_call
    def scripted(asked, handler):
        script(next(replies))
        return handler(asked)

    model = ChatOllama(model="m", base_url=url, temperature=0)
    agent = create_agent(model if stream else model.bind(stream=False), [get_weather], middleware=[scripted])
    _, asked, result, answer = agent.invoke({"messages": [QUESTION]})["messages"]
    assert (asked.content, result.content, answer.content) == ("", "drizzle in Oslo", "It drizzles.")
    assert last_prompt().count("Oslo") == 3


def fields_of(value, path=""):
    if isinstance(value, dict):
        return {field for key, inner in value.items() for field in fields_of(inner, f"{path}.{key}")}
    if isinstance(value, list):
        return {field for inner in value for field in fields_of(inner, f"{path}[]")}
    return {(path, type(value))}


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("reply", [f"<think>Hm.</think>{hermes()}", "It rains."], ids=["call", "words"])
def test_a_sound_reply_has_the_same_fields_as_ollamas(ollama, before, reply, stream):
    ollama.script(reply, THINKING)
    body = chat_body(stream=stream, options={"temperature": 0})
    responses = [httpx.post(f"{url}/api/chat", json=body, timeout=60) for url in (ollama.url, before(ollama).url)]
    theirs, ours = ([json.loads(line) for line in response.text.splitlines()] for response in responses)
    assert fields_of(ours) == fields_of(theirs)
    assert [ours[-1][key] for key in ("done_reason", "prompt_eval_count", "eval_count")] == [
        theirs[-1][key] for key in ("done_reason", "prompt_eval_count", "eval_count")
    ]
    assert len({response.headers["content-type"].partition(";")[0] for response in responses}) == 1


def test_the_other_routes_are_ollamas_own_but_for_the_tools_capability(ollama, before):
    ollama.script("It rains.", PLAIN)
    proxy = before(ollama)
    theirs, ours = package.Client(ollama.url), package.Client(proxy.url)
    assert ours.generate("m", "Hi.", options={"temperature": 0}).response == "It rains."
    assert ours.chat("m", [QUESTION], options={"num_ctx": 2048, "temperature": 0}, keep_alive="3h").done
    assert ours.list() == theirs.list()
    assert 2048 in [model.context_length for model in ours.ps().models]
    assert ours.show("m").capabilities == [*theirs.show("m").capabilities, "tools"]
    assert "tools" in ours.show("m").template.removeprefix(theirs.show("m").template)
    assert proxy.http.get("/api/version").json() == httpx.get(f"{ollama.url}/api/version").json()
    assert proxy.post("/api/embed", {"model": "gone"}).json() == {
        "error": 'model "gone" not found, try pulling it first'
    }
    assert ours.chat("m", [], keep_alive=0).done_reason == "unload"
    with pytest.raises(package.ResponseError, match="--sidecar"):
        ours.delete("m")


def ollama_command(program, url, home, *arguments):
    environment = bare_environment(home) | {"OLLAMA_HOST": url}
    options = {"capture_output": True, "text": True, "timeout": 60, "stdin": subprocess.DEVNULL}
    return subprocess.run([program("ollama"), *arguments], env=environment, **options)


def test_ollama_run_takes_a_prompt_and_rm_says_how_to_open_it(real, program, tmp_path):
    url, script, last_prompt = real
    script("It drizzles.")
    assert "Weather in Oslo?" not in ollama_command(program, url, tmp_path, "run", "m", "Weather in Oslo?").stderr
    assert "Weather in Oslo?" in last_prompt()
    assert package.Client(url).generate("m", "Well?", options={"temperature": 0}).response == "It drizzles."
    assert "--sidecar" in ollama_command(program, url, tmp_path, "cp", "m", "other").stderr


def test_llamacpp_takes_the_options_that_apps_send(parrot, before, stack):
    relay = stack.enter_context(Relay(parrot))
    options = {"temperature": 0, "repeat_last_n": -1, "top_k": -1, "repeat_penalty": 0, "seed": -1}
    assert package.Client(before(relay).url).chat("m", [QUESTION], options=options).message.content == "Hello there."
    assert [relay.last.body.get(name) for name in options] == [0, 8192, 0, 1, None]


def test_llamacpps_vectors_arrive_only_under_its_models_own_name(program, tmp_path):
    write_parrot(tmp_path / "m.gguf", "Hello there.")
    flags = ("--embeddings", "--pooling", "mean", "--alias", "embedder")
    with llama_server(program("llama-server"), tmp_path / "m.gguf", *flags) as url, in_thread(url) as proxy:
        theirs = httpx.post(f"{url}/v1/embeddings", json={"input": ["one", "two"]}, timeout=60).json()["data"]
        vectors = [pytest.approx(entry["embedding"], abs=1e-5) for entry in theirs]
        client = package.Client(proxy.url)
        assert client.embed("embedder:latest", ["one", "two"]).embeddings == vectors
        assert client.embeddings("embedder", "two").embedding == vectors[1]
        with pytest.raises(package.ResponseError, match="not found"):
            client.embed("nomic-embed-text", "one")
        with pytest.raises(package.ResponseError, match="dimensions"):
            client.embed("embedder", "one", dimensions=8)
