"""Running LMDeploy's real server."""

from contextlib import contextmanager
from pathlib import Path

from tests.support.proxy import free_port, started
from tests.support.scripted_server import ScriptedServer, environment, templates

LLAMA = ("--name", "Llama-3.1-8B-Instruct", "--eos", "<|eot_id|>")


@contextmanager
def lmdeploy(python, state, *flags, template=None):
    port = free_port()
    arguments = [python, str(Path(__file__).with_name("lmdeploy_scripted.py")), str(state), *flags]
    arguments += ["--server-port", str(port), "--session-len", "4096"]
    arguments += ["--template", f"{templates(python)}/{template}.jinja"] if template else []
    with (
        (state / "engine.log").open("w") as log,
        started(arguments, port, 300, env=environment(state), stdout=log, stderr=log),
    ):
        yield ScriptedServer(f"http://127.0.0.1:{port}", state)
