"""What coding agents put into a long conversation reaches the model truly, and never ends the conversation."""

import base64
import json

import pytest
from openai.types.chat import ChatCompletion
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.support.engine import Engine, Refuse, Say, as_hermes
from tests.support.engines import Sglang, Vllm, Windowed
from tests.support.proxy import CITY, QUESTION, WEATHER, choice, deltas, events, hermes, past_call

TOOL = {"name": "get_weather", "input_schema": CITY}
FUNCTION = {"type": "function", "name": "get_weather", "parameters": CITY}
PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0="}}
NOTE = "was left out here"


def picture(data="QQ=="):
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}


def text(words):
    return {"type": "text", "text": words}


def messages(proxy, history, **fields):
    return proxy.post("/v1/messages", {"model": "m", "max_tokens": 99, "messages": history, "tools": [TOOL], **fields})


def responses(proxy, items, **fields):
    return proxy.post("/v1/responses", {"model": "m", "input": items, "tools": [FUNCTION], **fields})


def uses(*ids):
    blocks = [{"type": "tool_use", "id": one, "name": "get_weather", "input": {"city": one}} for one in ids]
    return {"role": "assistant", "content": blocks}


def results(**contents):
    blocks = [{"type": "tool_result", "tool_use_id": one, "content": content} for one, content in contents.items()]
    return {"role": "user", "content": blocks}


def call_item(identifier):
    return {"type": "function_call", "call_id": identifier, "name": "get_weather", "arguments": "{}"}


def output_item(identifier, output):
    return {"type": "function_call_output", "call_id": identifier, "output": output}


def sent(engine):
    return [(message["role"], message["content"]) for message in engine.last.body["messages"]]


def test_results_follow_the_order_of_their_calls_on_every_api(engine, proxy):
    engine.script(*["Done."] * 3)
    aside = {"role": "user", "content": "Hurry."}
    expected = [("tool", "A"), ("tool", "B"), ("tool", "C"), ("user", "Hurry.")]
    messages(proxy, [QUESTION, uses("a", "b", "c"), results(c="C", a="A"), results(b="B"), aside])
    assert sent(engine)[2:] == expected
    outputs = [output_item("c", "C"), aside, output_item("a", "A"), output_item("b", "B")]
    responses(proxy, [QUESTION, *map(call_item, "abc"), *outputs])
    assert sent(engine)[2:] == expected
    answers = [{"role": "tool", "tool_call_id": one, "content": one.upper()} for one in "bca"]
    proxy.chat(messages=[QUESTION, {"role": "assistant", "tool_calls": list(map(past_call, "abc"))}, *answers, aside])
    assert sent(engine)[2:] == expected


def test_a_missing_result_does_not_shift_the_others_and_images_keep_the_order(engine, proxy):
    engine.script("Done.")
    messages(proxy, [QUESTION, uses("a", "b", "c"), results(c=[picture("Qw==")], b=[picture("Qg==")])])
    gap, _, _, images = sent(engine)[2:]
    assert "no result" in gap[1] and [part["image_url"]["url"][-4:] for part in images[1]] == ["Qg==", "Qw=="]


@pytest.mark.parametrize(
    "system",
    [
        [text("x-anthropic-billing-header: cc_version=1.a;"), text("Be brief.")],
        "x-anthropic-billing-header: cch=2;\n\nBe brief.",
    ],
)
def test_the_billing_line_stays_out_of_the_prompt(engine, proxy, system):
    engine.script("Done.")
    messages(proxy, [QUESTION], system=system)
    assert sent(engine)[0] == ("system", "Be brief.")


def test_a_last_assistant_message_is_continued_but_not_after_a_complaint(pair):
    engine, proxy = pair(Vllm(prompt_end=lambda body: "" if body.get("continue_final_message") else "<think>\n"))
    begun = [QUESTION, {"role": "assistant", "content": "It is"}]
    engine.script(" wet.")
    assert messages(proxy, begun).json()["content"] == [text(" wet.")]
    assert (engine.last.body["continue_final_message"], engine.last.body["add_generation_prompt"]) == (True, False)
    engine.script(" unknown." + hermes('{"city": Oslo}'), '": Oslo}}', "</think>" + hermes())
    assert messages(proxy, begun).json()["stop_reason"] == "tool_use"
    assert "It is unknown." in engine.last.prompt and "continue_final_message" not in engine.last.body


