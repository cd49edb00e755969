"""Each client, streaming, runs a long call once, and runs none that was cut off or whose engine failed."""

import asyncio
import json
from contextlib import suppress

import agents
import anthropic
import ollama
import openai
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI

from tests.support.engine import Say, chunk, sse
from tests.support.proxy import QUESTION
from tests.turn.test_long_calls import ARGUMENTS, WRITE, pieces, xml

ran = []


def write(path: str = "", text: str = "") -> str:
    """Writes a file."""
    ran.append({"path": path, "text": text})
    return "written"


def openai_chat(url):
    create = openai.OpenAI(max_retries=0).chat.completions.create
    chunks = create(model="m", messages=[QUESTION], tools=[WRITE], stream=True)
    calls = [call for one in chunks for call in one.choices[0].delta.tool_calls or ()]
    write(**json.loads("".join(call.function.arguments for call in calls)))


def openai_responses(url):
    tools = [{"type": "function", **WRITE["function"]}]
    for event in openai.OpenAI(max_retries=0).responses.create(model="m", input=[QUESTION], tools=tools, stream=True):
        if event.type == "response.output_item.done" and event.item.type == "function_call":
            write(**json.loads(event.item.arguments))


def anthropic_messages(url):
    """This loop does not look at `stop_reason`."""
    tools = [{"name": "write", "input_schema": WRITE["function"]["parameters"]}]
    request = {"model": "m", "max_tokens": 9999, "messages": [QUESTION], "tools": tools}
    with anthropic.Anthropic(max_retries=0).messages.stream(**request) as stream:
        for block in stream.get_final_message().content:
            write(**block.input)


def ollama_chat(url):
    for part in ollama.Client(url).chat("m", [QUESTION], tools=[write], stream=True):
        for call in part.message.tool_calls or ():
            write(**call.function.arguments)


def langgraph_with(model):
    def run(url):
        list(create_agent(model(url), [write]).stream({"messages": [QUESTION]}, stream_mode="messages"))

    return run


def pydantic_ai_with(model):
    async def ignore(context, events):
        async for _ in events:
            pass

    return lambda url: pydantic_ai.Agent(model, tools=[pydantic_ai.Tool(write, strict=False)]).run_sync(
        "Write.", event_stream_handler=ignore
    )


def openai_agents(url):
    async def run():
        model = agents.OpenAIResponsesModel("m", openai.AsyncOpenAI())
        agent = agents.Agent(name="a", model=model, tools=[agents.function_tool(write, strict_mode=False)])
        async for _ in agents.Runner.run_streamed(agent, "Write.").stream_events():
            pass

    asyncio.run(run())


CLIENTS = {client.__name__: client for client in (openai_chat, openai_responses, anthropic_messages, ollama_chat)} | {
    "langgraph, chat": langgraph_with(lambda url: ChatOpenAI(model="m", max_retries=0)),
    "langgraph, responses": langgraph_with(lambda url: ChatOpenAI(model="m", max_retries=0, use_responses_api=True)),
    "langgraph, ollama": langgraph_with(lambda url: ChatOllama(model="m", base_url=url)),
    "pydantic-ai, chat": pydantic_ai_with("openai-chat:m"),
    "pydantic-ai, responses": pydantic_ai_with("openai-responses:m"),
    "pydantic-ai, messages": pydantic_ai_with("anthropic:m"),
    "openai-agents": openai_agents,
}


def failing(handler):
    handler.start()
    handler.send(sse(*(chunk({"content": piece}) for piece in pieces(xml()[:-500]))))
    handler.hang_up()


@pytest.fixture(params=CLIENTS)
def client(request, proxy, monkeypatch):
    for prefix, url in (("OPENAI", f"{proxy.url}/v1"), ("ANTHROPIC", proxy.url)):
        monkeypatch.setenv(f"{prefix}_BASE_URL", url)
        monkeypatch.setenv(f"{prefix}_API_KEY", "x")
    ran.clear()
    return lambda: CLIENTS[request.param](proxy.url)


def test_a_long_call_runs_once(engine, client):
    engine.script(Say(pieces(xml())), "Done.")
    client()
    assert ran == [ARGUMENTS]


@pytest.mark.parametrize("reply", [Say(pieces(xml()[:-500]), "length"), failing], ids=["cut off", "engine fails"])
def test_half_a_call_does_not_run(engine, client, reply):
    engine.script(*[reply] * 4)
    with suppress(Exception):  # each client has an error of its own for this
        client()
    assert (ran, len(engine.generations) > 0) == ([], True)
