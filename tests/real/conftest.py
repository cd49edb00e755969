"""The real engines: llama.cpp with a 2 MB model that is made here and with small real ones,
vLLM, LMDeploy and Ollama.
"""

import os
from contextlib import ExitStack
from functools import cache

import pytest
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from tests.support.llamacpp import HERMES_TEMPLATE, granite, llama_server, smollm
from tests.support.lmdeploy import LLAMA, lmdeploy
from tests.support.ollama import ollama_server
from tests.support.parrot import write_parrot
from tests.support.proxy import in_thread
from tests.support.vllm import FAMILIES, Vllms


@pytest.fixture(scope="session")
def parrot(program, tmp_path_factory):
    """Its replies are scripted with a literal grammar."""
    model = tmp_path_factory.mktemp("model") / "parrot.gguf"
    write_parrot(model, "Hello there.", control=["[TOOL_CALLS]", "[ARGS]"])
    with llama_server(program("llama-server"), model, "--chat-template-file", HERMES_TEMPLATE) as url:
        yield url


@pytest.fixture(scope="session")
def scripted(parrot):
    with in_thread(parrot) as proxy:
        yield proxy


@pytest.fixture(scope="session")
def smol(program):
    """It keeps its own template, which has no place for tools."""
    server = program("llama-server")
    with llama_server(server, downloaded(lambda: smollm("135M")), "--threads", 1) as url, in_thread(url) as proxy:
        yield proxy


@pytest.fixture(scope="session")
def granite_weights():
    return downloaded(granite)


def downloaded(model):
    try:
        return model()
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"A model cannot be downloaded: {error}")


@pytest.fixture(scope="session")
def ollama(program, tmp_path_factory):
    with ollama_server(program("ollama"), tmp_path_factory.mktemp("ollama")) as server:
        yield server


def lmdeploy_fixture(version, *flags, template=None):
    @pytest.fixture(scope="session")
    def fixture(program, tmp_path_factory):
        python = program(f"lmdeploy-{version}-python")
        with lmdeploy(python, tmp_path_factory.mktemp("lmdeploy"), *flags, template=template) as server:
            yield server

    return fixture


old_llama = lmdeploy_fixture("0.6", *LLAMA)
new_llama = lmdeploy_fixture("0.18", *LLAMA, template="llama3_1")
parsing_qwen = lmdeploy_fixture(
    "0.18", "--tool-call-parser", "qwen3coder", "--reasoning-parser", "default", template="qwen3_5_think"
)
quiet_qwen = lmdeploy_fixture("0.18", template="qwen3_5_nothink")


@pytest.fixture(scope="session")
def forks(program):
    with Vllms(program("vllm-0.36-python")) as parent:
        yield parent


@pytest.fixture(scope="session")
def vllms(forks):
    """Gives the server for a family of models and its parser flags."""

    @cache
    def server(name, parsers, *more):
        family = FAMILIES[name]
        return stack.enter_context(forks.server(family.template, *family.model, *family.flags(parsers), *more))

    with ExitStack() as stack:
        yield server


@pytest.fixture
def before(stack):
    """Starts a proxy in front of a real engine."""
    return lambda engine, **options: stack.enter_context(in_thread(engine.url, **options))
