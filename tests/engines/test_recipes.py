"""Each engine gets its recipe by detection alone."""

import json

import pytest

from tests.support.engine import DONE, USAGE, Engine, Refuse, Say, chunk, sse
from tests.support.engines import Djl, LlamaCpp6800, LmDeploy09, Ollama09, Sglang, Vllm
from tests.support.proxy import (
    OSLO,
    QUESTION,
    WEATHER,
    calls,
    choice,
    content,
    eventually,
    hermes,
    second_turn,
    streamed_text,
)

CHAT = "/v1/chat/completions"
HARMONY_END = "<|start|>system<|message|>Channels: analysis, final<|end|><|start|>assistant"
ENGINES = {
    "vllm": (Vllm, {}, "vllm", "/v1/completions"),
    "vllm 0.6.3": (Vllm, {"version": (0, 6, 3)}, "vllm", CHAT),
    "vllm 0.6.3 with flags": (Vllm, {"version": (0, 6, 3), "parser": True}, "vllm", CHAT),
    "vllm 0.6.4": (Vllm, {"version": (0, 6, 4)}, "vllm", CHAT),
    "vllm 0.9.1": (Vllm, {"version": (0, 9, 1)}, "vllm", "/v1/completions"),
    "vllm 0.20 with flags": (Vllm, {"version": (0, 20, 1), "parser": True}, "vllm", "/v1/completions"),
    "vllm with flags": (Vllm, {"parser": True}, "vllm", "/v1/completions"),
    "vllm 0.11 mistral": (Vllm, {"version": (0, 11, 0), "mistral": True}, "vllm", CHAT),
    "vllm mistral": (Vllm, {"mistral": True}, "vllm", CHAT),
    "vllm gpt-oss": (Vllm, {"model": "openai/gpt-oss-20b", "prompt_end": HARMONY_END}, "vllm", "/v1/completions"),
    "vllm, template without tools": (Vllm, {"template_has_tools": False}, "vllm", "/v1/completions"),
    "llama.cpp 6800": (LlamaCpp6800, {}, "llamacpp", "/completion"),
    "lmdeploy 0.9": (LmDeploy09, {}, "lmdeploy", CHAT),
    "lmdeploy, template without tools": (LmDeploy09, {"template_has_tools": False}, "lmdeploy", CHAT),
    "sglang": (Sglang, {}, "sglang", CHAT),
    "sglang with a parser": (Sglang, {"parser": True}, "sglang", CHAT),
    "ollama 0.9": (Ollama09, {}, "ollama", CHAT),
    "ollama, model without tools": (Ollama09, {"template_has_tools": False}, "ollama", CHAT),
    "djl": (Djl, {}, "djl", CHAT),
    "djl, template without tools": (Djl, {"template_has_tools": False}, "djl", CHAT),
    "generic": (Engine, {}, "generic", CHAT),
}
IMAGE = [{"type": "text", "text": "Where?"}, {"type": "image_url", "image_url": {"url": "http://127.0.0.1:1/a.png"}}]


def first_engine_shown(proxy):
    newest_first = eventually(lambda: proxy.http.get("/inspect/turns").json())
    return newest_first[-1]["engine"]


@pytest.mark.parametrize(("kind", "traits", "name", "path"), ENGINES.values(), ids=ENGINES)
def test_a_call_a_second_turn_and_a_forced_call(pair, kind, traits, name, path):
    engine, proxy = pair(kind(**traits), inspect=True)
    engine.script(hermes(), '[TOOL_CALLS]get_weather[ARGS]{"city": "Oslo"}', "It rains.")
    assert calls(proxy.chat()) == OSLO
    first = proxy.chat()
    assert calls(first) == OSLO
    assert (engine.last.path, "The weather." in engine.last.prompt) == (path, True)

    message = choice(first)["message"]
    result = {
        "role": "tool",
        "tool_call_id": message["tool_calls"][0]["id"],
        "content": [{"type": "text", "text": "wet"}],
    }
    assert content(proxy.chat(messages=[QUESTION, message, result])) == "It rains."
    assert all(word in engine.last.prompt for word in ("wet", "city", "The weather."))

    engine.script(*(["<|channel|>analysis<|message|>Hm."] if "gpt-oss" in engine.model else []), hermes())
    assert calls(proxy.chat(tool_choice="required")) == OSLO
    body = engine.last.body
    assert body.get("tool_choice") == "required" or "get_weather" in json.dumps(
        body.get("json_schema") or body["response_format"]
    )
    assert first_engine_shown(proxy).startswith(name)


