"""The inspector's totals, and that each of its words follows from what the engine and the client really got."""

import json
import re
import threading

from playwright.sync_api import expect

from proxy.observe import inspector, totals
from tests.support.engine import Engine, Refuse, Say, as_hermes
from tests.support.engines import Vllm
from tests.support.inspector import FORMAT, listed, newest, opened, write_in_two_parts
from tests.support.proxy import OSLO, QUESTION, WEATHER, calls, chat_body, content, hermes, past_call

STRICT = {"type": "function", "function": WEATHER["function"] | {"strict": True}}
SLOW = {"timeout": 15_000}


def test_the_page_opens_with_totals_whose_figures_lead_to_their_turns(pair, page):
    engine, proxy = pair(Vllm(write_calls=as_hermes, parser=True, version=(0, 20, 0)), inspect=True)
    engine.script("Plain.", hermes() + hermes('{"city": "Rome",}'), hermes('{"city": Oslo}'), '": "Oslo"}}')
    engine.replies += [Say(hermes()[:-20], "length"), hermes()]
    for model in ("words", "repaired", "second", "lost"):
        proxy.chat(model=model)
    proxy.chat({"x-toolmend-mode": "observe"}, model="watched")
    listed(proxy, 5)
    page.goto(f"{proxy.url}/inspect")
    expect(page.locator("#tables .mend .of-model > *")).to_have_text(["m", "4", "1", "3", "1", "0", "1", "1", "1"])
    expect(page.locator("#tables .mend .of-tool > *")).to_have_text(
        ["get_weather", "3", "0", "3", "1", "0", "1", "1", "1"]
    )
    expect(page.locator("#tables")).to_be_in_viewport()
    for label, model in (
        ("Repaired, m:", "repaired"),
        ("From a second attempt, m, get_weather", "second"),
        ("Would mend, m:", "watched"),
        ("Lost, m:", "lost"),
    ):
        page.get_by_role("button", name=label).click()
        expect(page.locator("#turns b")).to_have_text([model])
        expect(page.locator("#title")).to_contain_text(model)
    expect(page.locator("#turns .reason")).to_contain_text("cut off")
    page.reload()
    expect(page.locator("#figure")).to_contain_text("Lost, m: 1 turn.")
    page.get_by_text("Show all").click()
    page.get_by_role("link", name="watched").click()
    expect(page.locator("#notes")).to_contain_text("Verdict: in_content.")
    expect(page.locator("#result .content")).to_have_text(hermes())


def test_good_turns_push_out_no_troubled_one_and_the_page_says_what_is_gone(pair, page, monkeypatch):
    monkeypatch.setattr(inspector, "MAX_TURNS", 2)
    engine, proxy = pair(inspect=True)
    engine.script(Refuse("Busy.", 503), *["Fine."] * 5)
    for model in ("troubled", *"abcde"):
        proxy.chat(model=model)
    page.goto(f"{proxy.url}/inspect")
    expect(page.locator("#turns b")).to_have_text(["e", "d", "troubled"], **SLOW)
    expect(page.locator("#turns .reason")).to_have_text("Error 503: Busy.")
    expect(page.locator("#dropped")).to_contain_text("no longer holds: 3 good.")


def test_totals_stay_small_and_complete_whatever_names_clients_send(team, stack, monkeypatch):
    monkeypatch.setattr(totals, "MAX_MODELS", 3)
    monkeypatch.setattr(totals, "MAX_TOOLS", 3)
    engine = stack.enter_context(Engine())
    proxy = team(f'[models.m]\nupstream = "{engine.url}"', "--inspect")
    for at in range(10):
        proxy.chat(model=f"flood {at}")
    for at in range(10):
        engine.script(hermes("{}", f"f{at}"))
        proxy.chat(tools=[{"type": "function", "function": {"name": f"f{at}"}}])
    listed(proxy, 20)
    rows = {(row["model"], row["tool"]): row["counts"] for row in proxy.http.get("/inspect/totals").json()["rows"]}
    assert len(rows) == 9
    assert (rows["(other)", ""]["turns"], rows["m", ""]["calls"], rows["m", "(other)"]["calls"]) == (7, 10, 7)


