"""`--mode observe`: bytes pass unchanged, and each reply gets a verdict."""

import json
import subprocess

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.observe.verdicts import Examiner
from proxy.recording.format import load
from proxy.web.serving.renaming import Renaming
from tests.support.engine import DONE, Engine, Refuse, chunk, sse
from tests.support.engines import Vllm
from tests.support.proxy import (
    ARGUMENTS,
    CITY,
    OSLO,
    QUESTION,
    WEATHER,
    calls,
    chat_body,
    command,
    content,
    eventually,
    hermes,
    past_call,
)

OBSERVE = {"x-toolmend-mode": "observe"}
BODIES = {
    "/v1/chat/completions": chat_body(),
    "/v1/responses": {"model": "m", "input": "Oslo?", "tools": [{"type": "function", **WEATHER["function"]}]},
    "/v1/messages": {"model": "m", "messages": [QUESTION], "tools": [{"name": "get_weather", "input_schema": CITY}]},
    "/api/chat": chat_body(),
}


class Fixed(Engine):
    """It gives the same bytes on every route."""

    data = b"{}"
    kind = "application/json"

    def route(self, handler, path, body):
        handler.start(self.kind)
        for at in (*range(0, len(self.data), 37), len(self.data)):
            handler.send(self.data[at : at + 37])


def chat_reply(text=None, made=(), finish="stop", **more):
    message = {"role": "assistant", "content": text, "tool_calls": list(made), **more}
    return {"id": "chatcmpl-7", "model": "m", "choices": [{"index": 0, "message": message, "finish_reason": finish}]}


def replies(text, arguments):
    """One reply in the form of each API."""
    function = {"name": "get_weather", "arguments": arguments}
    words = {"type": "message", "content": [{"type": "output_text", "text": text}]}
    item = {"type": "function_call", "call_id": "c", **function, "arguments": json.dumps(arguments)}
    block = {"type": "tool_use", "id": "c", "name": "get_weather", "input": arguments}
    return {
        "/v1/chat/completions": chat_reply(text, [] if text else [past_call("c", json.dumps(arguments))]),
        "/v1/responses": {"status": "completed", "output": [words if text else item], "model": "m"},
        "/v1/messages": {"content": [{"type": "text", "text": text} if text else block], "stop_reason": "end_turn"},
        "/api/chat": {
            "message": {"content": text, "tool_calls": [] if text else [{"function": function}]},
            "done": True,
        },
    }


@pytest.mark.parametrize("path", BODIES)
@pytest.mark.parametrize(
    ("text", "arguments", "verdict", "would"),
    [
        ("", {"city": "Oslo"}, "valid", None),
        ("It rains.", None, "no_call", None),
        (hermes(), None, "in_content", ["mend"]),
        ("", {"city": 7}, "invalid", ["mend"]),
        ("", {"town": "Oslo"}, "invalid", ["pass"]),
        (" ", None, "missed", ["ask_again"]),
    ],
)
def test_bytes_pass_and_get_a_verdict_on_every_api(pair, logged, path, text, arguments, verdict, would):
    data = json.dumps(replies(text, arguments)[path], indent=1).encode()
    engine, proxy = pair(Fixed(data=data), mode="observe")
    sent = json.dumps(BODIES[path] | {"é": 1.50}, indent=3).encode()
    response = proxy.http.post(f"{path}?a=b", content=sent)
    assert response.content == data
    assert (logged(response)["verdict"], logged(response).get("would")) == ([verdict], would)
    first, *later = engine.requests
    assert (first.path, first.raw) == (f"{path}?a=b", sent)
    # What would follow an empty reply depends on the engine, which this proxy has not yet asked for its name.
    assert {seen.method for seen in later} == ({"GET"} if verdict == "missed" else set())
    assert proxy.metric(f'toolmend_verdicts_total{{model="",verdict="{verdict}"') == 1