def test_the_engine_setting_overrides_detection(pair):
    engine, proxy = pair(Vllm(owner="a gateway"), engine="vllm")
    engine.script(hermes())
    assert calls(proxy.chat()) == OSLO
    assert engine.last.path == "/v1/completions"


def test_an_unknown_engine_that_refuses_tools_gets_them_written_into_the_messages(pair):
    engine, proxy = pair(Vllm(owner="a gateway"))
    engine.script(hermes())
    assert calls(proxy.chat()) == OSLO
    assert "get_weather" in engine.last.body["messages"][0]["content"]


def test_an_unknown_engine_gets_tools_and_choice_as_they_are(pair):
    engine, proxy = pair(Engine())
    engine.script(hermes())
    proxy.chat(tool_choice="auto", parallel_tool_calls=False)
    assert [engine.last.body[key] for key in ("tools", "tool_choice", "parallel_tool_calls")] == [
        [WEATHER],
        "auto",
        False,
    ]


def test_a_prompt_too_short_to_hold_the_tools_is_a_warning(pair, logged):
    engine, proxy = pair(Engine())
    engine.script("No.")
    response = proxy.chat(
        tools=[{"type": "function", "function": WEATHER["function"] | {"description": "Long. " * 99}}]
    )
    assert "--write-tools" in logged(response)["warnings"][0]


def test_a_restart_with_parser_flags_is_picked_up_when_the_probe_is_old(pair, monkeypatch):
    monkeypatch.setattr("proxy.engines.probes.FRESH_FOR", 0)
    engine, proxy = pair()
    engine.script(hermes(), hermes())
    with_image = [QUESTION | {"content": IMAGE}]
    assert calls(proxy.chat(messages=with_image)) == OSLO
    engine.parser = True
    assert calls(proxy.chat(messages=with_image)) == OSLO
    assert [seen.body.get("tool_choice") for seen in engine.generations] == ["none", None]


def test_a_restart_with_another_model_is_picked_up_at_the_first_refusal(pair):
    engine, proxy = pair()
    engine.script(hermes(), hermes())
    assert calls(proxy.chat()) == OSLO
    engine.mistral = True
    assert calls(proxy.chat()) == OSLO


def test_probes_are_cached(pair):
    engine, proxy = pair()
    engine.script("One.", "Two.")
    proxy.chat()
    engine.requests.clear()
    proxy.chat()
    assert [seen.path for seen in engine.requests] == ["/tokenize", "/detokenize", "/v1/completions"]


def test_a_failed_probe_fails_no_request_and_is_not_repeated_at_once(pair):
    class WithoutTokenize(Vllm):
        def route(self, handler, path, body):
            if path == "/tokenize":
                raise Refuse("Not Found", 404)
            return super().route(handler, path, body)

    engine, proxy = pair(WithoutTokenize())
    engine.script(hermes(), hermes())
    assert calls(proxy.chat()) == calls(proxy.chat()) == OSLO
    assert [seen.path for seen in engine.requests].count("/tokenize") == 1


@pytest.mark.parametrize(
    ("kind", "path"), [(Vllm, "/tokenize"), (Sglang, "/tokenize"), (LlamaCpp6800, "/apply-template")]
)
def test_behind_a_gateway_that_hides_the_rendering_route_chat_is_used(pair, kind, path):
    class Hidden(kind):
        def route(self, handler, wanted, body):
            return super().route(handler, "/missing" if wanted == path else wanted, body)

    engine, proxy = pair(Hidden(parser=True), inspect=True)
    engine.script(Say([{"tool_calls": [{"function": {"name": "get_weather", "arguments": '{"city": "Oslo"}'}}]}]))
    assert calls(proxy.chat()) == OSLO
    assert (engine.last.path, "get_weather" in engine.last.prompt) == (CHAT, True)
    assert first_engine_shown(proxy).endswith((", raw chat", ", parsed chat"))


