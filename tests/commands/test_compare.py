import json
import signal
import subprocess
import threading

import pytest

from proxy.cli import main
from proxy.trial.built_in import CASES
from tests.support.engine import DONE, USAGE, Refuse, chunk, sse
from tests.support.engines import Vllm
from tests.support.proxy import ARGUMENTS, CITY, QUESTION, chat_body, command, eventually, free_port, hermes, past_call

OSLO = [{"name": "get_weather", "arguments": {"city": "Oslo"}}]
LIMA = '{"city": "Lima"}'


class TwoWays(Vllm):
    """It gives `direct` to a request that leaves the calls to its parser, and `raw` to toolmend."""

    direct = raw = "Words."

    def chat(self, handler, body):
        if "return_prompt_text" in body or "chat_template_kwargs" in body or "Hello." in str(body["messages"]):
            return super().chat(handler, body)
        self.generations.append(handler.seen)
        direct = self.direct(handler) if callable(self.direct) else self.direct
        if isinstance(direct, Refuse):
            raise direct
        if isinstance(direct, bytes):
            return handler.stream(direct)
        message = {"content": direct} if isinstance(direct, str) else {"content": None, "tool_calls": direct}
        return handler.json({"choices": [{"message": message, "finish_reason": "stop"}], "usage": USAGE})

    def next_reply(self, handler, prompt):
        self.replies.append(self.raw(handler) if callable(self.raw) else self.raw)
        reply = super().next_reply(handler, prompt)
        self.replies.clear()
        return reply


@pytest.fixture
def engine():
    with TwoWays() as engine:
        yield engine


@pytest.fixture
def compare(engine, tmp_path, capsys):
    def run(*lines, flags=("--json",), text=None):
        path = tmp_path / "requests.jsonl"
        path.write_text("\n".join(map(json.dumps, lines)) if text is None else text, "utf-8")
        status = main(["compare", "--upstream", engine.url, str(path), *map(str, flags)])
        out, err = capsys.readouterr()
        return status, json.loads(out) if out.startswith("{") else out, err

    return run


@pytest.mark.parametrize(
    ("direct", "raw", "expected", "verdicts", "change"),
    [
        ([past_call()], hermes(), OSLO, "right right", "same"),
        (hermes(), hermes(), OSLO, "in_content right", "better"),
        (hermes(), hermes(), None, "in_content valid", "better"),
        ([past_call(None)], hermes(), OSLO, "invalid right", "better"),
        ([past_call(arguments={"city": "Oslo"})], hermes(), OSLO, "invalid right", "better"),
        ([past_call(arguments='{"city": 1}')], hermes('{"city": 1}'), None, "invalid valid", "better"),
        ([past_call(arguments='{"City": "Oslo"}')], hermes(), None, "invalid valid", "better"),
        ([past_call(arguments='{"city": 1}')], hermes(), None, "invalid valid", "different"),
        ([past_call(arguments='{"city": 1}')], hermes(), OSLO, "invalid right", "better"),
        ([past_call(arguments='{"city": "Os')], hermes(), None, "invalid valid", "better"),
        ([past_call(name="other")], hermes(), None, "invalid valid", "better"),
        (Refuse("the parser crashed", 500), hermes(), OSLO, "error right", "better"),
        ("", hermes(), None, "missed valid", "better"),
        ([past_call()], hermes(LIMA), OSLO, "right wrong", "worse"),
        ([past_call()], hermes() + hermes(LIMA), OSLO, "right wrong", "worse"),
        ([past_call()], "Words.", OSLO, "right missed", "worse"),
        ([past_call()], "Words.", None, "valid no_call", "worse"),
        ([past_call()], Refuse("no", 500), None, "valid error", "worse"),
        (hermes(), hermes(), [], "right false_call", "worse"),
        ("Words.", hermes(), None, "no_call valid", "different"),
        ([past_call()], hermes(LIMA), None, "valid valid", "different"),
        (hermes(), "Words.", [], "right right", "different"),
        ("Words.", hermes(name="other"), [], "right right", "different"),
        ([past_call(arguments='{"city":"Oslo"}')], hermes(), None, "valid valid", "same"),
        (f"Like this: `{hermes()}`".replace("\n", ""), "Words.", None, "no_call no_call", "same"),
    ],
)
def test_verdicts(engine, compare, direct, raw, expected, verdicts, change):
    engine.direct, engine.raw = direct, raw
    status, report, _ = compare(chat_body(expected=expected))
    (result,) = report["requests"]
    assert result["direct"]["verdicts"] + result["toolmend"]["verdicts"] == verdicts.split()
    assert (result["change"], status, report["ok"]) == (change, int(change == "worse"), change != "worse")
    assert not any("expected" in seen.body for seen in engine.generations)


