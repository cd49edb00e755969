"""Running LMDeploy's real server, whose tokens come from a script. lmdeploy_scripted.py says how."""

import json
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.llamacpp import MODELS
from tests.support.proxy import bare_environment, free_port, started

LLAMA = ("--name", "Llama-3.1-8B-Instruct", "--eos", "<|eot_id|>")
_WHERE_TEMPLATES_ARE = (
    "from importlib.metadata import distribution as d; print(d('trl').locate_file('trl/chat_templates'))"
)


@dataclass
class RealLmDeploy:
    url: str
    state: Path

    def script(self, *replies):
        """The last reply is given again and again."""
        (self.state / "replies.json").write_text(json.dumps(replies))
        (self.state / "seen.jsonl").write_text("")

    def prompts(self):
        lines = map(json.loads, (self.state / "seen.jsonl").read_text().splitlines())
        return [line["prompt"] for line in lines if line["max_tokens"] != 1]


@contextmanager
def lmdeploy(python, state, *flags, template=None):
    port = free_port()
    arguments = [python, str(Path(__file__).with_name("lmdeploy_scripted.py")), str(state), *flags]
    arguments += ["--server-port", str(port), "--session-len", "4096"]
    if template:
        folder = subprocess.check_output([python, "-c", _WHERE_TEMPLATES_ARE], text=True).strip()
        arguments += ["--template", f"{folder}/{template}.jinja"]
    # Without the safe path, this file would be imported in the place of the real package.
    environment = bare_environment(state) | {"HF_HOME": str(MODELS / "hub"), "PYTHONSAFEPATH": "1"}
    with (
        (state / "engine.log").open("w") as log,
        started(arguments, port, 300, env=environment, stdout=log, stderr=log),
    ):
        yield RealLmDeploy(f"http://127.0.0.1:{port}", state)
