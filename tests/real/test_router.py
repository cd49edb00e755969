"""llama.cpp's router mode, with room for one of its two models."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.llamacpp import HERMES_TEMPLATE, llama_server
from tests.support.parrot import write_parrot
from tests.support.proxy import OSLO, calls, command, hermes, in_thread


@pytest.fixture
def router(program, tmp_path):
    """Gives its URL, and a function that counts how often it has loaded a model."""
    (tmp_path / "models").mkdir()
    for name in "ab":
        write_parrot(tmp_path / "models" / f"{name}.gguf", hermes())
    flags = ("--models-max", 1, "--chat-template-file", HERMES_TEMPLATE, "--threads", 1)
    log = tmp_path / "router.log"
    with log.open("w") as file, llama_server(program("llama-server"), tmp_path / "models", *flags, log=file) as url:
        yield url, lambda: log.read_text().count("spawning server instance with name")


def test_two_models_at_once_are_each_loaded_once(router):
    url, loads = router
    with in_thread(url) as proxy, ThreadPoolExecutor() as pool:
        proxy.http.get("/v1/models")
        assert loads() == 0
        responses = list(pool.map(lambda name: proxy.chat(model=name, temperature=0), "ab"))
    assert list(map(calls, responses)) == [OSLO, OSLO]
    assert loads() == 2


def test_the_window_is_known_from_a_models_first_request(router):
    with in_thread(router[0]) as proxy:
        nearly_full = [{"role": "user", "content": "x" * 7700}]
        error = proxy.chat(model="a", messages=nearly_full, max_tokens=2000).json()["error"]
        windows = {entry["id"]: entry.get("max_model_len") for entry in proxy.http.get("/v1/models").json()["data"]}
    assert error["code"] == "context_length_exceeded" and "8192" in error["message"]
    assert windows == {"a": 8192, "b": None}


def test_doctor_sees_special_tokens(router):
    doctor = subprocess.run(command("doctor", "--upstream", router[0], "--model", "b"), capture_output=True, text=True)
    line = next(line for line in doctor.stdout.splitlines() if "Special tokens" in line)
    assert "arrive" in line, doctor.stdout
