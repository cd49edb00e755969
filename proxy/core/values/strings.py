"""Quoted strings: telling an unescaped inner quote from the closing one.

    "print("hi")"    'it is'    <|"|>Oslo<|"|>

Inner quotes are repaired only if they pair up and swallow no structure. It does not know what stands around the
string, and asks its caller whether a quote may close it.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from proxy.core.events import Repair
from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.scan.markers import Markers, markers
from proxy.core.values.escapes import Escapes
from proxy.core.values.tree import Repairs, String, UnreadableError

_CALL_END = re.compile(r"[}\])\n]\s{0,16}+")
_SWALLOWED_KEY = re.compile(r"""[,"']\s{0,16}+(["'])[\w.-]{1,64}+\1\s{0,16}+:""")
# If the first of two inner quotes closed the string, what stands between them is syntax: `"a"}, {"b"`, `"a" or "b"`.
# A quotation does not both begin and end with a space.
_STARTS_AS_SYNTAX = re.compile(r"\s*+(?:[,:+}\])]|\Z)|\s.*\s\Z", re.DOTALL)
_ENDS_AS_SYNTAX = tuple(",:=+{[(")


@dataclass(frozen=True)
class Quotes:
    """How one string is written."""

    quote: str
    python: bool = False
    raw: bool = False
    """Python's `r"…"`: a backslash stays, but still keeps a quote from closing the string."""
    delimiter: bool = False
    """The quote is a dialect's own token, and nothing is escaped."""
    bare_keys: bool = False


class StringReader:
    """Reads one string, whose opening quote has been consumed, onto the end of a node.

    `closes(inner)` says whether valid syntax follows a quote, given the number of inner quotes before it.
    """

    def __init__(
        self,
        cursor: Cursor,
        quotes: Quotes,
        closes: Callable[[int], Reading[bool]],
        value_enders: Markers,
        repairs: Repairs,
    ) -> None:
        self._cursor = cursor
        self._quotes = quotes
        self._closes = closes
        self._value_enders = value_enders
        self._repairs = repairs
        self._escapes = Escapes(cursor, python=quotes.python)
        self._start = cursor.at
        self._checked = cursor.at
        self._inner = 0
        self._open_brackets = 0
        self._swallowed_syntax = False

    def read(self, node: String) -> Reading[None]:
        cursor = self._cursor
        quote = self._quotes.quote
        ends = markers(quote) if self._quotes.delimiter else markers(quote, "\\")
        first_part = len(node.parts)
        parts = node.parts
        while hit := (yield from cursor.until(ends, parts.append)):
            if hit.text != quote:
                meaning, may_change = yield from self._escape()
                if may_change and parts is node.parts:
                    parts = []  # live mode must not send what follows before the string has ended
                parts.append(meaning)
            elif (yield from self._is_closing()):
                break
            else:
                parts.append(quote)
        else:
            raise UnreadableError("a string is never closed")
        end = cursor.at - len(quote)
        self._check(cursor.text(self._start, end))
        if self._escapes.invalid:
            self._repairs.add(Repair.INVALID_ESCAPE)
            node.parts.append(self._escapes.reread(end)[sum(map(len, node.parts[first_part:])) :])
        elif parts is not node.parts:
            node.parts.append("".join(parts))

    def _escape(self) -> Reading[tuple[str, bool]]:
        cursor = self._cursor
        escapes = self._escapes
        if self._quotes.raw:
            return "\\" + (yield from cursor.accept("\\\"'")), False
        if escapes.invalid and escapes.in_drive_path and (yield from cursor.peek()) == self._quotes.quote:
            return "\\", False  # "C:\data\"
        return (yield from escapes.read())

    def _is_closing(self) -> Reading[bool]:
        cursor = self._cursor
        stretch = cursor.text(self._checked, cursor.at - len(self._quotes.quote))
        self._checked = cursor.at
        closing = False
        between_inner_quotes = self._inner % 2 == 1
        if between_inner_quotes:
            self._count_brackets(stretch)
            self._swallowed_syntax |= bool(_STARTS_AS_SYNTAX.match(stretch)) or stretch.rstrip().endswith(
                _ENDS_AS_SYNTAX
            )
        # An inner string inside inner brackets is code, such as {"a": "b", "c": 1}, however valid what follows looks.
        if not between_inner_quotes or self._open_brackets <= 0:
            closing = yield from cursor.lookahead(self._closes(self._inner))
        if (not closing or not (yield from cursor.peek())) and self._ran_past_the_call(stretch):
            raise UnreadableError("a string is never closed")
        if not closing:
            if not between_inner_quotes:
                self._count_brackets(stretch)
            self._inner += 1
            self._repairs.add(Repair.INNER_QUOTES)
        return closing

    def _count_brackets(self, text: str) -> None:
        self._open_brackets += sum(map(text.count, "([{")) - sum(map(text.count, ")]}"))

    def _ran_past_the_call(self, text: str) -> bool:
        return any(self._value_enders.match(text, end.end()) for end in _CALL_END.finditer(text))

    def _check(self, source: str) -> None:
        """Raises if the inner quotes of a string that has ended leave it another reading."""
        quotes = self._quotes
        if len(quotes.quote) == 1 and "\n" in source:
            self._repairs.add(Repair.RAW_NEWLINE)
        if not self._inner:
            return
        if quotes.delimiter:
            raise UnreadableError("a string holds its own delimiter")
        if self._inner % 2:
            raise UnreadableError("a quote inside a string is not escaped, or one is missing or doubled")
        if self._swallowed_syntax or self._swallowed_a_key(source):
            raise UnreadableError("a quote or a comma is missing after a string")
        if self._value_enders.occurs(source.replace("`", "")):  # a code fence is ordinary in a file
            raise UnreadableError("a string with unescaped quotes holds call markup")

    def _swallowed_a_key(self, source: str) -> bool:
        """Returns whether the string, outside its brackets, holds what is more likely the next key."""
        opened = min((at for at in map(source.find, "([{") if at >= 0), default=len(source))
        closed = max(map(source.rfind, ")]}"))
        outside = source[:opened] + source[max(opened, closed) :]
        quote = re.escape(self._quotes.quote)
        bare_key = rf"(?:,|{quote})\s{{0,16}}+[\w.-]{{1,64}}+\s?[=:]\s?{quote}"
        return bool(_SWALLOWED_KEY.search(outside) or (self._quotes.bare_keys and re.search(bare_key, outside)))
