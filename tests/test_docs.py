"""The manual's tables and examples stay equal to the code."""

import re
from dataclasses import fields
from pathlib import Path
from typing import Literal, get_args, get_origin

import pytest

from proxy.cli import COMMANDS, flag, main, named_fields, options_of, read_options, shown_default
from proxy.commands.help_texts import placeholder
from proxy.config.dialect_file import load_dialects
from proxy.core.dialects.table import DIALECTS, Dialect
from proxy.core.events import Repair
from proxy.observe.explanations import REPAIRS
from proxy.observe.metrics import Metrics
from proxy.trial.case_files import read_cases

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text("utf-8")


def cell(markers):
    return ", ".join(f"`{marker}`".replace("|", "\\|") for marker in dict.fromkeys(markers))


def dialect_table():
    firsts = {dialect.name: dialect for dialect in reversed(DIALECTS)}
    rows = [f"| `{name}` | {firsts[name].models} |" for name in sorted(firsts)]
    return "\n".join(["| Dialect | Models |", "| --- | --- |", *rows])


def settings_table(command):
    """Options that `serve` has too are listed only there."""
    serve, lines = named_fields(options_of("serve")), ["| Flag | Default | Meaning |", "| --- | --- | --- |"]
    options = sorted(
        named_fields(options_of(command)).items(),
        key=lambda item: item[0] not in ("upstream", "config", "files", "requests"),
    )
    shared = [
        name
        for name, field in options
        if command != "serve" and name in serve and field.description == serve[name].description
    ]
    for name, field in options:
        choices = f" One of {cell(get_args(field.annotation))}." if get_origin(field.annotation) is Literal else ""
        default = "required" if field.is_required() else cell(filter(None, [shown_default(field)]))
        if name not in shared:
            spelling = placeholder(name) if name in ("file", "files", "requests") else flag(name)
            lines.append(f"| `{spelling}` | {default} | {field.description}{choices} |")
    return "\n".join(lines) + (f"\n\nAs for `serve`: {cell(map(flag, shared))}." if shared else "")


def test_the_table_of_dialects_is_the_codes():
    assert dialect_table() in page("dialects"), f"It should be:\n{dialect_table()}"


@pytest.mark.parametrize("command", COMMANDS)
def test_the_table_of_settings_is_the_codes(command):
    assert settings_table(command) in page("settings"), f"It should be:\n{settings_table(command)}"


def test_every_key_of_a_dialect_file_and_every_metric_is_described():
    assert [field.name for field in fields(Dialect) if f"`{field.name}`" not in page("dialects")] == []
    names = set(re.findall(r"# TYPE (toolmend_\w+)", Metrics(lambda: 0, []).render().decode()))
    assert [name for name in names if f"`{name}`" not in page("operating") and not name.endswith("_created")] == []


def test_every_repair_is_explained():
    assert set(REPAIRS) == set(Repair)
    assert [repair for repair in Repair if f"`{repair}`" not in page("reading")] == []


def test_the_files_that_the_architecture_names_exist():
    walk = page("architecture").partition("## One damaged call")[2].partition("\n## ")[0]
    names = re.findall(r"`([\w/]+\.py)`", walk)
    assert names and [name for name in names if not (ROOT / "proxy" / name).exists()] == []


def test_the_examples_of_files_work(tmp_path):
    for name, language in (("dialects", "toml"), ("recordings", "json")):
        (tmp_path / name).write_text(re.search(f"```{language}\n(.*?)```", page(name), re.DOTALL)[1], "utf-8")
    assert [row.name for row in load_dialects(tmp_path / "dialects")] == ["acme"]
    (tmp_path / "team").write_text(re.search("```toml\n(.*?)```", page("models"), re.DOTALL)[1], "utf-8")
    assert len(read_options(["serve", "--config", str(tmp_path / "team")], {"CODER_KEY": "k"})[1].models) == 2
    (tmp_path / "cases").write_text(re.search("```json\n(.*?)```", page("rolling-out"), re.DOTALL)[1], "utf-8")
    assert [len(case.expected) for case in read_cases([tmp_path / "cases"], pytest.fail)] == [1, 0]
    assert main(["replay", str(tmp_path / "recordings")]) == 0


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_and_flags_lead_somewhere(path):
    text = path.read_text("utf-8")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = path.parent / target if target else path
        assert linked.exists()
        headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    flags = {flag(name) for command in COMMANDS for name in named_fields(options_of(command))}
    foreign = {"--special", "--models-max", "--reasoning", "--tool-strict-level", "--worker-urls"}
    foreign |= {"--reasoning-budget-message", "--no-mode-header", "--no-stream-arguments"}
    assert set(re.findall(r"`(--[a-z-]+)", text)) - flags <= {
        *foreign,
        "--no-inspect",
        "--no-keep-reasoning",
        "--some-option",
    }
