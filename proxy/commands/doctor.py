"""`toolmend doctor`: what works with an engine, and what to change."""

import asyncio
import json
import sys
from dataclasses import asdict

from pydantic import Field

from proxy.commands.display import harmless
from proxy.config.files import UsageError
from proxy.config.settings import Configured, EngineOptions, Seconds
from proxy.core.events import Json
from proxy.trial.advice import CheckResult
from proxy.trial.diagnosis import Diagnosis, Examination

_FACTS = {
    "engine": "Engine",
    "model": "Model",
    "route": "Route",
    "tools_in_prompt": "Tools in the prompt",
    "special_tokens": "Special tokens",
    "reasoning": "Reasoning",
    "dialect": "Dialect seen",
    "learnt": "Learnt from template",
}


class DoctorOptions(Configured, EngineOptions):
    model: str | None = Field(
        None, description="The model to try. Without it, each of --config, or the engine's first."
    )
    timeout: Seconds = Field(180, description="Seconds for each reply.")
    as_json: bool = Field(False, alias="json", description="Print the report as JSON.")


def _cell(check: CheckResult) -> str:
    return "ok" if check.ok else "FAILED"


def _print(diagnosis: Diagnosis) -> None:
    lines = [f"{label:<22}{value}" for key, label in _FACTS.items() if (value := getattr(diagnosis, key))]
    if diagnosis.learnt_dialect_file:
        lines += ["", diagnosis.learnt_dialect_file]
    if diagnosis.checks:
        lines += ["", f"{'':<22}{'direct':<10}through toolmend"]
    for name, sides in diagnosis.checks.items():
        lines.append(f"{name.replace('_', ' ').capitalize():<22}{_cell(sides['direct']):<10}{_cell(sides['toolmend'])}")
    failures = [
        (f"{name.replace('_', ' ').capitalize()}, {side}: ", check)
        for name, sides in diagnosis.checks.items()
        for side, check in sides.items()
        if not check.ok
    ]
    for label, check in [*failures, *(("", problem) for problem in diagnosis.problems)]:
        lines += ["", label + check.detail]
        if check.advice:
            lines.append(f"  To do: {check.advice}")
    print(harmless("\n".join([*lines, "", "Tool calls work through toolmend." if diagnosis.ok else "Not ready."])))


def _examine(engine: EngineOptions, model: str | None, options: DoctorOptions, name: str = "") -> Diagnosis:
    def progress(step: str) -> None:
        print(harmless(f"… {name}: {step}" if name else f"… {step}"), file=sys.stderr, flush=True)

    diagnosis = asyncio.run(Examination(engine, model, options.timeout, progress).run())
    if not options.as_json:
        print(harmless(f"\n[{name}]\n") if name else "", end="")
        _print(diagnosis)
    return diagnosis


def _chosen(options: DoctorOptions) -> dict[str, tuple[EngineOptions, str | None]]:
    """Returns the models of the file, and under `*` the engine that takes the rest."""
    chosen: dict[str, tuple[EngineOptions, str | None]] = {
        name: (table, table.upstream_model) for name, table in options.models.items() if options.model in (None, name)
    }
    if options.upstream and options.model not in options.models:
        chosen["*"] = (options, options.upstream_model or options.model)
    if not chosen:
        raise UsageError(f"--model: the file has no such model. Choose from: {', '.join(options.models)}")
    return chosen


def _report(diagnosis: Diagnosis) -> Json:
    return {"ok": diagnosis.ok, **asdict(diagnosis)}


def run(options: DoctorOptions) -> int:
    if options.models:
        reports = {name: _report(_examine(*target, options, name)) for name, target in _chosen(options).items()}
        failed = [name for name, report in reports.items() if not report["ok"]]
        report: Json = {"ok": not failed, "models": reports}
        if not options.as_json:
            print(harmless(f"\nNot ready: {', '.join(failed)}." if failed else "\nEvery model is ready."))
    else:
        report = _report(_examine(options, options.upstream_model or options.model, options))
    if options.as_json:
        print(json.dumps(report, indent=2))
    return 0 if report["ok"] else 1
