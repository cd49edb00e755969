"""Why a trial failed, and what to change. It never advises a setting that is already in force."""

from dataclasses import dataclass, field

from proxy import jsonio
from proxy.config.settings import EngineOptions
from proxy.core.events import FaultKind
from proxy.errors import OddAnswerError, ProxyError, TlsError
from proxy.trial.built_in import MAX_TOKENS
from proxy.trial.runner import TIMED_OUT, TracedAnswer

USE_TOOLMEND = "Point clients at toolmend, not at the engine."
_STRONGER = "Try a stronger model, or one that was trained for tools."
_ON_OWN_ERRORS = {
    TIMED_OUT: "Raise --timeout, or see whether the engine is overloaded.",
    "engine_idle": "Raise --idle-timeout, or see whether the engine is overloaded.",
    "no_tool_call": _STRONGER,
    "invalid_tool_call": _STRONGER,
}
_EXCERPT = 200


@dataclass
class CheckResult:
    """Whether something works. If not, `detail` has the cause, and `advice` says what to change."""

    ok: bool
    detail: str = ""
    advice: str = ""


@dataclass
class Adviser:
    """Gives advice from what is already set, and from what is known of the engine."""

    options: EngineOptions
    models: list[str] = field(default_factory=list)
    model: str = ""
    writes_tools: bool = False

    def on_error(self, error: ProxyError) -> CheckResult:
        """Returns the cause of an error, and what to change.

        Only what the engine itself answered has an HTTP status.
        """
        is_the_engines = error.label == "engine_refused"
        detail = f"HTTP {error.status}: {error.message[:300]}" if is_the_engines else error.message
        if error.code == "engine_unreachable":  # after its cause comes advice that knows nothing of the settings
            detail = f"{detail.partition('. ')[0]}."
        return CheckResult(False, detail, _ON_OWN_ERRORS.get(error.label) or self._on_refusal(error))

    def _on_refusal(self, error: ProxyError) -> str:
        options = self.options
        if isinstance(error, TlsError):
            given = "The file in --upstream-ca must hold the CA that signed the engine's certificate."
            signer = given if options.upstream_ca else "If a private CA signed its certificate, set --upstream-ca."
            return f"{signer} Check the host's name, and that it speaks https there."
        if error.code == "engine_unreachable":
            return "Start the engine, or correct --upstream."
        if "tool-call-parser" in error.message:
            return USE_TOOLMEND
        if error.is_overflow:
            return "Start the engine with a larger context."
        if error.status in (401, 403) and options.upstream_api_key:
            return "The engine refuses the key that was given. Check it, and that it may use this model."
        if error.status in (401, 403):
            return "Pass the engine's key with --upstream-api-key."
        if error.status == 404 and self.models and self.model not in self.models:
            return f"The engine has no model {self.model!r}. It lists: {', '.join(self.models[:20])}."
        if not self.models and (error.status in (404, 405) or isinstance(error, OddAnswerError)):
            return "No OpenAI API answers there. Check the port and the path in --upstream."
        if error.status in (429, 503):
            return "The engine is busy, or still loads its model. Try again later."
        if options.engine == "auto":
            return "Read the engine's log. If it was taken for another engine, set --engine."
        return f"Read the engine's log. If it is not {options.engine}, leave --engine out."

    def on_reply(self, answer: TracedAnswer) -> CheckResult:
        """Returns why a reply has no valid call, and what to change."""
        trace = answer.trace
        if trace.error:
            return self.on_error(trace.error)
        if answer.finish == "length":
            return self._on_cut_off(answer)
        if answer.calls:
            call = answer.calls[0]
            return CheckResult(False, f"The call to {call.name} is not valid: {call.problem}.", _STRONGER)
        if rejected := next(
            (r for r in trace.rejections if r.reason not in (FaultKind.COPIED, FaultKind.IN_DOUBT)), None
        ):
            return CheckResult(False, f"The model's call could not be used: {rejected.detail}.", _STRONGER)
        excerpt = jsonio.text((answer.content or answer.reasoning)[:_EXCERPT])
        if answer.has_call_in_content:
            narrowed = f"It is in none of {', '.join(self.options.dialect)}. Leave --dialect out."
            advice = narrowed if self.options.dialect else self._add_dialect()
            return CheckResult(False, f"The call stayed in the text: {excerpt}", advice)
        first_had_no_content = bool(trace.attempts) and "content" not in trace.attempts[0].used
        if answer.content.strip() and not (answer.reasoning and first_had_no_content):
            advice = f"If that is a call: {self._add_dialect()} If it is prose: {self._on_prose()}"
            return CheckResult(False, f"No call came. The reply was: {excerpt}", advice)
        if answer.reasoning:
            is_forced_open = self.options.reasoning_open == "yes"
            advice = "Leave --reasoning-open out." if is_forced_open else "Switch the model's thinking off."
            return CheckResult(False, f"The reply is only reasoning: {excerpt}", advice)
        advice = "Check the engine's chat template, and start it without a tool parser, which may swallow the call."
        return CheckResult(False, "The reply is empty.", advice)

    def _on_cut_off(self, answer: TracedAnswer) -> CheckResult:
        if 0 < answer.completion_tokens < MAX_TOKENS:
            detail = f"The engine ended the reply after {answer.completion_tokens} tokens."
            return CheckResult(False, detail, "Start it with a larger context, or a higher limit on output.")
        if answer.reasoning and not answer.content.strip():
            return CheckResult(False, f"The model still thought after {MAX_TOKENS} tokens.", "Switch its thinking off.")
        detail = f"The reply did not end within {MAX_TOKENS} tokens: {jsonio.text(answer.content[:_EXCERPT])}"
        return CheckResult(False, detail, "Use an instruction-tuned model, with its own chat template.")

    def _add_dialect(self) -> str:
        if self.options.dialect_file:
            return f"Make a dialect in {self.options.dialect_file} match its form."
        return "Describe its form in a --dialect-file."

    def _on_prose(self) -> str:
        written = "" if self.writes_tools else " try --write-tools,"
        return f"Use a model trained for tools,{written} or have clients send tool_choice `required`."
