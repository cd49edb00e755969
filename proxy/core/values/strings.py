"""Quoted strings: escapes, and telling an unescaped inner quote from the closing one.

    "say \\"hi\\""    "print("hi")"    'C:\\Users'

It does not know what stands around the string, and asks its caller whether a quote may close it.
"""

import re
from collections.abc import Callable

from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.scan.markers import Markers, markers
from proxy.core.values.tree import String, UnreadableError

_JSON_ESCAPES = {'"': '"', "\\": "\\", "/": "/", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_PYTHON_ESCAPES = {**_JSON_ESCAPES, "'": "'", "a": "\a", "v": "\v", "\n": ""}
_JSON_CODES = {"u": 4}
_PYTHON_CODES = {"u": 4, "x": 2, "U": 8}
_HEX = re.compile(r"[0-9a-fA-F]*")
_DRIVE = re.compile(r"[A-Za-z]:\\")
_CALL_END = re.compile(r"[}\])\n]\s{0,16}+")
_SWALLOWED_KEY = re.compile(r"""[,"']\s{0,16}+(["'])[\w.-]{1,64}+\1\s{0,16}+:""")


class StringReader:
    """Reads one string, whose opening quote has been consumed.

    `closes(inner)` says whether valid syntax follows a quote, given the number of inner quotes before it.
    """

    def __init__(
        self,
        cursor: Cursor,
        quote: str,
        closes: Callable[[int], Reading[bool]],
        value_enders: Markers,
        repairs: set[str],
    ) -> None:
        self._cursor = cursor
        self._quote = quote
        self._closes = closes
        self._value_enders = value_enders
        self._repairs = repairs
        self._start = cursor.at
        self._checked = cursor.at
        self._inner = 0
        self._open_brackets = 0
        self._invalid_escape = False

    def read(self, node: String, *, python: bool, escapes: bool, bare_keys: bool) -> Reading[None]:
        cursor = self._cursor
        quote = self._quote
        ends = markers(quote, "\\") if escapes else markers(quote)
        parts = node.parts
        drive = False
        while hit := (yield from cursor.until(ends, parts.append)):
            if hit.text == quote:
                if (yield from self._is_closing()):
                    break
                parts.append(quote)
                continue
            if cursor.at - self._start == 3 and _DRIVE.match(cursor.text(self._start)):
                # "C:\new\dir": what its backslashes mean is known only at the end.
                parts = []
                drive = True
            if not (drive and self._invalid_escape and (yield from cursor.peek()) == quote):
                parts.append((yield from self._escape(python)))
        else:
            raise UnreadableError("a string is never closed")
        source = cursor.text(self._start, cursor.at - len(quote))
        if drive:
            node.parts.append(source[2:] if self._invalid_escape else "".join(parts))
        if self._inner and self._swallowed_a_key(source, bare_keys):
            raise UnreadableError("a quote or a comma is missing after a string")
        if escapes and len(quote) == 1 and "\n" in source:
            self._repairs.add("raw_newline")
        node.done = True

    def _is_closing(self) -> Reading[bool]:
        cursor = self._cursor
        stretch = cursor.text(self._checked, cursor.at - len(self._quote))
        self._checked = cursor.at
        closing = False
        if self._inner % 2:
            self._count_brackets(stretch)
        # An inner string inside inner brackets is code, such as {"a": "b", "c": 1}, however valid what follows looks.
        if self._inner % 2 == 0 or self._open_brackets <= 0:
            closing = yield from cursor.lookahead(self._closes(self._inner))
        if (not closing or not (yield from cursor.peek())) and self._ran_past_the_call(stretch):
            raise UnreadableError("a string is never closed")
        if not closing:
            if self._inner % 2 == 0:
                self._count_brackets(stretch)
            self._inner += 1
            self._repairs.add("inner_quotes")
        return closing

    def _count_brackets(self, text: str) -> None:
        self._open_brackets += sum(map(text.count, "([{")) - sum(map(text.count, ")]}"))

    def _ran_past_the_call(self, text: str) -> bool:
        return any(self._value_enders.match(text, end.end()) for end in _CALL_END.finditer(text))

    def _swallowed_a_key(self, source: str, bare_keys: bool) -> bool:
        """Whether the string, outside its brackets, holds what is more likely the next key."""
        opened = min((at for at in map(source.find, "([{") if at >= 0), default=len(source))
        closed = max(map(source.rfind, ")]}"))
        outside = source[:opened] + source[max(opened, closed) :]
        quote = re.escape(self._quote)
        bare_key = rf"(?:,|{quote})\s{{0,16}}+[\w.-]{{1,64}}+\s?[=:]\s?{quote}"
        return bool(_SWALLOWED_KEY.search(outside) or (bare_keys and re.search(bare_key, outside)))

    def _escape(self, python: bool) -> Reading[str]:
        cursor = self._cursor
        simple, codes = (_PYTHON_ESCAPES, _PYTHON_CODES) if python else (_JSON_ESCAPES, _JSON_CODES)
        mark = cursor.at
        letter = yield from cursor.peek()
        if letter in simple:
            cursor.skip()
            return simple[letter]
        code = yield from self._code(codes)
        if code is None:
            cursor.rewind(mark)
            self._invalid_escape = True
            self._repairs.add("invalid_escape")
            return "\\"
        if 0xD800 <= code < 0xDC00:
            mark = cursor.at
            low = (yield from self._code(_JSON_CODES)) if (yield from cursor.accept("\\")) else None
            if low is not None and 0xDC00 <= low < 0xE000:
                return chr(0x10000 + ((code - 0xD800) << 10) + low - 0xDC00)
            cursor.rewind(mark)
        return chr(code)

    def _code(self, lengths: dict[str, int]) -> Reading[int | None]:
        letter = yield from self._cursor.accept("".join(lengths))
        if not letter:
            return None
        digits = yield from self._cursor.run(_HEX, lengths[letter])
        return int(digits, 16) if len(digits) == lengths[letter] and int(digits, 16) <= 0x10FFFF else None
