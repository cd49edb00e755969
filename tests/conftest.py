import os
import shutil
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, Phase, settings
from playwright.sync_api import sync_playwright

from proxy.cli import read_options
from tests.support.engines import Vllm
from tests.support.inspector import INSPECTOR_KEY
from tests.support.proxy import eventually, in_thread, serving

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck, phases=[Phase.generate]
)
settings.load_profile("seeded")

os.environ |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false", "HF_HUB_DISABLE_TELEMETRY": "1"}
for name in [name for name in os.environ if name.startswith(("TOOLMEND_", "OTEL_"))]:
    del os.environ[name]

HOW_TO_GET = {
    **dict.fromkeys(["llama-server", "ollama", "lmdeploy-0.6-python", "lmdeploy-0.18-python"], "scripts/engines"),
    **dict.fromkeys(["vllm-0.36-python", "vllm-router"], "scripts/engines"),
    "buildah": "apt-get install buildah debootstrap, and run the tests as root",
    "nginx": "micromamba create -p .cache/tools -c conda-forge nginx",
    "docker-compose": "micromamba install -p .cache/tools -c conda-forge docker-compose",
    "kubectl": "micromamba install -p .cache/tools -c conda-forge kubernetes-client",
    "prometheus": "micromamba install -p .cache/tools -c conda-forge prometheus",
    "valkey-server": "micromamba install -p .cache/tools -c conda-forge valkey-server",
    "check-http-route": "scripts/gateway-schema",
    "chromium": "apt-get install chromium",
}
missing = set()


@pytest.fixture(scope="session")
def program():
    """Finds a program that some tests need. Without it they are left out, except in CI, where they fail."""

    def find(name):
        path = shutil.which(name)
        if path is None:
            missing.add(name)
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on the PATH: {HOW_TO_GET[name]}")
        return path

    return find


def pytest_terminal_summary(terminalreporter):
    for name in sorted(missing):
        terminalreporter.write_line(f"Left out: the tests that need {name}. To get it: {HOW_TO_GET[name]}", yellow=True)


@pytest.fixture
def logged(caplog):
    """Waits for the log line of a response's turn, and gives its fields."""
    caplog.set_level("INFO", "toolmend")

    def fields(response):
        lines = (getattr(record, "fields", {}) for record in caplog.records)
        return next((line for line in lines if line.get("id") == response.headers["x-request-id"]), None)

    return lambda response: eventually(lambda: fields(response))


@pytest.fixture
def browser(program):
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        with playwright.chromium.launch(executable_path=program("chromium"), args=flags) as chromium:
            yield chromium


@pytest.fixture
def page(browser):
    page = browser.new_page(http_credentials={"username": "", "password": INSPECTOR_KEY})
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    assert errors == []


@pytest.fixture
def team(stack, tmp_path):
    """Starts a proxy from the text of a configuration file, more flags and variables."""

    def start(text, *flags, **variables):
        (tmp_path / "team.toml").write_text(text, "utf-8")
        arguments = ["serve", "--config", str(tmp_path / "team.toml"), "--port", "0", "--drain-timeout", "1", *flags]
        return stack.enter_context(serving(read_options(arguments, variables)[1]))

    return start


@pytest.fixture
def stack():
    with ExitStack() as exits:
        yield exits


@pytest.fixture
def pair(stack):
    """Starts an engine, by default a vLLM without parser flags, and a proxy in front of it."""

    def start(engine=None, /, **options):
        engine = stack.enter_context(engine or Vllm())
        return engine, stack.enter_context(in_thread(engine.url, **options))

    return start


@pytest.fixture(scope="session")
def shared_pair():
    with Vllm() as engine, in_thread(engine.url) as proxy:
        yield engine, proxy


@pytest.fixture
def engine(shared_pair):
    shared_pair[0].script()
    return shared_pair[0]


@pytest.fixture
def proxy(shared_pair):
    return shared_pair[1]
