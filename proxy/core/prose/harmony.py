"""The header of a message in Harmony and its kin: which channel it is on, and whom it addresses."""

import re
from dataclasses import dataclass

from proxy.core.dialects.vocabulary import HEADER_OPENERS
from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.scan.markers import markers

RECIPIENT_OPENER = markers("to=")
_MESSAGE = "<|message|>"
_TOKENS = markers(*HEADER_OPENERS, "<|constrain|>", _MESSAGE)
_WORDS = re.compile(r"[^<{\n]*")
_WORD = re.compile(r"[^<{\s]*")
# Directly after <|start|>, a name is the author of an invented result, not a recipient.
_RECIPIENT = re.compile(r"""\bto\s?=\s?([\w./:"'-]+)|(?<!<\|start\|>)\b(functions\.[\w.-]+)""")
_CHANNEL = re.compile(r"<\|channel\|>\s*(\w+)")
_KNOWN = re.compile(r"(?:<\|start\|>\s*(?:assistant)?\s*|<\|channel\|>\s*(?:analysis|commentary|final)?\s*)*")
_NOT_TOOLS = ("user", "assistant", "commentary", "self", "all")
_MAX_PARTS = 12


@dataclass(frozen=True)
class Header:
    recipient: str | None
    reasoning: bool


def read_header(cursor: Cursor, *, expected: bool) -> Reading[Header | None]:
    """Consume the header that starts here. Only where one is `expected` may it lack its last token."""
    start, tokens, whole = cursor.at, 0, False
    cursor.starved = False
    yield from cursor.run(_WORD, 200)
    yield from cursor.spaces()
    while not whole and tokens < _MAX_PARTS and (token := (yield from cursor.take(_TOKENS))):
        tokens, whole = tokens + 1, token.text == _MESSAGE
        if not whole:
            yield from cursor.run(_WORDS, 200)
            yield from cursor.spaces()
    text = cursor.text(start)
    header = _understood(text)
    if whole or (tokens and header.recipient and (yield from cursor.peek()) == "{"):
        return header
    if expected and tokens and cursor.cut and cursor.starved:
        yield from cursor.drain()
        return header
    known = _KNOWN.match(text) if expected else None
    cursor.rewind(start + (known.end() if known else 0))
    return _understood(known[0]) if known and re.search("assistant|analysis|commentary|final", known[0]) else None


def _understood(text: str) -> Header:
    recipients = ["".join(found) for found in _RECIPIENT.findall(text)]
    tool = next((name for name in recipients if name not in _NOT_TOOLS), None)
    channels = _CHANNEL.findall(text)
    return Header(tool, "self" in recipients or (bool(channels) and channels[-1].lower().startswith("analysis")))