def thinks_unless_told(body):
    off = (body.get("chat_template_kwargs") or {}).get("enable_thinking") is False
    return "assistant\n" + ("" if off or "/no_think" in str(body["messages"]) else "<think>\n")


@pytest.mark.parametrize("make", [Vllm, lambda **traits: Vllm(version=(0, 11, 0), **traits), Sglang, LlamaCpp6800])
def test_whether_the_prompt_opens_reasoning_is_learnt_for_each_request(pair, make):
    engine, proxy = pair(make(prompt_end=thinks_unless_told))
    engine.script("Hm.</think>Yes.", "Yes.", "Yes.")
    assert choice(proxy.chat())["message"] == {"role": "assistant", "content": "Yes.", "reasoning_content": "Hm."}
    assert content(proxy.chat(chat_template_kwargs={"enable_thinking": False})) == "Yes."
    assert content(proxy.chat(messages=[{"role": "user", "content": "Quick. /no_think"}])) == "Yes."


def test_lmdeploy_tells_an_open_think_block_by_its_ids(pair):
    engine, proxy = pair(LmDeploy09(prompt_end="assistant\n<think>\n"))
    engine.script("Hm.</think>Yes.")
    assert content(proxy.chat()) == "Yes."


def test_a_setting_says_that_reasoning_is_open_and_a_lone_closer_hints_at_it(pair, logged):
    engine, proxy = pair(Engine())
    engine.script("Hm.</think>Yes.")
    response = proxy.chat()
    assert content(response) == "Hm.</think>Yes."
    assert "--reasoning-open yes" in " ".join(logged(response)["warnings"])
    engine, proxy = pair(Engine(), reasoning_open="yes")
    engine.script("Hm.[/THINK]Yes.")
    assert content(proxy.chat()) == "Yes."


@pytest.mark.parametrize("make", [Vllm, lambda: Vllm(parser=True), lambda: Sglang(parser=True), LlamaCpp6800])
def test_an_image_url_takes_a_route_that_can_carry_it(pair, make):
    engine, proxy = pair(make())
    engine.script("There.")
    assert content(proxy.chat(messages=[{"role": "user", "content": IMAGE}])) == "There."
    assert (engine.last.path, engine.last.body["messages"][0]["content"]) == (CHAT, IMAGE)
    assert "get_weather" in engine.last.prompt


def test_an_image_that_no_route_can_carry_is_refused(pair):
    _, proxy = pair(Vllm(model="gpt-oss-20b"))
    response = proxy.chat(messages=[{"role": "user", "content": IMAGE}])
    assert (response.status_code, response.json()["error"]["param"]) == (400, "messages")


def test_llamacpp_gets_inline_images_limits_and_stops_in_its_own_words(pair):
    engine, proxy = pair(LlamaCpp6800())
    engine.script("There.")
    image = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,QUJD"}}]
    tool = {"type": "function", "function": {"name": "undescribed"}}
    proxy.chat(messages=[{"role": "user", "content": image}], tools=[tool], stop="x", max_completion_tokens=9, top_k=3)
    body = engine.last.body
    assert body["prompt"]["multimodal_data"] == ["QUJD"]
    assert (body["stop"], body["n_predict"], body["top_k"]) == (["x"], 9, 3)
    assert "undescribed" in engine.last.prompt


