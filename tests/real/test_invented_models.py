"""Models that no row knows, on a real llama.cpp with its default flags. Their markers are control tokens."""

import json
import re
from contextlib import contextmanager
from pathlib import Path

import pytest

from proxy.cli import main
from proxy.config.dialect_file import load_dialects
from proxy.recording.format import load
from tests.support.llamacpp import grammar, granite, llama_server
from tests.support.parrot import write_parrot
from tests.support.proxy import OSLO, WEATHER, calls, choice, content, eventually, in_thread

TEMPLATE = (Path(__file__).parents[1] / "support" / "invented.jinja").read_text()
EACH = "{% for key, value in arguments | items %}"
# Shape: the template's markup for a call, and a call to get_weather in it.
MODELS = {
    "object": (
        '<|do|>{"name": "{{ name }}", "arguments": {{ arguments | tojson }} }<|done|>',
        '<|do|>{"name": "get_weather", "arguments": {"city": "%s"} }<|done|>',
    ),
    "named-json": (
        "<|fn_open|>{{ name }}<|fn_args|>{{ arguments | tojson }}<|fn_shut|>",
        '<|fn_open|>get_weather<|fn_args|>{"city": "%s"}<|fn_shut|>',
    ),
    "tags": (
        '<zed:use tool="{{ name }}">' + EACH + '<zed:in id="{{ key }}">{{ value }}</zed:in>{% endfor %}</zed:use>',
        '<zed:use tool="get_weather"><zed:in id="city">%s</zed:in></zed:use>',
    ),
    "key-value": (
        "<|run|>{{ name }}" + EACH + "<k>{{ key }}</k><v>{{ value }}</v>{% endfor %}<|ran|>",
        "<|run|>get_weather<k>city</k><v>%s</v><|ran|>",
    ),
    "expression": (
        "<|py|>{{ name }}(" + EACH + "{{ key }}={{ value | tojson }}{{ '' if loop.last else ', ' }}{% endfor %})<|yp|>",
        '<|py|>get_weather(city="%s")<|yp|>',
    ),
}
ROME = [("get_weather", '{"city": "Rome"}')]


@contextmanager
def invented(program, folder, markup):
    template = folder / "template.jinja"
    template.write_text(TEMPLATE.replace("CALL", markup))
    control = [*re.findall(r"<\|\w+\|>", markup), "<ponder>", "</ponder>"]
    write_parrot(folder / "model.gguf", "Hello there.", control=control)
    with llama_server(program("llama-server"), folder / "model.gguf", "--chat-template-file", template) as url:
        yield url


def prompts(path):
    return [exchange.request["prompt"] for exchange in load(path).exchanges if exchange.path == "/completion"]


def take_recording(folder):
    (path,) = eventually(lambda: list(folder.glob("*.jsonl")))
    return path.rename(folder.parent / path.name)


@pytest.mark.parametrize(("markup", "call"), MODELS.values(), ids=MODELS)
def test_its_calls_are_read_and_begun_in_its_own_words(program, tmp_path, capsys, markup, call):
    records = tmp_path / "records"
    with invented(program, tmp_path, markup) as url, in_thread(url, record=records) as proxy:
        response = proxy.chat(grammar=grammar("<ponder>Hm.</ponder>I will look." + call % "Oslo" + call % "Rome"))
        assert (content(response), calls(response)) == ("I will look.", OSLO + ROME)
        assert choice(response)["message"]["reasoning_content"] == "Hm."
        assert main(["replay", str(take_recording(records))]) == 0

        only_oslo = json.loads(json.dumps(WEATHER).replace('"string"', '"string", "enum": ["Oslo"]'))
        assert calls(proxy.chat(tools=[only_oslo], tool_choice="required", temperature=0)) == OSLO
        recording = take_recording(records)
        begun = call.partition("get_weather")[0] + "get_weather"
        assert prompts(recording)[1].endswith("<ponder></ponder>" + begun)
        assert main(["replay", str(recording)]) == 0

        capsys.readouterr()
        main(["doctor", "--upstream", url, "--json"])
    (tmp_path / "learnt.toml").write_text(json.loads(capsys.readouterr().out)["learnt_dialect_file"])
    assert load_dialects(tmp_path / "learnt.toml") == (load(recording).header.recipe.learnt_dialect(),)


@pytest.mark.parametrize(("dialect", "expected"), [("hermes", []), ("learnt", OSLO)])
def test_the_dialect_setting_narrows_what_was_learnt_too(program, tmp_path, dialect, expected):
    markup, call = MODELS["named-json"]
    with invented(program, tmp_path, markup) as url, in_thread(url, dialect=[dialect]) as proxy:
        assert calls(proxy.chat(grammar=grammar(call % "Oslo"))) == expected


def test_granite_makes_several_calls_when_it_must_call(program):
    question = {"role": "user", "content": "What is the weather in Oslo and in Rome?"}
    with llama_server(program("llama-server"), granite(), "--threads", 1) as url, in_thread(url) as proxy:
        response = proxy.chat(messages=[question], tool_choice="required", temperature=0, max_tokens=100)
    assert calls(response) == OSLO + ROME
