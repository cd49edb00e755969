"""The image that the Dockerfile makes, run as its own user in front of the real vLLM."""

import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from proxy.recording.format import load
from tests.support.proxy import OSLO, Proxy, calls, events, eventually, free_port, hermes, started

ROOT = Path(__file__).parents[2]
STORE = ROOT / ".cache/containers"


def output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@pytest.fixture(scope="module")
def image(program):
    """Gives the command that runs something in a container, the container's files, and the image's settings."""
    buildah = [program("buildah"), "--root", STORE / "images", "--runroot", STORE / "run", "--storage-driver", "vfs"]
    if os.geteuid():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Only root can build the image without a daemon.")
    output(ROOT / "scripts/image")
    settings = json.loads(output(*buildah, "inspect", "--type", "image", "toolmend"))["Docker"]["config"]
    container = output(*buildah, "from", "--pull-never", "toolmend")

    def run(*command, **variables):
        flags = [f"--env={name}={value}" for name, value in variables.items()]
        return [*map(str, buildah), "run", "--isolation=chroot", "--network=host", *flags, container, "--", *command]

    yield run, Path(output(*buildah, "mount", container)), settings
    output(*buildah, "rm", container)


def process_below(parent, name):
    lists = (file.read_text() for file in Path(f"/proc/{parent}/task").glob("*/children"))
    for child in map(int, " ".join(lists).split()):
        found = child if Path(f"/proc/{child}/comm").read_text().strip() == name else process_below(child, name)
        if found:
            return found
    return None


def test_it_mends_a_call_records_it_is_healthy_and_drains(image, vllms):
    (run, files, settings), engine, port = image, vllms("Qwen3", "no parser"), free_port()
    where = {"TOOLMEND_HOST": "127.0.0.1", "TOOLMEND_PORT": port, "TOOLMEND_UPSTREAM": engine.url}
    health = run(*settings["Healthcheck"]["Test"][1:], **where)
    assert subprocess.run(health, capture_output=True).returncode == 1
    serve = run(*settings["Entrypoint"], *settings["Cmd"], "--record", "turns", **where)
    with started(serve, port) as container, (proxy := Proxy(f"http://127.0.0.1:{port}")).http:
        toolmend = process_below(container.pid, "toolmend")
        try:
            assert "Uid:\t65532\t" in Path(f"/proc/{toolmend}/status").read_text()
            assert subprocess.run(health).returncode == 0
            engine.script(hermes("{'city': 'Oslo',}"))
            assert calls(proxy.chat()) == OSLO
            (recorded,) = eventually(lambda: list(files.glob("data/turns/*.jsonl")))
            assert load(recorded).result.choices[0].calls[0].name == "get_weather"
            engine.script({"text": hermes(), "pause": 0.1})
            with ThreadPoolExecutor() as pool:
                slow = pool.submit(proxy.chat, stream=True)
                eventually(engine.generations)
                os.kill(toolmend, signal.SIGTERM)
                assert events(slow.result())[-2]["choices"][0]["finish_reason"] == "tool_calls"
            assert container.wait(30) == 0
        finally:
            if container.poll() is None:
                os.kill(toolmend, signal.SIGKILL)


def test_it_has_the_demo(image):
    run, _, settings = image
    assert "arrived as they should" in output(*run(*settings["Entrypoint"], "demo"))
