"""Ten ways in which clients ask for structured output, on llama.cpp alone and through toolmend.

python -m bench.structured        llama-server must be on the PATH

The model is Granite 4.0 350M at temperature 0. A set-up works if the client returns the object, with the right values.
"""

import os
import shutil
import subprocess

import agents
import anthropic
import openai
import pydantic
import pydantic_ai
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from tests.support.llamacpp import granite, llama_server
from tests.support.proxy import in_process

FACTS = "It is 12 degrees in Oslo. Give the city and its temperature."
QUESTION = "Look up the temperature in Oslo."
MESSAGES = [{"role": "user", "content": FACTS}]
TOKENS = 200


class Weather(pydantic.BaseModel):
    city: str
    degrees: int


def get_temperature(city: str) -> str:
    """Returns the temperature in a city."""
    return f"It is 12 degrees in {city}."


def openai_chat_parse():
    answer = openai.OpenAI().chat.completions.parse(
        model="m", messages=MESSAGES, response_format=Weather, max_tokens=TOKENS
    )
    return answer.choices[0].message.parsed


def openai_responses_parse():
    return (
        openai.OpenAI()
        .responses.parse(model="m", input=FACTS, text_format=Weather, max_output_tokens=TOKENS)
        .output_parsed
    )


def anthropic_parse():
    return (
        anthropic.Anthropic()
        .messages.parse(model="m", messages=MESSAGES, output_format=Weather, max_tokens=TOKENS)
        .parsed_output
    )


def pydantic_ai_output_tool():
    return pydantic_ai.Agent("openai-chat:m", output_type=Weather).run_sync(FACTS).output


def pydantic_ai_native_output():
    return pydantic_ai.Agent("openai-chat:m", output_type=pydantic_ai.NativeOutput(Weather)).run_sync(FACTS).output


def langchain_json_schema():
    return ChatOpenAI(model="m").with_structured_output(Weather).invoke(FACTS)


def langchain_function_calling():
    return ChatOpenAI(model="m").with_structured_output(Weather, method="function_calling").invoke(FACTS)


def langchain_agent_with_a_tool():
    agent = create_agent(ChatOpenAI(model="m"), [get_temperature], response_format=Weather)
    state = agent.invoke({"messages": [{"role": "user", "content": QUESTION}]}, {"recursion_limit": 10})
    return state.get("structured_response")


def openai_agents_output_type():
    return agents.Runner.run_sync(agents.Agent(name="a", model="m", output_type=Weather), FACTS).final_output


def openai_agents_with_a_tool():
    model = agents.OpenAIChatCompletionsModel("m", openai.AsyncOpenAI())
    agent = agents.Agent(name="a", model=model, output_type=Weather, tools=[agents.function_tool(get_temperature)])
    return agents.Runner.run_sync(agent, QUESTION, max_turns=5).final_output


SETUPS = [
    *(openai_chat_parse, openai_responses_parse, anthropic_parse, pydantic_ai_output_tool, pydantic_ai_native_output),
    *(langchain_json_schema, langchain_function_calling, langchain_agent_with_a_tool),
    *(openai_agents_output_type, openai_agents_with_a_tool),
]


def outcome(setup, url):
    os.environ.update(OPENAI_BASE_URL=f"{url}/v1", ANTHROPIC_BASE_URL=url)
    agents.set_default_openai_client(openai.AsyncOpenAI(), use_for_tracing=False)
    try:
        result = setup()
    except Exception as error:  # each client has errors of its own
        return f"fails: {type(error).__name__} {str(error)[:100]!r}"
    return "works" if result == Weather(city="Oslo", degrees=12) else f"fails: {result!r}"


def main():
    os.environ.update(OPENAI_API_KEY="unused", ANTHROPIC_API_KEY="unused", LANGSMITH_TRACING="false")
    agents.set_tracing_disabled(True)
    with (
        llama_server(shutil.which("llama-server"), granite(), "--temp", 0, "-n", TOKENS, "--threads", 1) as engine,
        in_process(engine, stderr=subprocess.DEVNULL) as proxy,
    ):
        print("| Set-up | llama.cpp alone | through toolmend |\n| --- | --- | --- |")
        for setup in SETUPS:
            print(f"| {setup.__name__} | {outcome(setup, engine)} | {outcome(setup, proxy.url)} |", flush=True)


if __name__ == "__main__":
    main()
