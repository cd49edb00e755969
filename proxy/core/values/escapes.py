r"""What the backslashes of one string mean. It does not know where the string ends.

    "a\tb"    'printf \033'    "\bfoo\b\s*"    "src\utils\new.py"

Valid escapes read as their language reads them. An invalid one shows that the model left at least one backslash
unescaped, and then the others may be meant as written too. Where that cannot be told, the string is unreadable.
"""

import re
import unicodedata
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
_LAYOUT = ("\\n", "\\r", "\\t")
_BACKSLASH = "\\\\"
_DRIVE = re.compile(r"[A-Za-z]:\\")
_PATH_OR_PATTERN = re.compile(
    r"(?:path|file|filename|dir|directory|folder|cwd|pattern|regexp?|glob)s?\Z", re.IGNORECASE
)

# In the outline of a string, ⏎ ␍ ⇥ stand for its \n \r \t, ⧵ for an escaped backslash, and ✗ for one that stays.
_OUTLINE = {"\\n": "⏎", "\\r": "␍", "\\t": "⇥", _BACKSLASH: "⧵"}
_NOT_SOURCE = re.compile(
    r"""
      ␍(?!⏎)                                     # \ref, \repo
    | [^⏎⇥\n]⇥                                   # \text: a real tab indents a line
    | [ ]⏎[a-z]                                  # a \newline
    | ✗[^\s"'()\[\]{};,]{0,64}[⏎␍⇥]              # me\new, \s+\n
    | ⧵(?![A-Za-z])                              # two backslashes, or one?
    """,
    re.VERBOSE,
)
_INNER_LITERAL = re.compile(r"""(?<![\w"'])[rbf]?(["'])(?!\1)(?:(?!\1).){1,200}+\1""")
_WORD_ESCAPE = re.compile(r"✗[a-z]{3}")
_BREAK_IN_A_WORD = re.compile(r"⏎[a-z]")


class Escapes:
    """Reads the escapes of one string, and decides at its end what those mean that had two readings."""

    def __init__(self, cursor: Cursor, key: str, *, python: bool) -> None:
        self.invalid = False
        self._cursor = cursor
        self._start = cursor.at
        self._key = key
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

    @property
    def _is_path_or_pattern(self) -> bool:
        return self.in_drive_path or bool(_PATH_OR_PATTERN.search(self._key))

    def read(self) -> Reading[tuple[str, bool]]:
        """After a backslash: what the escape means, and whether the rest of the string can still change that."""
        cursor = self._cursor
        start = cursor.at - 1
        meaning = yield from self._meaning()
        if meaning is None:
            cursor.rewind(start + 1)
            self.invalid = True
        self._read.append((start, cursor.at, meaning))
        may_change = len(self._read) == 1 and self._is_path_or_pattern
        may_change |= meaning is not None and bool(_RARELY_MEANT.match(cursor.text(start)))
        return "\\" if meaning is None else meaning, may_change

    def reread(self, end: int) -> str:
        """The text of a string that holds an invalid escape and stops at `end`."""
        spellings = {self._cursor.text(start, stop) for start, stop, _ in self._read}
        if spellings.isdisjoint(_OUTLINE) or (not self.in_drive_path and self._is_source(end)):
            return self._text(end, {})
        if _BACKSLASH not in spellings and self._is_path_or_pattern:
            return self._text(end, {escape: escape for escape in _LAYOUT})
        raise UnreadableError("a string has an invalid escape, so its other backslashes have two readings")

    def _text(self, end: int, instead: dict[str, str], kept: str = "\\") -> str:
        """`instead` overrules the meaning of some escapes. `kept` stands for a backslash that stays."""
        pieces = []
        at = self._start
        for start, stop, meaning in self._read:
            spelling = self._cursor.text(start, stop)
            if meaning is None or _RARELY_MEANT.match(spelling):
                meaning = kept + spelling[1:]
            pieces += [self._cursor.text(at, start), instead.get(spelling, meaning)]
            at = stop
        return "".join([*pieces, self._cursor.text(at, end)])

    def _is_source(self, end: int) -> bool:
        """Whether this is text in lines with a stray escape in it, as a program with a pattern is."""
        outline = self._text(end, _OUTLINE, kept="✗")
        in_lines = ("⏎" in outline or "\n" in outline) and " " in outline
        # \section{A}\newpage: where escapes are words, a line break that starts one may be one too.
        like_latex = _WORD_ESCAPE.search(outline) and _BREAK_IN_A_WORD.search(outline)
        # sed 's/\(a\)/\1\n/': a quoted literal does not span lines.
        break_in_literal = any("⏎" in literal[0] for literal in _INNER_LITERAL.finditer(outline))
        return in_lines and not (like_latex or break_in_literal or _NOT_SOURCE.search(outline))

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
