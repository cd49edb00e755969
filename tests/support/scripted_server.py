"""An engine's real server, whose tokens come from a script. The files `*_scripted.py` say how."""

import json
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tests.support.llamacpp import MODELS
from tests.support.proxy import bare_environment

_WHERE_TEMPLATES_ARE = (
    "from importlib.metadata import distribution as d; print(d('trl').locate_file('trl/chat_templates'))"
)


@dataclass
class ScriptedServer:
    url: str
    state: Path

    def script(self, *replies):
        """The last reply is given again and again."""
        (self.state / "replies.json").write_text(json.dumps(replies))
        (self.state / "seen.jsonl").write_text("")

    def generations(self):
        """What the engine's core was asked since the last script, apart from probes."""
        lines = map(json.loads, (self.state / "seen.jsonl").read_text().splitlines())
        return [line for line in lines if line["max_tokens"] != 1]

    def prompts(self):
        return [generation["prompt"] for generation in self.generations()]


@cache
def templates(python):
    """The folder of the real chat templates that `trl` has installed."""
    return Path(subprocess.check_output([python, "-c", _WHERE_TEMPLATES_ARE], text=True).strip())


def environment(home):
    # Without the safe path, a file beside the script would be imported in the place of the real package.
    return bare_environment(home) | {"HF_HOME": str(MODELS / "hub"), "PYTHONSAFEPATH": "1"}
