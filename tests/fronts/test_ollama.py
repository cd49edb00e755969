"""Ollama's own API in front of other engines. tests/real/test_ollama_api.py has the real ones."""

import json
import subprocess
import threading

import ollama
import pytest

from tests.support.engine import DONE, Refuse, Say, chunk, sse
from tests.support.engines import Vllm, Windowed
from tests.support.inspector import newest
from tests.support.proxy import CITY, QUESTION, chat_body, command, eventually, hermes


def ask(proxy, headers=None, **fields):
    return proxy.post("/api/chat", chat_body(**{"stream": False} | fields), headers)


def lines(response):
    return [json.loads(line) for line in response.text.splitlines()]


def called(name, **arguments):
    return {"function": {"name": name, "arguments": arguments}}


def test_it_streams_json_lines_by_default_with_each_call_whole(engine, proxy):
    engine.script(Say(["<think>Hm.</think>", "On it.", hermes('{\n"city": "Oslo",\n"n": 12345678901234567891\n}')]))
    response = proxy.post("/api/chat", chat_body(), {"x-toolmend-stream-arguments": "true"})
    *pieces, last = lines(response)
    assert response.headers["content-type"] == "application/x-ndjson"
    assert ["".join(one["message"].get(key, "") for one in pieces) for key in ("thinking", "content")] == [
        "Hm.",
        "On it.",
    ]
    function = {"index": 0, "name": "get_weather", "arguments": {"city": "Oslo", "n": 12345678901234567891}}
    assert pieces[-1]["message"]["tool_calls"][0]["function"] == function
    assert (last["done"], last["done_reason"], last["prompt_eval_count"], last["eval_count"]) == (True, "stop", 11, 7)
    assert last["total_duration"] > last["eval_duration"] > 0


def test_results_find_their_calls_by_the_tools_name(engine, proxy):
    engine.script("Fine.")
    made = [called("get_weather", city="Oslo"), called("get_time"), called("get_weather", city="Rome")]
    answers = [("get_time", "noon"), ("get_weather", "rain"), ("get_weather", "sun")]
    results = [{"role": "tool", "tool_name": name, "content": text} for name, text in answers]
    ask(proxy, messages=[QUESTION, {"role": "Assistant", "thinking": "Three.", "tool_calls": made}, *results])
    _, asked, *sent = engine.last.body["messages"]
    assert [result["content"] for result in sent] == ["rain", "noon", "sun"]
    assert [result["tool_call_id"] for result in sent] == [call["id"] for call in asked["tool_calls"]]
    assert asked["reasoning"] == "Three."


def test_options_think_format_and_images_reach_the_engine_in_its_own_words(pair, logged):
    engine, proxy = pair()
    engine.script('{"city": "Oslo"}', "Fine.")
    options = {"num_predict": 50, "temperature": 0, "stop": ["END"], "repeat_penalty": 1.2, "num_ctx": 9, "seed": None}
    pictured = [QUESTION | {"images": ["/9j/AAAA"]}]
    response = ask(proxy, tools=None, options=options, think="high", format=CITY, keep_alive=-1, messages=pictured)
    sent = engine.last.body
    wanted = {
        "max_tokens": 50,
        "temperature": 0,
        "stop": ["END"],
        "repetition_penalty": 1.2,
        "reasoning_effort": "high",
    }
    assert sent.items() >= wanted.items() and sent.keys().isdisjoint({"options", "keep_alive", "num_ctx", "seed"})
    assert sent["response_format"]["json_schema"]["schema"] == CITY
    assert sent["messages"][0]["content"][0]["image_url"]["url"] == "data:image/jpeg;base64,/9j/AAAA"
    assert [warning.split()[1] for warning in logged(response)["warnings"]] == ["keep_alive", "num_ctx"]
    ask(proxy, think=False, options={"num_predict": -1})
    assert engine.last.body["chat_template_kwargs"]["enable_thinking"] is False
    assert engine.last.body["max_tokens"] > 30_000, "all the room there is"


def test_the_oldest_turns_go_unless_the_client_forbids_it(pair):
    engine, proxy = pair(Windowed())
    engine.script("Fine.")
    long = [*[{"role": role, "content": "x" * 900} for role in ("user", "assistant") * 3], QUESTION]
    assert ask(proxy, messages=long, truncate=False).status_code == 400
    assert ask(proxy, messages=long).json()["message"]["content"] == "Fine."


