"""Every case through every front, whole and live, as the official SDKs' own accumulators read it."""

import json

import anthropic
import ollama
import openai
import pytest

from tests.support.cases import CASES, TOKEN, Reading, case_id, check, declare, prompt_end
from tests.support.engine import Say
from tests.support.engines import Vllm
from tests.support.proxy import in_thread
from tests.support.reading import read_case

GO = {"role": "user", "content": "Go."}


class Sdks:
    def __init__(self, url):
        self.openai = openai.OpenAI(base_url=f"{url}/v1", api_key="x", max_retries=0)
        self.anthropic = anthropic.Anthropic(base_url=url, api_key="x", max_retries=0)
        self.ollama = ollama.Client(url, trust_env=False)

    def ollamas(self, case):
        """The package's own `chat` would strip keywords from the schemas, so this goes one level below it."""
        wanted = {"format": "json"} if "response_format" in case.get("request", {}) else {}
        history = [{"role": "tool", "content": text} for text in results(case)]
        body = {"model": "m", "messages": [*history, GO], "tools": declare(case["tools"]), **wanted}
        lines = list(self.ollama._request(ollama.ChatResponse, "POST", "/api/chat", json=body, stream=True))
        made = [call.function for line in lines for call in line.message.tool_calls or ()]
        calls = [(function.name, json.dumps(function.arguments)) for function in made]
        content, thought = ("".join(line.message.get(key) or "" for line in lines) for key in ("content", "thinking"))
        finish = lines[-1].done_reason
        return Reading(content, thought, calls, "tool_calls" if calls and finish == "stop" else finish)

    def chat(self, case, headers):
        tools = {"tools": declare(case["tools"])} if case["tools"] else {}
        messages = [*case.get("history", []), GO]
        options = {"extra_body": case.get("request"), "extra_headers": headers}
        with self.openai.chat.completions.stream(model="m", messages=messages, **tools, **options) as stream:
            choice = stream.until_done().current_completion_snapshot.choices[0]
        message = choice.message
        calls = [(call.function.name, call.function.arguments) for call in message.tool_calls or []]
        return Reading(message.content or "", getattr(message, "reasoning_content", ""), calls, choice.finish_reason)

    def responses(self, case, headers):
        request = dict(case.get("request", {}))
        if isinstance(request.get("tool_choice"), dict):
            request["tool_choice"] = {"type": "function", "name": request["tool_choice"]["function"]["name"]}
        if "response_format" in request:
            request["text"] = {"format": request.pop("response_format")}
        items = [{"type": "function_call_output", "call_id": "a", "output": text} for text in results(case)]
        tools = [{"type": "function", "name": name, "parameters": schema} for name, schema in case["tools"].items()]
        options = {"extra_body": request, "extra_headers": headers}
        with self.openai.responses.stream(model="m", input=[*items, GO], tools=tools, **options) as stream:
            events = list(stream)
        response = events[-1].response
        calls = [(item.name, item.arguments) for item in response.output if item.type == "function_call"]
        fragments = [event.delta for event in events if event.type == "response.function_call_arguments.delta"]
        assert "".join(fragments) == "".join(arguments for _, arguments in calls)
        thought = "".join(item.content[0].text for item in response.output if item.type == "reasoning")
        finish = "length" if response.status == "incomplete" else "tool_calls" if calls else "stop"
        return Reading(response.output_text, thought, calls, finish)

    def messages(self, case, headers):
        request, extra = case.get("request", {}), {}
        if choice := request.get("tool_choice"):
            extra["tool_choice"] = {"type": "none"} if choice == "none" else {"type": "tool", **choice["function"]}
        if request.get("parallel_tool_calls") is False:
            extra["tool_choice"] = {"type": "auto", "disable_parallel_tool_use": True}
        if "response_format" in request:
            extra["output_config"] = {"format": {"type": "json_schema", "schema": {"type": "object"}}}
        blocks = [{"type": "tool_result", "tool_use_id": "a", "content": text} for text in results(case)]
        tools = [{"name": name, "input_schema": schema} for name, schema in case["tools"].items()]
        messages = [{"role": "user", "content": [*blocks, {"type": "text", "text": "Go."}]}]
        options = {"extra_body": extra, "extra_headers": headers}
        with self.anthropic.messages.stream(
            model="m", max_tokens=99, messages=messages, tools=tools, **options
        ) as stream:
            message = stream.get_final_message()

        def joined(kind):
            return "".join(getattr(block, kind) for block in message.content if block.type == kind)

        calls = [(block.name, json.dumps(block.input)) for block in message.content if block.type == "tool_use"]
        finish = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length"}[message.stop_reason]
        return Reading(joined("text"), joined("thinking"), calls, finish)


def results(case):
    return [message["content"] for message in case.get("history", []) if message["role"] == "tool"]


@pytest.fixture(scope="module")
def setup():
    with Vllm() as engine, in_thread(engine.url) as proxy:
        yield engine, Sdks(proxy.url)


@pytest.mark.parametrize("case", CASES, ids=case_id)
def test_case_gives_the_same_calls_on_every_front(setup, case):
    engine, sdks = setup
    pieces = case.get("deltas") or TOKEN.findall(case["raw"])
    engine.prompt_end = prompt_end(case)
    breaks_live = read_case(case, pieces, live=True).broken
    if case.get("request", {}).keys() <= {"response_format"}:  # Ollama's API has no tool_choice and the like
        engine.script(Say(pieces, case.get("finish", "stop")))
        check(sdks.ollamas(case), case, asked_again=len(engine.generations) > 1)
    for front in (sdks.chat, sdks.responses, sdks.messages):
        for live in ("false", "true"):
            engine.script(Say(pieces, case.get("finish", "stop")))
            headers = {"x-toolmend-stream-arguments": live}
            if live == "true" and breaks_live:
                with pytest.raises((openai.APIError, anthropic.APIError), match="cannot be finished") as raised:
                    front(case, headers)
                assert "invalid_request_error" in str(raised.value.body)
            else:
                reading = front(case, headers)
                # A call that has gone out live can no longer be mended.
                is_too_late = live == "true" and bool(reading.calls) and case["asked_again"]
                check(reading, case, asked_again=len(engine.generations) > 1 or is_too_late)
