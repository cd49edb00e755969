"""The `toolmend` package, through its public names."""

import dataclasses
import json
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pytest
from openai.types.chat import ChatCompletionMessage
from pydantic import BaseModel, Field

import toolmend
from proxy.core.dialects.vocabulary import vocabulary
from tests.core.test_laws import RAW_CASES, damaged
from tests.support.cases import TOKEN, case_id, declare, prompt_end
from tests.support.engine import Say
from tests.support.proxy import CITY, WEATHER, calls, choice, hermes

ROOT = Path(__file__).parents[2]
TRIP = {"name": "trip", "parameters": {"properties": {"to": {"type": "string"}, "days": {"type": "integer"}}}}
PLAIN_CASES = [case for case in RAW_CASES if not case.keys() & {"request", "history"}]


def test_the_public_names_are_those_that_are_promised():
    names = ["Call", "Event", "Fault", "Message", "Parser", "Reasoning", "Text", "ToolError", "parse"]
    assert toolmend.__all__ == names
    assert ", ".join(f"`{name}`" for name in names) in (ROOT / "docs/promises.md").read_text("utf-8")


def test_it_imports_no_server_and_no_http_client():
    code = "import sys, toolmend; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True).stdout.split()
    assert "toolmend" in loaded
    assert not {"asyncio", "fastapi", "httpx", "pydantic", "starlette", "uvicorn"} & set(loaded)


@pytest.mark.parametrize("case", PLAIN_CASES, ids=case_id)
def test_it_reads_every_case_as_the_proxy_does_at_first(case, engine, proxy, monkeypatch):
    monkeypatch.setattr(engine, "prompt_end", prompt_end(case))
    engine.script(Say(TOKEN.findall(case["raw"]), case.get("finish", "stop")))
    options = {"chat_template_kwargs": {"ending": prompt_end(case)}}  # so that each ending is probed
    response = proxy.chat(tools=declare(case["tools"]), **options)
    sent = choice(response)["message"]
    message = toolmend.parse(
        case["raw"],
        declare(case["tools"]),
        finish="length" if case.get("finish") == "length" else "stop",
        reasoning_open=vocabulary().opened_by(prompt_end(case)) is not None,
    )
    assert (message.content, message.reasoning) == (sent["content"] or "", sent.get("reasoning_content", ""))
    assert [(call.name, call.arguments_json) for call in message.calls] == calls(response)
    assert any(fault.kind not in ("in_doubt", "schema") for fault in message.faults) == (len(engine.generations) > 1)


@pytest.mark.parametrize("seed", range(4))
def test_no_reply_raises_and_the_events_of_a_stream_add_up_to_the_message(seed):
    rng = random.Random(seed)
    for _ in range(300):
        case, raw = damaged(rng)
        parser = toolmend.Parser(declare(case["tools"]))
        events = [event for piece in TOKEN.findall(raw) for event in parser.feed(piece)]
        events += parser.feed("", finish=case["finish"])
        message = parser.finish()
        assert message == toolmend.parse(raw, declare(case["tools"]), finish=case["finish"]), raw
        for kind, text in ((toolmend.Text, message.content), (toolmend.Reasoning, message.reasoning)):
            assert "".join(event.text for event in events if isinstance(event, kind)) == text, raw
        assert tuple(event for event in events if isinstance(event, toolmend.Call)) == message.calls, raw


class McpTool(BaseModel):
    name: str
    input_schema: dict = Field(alias="inputSchema")
    title: str | None = None


@pytest.mark.parametrize(
    "tool",
    [
        WEATHER,
        WEATHER["function"],
        {"type": "function", **WEATHER["function"]},
        {"name": "get_weather", "input_schema": CITY},
        {"type": "custom", "name": "get_weather", "input_schema": CITY},
        {"name": "get_weather", "inputSchema": CITY},
        McpTool(name="get_weather", inputSchema=CITY),
    ],
)
def test_a_tool_may_have_the_form_of_any_api(tool):
    (call,) = toolmend.parse(hermes("{'city': 7}"), [tool]).calls
    assert (call.name, call.arguments, call.repairs) == ("get_weather", {"city": "7"}, ("python_literal", "type"))


