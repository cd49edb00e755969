"""The context window: a token limit is fitted to it, and an overflow says what each API's clients act on."""

import time

import anthropic
import openai
import pytest

from tests.support.engine import Engine, Refuse, Say, sse
from tests.support.engines import Vllm, Windowed
from tests.support.proxy import (
    content,
    events,
    hermes,
)

APIS = {
    "/v1/chat/completions": lambda text, limit: {"messages": [{"role": "user", "content": text}], "max_tokens": limit},
    "/v1/messages": lambda text, limit: {"messages": [{"role": "user", "content": text}], "max_tokens": limit},
    "/v1/responses": lambda text, limit: {"input": text, "max_output_tokens": limit},
}
OVERFLOWS = [
    Refuse("This model's maximum context length is 4096 tokens. However, your request has 5000 input tokens."),
    Refuse("request (9000 tokens) exceeds the available context size (8192 tokens), try increasing it"),
    Refuse("the input length exceeds the context length", 500),
    Refuse("The input (5000 tokens) is longer than the model's context length (4096 tokens).", 413),
    Refuse("The decoder prompt (length 5000) is longer than the maximum model length of 4096."),
]


def ask(proxy, path, text="Hi.", limit=32000, **fields):
    return proxy.post(path, {"model": "m", **APIS[path](text, limit), **fields})


def of_length(size):
    return [{"role": "user", "content": "x" * size}]


@pytest.mark.parametrize("parser", [False, True])
@pytest.mark.parametrize("size", [10, 2000])
def test_a_limit_is_fitted_to_the_room(pair, logged, parser, size):
    engine, proxy = pair(Windowed(parser=parser))
    for limit in (32000, 4000):
        engine.script("Fine.")
        response = proxy.chat(messages=of_length(size), max_tokens=limit)
        assert content(response) == "Fine." and "lowered" in logged(response)["fallbacks"][-1]
        assert engine.last.body["max_tokens"] == 4096 - len(engine.last.prompt)


@pytest.mark.parametrize(
    ("room", "limit", "fits"), [(1024, 32000, True), (1023, 32000, False), (100, 100, True), (99, 100, False)]
)
def test_too_little_room_is_an_overflow(pair, room, limit, fits):
    engine, proxy = pair(Windowed())
    engine.script("Fine.")
    frame = len(engine.render({"messages": of_length(0)}, None))
    response = proxy.chat(messages=of_length(4096 - frame - room), tools=None, max_tokens=limit)
    assert response.is_success if fits else response.json()["error"]["code"] == "context_length_exceeded"


def test_a_second_attempt_takes_what_room_is_left(pair):
    engine, proxy = pair(Windowed())
    engine.script("x" * 600 + hermes(name="order_pizza"), hermes())
    usage = proxy.chat(messages=of_length(2500), max_tokens=32000).json()["usage"]
    first, second = engine.generations
    assert 0 < second.body["max_tokens"] < 1024
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (len(first.prompt), 14)


def test_the_log_has_the_whole_cost(engine, proxy, logged):
    engine.script(hermes("{oops}"), hermes())
    response = proxy.chat()
    assert (response.json()["usage"]["prompt_tokens"], logged(response)["prompt_tokens"]) == (11, 22)


@pytest.mark.parametrize(
    ("words", "limit"),
    [
        (
            "maximum context length is 9000. You requested 33000 (1000 in the messages, 32000 in the completion)",
            8000,
        ),
        ("max_tokens is too large: 32000. This model supports at most 16384 completion tokens.", None),
    ],
)
def test_an_engine_that_cannot_count_is_fitted_by_its_words_or_left_to_choose(pair, words, limit):
    engine, proxy = pair(Engine())
    engine.script(Refuse(words), "Fine.")
    assert content(proxy.chat(max_tokens=32000)) == "Fine."
    assert engine.last.body.get("max_tokens") == limit


def test_a_reply_that_runs_into_the_windows_end_is_an_overflow_only_where_half_is_of_no_use(pair):
    engine, proxy = pair(Windowed())
    frame = len(engine.render({"messages": of_length(0)}, None))
    engine.script(Say("Half", "length"), "Whole.", Say("Half", "length"))
    assert content(proxy.chat(messages=of_length(4089 - frame), tools=None)) == "Half"
    assert content(proxy.chat(messages=of_length(3500))) == "Whole."
    size = 3500 + 4089 - len(engine.last.prompt)
    assert proxy.chat(messages=of_length(size)).json()["error"]["code"] == "context_length_exceeded"