def test_calls_with_other_values_are_both_shown(engine, compare):
    engine.direct, engine.raw = [past_call(arguments='{"city": ["Lima"]}')], hermes()
    _, out, _ = compare(chat_body(), flags=())
    shown = out.partition("With other values than the engine's: 1")[2]
    assert '["Lima"]' in shown and '"Oslo"' in shown and "0 better" in shown


def test_a_stream_is_read_as_an_sdk_reads_it(engine, compare):
    def piece(**function):
        return chunk({"tool_calls": [{"index": 0, "id": "a", "function": function}]})

    start = [piece(name="get_weather", arguments=""), piece(arguments=ARGUMENTS[:5]), piece(arguments=ARGUMENTS[5:])]
    end = sse(chunk(finish="tool_calls"), {"choices": [], "usage": USAGE}) + DONE
    streams = iter([sse(*start) + end, sse(*start, piece(arguments=ARGUMENTS)) + end, sse(*start)])
    engine.direct, engine.raw = lambda _: next(streams), hermes()
    _, report, _ = compare(chat_body(stream=True, expected=OSLO), flags=["--json", "--repeats", 3])
    assert report["requests"][0]["direct"]["verdicts"] == ["right", "invalid", "error"]
    counts = {"replies": 3, "known": 3, "in_content": 0, "false_calls": 0}
    assert report["direct"].items() >= (counts | {"valid": 1, "right": 1, "errors": 1, "prompt_tokens": 22}).items()
    assert report["toolmend"].items() >= (counts | {"valid": 3, "right": 3, "completion_tokens": 21}).items()
    seeds = [seen.body["seed"] for seen in engine.generations]
    assert seeds[::2] == seeds[1::2] and len(set(seeds)) == 3


@pytest.mark.parametrize("finish", ["tool_calls", "stop", "eos_token", "length"])
def test_the_direct_finish_reason_is_the_engines_own(engine, compare, finish):
    engine.direct = lambda _: sse(chunk({"content": "Words."}), chunk(finish=finish)) + DONE
    engine.raw = "Words."
    _, report, _ = compare(chat_body(stream=True))
    assert report["requests"][0]["direct"]["finish_reason"] == finish


def test_a_second_attempt_is_counted_in_the_cost(engine, compare):
    replies = iter([hermes(name="order_pizza"), hermes()])
    engine.raw = lambda _: next(replies)
    _, report, _ = compare(chat_body(expected=OSLO))
    assert [report["toolmend"][key] for key in ("right", "prompt_tokens", "completion_tokens")] == [1, 22, 14]


def test_expected_calls_pair_up_in_any_order(engine, compare):
    engine.raw = hermes() + hermes(LIMA)
    either = {"name": "get_weather", "schema": {"properties": {"city": {"enum": ["Oslo", "Lima"]}}}}
    answers = [[either, past_call()], [{"name": "get_weather"}, *OSLO], OSLO * 2]
    _, report, _ = compare(*(chat_body(expected=expected) for expected in answers))
    assert [result["toolmend"]["verdicts"] for result in report["requests"]] == [["right"], ["right"], ["wrong"]]


def test_the_report_and_the_recordings_of_what_changed(engine, compare, tmp_path, capsys):
    engine.direct = [past_call()]
    engine.raw = lambda handler: hermes(LIMA if "bad" in str(handler.seen.body) else ARGUMENTS)
    bad = chat_body(id="../bad\x1b[2J", messages=[{"role": "user", "content": "bad"}], expected=OSLO)
    status, out, err = compare(chat_body(expected=OSLO), bad, flags=["--keep", tmp_path / "kept"])
    lines = {" ".join(line.split()) for line in out.splitlines()}
    assert status == 1 and "[2/2]" in err and "\x1b" not in out + err
    assert {"Right, of 2 known 2 1", "Worse: 1", f"toolmend get_weather {LIMA}"} <= lines
    (kept,) = (tmp_path / "kept").iterdir()
    assert kept.name.startswith("worse-") and "call_1" in kept.read_text("utf-8")
    assert main(["replay", str(kept)]) == 0
    assert main(["compare", "--upstream", engine.url, str(kept.parent)]) == 1
    assert "right → wrong" in capsys.readouterr().out
    assert compare(bad, flags=["--tolerate", 1])[0] == 0