def test_effort_reaches_the_engine_in_a_word_that_it_takes(engine, proxy):
    engine.script("A", Refuse("reasoning_effort must be one of low, medium, xhigh"), "B")
    messages(proxy, [QUESTION], output_config={"effort": "low"})
    assert messages(proxy, [QUESTION], output_config={"effort": "max"}).status_code == 200
    assert [seen.body["reasoning_effort"] for seen in engine.generations] == ["low", "max", "xhigh"]


@pytest.mark.parametrize("block", [PDF, {"type": "hologram"}, {"type": "image", "source": {"type": "file"}}, picture()])
def test_a_block_that_the_model_cannot_take_is_a_note_except_in_the_newest_message(pair, logged, block):
    engine, proxy = pair(Windowed())
    with_block = {"role": "user", "content": [text("Look."), block]}
    for history in (
        [QUESTION, uses("a"), results(a=[text("A file."), block])],
        [with_block, {"role": "assistant", "content": "Hm."}, QUESTION],
        [with_block, QUESTION],
    ):
        engine.script(hermes())
        response = messages(proxy, history)
        assert response.json()["stop_reason"] == "tool_use" and NOTE in engine.last.prompt
        assert "left out" in logged(response)["warnings"][0]
    refused = messages(proxy, [with_block])
    assert refused.status_code == 400 and "take" in refused.json()["error"]["message"]


def test_the_same_holds_on_chat_and_responses(pair):
    engine, proxy = pair(Windowed())
    turn = [QUESTION, {"role": "assistant", "tool_calls": [past_call()]}]
    for part in ({"type": "file", "file": {"file_id": "f"}}, {"type": "image_url", "image_url": {"url": "data:,"}}):
        engine.script("Done.")
        assert choice(proxy.chat(messages=[*turn, {"role": "tool", "tool_call_id": "call_1", "content": [part]}]))
        assert sent(engine)[-1][0] == "tool" and NOTE in sent(engine)[-1][1]
        assert proxy.chat(messages=[{"role": "user", "content": [part]}]).status_code == 400
    for part in ({"type": "input_file", "file_id": "f"}, {"type": "input_image", "image_url": "data:,"}):
        engine.script("Done.")
        assert responses(proxy, [QUESTION, call_item("a"), output_item("a", [part])]).status_code == 200
        assert sent(engine)[-1][0] == "tool" and NOTE in sent(engine)[-1][1]
        assert responses(proxy, [{"role": "user", "content": [part]}]).status_code == 400


def test_a_model_that_takes_one_image_keeps_the_newest(engine, proxy):
    engine.script(Refuse("At most 1 image(s) may be provided in one prompt."), "Done.")
    history = [QUESTION, uses("a"), results(a=[picture("QQ==")]), uses("b"), results(b=[picture("Qg==")])]
    assert messages(proxy, history).status_code == 200
    assert NOTE in engine.last.prompt and "Qg==" in engine.last.prompt and "QQ==" not in engine.last.prompt


def test_an_engine_that_would_drop_an_image_silently_is_not_sent_it(pair):
    class TextOnly(Sglang):
        def route(self, handler, path, body):
            answer = super().route(handler, path, body)
            return answer | {"has_image_understanding": False} if path == "/model_info" else answer

    engine, proxy = pair(TextOnly())
    engine.script("Done.")
    messages(proxy, [QUESTION, uses("a"), results(a=[picture()])])
    assert NOTE in engine.last.prompt


