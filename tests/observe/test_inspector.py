import json

import anthropic
import openai
import pytest
from playwright.sync_api import expect

from proxy.cli import main
from proxy.observe import inspector
from proxy.recording.format import load
from tests.support.engine import Engine, Refuse, Say, as_hermes, chunk, sse
from tests.support.engines import Vllm
from tests.support.inspector import INSPECTOR_KEY as KEY
from tests.support.inspector import listed, newest
from tests.support.proxy import (
    ARGUMENTS,
    CITY,
    QUESTION,
    WEATHER,
    eventually,
    free_port,
    hermes,
    in_thread,
    second_turn,
)

HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=1</script>'


def test_the_page_in_a_real_browser(pair, page, tmp_path):
    engine, proxy = pair(inspect=True, api_key=KEY)
    reply = f"<think>Hm.</think>{HOSTILE}\n" + hermes("{'city': 'Oslo'}") + hermes(name="other")
    engine.script(reply, Refuse("no second attempt"), hermes('{"city": "Lima",}'), "Plain.")
    proxy.chat({"x-api-key": KEY}, model=HOSTILE, messages=[{"role": "user", "content": HOSTILE}])
    for model in ("slipped", "calm"):
        proxy.chat({"x-api-key": KEY}, model=model, messages=second_turn())
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(f"{proxy.url}/inspect")
    expect(page.locator("#turns em")).to_have_text(["mended", "failed"])
    expect(page.locator("#result")).to_contain_text("Plain.")
    expect(page.locator(".message")).to_have_text([QUESTION["content"], ARGUMENTS, "result 0"])
    expect(page.locator(".tool")).to_contain_text("The weather.")
    assert page.locator(".prompt").text_content() == engine.last.prompt

    for shown, models in (("Mended", ["slipped"]), ("Trouble", ["slipped", HOSTILE]), ("Failed", [HOSTILE])):
        page.get_by_label("Show").select_option(label=shown)
        expect(page.locator("#turns b")).to_have_text(models)
    page.locator("#turns a").click()
    expect(page.locator("#title")).to_have_text(f"{HOSTILE} failed")
    page.reload()
    expect(page.locator("#raw span.reasoning")).to_have_text("Hm.")
    expect(page.locator("#raw .call")).to_contain_text("'Oslo'}")
    expect(page.locator("#raw .rejected")).to_contain_text("other")
    expect(page.locator("#result .call")).to_have_text(ARGUMENTS)
    expect(page.locator("#result")).to_contain_text(HOSTILE)
    expect(page.locator("#notes .mended")).to_contain_text("`city` of get_weather: A Python literal")
    expect(page.locator("#notes .failed").first).to_contain_text("no tool is called 'other'")

    with page.expect_download() as download:
        page.get_by_text("Download the recording").click()
    download.value.save_as(tmp_path / "turn.jsonl")
    assert (page.title(), page.locator("img").count()) == ("toolmend inspector", 0)
    assert all(url.startswith(proxy.url) for url in requested)
    assert load(tmp_path / "turn.jsonl").request.body["model"] == HOSTILE

    page.get_by_label("Show").select_option(label="All turns")
    for query, models in (('"LIMA",} slip', ["slipped"]), ("result 0 calm", ["calm"]), ("markdown", [])):
        page.get_by_label("Search").fill(query)
        expect(page.locator("#turns b")).to_have_text(models)
    expect(page.locator("#empty")).to_have_text("No turn matches.")


def by_chat(url, stream, got):
    create = openai.OpenAI(base_url=f"{url}/v1", api_key="x", max_retries=0).chat.completions.create
    answer = create(model="m", messages=[QUESTION], tools=[WEATHER], stream=stream)
    for choice in (piece.choices[0] for piece in (answer if stream else [answer])):
        message = choice.delta if stream else choice.message
        got["reasoning"] += getattr(message, "reasoning_content", "")
        got["content"] += message.content or ""
        got["call"] += "".join(call.function.arguments for call in message.tool_calls or ())
        got["end"] = choice.finish_reason and f"finish_reason: {choice.finish_reason}"


