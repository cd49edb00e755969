"""Observing the real engines on each of their own APIs, and what the inspector says that toolmend added."""

import json

import pytest

from tests.support.inspector import newest
from tests.support.llamacpp import grammar
from tests.support.ollama import PLAIN
from tests.support.proxy import OSLO, calls, hermes, in_thread
from tests.web.test_observing import BODIES


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("path", BODIES)
@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        (hermes(), "valid"),
        ("It rains.", "no_call"),
        ("<function=get_weather>\n<parameter=city>Oslo</function>", "in_content"),
    ],
    ids=["valid", "no_call", "in_content"],
)
def test_ollamas_replies_get_their_verdicts(ollama, before, logged, reply, verdict, path, stream):
    ollama.script(reply)
    fields = {"stream": stream, "temperature": 0, "max_tokens": 200, "options": {"temperature": 0}}
    response = before(ollama, mode="observe").post(path, BODIES[path] | fields)
    assert logged(response)["verdict"] == [verdict], response.text


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("path", [path for path in BODIES if path.startswith("/v1")])
def test_llamacpps_replies_get_their_verdicts(parrot, logged, path, stream):
    with in_thread(parrot, mode="observe") as proxy:
        response = proxy.post(path, BODIES[path] | {"stream": stream, "temperature": 0, "max_tokens": 50})
        assert logged(response)["verdict"] == ["no_call"], response.text


def additions(proxy):
    return {one["name"]: one["text"] for one in newest(proxy)["attempts"][0]["additions"]}


def test_what_was_added_for_llamacpp_is_what_it_got(parrot):
    with in_thread(parrot, inspect=True) as proxy:
        assert calls(proxy.chat(grammar=grammar(hermes()), max_tokens=99)) == OSLO
        added = additions(proxy)
    assert added.keys() == {"The other fields that went to /completion"}
    assert json.loads(*added.values())["n_predict"] == 99


def test_tools_that_were_written_into_the_messages_show_as_ollama_got_them(ollama, before):
    ollama.script(hermes(), PLAIN)
    proxy = before(ollama, inspect=True)
    assert calls(proxy.chat(temperature=0)) == OSLO
    system = additions(proxy)["Added system message"]
    assert "get_weather" in system and system in ollama.prompts()[-1]