def test_on_an_unknown_server_it_shows_what_was_sent_and_no_schema(pair):
    engine, proxy = pair(Engine(), inspect=True)
    engine.script(hermes('{"city": true}'), hermes())
    assert calls(proxy.chat(tools=[STRICT])) == OSLO
    attempt = newest(proxy)["attempts"][1]
    added = {one["name"]: one["text"] for one in attempt["additions"]}
    fields = json.loads(added["The other fields that went to /v1/chat/completions"])
    assert not fields.keys() & {"tool_choice", "response_format"} and "Schema" not in attempt["why"]
    assert added["Added tool message"] == engine.last.body["messages"][-1]["content"]


def test_an_answer_that_was_cut_off_is_not_mended(pair, page):
    engine, proxy = pair(inspect=True)
    engine.script("Sunny.", Say('{"ans', "length"))
    assert content(proxy.chat(response_format=FORMAT)) == '{"ans'
    opened(page, proxy)
    expect(page.locator("#title em")).to_have_text("failed")


def test_no_attempt_is_used_if_the_client_got_only_an_error(pair, page, logged):
    engine, proxy = pair(inspect=True)
    engine.script("Well. " + hermes("{}"), hermes("{}"))
    response = proxy.chat(tools=[STRICT])
    assert response.status_code == 502
    expect(opened(page, proxy).first).to_have_text("Attempt 1 not used")
    expect(page.locator(".used")).to_have_count(0)
    expect(page.locator("#tables .of-model > td")).to_have_text(["1", "1", "0", "0", "0", "0", "0", "1"])
    assert logged(response)["attempts"][0] == "request/ask:unused"


def test_a_timeout_is_no_refusal_and_a_misspelt_name_no_matter_of_case(pair, page):
    engine, proxy = pair(inspect=True, idle_timeout=0.5)
    engine.script(lambda handler: handler.peer_left(), hermes(name="get_wether"), hermes())
    proxy.chat()
    expect(opened(page, proxy)).to_have_text("Reply, no answer in time not used")
    assert calls(proxy.chat()) == OSLO
    opened(page, proxy, 2)
    expect(page.locator("#notes")).to_contain_text("no tool is called 'get_wether'")
    expect(page.locator("#notes")).not_to_contain_text("letter case")


def test_a_result_names_its_own_call_with_repeated_ids_and_with_none(pair, page):
    engine, proxy = pair(inspect=True)
    engine.script("Fine.")
    history = [QUESTION]
    for name in ("first", "second"):
        history += [{"role": "assistant", "tool_calls": [past_call("call_0", "{}", name)]}]
        history += [{"role": "tool", "tool_call_id": "call_0", "content": "ok"}]
    history += [{"role": "assistant", "function_call": {"name": "third", "arguments": "{}"}}]
    proxy.chat(messages=[*history, {"role": "function", "name": "third", "content": "ok"}])
    opened(page, proxy)
    labels = ["result of first (call_0)", "result of second (call_0)", "result of third"]
    expect(page.locator("#request h4", has_text="result of")).to_have_text(labels)


def test_long_reasoning_and_long_calls_start_folded(pair, page):
    engine, proxy = pair(inspect=True)
    thought = "".join(f"Step {at}.\n" for at in range(400))
    engine.script(f"<think>{thought}</think>" + hermes(json.dumps({"city": thought})))
    proxy.chat()
    opened(page, proxy)
    expect(page.get_by_text("Messages (1)")).to_be_in_viewport()
    page.locator("#result summary", has_text="Reasoning").click()
    expect(page.locator("#result .reasoning")).to_be_visible()


