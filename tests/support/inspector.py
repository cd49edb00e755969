"""Finds turns in the inspector, and makes some that several tests look at."""

from tests.support.engine import DONE, chunk, sse
from tests.support.proxy import eventually

INSPECTOR_KEY = "inspector-key"


def listed(proxy, count):
    """Waits until so many turns have ended, and returns them, newest first."""

    def ended():
        return [turn for turn in proxy.http.get("/inspect/turns").json() if turn["state"] != "running"]

    return eventually(lambda: len(turns := ended()) == count and turns)


def newest(proxy, count=1):
    return proxy.http.get(f"/inspect/turns/{listed(proxy, count)[0]['key']}").json()


ANSWER = {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]}


FORMAT = {"type": "json_schema", "json_schema": {"name": "reply", "schema": ANSWER}}


def opened(page, proxy, count=1):
    page.goto(f"{proxy.url}/inspect?{count}#{listed(proxy, count)[0]['key']}")
    return page.locator(".attempt > h4")


def write_in_two_parts(handler, go_on, first="First words."):
    handler.start()
    handler.send(sse(chunk({"content": first})))
    go_on.wait(30)
    for data in (sse(chunk({"content": " Last words."}, "stop")), DONE, b""):
        handler.send(data)
