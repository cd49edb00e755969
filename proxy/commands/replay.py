"""`toolmend replay`: recordings, run through today's code."""

import asyncio
import sys
from pathlib import Path

from pydantic import Field

from proxy.commands.display import harmless, show, show_choice
from proxy.config.files import UsageError
from proxy.config.settings import Options
from proxy.observe.explanations import explain
from proxy.observe.recorder import write_private
from proxy.recording.capture import result_of
from proxy.recording.format import load
from proxy.recording.redaction import redacted
from proxy.recording.replay import differences, replay

_REMAINS = "The model's reply and the tools' schemas remain in it. Read it before you share it."


class ReplayOptions(Options):
    files: list[Path] = Field(description="Recordings, or folders of them.")
    redact: bool = Field(False, description="Write NAME.redacted.jsonl beside each, without messages or prompts.")


def _replay_file(path: Path, *, redact: bool) -> bool:
    """Replays one recording, and returns whether today's result is the recorded one."""
    recording = load(path)
    request, trace = asyncio.run(replay(recording))
    was_observed = recording.header.mode == "observe"
    result = recording.result if was_observed else result_of(trace)
    changes = differences(recording.result, result)
    verdict = "DIFFERS" if changes else "same"
    if was_observed:
        verdict = "was only observed, so there is nothing to compare. `toolmend compare` can run it"
    elif recording.result.interrupted:
        verdict = "was interrupted, so is not compared"
    print(harmless(f"{path}: {verdict}"))
    for choice in result.choices:
        show_choice(choice)
    for note in result.notes if was_observed else explain(trace):
        show("note", note)
    for name, before, after in changes:
        show("differs", name)
        show("  recorded", before)
        show("  now", after)
    if redact:
        copy = path.with_suffix(".redacted.jsonl")
        try:
            write_private(copy, redacted(recording, request, trace).encode())
        except OSError as error:
            raise UsageError(f"{copy}: {error.strerror}") from None
        print(harmless(f"toolmend: wrote {copy}. Warning: {_REMAINS}"), file=sys.stderr)
    return not changes


def run(options: ReplayOptions) -> int:
    status = 0
    for given in options.files:
        paths = sorted(given.rglob("*.jsonl")) if given.is_dir() else [given]
        if not paths:
            raise UsageError(f"{given}: this folder holds no .jsonl file")
        for path in paths:
            try:
                status = max(status, 0 if _replay_file(path, redact=options.redact) else 1)
            except UsageError as error:
                print(harmless(f"toolmend: {error}"), file=sys.stderr)
                status = 2
    return status
