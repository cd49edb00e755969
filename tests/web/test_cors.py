import pytest

from proxy.config.settings import ServeOptions
from proxy.web.service import Service
from tests.support.engine import Engine
from tests.support.proxy import QUESTION, WEATHER, hermes

KEY = "a-pages-key"
CALL = """async ([url, key, body]) => {
  const headers = {"content-type": "application/json", "authorization": `Bearer ${key}`, "x-stainless-lang": "js"};
  try {
    const response = await fetch(url, {method: body ? "POST" : "GET", headers, body: body && JSON.stringify(body)});
    return [response.status, response.headers.has("x-request-id"), await response.text()];
  } catch {
    return "refused";
  }
}"""
BODIES = {
    "chat/completions": {"messages": [QUESTION], "tools": [WEATHER]},
    "responses": {"input": [QUESTION], "tools": [{"type": "function", **WEATHER["function"]}]},
    "messages": {"messages": [QUESTION], "tools": [{"name": "get_weather", "input_schema": {}}]},
}


def elsewhere(site):
    """Returns a site's address under a name that toolmend does not take for loopback, though the browser does."""
    return site.url.replace("127.0.0.1", "site.localhost")


@pytest.fixture
def page_at(browser):
    def visit(site):
        page = browser.new_page()
        page.goto(f"{elsewhere(site)}/v1/models")
        return page

    return visit


def test_a_real_browser_calls_from_an_allowed_origin_and_from_no_other(pair, stack, page_at):
    ours, theirs = (stack.enter_context(Engine()) for _ in range(2))
    engine, proxy = pair(cors_origin=[f"{elsewhere(ours)}/"], api_key=KEY)
    allowed, other = page_at(ours), page_at(theirs)
    for path, body in BODIES.items():
        for stream in (True, False):
            engine.script(hermes())
            call = [f"{proxy.url}/v1/{path}", KEY, body | {"stream": stream}]
            assert other.evaluate(CALL, call) == "refused" and not engine.generations
            status, has_id, text = allowed.evaluate(CALL, call)
            assert (status, has_id, "Oslo" in text) == (200, True, True)
    assert allowed.evaluate(CALL, [f"{proxy.url}/v1/models", KEY, None])[0] == 200
    assert allowed.evaluate(CALL, [f"{proxy.url}/v1/messages", "wrong", {}])[0] == 401
    assert allowed.evaluate(CALL, [f"{proxy.url}/metrics", KEY, None]) == "refused"
    _, closed = pair()
    assert allowed.evaluate(CALL, [f"{closed.url}/v1/messages", KEY, BODIES["messages"]]) == "refused"


SIMPLE = """([url, body]) => fetch(url, {method: "POST", mode: "no-cors", body: JSON.stringify(body)}).then(() => 1)"""


def test_a_real_browser_cannot_run_a_generation_with_a_request_that_needs_no_preflight(pair, stack, page_at):
    site = stack.enter_context(Engine())
    page = page_at(site)
    for options, generations in (({}, 0), ({"cors_origin": elsewhere(site)}, 1)):
        engine, proxy = pair(upstream_api_key="the-operators-key", **options)
        engine.script(hermes())
        call = [f"{proxy.url}/v1/chat/completions", BODIES["chat/completions"]]
        page.evaluate(SIMPLE, call)
        page.set_content('<iframe sandbox="allow-scripts"></iframe>')  # its origin is null
        page.frames[1].evaluate(SIMPLE, call)
        assert proxy.metric('toolmend_requests_total{api="chat",model="",outcome="forbidden"}') == 2 - generations
        assert len(engine.generations) == generations
        page.goto(f"{elsewhere(site)}/v1/models")


def test_an_engine_that_allows_every_page_does_not_widen_the_list(pair):
    class Open(Engine):
        def route(self, handler, path, body):
            handler.json({}, **{"access-control-allow-origin": "*"})

    _, proxy = pair(Open(), cors_origin="https://A.example:443")
    for origin, expected in (("https://a.example", "https://a.example"), ("https://b.example", None)):
        assert (
            proxy.post("/v1/embeddings", {}, {"origin": origin}).headers.get("access-control-allow-origin") == expected
        )


DESKTOP_APPS = ("app://obsidian.md", "tauri://localhost", "vscode-webview://1a2b", "file://")
LOOPBACK_PAGES = ("http://localhost:3000", "https://127.0.0.1", "http://[::1]:8080")
OTHERS = ("http://localhost.evil.example", "http://127.0.0.1.evil.example", "http://192.168.1.2", "null", "x://a")


@pytest.mark.parametrize("is_on_loopback", [True, False])
def test_desktop_apps_pass_and_loopback_pages_only_on_loopback(is_on_loopback):
    cors = Service(ServeOptions(upstream="127.0.0.1:1", host="127.0.0.1" if is_on_loopback else "0.0.0.0")).cors
    allowed = [one for one in (*DESKTOP_APPS, *LOOPBACK_PAGES, *OTHERS) if cors.allows({b"origin": one.encode()})]
    assert allowed == [*DESKTOP_APPS, *(LOOPBACK_PAGES if is_on_loopback else ())]


def test_a_real_page_from_loopback_calls_the_api_but_cannot_read_the_inspector(pair, stack, browser):
    engine, proxy = pair(inspect=True)
    engine.script(hermes())
    page = browser.new_page()
    page.goto(f"{stack.enter_context(Engine()).url}/v1/models")
    status, _, text = page.evaluate(CALL, [f"{proxy.url}/api/chat", KEY, BODIES["chat/completions"] | {"model": "m"}])
    assert (status, "Oslo" in text) == (200, True)
    assert page.evaluate("url => fetch(url).then(() => 1, () => 0)", f"{proxy.url}/inspect") == 0