def test_failing_both_ways_is_no_pass(engine, compare):
    engine.direct = engine.raw = Refuse("out of memory", 500)
    status, out, _ = compare(chat_body(), flags=[])
    assert status == 1 and "Failed through toolmend: 1" in out and "out of memory" in out


def test_recordings_of_every_api(engine, pair, tmp_path, capsys):
    recorded, proxy = pair(record=tmp_path)
    recorded.script(*[hermes()] * 3)
    proxy.chat(model="old")
    tool = {"name": "get_weather", "input_schema": CITY}
    proxy.post("/v1/messages", {"model": "old", "max_tokens": 99, "messages": [QUESTION], "tools": [tool]})
    tool = {"type": "function", "name": "get_weather", "parameters": CITY}
    proxy.post("/v1/responses", {"model": "old", "input": "Oslo?", "tools": [tool]})
    proxy.chat(messages=[])
    eventually(lambda: len(list(tmp_path.glob("*.jsonl"))) == 4)
    engine.direct = engine.raw = hermes()
    assert main(["compare", "--upstream", engine.url, "--model", "m", "--json", str(tmp_path)]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["direct"]["in_content"], report["toolmend"]["valid"], len(report["skipped"])) == (3, 3, 1)
    assert {seen.body["model"] for seen in engine.generations} == {"m"}


def test_the_built_in_set_and_a_model_of_the_file(engine, tmp_path, capsys):
    (tmp_path / "team.toml").write_text(f'[models.a]\nupstream = "{engine.url}"\nupstream_model = "m"', "utf-8")
    engine.raw = hermes()
    main(["compare", "--config", str(tmp_path / "team.toml"), "--json", "--temperature", "0.5"])
    report = json.loads(capsys.readouterr().out)
    assert (report["toolmend"]["known"], report["requests"][0]["change"]) == (len(CASES), "better")
    assert {(seen.body["model"], seen.body["temperature"]) for seen in engine.generations} == {("m", 0.5)}


def test_requests_run_side_by_side(engine, compare):
    barrier = threading.Barrier(3, timeout=20)
    engine.direct = lambda _: str(barrier.wait())
    _, report, _ = compare(*[chat_body()] * 3, flags=["--json", "--concurrency", 3])
    assert (report["direct"]["replies"], report["direct"]["errors"]) == (3, 0)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps([chat_body(), chat_body()], indent=2),
        json.dumps(chat_body(), indent=2) * 2,
        "\ufeff" + (json.dumps({"custom_id": "a", "method": "POST", "body": chat_body(n=2)}) + "\r\n\r\n") * 2,
    ],
)
def test_other_ways_to_write_the_file(compare, text):
    status, report, _ = compare(text=text)
    assert (status, report["toolmend"]["replies"]) == (0, 2)


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ('{"messages": ', "this is not JSON"),
        ("{“messages”: []}", "LEFT DOUBLE QUOTATION MARK"),
        ("// Weather", "before '// Weather'"),
        ("7", "expected a chat request"),
        ('{"prompt": "Hi"}', "`messages`"),
        (chat_body(expect=OSLO), "`expect` is not read"),
        (chat_body(expected="get_weather"), "must be a list of calls"),
        (chat_body(expected=[{"name": "get_weather", "args": {}}]), "`expected.0.args`"),
        (chat_body(expected=[{"name": "other"}]), "names 'other'"),
        (chat_body(expected=[{"name": "get_weather", "schema": {"type": "dict"}}]), "not a JSON Schema"),
    ],
)
def test_a_mistake_is_named_before_anything_is_sent(engine, compare, second, words):
    status, _, err = compare(
        text=f"{json.dumps(chat_body())}\n{second if isinstance(second, str) else json.dumps(second)}"
    )
    assert (status, engine.requests) == (2, []) and "requests.jsonl:2: " in err and words in err


def test_an_engine_that_is_down(capsys):
    assert main(["compare", "--upstream", f"127.0.0.1:{free_port()}"]) == 2
    assert "Start the engine" in capsys.readouterr().err


def test_an_interrupted_run_reports_what_is_finished(engine):
    engine.direct = lambda handler: handler.peer_left(60) if "Lima" in str(handler.seen.body) else "Words."
    arguments = command("compare", "--upstream", engine.url, "--json")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell's background job inherits an ignored SIGINT.
    with subprocess.Popen(
        arguments, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **pipes
    ) as process:
        next(line for line in process.stderr if line.startswith("[1/"))
        process.send_signal(signal.SIGINT)
        report = json.loads(process.stdout.read())
    assert (process.returncode, report["ok"], len(report["requests"])) == (130, False, 1)
