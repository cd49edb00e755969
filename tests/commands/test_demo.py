import subprocess

import openai

from tests.support.proxy import QUESTION, WEATHER, command, free_port, started


def test_the_demo_shows_every_recording_and_exits_0(tmp_path):
    done = subprocess.run(command("demo"), cwd=tmp_path, capture_output=True, encoding="utf-8", timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "origin/extra-brace-between-prose (written)" in done.stdout
    assert 'call          get_weather {"city": "Oslo"}' in done.stdout


def test_with_serve_it_takes_a_users_own_client_through_a_loop():
    port = free_port()
    with started(command("demo", "--serve", "--port", port), port, stdout=subprocess.PIPE) as process, process.stdout:
        assert any(b"Ctrl+C" in line for line in process.stdout)
        create = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="x").chat.completions.create
        message = create(model="any", messages=[QUESTION], tools=[WEATHER]).choices[0].message
        result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "rain"}
        answer = create(model="any", messages=[QUESTION, message, result], tools=[WEATHER]).choices[0]
        assert answer.finish_reason == "stop" and answer.message.content
        process.terminate()
        assert process.wait(20) == 0
