"""What every front does. One instance serves one request, and is pure but for ids and the time."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from proxy import jsonio
from proxy.core.events import Event, Json
from proxy.core.rules import Live
from proxy.errors import RATE_LIMIT, ProxyError
from proxy.fronts.received import Received
from proxy.fronts.tools import LeftOut
from proxy.request.chat import ChatRequest

OUR_CALL_ID = re.compile(r"(?:call|toolu)_[0-9a-f]{24}")


class Front(ABC):
    """One API: it reads that API's request, and writes a turn's events as its response."""

    api: ClassVar[str]
    """The API's name in logs, metrics and recordings."""
    path: ClassVar[str]
    counting_path: ClassVar[str] = ""
    """The route that counts a prompt's tokens, if the API has one."""
    stream_type: ClassVar[bytes] = b"text/event-stream; charset=utf-8"
    streams_arguments: ClassVar[bool] = True
    """The API can send a call's arguments in pieces."""
    streams_long_calls: ClassVar[bool] = True
    """An error after half a call keeps this API's clients from running it, and loses them nothing."""
    calls_need_ids: ClassVar[bool] = True

    def __init__(self) -> None:
        self.reasoning_fields: tuple[str, ...] = ("reasoning_content",)
        """A setting of the model, so it is known only once the request has been parsed."""
        self.left_out = LeftOut()
        self.response_id = ""
        self.first_call_ids: dict[int, str] = {}
        """For each choice that has had a call."""

    @classmethod
    def is_spoken_in(cls, path: str, headers: dict[bytes, bytes]) -> bool:
        """Returns whether a request that is no turn comes from a client of this API."""
        return path.startswith(cls.path)

    @classmethod
    def received(cls, body: bytes) -> Received:
        received = Received(cls.read_back)
        for data in (*body.splitlines(keepends=True), b""):
            received.feed(data)
        return received

    @staticmethod
    @abstractmethod
    def read_back(event: Json, received: Received) -> None:
        """Notes what one event of a stream, or a whole response, gives to a client."""

    @abstractmethod
    def parse(self, body: object) -> ChatRequest: ...

    @abstractmethod
    def begin(self) -> bytes:
        """Returns what a stream starts with."""

    @abstractmethod
    def stream(self, events: Sequence[Event]) -> bytes: ...

    @abstractmethod
    def keep_alive(self) -> bytes:
        """Returns an event that says nothing. SDKs swallow SSE comments, so their idle timers would not see one."""

    @abstractmethod
    def stream_error(self, error: ProxyError) -> bytes: ...

    @abstractmethod
    def complete(self, events: Sequence[Event]) -> Json:
        """Returns the response that is not streamed: the same events, folded."""

    def live(self, streams_arguments: bool | None) -> Live:
        """Returns which calls of a stream go out as they are written, under a setting that may be unset."""
        if streams_arguments is None:
            return Live.LONG if self.streams_arguments and self.streams_long_calls else Live.NONE
        return Live.ALL if streams_arguments and self.streams_arguments else Live.NONE

    def tool_called(self, name: str) -> str:
        """Returns the model's name for a tool that the client knows by this one."""
        return name

    def _call_id(self, prefix: str, choice: int = 0) -> str:
        call_id = new_id(prefix)
        self.first_call_ids.setdefault(choice, call_id)
        return call_id

    def count(self, tokens: int) -> Json:
        """Returns the answer of the route that counts a prompt."""
        return {"input_tokens": tokens}

    def status(self, error: ProxyError) -> int:
        """Returns the HTTP status for an error. Clients know an overflow only as a 400."""
        return 400 if error.is_overflow else error.status

    def error(self, error: ProxyError) -> Json:
        return openai_error(error)


def openai_error(error: ProxyError) -> Json:
    kinds = {401: "authentication_error", 429: "rate_limit_error"}
    kind = kinds.get(error.status, "invalid_request_error" if error.status < 500 else "server_error")
    fields = {"message": error.message, "type": kind, "param": error.param, "code": error.code} | error.details
    if error.status == 429:  # inside a stream there is no status, and only these tell a client to wait
        fields |= {"type": kind, "code": error.code if isinstance(error.code, str) else RATE_LIMIT}
    return {"error": fields}


def new_id(prefix: str) -> str:
    """Returns a random id.

    It ends in more than nine letters and digits, the part of a call's id that vLLM keeps for Mistral.
    """
    return prefix + secrets.token_hex(12)


def named_event(data: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (data["type"].encode(), jsonio.dumps(data))


def token_counts(usage: Json | None) -> tuple[int, int, int]:
    """Returns prompt tokens, how many of them were cached, and completion tokens."""
    usage = usage or {}
    details = usage.get("prompt_tokens_details")
    cached = details.get("cached_tokens") if isinstance(details, dict) else 0
    return usage.get("prompt_tokens") or 0, cached or 0, usage.get("completion_tokens") or 0