@pytest.mark.parametrize(
    ("reply", "fields", "verdict", "would"),
    [
        (chat_reply(made=[past_call("")]), {}, "invalid", "mend"),
        (chat_reply(made=[past_call(arguments={"city": "Oslo"})]), {}, "invalid", "mend"),
        (chat_reply(made=[past_call(name="other")]), {}, "invalid", "ask_again"),
        (chat_reply(made=[past_call()]), {"tool_choice": "none"}, "false_call", "ask_again"),
        (chat_reply("No."), {"tool_choice": "required"}, "missed", "ask_again"),
        (chat_reply("I will now check the weather."), {}, "no_call", "ask_again"),
        (chat_reply(finish="length", reasoning_content=" ".join(map(str, range(200)))), {}, "missed", "ask_again"),
        (chat_reply(hermes()[:-20], finish="length"), {}, "in_content", "pass"),
        ({"error": {"message": "The parser failed."}}, {}, "error", "unknown"),
    ],
)
def test_what_toolmend_would_have_done(pair, logged, reply, fields, verdict, would):
    _, proxy = pair(Fixed(data=json.dumps(reply).encode()), mode="observe", engine="vllm")
    line = logged(proxy.chat(**fields))
    assert (line["verdict"], line["would"]) == ([verdict], [would])


def test_a_stream_is_judged_as_an_sdk_joins_it(pair, logged):
    first = {"index": 0, "id": "c", "function": {"name": "get_weather", "arguments": ARGUMENTS[:5]}}
    rest = {"index": 0, "function": {"arguments": ARGUMENTS[5:]}}
    data = sse(*({"id": "chatcmpl-9"} | chunk({"tool_calls": [one]}) for one in (first, rest)), chunk(finish="stop"))
    _, proxy = pair(Fixed(data=b": hi\r\n\r\n" + data + DONE, kind="text/event-stream"), mode="observe")
    response = proxy.chat(stream=True)
    assert response.content == b": hi\r\n\r\n" + data + DONE
    assert (logged(response)["verdict"], logged(response)["response_id"]) == (["valid"], "chatcmpl-9")


@pytest.mark.parametrize(
    "data",
    [b"\xff<html>", b"[1]", b'{"choices": [7]}', b'{"choices": [{"index": {"a": 1}, "delta": {"content": "x"}}]}'],
)
def test_a_response_that_cannot_be_read_passes(pair, logged, data):
    _, proxy = pair(Fixed(data=data), mode="observe", inspect=True)
    response = proxy.chat()
    assert response.content == data and "no verdict" in logged(response)["warnings"][0]
    assert eventually(lambda: proxy.http.get("/inspect/turns").json()[0]["state"] == "failed")


def test_a_request_that_cannot_be_read_and_a_fault_of_ours_touch_nothing(pair, logged, monkeypatch):
    engine, proxy = pair(Fixed(data=json.dumps(chat_reply("Hi.")).encode()), mode="observe")
    assert proxy.http.post("/v1/chat/completions", content=b"not JSON").content == engine.data
    assert engine.requests[-1].raw == b"not JSON"
    assert logged(proxy.chat(n=0))["verdict"] == ["no_call"]
    monkeypatch.setattr(Examiner, "observation", None)
    response = proxy.chat()
    assert response.content == engine.data and logged(response)


def test_an_engines_refusal_passes_and_a_broken_stream_breaks(pair, logged):
    engine, proxy = pair(Engine(), mode="observe")
    engine.script(Refuse("No.", 500), lambda handler: handler.start() or handler.send(b"data: {") or handler.hang_up())
    response = proxy.chat()
    assert (response.status_code, response.json()) == (500, engine.error(Refuse("No.", 500)))
    assert logged(response)["verdict"] == ["error"]
    with pytest.raises(httpx.RemoteProtocolError):
        proxy.chat(stream=True)
    assert proxy.metric('toolmend_verdicts_total{model="",verdict="error"') == 2


def test_nothing_is_stored_and_the_engine_answers_for_its_own_responses(pair):
    engine, proxy = pair(Fixed(), mode="observe")
    proxy.post("/v1/responses", {"input": "Hi.", "previous_response_id": "resp_1"})
    for path in ("/v1/responses/resp_1", "/v1/models", "/api/tags"):
        assert proxy.http.get(path).content == b"{}"
    assert [seen.path for seen in engine.requests][1:] == ["/v1/responses/resp_1", "/v1/models", "/api/tags"]


