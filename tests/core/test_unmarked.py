"""Calls that no known marker announces: a call, in doubt or talk, by their place in the reply."""

import pytest

from proxy.core.mending.faults import faults_of
from tests.support.reading import read

TIDES = {"properties": {"harbour": {"type": "string"}, "days": {"type": "integer"}}, "required": ["harbour"]}
TOOLS = {"tide_table": TIDES, "list_jobs": {"properties": {}}, "search": {"properties": {"query": {"type": "string"}}}}
JSON = '{"harbour": "Oban"}'
PYTHON = 'tide_table(harbour="Oban")'

WHOLE_REPLIES = [
    PYTHON,
    f"({PYTHON},)",
    f"Answer: {PYTHON}",
    f"```python\nreturn [{PYTHON}]\n```",
    r"tide\_table(harbour='Oban')",
    r"[tide\_table(harbour='Oban')]",
    rf'{{"tool": "tide\_table", "input": {JSON}}}',
    f"[func_name={PYTHON}]",
    f"<think>Hm.</think>\n\n{PYTHON}<|im_end|>",
    f"```tool_code\nprint(default_api.{PYTHON})\n```",
    'tide_table(\n  harbour="Oban",\n)\n',
    f"tide_table({JSON})",
    f"tide_table: {JSON}",
    f"Action: tide_table\nAction Input: {JSON}",
    f"[Calling tool tide_table with arguments {JSON}]",
    f'[{{"function": "tide_table", "parameters": {JSON}}}]',
    f'{{"arguments": {JSON}, "tool": "tide_table"}}',
    '{"tool": "tide_table", "harbour": "Oban"}',
    '{"type": "function", "function": {"name": "tide_table", "arguments": "{\\"harbour\\": \\"Oban\\"}"}}',
    "<tide_table><harbour>Oban</harbour></tide_table>",
]
IN_DOUBT = [
    f'{{"tide_table": {JSON}}}',
    '{"name": "tide_table", "harbour": "Oban"}',
    f"Example:\n[{PYTHON}]",
    f"Here it is.\n{PYTHON}",
    f"{PYTHON}\n\nThat gives the tides.",
    f"Plan:\n1. {PYTHON}",
    f"**{PYTHON}**",
    f"[{PYTHON}][0]\nThat gives the first tide.",
    "Here it is.\n" + r"tide\_table(harbour='Oban')",
    '<|x|>\n{"arguments": {"near": {"latitude": 56}, "harbour": "Oban"}, "name": "tide_table"}\nThat gives it.',
    f"```\n{PYTHON}\n```\nThis gets it.",
    f"[other(a=1), {PYTHON}]",
    f"So:\nsearch(), {PYTHON}",
    f'[{{"name": "other", "arguments": {{"a": "b"}}}}, {{"name": "tide_table", "arguments": {JSON}}}]',
    f'{{"name": "other", "parameters": {{"a": "b"}}}}; {{"name": "tide_table", "parameters": {JSON}}}',
    f'{{"thought": "I need the tides now.", "action": "tide_table", "action_input": {JSON}}}',
    f"functions.tide_table:0{JSON}",
    "tool: tide_table\nargs:\n  harbour: Oban",
    '<tide_table harbour="Oban"/>',
    "<tide_table><harbour>\nOban\n</harbour></tide_table>",
    '[{"name": "other", "rows": "3"}, {"name": "tide_table", "about": {"size": {"harbour": "Oban"}}}]',
    f"```python\nimport tides\n{PYTHON}\n```",
    '{"name": "tide_table", "description": "", "parameters": {"type": "object", "properties": {"harbour": {}}}}',
]
MISSPELT = [
    '[tide_tabel(harbour="Oban")]',
    '[port_api.tide_table(harbour="Oban"), get_tide_table(harbour="Rye")]',
    f'{{"name": "tideTable", "parameters": {JSON}}}',
    f'```json\n{{"name": "do_tide_table", "arguments": {JSON}}}\n```',
]
TALK = [
    '[tide_height(harbour="Oban")]',
    "[tide_tabel(rows=3)]",
    "[tide_tabel](https://example.com) is the page.",
    'See [tide_tabel(harbour="Oban")]',
    '[tide_tabel(harbour="Oban")] is how it is called.',
    '{"name": "tideTable", "rows": 3}',
    '{"name": "Tide Table", "parameters": {"rows": 3}}',
    f"Use {PYTHON} for that.",
    f"{PYTHON} gives the tides.",
    f"So:\n```python\n{PYTHON}\n```",
    f"So:\n`{PYTHON}`",
    f"`{PYTHON}`",
    f"So:\n\n    {PYTHON}",
    f"> {PYTHON}",
    "Search query: is what you type.\nSearch the web.",
    "- tide_table(harbour: str): gives the tides of one harbour",
    "tide_table(harbour, days)",
    "list_jobs",
    f"def tides():\n  return {PYTHON}",
    r"tide\_table gives the tides of a harbour.",
    "import tides\nsearch()\ndel tides",
]


@pytest.mark.parametrize("size", [None, 1])
@pytest.mark.parametrize("raw", WHOLE_REPLIES)
def test_a_whole_reply_with_one_reading_is_a_call(raw, size):
    outcome = read(raw, TOOLS, size=size)
    assert (outcome.reading.calls, outcome.reading.content, outcome.asked_again) == ([("tide_table", JSON)], "", False)


@pytest.mark.parametrize("size", [None, 1])
@pytest.mark.parametrize("raw", IN_DOUBT + MISSPELT + TALK)
def test_a_doubt_and_a_misspelt_name_are_reported_and_talk_is_not_and_all_stay_as_written(raw, size):
    outcome = read(raw, TOOLS, size=size)
    kinds = {"in_doubt"} if raw in IN_DOUBT else {"unknown_tool"} if raw in MISSPELT else set()
    assert (outcome.reading.calls, outcome.reading.content) == ([], raw)
    assert {fault.kind for fault in faults_of(outcome.reply)} == kinds


@pytest.mark.parametrize("raw", WHOLE_REPLIES[:5])
def test_without_tools_nothing_is_looked_for(raw):
    assert read(raw, {}).reading.content == raw


def test_a_call_that_the_limit_cuts_is_withheld_and_those_before_it_stand():
    reading = read(f"{PYTHON}, {PYTHON[:-4]}", TOOLS, finish="length").reading
    assert (reading.calls, reading.content) == ([("tide_table", JSON)], "")


@pytest.mark.parametrize("closer", ["</mm:think>", "\n</thinking>\n"])
def test_another_closer_ends_a_thought_only_if_the_right_one_never_comes(closer):
    assert read(f"<think>Hm.{closer}Six.", TOOLS).reading.content == "Six."
    assert read(f"<think>Hm.{closer}Six.</think>Seven.", TOOLS).reading.content == "Seven."


def test_a_fence_that_a_thought_never_closes_does_not_lose_the_answer():
    assert read("<think>So:\n```\nx\n</think>\nSix.", TOOLS).reading.content == "Six."


@pytest.mark.parametrize("length", [2, 3, 8])
def test_a_long_cycle_is_one_round_even_if_the_model_ends_it(length):
    one_round = [f'{{"harbour": "H{at}"}}' for at in range(length)]
    raw = "".join(f'<tool_call>{{"name": "tide_table", "arguments": {one}}}</tool_call>' for one in one_round) * 20
    assert read(raw, TOOLS).reading.calls == [("tide_table", one) for one in one_round]
