"""A real llama.cpp with two models: a 2 MB one that is made here, and SmolLM2-135M from Hugging Face."""

import os

import pytest
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from tests.support.llamacpp import HERMES_TEMPLATE, llama_server, smollm
from tests.support.parrot import write_parrot
from tests.support.proxy import in_thread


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
    try:
        model = smollm("135M")
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"SmolLM2-135M cannot be downloaded: {error}")
    with llama_server(server, model) as url, in_thread(url) as proxy:
        yield proxy
