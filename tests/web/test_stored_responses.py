"""Stored responses in the default store, through OpenAI's SDK where it has a way."""

import asyncio
import json
import time
from pathlib import Path

import openai
import pytest

from proxy.store.base import Stores
from proxy.store.memory import MemoryStore
from proxy.store.records import Records, entries_of
from tests.support.engines import Vllm
from tests.support.proxy import (
    WEATHER,
    events,
    eventually,
    hermes,
)

TOOLS = [{"type": "function", **WEATHER["function"]}]
FORMAT_1 = Path(__file__).with_name("stored-format-1.json")


def sdk(proxy, key="k"):
    return openai.OpenAI(base_url=f"{proxy.url}/v1", api_key=key, max_retries=0)


def create(client, *, stream=False, **fields):
    answer = client.responses.create(model="m", tools=TOOLS, stream=stream, **fields)
    return list(answer)[-1].response if stream else answer


def result_for(response):
    return {"type": "function_call_output", "call_id": response.output[-1].call_id, "output": "wet"}


@pytest.mark.parametrize("stream", [False, True])
def test_every_way_to_go_on_gives_the_prompt_of_the_whole_history(engine, proxy, stream):
    client = sdk(proxy)
    engine.script("<think>Hm.</think>On it." + hermes(), *["It rains."] * 3)
    first = create(client, input="Weather?", instructions="Be brief.", stream=stream)
    question = {"role": "user", "content": "Weather?"}
    references = [{"type": "item_reference", "id": item.id} for item in first.output]
    second = create(client, input=[result_for(first)], previous_response_id=first.id, stream=stream)
    create(client, input=[question, *references, result_for(first)])
    create(client, input=[question, *first.output, result_for(first)], store=False)
    continued, referred, whole = (seen.body["messages"] for seen in engine.generations[1:])
    assert continued == referred == whole and len({seen.prompt for seen in engine.generations[1:]}) == 1
    assert [message["role"] for message in whole] == ["user", "assistant", "tool"] and whole[1]["reasoning"] == "Hm."
    assert (first.store, second.previous_response_id) == (True, first.id)
    assert client.responses.retrieve(second.id).model_dump() == second.model_dump()
    counted = client.responses.input_tokens.count(model="m", previous_response_id=second.id, input="And Rome?")
    assert counted.input_tokens > client.responses.input_tokens.count(model="m", input="And Rome?").input_tokens


