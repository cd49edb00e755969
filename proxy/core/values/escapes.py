r"""What the backslashes of one string mean. It does not know where the string ends.

    "a\tb"    'printf \033'    "\bfoo\b\s*"    "C:\users\new.py"

Valid escapes read as their language reads them. An invalid one shows that the model left at least one backslash
unescaped, and then the others may be meant as written too. Where that cannot be told, the string is unreadable.
"""

import re
import unicodedata
from bisect import bisect_right
from contextlib import suppress

from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.values.tree import UnreadableError

_COMMON = {'"': '"', "\\": "\\", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_JSON = {**_COMMON, "/": "/"}
_PYTHON = {**_COMMON, "'": "'", "a": "\a", "v": "\v", "\n": ""}
_JSON_CODES = {"u": 4}
_PYTHON_CODES = {"u": 4, "x": 2, "U": 8}
_HEX = re.compile(r"[0-9a-fA-F]*")
_OCTAL = re.compile(r"[0-7]*")
_CHARACTER_NAME = re.compile(r"[A-Za-z0-9 -]*")

_RARELY_MEANT = re.compile(r"\\[bfav/0-7]")
"""Beside an invalid escape these are a word boundary, `\\frac`, a folder or a group, and no control characters."""
_BROKEN_CODE = re.compile(r"\\u[0-9a-fA-F]{2}")
"""If this is not valid, it is as likely a character that has lost a digit as it is a backslash and a word."""
_LAYOUT = ("\\n", "\\r", "\\t")
_BACKSLASH = "\\\\"
_RAW_LITERAL = re.compile(r"""(?<=[(=, ])r(?:'[^'\n]{1,200}+'|\\"[^"\n]{1,200}+")""")
_DRIVE = re.compile(r"[A-Za-z]:\\")


def _lies_in(edges: list[int], at: int) -> bool:
    return bisect_right(edges, at) % 2 == 1


class Escapes:
    """Reads the escapes of one string, and decides at its end what those mean that had two readings."""

    def __init__(self, cursor: Cursor, *, python: bool) -> None:
        self.invalid = False
        self._cursor = cursor
        self._start = cursor.at
        self._simple = _PYTHON if python else _JSON
        self._python = python
        self._read: list[tuple[int, int, str | None]] = []
        """Where each escape starts and ends, and its meaning if it is valid."""

    @property
    def in_drive_path(self) -> bool:
        return bool(self._read) and self._read[0][0] == self._start + 2 and bool(_DRIVE.match(self._head))

    @property
    def _head(self) -> str:
        return self._cursor.text(self._start, self._start + 3)

    def read(self) -> Reading[tuple[str, bool]]:
        """Reads what follows a backslash.

        Returns its meaning, and whether the rest of the string can still change that.
        """
        cursor = self._cursor
        start = cursor.at - 1
        meaning = yield from self._meaning()
        if meaning is None:
            cursor.rewind(start + 1)
            self.invalid = True
        self._read.append((start, cursor.at, meaning))
        may_change = len(self._read) == 1 and self.in_drive_path
        may_change |= meaning is not None and bool(_RARELY_MEANT.match(cursor.text(start)))
        return "\\" if meaning is None else meaning, may_change

    def reread(self, end: int) -> str:
        """Returns the text of a string that holds an invalid escape and stops at `end`."""
        text = self._cursor.text(self._start, end)
        escapes = [(start - self._start, stop - self._start, meaning) for start, stop, meaning in self._read]
        unescaped = self._unescaped_stretches(text, [start for start, _, meaning in escapes if meaning is None])
        pieces = []
        at = 0
        for start, stop, meaning in escapes:
            spelling = text[start:stop]
            if _lies_in(unescaped, start):
                is_layout = spelling in _LAYOUT and not self.in_drive_path
                may_be_a_slip = meaning is None and (text.startswith("'", stop) or _BROKEN_CODE.match(text, start))
                if is_layout or spelling == _BACKSLASH or may_be_a_slip:
                    raise UnreadableError("a string has an invalid escape, so its backslashes have two readings")
                meaning = spelling if spelling in _LAYOUT or _RARELY_MEANT.match(spelling) else meaning
            pieces += [text[at:start], spelling if meaning is None else meaning]
            at = stop
        return "".join([*pieces, text[at:]])

    def _unescaped_stretches(self, text: str, invalid: list[int]) -> list[int]:
        """Returns the starts and ends of the stretches in which the model has not escaped its backslashes.

        Python's `r'\\d+'` says so itself. Without one around every invalid escape, it may be so anywhere.
        """
        raw_literals = [edge for found in _RAW_LITERAL.finditer(text) for edge in found.span()]
        return raw_literals if all(_lies_in(raw_literals, at) for at in invalid) else [0, len(text)]

    def _meaning(self) -> Reading[str | None]:
        cursor = self._cursor
        letter = yield from cursor.peek()
        if letter in self._simple:
            cursor.skip()
            return self._simple[letter]
        if self._python and (digits := (yield from cursor.run(_OCTAL, 3))):
            return chr(int(digits, 8))
        if self._python and (yield from cursor.accept("N")):
            return (yield from self._named_character())
        code = yield from self._code(_PYTHON_CODES if self._python else _JSON_CODES)
        if code is not None and 0xD800 <= code < 0xDC00:
            return (yield from self._surrogate_pair(code))
        return None if code is None else chr(code)

    def _named_character(self) -> Reading[str | None]:
        cursor = self._cursor
        if (yield from cursor.accept("{")):
            name = yield from cursor.run(_CHARACTER_NAME, 100)
            with suppress(KeyError):
                return unicodedata.lookup(name) if (yield from cursor.accept("}")) else None
        return None

    def _surrogate_pair(self, high: int) -> Reading[str]:
        cursor = self._cursor
        mark = cursor.at
        low = (yield from self._code(_JSON_CODES)) if (yield from cursor.accept("\\")) else None
        if low is not None and 0xDC00 <= low < 0xE000:
            return chr(0x10000 + ((high - 0xD800) << 10) + low - 0xDC00)
        cursor.rewind(mark)
        return chr(high)

    def _code(self, lengths: dict[str, int]) -> Reading[int | None]:
        letter = yield from self._cursor.accept("".join(lengths))
        if not letter:
            return None
        digits = yield from self._cursor.run(_HEX, lengths[letter])
        return int(digits, 16) if len(digits) == lengths[letter] and int(digits, 16) <= 0x10FFFF else None
