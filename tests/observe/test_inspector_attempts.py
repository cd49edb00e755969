"""What the inspector says of each attempt, and of the request, in a real browser."""

import json
import threading

import pytest
from playwright.sync_api import expect

from tests.support.engine import Refuse, Say, as_hermes
from tests.support.engines import LlamaCpp6800, Vllm
from tests.support.inspector import FORMAT, listed, opened, write_in_two_parts
from tests.support.proxy import QUESTION, choice, content, hermes, in_thread, past_call


def test_an_answer_that_was_written_again_shows_why_and_what_was_added(pair, page):
    engine, proxy = pair(inspect=True)
    engine.script('{"answer":"sunny"} Hope that helps!', '{"answer":"sunny"}')
    assert content(proxy.chat(response_format=FORMAT, max_tokens=77)) == '{"answer":"sunny"}'
    expect(opened(page, proxy)).to_have_text(["Attempt 1 not used", "Attempt 2 used: content"])
    expect(page.locator(".why")).to_contain_text("did not fit response_format")
    expect(page.locator(".why")).to_contain_text("it is not valid JSON")
    page.get_by_text("What toolmend added to the request").last.click()
    first, second = (attempt.locator("..").all_text_contents()[0] for attempt in page.locator(".attempt > h4").all())
    assert engine.generations[0].body["messages"][0]["content"] in first
    assert "would forbid every call" in first and "would forbid every call" not in second
    expect(page.locator("#title em")).to_have_text("mended")
    expect(page.locator("#notes")).to_contain_text("Asked again.")
    for option in ("max_tokens: 77", "tool_choice: auto", "stream: false", "response_format: see below"):
        expect(page.locator("#options")).to_contain_text(option)
    assert json.loads(page.locator(".option").text_content()) == FORMAT


def test_a_refused_attempt_is_shown_with_what_it_asked_and_the_engines_words(pair, page):
    engine, proxy = pair(inspect=True)
    engine.script(hermes(name="order_pizza"), Refuse("Too many requests.", 429))
    proxy.chat()
    expect(opened(page, proxy)).to_have_text(["Attempt 1 used: content", "Attempt 2, refused not used"])
    expect(page.locator(".why")).to_contain_text("no tool is called 'order_pizza'")
    expect(page.locator(".added", has_text="The available tools are: get_weather.")).to_have_count(1)
    expect(page.locator("#raw .error")).to_have_text("Too many requests.")


def test_a_live_call_that_broke_off(pair, page):
    engine, proxy = pair(inspect=True, stream_arguments=True)
    engine.script(Say([hermes()[:-20], "l"], "length"))
    proxy.chat(stream=True)
    expect(opened(page, proxy)).to_contain_text("used: the start of a call, which broke off")
    expect(page.locator("#raw .error")).to_contain_text("was started but cannot be finished")


def test_the_choices_of_n_are_not_attempts(pair, page):
    engine, proxy = pair(LlamaCpp6800(write_calls=as_hermes), inspect=True)
    engine.script("Sunny.", hermes('{"city": Oslo}'), '": "Oslo"}}')
    proxy.chat(n=2)
    titles = ["Choice 1 used: content", "Choice 2, attempt 1 not used", "Choice 2, attempt 2 used: 1 call"]
    expect(opened(page, proxy)).to_contain_text(titles)
    expect(page.locator("#result .choice")).to_have_text(["Choice 1", "Choice 2"])


@pytest.mark.parametrize(
    ("replies", "reask"), [([hermes(), hermes()], 1), ([hermes()], 0), ([f"I will look.\n{hermes()}"], 1)]
)
def test_a_call_that_is_left_as_text_under_none_is_trouble(pair, page, replies, reask):
    engine, proxy = pair(inspect=True, reask=reask)
    engine.script(*replies)
    assert content(proxy.chat(tool_choice="none")) == replies[0]
    opened(page, proxy)
    expect(page.locator("#title em")).to_have_text("failed")
    expect(page.locator("#notes")).to_contain_text("tool_choice is none, but the model wrote a call.")
    expect(page.locator("#options")).to_contain_text("tool_choice: none")
    expect(page.locator(".tool")).to_contain_text("get_weather")


def test_after_an_engines_error_it_does_not_claim_that_the_route_has_no_prompt(pair, page):
    engine, proxy = pair(inspect=True)
    engine.script(Refuse("Busy.", 503))
    proxy.chat()
    expect(opened(page, proxy)).to_have_text("Reply, refused not used")
    expect(page.locator("#request")).to_contain_text("The engine has not accepted this request")
    expect(page.locator("#request")).not_to_contain_text("On this route")


