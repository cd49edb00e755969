import asyncio
import json
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from proxy import jsonio
from proxy.commands.display import harmless
from proxy.config.files import UsageError, not_json, read_text
from proxy.config.settings import ReadingOptions
from proxy.core.events import Json
from proxy.errors import ProxyError
from proxy.fronts import FRONTS, Chat
from proxy.observe.explanations import REPAIRS
from proxy.recording.format import Recipe, RecordedExchange
from proxy.recording.replay import RecordedSource
from proxy.request.chat import ChatRequest
from proxy.trace import Trace
from proxy.turn.turn import Turn, discard

_QUESTION = [{"role": "user", "content": ""}]


class ParseOptions(ReadingOptions):
    file: Path = Field(Path("-"), description="The model's raw reply. Without it, standard input.")
    tools: Path | None = Field(None, description="A JSON file with the tools: a list of them, or a whole request.")
    finish: Literal["stop", "length"] = Field("stop", description="How the reply ended.")


def _declaration(tool: Any) -> Any:
    """A tool in the form of any of the three APIs, or of MCP."""
    if not isinstance(tool, dict) or "function" in tool:
        return tool
    schema = next((tool[key] for key in ("parameters", "input_schema", "inputSchema") if key in tool), None)
    return {"type": "function", "function": {"name": tool.get("name"), "parameters": schema}}


def _request(path: Path | None) -> ChatRequest:
    if path is None:
        return Chat().parse({"messages": _QUESTION})
    try:
        document = jsonio.loads(read_text(path).encode())
    except json.JSONDecodeError as error:
        raise not_json(path, error) from None
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None
    if not isinstance(document, dict) or not document.keys().isdisjoint(("function", "name")):
        document = {"tools": document if isinstance(document, list) else [document]}
    tools = document.get("tools")
    if not isinstance(tools, list) or not tools:
        raise UsageError(f"{path}: expected a list of tools, or a request with `tools`")
    try:
        if "input" in document:
            return FRONTS["responses"]().parse(document)
        if "messages" in document and any(isinstance(tool, dict) and "input_schema" in tool for tool in tools):
            return FRONTS["messages"]().parse(document)
        body = document | {"tools": list(map(_declaration, tools)), "messages": document.get("messages") or _QUESTION}
        return Chat().parse(body)
    except ProxyError as error:
        raise UsageError(f"{path}: {error.message}") from None


def _report(trace: Trace) -> Json:
    front = Chat()
    front.parse({"messages": _QUESTION})
    choice = front.complete(trace.events)["choices"][0]
    calls = list(enumerate(trace.calls))
    return {
        "message": choice["message"],
        "finish_reason": choice["finish_reason"],
        "dialects": sorted({call.dialect for call in trace.calls}),
        "repairs": [
            {"call": at, "repair": repair, "arguments": call.arguments_with(repair), "detail": REPAIRS[repair]}
            for at, call in calls
            for repair in call.repairs
        ],
        "schema_problems": [{"call": at, "detail": call.problem} for at, call in calls if call.problem],
        "rejections": [{"reason": rejected.reason, "detail": rejected.detail} for rejected in trace.rejections],
        "warnings": trace.warnings,
    }


def run(options: ParseOptions) -> int:
    """Read one raw reply, and print the message and the repairs made."""
    if options.tools == options.file == Path("-"):
        raise UsageError("the reply and the tools cannot both come from standard input")
    policy = replace(options.policy(), reask=0)
    request = replace(_request(options.tools), n=1)
    choice = {"delta": {"content": read_text(options.file)}, "finish_reason": options.finish, "stop_reason": None}
    reply = RecordedExchange(
        path="",
        status=200,
        answers=True,
        opened="" if options.reasoning_open == "yes" else None,
        response=[json.dumps({"choices": [choice]})],
    )
    trace = Trace("", "chat", detailed=True)
    if options.tools is None:
        trace.warn("Without --tools, no calls are looked for.")
    try:
        asyncio.run(Turn(request, RecordedSource(Recipe(), [reply]), policy, trace, discard).run())
    except ProxyError as error:
        print(harmless(json.dumps(Chat().error(error), ensure_ascii=False, indent=2)))
        return 1
    print(harmless(json.dumps(_report(trace), ensure_ascii=False, indent=2)))
    return 0
