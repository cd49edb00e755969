"""Growing the context of the real Ollama. Each byte of a prompt is a token, and the default context has 4,096."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.engine import Refuse
from tests.support.ollama import TOOLS
from tests.support.proxy import QUESTION, WEATHER, eventually, hermes
from tests.support.relay import Relay

FUNCTION = WEATHER["function"] | {"description": "The weather, " + "and more " * 660 + "to the end."}
LARGE_TOOL = WEATHER | {"function": FUNCTION}
GREEDY = {"temperature": 0}
REQUESTS = {
    "/v1/chat/completions": {"messages": [QUESTION], "tools": [LARGE_TOOL], **GREEDY},
    "/v1/responses": {"input": [QUESTION], "tools": [{"type": "function", **FUNCTION}], **GREEDY},
    "/v1/messages": {
        "messages": [QUESTION],
        "max_tokens": 32000,
        "tools": [
            {"name": "get_weather", "description": FUNCTION["description"], "input_schema": FUNCTION["parameters"]}
        ],
        **GREEDY,
    },
    "/api/chat": {"messages": [QUESTION], "tools": [LARGE_TOOL], "options": GREEDY},
}


def history(turns, size=140):
    roles = ("user", "assistant")
    return [{"role": roles[at % 2], "content": f"turn{at} ".ljust(size, "x")} for at in range(turns)]


def post(url, path, **body):
    return httpx.post(url + path, json={"model": "m", "stream": False} | body, timeout=120, trust_env=False)


def chat(url, messages, **options):
    return post(url, "/api/chat", messages=messages, options=GREEDY | options)


@pytest.mark.parametrize("path", REQUESTS)
def test_six_thousand_tokens_of_tools_reach_the_model_and_get_their_call(ollama, before, path):
    ollama.script(hermes("{'city': 'Oslo',}"), length=65536)
    response = post(before(ollama).url, path, **REQUESTS[path])
    assert (response.status_code, "Oslo" in response.text) == (200, True)
    assert response.json()["toolmend"]["context"] == ollama.loaded_size() == 16384
    assert FUNCTION["description"] in ollama.prompts()[-1] and QUESTION["content"] in ollama.prompts()[-1]


def test_each_size_is_loaded_once_and_stays_for_every_later_request(ollama, before, caplog):
    caplog.set_level("INFO", "toolmend")
    ollama.script("It stays.", length=65536)
    proxy = before(ollama)
    start = ollama.loads()
    assert "toolmend" not in chat(proxy.url, history(3)).json()
    assert (ollama.loads() - start, ollama.loaded_size()) == (1, 4096)

    with ThreadPoolExecutor(4) as pool:  # the prompt fits, but leaves the reply little room
        answers = list(pool.map(lambda _: chat(proxy.url, history(19)).json(), range(4)))
    assert [answer["toolmend"] for answer in answers if "toolmend" in answer] == [{"context": 8192}]
    assert (ollama.loads() - start, ollama.loaded_size()) == (2, 8192)

    chat(proxy.url, history(1))
    post(proxy.url, "/v1/chat/completions", messages=[QUESTION], tools=[WEATHER], **GREEDY)  # it needs new probes
    post(proxy.url, "/api/generate", prompt="Hi.", options=GREEDY)
    post(proxy.url, "/api/chat", messages=[])
    assert (ollama.loads() - start, ollama.loaded_size()) == (2, 8192)
    assert [record.fields["context"] for record in caplog.records if "context" in getattr(record, "fields", {})] == [
        8192
    ]


def test_a_small_request_with_a_large_limit_grows_nothing(ollama, before):
    ollama.script("It is small.", length=65536)
    answer = post(before(ollama).url, "/v1/messages", messages=[QUESTION], max_tokens=32000, **GREEDY).json()
    assert ("toolmend" in answer, ollama.loaded_size()) == (False, 4096)


@pytest.mark.parametrize(
    ("settings", "modelfile", "options", "length", "cure"),
    [
        ({"max_context": 0}, "", {}, 65536, "--max-context"),
        ({"max_context": 5000}, "", {}, 65536, "--max-context"),
        ({}, "\nPARAMETER num_ctx 4096", {}, 65536, "`num_ctx` in the Modelfile"),
        ({}, "", {"num_ctx": 4096}, 65536, "`num_ctx` in the request"),
        ({}, "", {}, 4096, "The model takes no larger"),
    ],
)
def test_beyond_its_limit_the_overflow_names_the_cure(ollama, before, settings, modelfile, options, length, cure):
    ollama.script("It is full.", TOOLS + modelfile, length=length)
    proxy = before(ollama, **settings)
    error = post(proxy.url, "/v1/chat/completions", options=options, **REQUESTS["/v1/chat/completions"]).json()["error"]
    assert (error["code"], cure in error["message"]) == ("context_length_exceeded", True)
    assert ollama.loaded_size() == (settings.get("max_context") or 4096)


@pytest.mark.parametrize("tools", [[WEATHER], None], ids=["tools", "no tools"])
@pytest.mark.parametrize("messages", [history(29), history(61), history(1, 5000)], ids=["just over", "twice", "one"])
def test_a_history_that_cannot_fit_loses_what_ollama_drops_and_no_more(ollama, before, messages, tools):
    ollama.script("It rains.", length=65536)
    body = {"messages": messages, "tools": tools, "options": GREEDY | {"num_predict": 2048}}
    theirs = post(ollama.url, "/api/chat", **body).json()
    prompt = ollama.prompts()[-1]
    ours = post(before(ollama, max_context=0).url, "/api/chat", **body).json()
    assert (ours["message"], ours["prompt_eval_count"]) == (theirs["message"], theirs["prompt_eval_count"])
    assert (ollama.prompts()[-1], ours["toolmend"]) == (prompt, {"left_out": ["turns"]})


def test_a_reply_that_fills_the_context_goes_on_as_with_ollama_alone_and_is_told(ollama, before):
    ollama.script("It rains all day long, and by night we expect some hail.", length=65536)
    theirs, ours = (chat(url, history(1, 4070)).json() for url in (ollama.url, before(ollama, max_context=0).url))
    assert (ours["message"], ours["toolmend"]) == (theirs["message"], {"left_out": ["turns"]})


def test_a_reply_that_arrives_in_one_read_needs_no_more_room_than_a_slow_one(ollama, before, stack):
    ollama.script("It is quick.", length=65536)
    relay = stack.enter_context(Relay(ollama.url))
    relay.script(lambda handler: handler.stream(relay.http.post(handler.path, content=handler.seen.raw).content))
    body = {"messages": history(1, 3500), "tools": [WEATHER], "options": GREEDY | {"num_predict": 2048}}
    answer = post(before(relay, max_context=0).url, "/api/chat", **body).json()
    assert (answer.get("error"), len(relay.generations)) == (None, 1)
    assert (answer["message"]["content"], 4096 - answer["prompt_eval_count"] < 1024) == ("It is quick.", True)


class ShortOfMemory(Relay):
    refusals = 0

    def route(self, handler, path, body):
        if ((body or {}).get("options") or {}).get("num_ctx", 0) > 8192:
            self.refusals += 1
            raise Refuse("model requires more system memory (9.1 GiB) than is available (8.0 GiB)", 500)
        return super().route(handler, path, body)


def test_a_size_that_does_not_load_is_not_tried_again(ollama, before, stack):
    ollama.script("It is tight.", length=65536)
    relay = stack.enter_context(ShortOfMemory(ollama.url))
    proxy = before(relay)
    assert chat(proxy.url, history(99)).json()["toolmend"] == {"left_out": ["turns"], "context": 8192}
    error = post(proxy.url, "/v1/chat/completions", messages=history(99)).json()["error"]
    assert ("did not load" in error["message"], relay.refusals, ollama.loaded_size()) == (True, 1, 8192)


def test_an_unloaded_model_starts_small_again(ollama, before, monkeypatch):
    monkeypatch.setattr("proxy.engines.recipes.ollama_context._REMEMBERED_FOR", 0)
    monkeypatch.setattr("proxy.engines.probes.FRESH_FOR", 0)
    ollama.script("It is new.", length=65536)
    proxy = before(ollama)
    chat(proxy.url, history(31))
    assert json.loads(post(proxy.url, "/api/chat", messages=[], keep_alive=0).text)["done_reason"] == "unload"
    eventually(lambda: not ollama.loaded())
    chat(proxy.url, history(1))
    assert ollama.loaded_size() == 4096
