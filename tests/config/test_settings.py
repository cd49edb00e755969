import re
import socket

import pytest

from proxy.cli import COMMANDS, main, read_options
from proxy.config.files import UsageError

UPSTREAM = {"TOOLMEND_UPSTREAM": "http://127.0.0.1:1"}


@pytest.mark.parametrize("url", ["http://h:1/a", "http://h:1/a/", "http://h:1/a/v1", "http://h:1/a/v1/", "h:1/a"])
def test_the_upstream_may_have_v1_or_a_slash(url):
    assert read_options(["serve", "--upstream", url], {})[1].upstream == "http://h:1/a"


def test_a_flag_beats_its_variable_and_an_empty_variable_is_unset():
    variables = {"PORT": "1", "REASK": "3", "DIALECT": "glm, hy", "INSPECT": "true", "API_KEY": "", "MAX_BODY": "1MiB"}
    _, options = read_options(["serve", "--port", "2"], UPSTREAM | {f"TOOLMEND_{k}": v for k, v in variables.items()})
    assert (options.port, options.reask, options.dialect, options.inspect) == (2, 3, ["glm", "hy"], True)
    assert (options.api_key, options.max_body, options.host) == ([], 1 << 20, "127.0.0.1")


def test_a_kubernetes_service_link_is_not_a_port(capsys):
    assert read_options(["serve"], UPSTREAM | {"TOOLMEND_PORT": "tcp://127.0.0.1:80"})[1].port == 8787
    assert "service link" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "variables", "message"),
    [
        ([], {}, r"--upstream \(or TOOLMEND_UPSTREAM\) is required"),
        (["--upstream", "ftp://h"], {}, "--upstream: must be an http"),
        (["--upstream", "http://a:secret@h"], {}, "--upstream-api-key"),
        (["--api-key", "secret\x01"], UPSTREAM, "--api-key: must be printable"),
        (["--upstream-ca", "missing.pem"], UPSTREAM, "--upstream-ca: must be a readable file"),
        ([], UPSTREAM | {"TOOLMEND_PORT": "x"}, "TOOLMEND_PORT: "),
    ],
)
def test_a_wrong_setting_is_named_and_no_secret_is_repeated(flags, variables, message):
    with pytest.raises(UsageError, match=message) as raised:
        read_options(["serve", *flags], variables)
    assert "secret" not in str(raised.value)


def test_a_port_that_is_taken_is_a_message(capsys, monkeypatch):
    monkeypatch.setattr("proxy.observe.log.configure", lambda *arguments, **keywords: None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", "--upstream", "127.0.0.1:1", "--port", str(taken.getsockname()[1])]) == 2
    assert "cannot listen" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_has_examples_that_can_be_run(command, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "team.toml").write_text('[models.a]\nupstream = "127.0.0.1:1"', "utf-8")
    with pytest.raises(SystemExit):
        read_options([*command.split(), "--help"], {})
    text = capsys.readouterr().out
    examples = re.findall(r"^  toolmend (.*)", text, re.MULTILINE)
    assert examples and all(read_options(example.split(), {})[0].startswith(command) for example in examples)
    assert not re.search(r"^  --\S+ [A-Z]+_[A-Z]", text, re.MULTILINE)
