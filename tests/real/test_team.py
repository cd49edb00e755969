"""A real llama.cpp and a real LMDeploy behind one toolmend."""

from contextlib import ExitStack

import anthropic
import openai
import pytest

from tests.support.llamacpp import HERMES_TEMPLATE, llama_server
from tests.support.parrot import write_parrot
from tests.support.proxy import CITY, QUESTION, WEATHER, hermes

FILE = """
[models.small]
upstream = "{llamacpp}"

[models.large]
upstream = "{lmdeploy}"
upstream_model = "m"
"""


def cities(proxy, model):
    """What the call's city is on each API."""
    client = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="x", max_retries=0)
    common = {"model": model, "extra_body": {"temperature": 0}}
    chat = client.chat.completions.create(messages=[QUESTION], tools=[WEATHER], **common)
    response = client.responses.create(input=[QUESTION], tools=[{"type": "function", **WEATHER["function"]}], **common)
    tool = {"name": "get_weather", "input_schema": CITY}
    claude = anthropic.Anthropic(base_url=proxy.url, api_key="x", max_retries=0)
    message = claude.messages.create(messages=[QUESTION], tools=[tool], max_tokens=200, **common)
    assert {chat.model, response.model, message.model} == {model}
    arguments = [chat.choices[0].message.tool_calls[0].function.arguments, response.output[0].arguments]
    return [*(text.split('"')[3] for text in arguments), message.content[0].input["city"]]


def test_both_serve_all_three_apis_and_one_goes_on_without_the_other(program, new_llama, team, tmp_path):
    write_parrot(tmp_path / "parrot.gguf", hermes())
    new_llama.script(hermes('{"city": "Rome"}'))
    with ExitStack() as running:
        server = llama_server(
            program("llama-server"), tmp_path / "parrot.gguf", "--chat-template-file", HERMES_TEMPLATE
        )
        proxy = team(FILE.format(llamacpp=running.enter_context(server), lmdeploy=new_llama.url))
        assert (cities(proxy, "small"), cities(proxy, "large")) == (["Oslo"] * 3, ["Rome"] * 3)
    with pytest.raises(openai.InternalServerError, match="cannot be reached"):
        cities(proxy, "small")
    assert cities(proxy, "large") == ["Rome"] * 3
    assert proxy.http.get("/readyz").status_code == 200
    assert [entry["id"] for entry in proxy.http.get("/v1/models").json()["data"]] == ["small", "large"]