@pytest.mark.parametrize(
    "wrong",
    [
        {"think": 3},
        {"format": "xml"},
        {"options": []},
        {"options": {"num_predict": "9"}},
        {"model": None},
        {"tools": [{}]},
        {"messages": [QUESTION | {"images": [7]}]},
    ],
    ids=str,
)
def test_a_bad_field_is_named_in_ollamas_form_of_errors(proxy, wrong):
    response = ask(proxy, **wrong)
    assert response.status_code == 400 and response.json()["error"].startswith(f"`{next(iter(wrong))}")


def test_errors_before_and_inside_a_stream_reach_the_package(engine, proxy):
    engine.script(Refuse("Busy.", 503), lambda h: h.start() or h.send(sse(chunk({"content": "It "}))) or h.hang_up())
    for words in ("Busy.", "broke"):
        with pytest.raises(ollama.ResponseError, match=words):
            list(ollama.Client(proxy.url).chat("m", [QUESTION], stream=True))


def test_a_long_silence_gives_empty_lines(pair):
    engine, proxy = pair(keep_alive=0.05)
    heard = threading.Event()
    engine.script(lambda handler: heard.wait(10) and handler.stream(sse(chunk({"content": "Hi."}, "stop")), DONE))
    stream = ollama.Client(proxy.url).chat("m", [QUESTION], stream=True)
    assert [next(stream).message.content for _ in range(3)] == [""] * 3
    heard.set()
    assert "".join(line.message.content for line in stream) == "Hi."


def test_what_apps_ask_before_they_chat(proxy):
    client = ollama.Client(proxy.url)
    assert (proxy.http.get("/").text, proxy.http.head("/").status_code) == ("Ollama is running", 200)
    assert proxy.http.get("/api/version").json() == {"version": "0.24.0"}
    assert [model.model for model in client.list().models] == ["m"]
    assert [(model.model, model.context_length) for model in client.ps().models] == [("m", 32768)]
    shown = client.show("m")
    assert (shown.capabilities, shown.modelinfo["unknown.context_length"]) == (["completion", "tools"], 32768)
    assert (shown.parameters, "tools" in shown.template) == ("num_ctx 32768", True)  # for Continue and LiteLLM
    assert client.chat("m", []).done_reason == client.generate("m").done_reason == "load"
    with pytest.raises(ollama.ResponseError, match="not found"):
        client.show("other")


def test_configured_names_are_listed_although_one_engine_is_away(team, stack):
    engine = stack.enter_context(Vllm())
    proxy = team(f'[models.a]\nupstream = "{engine.url}"\nupstream_model = "m"\n[models.b]\nupstream = "127.0.0.1:1"')
    assert [model.model for model in ollama.Client(proxy.url).list().models] == ["a"]
    assert "tools" in ollama.Client(proxy.url).show("a").capabilities


@pytest.mark.parametrize("stream", [False, True])
def test_generate_is_a_chat_of_one_question(engine, proxy, stream):
    engine.script(Say(["<think>Hm.</think>", "It ", "rains."]))
    answer = ollama.Client(proxy.url).generate("m", "Weather?", system="Be brief.", template="", stream=stream)
    parts = list(answer) if stream else [answer]
    assert ["".join(part[key] or "" for part in parts if key in part) for key in ("thinking", "response")] == [
        "Hm.",
        "It rains.",
    ]
    assert (parts[-1].done_reason, parts[-1].eval_count) == ("stop", 7)
    assert [message["content"] for message in engine.last.body["messages"]] == ["Be brief.", "Weather?"]


@pytest.mark.parametrize("field", [{"raw": True}, {"suffix": "end"}, {"template": "{{ .Prompt }}"}, {"context": [1]}])
def test_what_only_an_ollama_can_generate_is_refused_by_name(engine, proxy, field):
    response = proxy.post("/api/generate", {"model": "m", "prompt": "Hi"} | field)
    assert response.status_code == 400 and response.json()["error"].startswith(f"`{next(iter(field))}` works only")
    assert not engine.generations


def test_another_engine_does_not_pretend_to_unload(proxy):
    response = proxy.post("/api/generate", {"model": "m", "keep_alive": 0})
    assert response.status_code == 501 and "cannot unload" in response.json()["error"]