def test_input_items_are_listed_in_pages(engine, proxy):
    client = sdk(proxy)
    engine.script("One.", "Two.")
    first = create(client, input=[{"role": "user", "content": str(number // 2)} for number in range(140)])
    second = create(client, input="Last.", previous_response_id=first.id)
    items = list(client.responses.input_items.list(second.id, order="asc", limit=50))
    assert [item.content[0].text for item in items] == [*(str(n // 2) for n in range(140)), "One.", "Last."]
    newest = client.responses.input_items.list(second.id)
    assert (len(newest.data), newest.has_more, newest.data[0].id) == (20, True, items[-1].id)
    with pytest.raises(openai.BadRequestError, match="limit"):
        client.responses.input_items.list(second.id, limit=0)


def refusal_of(request):
    with pytest.raises(openai.APIStatusError) as error:
        request()
    return error.value.status_code, error.value.code


def assert_unknown(client, response):
    assert refusal_of(lambda: client.responses.retrieve(response.id)) == (404, "response_not_found")
    assert refusal_of(lambda: client.responses.delete(response.id)) == (404, "response_not_found")
    continued = refusal_of(lambda: create(client, input="More.", previous_response_id=response.id))
    assert continued == (400, "previous_response_not_found")
    assert refusal_of(lambda: create(client, input=[{"id": response.output[0].id}])) == (404, "item_not_found")


def test_an_id_is_unknown_to_another_key_when_deleted_and_if_not_stored(engine, proxy):
    client = sdk(proxy)
    engine.script("One.", "Two.", "Three.", "Four.")
    first = create(client, input="Hi.")
    second = create(client, input="More.", previous_response_id=first.id)
    assert_unknown(sdk(proxy, "another"), first)
    client.responses.delete(first.id)
    assert_unknown(client, first)
    unstored = create(client, input="Again.", previous_response_id=second.id, store=False)
    assert unstored.store is False and "One." in engine.last.prompt
    assert_unknown(client, unstored)


def test_a_response_expires(pair):
    engine, proxy = pair(store_age=0.05)
    engine.script("One.")
    response = create(sdk(proxy), input="Hi.")
    time.sleep(0.1)
    assert_unknown(sdk(proxy), response)


def test_a_conversation_in_use_keeps_its_early_turns_in_a_full_store(pair):
    engine, proxy = pair(store_memory="100KB")
    client = sdk(proxy)
    engine.script(*["Fine."] * 40)
    first = last = create(client, input="The first words.")
    idle = create(client, input="Never used again.")
    for number in range(15):
        create(client, input=f"{number} " + "x" * 20_000)
        last = create(client, input=f"Turn {number}.", previous_response_id=last.id)
    assert "The first words." in engine.last.prompt and first.store
    assert_unknown(client, idle)


@pytest.mark.parametrize("stream", [False, True])
def test_a_response_that_does_not_fit_the_store_says_so(pair, stream):
    engine, proxy = pair(store_memory="10KB")
    engine.script("Fine.")
    response = create(sdk(proxy), input="x" * 20_000, stream=stream)
    assert (response.output_text, response.store) == ("Fine.", False)


def test_references_cannot_make_a_request_larger_than_a_body_may_be(pair):
    engine, proxy = pair(max_body="100KB")
    engine.script("word " * 2000)
    item = create(sdk(proxy), input="Hi.").output[0]
    with pytest.raises(openai.APIStatusError, match="--max-body"):
        create(sdk(proxy), input=[{"id": item.id}] * 100)


def test_an_error_names_the_place_at_which_the_client_sent_the_item(engine, proxy):
    engine.script("One.")
    first = create(sdk(proxy), input="Hi.")
    with pytest.raises(openai.BadRequestError) as error:
        create(sdk(proxy), input=[{"role": "judge", "content": "x"}], previous_response_id=first.id)
    assert error.value.param == "input[0].role"


def test_with_the_store_off_nothing_is_left_out_in_silence(pair):
    engine, proxy = pair(store="off")
    engine.script("One.")
    first = create(sdk(proxy), input="Hi.")
    assert first.store is False
    for fields in ({"input": "More.", "previous_response_id": first.id}, {"input": [{"id": first.output[0].id}]}):
        with pytest.raises(openai.BadRequestError, match="--store off"):
            create(sdk(proxy), **fields)


def test_the_inspector_shows_a_continued_turn_whole(pair):
    engine, proxy = pair(inspect=True)
    engine.script("One.", "Two.")
    first = proxy.post("/v1/responses", {"input": "The first words."}).json()
    second = proxy.post("/v1/responses", {"input": "More.", "previous_response_id": first["id"], "stream": True})
    assert events(second)[-1]["type"] == "response.completed"
    turns = eventually(lambda: (listed := proxy.http.get("/inspect/turns").json())[1:] and listed)
    assert "The first words." in proxy.http.get(f"/inspect/turns/{turns[0]['key']}").text


def test_a_conversation_takes_space_in_proportion_to_its_length():
    def size(turns):
        entries, history = {}, []
        for number in range(turns):
            reply = {"id": f"msg_{number}", "role": "assistant", "content": "y" * 500}
            history.append({"role": "user", "content": f"{number}" + "x" * 500})
            entries |= entries_of({"id": f"resp_{number}", "output": [reply]}, history)
            history.append(reply)
        return sum(map(len, entries.values()))

    assert size(512) < 4.1 * size(128)


def test_format_1_opens_whole():
    """The file is never to be changed: it stands for what users have stored."""

    async def read():
        store = MemoryStore(1 << 20, 60)
        await store.keep({key: json.dumps(value).encode() for key, value in json.loads(FORMAT_1.read_text()).items()})
        records = Records(Stores(store, store), [b"key"], lambda size: asyncio.sleep(0))
        record = await records.record("resp_1")
        return record.response["output"], await records.inputs(record), await records.items(["msg_1"])

    output, inputs, [referred] = asyncio.run(read())
    assert [json.loads(item)["content"] for item in inputs] == ["Even.", "Odd."] * 33
    assert output == [json.loads(referred)] and output[0]["content"][0]["text"] == "Fine."


@pytest.mark.parametrize(
    "headers", [{"api-key": "KEY"}, {"authorization": "KEY"}, {"authorization": "Bearer x", "api-key": "KEY"}]
)
def test_a_key_in_any_form_has_a_store_of_its_own(engine, proxy, headers):
    ann, bob = ({name: value.replace("KEY", key) for name, value in headers.items()} for key in ("ann", "bob"))
    engine.script("Hi.")
    stored = proxy.post("/v1/responses", {"input": "Hi."}, ann).json()["id"]
    assert [proxy.http.get(f"/v1/responses/{stored}", headers=one).status_code for one in (ann, bob, {})] == [
        200,
        404,
        404,
    ]


def test_a_reference_finds_each_listed_input_item(engine, proxy):
    engine.script("A.", "B.")
    items = [{"role": "user", "content": "Same.", "id": "mine"}, {"role": "user", "content": "Other."}]
    first = proxy.post("/v1/responses", {"input": items}).json()["id"]
    listed = proxy.http.get(f"/v1/responses/{first}/input_items?order=asc").json()["data"]
    proxy.post("/v1/responses", {"input": [{"type": "item_reference", "id": item["id"]} for item in listed]})
    assert [message["content"] for message in engine.last.body["messages"]] == ["Same.", "Other."]


def test_keys_that_are_listed_together_are_each_let_in_and_share_a_store(team, stack):
    engine = stack.enter_context(Vllm())
    proxy = team("", "--upstream", engine.url, "--api-key", "old,key", "--api-key", "new")
    engine.script("Hi.")
    stored = proxy.post("/v1/responses", {"input": "Hi."}, {"x-api-key": "old,key"}).json()["id"]
    keys = ("old,key", "new", "old")
    assert [proxy.http.get(f"/v1/responses/{stored}", headers={"x-api-key": key}).status_code for key in keys] == [
        200,
        200,
        401,
    ]