def test_the_mode_of_a_model_and_of_one_request(team, stack):
    engine = stack.enter_context(Vllm(parser=True, version=(0, 20, 0)))
    proxy = team(f'upstream = "{engine.url}"\n[models.watched]\nupstream_model = "m"\nmode = "observe"')
    engine.script(*[hermes()] * 4)
    assert content(proxy.chat(model="watched")) == content(proxy.chat(OBSERVE)) == hermes()
    assert "x-toolmend-mode" not in engine.last.headers
    assert calls(proxy.chat()) == calls(proxy.chat({"X-Toolmend-Mode": "MEND"}, model="watched")) == OSLO
    refused = proxy.chat({"x-toolmend-mode": "off"})
    assert refused.status_code == 400 and "mend or observe" in refused.text


def test_access_rules_and_limits_apply(pair):
    engine, proxy = pair(Fixed(), mode="observe", api_key="clients", upstream_api_key="engines", max_body=2000)
    key = {"x-api-key": "clients"}
    assert [proxy.chat().status_code, proxy.chat(key, user="x" * 2000).status_code] == [401, 413]
    assert engine.requests == []
    proxy.chat(key)
    assert engine.requests[0].headers["authorization"] == "Bearer engines"


def test_only_the_models_own_name_is_changed(pair):
    data = b'{"content": [{"type": "tool_use", "input": {"model": "big"}}], "model" : "big", "n": 1.50}'
    engine, proxy = pair(Fixed(data=data), mode="observe", upstream_model="big")
    sent = b'{"metadata": {"model": "mine"},\n "model":\n"mine", "n": 1.50}'
    assert proxy.http.post("/v1/messages", content=sent).content == data.replace(b': "big", "n"', b': "mine", "n"')
    assert engine.requests[0].raw == sent.replace(b'\n"mine"', b'\n"big"')


WORDS = st.sampled_from(["model", '"model": "x"', "{", "}", "\\", '"', "\n", "x" * 3000])
VALUES = st.recursive(WORDS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3))


@given(VALUES, VALUES, st.sampled_from([1, 7, 2049, 1 << 20]), st.sampled_from([None, 1]))
def test_renaming_changes_the_top_key_alone_however_the_body_is_split(before, after, size, indent):
    def body(name):
        return json.dumps({"a": before, "model": name, "z": after}, indent=indent).encode()

    data = body("old")
    renaming = Renaming("new")
    pieces = [*(data[at : at + size] for at in range(0, len(data), size)), b""]
    assert b"".join(map(renaming.add, pieces)) == body("new")


def test_troubled_turns_are_recorded_and_compare_runs_them(pair, tmp_path):
    engine, proxy = pair(Vllm(parser=True, version=(0, 20, 0)), mode="observe", record=tmp_path, record_only="trouble")
    engine.script("It rains.", *[hermes()] * 3)
    proxy.chat()
    proxy.chat()
    (path,) = eventually(lambda: list(tmp_path.glob("*.jsonl")))
    assert (load(path).header.mode, load(path).result.notes) == ("observe", ["verdict: in_content, would: mend"])
    compared = subprocess.run(command("compare", "--upstream", engine.url, tmp_path), capture_output=True, text=True)
    assert "1 better" in compared.stdout, compared
    replayed = subprocess.run(command("replay", tmp_path, "--redact"), capture_output=True, text=True)
    assert replayed.returncode == 0 and "only observed" in replayed.stdout
    assert QUESTION["content"] not in path.with_suffix(".redacted.jsonl").read_text()


def test_a_clients_key_that_is_an_ordinary_word_stays_in_the_reply_but_not_in_a_recording(pair, tmp_path):
    data = json.dumps({"error": None} | replies("Delete unused files.", None)["/v1/responses"]).encode()
    _, proxy = pair(Fixed(data=data), mode="observe", record=tmp_path)
    assert proxy.post("/v1/responses", BODIES["/v1/responses"], {"authorization": "Bearer unused"}).content == data
    (exchange,) = load(eventually(lambda: next(tmp_path.glob("*.jsonl"), None))).exchanges
    assert "Delete [key] files." in "".join(exchange.response)