def test_custom_tools_and_namespaces_are_functions_and_a_hosted_tool_is_left_out_with_a_note():
    tools = [
        {"type": "custom", "custom": {"name": "sql"}},
        {"type": "namespace", "name": "sky", "tools": [{"type": "function", **WEATHER["function"]}]},
        {"type": "web_search"},
    ]
    message = toolmend.parse(hermes('{"input": "select 1"}', "sql") + hermes(name="sky__get_weather"), tools)
    assert [call.name for call in message.calls] == ["sql", "sky__get_weather"]
    assert message.notes == ("A hosted tool of type web_search was left out.",)


@pytest.mark.parametrize(
    ("tool", "words"),
    [
        ("get_time", "Tool 1 cannot be used: `tools[1]` must be an object"),
        ({"description": "No name."}, "`tools[1].name` is required"),
        ({"name": "get_time", "parameters": "none"}, "Tool 1 ('get_time') cannot be used: `tools[1].parameters` must"),
        ({"type": "function", "function": {"name": "get_time", "parameters": {"enum": {1}}}}, "Tool 1 ('get_time')"),
        ({"name": "get_time", "strict": True, "parameters": {"$ref": "#/$defs/gone"}}, "Tool 1 ('get_time')"),
        ({"name": "get_time", "parameters": json.loads('{"items": ' * 200 + "{}" + "}" * 200)}, "nested more than"),
        (print, "Tool 1 cannot be used"),
    ],
)
def test_a_bad_tool_raises_an_error_that_names_it(tool, words):
    with pytest.raises(toolmend.ToolError, match=re.escape(words)):
        toolmend.parse("Hi.", [WEATHER, tool])


def test_other_mistakes_of_the_caller_name_their_cause():
    with pytest.raises(toolmend.ToolError, match="must be a list"):
        toolmend.parse("Hi.", WEATHER)
    with pytest.raises(TypeError, match="must be a str"):
        toolmend.parse(None, [])
    with pytest.raises(ValueError, match="`finish` must be one of"):
        toolmend.parse("Hi.", [], finish="eos")
    with pytest.raises(ValueError, match="`finish` must be one of"):
        toolmend.parse("Hi.", [], finish=None)
    with pytest.raises(ValueError, match="'hermez' is not a dialect"):
        toolmend.parse("Hi.", [], dialects=["hermez"])
    parser = toolmend.Parser([])
    assert parser.finish() is parser.finish()
    with pytest.raises(ValueError, match="has ended"):
        parser.feed("More.")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (hermes('{"to": "Oslo"}', "trip") + hermes('{"days": "a few"}', "trip"), ("schema", 1, "trip", ("days",))),
        (hermes('{"days": 2, "to": "O"slo}', "trip"), ("unreadable", None, "trip", ("to",))),
        (hermes('{"days": 1, "days": 1, "x": [{"a": 1, "a": 2}]}', "trip"), ("schema", 0, "trip", ("x", 0, "a"))),
        (hermes("{}", "order_pizza"), ("unknown_tool", None, "order_pizza", ())),
        ('I would do this.\ntrip(to="Oslo")', ("in_doubt", None, "trip", ())),
        ("Looking it up.\n<tool_call>", ("stall", None, None, ())),
        ("<think>Hm.</think>", ("stall", None, None, ())),
    ],
)
def test_a_fault_says_which_call_where_and_why(text, expected):
    (fault,) = toolmend.parse(text, [TRIP]).faults
    assert (fault.kind, fault.call, fault.name, fault.path) == expected
    assert fault.reason and fault.text in text


