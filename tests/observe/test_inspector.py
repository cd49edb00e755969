from playwright.sync_api import expect

from proxy.cli import main
from proxy.observe import inspector
from tests.support.engine import Refuse
from tests.support.proxy import eventually, hermes

HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=1</script>'
KEY = "inspector-key"


def listed(proxy, count):
    return eventually(lambda: len(turns := proxy.http.get("/inspect/turns").json()) == count and turns)


def test_the_page_in_a_real_browser(pair, browser, tmp_path):
    engine, proxy = pair(inspect=True, api_key=KEY)
    reply = f"<think>Hm.</think>{HOSTILE}\n" + hermes('{"city": "Oslo",}') + hermes(name="other")
    engine.script(reply, Refuse("no second attempt"), "Plain.")
    for model in (HOSTILE, "calm"):
        proxy.chat({"x-api-key": KEY}, model=model)
    page = browser.new_page(http_credentials={"username": "", "password": KEY})
    requested, errors = [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(f"{proxy.url}/inspect")
    expect(page.locator("#turns li")).to_have_count(2)
    expect(page.locator("#result")).to_contain_text("Plain.")

    page.get_by_label("Trouble only").check()
    expect(page.locator("#turns li")).to_have_count(1)
    page.locator("#turns button").click()
    expect(page.locator("#title")).to_have_text(HOSTILE)
    expect(page.locator("#raw .reasoning")).to_have_text("Hm.")
    expect(page.locator("#raw .call")).to_contain_text('"Oslo",}')
    expect(page.locator("#raw .rejected")).to_contain_text("other")
    expect(page.locator("#result .call")).to_have_text('{"city": "Oslo"}')
    expect(page.locator("#result")).to_contain_text(HOSTILE)
    expect(page.locator("#notes li")).to_contain_text(["A trailing comma was dropped.", "no tool is called 'other'"])

    with page.expect_download() as download:
        page.get_by_text("Download the recording").click()
    download.value.save_as(tmp_path / "turn.jsonl")
    assert (page.title(), page.locator("img").count(), errors) == ("toolmend inspector", 0, [])
    assert all(url.startswith(proxy.url) for url in requested)
    assert '"type":"result"' in (tmp_path / "turn.jsonl").read_text("utf-8")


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
    for _ in range(3):
        proxy.chat()
    eventually(lambda: [turn["number"] for turn in listed(proxy, 2)] == [3, 2])
    assert "too large" in proxy.http.get("/inspect/turns/3").json()["notes"][0]
    assert proxy.http.get("/inspect/turns/1").status_code == 404
