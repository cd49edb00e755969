"""Granite 4.0 350M makes the second attempts and the forced calls, on llama.cpp and on Ollama."""

import json
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tests.support.llamacpp import llama_server
from tests.support.ollama import GRANITE
from tests.support.proxy import hermes, in_thread, received
from tests.support.relay import Relay

PROPERTIES = {"city": {"type": "string"}, "nights": {"type": "integer"}}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": list(PROPERTIES)}
TOOL = {"type": "function", "function": {"name": "book_hotel", "description": "Book a hotel.", "parameters": SCHEMA}}
CHICAGO = {"nights": 3, "city": "Chicago"}
BOSTON = '{"nights": 2, "city": "Boston"}'


@pytest.fixture(scope="module", params=["llama.cpp", "ollama"])
def spoilt(request, program, granite_weights):
    """A relay before the engine, which writes the first reply, and a proxy before the relay."""
    with ExitStack() as stack:
        if request.param == "ollama":
            ollama = request.getfixturevalue("ollama")
            ollama.load(granite_weights, GRANITE)
            url = ollama.url
        else:
            url = stack.enter_context(llama_server(program("llama-server"), granite_weights, "--threads", 1))
        relay = stack.enter_context(Relay(url))
        yield relay, stack.enter_context(in_thread(relay.url, inspect=True))


def ask(proxy, question="Book a hotel for 3 nights in Chicago.", **fields):
    messages = [{"role": "user", "content": question}]
    return received(proxy.chat(messages=messages, tools=[TOOL], temperature=0, max_tokens=200, **fields))


@pytest.mark.parametrize(
    "first",
    [
        hermes('{"nights": 3, "city": "Chicago}', "book_hotel"),
        hermes('{"nights": 3 "city": "Chicago"}', "book_hotel"),
        hermes('{"city": "Chicago", "nights": 3}', "do_book_hotel"),
        "<tool_call>",
    ],
    ids=["quote", "comma", "name", "opener"],
)
def test_the_model_goes_on_from_the_sound_part_of_a_spoilt_reply(spoilt, first):
    relay, proxy = spoilt
    relay.script(first)
    assert (ask(proxy), len(relay.generations)) == ([CHICAGO], 2)


@pytest.mark.parametrize("arguments", [{"nights": 3}, {"nights": "about 3", "city": "Chicago"}])
def test_the_model_is_not_asked_about_a_value(spoilt, arguments):
    relay, proxy = spoilt
    relay.script(hermes(json.dumps(arguments), "book_hotel"))
    assert (ask(proxy), len(relay.generations)) == ([arguments], 1)


def test_an_unreadable_call_beside_a_sound_one(spoilt):
    relay, proxy = spoilt
    relay.script(hermes(BOSTON, "book_hotel") + "\n" + hermes('{"nights": 3, "city": "Chicago}', "book_hotel"))
    got = ask(proxy, "Book hotels for 2 nights in Boston and for 3 nights in Chicago.")
    assert got == [{"nights": 2, "city": "Boston"}, CHICAGO]


def test_the_inspector_shows_the_attempts_that_the_engine_was_sent(spoilt, page):
    relay, proxy = spoilt
    relay.script(hermes('{"nights": 3, "city": "Chicago}', "book_hotel"))
    assert ask(proxy) == [CHICAGO]
    page.goto(f"{proxy.url}/inspect")
    titles = ["Attempt 1 not used", "Attempt 2 used: 1 call"]
    expect(page.locator(".attempt > h4")).to_have_text(titles, timeout=15_000)
    expect(page.locator(".why")).to_contain_text("could not be read")
    first, second = (generation.body["prompt"] for generation in relay.generations)
    assert page.locator(".prompt").all_text_contents() == [first, second]
    assert first + page.locator("h4:text('Text after the rendered prompt') + .added").text_content() == second


def test_the_last_string_of_a_forced_call_does_not_run_on(spoilt):
    relay, proxy = spoilt
    relay.script()
    assert ask(proxy, tool_choice="required", parallel_tool_calls=False) == [CHICAGO]
