"""A LangGraph agent, Llama 3.1's template and the second turn: what toolmend was made for."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_openai import ChatOpenAI

from tests.support.ollama import LLAMA
from tests.support.proxy import QUESTION

CALL = '<function=get_weather>{"city": "Oslo"}</function>'


def get_weather(city: str) -> str:
    """The weather."""
    return f"drizzle in {city}"


@pytest.mark.parametrize("streaming", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("name", ["old_llama", "new_llama", "ollama"])
def test_the_agent_calls_and_then_answers(request, before, name, streaming):
    engine = request.getfixturevalue(name)
    replies = iter([CALL, "It drizzles."])

    @wrap_model_call
    def script(asked, handler):
        engine.script(next(replies), *([LLAMA] if name == "ollama" else []))
        return handler(asked)

    model = ChatOpenAI(model="m", base_url=f"{before(engine).url}/v1", api_key="x", streaming=streaming, temperature=0)
    _, asked, result, answer = create_agent(model, [get_weather], middleware=[script]).invoke({"messages": [QUESTION]})[
        "messages"
    ]
    assert (asked.content, result.content, answer.content) == ("", "drizzle in Oslo", "It drizzles.")
    assert len(asked.tool_calls[0]["id"]) > 9
    assert engine.prompts()[-1].count("Oslo") == 3  # the question, the call and its result
