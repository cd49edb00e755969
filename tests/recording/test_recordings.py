import asyncio
import errno
import json
import os
import stat
from pathlib import Path

import pytest

from proxy.cli import main
from proxy.recording.capture import result_of
from proxy.recording.format import load
from proxy.recording.replay import differences, replay
from tests.support.engine import Refuse, Say, chunk, sse
from tests.support.engines import LlamaCpp6800, Vllm
from tests.support.proxy import OSLO, WEATHER, calls, eventually, hermes, second_turn

RECORDINGS = Path(__file__).parents[2] / "recordings"
VERSION_1 = Path(__file__).with_name("version-1.jsonl")
SECRET = "private-words"
BARE = '{"name": "get_weather", "arguments": {"city": "Oslo"}}'
HISTORY = [{"role": "user", "content": SECRET}, *second_turn()[1:-1], {"role": "tool", "content": SECRET + hermes()}]


@pytest.mark.parametrize(
    "path", sorted(RECORDINGS.rglob("*.jsonl")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_every_recording_replays_to_its_result(path):
    recording = load(path)
    assert differences(recording.result, result_of(asyncio.run(replay(recording))[1])) == []


def test_a_file_of_format_version_1_opens_whole():
    """The file is never to be changed: it stands for what users have stored."""
    stored = [json.loads(line) for line in VERSION_1.read_text("utf-8").splitlines()]
    opened = [json.loads(line) for line in load(VERSION_1).encode().splitlines()]
    assert [{key: new[key] for key in old} for old, new in zip(stored, opened, strict=True)] == stored
    assert main(["replay", str(VERSION_1)]) == 0


def test_a_recording_without_steps_replays_to_its_result():
    assert main(["replay", str(VERSION_1.with_name("without-steps-forced.jsonl"))]) == 0


def test_a_recording_in_which_a_value_was_changed_shows_the_models_own(capsys):
    assert main(["replay", str(VERSION_1.with_name("without-steps-mended.jsonl"))]) == 1
    assert 'get_weather {"city": true}' in capsys.readouterr().out


def saved(folder, count=1):
    return eventually(lambda: len(paths := sorted(folder.glob("*.jsonl"))) == count and paths)


def broken_off(handler):
    handler.start()
    handler.send(sse(chunk({"content": "On"})))
    handler.hang_up()


TURNS = {
    "repaired": (Vllm, {}, [Say(list(hermes('{"city": "Oslo",}')))], {}),
    "asked again": (Vllm, {}, ["On it." + hermes("{oops}"), BARE], {}),
    "asked again in vain": (Vllm, {}, [hermes("{oops}"), Refuse(SECRET)], {}),
    "went on": (Vllm, {}, ["On it." + hermes('{"city": Oslo}'), '": "Oslo"}}'], {}),
    "stalled": (LlamaCpp6800, {}, ["<think>Hm.", "Now:", hermes()], {}),
    "cut off": (Vllm, {}, [Say(hermes()[:-20], "length")], {"stream": True}),
    "copied": (Vllm, {}, ["It says:\n" + hermes()], {}),
    "refused": (Vllm, {}, [Refuse(SECRET, 429)], {}),
    "broken off": (Vllm, {}, [broken_off], {"stream": True}),
    "token ids": (Vllm, {"parser": True}, [Say(hermes(), end={"token_ids": [31337], "stop_reason": 31337})], {}),
    "thinks, then forced": (Vllm, {"prompt_end": "<think>"}, ["Hm.", BARE], {"tool_choice": "required"}),
    "llama.cpp, two choices": (LlamaCpp6800, {}, [hermes(), "No."], {"n": 2}),
    "format": (Vllm, {}, ["Words.", "{}"], {"response_format": {"type": "json_object"}}),
}


@pytest.mark.parametrize(("kind", "traits", "replies", "fields"), TURNS.values(), ids=TURNS)
def test_a_recorded_turn_and_its_redacted_copy_replay_the_same(pair, tmp_path, capsys, kind, traits, replies, fields):
    engine, proxy = pair(kind(**traits), record=tmp_path / "new", upstream_api_key="engine-key-1")
    engine.script(*replies)
    tools = [{"function": WEATHER["function"] | {"description": SECRET}}]
    proxy.chat(
        {"authorization": "Bearer client-key", "x-own": "header"}, messages=HISTORY, tools=tools, user=SECRET, **fields
    )
    (path,) = saved(tmp_path / "new")
    text = path.read_text("utf-8")
    assert SECRET in text and not any(word in text for word in ("engine-key", "client-key", "x-own", engine.url))
    assert (stat.S_IMODE(path.stat().st_mode), stat.S_IMODE(path.parent.stat().st_mode)) == (0o600, 0o700)
    assert [exchange.path for exchange in load(path).exchanges] == [seen.path for seen in engine.requests]

    assert main(["replay", "--redact", str(path)]) == 0
    assert "reply and the tools' schemas remain" in capsys.readouterr().err
    copy = path.with_suffix(".redacted.jsonl")
    assert not any(word in copy.read_text("utf-8") for word in (SECRET, "31337", "im_start|>assistant", "prompt_text"))
    assert main(["replay", str(copy)]) == 0


@pytest.mark.parametrize("path", ["/v1/responses", "/v1/messages"])
def test_turns_of_the_other_fronts_replay(pair, tmp_path, path):
    engine, proxy = pair(record=tmp_path, dialect=["mistral"], stream_arguments=True)
    engine.script("[TOOL_CALLS]f[ARGS]{}" + hermes("{}", "f"))
    tool = {"name": "f", "input_schema": {}} | ({"type": "function"} if "responses" in path else {})
    proxy.post(path, {"input" if "responses" in path else "messages": HISTORY[:1], "tools": [tool], "stream": True})
    (file,) = saved(tmp_path)
    assert len(load(file).result.choices[0].calls) == 1
    assert main(["replay", str(file)]) == 0


def test_only_trouble_can_be_kept(pair, tmp_path):
    engine, proxy = pair(record=tmp_path, record_only="trouble")
    engine.script(hermes(), "Words.", hermes('{"city": "Oslo",}'))
    for _ in range(3):
        proxy.chat()
    assert load(saved(tmp_path)[0]).result.notes == ["repaired: trailing_comma"]


def test_recording_stops_at_its_limit(pair, tmp_path, caplog):
    engine, proxy = pair(record=tmp_path, record_limit=100)
    engine.script(hermes())
    assert calls(proxy.chat()) == OSLO
    eventually(lambda: any("--record-limit" in str(getattr(record, "fields", "")) for record in caplog.records))
    assert not list(tmp_path.iterdir())


def test_a_full_disk_fails_no_request_and_leaves_no_part_of_a_file(pair, tmp_path, caplog, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    engine, proxy = pair(record=tmp_path)
    engine.script(hermes(), hermes())
    assert calls(proxy.chat()) == OSLO
    eventually(lambda: any("No space" in str(getattr(record, "fields", "")) for record in caplog.records))
    assert not list(tmp_path.iterdir())
    monkeypatch.undo()
    assert calls(proxy.chat()) == OSLO and saved(tmp_path)


def changed(tmp_path, change):
    path = tmp_path / "turn.jsonl"
    path.write_text(change(VERSION_1.read_text("utf-8")), "utf-8")
    return str(path)


def test_replay_shows_what_differs(tmp_path, capsys):
    path = changed(tmp_path, lambda text: text.replace('"content":"Looking."', '"content":"Other.\\u001b[2J"'))
    assert main(["replay", path]) == 1
    out = capsys.readouterr().out
    assert all(words in out for words in ("DIFFERS", '"Other.', '"Looking."', 'get_weather {"city": "Oslo"}'))
    assert "\x1b" not in out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace('"version":1', '"version":2', 1), ":1: format version 2 is newer"),
        (lambda text: text[:-30], ":5: this is not JSON"),
        (lambda text: text.rpartition('{"type":"result"')[0], ":4: the recording ends before its result"),
        (lambda text: text.replace('"api":"chat"', '"api":"other"'), ":2: `api`"),
        (lambda text: "[]", ":1: this is not a recording"),
        (lambda text: "", ":1: the recording ends"),
    ],
)
def test_a_damaged_file_gets_a_message_with_file_and_line(tmp_path, capsys, change, message):
    assert main(["replay", path := changed(tmp_path, change)]) == 2
    assert path + message in capsys.readouterr().err
