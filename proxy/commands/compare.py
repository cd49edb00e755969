"""`toolmend compare`: the same requests, sent directly and through toolmend."""

import asyncio
import json
import re
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from proxy import jsonio
from proxy.commands.display import harmless, show
from proxy.config.files import UsageError
from proxy.config.settings import Configured, ModelOptions, Name, Seconds
from proxy.core.events import Json
from proxy.errors import ProxyError
from proxy.observe.recorder import make_private_folder, write_private
from proxy.recording.format import Recording
from proxy.trace import Verdict
from proxy.trial.advice import Adviser
from proxy.trial.built_in import CASES
from proxy.trial.case import Case
from proxy.trial.case_files import read_cases
from proxy.trial.comparison import Comparison
from proxy.trial.runner import DIRECT, TOOLMEND, Runner
from proxy.trial.scoring import Change

_ROWS = {
    "replies": "Replies",
    "valid": "With valid calls",
    "right": "Right, of {known} known",
    "in_content": "Call left in content",
    "false_calls": "False calls",
    "errors": "Errors",
    "prompt_tokens": "Prompt tokens",
    "completion_tokens": "Output tokens",
    "seconds": "Seconds",
}
_MOST_LISTED = 20
_LONGEST_CALL = 300


class CompareOptions(Configured, ModelOptions):
    requests: list[Path] = Field(
        [], description="Recordings, JSON Lines of chat bodies, or folders of them. Without any, a built-in set."
    )
    model: Name | None = Field(None, description="The model for every request. Without it, each request's own.")
    temperature: float | None = Field(None, ge=0, allow_inf_nan=False, description="Replaces each request's own.")
    concurrency: int = Field(1, ge=1, le=256, description="How many requests are in progress at once.")
    repeats: int = Field(1, ge=1, le=1000, description="How often each request is sent each way.")
    timeout: Seconds = Field(300, description="Seconds for each reply.")
    tolerate: int = Field(0, ge=0, description="How many requests may come out worse or fail, for status 0.")
    keep: Path | None = Field(None, description="A folder for the recordings of the requests that changed.")
    as_json: bool = Field(False, alias="json", description="Print the report as JSON.")


def _tell(text: str) -> None:
    print(harmless(text), file=sys.stderr, flush=True)


def _engine(options: CompareOptions) -> tuple[ModelOptions, str | None]:
    """Returns the engine that is compared, and the name of its model if the options give one."""
    name = options.model
    if name is None and len(options.models) == 1 and not options.upstream:
        name = next(iter(options.models))
    if name in options.models:
        return options.models[name], options.models[name].upstream_model
    if not options.upstream:
        raise UsageError(f"--model: name one of the file's models: {', '.join(options.models)}")
    return options, options.upstream_model or name


class _Run:
    """One comparison, with its progress and the recordings that it keeps."""

    def __init__(self, options: CompareOptions, cases: list[Case]) -> None:
        self._options = options
        self._cases = cases
        self._engine, self._model = _engine(options)
        self._runner = Runner(self._engine, options.timeout)
        self._done = 0
        self.comparison = Comparison(self._runner, options.repeats, self._finished)

    async def run(self) -> None:
        try:
            await self.comparison.run(await self._addressed(), self._options.concurrency)
        finally:
            await self._runner.close()

    async def _addressed(self) -> list[Case]:
        """Returns the cases with the model's name and the temperature that are to be sent."""
        try:
            engine = await self._runner.detect()
        except ProxyError as error:
            check = Adviser(self._engine).on_error(error)
            raise UsageError(harmless(f"{check.detail} {check.advice}")) from None
        listed = [str(entry["id"]) for entry in engine.models if "id" in entry]
        _tell(f"Sending {len(self._cases)} requests to {engine.name}, directly and through toolmend.")
        named = {name for case in self._cases if (name := case.request.model) and engine.lacks(name)}
        if named and listed and not self._model:
            _tell(f"The engine lists {listed[0]!r} but not {min(named)!r}. --model sets the name in every request.")
        cases = []
        for case in self._cases:
            model = self._model or case.request.model or next(iter(listed), None)
            fields = {"model": model, "temperature": self._options.temperature}
            cases.append(case.as_chat(**{key: value for key, value in fields.items() if value is not None}))
        return cases

    def _finished(self, at: int, result: Json, recording: Recording) -> None:
        self._done += 1
        _tell(f"[{self._done}/{len(self._cases)}] {result['name']}: {result['change']}{_both_verdicts(result)}")
        if self._options.keep and result["change"] is not Change.SAME:
            name = re.sub(r"[^A-Za-z0-9]+", "-", result["name"].replace(".jsonl", ""))[-60:].strip("-")
            path = self._options.keep / f"{result['change']}-{at + 1:04}-{name}.jsonl"
            try:
                write_private(path, recording.encode())
                result["recording"] = str(path)
            except OSError as error:
                _tell(f"toolmend: {path} was not written: {error.strerror}")


