"""What `toolmend doctor` finds: it probes an engine, and runs a few turns both directly and through toolmend."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from proxy import jsonio
from proxy.config.dialect_file import dialect_file_text
from proxy.config.settings import EngineOptions
from proxy.core.events import FaultKind, Json, fold
from proxy.engines.recipes import stream_for
from proxy.engines.recipes.base import Engine
from proxy.engines.source import EngineSource
from proxy.errors import ProxyError, RefusalError
from proxy.profile import Profile
from proxy.prompt.remedies import remedies_for
from proxy.request.chat import read_request
from proxy.trace import Trace
from proxy.trial.advice import USE_TOOLMEND, Adviser, CheckResult
from proxy.trial.built_in import CHECKS
from proxy.trial.case import Case
from proxy.trial.runner import DIRECT, TOOLMEND, Runner


@dataclass
class Diagnosis:
    """What the doctor found. Its fields are those of `doctor --json`."""

    engine: str = ""
    model: str = ""
    route: str = ""
    tools_in_prompt: str = ""
    special_tokens: str = ""
    reasoning: str = ""
    dialect: str = ""
    learnt: str = ""
    learnt_dialect_file: str = ""
    checks: dict[str, dict[str, CheckResult]] = field(default_factory=dict)
    problems: list[CheckResult] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.problems and all(sides["toolmend"].ok for sides in self.checks.values())


def _learnt(profile: Profile) -> str:
    found = ["a dialect of its own"] if profile.template.dialect else []
    if profile.call_start:
        found.append(f"a call begins with {jsonio.text(profile.call_start.opener)}")
    return "; ".join(found) or "nothing"


def _without_tools(case: Case) -> Json:
    return {key: value for key, value in case.body.items() if key != "tools"}


class Examination:
    """One run of the doctor on one model."""

    def __init__(
        self, options: EngineOptions, model: str | None, timeout: float, progress: Callable[[str], None]
    ) -> None:
        self._options = options
        self._progress = progress
        self._runner = Runner(options, timeout)
        self._adviser = Adviser(options)
        self._diagnosis = Diagnosis(model=model or "")
        self._traces: list[Trace] = []

    async def run(self) -> Diagnosis:
        try:
            await self._examine()
        except ProxyError as error:
            self._diagnosis.problems.append(self._adviser.on_error(error))
        finally:
            await self._runner.close()
        return self._diagnosis

    async def _examine(self) -> None:
        diagnosis = self._diagnosis
        adviser = self._adviser
        self._progress("detecting the engine")
        engine = await self._runner.detect()
        adviser.models = [str(entry["id"]) for entry in engine.models if "id" in entry]
        diagnosis.engine = engine.name
        diagnosis.model = diagnosis.model or next(iter(adviser.models), "")
        adviser.model = diagnosis.model
        call, forced_call, second_turn = (c.as_chat(model=diagnosis.model) if diagnosis.model else c for c in CHECKS)
        profile = await self._runner.prepare(forced_call)
        adviser.writes_tools = profile.tools_in_messages
        diagnosis.route = profile.route
        diagnosis.learnt = _learnt(profile)
        diagnosis.learnt_dialect_file = dialect_file_text(profile.template.dialect) if profile.template.dialect else ""
        self._progress("looking for the tools in the prompt")
        diagnosis.tools_in_prompt = await self._finding(self._tools_in_prompt(call, profile))
        self._progress("looking for special tokens")
        diagnosis.special_tokens = await self._finding(self._special_tokens(call, engine, profile))
        await self._check(call)
        await self._check(forced_call)
        await self._check(second_turn, may_be_words=True)
        dialects = {call.dialect for trace in self._traces for call in trace.calls} - {"constrained"}
        diagnosis.dialect = ", ".join(sorted(dialects)).replace("engine", "none: the engine parses calls") or "none"
        diagnosis.reasoning = self._reasoning(profile)

    async def _check(self, case: Case, *, may_be_words: bool = False) -> None:
        sides = {}
        for way in (DIRECT, TOOLMEND):
            self._progress(f"{case.name.replace('_', ' ')}, {way}")
            answer = await self._runner.ask(way, case)
            has_call = any(not call.problem for call in answer.calls)
            is_ok = has_call or (may_be_words and bool(answer.content.strip()))
            sides[way] = CheckResult(True) if is_ok else self._adviser.on_reply(answer)
            self._traces.append(answer.trace)
        if not sides[DIRECT].ok:  # none of toolmend's settings changes that side
            sides[DIRECT].advice = USE_TOOLMEND if sides[TOOLMEND].ok else ""
        self._diagnosis.checks[case.name] = sides

    async def _finding(self, probe: Awaitable[str]) -> str:
        try:
            return await self._runner.in_time(probe)
        except ProxyError as error:
            return f"unknown. {self._adviser.on_error(error).detail}"

    async def _tools_in_prompt(self, case: Case, profile: Profile) -> str:
        if profile.tools_in_messages:
            return "written by toolmend: the template is not used for them"
        backend = self._runner.backend
        without_tools = read_request(_without_tools(case))
        if await EngineSource(backend, case.request).count() > await EngineSource(backend, without_tools).count():
            return "yes, by the template"
        self._diagnosis.problems.append(CheckResult(False, "The tools do not reach the prompt.", "Set --write-tools."))
        return "NO"

    async def _special_tokens(self, case: Case, engine: Engine, profile: Profile) -> str:
        """Returns whether special tokens arrive, in words for the report.

        Every reply ends in a special token, so one that is asked to keep it shows whether they arrive.
        """
        link = self._runner.backend.upstream.link()
        request = await engine.end_token_request(link, profile, _without_tools(case) | {"stream": True})
        if request is None:
            return "not asked for: the engine decides which of them it shows"
        try:
            deltas = await stream_for(request[0])(await link.open(*request)).read_all()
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

    def _reasoning(self, profile: Profile) -> str:
        has_lone_closer = any(trace.count(FaultKind.LONE_CLOSER) for trace in self._traces)
        if has_lone_closer and self._options.reasoning_open != "yes":
            problem = CheckResult(
                False, "Reasoning arrives as content: the prompt opens it.", "Set --reasoning-open yes."
            )
            self._diagnosis.problems.append(problem)
            return "opened by the prompt, which the engine does not show"
        renamed = ". Clients get it as `reasoning_content`, see --reasoning-field" * (
            self._diagnosis.engine == "ollama"
        )
        if profile.prompt_end.opener is not None:
            return f"opened by the prompt {profile.prompt_end.opener}".strip() + renamed
        reasoning = any(choice.reasoning for trace in self._traces for choice in fold(trace.events))
        return "opened by the model" + renamed if reasoning or profile.reasoning_block else "none seen"
