"""A model that was never trained for tools, with a template that has none, still gives every forced call."""

import json
from typing import Literal

import jsonschema_rs
import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, Field
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.support.proxy import WEATHER, calls


class Place(BaseModel):
    """A city."""

    city: str = Field(max_length=20)
    continent: Literal["Europe", "Asia", "Africa", "America"]


class Trip(BaseModel):
    """A trip."""

    to: Place
    by_train: bool


TOOLS = [WEATHER, {"type": "function", "function": {"name": "plan_trip", "parameters": Trip.model_json_schema()}}]
CHOICES = ["required", *({"type": "function", "function": {"name": tool["function"]["name"]}} for tool in TOOLS)]


@pytest.mark.parametrize("tool_choice", CHOICES, ids=["required", "weather", "trip"])
@pytest.mark.parametrize(
    "question", ["What is the weather in Oslo?", "Plan a train trip to Rome.", "Who wrote Hamlet?"]
)
def test_a_forced_call_is_valid(smol, question, tool_choice):
    messages = [{"role": "user", "content": question}]
    ((name, arguments),) = calls(smol.chat(messages=messages, tools=TOOLS, tool_choice=tool_choice, temperature=0))
    schema = next(tool["function"]["parameters"] for tool in TOOLS if tool["function"]["name"] == name)
    assert jsonschema_rs.is_valid(schema, json.loads(arguments))
    assert tool_choice == "required" or name == tool_choice["function"]["name"]


def test_pydantic_ais_structured_output(smol):
    model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=f"{smol.url}/v1", api_key="x"))
    result = Agent(model, output_type=Place, model_settings={"temperature": 0}).run_sync("Where is Oslo?")
    assert isinstance(result.output, Place) and result.output.city


def test_langgraphs_structured_output(smol):
    model = ChatOpenAI(base_url=f"{smol.url}/v1", api_key="x", model="m", temperature=0)
    state = create_agent(model, [], response_format=ToolStrategy(Place)).invoke(
        {"messages": [("user", "Where is Oslo?")]}, {"recursion_limit": 4}
    )
    assert isinstance(state["structured_response"], Place) and state["structured_response"].city
    assert isinstance(model.with_structured_output(Place, method="function_calling").invoke("Where is Oslo?"), Place)