def by_messages(url, stream, got):
    create = anthropic.Anthropic(base_url=url, api_key="x", max_retries=0).messages.create
    tools = [{"name": "get_weather", "input_schema": CITY}]
    answer = create(model="m", max_tokens=99, messages=[QUESTION], tools=tools, stream=stream)
    for part in (event.delta for event in answer if hasattr(event, "delta")) if stream else [*answer.content, answer]:
        got["reasoning"] += getattr(part, "thinking", "")
        got["content"] += getattr(part, "text", "")
        got["call"] += json.dumps(part.input) if hasattr(part, "input") else getattr(part, "partial_json", "")
        got["end"] = getattr(part, "stop_reason", None) and f"stop_reason: {part.stop_reason}"


def by_responses(url, stream, got):
    create = openai.OpenAI(base_url=f"{url}/v1", api_key="x", max_retries=0).responses.create
    answer = create(model="m", input="Oslo?", tools=[{"type": "function", **WEATHER["function"]}], stream=stream)
    kinds = {"reasoning_text": "reasoning", "output_text": "content", "function_call_arguments": "call"}
    for event in answer if stream else ():
        if event.type.endswith(".delta"):
            got[kinds[event.type.split(".")[1]]] += event.delta
        answer = getattr(event, "response", None)
    for item in () if stream else answer.output:
        got["call"] += getattr(item, "arguments", "")
        for part in getattr(item, "content", ()):
            got[kinds[part.type]] += part.text
    got["end"] = f"status: {answer.status}" + (" (max_output_tokens)" if answer.incomplete_details else "")


def begins_and(then):
    def reply(handler):
        handler.start()
        handler.send(sse(chunk({"content": "Some words. "}), chunk({"content": hermes()[:-20]})))
        then(handler)

    return reply


ENDINGS = [
    Say(["<think>Hm.</think>", "One ", "moment.", hermes()]),
    Say(["Cut", " short"], "length"),
    begins_and(lambda handler: handler.hang_up()),
    begins_and(lambda handler: handler.peer_left()),
    Refuse("The engine is tired.", 500),
]


@pytest.mark.parametrize("client", [by_chat, by_messages, by_responses])
def test_the_page_shows_what_a_real_client_received(pair, page, client):
    engine, proxy = pair(inspect=True, idle_timeout=1, stream_arguments=True)
    for count, (reply, stream) in enumerate(((r, s) for r in ENDINGS for s in (False, True)), 1):
        engine.script(*[reply] * 5)
        got = {"reasoning": "", "content": "", "call": "", "end": None}
        error = None
        try:
            client(proxy.url, stream, got)
        except (openai.APIError, anthropic.APIError) as raised:
            error = raised
        page.goto(f"{proxy.url}/inspect?{count}#{listed(proxy, count)[0]['key']}")
        expect(page.locator("#result .status")).to_have_text(f"HTTP {getattr(error, 'status_code', 200)}")
        selectors = {"reasoning": ".reasoning", "content": ".content", "call": ":is(.call, .broken)", "error": ".error"}
        shown = {key: "".join(page.locator(f"#result {css}").all_text_contents()) for key, css in selectors.items()}
        assert (shown["reasoning"], shown["content"]) == (got["reasoning"], got["content"])
        assert shown["call"].replace(" ", "") == got["call"].replace(" ", "")
        assert shown["error"] in str(error) and bool(shown["error"]) == bool(error) == (reply not in ENDINGS[:2])
        if error:
            expect(page.locator("#result .call")).to_have_count(0)
        else:
            expect(page.locator("#result .end")).to_have_text(got["end"])


