import re
import subprocess
from itertools import takewhile

import httpx
import openai

from tests.support.proxy import QUESTION, WEATHER, command, free_port, started


def demo(folder, *flags):
    done = subprocess.run(command("demo", *flags), cwd=folder, capture_output=True, encoding="utf-8", timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    *replies, total = re.split(r"\n\n(?=\S)", done.stdout.strip())
    return replies, total


def test_the_demo_shows_five_replies_with_their_repairs_and_the_rest_on_request(tmp_path):
    five, total = demo(tmp_path)
    assert len(five) == 5 and all("\n  toolmend " in reply and "\n  call " in reply for reply in five)
    replies, _ = demo(tmp_path, "--all")
    assert replies[:5] == five and total.startswith(f"{len(replies)} of {len(replies)} replies arrived as they should")


def test_with_serve_it_takes_a_users_own_client_through_a_loop():
    port = free_port()
    with started(command("demo", "--serve", "--port", port), port, stdout=subprocess.PIPE) as process, process.stdout:
        printed = b"".join(takewhile(lambda line: b"Ctrl+C" not in line, process.stdout)).decode()
        states = [turn["state"] for turn in httpx.get(f"http://127.0.0.1:{port}/inspect/turns", trust_env=False).json()]
        assert f"In {states.count('failed')} of them nothing could be mended" in printed
        create = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="x").chat.completions.create
        message = create(model="any", messages=[QUESTION], tools=[WEATHER]).choices[0].message
        result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "rain"}
        answer = create(model="any", messages=[QUESTION, message, result], tools=[WEATHER]).choices[0]
        assert answer.finish_reason == "stop" and answer.message.content
        process.terminate()
        assert process.wait(20) == 0
