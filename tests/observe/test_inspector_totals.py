"""The totals count every gain and every loss, and agree between observing and mending."""

import pytest
from playwright.sync_api import expect

from tests.support.engine import Engine, Refuse, Say
from tests.support.inspector import FORMAT, listed, newest
from tests.support.proxy import ARGUMENTS, OSLO, WEATHER, calls, hermes

OBSERVE = {"x-toolmend-mode": "observe"}
# So short that the few prompt tokens of the scripted engine can hold it.
BRIEF = [{"type": "function", "function": {"name": "get_weather"}}]
CLOCK = {"type": "function", "function": {"name": "now"}}


def totals(proxy, turns):
    listed(proxy, turns)
    return {(row["mode"], row["tool"]): row["counts"] for row in proxy.http.get("/inspect/totals").json()["rows"]}


def parsed(name="get_weather", arguments=ARGUMENTS, index=0, **more):
    call = {"index": index, "type": "function", "function": {"name": name, "arguments": arguments}}
    return {"tool_calls": [call | more]}


@pytest.mark.parametrize(
    "reply",
    [hermes(), Say([{"reasoning_content": hermes()}]), Say([parsed()], "tool_calls")],
    ids=["in the content", "in the reasoning", "without an id"],
)
def test_what_observing_would_mend_is_a_gain_once_it_is_mended(pair, reply):
    engine, proxy = pair(Engine(), inspect=True)
    engine.script(reply, reply)
    proxy.chat(OBSERVE, stream=True)
    assert calls(proxy.chat(tools=BRIEF)) == OSLO
    counts = totals(proxy, 2)
    assert counts["observe", ""]["would_mend"] == counts["mend", ""]["rescued"] == 1
    assert newest(proxy, 2)["state"] == "mended"


def test_a_call_that_the_engine_parsed_well_is_no_gain(pair):
    engine, proxy = pair(Engine(), inspect=True)
    engine.script(Say([parsed(id="call_1")], "tool_calls"))
    assert calls(proxy.chat(tools=BRIEF)) == OSLO
    assert totals(proxy, 1)["mend", ""] == {"turns": 1, "calls": 1}


def test_an_engine_that_fails_in_a_call_has_lost_it(pair):
    engine, proxy = pair(inspect=True)
    engine.script(Say(hermes()[:-20], "error"), Refuse("Busy.", 503))
    assert [proxy.chat().status_code for _ in range(2)] == [502, 503]
    assert totals(proxy, 2)["mend", ""] == {"turns": 2, "failed": 2, "lost": 1}


@pytest.mark.parametrize(
    ("reply", "fields", "asks_again"),
    [
        (Say([{"reasoning_content": " ".join(map(str, range(300)))}], "length"), {"max_tokens": 200}, False),
        ("Sunny.", {"response_format": FORMAT}, True),
        (hermes(name="order_pizza"), {}, True),
    ],
    ids=["a cut thought", "prose under a format", "an unknown tool"],
)
def test_on_an_unknown_server_observing_foretells_whether_mending_asks_again(pair, reply, fields, asks_again):
    engine, proxy = pair(Engine(), inspect=True)
    engine.script(reply, reply, '{"answer": "sunny"}')
    proxy.chat(OBSERVE, stream=True, **fields)
    proxy.chat(**fields)
    has_asked_again = len(engine.generations) > 2
    assert ("would_ask_again" in totals(proxy, 2)["observe", ""]) == has_asked_again == asks_again


def test_an_observed_tool_is_not_blamed_for_another_call_of_the_reply(pair):
    engine, proxy = pair(Engine(), inspect=True)
    engine.script(Say([parsed("now", "{}", id="a"), parsed(arguments="{}", index=1, id="b")], "tool_calls"))
    proxy.chat(OBSERVE, stream=True, tools=[WEATHER, CLOCK])
    counts = totals(proxy, 1)
    assert counts["observe", "now"] == {"turns": 1, "valid": 1}
    assert counts["observe", "get_weather"] == counts["observe", ""] == {"turns": 1, "invalid": 1}


def test_on_a_phone_every_figure_is_in_sight(pair, page):
    engine, proxy = pair(inspect=True)
    engine.script(hermes(), hermes())
    proxy.chat()
    proxy.chat(OBSERVE)
    page.set_viewport_size({"width": 375, "height": 700})
    listed(proxy, 2)
    page.goto(f"{proxy.url}/inspect")
    expect(page.locator("#tables")).to_be_visible()
    expect(page.locator("#tables table")).to_have_count(2)
    boxes = filter(None, (cell.bounding_box() for cell in page.locator("#tables td").all()))
    assert max(box["x"] + box["width"] for box in boxes) <= 375


def test_a_new_row_does_not_move_the_open_turn_and_tab_passes_the_totals_in_one_step(pair, page):
    engine, proxy = pair(inspect=True)
    engine.script(hermes(), hermes("{}", "now"))
    proxy.chat()
    listed(proxy, 1)
    page.goto(f"{proxy.url}/inspect")
    expect(page.locator("#tables .of-tool")).to_have_count(1)
    expect(page.locator("#title")).to_be_visible()
    place = page.locator("#title").bounding_box()
    proxy.chat(tools=[CLOCK])
    expect(page.locator("#tables .of-tool")).to_have_count(2, timeout=15_000)
    assert page.locator("#title").bounding_box() == place
    page.locator("#since").focus()
    for key in ("Tab", "ArrowRight", "Tab"):
        page.keyboard.press(key)
    expect(page.locator("#download")).to_be_focused()
