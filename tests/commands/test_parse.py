import json
import os
import subprocess

import pytest

from proxy.cli import main
from tests.support.proxy import ARGUMENTS, CITY, WEATHER, chat_body, command, hermes

ACME = """
[[dialect]]
name = "acme"
shape = "tags"
wrappers = [["<acme:calls>", "</acme:calls>"]]
call = ["<acme:run tool={name}>", "</acme:run>"]
parameter = ["<acme:arg key={name}>", "</acme:arg>"]
thinking = [["<acme:hm>", "</acme:hm>"]]
ends = ["<acme:end>"]
"""
ACME_REPLY = (
    '<acme:hm>Hm.</acme:hm><acme:calls><acme:run tool="get_weather"><acme:arg key="city">Oslo</acme:arg></acme:run>'
    "</acme:calls><acme:end>"
)


@pytest.fixture
def parse(tmp_path, capsys):
    def run(reply, *flags, tools=(WEATHER,), dialects=None, encoding="utf-8"):
        files = {"reply.txt": reply, "tools.json": tools if isinstance(tools, str) else json.dumps(tools)}
        for name, text in (files | {"d.toml": dialects or ""}).items():
            (tmp_path / name).write_bytes(text.encode(encoding))
        flags += ("--dialect-file", str(tmp_path / "d.toml")) if dialects is not None else ()
        status = main(["parse", str(tmp_path / "reply.txt"), "--tools", str(tmp_path / "tools.json"), *flags])
        out, err = capsys.readouterr()
        assert status == (2 if err else 0)
        return err or json.loads(out)

    return run


def arguments(report):
    return [call["function"]["arguments"] for call in report["message"].get("tool_calls", [])]


def test_it_reads_standard_input_and_prints_the_message_and_the_repairs(tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps([WEATHER]))
    reply = "Här." + hermes("{'city': 'Oslo'}")
    ascii_locale = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run(
        command("parse", "--tools", tmp_path / "tools.json"),
        input=reply.encode(),
        capture_output=True,
        env=ascii_locale,
    )
    report = json.loads(done.stdout)
    assert (report["message"]["content"], arguments(report), report["dialects"]) == ("Här.", [ARGUMENTS], ["hermes"])
    assert [repair["repair"] for repair in report["repairs"]] == ["python_literal"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "tools",
    [
        [WEATHER],
        WEATHER,
        [WEATHER["function"]],
        chat_body(),
        {"tools": [{"name": "get_weather", "inputSchema": CITY}]},
        {"input": "Go.", "tools": [{"type": "function", **WEATHER["function"]}]},
        chat_body(tools=[{"name": "get_weather", "input_schema": CITY}]),
    ],
)
def test_it_takes_files_as_people_save_them(parse, tools, encoding):
    assert arguments(parse(hermes('{"city": 7}'), tools=tools, encoding=encoding)) == ['{"city": "7"}']


@pytest.mark.parametrize(
    ("tools", "message"), [("[\n{", "tools.json:2: this is not JSON"), ({}, "list of tools"), ([{}], "tools[0].name")]
)
def test_a_wrong_tools_file_says_what_is_wrong(parse, tools, message):
    assert message in parse("", tools=tools)


def test_its_flags(parse):
    assert parse(hermes()[:-20], "--finish", "length")["rejections"][0]["reason"] == "cut_off"
    assert parse("Hm.</think>Yes.", "--reasoning-open", "yes")["message"]["reasoning_content"] == "Hm."
    assert arguments(parse(hermes(name="other"), "--unknown-tools", "call")) == [ARGUMENTS]
    assert arguments(parse(hermes(), "--dialect", "glm,qwen-xml")) == []
    assert "Choose from: apertus" in parse("", "--dialect", "hermez")


def test_a_dialect_file_adds_a_models_markers(parse):
    assert parse(ACME_REPLY)["message"]["content"] == ACME_REPLY
    report = parse(ACME_REPLY, "--dialect", "acme", dialects=ACME, encoding="utf-8-sig")
    assert (arguments(report), report["message"]["content"], report["dialects"]) == ([ARGUMENTS], None, ["acme"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("wrappers =", "wrapers =", "`wrapers` is not a key of a dialect. Did you mean `wrappers`?"),
        ('"tags"', '"xml"', "`shape` is wrong"),
        ('name = "acme"', "", "`name` is wrong"),
        ("tool={name}", "tool", "`call` has the marker"),
        ('"<acme:end>"', '""', "`ends` has the marker"),
        ('[["<acme:hm>", "</acme:hm>"]]', '"<acme:hm>"', "`thinking` must look like"),
        ("parameter =", "# parameter =", "`parameter` is required"),
        ("[[dialect]]", "", "is not expected here"),
        ("[[dialect]]", "[[dialect", "line 2"),
    ],
)
def test_a_mistake_in_a_dialect_file_is_reported_with_its_key(parse, old, new, message):
    assert message in parse("", dialects=ACME.replace(old, new))


def test_it_says_why_a_call_was_doubted(parse):
    report = parse(hermes('{"city": "O"}}slo"}'))
    assert arguments(report) == []
    assert "goes on with its syntax" in report["rejections"][0]["detail"]
