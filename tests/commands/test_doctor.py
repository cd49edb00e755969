import json
import ssl

import pytest
import trustme

from proxy.cli import main
from tests.support.engine import Engine, Refuse, Say
from tests.support.engines import Vllm
from tests.support.proxy import free_port, hermes


def doctor(capsys, url, *flags):
    status = main(["doctor", "--upstream", url, *flags])
    return status, *capsys.readouterr()


def test_an_engine_that_works_only_through_toolmend(capsys):
    with Vllm(prompt_end="assistant\n<think>") as engine:
        engine.script(Say(['"ok"', "<|im_end|>"]), "Hm.</think>" + hermes(), "Hm.", hermes(), "Hm.</think>It rains.")
        status, out, err = doctor(capsys, engine.url)
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert status == 0 and "forced call, direct" in err
    assert {
        *(
            "Engine vllm",
            "Route tokenize + completions",
            "Tools in the prompt yes, by the template",
            "Special tokens arrive",
        ),
        *("Reasoning opened by the prompt <think>", "Dialect seen hermes"),
        *("Call FAILED ok", "Forced call FAILED ok", "Second turn FAILED ok"),
    } <= set(lines)


def test_each_failure_says_what_to_change(capsys):
    with Engine() as engine:
        engine.script(*["Hm.</think>No."] * 12)
        status, out, _ = doctor(capsys, engine.url, "--json")
    report = json.loads(out)
    assert (status, report["ok"]) == (1, False)
    assert [problem["advice"] for problem in report["problems"]] == ["Set --write-tools.", "Set --reasoning-open yes."]
    assert "--dialect-file" in report["checks"]["call"]["toolmend"]["advice"]


def test_an_engine_that_is_down(capsys):
    status, out, _ = doctor(capsys, f"127.0.0.1:{free_port()}")
    assert status == 1 and "Start the engine" in out and out.count("--upstream") == 1


def test_a_ca_that_is_given_is_not_asked_for(capsys, tmp_path):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    engine = Vllm()
    engine.socket = context.wrap_socket(engine.socket, server_side=True)
    url = engine.url.replace("http", "https")
    with engine:
        _, without, _ = doctor(capsys, url)
        _, given, _ = doctor(capsys, url, "--upstream-ca", str(tmp_path / "other.pem"))
    assert without.count("set --upstream-ca") == 1
    assert "must hold the CA" in given and "set --upstream-ca" not in given


@pytest.mark.parametrize(
    ("reply", "flags", "cause", "never"),
    [
        ("No.", ["--write-tools"], "No call came", "--write-tools"),
        ("Hm.</think>No.</think>", ["--reasoning-open", "yes"], "No call came", "--reasoning-open yes"),
        ("It is cold.", ["--reasoning-open", "yes"], "--reasoning-open", "--reasoning-open yes"),
        (hermes(), ["--dialect", "mistral"], "Leave --dialect out", "stronger"),
        (hermes(name="weather_now"), [], "no tool is called 'weather_now'", "--dialect-file"),
        (hermes("{}"), [], "is a required property", "--dialect-file"),
        ("", [], "The reply is empty", "--dialect-file"),
        (Say("It is", "length"), [], "after 7 tokens", "thinking"),
        (Refuse("Unauthorized", 401), ["--upstream-api-key", "k"], "refuses the key", "Pass the engine's key"),
        (Refuse("Boom", 500), ["--engine", "vllm"], "Boom", "set --engine"),
        (Refuse("Not Found", 404), ["--model", "x"], "no model 'x'. It lists: m", "pass --model"),
        (Refuse("The maximum context length is 64"), [], "larger context", "--engine"),
    ],
)
def test_it_names_the_cause_and_advises_nothing_that_is_on(capsys, reply, flags, cause, never):
    with Vllm() as engine:
        engine.script(*[reply] * 30)
        status, out, _ = doctor(capsys, engine.url, "--json", *flags)
    report = json.loads(out)
    said = " ".join(map(str, [*report["checks"]["call"]["toolmend"].values(), *report["problems"]]))
    assert status == 1 and cause in said and never not in out