def test_a_turn_in_progress_is_found_by_its_response_id_and_keeps_a_selection(pair, page):
    engine, proxy = pair(inspect=True)
    more = threading.Event()
    engine.script(lambda handler: write_in_two_parts(handler, more))
    with proxy.http.stream("POST", "/v1/chat/completions", json={"messages": [QUESTION], "stream": True}) as response:
        lines = response.iter_lines()
        response_id = json.loads(next(lines).removeprefix("data: "))["id"]
        page.goto(f"{proxy.url}/inspect")
        page.get_by_label("Search").fill(response_id)
        page.reload()
        expect(page.get_by_label("Search")).to_have_value(response_id)
        expect(page.locator("#turns em")).to_have_text("in progress")
        expect(page.locator("#result .content")).to_have_text("First words.")
        # In one step, since the page may redraw a running turn between finding the text and selecting it.
        page.evaluate("getSelection().selectAllChildren(document.querySelector('#result .content'))")
        more.set()
        list(lines)
    expect(page.locator("#turns em")).to_have_count(0, **SLOW)
    with page.expect_response("**/totals", **SLOW):
        assert page.evaluate("getSelection().toString()").strip() == "First words."
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.locator("#result .content")).to_have_text("First words. Last words.", **SLOW)


def test_an_error_about_a_download_clears(pair, page):
    engine, proxy = pair(inspect=True)
    engine.script("Fine.")
    proxy.chat()
    opened(page, proxy)
    page.route("**/recording", lambda route: route.abort(), times=1)
    page.get_by_text("Download the recording").click()
    expect(page.locator("#error")).to_contain_text("Nothing was downloaded.")
    expect(page.locator("#error")).to_be_hidden(**SLOW)


def notes(turn):
    return " ".join(note["text"] for note in turn["notes"])


def test_a_result_after_another_assistant_message_names_its_call(pair):
    engine, proxy = pair(inspect=True)
    engine.script("Fine.")
    history = [QUESTION, {"role": "assistant", "tool_calls": [past_call()]}, {"role": "assistant", "content": "Wait."}]
    proxy.chat(messages=[*history, {"role": "tool", "tool_call_id": "call_1", "content": "ok"}])
    assert [one["answers"] for one in newest(proxy)["messages"] if one["answers"]] == ["get_weather (call_1)"]


def test_reasoning_that_the_client_did_not_get_is_not_called_used(pair):
    engine, proxy = pair(inspect=True)
    engine.script("<think>Hm.</think>Sunny.")
    proxy.chat(include_reasoning=False)
    assert newest(proxy)["attempts"][0]["used"] == ["content"]


def test_a_plain_answer_that_was_cut_off_is_marked(pair):
    engine, proxy = pair(inspect=True)
    engine.script(Say("It is", "length"))
    proxy.chat()
    turn = newest(proxy)
    assert turn["state"] == "failed" and "cut off at the token limit" in notes(turn)


def test_a_turn_in_progress_is_found_by_the_id_of_a_call_that_it_has_begun(pair):
    engine, proxy = pair(Engine(), inspect=True, stream_arguments=True)
    done = threading.Event()
    engine.script(lambda handler: write_in_two_parts(handler, done, hermes()[:-20]))
    with proxy.http.stream("POST", "/v1/chat/completions", json=chat_body(stream=True)) as response:
        lines = response.iter_lines()
        call_id = next(found[0] for line in lines if (found := re.search(r"call_\w{24}", line)))
        assert [turn["state"] for turn in proxy.http.get("/inspect/turns", params={"q": call_id}).json()] == ["running"]
        done.set()


def test_after_back_the_search_box_the_list_and_the_address_agree(pair, page):
    engine, proxy = pair(inspect=True)
    engine.script("One.", "Two.")
    for model in ("first", "second"):
        proxy.chat(model=model)
    opened(page, proxy, 2)
    page.get_by_role("link", name="first").click()
    page.get_by_label("Search").fill("first")
    expect(page.locator("#turns b")).to_have_text(["first"])
    page.go_back()
    expect(page.get_by_label("Search")).to_have_value("")
    expect(page.locator("#turns b")).to_have_text(["second", "first"])
    assert "q=" not in page.url


def test_an_observed_error_in_any_form_is_shown_and_a_long_one_starts_folded(pair, page):
    engine, proxy = pair(Engine(), inspect=True, mode="observe")
    engine.script(lambda handler: handler.json({"detail": "No GPU."}, 500), Refuse("A frame.\n" * 300, 500))
    proxy.chat()
    opened(page, proxy)
    expect(page.locator("#result")).to_contain_text("No GPU.")
    proxy.chat()
    opened(page, proxy, 2)
    expect(page.locator("#result")).to_contain_text("A frame.")
    expect(page.get_by_text("Messages (1)")).to_be_in_viewport()