class Embedder(Vllm):
    def route(self, handler, path, body):
        if path == "/v1/embeddings":
            return {"data": [{"index": at, "embedding": [len(text)]} for at, text in enumerate(body["input"])][::-1]}
        return super().route(handler, path, body)


def test_vectors_keep_their_order_and_are_never_another_models(pair):
    engine, proxy = pair(Embedder(), upstream_model="m")
    client = ollama.Client(proxy.url)
    assert client.embed("m", ["a", "bb", "ccc"]).embeddings == [[1], [2], [3]]
    assert client.embed("m", []).embeddings == []
    with pytest.raises(ollama.ResponseError, match="not found"):
        client.embed("nomic-embed-text", "a")
    assert [seen.body["model"] for seen in engine.requests if seen.path == "/v1/embeddings"] == ["m"]


@pytest.mark.parametrize(("think", "is_on"), [("xhigh", True), (True, True), (False, False), ("none", False)])
def test_think_takes_any_level_and_sets_both_switches(engine, proxy, think, is_on):
    engine.script("Fine.")
    assert ask(proxy, think=think).status_code == 200
    switches = engine.last.body["chat_template_kwargs"]
    assert (switches["enable_thinking"], switches["thinking"]) == (is_on, is_on)


def test_ollamas_words_for_off_become_the_engines(engine, proxy):
    engine.script("Fine.")
    ask(proxy, options={"top_k": 0.0, "repeat_penalty": 0, "seed": -1})
    assert [engine.last.body.get(name) for name in ("top_k", "repetition_penalty", "seed")] == [-1, 1, None]


@pytest.mark.parametrize("limit", [{}, {"num_predict": 2048}], ids=["no limit", "a limit"])
@pytest.mark.parametrize(("turns", "least_kept"), [(29, 29), (35, 22), (99, 22)])
def test_a_history_loses_no_more_turns_than_it_must(pair, limit, turns, least_kept):
    engine, proxy = pair(Windowed())
    engine.window = 4096
    engine.script("Fine.")
    history = [{"role": ("user", "assistant")[at % 2], "content": "x" * 90} for at in range(turns)]
    answer = ask(proxy, messages=history, tools=None, options=limit).json()
    kept = len(engine.last.body["messages"])
    assert least_kept <= kept <= (29 if turns == 29 else 26)
    assert answer.get("toolmend") == (None if kept == turns else {"left_out": ["turns"]})


def test_routes_that_manage_models_say_how_to_open_them(engine, proxy):
    for method, path in (("POST", "pull"), ("POST", "copy"), ("DELETE", "delete"), ("POST", "blobs/sha256-0")):
        response = proxy.http.request(method, f"/api/{path}", json={"model": "m"})
        assert response.status_code == 403 and "--sidecar" in response.json()["error"]


def test_the_key_and_the_origin_check_apply(pair):
    routes = [("GET", path) for path in ("/", "/api/version", "/api/tags", "/api/ps")]
    routes += [("POST", f"/api/{name}") for name in ("chat", "show", "generate", "embed")]
    for options, headers, status in (({"api_key": "secret"}, {}, 401), ({}, {"origin": "https://evil.example"}, 403)):
        engine, proxy = pair(**options)
        for method, path in routes:
            response = proxy.http.request(method, path, headers=headers, json=chat_body())
            assert (response.status_code, type(response.json()["error"])) == (status, str)
        assert engine.requests == []
    _, proxy = pair(cors_origin="https://app.example")
    preflight = {"origin": "https://app.example", "access-control-request-method": "POST"}
    assert {proxy.http.options(path, headers=preflight).status_code for _, path in routes} == {204}


def test_a_turn_is_inspected_recorded_and_replayed(pair, tmp_path):
    engine, proxy = pair(inspect=True, record=tmp_path)
    engine.script(hermes("{'city': 'Oslo'}"))
    ask(proxy, stream=True)
    assert [(part["kind"], part["text"]) for part in newest(proxy)["received"]] == [
        ("call", '{"city": "Oslo"}'),
        ("end", "stop"),
    ]
    eventually(lambda: list(tmp_path.glob("*.jsonl")))
    for flags in (["--redact"], []):
        subprocess.run(command("replay", tmp_path, *flags), check=True, capture_output=True)
