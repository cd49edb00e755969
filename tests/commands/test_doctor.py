import json

from proxy.cli import main
from tests.support.engine import Engine, Say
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
        *("Engine vllm", "Route raw chat", "Tools in the prompt yes, by the template", "Special tokens arrive"),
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
    assert status == 1 and "Start the engine" in out