def _verdicts(side: Json) -> str:
    counts = Counter(given.replace("_", " ") for given in side["verdicts"])
    return ", ".join(given if counts.total() == 1 else f"{count} {given}" for given, count in counts.items())


def _both_verdicts(result: Json) -> str:
    return f" ({_verdicts(result[DIRECT])} → {_verdicts(result[TOOLMEND])})"


def _print_result(result: Json) -> None:
    print(harmless(f"\n{result['name']}{_both_verdicts(result)}"))
    for way in (DIRECT, TOOLMEND):
        side = result[way]
        calls = [
            f"{call['name']} {call['arguments'][:_LONGEST_CALL]}" + (f" ({call['problem']})" if call["problem"] else "")
            for call in side["calls"]
        ]
        content = jsonio.text(side["content"]) if side["content"] or not calls else ""
        show(way, side["error"] or "\n".join(filter(None, [content, *calls])))
    for note in result["notes"]:
        show("note", note)
    if "recording" in result:
        show("recording", result["recording"])


def _has_failed(result: Json) -> bool:
    return Verdict.ERROR in result[TOOLMEND]["verdicts"]


def _print(report: Json) -> None:
    print(f"\n{'':<26}{'direct':>10}{'through toolmend':>20}")
    for key, label in _ROWS.items():
        direct, toolmend = (round(report[way][key], 1) for way in (DIRECT, TOOLMEND))
        print(f"{label.format(**report[DIRECT]):<26}{direct:>10,}{toolmend:>20,}")
    groups = {kind: [result for result in report["requests"] if result["change"] is kind] for kind in Change}
    failed = [result for result in report["requests"] if _has_failed(result) and result["change"] is not Change.WORSE]
    for title, results in (
        ("Better", groups[Change.BETTER]),
        ("Different, but no better or worse", groups[Change.DIFFERENT]),
    ):
        if results:
            print(f"\n{title}: {len(results)}")
        for result in results[:_MOST_LISTED]:
            print(harmless(f"  {result['name']}{_both_verdicts(result)}"))
        if len(results) > _MOST_LISTED:
            print(f"  and {len(results) - _MOST_LISTED} more, which --json lists")
    changed = [result for result in groups[Change.DIFFERENT] if result["other_values"]]
    for title, results in (
        ("With other values than the engine's", changed),
        ("Failed through toolmend", failed),
        ("Worse", groups[Change.WORSE]),
    ):
        if results:
            print(f"\n{title}: {len(results)}")
        for result in results:
            _print_result(result)
    counts = ", ".join(f"{len(results)} {kind}" for kind, results in groups.items())
    more = {"failed through toolmend": len(failed), "skipped": len(report["skipped"])}
    print(f"\n{counts}." + "".join(f" {count} {what}." for what, count in more.items() if count))


def run(options: CompareOptions) -> int:
    skipped: list[str] = []

    def skip(why: str) -> None:
        skipped.append(why)
        _tell(f"toolmend: skipped {why}")

    cases = read_cases(options.requests, skip) if options.requests else list(CASES)
    if options.keep:
        make_private_folder(options.keep, "--keep")
    trial = _Run(options, cases)
    with suppress(KeyboardInterrupt):  # what is finished is still worth a report
        asyncio.run(trial.run())
    report = trial.comparison.report()
    is_complete = len(report["requests"]) == len(cases)
    bad = sum(result["change"] is Change.WORSE or _has_failed(result) for result in report["requests"])
    report = {"ok": is_complete and bad <= options.tolerate} | report | {"skipped": skipped}
    if options.as_json:
        print(json.dumps(report, indent=2))
    else:
        _print(report)
    if not is_complete:
        _tell(f"toolmend: stopped after {len(report['requests'])} of {len(cases)} requests.")
        return 130
    return 0 if report["ok"] else 1