@pytest.mark.parametrize("refusal", OVERFLOWS, ids=lambda refusal: refusal.message[:20])
def test_an_overflow_has_what_clients_act_on_and_the_engines_words(engine, proxy, refusal):
    engine.script(refusal, refusal, refusal)
    chat, messages, responses = (ask(proxy, path, limit=500) for path in APIS)
    assert [chat.json()["error"]["code"], responses.json()["error"]["code"]] == ["context_length_exceeded"] * 2
    assert (messages.status_code, responses.status_code) == (400, 400) and chat.is_client_error
    assert messages.json()["error"]["message"] == f"prompt is too long: {refusal.message}"
    assert chat.json()["error"]["message"] == refusal.message


def test_words_that_an_engine_echoes_from_the_request_are_no_overflow(engine, proxy):
    engine.script(*[Refuse("temperature is wrong, 'input': {'content': 'my context length'}")] * 2)
    assert proxy.chat(temperature=-1).json()["error"]["code"] == 400


@pytest.mark.parametrize(
    ("refusal", "code", "kind"),
    [
        (OVERFLOWS[0], "context_length_exceeded", "invalid_request_error"),
        (Refuse("Your input tokens are too long for this minute.", 429), "rate_limit_exceeded", "rate_limit_error"),
    ],
)
def test_both_keep_their_meaning_after_a_stream_has_begun(pair, refusal, code, kind):
    engine, proxy = pair(keep_alive=0.02)

    def late(handler):
        time.sleep(0.2)
        handler.stream(sse(engine.error(refusal)))

    engine.script(late, late, late)
    chat, messages, responses = (events(ask(proxy, path, limit=9, stream=True))[-1] for path in APIS)
    assert (chat["error"]["code"], responses["response"]["error"]["code"]) == (code, code)
    assert messages["error"]["type"] == kind


def test_models_show_their_window_in_each_apis_shape(proxy):
    (model,) = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="x").models.list()
    assert (model.id, model.max_model_len, model.context_length) == ("m", 32768, 32768)
    client = anthropic.Anthropic(base_url=proxy.url, api_key="x", _strict_response_validation=True)
    (model,) = client.models.list()
    assert (model.display_name, model.max_input_tokens) == ("m", 32768) and client.models.retrieve("m") == model
    with pytest.raises(anthropic.NotFoundError):
        client.models.retrieve("other")


def test_responses_counts_tokens_and_refuses_other_routes(engine, proxy):
    client = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="x", _strict_response_validation=True)
    short, long = (client.responses.input_tokens.count(model="m", input=text).input_tokens for text in ("a", "abc"))
    assert long - short == 2 and not engine.generations
    for method, path in (
        ("POST", "responses/compact"),
        ("POST", "responses/resp_1/cancel"),
        ("POST", "messages/batches"),
    ):
        response = proxy.http.request(method, f"/v1/{path}")
        assert response.status_code == 404 and "toolmend" in response.json()["error"]["message"]
    assert response.json()["type"] == "error"


def test_one_upstream_model_serves_every_name_and_the_response_keeps_the_clients(pair):
    class Strict(Vllm):
        def route(self, handler, path, body):
            if body and body.get("model", "m") != "m":
                raise Refuse("The model does not exist.", 404)
            if path == "/v1/completions" and "prompt" not in body:
                return handler.stream(b'data: {"mod', b'el": "m", "text": "\\"model\\": \\"m\\""}\n\n')
            return super().route(handler, path, body)

    engine, proxy = pair(Strict(), upstream_model="m")
    engine.script("A", "B", "C")
    assert [ask(proxy, path, limit=9, model="claude").json()["model"] for path in APIS] == ["claude"] * 3
    assert events(proxy.post("/v1/completions", {"model": "other"})) == [{"model": "other", "text": '"model": "m"'}]
    assert proxy.http.get("/v1/models/claude").json()["max_model_len"] == 32768


def test_truncation_auto_keeps_a_stored_chain_going_once_the_window_is_full(pair):
    engine, proxy = pair(Windowed())
    last = None
    for number in range(20):
        engine.script("Noted.")
        body = {"input": f"Fact {number}. " + "x" * 400, "instructions": "Be brief.", "max_output_tokens": 50}
        response = proxy.post("/v1/responses", body | {"previous_response_id": last, "truncation": "auto"}).json()
        last = response["id"]
    roles = [message["role"] for message in engine.last.body["messages"]]
    assert roles[:2] == ["system", "user"] and 6 < len(roles) < 20 and "Fact 19." in engine.last.prompt
    assert response["truncation"] == "auto"
    assert proxy.post("/v1/responses", body | {"previous_response_id": last}).status_code == 400
    assert proxy.post("/v1/responses", body | {"input": "x" * 5000, "truncation": "auto"}).status_code == 400