def test_text_inside_documents_and_search_results_is_kept(engine, proxy):
    engine.script("Done.", "Done.")
    encoded = base64.b64encode("fünf".encode()).decode()
    blocks = [
        {"type": "document", "title": "one", "source": {"type": "content", "content": [text("two")]}},
        {"type": "search_result", "title": "three", "source": "s", "content": [text("four")]},
        {"type": "document", "source": {"type": "base64", "media_type": "text/plain", "data": encoded}},
        {"type": "tool_reference", "tool_name": "get_weather"},
    ]
    found = {"type": "web_search_tool_result", "content": [{"type": "web_search_result", "title": "six", "url": "u"}]}
    searched = {"role": "assistant", "content": [{"type": "server_tool_use", "name": "web_search"}, found]}
    messages(proxy, [QUESTION, searched, QUESTION, uses("a"), results(a=blocks)])
    assert sent(engine)[-1][1] == "one\ntwo\nthree\ns\nfour\nfünf\nThe tool get_weather can now be called."
    assert sent(engine)[1][1].endswith("six\nu")
    file = {"type": "input_file", "filename": "a.txt", "file_data": f"data:text/plain;base64,{encoded}"}
    responses(proxy, [{"role": "user", "content": [file]}])
    assert sent(engine) == [("user", "a.txt\nfünf")]


@pytest.mark.parametrize("live", ["true", "false"])
def test_a_search_for_tools_that_the_client_runs(engine, proxy, live):
    search = {"type": "tool_search", "execution": "client", "parameters": {"properties": {"query": {"type": "string"}}}}
    engine.script(Say(list(hermes('{"query": "rain"}', "tool_search"))), hermes(name="sky__get_weather"))
    body = {"input": [QUESTION], "tools": [search], "stream": True}
    stream = events(proxy.post("/v1/responses", body, {"x-toolmend-stream-arguments": live}))
    (call,) = [TypeAdapter(ResponseStreamEvent).validate_python(event) for event in stream][-1].response.output
    assert (call.type, call.execution, call.arguments) == ("tool_search_call", "client", {"query": "rain"})
    loaded = [{"type": "namespace", "name": "sky", "tools": [FUNCTION]}]
    found = {"type": "tool_search_output", "call_id": call.call_id, "tools": loaded}
    (used,) = responses(proxy, [QUESTION, call.model_dump(), found], tools=[search]).json()["output"]
    assert (used["namespace"], used["name"]) == ("sky", "get_weather") and "sky__get_weather" in sent(engine)[-1][1]


def test_newer_items_work(engine, proxy):
    engine.script(hermes(name="other"))
    swap = {"remove": [FUNCTION], "add": [{"definition": FUNCTION | {"name": "other"}}]}
    items = [
        {"type": "compaction", "encrypted_content": "x"},
        {"type": "mcp_list_tools", "tools": []},
        QUESTION,
        {"type": "configuration_update", "reasoning": {"effort": "high"}, "tools": swap},
        {"type": "current_time_reminder", "current_time": "noon"},
        {"type": "function_call_output", "name": "timer", "output": "rang"},
    ]
    assert responses(proxy, items, reasoning={"effort": "low"}).json()["output"][0]["name"] == "other"
    assert sent(engine)[-2:] == [("system", "It is now noon."), ("user", "Output of timer:\nrang")]
    assert engine.last.body["reasoning_effort"] == "high" and "get_weather" not in engine.last.prompt
    assert engine.last.prompt.count(NOTE) == 2


def test_a_model_is_told_which_tools_it_does_not_get_if_none_is_left(engine, proxy):
    engine.script("No.", "No.")
    hosted = {"type": "web_search_20250305", "name": "web_search"}
    assert messages(proxy, [QUESTION], tools=[hosted], tool_choice={"type": "tool", "name": "web_search"}).is_success
    assert responses(proxy, "Rain?", tools=[{"type": "web_search"}], tool_choice="required").is_success
    assert all("not available here: web_search." in seen.prompt for seen in engine.generations)


def test_what_is_declared_on_every_turn_is_logged_once(pair, logged):
    engine, proxy = pair()
    engine.script("A", "B")
    lines = [logged(responses(proxy, "Rain?", tools=[FUNCTION, {"type": "web_search"}])) for _ in range(2)]
    assert [line.get("warnings") for line in lines] == [["A hosted tool of type web_search was left out."], None]
    assert "not available" not in engine.last.prompt


