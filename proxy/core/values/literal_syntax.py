"""What may follow a value in the containers that are open. That tells a closing quote from one inside a string.

{"text": "say "hi", then go", "to": "Oslo"}
"""

import re

from proxy.core.dialects.vocabulary import Vocabulary
from proxy.core.events import Repair
from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.scan.markers import markers
from proxy.core.values.markdown import read_word
from proxy.core.values.tree import Repairs
from proxy.core.values.words import literal, skip_comments_ahead

BARE_VALUE = re.compile(r"[\w.+-]*")
BARE_KEY = re.compile(r"[\w.$@-]*")
_DELIMITED_DIALECT_KEY = re.compile(r"[^:=,{}\[\]<\n]*")
CLOSERS = {"{": "}", "[": "]", "(": ")"}
_QUOTES = markers('"', "'")
_PYTHON_QUOTES = tuple(prefix + quote for prefix in ("", "r") for quote in ('"', "'", '"""', "'''"))
ARGUMENTS = "call"
LONGEST_KEY = 256


class LiteralSyntax:
    """The place of a reader among its containers. Its methods only look ahead, and build nothing.

    Closing brackets may be missing before the markers of a `vocabulary`. `delimiter` is a dialect's own quote.
    """

    def __init__(
        self, cursor: Cursor, repairs: Repairs, vocabulary: Vocabulary | None = None, delimiter: str = ""
    ) -> None:
        self._cursor = cursor
        self._repairs = repairs
        self._value_enders = vocabulary.value_enders if vocabulary else markers()
        self._turn_enders = vocabulary.turn_ends if vocabulary else markers()
        self._call_openers = vocabulary.firm_openers if vocabulary else set()
        self._delimiter = delimiter
        self._quotes = markers(*_PYTHON_QUOTES, *filter(None, [delimiter]))
        self._has_python_keys = False
        """Python writes a string that holds `'` in double quotes, so those alone do not show that it is JSON."""
        self._open: list[str] = []
        """The containers that are open: their opening brackets, or ARGUMENTS."""

    def _closes_value(self, inner: int) -> Reading[bool]:
        """Returns whether what comes next may follow a value here. It is for a lookahead."""
        cursor = self._cursor
        depth = len(self._open)
        closed = False
        while True:
            spaced = yield from cursor.spaces()
            if spaced and inner % 2 == 0:  # a comment needs a space before it, or "#fff" would be one
                yield from skip_comments_ahead(cursor)
            following = yield from cursor.peek()
            if not following:
                return True
            joins_the_next = bool(spaced) and not closed and not inner
            if joins_the_next and ARGUMENTS in self._open and (yield from cursor.sees(self._quotes)):
                return True
            if depth == 0 and closed:
                return inner == 0 or following not in "\"'"
            if depth == 0:  # the string is all of the arguments, encoded twice
                return bool((yield from cursor.sees(self._value_enders)))
            if following == ",":
                cursor.skip()
                return (yield from self._member_follows(self._open[depth - 1], inner, closed))
            if ender := (yield from cursor.take(self._value_enders)):
                next_call = ender.template in self._call_openers and not inner
                return closed or next_call or (yield from cursor.peek()) in ("", "\n", "<", "[")
            owners = [at for at in range(depth) if CLOSERS.get(self._open[at], ")") == following]
            if not owners and not (closed and following == "]"):
                return False
            cursor.skip()
            depth = owners[-1] if owners else 0
            closed = True

    def _member_follows(self, container: str, inner: int, closed: bool) -> Reading[bool]:
        cursor = self._cursor
        yield from cursor.spaces()
        yield from skip_comments_ahead(cursor)
        following = yield from cursor.peek()
        if following == CLOSERS.get(container, ")") or (closed and following == "{"):
            return True
        if container in ("[", "("):
            return (yield from self._value_follows())
        return (yield from self._pair_follows(container, inner))

    def _pair_follows(self, container: str, inner: int) -> Reading[bool]:
        cursor = self._cursor
        if quote := (yield from cursor.take(markers(self._delimiter) if self._delimiter else _QUOTES)):
            while (end := (yield from cursor.until(markers(quote.text, "\\")))) and end.text == "\\":
                yield from cursor.accept(quote.text + "\\")
        elif inner and not self._bare_keys:
            return False
        else:
            yield from self._bare_key()
        yield from cursor.spaces()
        if not (yield from cursor.accept(self._assigners(container))):
            return False
        yield from cursor.spaces()
        key_is_enough = bool(quote or self._delimiter) or inner == 0
        return key_is_enough or (yield from self._value_follows())

    def _value_follows(self) -> Reading[bool]:
        cursor = self._cursor
        if (yield from cursor.accept("{[(")) or (yield from cursor.take(self._quotes)):
            return True
        return literal((yield from cursor.run(BARE_VALUE))) is not None

    def _bare_key(self) -> Reading[str]:
        return read_word(self._cursor, _DELIMITED_DIALECT_KEY if self._delimiter else BARE_KEY, LONGEST_KEY)

    def _assigners(self, container: str) -> str:
        return ":=" if self._delimiter else ":" if container == "{" else "="

    @property
    def _bare_keys(self) -> bool:
        return bool(self._delimiter) or self._open[-1:] == [ARGUMENTS] or Repair.UNQUOTED_KEY in self._repairs
