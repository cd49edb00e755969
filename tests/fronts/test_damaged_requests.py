"""Real clients' bodies with one value replaced are answered or refused, and never fail the proxy itself."""

import json
import random
from pathlib import Path

import pytest

from tests.support.engine import Say
from tests.support.engines import LlamaCpp6800, Ollama09, Vllm
from tests.support.proxy import hermes

BODIES = sorted((Path(__file__).parents[1] / "requests").glob("*.json"))
ODD = [None, True, 0, -1, 1.5, 10**30, "", "x", "\ud83d", [], [None], [[]], [{}], {}, {"type": []}, {"$ref": "#"}]


def places(node):
    members = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    return [place for key, member in members for place in [(node, key), *places(member)]]


@pytest.mark.parametrize("kind", [Vllm, LlamaCpp6800, Ollama09])
def test_no_value_in_a_request_is_an_internal_error(pair, kind):
    engine, proxy = pair(kind(), inspect=True)
    rng = random.Random(kind.__name__)
    for _ in range(300):
        path = rng.choice(BODIES)
        body = json.loads(path.read_text("utf-8")) | {"stream": False}
        node, key = rng.choice(places(body))
        node[key] = rng.choice(ODD)
        engine.script(*[Say(hermes('{"filePath": 1, "content": "[]"}', "write"))] * 3)
        route = {"chat": "chat/completions"}.get(api := path.name.partition("-")[0], api)
        response = proxy.post(f"/v1/{route}", body)
        assert response.status_code != 500 and "toolmend failed" not in response.text, (path.name, key, node[key])