@pytest.mark.parametrize("live", ["true", "false"])
def test_legacy_functions_answer_in_their_own_form(engine, proxy, live):
    legacy = {"tools": None, "functions": [WEATHER["function"]], "function_call": "auto"}
    engine.script(hermes() + hermes('{"city": "Rome"}'), Say(list(hermes())), "Wet.")
    (whole,) = ChatCompletion.model_validate(proxy.chat(**legacy).json()).choices
    assert (whole.finish_reason, whole.message.tool_calls) == ("function_call", None)
    streamed = proxy.chat({"x-toolmend-stream-arguments": live}, stream=True, **legacy)
    pieces = [delta["function_call"] for delta in deltas(streamed) if "function_call" in delta]
    assert pieces[0]["name"] == whole.message.function_call.name == "get_weather"
    assert "".join(piece["arguments"] for piece in pieces) == whole.message.function_call.arguments
    result = {"role": "function", "name": "get_weather", "content": "rain"}
    proxy.chat(messages=[QUESTION, whole.message.model_dump(), result], **legacy)
    assert sent(engine)[-1] == ("tool", "rain") and "functions" not in engine.last.body


def test_a_legacy_function_can_be_forced_or_forbidden(engine, proxy):
    legacy = {"tools": None, "functions": [WEATHER["function"]]}
    engine.script('{"name": "get_weather", "arguments": {"city": "Oslo"}}', "No.")
    assert choice(proxy.chat(function_call={"name": "get_weather"}, **legacy))["finish_reason"] == "function_call"
    assert choice(proxy.chat(function_call="none", **legacy))["finish_reason"] == "stop"
    assert "get_weather" not in engine.last.prompt
    assert proxy.chat(function_call={"name": "other"}, **legacy).json()["error"]["param"] == "function_call"


@pytest.mark.parametrize("live", ["true", "false"])
def test_a_custom_tool_on_chat_answers_in_its_own_form(pair, live):
    engine, proxy = pair(Engine(write_calls=as_hermes))
    grammar = {"type": "grammar", "grammar": {"syntax": "regex", "definition": "[a-z]+"}}
    tools = [WEATHER, {"type": "custom", "custom": {"name": "patch", "format": grammar}}]
    reply = hermes(json.dumps({"input": 'a "b"\n'}), "patch")
    engine.script(reply, Say(list(reply + hermes())), "Done.")
    forced = proxy.chat(tools=tools, tool_choice={"type": "custom", "custom": {"name": "patch"}})
    message = ChatCompletion.model_validate(forced.json()).choices[0].message
    assert message.tool_calls[0].custom.input == 'a "b"\n' and "[a-z]+" in engine.last.prompt
    streamed = deltas(proxy.chat({"x-toolmend-stream-arguments": live}, tools=tools, stream=True))
    custom, function, *_ = [delta["tool_calls"][0] for delta in streamed if "tool_calls" in delta]
    assert (custom["custom"], function["index"]) == ({"name": "patch", "input": 'a "b"\n'}, 1)
    proxy.chat(tools=tools, messages=[QUESTION, message.model_dump(), {"role": "tool", "content": "ok"}])
    assert reply in engine.last.prompt


REQUIRED_BY_OPEN_RESPONSES = """id object created_at completed_at status incomplete_details model previous_response_id
instructions output error tools tool_choice truncation parallel_tool_calls text top_p presence_penalty frequency_penalty
top_logprobs temperature reasoning user usage max_output_tokens max_tool_calls store background service_tier metadata
safety_identifier prompt_cache_key"""


def test_every_response_object_has_the_fields_that_open_responses_requires(engine, proxy):
    engine.script("A")
    for event in events(responses(proxy, "Rain?", stream=True, top_p=0.5, user="u")):
        if response := event.get("response"):
            assert set(REQUIRED_BY_OPEN_RESPONSES.split()) <= response.keys()
            parsed = Response.model_validate(response)
            assert (parsed.temperature, parsed.top_p, parsed.user) == (1, 0.5, "u")
    assert parsed.completed_at