def test_a_call_that_breaks_its_schema_has_a_fault_even_if_the_reply_was_cut_off():
    message = toolmend.parse(hermes("{}") + "And th", [WEATHER], finish="length")
    assert [(fault.kind, fault.call, fault.path) for fault in message.faults] == [("schema", 0, ("city",))]


@pytest.mark.parametrize(
    "value", ["1e999", "-1e-999999999999", "9" * 5000 + ".5", '"\\ud83d"', '"\ud83d\0"', json.dumps("a" * 5000 + "!")]
)
def test_odd_values_do_not_raise(value):
    properties = {"n": {"type": ["integer", "string"], "multipleOf": 7, "maximum": 3, "pattern": r"^(a|a?)+\1$"}}
    tool = {"name": "f", "parameters": {"properties": properties, "required": ["other"]}}
    message = toolmend.parse(hermes(f'{{"n": {value}, "\\udc00": 1}}', "f"), [tool])
    assert len(message.calls) == 1 and ("other",) in [fault.path for fault in message.faults]


def test_what_is_left_out_or_not_checked_has_a_note():
    cut = toolmend.parse("Looking. " + hermes()[:-18], [WEATHER], finish="length")
    assert (cut.content, cut.calls, cut.faults) == ("Looking.", (), ())
    assert "cut off" in cut.notes[0]
    unchecked = toolmend.parse(hermes(), [{"name": "get_weather", "parameters": {"$ref": "#/gone"}}])
    assert len(unchecked.calls) == 1 and "was not checked" in unchecked.notes[0]


def test_a_call_before_a_lone_closer_is_a_draft_unless_the_prompt_is_known_to_open_no_block():
    text = f"Perhaps\n{hermes()}\n</think>\nIt is sunny."
    counts = [len(toolmend.parse(text, [WEATHER], reasoning_open=is_open).calls) for is_open in (None, True, False)]
    assert counts == [0, 0, 1]


def test_dialects_narrow_what_is_read():
    assert [len(toolmend.parse(hermes(), [WEATHER], dialects=[name]).calls) for name in ("hermes", "glm")] == [1, 0]


def test_numbers_keep_their_digits():
    arguments = '{"a": 0.10, "b": %s}' % ("9" * 5000)
    (call,) = toolmend.parse(hermes(arguments, "f"), [{"name": "f"}]).calls
    assert (call.arguments_json, call.arguments) == (arguments, {"a": 0.1, "b": Decimal("9" * 5000)})


def test_the_message_is_frozen_and_is_one_that_the_sdk_takes():
    message = toolmend.parse("<think>Hm.</think>" + hermes() * 2, [WEATHER])
    sdk = ChatCompletionMessage.model_validate(message.to_openai())
    assert (sdk.content, sdk.reasoning_content, sdk.tool_calls[0].function.arguments) == (
        None,
        "Hm.",
        '{"city": "Oslo"}',
    )
    assert [call.id for call in sdk.tool_calls] == [call.id for call in message.calls]
    assert len({call.id for call in message.calls}) == 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        message.content = ""


def test_a_list_of_tools_may_be_changed_between_two_replies():
    tools = [{"name": "f", "parameters": {"properties": {"n": {"type": "string"}}}}]
    before = toolmend.parse(hermes('{"n": "1"}', "f"), tools)
    tools[0]["parameters"]["properties"]["n"]["type"] = "integer"
    after = toolmend.parse(hermes('{"n": "1"}', "f"), tools)
    assert [message.calls[0].arguments for message in (before, after)] == [{"n": "1"}, {"n": 1}]


def test_threads_get_what_one_thread_gets():
    def fresh(case):
        """New tools, so that the threads also share the work of preparing them."""
        return toolmend.parse(case["raw"], [*declare(case["tools"]), {"name": "only_in_this_test"}])

    cases = [case for case in RAW_CASES[::3] for _ in range(4)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as threads:
            together = list(threads.map(fresh, cases))
    finally:
        sys.setswitchinterval(interval)
    assert together == list(map(fresh, cases))
