"""All that is particular to Harmony, the message format of gpt-oss, and to its kin, such as Muse.

    <|start|>assistant<|channel|>commentary to=functions.get_weather <|constrain|>json<|message|>

A header holds a channel and a recipient, which no entry of the table can express. This reads one, and does not know
what becomes of the message after it.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.scan.markers import markers

_MESSAGE = "<|message|>"
HEADER_OPENERS = ("<|start|>", "<|channel|>")
HEADER_TOKENS = (*HEADER_OPENERS, "<|constrain|>", _MESSAGE)
MESSAGE_ENDS = ("<|end|>", "<|call|>", "<|return|>")
RESULT_OPENER = "<|start|>functions."
NEXT_RECIPIENT = "to={word}<|message|>"
"""Muse may go on from its reasoning to its next message with no token between them."""
RECIPIENT_OPENER = markers("to=")
"""How a reply begins if the prompt has written `<|start|>assistant`."""
HARMONY_REASONING = ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>")
"""What stands before reasoning, and between it and the answer."""

_TOKENS = markers(*HEADER_TOKENS)
_WORDS = re.compile(r"[^<{\n]*")
_WORD = re.compile(r"[^<{\s]*")
# Directly after <|start|>, a name is the author of an invented result, not a recipient.
_RECIPIENT = re.compile(r"""\bto\s?=\s?([\w./:"'-]+)|(?<!<\|start\|>)\b(functions\.[\w.-]+)""")
_CHANNEL = re.compile(r"<\|channel\|>\s*(\w[\w.-]*)")
_LAST_RECIPIENT = re.compile(r"\bto=[\w.-]+\Z")
_END = markers("<|end|>")
_KNOWN_START = re.compile(r"(?:<\|start\|>\s*(?:assistant)?\s*|<\|channel\|>\s*(?:analysis|commentary|final)?\s*)*")
_KNOWN_WORD = re.compile("assistant|analysis|commentary|final")
_NOT_TOOLS = ("user", "assistant", "commentary", "self", "all")
_MAX_PARTS = 12
_MAX_WORDS = 200


@dataclass(frozen=True)
class MessageHeader:
    """What a header says of its message: the tool that it addresses, or whether it is reasoning or for the user."""

    recipient: str | None
    reasoning: bool
    to_user: bool = False
    to_self: bool = False
    has_channel: bool = False
    announces_code: bool = False
    """gpt-oss was trained to send bare code to a tool in such a message."""
    is_abandoned: bool = False
    """The model has ended the message before its body began."""


def is_harmony_prompt(prompt: str) -> bool:
    return prompt.endswith("<|start|>assistant") and _MESSAGE in prompt and "analysis" in prompt


def is_harmony_model(name: str) -> bool:
    return "gpt-oss" in name.lower()


def without_control_token(name: str) -> str:
    """Returns a tool's name without a token that an engine's parser has left on it: `look<|channel|>commentary`."""
    return name.partition("<|")[0]


def read_header(
    cursor: Cursor, is_tool: Callable[[str], object], *, expected: bool, after_reasoning: bool
) -> Reading[MessageHeader | None]:
    """Consumes the header that starts here. Only where one is `expected` may it lack its last token.

    Reasoning may run straight into a header, whose recipient has then been read as its last word.
    """
    start = cursor.begin()
    tokens = yield from _read_tokens(cursor)
    text = cursor.text(start)
    recipient = _LAST_RECIPIENT.search(cursor.text(start - _MAX_WORDS, start)) if after_reasoning else None
    header = _understood(recipient[0] + text if recipient and _channel(text) != "final" else text, is_tool)
    if _MESSAGE in tokens:
        return header
    if expected and header.recipient and (yield from cursor.sees(_END)):
        return MessageHeader(None, reasoning=False, is_abandoned=True)
    if tokens and header.recipient and (yield from cursor.peek()) == "{":
        return header  # <|channel|>commentary to=functions.f {"a": 1}
    if expected and tokens and cursor.cut_short:
        yield from cursor.drain()
        return header
    # <|channel|>final The answer: the header ends after the last word that we know.
    known = _KNOWN_START.match(text) if expected else None
    cursor.rewind(start + (known.end() if known else 0))
    if known is None or not _KNOWN_WORD.search(known[0]):
        return None
    header = _understood(known[0], is_tool)
    # What follows a bare `commentary` is the model talking to itself.
    return replace(header, reasoning=True) if _channel(known[0]) == "commentary" else header


def _read_tokens(cursor: Cursor) -> Reading[list[str]]:
    """Consumes tokens and the words between them, up to the message's own token."""
    tokens: list[str] = []
    yield from cursor.run(_WORD, _MAX_WORDS)
    yield from cursor.spaces()
    while len(tokens) < _MAX_PARTS and (token := (yield from cursor.take(_TOKENS))):
        tokens.append(token.text)
        if token.text == _MESSAGE:
            break
        yield from cursor.run(_WORDS, _MAX_WORDS)
        yield from cursor.spaces()
    return tokens


def _understood(text: str, is_tool: Callable[[str], object]) -> MessageHeader:
    recipients = ["".join(found) for found in _RECIPIENT.findall(text)]
    as_channel = [name for name in _CHANNEL.findall(text) if not _KNOWN_WORD.fullmatch(name) and is_tool(name)]
    tool = next((name for name in (*recipients, *as_channel) if name not in _NOT_TOOLS), None)
    channel = _channel(text)
    to_self = "self" in recipients
    to_user = tool is None and ("user" in recipients or channel == "final")
    is_reasoning = to_self or channel.startswith("analysis")
    announces_code = (is_reasoning or " code" in text) and "json" not in text.lower()
    return MessageHeader(tool, is_reasoning, to_user, to_self, bool(channel), announces_code)


def _channel(text: str) -> str:
    return next(reversed(_CHANNEL.findall(text)), "").lower().rstrip(".-")
