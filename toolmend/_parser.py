"""The two ways in: `parse` for a whole reply, and `Parser` for a stream."""

from collections.abc import Iterable
from typing import Literal, get_args

from proxy.core import events as core
from proxy.core.dialects.table import DIALECTS
from proxy.core.dialects.vocabulary import vocabulary
from proxy.core.reader import Delta, Reader
from proxy.core.rules import Rules
from proxy.core.scan.cursor import run_to_end
from toolmend._message import message_of
from toolmend._tools import prepared
from toolmend._types import Event, Message, Reasoning, Text

Finish = Literal["stop", "length", "content_filter"]

_FINISHES = get_args(Finish)
_DIALECTS = frozenset(dialect.name for dialect in DIALECTS)


def parse(
    text: str,
    tools: Iterable[object] | None,
    *,
    finish: Finish = "stop",
    reasoning_open: bool | None = None,
    dialects: Iterable[str] = (),
) -> Message:
    """Returns the content, the reasoning and the calls in a model's raw reply. No reply makes it raise.

    `finish` is the engine's finish reason. After `length`, a call that the reply ends in is not completed.
    `Parser` describes the other arguments. Any number of threads may call this at once.
    """
    parser = Parser(tools, reasoning_open=reasoning_open, dialects=dialects)
    parser.feed(text, finish=finish)
    return parser.finish(finish)


class Parser:
    """Reads one reply as it streams. Use a new parser for each reply; it is cheap to make.

    `tools` may be in the form of Chat Completions, Responses, Anthropic's Messages or MCP. A bad one raises ToolError.
    `reasoning_open` says whether the prompt ends inside a think block. None means that it is not known.
    `dialects` names the only dialects in which calls are read. By default, they are read in all.
    """

    def __init__(
        self, tools: Iterable[object] | None, *, reasoning_open: bool | None = None, dialects: Iterable[str] = ()
    ) -> None:
        self._tools = prepared(tools)
        rules = Rules(
            vocabulary(_known(dialects), ()), self._tools.judge, may_start_in_reasoning=reasoning_open is None
        )
        self._reader = Reader(rules, "" if reasoning_open else None)
        self._message: Message | None = None

    def feed(self, chunk: str, *, finish: Finish | None = None) -> list[Event]:
        """Reads the next piece of the reply, and returns the events that have become certain.

        Pass the engine's finish reason with the last piece, which may be empty. The events then include all text
        that was still held back, and the calls.
        """
        if not isinstance(chunk, str):
            raise TypeError(f"The reply must be a str, not {type(chunk).__name__}.")
        if finish is not None:
            _check(finish)
        if self._message is not None:
            raise ValueError("This parser's reply has ended. Use a new Parser for each reply.")
        events = run_to_end(self._reader.read(Delta(chunk, finish=finish)))
        if finish is None:
            return _text_events(events)
        events += self._reader.close()
        self._message = message_of(self._reader.reply, self._tools.notes)
        return [*_text_events(events), *self._message.calls]

    def finish(self, finish: Finish = "stop") -> Message:
        """Returns the whole message. If `feed` was given no finish reason, the reply ends here with this one."""
        if self._message is None:
            _check(finish)
            self.feed("", finish=finish)
        assert self._message
        return self._message


def _check(finish: object) -> None:
    if finish not in _FINISHES:
        raise ValueError(f"`finish` must be one of: {', '.join(_FINISHES)}.")


def _known(dialects: Iterable[str]) -> frozenset[str]:
    names = frozenset([dialects] if isinstance(dialects, str) else dialects)
    if unknown := names - _DIALECTS:
        raise ValueError(f"{min(unknown)!r} is not a dialect. Choose from: {', '.join(sorted(_DIALECTS))}.")
    return names


def _text_events(events: list[core.Event]) -> list[Event]:
    texts = (event for event in events if isinstance(event, core.Text | core.Reasoning))
    return [Text(event.text) if isinstance(event, core.Text) else Reasoning(event.text) for event in texts]
