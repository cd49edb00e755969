"""Each client, with its defaults and only a base URL changed, finishes a tool loop on a damaged call.

The call is repaired, so each response with it has the field `toolmend`.
"""

import json

import agents
import anthropic
import openai
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from proxy.web.serving.stored_turn import StoredTurn
from tests.support.engine import Say
from tests.support.proxy import CITY, QUESTION, WEATHER

DAMAGED = "<think>Hm.</think>\n<tool_call>\n{'name': 'get_weather', 'arguments': {'city': 'Oslo',}}}\n"


def get_weather(city: str) -> str:
    """The weather."""
    return f"drizzle in {city}"


def run(arguments):
    return get_weather(**json.loads(arguments))


def openai_chat():
    client = openai.OpenAI()
    message = client.chat.completions.create(model="m", messages=[QUESTION], tools=[WEATHER]).choices[0].message
    (call,) = message.tool_calls
    result = {"role": "tool", "tool_call_id": call.id, "content": run(call.function.arguments)}
    return (
        client.chat.completions.create(model="m", messages=[QUESTION, message, result], tools=[WEATHER])
        .choices[0]
        .message.content
    )


def openai_responses():
    client, tools = openai.OpenAI(), [{"type": "function", **WEATHER["function"]}]
    with client.responses.stream(model="m", input=[QUESTION], tools=tools) as stream:
        output = stream.get_final_response().output
    result = {"type": "function_call_output", "call_id": output[-1].call_id, "output": run(output[-1].arguments)}
    return client.responses.create(model="m", input=[QUESTION, *output, result], tools=tools).output_text


def anthropic_messages():
    client, fixed = anthropic.Anthropic(), {"model": "m", "max_tokens": 99}
    tools = [{"name": "get_weather", "input_schema": CITY}]
    with client.messages.stream(messages=[QUESTION], tools=tools, **fixed) as stream:
        blocks = stream.get_final_message().content
    result = {"type": "tool_result", "tool_use_id": blocks[-1].id, "content": get_weather(**blocks[-1].input)}
    history = [QUESTION, {"role": "assistant", "content": blocks}, {"role": "user", "content": [result]}]
    return client.messages.create(messages=history, tools=tools, **fixed).content[0].text


def anthropic_tool_runner():
    tools = [anthropic.beta_tool(get_weather)]
    runner = anthropic.Anthropic().beta.messages.tool_runner(model="m", max_tokens=99, messages=[QUESTION], tools=tools)
    return runner.until_done().content[0].text


def langgraph():
    return create_agent(ChatOpenAI(model="m"), [get_weather]).invoke({"messages": [QUESTION]})["messages"][-1].content


def pydantic_ai_openai():
    return pydantic_ai.Agent("openai:m", tools=[get_weather]).run_sync("Weather?").output


def pydantic_ai_anthropic():
    return pydantic_ai.Agent("anthropic:m", tools=[get_weather]).run_sync("Weather?").output


def openai_agents():
    agent = agents.Agent(name="a", model="m", tools=[agents.function_tool(get_weather)])
    return agents.Runner.run_sync(agent, "Weather?").final_output


CLIENTS = [
    *(openai_chat, openai_responses, anthropic_messages, anthropic_tool_runner),
    *(langgraph, pydantic_ai_openai, pydantic_ai_anthropic, openai_agents),
]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_two_turn_tool_loop(engine, proxy, monkeypatch, client):
    for prefix, url in (("OPENAI", f"{proxy.url}/v1"), ("ANTHROPIC", proxy.url)):
        monkeypatch.setenv(f"{prefix}_BASE_URL", url)
        monkeypatch.setenv(f"{prefix}_API_KEY", "x")
    engine.script(Say(list(DAMAGED)), "It drizzles.")
    assert client() == "It drizzles."
    assert engine.last.body["messages"][-1]["content"] == "drizzle in Oslo"


def openai_agents_by_id(questions):
    agent = agents.Agent(name="a", model="m", tools=[agents.function_tool(get_weather)])
    previous = None
    for question in questions:
        result = agents.Runner.run_sync(agent, question, previous_response_id=previous, auto_previous_response_id=True)
        previous = result.last_response_id
    return result.final_output


def langchain_by_id(questions):
    agent = create_agent(ChatOpenAI(model="m", use_previous_response_id=True), [get_weather])
    messages = []
    for question in questions:
        messages = agent.invoke({"messages": [*messages, {"role": "user", "content": question}]})["messages"]
    return messages[-1].text


@pytest.mark.parametrize("client", [openai_agents_by_id, langchain_by_id])
def test_three_turns_by_previous_response_id(pair, monkeypatch, client):
    engine, proxy = pair()
    asked = []
    whole_body = StoredTurn._whole_body
    monkeypatch.setattr(StoredTurn, "_whole_body", lambda turn, body: asked.append(body) or whole_body(turn, body))
    monkeypatch.setenv("OPENAI_BASE_URL", f"{proxy.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "x")
    engine.script("Welcome.", Say(list(DAMAGED)), "It drizzles.", "Take a coat.")
    assert client(["Hi.", "Weather?", "So?"]) == "Take a coat."
    said = [message["content"] for message in engine.last.body["messages"]]
    assert said == ["Hi.", "Welcome.", "Weather?", "", "drizzle in Oslo", "It drizzles.", "So?"]
    assert all(body["previous_response_id"] and len(body["input"]) == 1 for body in asked[1:]) and len(asked) == 4
