"""`toolmend parse`: one raw reply, read as the proxy reads a first reply."""

import json
from pathlib import Path
from typing import Literal

from pydantic import Field

from proxy import jsonio
from proxy.commands.display import harmless
from proxy.config.files import UsageError, not_json, read_text
from proxy.config.settings import ReadingOptions
from proxy.core.events import Finished, Json, Reasoning, Rejected, Text
from proxy.core.mending.faults import faults_of
from proxy.core.reader import Delta, read_reply
from proxy.core.reply import Reply
from proxy.core.rules import Live
from proxy.core.scan.cursor import run_to_end
from proxy.core.tools.validation import unchecked_part
from proxy.errors import ProxyError
from proxy.fronts import FRONTS, Chat
from proxy.fronts.any_tool import as_functions
from proxy.fronts.tools import LeftOut
from proxy.observe.explanations import REPAIRS
from proxy.profile import Profile
from proxy.prompt.ask import Ask
from proxy.request.chat import ChatRequest
from proxy.request.fields import Fields
from proxy.turn.attempt import rules_for
from proxy.turn.follow_ups.forced import under_constraint
from proxy.turn.result import broken_promise, finish_reason

_QUESTION = [{"role": "user", "content": ""}]


class ParseOptions(ReadingOptions):
    file: Path = Field(Path("-"), description="The model's raw reply. Without it, standard input.")
    tools: Path | None = Field(None, description="A JSON file with the tools: a list of them, or a whole request.")
    finish: Literal["stop", "length"] = Field("stop", description="How the reply ended.")


def run(options: ParseOptions) -> int:
    if options.tools == options.file == Path("-"):
        raise UsageError("the reply and the tools cannot both come from standard input")
    policy = options.policy()
    request = _request(options.tools)
    rules = rules_for(under_constraint(request) if request.forced else Ask(request), policy, Profile(), live=Live.NONE)
    whole = Delta(read_text(options.file), finish=options.finish)
    reply = run_to_end(read_reply(rules, whole, "" if options.reasoning_open == "yes" else None))
    error = broken_promise(request, reply, is_cut_off=reply.cut)
    print(harmless(json.dumps(Chat().error(error) if error else _report(reply), ensure_ascii=False, indent=2)))
    return 1 if error else 0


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
        functions = [one for tool in Fields(document).objects("tools") for one in as_functions(tool, LeftOut())]
        return Chat().parse(document | {"tools": functions, "messages": document.get("messages") or _QUESTION})
    except ProxyError as error:
        raise UsageError(f"{path}: {error.message}") from None


def _report(reply: Reply) -> Json:
    front = Chat()
    front.parse({"messages": _QUESTION})
    thought = [Reasoning(reply.reasoning)] if reply.reasoning else []
    finish = Finished(finish_reason(reply.finish or "stop", has_calls=bool(reply.calls)))
    choice = front.complete([*thought, Text(reply.content), *reply.calls, finish])["choices"][0]
    calls = list(enumerate(reply.calls))
    rejections = [outcome for outcome in reply.outcomes if isinstance(outcome, Rejected)]
    return {
        "message": choice["message"],
        "finish_reason": choice["finish_reason"],
        "dialects": sorted({call.dialect for call in reply.calls}),
        "repairs": [
            {"call": at, "repair": repair, "arguments": call.arguments_with(repair), "detail": REPAIRS[repair]}
            for at, call in calls
            for repair in call.repairs
        ],
        "schema_problems": [{"call": at, "detail": call.problem} for at, call in calls if call.problem],
        "rejections": [{"reason": rejected.reason, "detail": rejected.detail} for rejected in rejections],
        "warnings": _warnings(reply),
    }


def _warnings(reply: Reply) -> list[str]:
    tools = reply.rules.judge.tools.by_name
    called = (tools[name] for name in dict.fromkeys(call.name for call in reply.calls) if name in tools)
    warnings = [] if tools else ["Without --tools, no calls are looked for."]
    of_faults = dict.fromkeys(fault.warning for fault in faults_of(reply))
    return [*warnings, *filter(None, [*of_faults, *map(unchecked_part, called)])]
