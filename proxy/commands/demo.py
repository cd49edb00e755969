"""`toolmend demo`: recorded replies, sent through the real proxy."""

import asyncio
import http.client
import json
import signal
import threading
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import Field

from proxy import jsonio
from proxy.commands.demo_engine import QUESTION, demo_engine
from proxy.commands.display import harmless, show, show_choice
from proxy.commands.serve import server_for
from proxy.config.settings import Options, Port, ServeOptions
from proxy.engines.recipes import stream_for
from proxy.observe import log
from proxy.observe.explanations import State, explain, remarks_on, state_of
from proxy.recording.format import RecordedCall, RecordedChoice, Recording, load
from proxy.recording.replay import RecordedBody, replay
from proxy.web.http.server import Server, listen
from proxy.web.service import Service

_LOOPBACK = "127.0.0.1"
_TELLING = (
    "origin/wrong-tag-inner-quotes",
    "llamacpp/extra-brace-between-prose",
    "slips/unclosed-parameter",
    "slips/python-literals",
    "slips/asked-again",
)


class DemoOptions(Options):
    show_all: bool = Field(False, alias="all", description="Show every reply, not only five.")
    serve: bool = Field(False, description="Keep running afterwards, for your own client and the inspector.")
    port: Port = Field(8787, description="The port to listen on, with --serve.")


def recordings_folder() -> Path:
    """Returns the folder of the demo's recordings.

    A wheel carries the recordings inside the package; a checkout has them beside it.
    """
    package = Path(__file__).parents[1]
    return package / "recordings" if (package / "recordings").is_dir() else package.parent / "recordings"


def _recordings() -> dict[str, Recording]:
    """Returns the recordings that came with a description. One that a user has added may need other settings."""
    folder = recordings_folder()
    paths = sorted(folder.rglob("*.jsonl"), key=str)
    loaded = {path.relative_to(folder).with_suffix("").as_posix(): load(path) for path in paths}
    return {name: loaded[name] for name in (*_TELLING, *loaded) if loaded[name].header.about}


async def _show_raw(recording: Recording) -> None:
    for exchange in recording.exchanges:
        if exchange.answers and exchange.status == 200:
            stream = stream_for(exchange.path)(RecordedBody(exchange))
            deltas = []
            while more := await stream.read():
                deltas += more
            if text := "".join(delta.reasoning + delta.content for delta in deltas):
                show("model wrote", text)
            if fragments := [jsonio.text(fragment) for delta in deltas for fragment in delta.calls or ()]:
                show("engine sent", "\n".join(fragments))


def _ask(url: str, name: str, recording: Recording) -> RecordedChoice:
    body = recording.request.body | {"model": name, "stream": False}
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)) as connection:
        connection.request("POST", "/v1/chat/completions", jsonio.dumps(body), {"content-type": "application/json"})
        answer = json.load(connection.getresponse())
    if "error" in answer:
        return RecordedChoice(content=answer["error"]["message"], finish_reason="error")
    choice = answer["choices"][0]
    message = choice["message"]
    return RecordedChoice(
        content=message["content"] or "",
        reasoning=message.get("reasoning_content", ""),
        calls=[RecordedCall(**call["function"]) for call in message.get("tool_calls", ())],
        finish_reason=choice["finish_reason"],
    )


def _show(name: str, recording: Recording, choice: RecordedChoice) -> None:
    print(harmless(f"\n{name} ({recording.header.origin}): {recording.header.about}"))
    asyncio.run(_show_raw(recording))
    for note in explain(asyncio.run(replay(recording))[1]):
        show("toolmend", note)
    print("  the client gets")
    show_choice(choice)


def _run_all(url: str, recordings: dict[str, Recording], *, show_all: bool) -> int:
    """Returns how many recordings came out as they should. Those that are shown are sent last, for the inspector."""
    choices = {name: _ask(url, name, recording) for name, recording in reversed(recordings.items())}
    wrong = [name for name, recording in recordings.items() if [choices[name]] != recording.result.choices]
    for name, recording in recordings.items():
        if show_all or name in (*_TELLING, *wrong):
            _show(name, recording, choices[name])
        if name in wrong:
            show("WRONG", "This is not the recorded result.")
    return len(recordings) - len(wrong)


def _unmendable(recordings: dict[str, Recording]) -> int:
    """Returns how many recordings are of a turn that fails whatever a proxy does."""
    traces = (asyncio.run(replay(recording))[1] for recording in recordings.values())
    return sum(state_of(remarks_on(trace)) is State.FAILED for trace in traces)


def run(options: DemoOptions) -> int:
    log.configure("error", as_json=False)
    recordings = _recordings()
    with Server(demo_engine(recordings), listen(_LOOPBACK, 0)).in_background() as engine:
        port = options.port if options.serve else 0
        service = Service(ServeOptions.model_validate({"upstream": engine, "port": port, "inspect": True}))
        with server_for(service).in_background() as url:
            right = _run_all(url, recordings, show_all=options.show_all)
            print(f"\n{right} of {len(recordings)} replies arrived as they should, through the real proxy over HTTP.")
            print(
                f"In {_unmendable(recordings)} of them nothing could be mended, as with a call that was cut off. "
                "The inspector marks those as failed."
            )
            if options.serve:
                print(f"\nbase_url:  {url}/v1\ninspector: {url}/inspect")
                print(f"The model's name picks a recording. Any other name gives {QUESTION}, a call to get_weather.")
                print("Ctrl+C stops it.", flush=True)
                _wait_for_a_signal()
            else:
                more = "" if options.show_all else "--all to see them all, or "
                print(f"Add {more}--serve to try your own client and the inspector.")
    return 0 if right == len(recordings) else 1


def _wait_for_a_signal() -> None:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    while not stop.wait(0.2):  # Windows delivers no signal during an endless wait
        pass
