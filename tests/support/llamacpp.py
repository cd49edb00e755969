"""Running a real llama-server."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.support.proxy import bare_environment, eventually, free_port, started
from tests.support.to_gguf import convert

HERMES_TEMPLATE = Path(__file__).with_name("hermes.jinja")
THINKING_TEMPLATE = HERMES_TEMPLATE.with_name("thinking.jinja")
TERSE_TEMPLATE = HERMES_TEMPLATE.with_name("terse.jinja")
MODELS = Path(__file__).parents[2] / ".cache" / "models"


def converted(model, name):
    target = MODELS / f"{name}.gguf"
    if not target.exists():
        MODELS.mkdir(parents=True, exist_ok=True)
        convert(model, target)
    return target


def smollm(size):
    return converted(f"HuggingFaceTB/SmolLM2-{size}-Instruct", f"smollm2-{size}")


def smollm3():
    return converted("HuggingFaceTB/SmolLM3-3B", "smollm3-3B")


def granite():
    return converted("ibm-granite/granite-4.0-350m", "granite-4.0-350m")


def grammar(text):
    """Makes any model write `text` and stop."""
    return "root ::= " + json.dumps(text, ensure_ascii=False)


@contextmanager
def llama_server(program, model, *flags, log=subprocess.DEVNULL):
    """With a folder for `model`, it runs as a router for the models in it."""
    port = free_port()
    source = "--models-dir" if Path(model).is_dir() else "-m"
    arguments = [program, source, model, "--jinja", "-c", 8192, "-np", 1, "--host", "127.0.0.1", "--port", port, *flags]
    environment = bare_environment(Path(model).parent) | {"LLAMA_SERVER_SLOTS_DEBUG": "1"}  # /slots shows prompts
    with started(list(map(str, arguments)), port, env=environment, stdout=log, stderr=log) as process:
        url = f"http://127.0.0.1:{port}"
        eventually(lambda: httpx.get(f"{url}/health", trust_env=False).status_code == 200, 120)
        try:
            yield url
        finally:
            if source == "--models-dir":  # so that it ends its models' servers
                process.terminate()
                process.wait(30)


def last_prompt(url):
    """Needs `--slots`."""
    return eventually(lambda: httpx.get(f"{url}/slots", trust_env=False).json()[0]["prompt"])