def test_which_attempt_was_used_and_what_broke_its_schema(pair, page):
    engine, proxy = pair(Vllm(write_calls=as_hermes), inspect=True)
    engine.script(hermes('{"city": Oslo}'), '": "Oslo"}}')
    proxy.chat()
    page.goto(f"{proxy.url}/inspect")
    expect(page.locator("#raw em")).to_have_text(["not used", "used: 1 call"])
    expect(page.locator("#raw .remark")).to_contain_text("went on from the last sound point")
    assert "get_weather" in "".join(page.locator("#raw .ours").all_text_contents())

    engine.script("Well. " + hermes("{}"))
    proxy.chat()
    page.goto(f"{proxy.url}/inspect#{listed(proxy, 2)[0]['key']}")
    expect(page.locator("#raw em")).to_have_text(["used: content, 1 call"])
    expect(page.locator("#result .broken")).to_have_text("{}")
    expect(page.locator("#turn .call")).to_have_count(0)


def test_what_the_engine_parsed_is_shown(pair, page):
    engine, proxy = pair(Engine(), inspect=True)
    call = {"index": 0, "function": {"name": "get_weather", "arguments": '{"city": "Oslo",}'}}
    engine.script(Say([{"reasoning_content": "Hm."}, {"tool_calls": [call]}]))
    proxy.chat()
    page.goto(f"{proxy.url}/inspect")
    expect(page.locator("#raw pre:not(.added)")).to_have_text(["Hm.", '{"city": "Oslo",}'])
    expect(page.locator("#raw em")).to_have_text("used: reasoning, 1 call")


def test_new_traffic_moves_nothing_and_a_chosen_turn_starts_at_its_top(pair, page, monkeypatch):
    monkeypatch.setattr(inspector, "MAX_TURNS", 30)
    engine, proxy = pair(inspect=True)
    engine.script(*["line\n" * 14] * 45)
    page.set_viewport_size({"width": 1280, "height": 300})
    for at in range(30):
        proxy.chat(model=f"old {at}")
    listed(proxy, 30)
    page.goto(f"{proxy.url}/inspect")
    link = page.get_by_role("link", name="old 3 ")
    link.click()
    expect(page.locator("#title")).to_have_text("old 3")
    main_pane = page.locator("main")
    main_pane.evaluate("pane => pane.scrollTop = 200")
    place = link.bounding_box()
    for at in range(15):
        proxy.chat(model=f"new {at}")
    expect(page.locator("#turns b").first).to_have_text("new 14", timeout=15_000)
    expect(link).to_be_focused()
    assert link.bounding_box() == pytest.approx(place, abs=1.5)
    assert main_pane.evaluate("pane => pane.scrollTop") == 200

    page.get_by_role("link", name="new 2 ").click()
    expect(page.locator("#title")).to_have_text("new 2")
    assert main_pane.evaluate("pane => pane.scrollTop") == 0


def test_after_a_restart_the_old_address_leads_to_no_other_turn(page):
    port = free_port()
    with Vllm() as engine:
        engine.script("line\n" * 200, "Other.")
        with in_thread(engine.url, inspect=True, port=port) as proxy:
            proxy.chat()
            page.goto(f"{proxy.url}/inspect")
            expect(page.locator("#result")).to_contain_text("line")
        page.locator("main").evaluate("pane => pane.scrollTop = 900")
        expect(page.get_by_text("toolmend does not answer")).to_be_in_viewport(timeout=15_000)
        with in_thread(engine.url, inspect=True, port=port) as proxy:
            proxy.chat()
            page.get_by_text("Download the recording").click()
            expect(page.get_by_text("Nothing was downloaded. This turn is gone.")).to_be_in_viewport()
            page.reload()
            expect(page.locator("#absent")).to_contain_text("This turn is gone.")
            expect(page.locator("#turn")).to_be_hidden()


