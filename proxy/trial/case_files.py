"""The requests that users give to `compare`: recordings, and files of chat bodies.

{"id": "oslo", "messages": [...], "tools": [...], "expected": [{"name": "get_weather"}]}
"""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from proxy import jsonio
from proxy.config.files import UsageError, not_json, read_text
from proxy.errors import ProxyError
from proxy.recording.format import loads
from proxy.trial.case import Case, ExpectedCall

_EXPECTED = TypeAdapter(tuple[ExpectedCall, ...])
_START = re.compile(r"\S")
_OUR_KEYS = ("id", "custom_id", "expected")

Skip = Callable[[str], None]


def read_cases(given: list[Path], skip: Skip) -> list[Case]:
    """Returns the cases in some files and folders.

    A mistake in a file is an error. `skip` hears of a sound recording whose request cannot be sent.
    """
    cases = [case for path in _files(given) for case in _cases_in(path, skip)]
    if not cases:
        raise UsageError("there is no request to send")
    return cases


def _files(given: list[Path]) -> Iterator[Path]:
    for path in given:
        if not path.is_dir():
            yield path
        elif found := sorted(p for p in path.rglob("*.jsonl") if not p.name.startswith(".")):
            yield from found
        else:
            raise UsageError(f"{path}: this folder holds no .jsonl file")


def _cases_in(path: Path, skip: Skip) -> Iterator[Case]:
    text = read_text(path)
    if not text.strip():
        raise UsageError(f"{path}: this file is empty")
    for line, value in _values(path, text):
        if isinstance(value, dict) and value.get("type") == "recording":
            yield from _recorded(path, text, skip)
            return
        if isinstance(value, list):
            yield from (_written(f"{path}:{line}[{at}]", entry) for at, entry in enumerate(value))
        else:
            yield _written(f"{path}:{line}", value)


def _values(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Yields one JSON value after another, each with its first line.

    A body may therefore be spread over several lines.
    """
    line = 1
    start = 0
    end = 0
    while found := _START.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            end = json.JSONDecoder().raw_decode(text, start)[1]
            value = jsonio.loads(text[start:end].encode())
        except json.JSONDecodeError as error:
            start_of_it = f". It starts on line {line}" if error.lineno > line else ""
            raise UsageError(f"{not_json(path, error)}{start_of_it}") from None
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path}:{line}: {error}") from None
        yield line, value


def _written(place: str, entry: Any) -> Case:
    """Returns the case that a user has written. The body may stand under `body`, as in a batch file."""
    body = entry.get("body", entry) if isinstance(entry, dict) else None
    if not isinstance(body, dict):
        raise UsageError(f"{place}: expected a chat request, which is an object with `messages`")
    if misspelt := [key for key in entry if key != "expected" and key.strip().lower().startswith("expect")]:
        raise UsageError(f"{place}: `{misspelt[0]}` is not read. The expected answer goes under `expected`")
    name = entry.get("id", entry.get("custom_id"))
    case = Case(
        place if name is None else str(name),
        {key: value for key, value in body.items() if key not in _OUR_KEYS},
        _expected(place, entry.get("expected", body.get("expected"))),
    )
    try:
        return _checked(place, case)
    except ProxyError as error:
        raise UsageError(f"{place}: {error.message}") from None


def _recorded(path: Path, text: str, skip: Skip) -> Iterator[Case]:
    recording = loads(text, path)
    if recording.header.redacted:
        skip(f"{path}: it is redacted, so it has no messages")
        return
    request = recording.request
    expected = _expected(str(path), request.expected)
    try:
        yield _checked(str(path), Case(str(path), request.body, expected, request.api))
    except ProxyError as error:
        skip(f"{path}: its request is not valid: {error.message}")


def _expected(place: str, calls: Any) -> tuple[ExpectedCall, ...] | None:
    if calls is None:
        return None
    if not isinstance(calls, list | dict):
        raise UsageError(f"{place}: `expected` must be a list of calls, or [] for no call")
    try:
        return _EXPECTED.validate_python(calls if isinstance(calls, list) else [calls])
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, ("expected", *first["loc"])))
        raise UsageError(f"{place}: `{where}`: {first['msg'].removeprefix('Value error, ')}") from None


def _checked(place: str, case: Case) -> Case:
    callable_names = case.request.tools.allowed
    for call in case.expected or ():
        if call.name not in callable_names:
            raise UsageError(f"{place}: `expected` names {call.name!r}, which the request does not let the model call")
    return case
