"""The recording format: one turn as JSON Lines. docs/recordings.md describes it.

What users have stored must open in every later release. A change here is either a new optional field, or a new
version with a migration in `load` and a test that opens the old one.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from proxy import jsonio
from proxy.config.dialect_file import read_dialect, write_dialect
from proxy.config.files import UsageError, not_json, read_text
from proxy.core.dialects.table import Dialect
from proxy.core.dialects.well_formed import DialectError
from proxy.core.events import Json
from proxy.core.learning.call_start import CallStart
from proxy.core.learning.template_facts import TemplateFacts
from proxy.core.rules import Live
from proxy.fronts import FRONTS
from proxy.profile import Profile
from proxy.turn.policy import Policy

VERSION = 1


class _Part(BaseModel):
    model_config = ConfigDict(extra="allow")


class Settings(_Part):
    dialects: list[str] = []
    extra_dialects: list[Json] = []
    unknown_tools: Literal["content", "call"] = "content"
    reask: int = Field(default=1, ge=0, le=10)
    on_cut_off: Literal["length", "error"] = "length"
    max_held: int = Policy.max_held
    stream_arguments: bool = False
    stream_long_calls: bool | None = None
    reasoning_budget: int | None = None

    @property
    def live(self) -> Live:
        return Live.ALL if self.stream_arguments else Live.LONG if self.stream_long_calls else Live.NONE

    def policy(self) -> Policy:
        extra = tuple(map(read_dialect, self.extra_dialects))
        calls = self.unknown_tools == "call"
        error = self.on_cut_off == "error"
        return Policy(frozenset(self.dialects), extra, calls, self.reask, error, self.max_held, self.reasoning_budget)


class StoredCallStart(_Part):
    opener: str
    before_name: str | None
    around_user: tuple[str, str] | None = None
    """Only in older recordings, and not used: what stood around a user's message."""
    around_arguments: tuple[str, str] | None = None
    """Only in recordings without steps: what stood around arguments that the model wrote alone."""


class RecordedProfile(_Part):
    """A profile, as far as a replay needs it. These names are stored, so they stay whatever the code calls them."""

    engine: str = ""
    route: str = ""
    written: bool = False
    thinking: tuple[str, str] | None = None
    constrains: bool = False
    has_n: bool = True
    learnt: Json | None = None
    call_start: StoredCallStart | None = None
    continues: bool | None = None
    unmarked_calls: bool | None = None
    turn_header: str | None = None
    turn_end: str | None = None
    template_thinking: tuple[str, str] | None = None
    own_budget: str | None = None
    default_limit: int | None = None
    guarded: list[str] | None = None
    own_stops: list[str] | None = None
    ignores_stops: bool | None = None

    @classmethod
    def of(cls, profile: Profile, engine: str) -> "RecordedProfile":
        return cls(
            engine=engine,
            route=profile.route if engine else "",
            written=profile.writes_calls,
            thinking=profile.reasoning_block,
            constrains=profile.constrains,
            has_n=profile.has_n,
            learnt=write_dialect(profile.template.dialect) if profile.template.dialect else None,
            call_start=StoredCallStart(**vars(profile.call_start)) if profile.call_start else None,
            continues=profile.continues,
            unmarked_calls=profile.template.calls_are_unmarked,
            turn_header=profile.template.turn_header,
            turn_end=profile.template.turn_end,
            template_thinking=profile.template_block,
            own_budget=profile.own_budget or None,
            default_limit=profile.default_limit,
            guarded=sorted(profile.guarded) or None,
            own_stops=list(profile.own_stops) or None,
            ignores_stops=profile.ignores_stops or None,
        )

    def profile(self) -> Profile:
        start = self.call_start
        return Profile(
            route=self.route,
            tools_in_messages=self.written,
            reasoning_block=self.thinking,
            constrains=self.constrains,
            has_n=self.has_n,
            template=TemplateFacts(
                self.learnt_dialect(),
                calls_are_unmarked=bool(self.unmarked_calls),
                turn_header=self.turn_header or "",
                turn_end=self.turn_end or "",
            ),
            call_start=CallStart(start.opener, start.before_name) if start else None,
            continues=bool(self.continues or start),
            template_block=self.template_thinking,
            own_budget=self.own_budget or "",
            default_limit=self.default_limit,
            guarded=frozenset(filter(None, self.guarded or ())),
            own_stops=tuple(self.own_stops or ()),
            ignores_stops=bool(self.ignores_stops),
        )

    def learnt_dialect(self) -> Dialect | None:
        return read_dialect(self.learnt) if self.learnt else None