def test_a_turn_in_progress_is_listed_and_keeps_its_address_when_it_ends(pair, page):
    engine, proxy = pair(inspect=True)
    begin, end = threading.Event(), threading.Event()

    def slowly(handler):
        begin.wait(30)
        write_in_two_parts(handler, end)

    engine.script(slowly)
    with proxy.connect(stream=True):
        page.goto(f"{proxy.url}/inspect")
        expect(page.locator("#turns em")).to_have_text("in progress", timeout=15_000)
        expect(page.locator(".attempt > h4")).to_have_text("Reply, no answer from the engine", timeout=15_000)
        assert len(proxy.http.get("/inspect/turns", params={"q": "oslo weather"}).json()) == 1
        address = page.url
        page.get_by_text("Tools (1)").click()
        begin.set()
        expect(page.locator("#result .content")).to_have_text("First words.", timeout=15_000)
        expect(page.locator(".attempt > h4")).to_contain_text("still being written")
        end.set()
        expect(page.locator("#result .end")).to_have_text("finish_reason: stop", timeout=15_000)
    expect(page.locator("#turns em")).to_have_count(0)
    expect(page.locator("#request summary", has_text="get_weather")).to_be_visible()
    assert (page.url, page.locator("#turns li").count()) == (address, 1)


def test_search_finds_a_called_tool_and_the_ids_that_the_client_received(pair, page):
    engine, proxy = pair(inspect=True)
    engine.script(hermes(), hermes("{}", "launch_rocket"), hermes())
    chat = proxy.chat(model="chat")
    proxy.chat(model="caller", tools=[{"type": "function", "function": {"name": "launch_rocket"}}])
    tools = [{"type": "function", "name": name} for name in ("get_weather", "launch_rocket")]
    response = proxy.post("/v1/responses", {"model": "responses", "input": "Go.", "tools": tools}).json()
    opened(page, proxy, 3)
    for query, model in (
        ("launch_rocket", "caller"),
        (chat.json()["id"], "chat"),
        (response["id"], "responses"),
        (choice(chat)["message"]["tool_calls"][0]["id"], "chat"),
        (response["output"][0]["call_id"], "responses"),
    ):
        page.get_by_label("Search").fill(query)
        expect(page.locator("#turns b")).to_have_text([model])


def test_messages_show_reasoning_and_which_call_a_result_answers_and_long_ones_start_folded(pair, page):
    engine, proxy = pair(inspect=True)
    engine.script("Fine.")
    past = [past_call("call_a"), past_call("call_b", "{}", "get_time")]
    history = [
        QUESTION,
        {"role": "assistant", "reasoning_content": "Two things.", "tool_calls": past},
        {"role": "tool", "tool_call_id": "call_b", "content": "noon"},
        {"role": "tool", "tool_call_id": "call_a", "content": "rain\n" * 500},
    ]
    proxy.chat(messages=history)
    opened(page, proxy)
    expect(page.locator(".message.reasoning")).to_have_text("Two things.")
    expect(page.get_by_text("result of get_time (call_b)")).to_be_visible()
    long_result = page.locator(".message", has_text="rain")
    expect(long_result).to_be_hidden()
    page.get_by_text("result of get_weather (call_a)").click()
    expect(long_result).to_be_visible()
    page.get_by_text("Tools (1)").click()
    expect(page.locator(".tool")).to_be_hidden()
    assert '\n  "parameters": {\n    "type"' in page.locator(".tool").text_content()


def test_the_keyboard_reaches_a_turn_in_one_step_and_a_link_scrolls_to_its_row(pair, page):
    engine, proxy = pair(inspect=True)
    engine.script(*["Fine."] * 40)
    for at in range(40):
        proxy.chat(model=f"model {at}")
    page.goto(f"{proxy.url}/inspect#{listed(proxy, 40)[35]['key']}")
    expect(page.get_by_role("link", name="model 4 ")).to_be_in_viewport()
    page.get_by_label("Search").focus()
    for key in ("Tab", "ArrowUp", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#title")).to_have_text("model 5")
    expect(page.locator("main")).to_be_focused()
    page.keyboard.press("Shift+Tab")
    expect(page.get_by_role("link", name="model 5 ")).to_be_focused()


def test_a_load_error_clears_when_the_proxy_is_back(page):
    with Vllm() as engine, in_thread(engine.url, inspect=True) as proxy:
        engine.script("One.", "Two.")
        for model in ("first", "second"):
            proxy.chat(model=model)
        opened(page, proxy, 2)
        expect(page.locator("#turns li")).to_have_count(2)
        page.context.set_offline(True)
        page.get_by_role("link", name="first").click()
        expect(page.locator("#absent")).to_contain_text("could not be loaded")
        page.context.set_offline(False)
        expect(page.locator("#title")).to_have_text("first", timeout=15_000)
        expect(page.locator("#absent")).to_be_hidden()
        expect(page.locator("#offline")).to_be_hidden()
