import asyncio
import json
import sys
from dataclasses import asdict

from pydantic import Field

from proxy.commands.diagnosis import Check, Diagnosis, Examination
from proxy.commands.display import harmless
from proxy.config.settings import EngineOptions, Seconds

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


class DoctorOptions(EngineOptions):
    model: str | None = Field(None, description="The model to try. Without it, the engine's first.")
    timeout: Seconds = Field(180, description="Seconds for each reply.")
    as_json: bool = Field(False, alias="json", description="Print the report as JSON.")


def _cell(check: Check) -> str:
    return "ok" if check.ok else "FAILED"


def _print(diagnosis: Diagnosis) -> None:
    lines = [f"{label:<22}{value}" for key, label in _FACTS.items() if (value := getattr(diagnosis, key))]
    if diagnosis.learnt_dialect_file:
        lines += ["", diagnosis.learnt_dialect_file]
    if diagnosis.checks:
        lines += ["", f"{'':<22}{'direct':<10}through toolmend"]
    for name, sides in diagnosis.checks.items():
        lines.append(f"{name.replace('_', ' ').capitalize():<22}{_cell(sides['direct']):<10}{_cell(sides['toolmend'])}")
    for name, sides in diagnosis.checks.items():
        for side, check in sides.items():
            if not check.ok:
                lines += [
                    "",
                    f"{name.replace('_', ' ').capitalize()}, {side}: {check.detail}",
                    f"  To do: {check.advice}",
                ]
    for problem in diagnosis.problems:
        lines += ["", problem.detail, f"  To do: {problem.advice}"]
    print(harmless("\n".join([*lines, "", "Tool calls work through toolmend." if diagnosis.ok else "Not ready."])))


def run(options: DoctorOptions) -> int:
    """Try an engine, directly and through toolmend, and say what to change."""

    def progress(step: str) -> None:
        print(f"… {step}", file=sys.stderr, flush=True)

    diagnosis = asyncio.run(
        Examination(options, options.model or options.upstream_model, options.timeout, progress).run()
    )
    if options.as_json:
        print(json.dumps({"ok": diagnosis.ok, **asdict(diagnosis)}, indent=2))
    else:
        _print(diagnosis)
    return 0 if diagnosis.ok else 1
