"""Finding turns in the inspector."""

from tests.support.proxy import eventually

INSPECTOR_KEY = "inspector-key"


def listed(proxy, count):
    """Waits until so many turns have ended, and returns them, newest first."""

    def ended():
        return [turn for turn in proxy.http.get("/inspect/turns").json() if turn["state"] != "running"]

    return eventually(lambda: len(turns := ended()) == count and turns)


def newest(proxy, count=1):
    return proxy.http.get(f"/inspect/turns/{listed(proxy, count)[0]['key']}").json()