def test_the_completions_route_gets_a_limit_and_gives_chat_logprobs(pair):
    engine, proxy = pair(Vllm(parser=True))
    logprobs = {"tokens": ["é"], "token_logprobs": [-0.5], "top_logprobs": [{"é": -0.5}]}
    engine.script(Say("é", end={"logprobs": logprobs}))
    entry = {"token": "é", "logprob": -0.5, "bytes": [195, 169]}
    assert choice(proxy.chat(logprobs=True, top_logprobs=1))["logprobs"] == {
        "content": [entry | {"top_logprobs": [entry]}]
    }
    assert (engine.last.body["logprobs"], engine.last.body["max_tokens"]) == (1, 32768 - len(engine.last.prompt))


def test_n_is_passed_on_where_the_engine_has_it(engine, proxy):
    mixed = sse(chunk({"content": hermes()[:30]}, index=1), chunk({"content": "No."}, "stop"))
    engine.script(lambda handler: handler.stream(mixed, sse(chunk({"content": hermes()[30:]}, "stop", 1))))
    first, second = proxy.chat(n=2).json()["choices"]
    assert (first["message"]["content"], second["finish_reason"], engine.last.body["n"]) == ("No.", "tool_calls", 2)


def test_n_becomes_several_requests_where_the_engine_ignores_it(pair):
    engine, proxy = pair(Ollama09())
    engine.script("One.", "Two.")
    answer = proxy.chat(n=2, seed=5).json()
    assert [one["message"]["content"] for one in answer["choices"]] == ["One.", "Two."]
    assert [seen.body["seed"] for seen in engine.generations] == [5, 6]
    assert answer["usage"]["completion_tokens"] == 14


def test_ollama_gets_references_written_out(pair):
    engine, proxy = pair(Ollama09())
    engine.script("No.")
    schema = {"properties": {"a": {"$ref": "#/$defs/A"}}, "$defs": {"A": {"type": "integer"}}}
    proxy.chat(tools=[{"type": "function", "function": {"name": "f", "parameters": schema}}], messages=second_turn())
    assert engine.last.body["tools"][0]["function"]["parameters"]["properties"] == {"a": {"type": "integer"}}


def test_one_json_body_in_answer_to_a_streaming_request(pair):
    engine, proxy = pair(Engine())
    call = {"id": "0", "function": {"name": "get_weather", "arguments": {"city": "Oslo"}}}
    message = {"content": '<function=get_weather>{"city": "Oslo"}</function>', "tool_calls": [call]}
    body = json.dumps({"choices": [{"message": message, "finish_reason": "tool_calls"}]}, indent=2).encode()
    engine.script(lambda handler: handler.stream(body))
    assert calls(proxy.chat()) == OSLO


def test_token_ids_and_reasoning_tokens_are_kept_on_the_completions_route(pair):
    engine, proxy = pair(Vllm(parser=True, prompt_end="<|im_start|>assistant\n<think>"))
    pieces = ["Hm", "Hm", "Hm", "</think>", "Hi."]
    events = [{"choices": [{"text": text, "token_ids": [len(text)], "finish_reason": None}]} for text in pieces]
    end = sse({"choices": [{"text": "", "finish_reason": "stop"}]}, {"choices": [], "usage": USAGE})
    engine.script(lambda handler: handler.stream(*map(sse, events), end, DONE))
    response = proxy.chat(stream=True, return_token_ids=True, stream_options={"include_usage": True})
    assert '"token_ids":[2,2,2,8,3]' in response.text and '"reasoning_tokens":6' in response.text


def test_a_stop_string_that_lmdeploy_ignores_is_applied(pair):
    engine, proxy = pair(LmDeploy09())
    engine.script(Say(["One.", " Obs", "cure.\nObs", "erv", "ation: two. ", hermes()], "length"))
    response = proxy.chat(stop=["\nObservation:"], stream=True)
    assert streamed_text(response) == "One. Obscure." and '"finish_reason":"stop"' in response.text


def test_vllms_tokenizer_gets_the_format_that_its_chat_route_would_show(pair):
    engine, proxy = pair()
    engine.script()
    body = {"input": "Hi.", "text": {"format": {"type": "json_object"}}}
    assert proxy.post("/v1/responses/input_tokens", body).status_code == 200
    assert engine.rendered[-1][1]["response_format"] == {"type": "json_object"}