@pytest.mark.parametrize(
    ("reply", "fields", "state", "words"),
    [
        ("", {}, "failed", "neither an answer nor a call"),
        (Say("<think>Let me", "length"), {}, "failed", "cut off in its reasoning"),
        ("<think>Hm.</think>", {}, "failed", "neither an answer nor a call"),
        (Say(hermes()[:-20], "length"), {}, "failed", "cut off inside the call"),
        ("", {"messages": "Hi"}, "failed", "refused with 400: `messages`"),
        (hermes() * 2, {"parallel_tool_calls": False}, "mended", "Withheld"),
        (hermes('{"days": 1, "city": 7}'), {}, "mended", "in `city` of get_weather: A value was given the type"),
        (hermes('{"city": "a "b" c", "x": "\n"}'), {}, "mended", "in `x` of get_weather: A string held a line"),
        (hermes(json.dumps('{"city": "a", "x": None}')), {}, "mended", "in `x` of get_weather: A Python literal"),
        ("<function=get_weather><parameter=city>Oslo</function>", {}, "mended", "in `city` of get_weather: A closing"),
        (hermes('{"city": "Oslo",}'), {}, "mended", "in the call to get_weather: A trailing comma"),
    ],
)
def test_what_is_trouble(pair, tmp_path, reply, fields, state, words):
    engine, proxy = pair(inspect=True, record=tmp_path, record_only="trouble")
    engine.script(reply)
    proxy.chat(**fields)
    turn = newest(proxy)
    assert turn["state"] == state and any(words in note["text"] for note in turn["notes"]), turn["notes"]
    eventually(lambda: list(tmp_path.glob("*.jsonl")))


def test_a_client_that_left_is_trouble(pair):
    engine, proxy = pair(inspect=True)
    engine.script(begins_and(lambda handler: handler.peer_left()))
    with proxy.connect():
        eventually(lambda: engine.generations)
    turn = newest(proxy)
    assert (turn["state"], turn["status"], turn["received"]) == ("failed", None, [])
    assert "The client left" in turn["notes"][-1]["text"]


def test_requests_that_were_refused_unread_are_shown_but_push_nothing_out(pair):
    engine, proxy = pair(inspect=True, api_key=KEY)
    engine.script("Plain.")
    proxy.chat({"x-api-key": KEY})
    for _ in range(inspector.MAX_UNREAD + 5):
        proxy.chat({"x-api-key": "a-wrong-key"})
    proxy.http.headers["x-api-key"] = KEY
    turn = newest(proxy, inspector.MAX_UNREAD + 1)
    assert (turn["status"], turn["state"], turn["has_recording"]) == (401, "failed", False)
    assert "a-wrong-key" not in str(turn)


def test_it_is_off_by_default_and_guarded_when_on(proxy, pair):
    assert proxy.http.get("/inspect").status_code == 404
    _, guarded = pair(inspect=True, api_key=KEY)
    paths = ["/inspect", "/inspect/turns", "/inspect/turns/1", "/inspect/turns/1/recording"]
    assert [guarded.http.get(path).status_code for path in paths] == [401] * 4
    assert guarded.http.get("/inspect", headers={"authorization": f"Bearer {KEY}"}).status_code == 200
    assert guarded.http.get("/v1/models", auth=("", KEY)).status_code == 401


def test_without_a_key_it_is_only_for_loopback(pair, capsys):
    assert main(["serve", "--upstream", "127.0.0.1:1", "--inspect", "--host", "0.0.0.0"]) == 2
    assert "--api-key" in capsys.readouterr().err
    _, proxy = pair(inspect=True)
    assert proxy.http.get("/inspect/turns", headers={"host": "rebound.example"}).status_code == 403


def test_its_memory_is_bounded(pair, monkeypatch):
    monkeypatch.setattr(inspector, "MAX_TURNS", 2)
    monkeypatch.setattr(inspector, "MAX_BYTES", 50_000)
    engine, proxy = pair(inspect=True)
    engine.script("One.", "Two.", "word " * 10_000)
    for model in "abc":
        proxy.chat(model=model)
    eventually(lambda: [turn["model"] for turn in listed(proxy, 2)] == ["c", "b"])
    assert "too large" in newest(proxy, 2)["notes"][0]["text"]
