"""Errors that reach a client. Each front gives them its own API's shape.

ProxyError
├── BadRequestError     the client's request is at fault
├── StepError           this engine or recording cannot serve an attempt of that kind, so the next kind is tried
├── RefusalError        the engine answered with an error, whose status and wording are kept
└── EngineError         the engine could not be reached, or its reply broke off
    ├── TlsError        the TLS connection failed
    └── OddAnswerError  a route answered, but not as that engine's route does
"""

import re
from collections.abc import Iterable

from proxy.core.events import Json

OVERFLOW = "context_length_exceeded"
RATE_LIMIT = "rate_limit_exceeded"
TOO_LONG = "prompt is too long"
_OVERFLOW_WORDS = re.compile(
    r"context[ _](length|window)|available context size|exceed_context_size|(maximum model|max_model_)[ _]?len"
    r"|(prompt|input)[^.]{0,30} too long|max_(completion_)?tokens'? is too large|maximum allowed length"
    r"|`inputs` (tokens|must have less)",
    re.IGNORECASE,
)
_MAY_BE_OVERFLOW = (400, 413, 422, 500, 502)
_KEY = re.compile(r"""\\?["'](\w+)\\?["']\s?:""")
_MAX_MESSAGE = 2000


class ProxyError(Exception):
    def __init__(
        self,
        status: int,
        message: str,
        code: str | int | None = None,
        *,
        param: str | None = None,
        headers: dict[str, str] | None = None,
        details: Json | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.code = code
        self.param = param
        self.headers = headers or {}
        self.details = details or {}
        """More fields of the error object."""

    @property
    def label(self) -> str:
        """Returns a name for logs and metrics, which holds no text from a client or an engine."""
        return str(self.code)

    @property
    def is_overflow(self) -> bool:
        return self.code == OVERFLOW

    def copy(self) -> "ProxyError":
        """Returns a copy for another turn. It has no traceback, which would keep this turn's request alive."""
        twin = type(self).__new__(type(self), self.message)
        vars(twin).update(vars(self))
        return twin


class StepError(ProxyError):
    """The error for an attempt of a kind that cannot be made. Nothing was generated."""


class BadRequestError(ProxyError):
    def __init__(self, param: str | None, problem: str, *, details: Json | None = None) -> None:
        message = f"`{param}` {problem}" if param else problem
        super().__init__(400, message, "invalid_request", param=param, details=details)


class RefusalError(ProxyError):
    @property
    def label(self) -> str:
        return "engine_refused"


class EngineError(ProxyError):
    pass


class TlsError(EngineError):
    """The error for an engine that was reached, but with which no TLS connection came about."""


class OddAnswerError(EngineError):
    def __init__(self, route: str) -> None:
        super().__init__(502, f"The engine's answer to {route} is not what that route gives.", "engine_failed")


def without_echo(message: str, fields: Iterable[str] = ()) -> str:
    """Returns a refusal up to where it starts to echo a request with these fields, whose words are not the engine's."""
    message = message[:_MAX_MESSAGE]
    echoed = {"input", "messages", "tools", "role", *fields}
    return message[: next((key.start() for key in _KEY.finditer(message) if key[1] in echoed), None)]


def refusal(status: int, body: object, headers: dict[str, str] | None = None) -> RefusalError:
    """Returns an engine's error, which may be nested, flat, FastAPI's `detail` or plain text."""
    error = body
    if isinstance(body, dict) and isinstance(body.get("error"), str) and isinstance(body.get("code"), int):
        status = _djls_status(body["code"], body["error"])
    for key in ("detail", "error"):  # LMDeploy 0.6 has one inside the other
        if isinstance(error, dict) and (key == "error" or not error.keys() & {"error", "message"}):
            error = error.get(key) or error
    fields = dict(error) if isinstance(error, dict) else {"message": error}
    message = fields.pop("message", None) or (error if isinstance(error, dict) else "")
    code = fields.pop("code", None)
    if status < 400:  # an error event in a stream that began well
        status = _status_of(code, fields.get("type"))
    if status in _MAY_BE_OVERFLOW and _OVERFLOW_WORDS.search(f"{code} {without_echo(str(message))}"):
        if status >= 500:
            fields.pop("type", None)  # or clients would send the same request again
            status = 400
        code = OVERFLOW
    param = fields.pop("param", None)
    fields.pop("object", None)
    return RefusalError(
        status,
        str(message) or f"The engine answered with HTTP {status}.",
        code if isinstance(code, str | int) else None,
        param=param if isinstance(param, str) else None,
        headers=headers,
        details=fields,
    )


def _djls_status(code: int, words: str) -> int:
    """Returns the status that an error of DJL stands for.

    DJL answers 424 both for a request that it cannot use and for its own failure, and hides vLLM's 400 in a 500.
    """
    if code == 424:
        return 400 if words.lower().startswith("input parsing failed") else 502
    inner = re.search(r"\bcode=(4\d\d)\)", words)
    return int(inner[1]) if inner else code


def _status_of(code: object, kind: object) -> int:
    if re.fullmatch(r"[45]\d\d", str(code)):
        return int(str(code))
    return 429 if "rate_limit" in f"{code} {kind}" else 502