class Header(_Part):
    type: Literal["recording"] = "recording"
    version: int = VERSION
    origin: Literal["captured", "written"]
    about: str = ""
    id: str = ""
    response_id: str = ""
    mode: Literal["mend", "observe"] = "mend"
    time: str = ""
    redacted: bool = False
    settings: Settings = Settings()
    recipe: RecordedProfile = RecordedProfile()


class Request(_Part):
    type: Literal["request"] = "request"
    api: str
    body: Json
    expected: Any = None
    """The right answer, for `compare`, which checks its form."""

    @field_validator("api")
    @classmethod
    def _is_known(cls, api: str) -> str:
        if api not in FRONTS:
            raise ValueError(f"must be one of: {', '.join(FRONTS)}")
        return api


class Failure(_Part):
    status: int
    code: str
    message: str = ""


class RecordedExchange(_Part):
    type: Literal["exchange"] = "exchange"
    method: str = "POST"
    path: str
    request: Json | None = None
    status: int | None = None
    answers: bool = False
    step: str | None = None
    recipe: RecordedProfile | None = None
    """Only where it differs from the header's, as after a fall-back to another route."""
    opened: str | None = None
    opened_unknown: bool = False
    token_limit: int | None = None
    failure: Failure | None = None
    response: list[str] = []

    @field_validator("response")
    @classmethod
    def _can_be_bytes(cls, pieces: list[str]) -> list[str]:
        "".join(pieces).encode(errors="surrogateescape")
        return pieces

    def body(self) -> Iterator[bytes]:
        return (piece.encode(errors="surrogateescape") for piece in self.response if piece)


class RecordedCall(_Part):
    name: str
    arguments: str


class RecordedChoice(_Part):
    content: str = ""
    reasoning: str = ""
    calls: list[RecordedCall] = []
    finish_reason: str | None = None


class Result(_Part):
    type: Literal["result"] = "result"
    choices: list[RecordedChoice]
    usage: Json | None = None
    error: Failure | None = None
    interrupted: bool = False
    notes: list[str] = []


@dataclass(frozen=True)
class Recording:
    header: Header
    request: Request
    exchanges: list[RecordedExchange]
    result: Result

    def encode(self) -> bytes:
        parts = (self.header, self.request, *self.exchanges, self.result)
        return b"".join(jsonio.dumps(_plain(part)) + b"\n" for part in parts)


def _plain(value: Any) -> Any:
    """Returns a model as plain data. Unlike `model_dump`, it leaves request bodies uncopied."""
    if isinstance(value, BaseModel):
        return {key: _plain(field) for key, field in value if field is not None or key in value.model_fields_set}
    return [_plain(item) for item in value] if isinstance(value, list) else value


def load(path: Path) -> Recording:
    return loads(read_text(path), path)


def loads(text: str, path: Path) -> Recording:
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    parts: list[Any] = []
    for at, (number, line) in enumerate(lines):
        try:
            parts.append(_read_line(line, at, last=at == len(lines) - 1))
        except json.JSONDecodeError as error:
            raise not_json(path, error, number) from None
        except ValidationError as error:
            first = error.errors()[0]
            raise UsageError(f"{path}:{number}: `{'.'.join(map(str, first['loc']))}`: {first['msg']}") from None
        except (ValueError, DialectError) as error:
            raise UsageError(f"{path}:{number}: {error}") from None
    if not parts or not isinstance(parts[-1], Result):
        raise UsageError(f"{path}:{lines[-1][0] if lines else 1}: the recording ends before its result")
    return Recording(parts[0], parts[1], parts[2:-1], parts[-1])


def _read_line(line: str, at: int, *, last: bool) -> BaseModel:
    data = jsonio.loads(line.encode(), 2 * jsonio.MAX_NESTING)
    kind = data.get("type") if isinstance(data, dict) else None
    if at == 0:
        if kind != "recording":
            raise ValueError('this is not a recording: its first line must have "type": "recording"')
        if type(data.get("version")) is not int or data["version"] < 1:
            raise ValueError("`version` must be a whole number from 1")
        if data["version"] > VERSION:
            raise ValueError(f"format version {data['version']} is newer than this toolmend's, {VERSION}. Upgrade it.")
        header = Header.model_validate(data)
        header.settings.policy()
        header.recipe.learnt_dialect()
        return header
    model: type[BaseModel] = Request if at == 1 else Result if last and kind != "exchange" else RecordedExchange
    part = model.model_validate(data)
    if isinstance(part, RecordedExchange) and part.recipe:
        part.recipe.learnt_dialect()
    return part
