"""What `toolmend doctor` finds: it probes an engine, and runs a few turns both directly and through toolmend."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from proxy import jsonio
from proxy.config.dialect_file import dialect_file_text
from proxy.config.settings import EngineOptions
from proxy.core.events import Json, fold
from proxy.core.tools.validation import problem_with
from proxy.engines.base import CHAT, Engine
from proxy.errors import ProxyError, RefusalError
from proxy.prompt.plan import Profile
from proxy.prompt.remedies import remedies_for
from proxy.recording.replay import discard
from proxy.request.chat import read_request
from proxy.trace import Trace
from proxy.turn.turn import Turn
from proxy.upstream.stream import Stream

_SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_FUNCTION = {"name": "get_weather", "description": "Get the current weather for a city.", "parameters": _SCHEMA}
_TOOLS = [{"type": "function", "function": _FUNCTION}]
_QUESTION = {"role": "user", "content": "What is the weather in Oslo?"}
_CALL = {"id": "a1b2c3d4e", "type": "function", "function": {"name": "get_weather", "arguments": '{"city": "Oslo"}'}}
_RESULT = {"role": "tool", "tool_call_id": _CALL["id"], "content": "4 degrees and raining"}
_TURNS: dict[str, Json] = {
    "call": {"messages": [_QUESTION]},
    "forced_call": {"messages": [_QUESTION], "tool_choice": {"type": "function", "function": {"name": "get_weather"}}},
    "second_turn": {"messages": [_QUESTION, {"role": "assistant", "content": None, "tool_calls": [_CALL]}, _RESULT]},
}
_MAX_TOKENS = 1024
_USE_TOOLMEND = "Point clients at toolmend, not at the engine."


@dataclass
class Check:
    ok: bool
    detail: str = ""
    advice: str = ""


@dataclass
class Diagnosis:
    engine: str = ""
    model: str = ""
    route: str = ""
    tools_in_prompt: str = ""
    special_tokens: str = ""
    reasoning: str = ""
    dialect: str = ""
    learnt: str = ""
    learnt_dialect_file: str = ""
    checks: dict[str, dict[str, Check]] = field(default_factory=dict)
    problems: list[Check] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.problems and all(sides["toolmend"].ok for sides in self.checks.values())


def _failed(error: ProxyError | TimeoutError) -> Check:
    if isinstance(error, TimeoutError):
        return Check(False, "No reply came in time.", "Raise --timeout, or see whether the engine is overloaded.")
    advice = {
        401: "Pass the engine's key with --upstream-api-key.",
        403: "Pass a key that may use this model with --upstream-api-key.",
        404: "Check the path in --upstream, and pass --model with a name that the engine serves.",
        503: "Wait until the engine has loaded its model.",
    }.get(error.status, "Read the engine's log. If it was taken for another engine, set --engine.")
    if error.code == "engine_unreachable":
        advice = "Start the engine, or correct --upstream."
    elif "tool-call-parser" in error.message:
        advice = _USE_TOOLMEND
    return Check(False, f"HTTP {error.status}: {error.message[:300]}", advice)


def _learnt(profile: Profile) -> str:
    found = ["a dialect of its own"] if profile.learnt else []
    if profile.call_start:
        found.append(f"a call begins with {jsonio.text(profile.call_start.opener)}")
    return "; ".join(found) or "nothing"


def _judged(name: str, content: str, calls: list[tuple[Any, Any]], finish: str | None) -> Check:
    valid = [call for call in calls if call[0] == _FUNCTION["name"] and not problem_with(str(call[1]), _SCHEMA)]
    if valid or (name == "second_turn" and content.strip()):
        return Check(True)
    if finish == "length":
        advice = "Use a larger context, or switch the model's thinking off."
        return Check(False, f"The reply did not end within {_MAX_TOKENS} tokens.", advice)
    if calls:
        return Check(False, f"The call is not valid: {jsonio.text(calls[0])[:200]}", "Try a stronger model.")
    advice = (
        "If that is a call in a form that toolmend does not know, add it with --dialect-file. If it is prose, "
        "use a model trained for tools, try --write-tools, or have clients send tool_choice `required`."
    )
    return Check(False, f"No call came. The reply was: {jsonio.text(content[:200])}", advice)


class Examination:
    def __init__(
        self, options: EngineOptions, model: str | None, timeout: float, progress: Callable[[str], None]
    ) -> None:
        self._policy = options.policy()
        self._timeout = timeout
        self._progress = progress
        self._backend = options.backend(self._policy)
        self._link = self._backend.upstream.link()
        self._diagnosis = Diagnosis(model=model or "")
        self._traces: list[Trace] = []

    async def run(self) -> Diagnosis:
        try:
            await self._examine()
        except (ProxyError, TimeoutError) as error:
            self._diagnosis.problems.append(_failed(error))
        finally:
            await self._backend.close()
        return self._diagnosis

    async def _examine(self) -> None:
        diagnosis = self._diagnosis
        self._progress("detecting the engine")
        engine = await asyncio.wait_for(self._backend.detector.detect(self._link), self._timeout)
        diagnosis.engine = engine.name
        diagnosis.model = diagnosis.model or str(engine.models[0].get("id", "") if engine.models else "")
        profile = await self._backend.source((), Trace("", "chat")).profile(read_request(self._body("forced_call")))
        diagnosis.route = profile.route
        diagnosis.learnt = _learnt(profile)
        diagnosis.learnt_dialect_file = dialect_file_text(profile.learnt) if profile.learnt else ""
        self._progress("looking for the tools in the prompt")
        diagnosis.tools_in_prompt = await self._finding(self._tools_in_prompt(engine, profile))
        self._progress("looking for special tokens")
        diagnosis.special_tokens = await self._finding(self._special_tokens(engine, profile))
        for name in _TURNS:
            sides = diagnosis.checks[name] = {}
            for side, attempt in (("direct", self._direct), ("toolmend", self._through_toolmend)):
                self._progress(f"{name.replace('_', ' ')}, {side}")
                try:
                    sides[side] = await asyncio.wait_for(attempt(name), self._timeout)
                except (ProxyError, TimeoutError) as error:
                    sides[side] = _failed(error)
            if sides["toolmend"].ok and not sides["direct"].ok:
                sides["direct"].advice = _USE_TOOLMEND
        dialects = {call.dialect for trace in self._traces for call in trace.calls} - {"constrained"}
        diagnosis.dialect = ", ".join(sorted(dialects)).replace("engine", "none: the engine parses calls") or "none"
        diagnosis.reasoning = self._reasoning(profile)

    def _body(self, name: str) -> Json:
        model = {"model": self._diagnosis.model} if self._diagnosis.model else {}
        return model | {"tools": _TOOLS, "temperature": 0, "max_tokens": _MAX_TOKENS} | _TURNS[name]

    async def _finding(self, probe: Awaitable[str]) -> str:
        try:
            return await asyncio.wait_for(probe, self._timeout)
        except (ProxyError, TimeoutError) as error:
            return f"unknown. {_failed(error).detail}"

    async def _tools_in_prompt(self, engine: Engine, profile: Profile) -> str:
        if profile.tools_in_messages:
            return "written by toolmend: the template is not used for them"
        bare = {key: value for key, value in self._body("call").items() if key != "tools"}
        source = self._backend.source((), Trace("", "chat"))
        if await source.count(read_request(self._body("call"))) > await source.count(read_request(bare)):
            return "yes, by the template"
        self._diagnosis.problems.append(Check(False, "The tools do not reach the prompt.", "Set --write-tools."))
        return "NO"

    async def _special_tokens(self, engine: Engine, profile: Profile) -> str:
        """Every reply ends in a special token, so one that is asked to keep it shows whether they arrive."""
        body = {key: value for key, value in self._body("call").items() if key != "tools"} | {"stream": True}
        request = await engine.end_token_request(self._link, profile, body)
        if request is None:
            return "not asked for: the engine decides which of them it shows"
        try:
            deltas = await Stream(await self._link.open(*request)).read_all()
        except RefusalError as error:
            if not remedies_for(error.message):
                raise
            return "not asked for: the engine cannot be held to a short reply"
        text = "".join(delta.reasoning + delta.content for delta in deltas)
        return (
            "arrive"
            if text.rpartition("ok")[2].strip('" \n')
            else "not seen. If calls stay in the content, upgrade the engine"
        )

    async def _direct(self, name: str) -> Check:
        answer = await self._link.json(CHAT, self._body(name))
        try:
            choice = answer["choices"][0]
            functions = [call["function"] for call in choice["message"].get("tool_calls") or ()]
            calls = [(function["name"], function["arguments"]) for function in functions]
            return _judged(name, choice["message"].get("content") or "", calls, choice.get("finish_reason"))
        except (LookupError, TypeError, AttributeError):
            return Check(False, "The response is not a chat completion.", "Check --upstream.")

    async def _through_toolmend(self, name: str) -> Check:
        self._traces.append(trace := Trace("", "chat", detailed=True))
        await Turn(read_request(self._body(name)), self._backend.source((), trace), self._policy, trace, discard).run()
        (choice,) = fold(trace.events)
        return _judged(name, "".join(choice.content), [(c.name, c.arguments) for c in choice.calls], choice.finish)

    def _reasoning(self, profile: Profile) -> str:
        if any("--reasoning-open" in warning for trace in self._traces for warning in trace.warnings):
            problem = Check(False, "Reasoning arrives as content: the prompt opens it.", "Set --reasoning-open yes.")
            self._diagnosis.problems.append(problem)
            return "opened by the prompt, which the engine does not show"
        if profile.opened is not None:
            return f"opened by the prompt {profile.opened}".strip()
        reasoning = any(choice.reasoning for trace in self._traces for choice in fold(trace.events))
        return "opened by the model" if reasoning or profile.reasoning_block else "none seen"
