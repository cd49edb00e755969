"""One lenient reader for JSON, Python literals, keyword arguments and Gemma's notation. It knows no tool.

    {"city": "Oslo"}    {'days': [1, 2,]}    (city="Oslo", warm=True)    {city:<|"|>Oslo<|"|>}

Repair is grammar, not a second pass: each fault with one reading is accepted where it stands and noted in `repairs`.
Anything else raises UnreadableError. Valid JSON needs no repair and reads as `json` reads it.
"""

import re
from collections.abc import Callable
from functools import lru_cache, partial

from proxy.core.events import Repair
from proxy.core.scan.cursor import Cursor, Reading, read_string
from proxy.core.scan.markers import Hit, Markers, markers
from proxy.core.values.literal_syntax import ARGUMENTS, BARE_KEY, BARE_VALUE, CLOSERS, LONGEST_KEY, LiteralSyntax
from proxy.core.values.markdown import read_word, unescaped
from proxy.core.values.strings import Quotes, StringReader
from proxy.core.values.tree import (
    MAX_DEPTH,
    Array,
    Literal,
    Object,
    Place,
    Repairs,
    Slice,
    String,
    UnreadableError,
    Value,
)
from proxy.core.values.words import literal, skip_comment

Attach = Callable[[Value], object]
OnPair = Callable[[str, Value], object]

_CLOSING_BRACKETS = re.compile(r"[\s}\])]*")

# Most of a call is free of faults. These patterns are shortcuts through such text, and change no reading.
_PLAIN_KEYS = {
    "{": re.compile(r'"([^"\\\n]++)": ?(?=[^\s/#])'),
    ARGUMENTS: re.compile(r"(\w{1,200}+)=(?=[^\s/#])"),
}
_DEEPEST_SHORTCUT = 4
_PLAIN_COMMA = re.compile(r""",\s*+(?=["'\w])""")
_NEXT_MEMBERS = {"{": r'"[^"\\]*+":', ARGUMENTS: r"\w{1,200}+=", "[": "[\"'{]", "(": "[\"'{]"}
_PLAIN_NUMBER = r"(?P<number>-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?)(?=[,}\])][^<])"


@lru_cache(maxsize=256)
def _plain_scalar_pattern(containers: tuple[str, ...], value_enders: Markers) -> re.Pattern[str] | None:
    """Returns the pattern of a scalar that the next member of its container follows, or all the closing brackets."""
    if not containers or len(containers) > _DEEPEST_SHORTCUT:
        return None
    closers = "".join(CLOSERS.get(opener, ")") for opener in reversed(containers))
    endings = [rf",\s*+{_NEXT_MEMBERS[containers[-1]]}"]
    if closers[0] not in value_enders.starts:
        endings.append(re.escape(closers))
    single_quoted = r"|'[^'\\\n]++'" if ARGUMENTS in containers else ""
    return re.compile(rf'(?:"[^"\\\n]++"{single_quoted})(?={"|".join(endings)})|{_PLAIN_NUMBER}')


class LiteralReader(LiteralSyntax):
    """Reads one value, and all that is nested in it, into a tree."""

    def value(self, attach: Attach) -> Reading[None]:
        cursor = self._cursor
        if (plain := self._plain_scalar()) is not None:
            attach(plain)
            return
        first = yield from cursor.peek()
        if first == "{":
            attach(node := Object())
            yield from self.object(node)
        elif first in ("[", "("):
            attach(array := Array())
            yield from self._array(array, first)
        elif quote := (yield from cursor.take(self._quotes)):
            attach(string := String())
            yield from self._string_value(string, quote.text)
        else:
            attach((yield from self._bare_value()))

    def object(self, node: Object, on_pair: OnPair | None = None) -> Reading[None]:
        """Reads `{key: value, …}` or `(key=value, …)`. `on_pair` sees each value as it begins."""
        cursor = self._cursor
        node.source = Slice(cursor, cursor.at)
        opener = "{" if (yield from cursor.peek()) == "{" else ARGUMENTS

        def attach(key: str, value: Value) -> None:
            node.pairs.append((key, value))
            if on_pair:
                on_pair(key, value)

        def pair() -> Reading[None]:
            before = self._repairs.count
            node.places.append(place := Place(cursor.at))
            if plain := (not self._delimiter and cursor.shortcut(_PLAIN_KEYS[opener])):
                place.key = key = plain[1]
            else:
                place.key = key = yield from self._key()
                yield from self._assigner(opener)
            yield from self.value(partial(attach, key))
            place.end = cursor.at
            node.note(key, self._repairs, before)

        yield from self._members(opener, pair)
        node.source.end = cursor.at
        node.done = True

    def _assigner(self, opener: str) -> Reading[None]:
        yield from self._blank()
        if not (yield from self._cursor.accept(self._assigners(opener))):
            raise UnreadableError("a key has no value" if opener == "{" else "an argument has no name")
        yield from self._blank()

    def _plain_scalar(self) -> Value | None:
        """Returns a string or a number that needs no repair, if valid syntax is already there after it."""
        pattern = _plain_scalar_pattern(tuple(self._open), self._value_enders)
        found = pattern and not self._delimiter and self._cursor.shortcut(pattern)
        if not found:
            return None
        return Literal("number", found[0]) if found["number"] else String([found[0][1:-1]], done=True)

    def _array(self, node: Array, opener: str) -> Reading[None]:
        node.source = Slice(self._cursor, self._cursor.at)
        commas = yield from self._members(opener, partial(self.value, node.items.append))
        if opener == "(":
            self._repairs.add(Repair.PYTHON_LITERAL)
            if node.items and not commas:
                raise UnreadableError("a value stands in parentheses")
        node.source.end = self._cursor.at
        node.done = True

    def _members(self, opener: str, member: Callable[[], Reading[None]]) -> Reading[int]:
        """Reads from an opening bracket to its closer, and counts the commas."""
        cursor = self._cursor
        closer = CLOSERS.get(opener, ")")
        commas = 0
        if len(self._open) > MAX_DEPTH:
            raise UnreadableError(f"values are nested more than {MAX_DEPTH} deep")
        cursor.skip()
        self._open.append(opener)
        yield from self._blank()
        while not (yield from cursor.accept(closer)):
            yield from member()
            if cursor.shortcut(_PLAIN_COMMA):
                commas += 1
                continue
            yield from self._blank()
            comma = cursor.at
            if not (yield from cursor.accept(",")):
                if not (yield from cursor.accept(closer)):
                    yield from self._supply_closer()
                break
            commas += 1
            yield from self._blank()
            following = yield from cursor.peek()
            if following == closer:
                self._repairs.add(Repair.TRAILING_COMMA)
            elif following == "{" and self._open == ["{"] and cursor.text(comma - 1, comma) == "}":
                # [{"name": "f", "arguments": {}, {"name": …: the next envelope of a list has begun.
                cursor.rewind(comma)
                self._repairs.add(Repair.MISSING_CLOSER)
                break
        self._open.pop()
        return commas

    def _supply_closer(self) -> Reading[None]:
        cursor = self._cursor
        following = yield from cursor.peek()
        if not following and cursor.cut:
            raise UnreadableError("the reply ends inside the arguments")
        # {"a": [1, 2} and {"a": 1</tool_call>: what follows shows that the value is over.
        outer = [CLOSERS.get(opener, ")") for opener in self._open[:-1]]
        if following and following not in (*outer, "]") and not (yield from cursor.sees(self._value_enders)):
            raise UnreadableError("a comma or a closing bracket is missing")
        if following in CLOSERS.values() and (yield from cursor.lookahead(self._more_after_brackets())):
            # [{"a": 1}}, {"a": 2}]: this bracket may as well be one too many.
            raise UnreadableError("a closing bracket does not match the one that is open")
        self._repairs.add(Repair.MISSING_CLOSER)

    def _more_after_brackets(self) -> Reading[bool]:
        yield from self._cursor.run(_CLOSING_BRACKETS, 4 * MAX_DEPTH)
        return (yield from self._cursor.peek()) == ","

    def _blank(self) -> Reading[None]:
        """Skips whitespace and comments."""
        cursor = self._cursor
        while True:
            following = yield from cursor.peek()
            if following.isspace():
                yield from cursor.spaces()
            elif following in ("/", "#") and (yield from skip_comment(cursor)):
                self._repairs.add(Repair.COMMENT)
            else:
                return

    def _key(self) -> Reading[str]:
        cursor = self._cursor
        if quote := (yield from cursor.take(self._quotes)):
            self._has_python_keys |= quote.text == "'"
            return (yield from self._quoted_key(quote.text))
        word = unescaped((yield from self._bare_key()).strip(), self._repairs)
        if not word:
            raise UnreadableError("a key is missing")
        if not self._bare_keys:
            self._repairs.add(Repair.UNQUOTED_KEY)
        return word

    def _quoted_key(self, quote: str) -> Reading[str]:
        cursor = self._cursor
        start = cursor.at
        word = yield from read_word(cursor, BARE_KEY, LONGEST_KEY)
        if "\\" in word and quote in ('"', "'") and (yield from cursor.accept(quote)):
            return unescaped(word, self._repairs)
        cursor.rewind(start)
        yield from self._string(key := String(), quote, self._closes_key)
        return key.text

    def _string_value(self, node: String, opener: str) -> Reading[None]:
        yield from self._string(node, opener, self._closes_value)
        while ARGUMENTS in self._open and (quote := (yield from self._adjacent_string())):
            yield from self._string(node, quote.text, self._closes_value)
        node.done = True

    def _adjacent_string(self) -> Reading[Hit | None]:
        """Consumes the quote of a string that Python would join to the last, as in `'a' 'b'`.

        Without the space it is more likely a doubled quote.
        """
        return (yield from self._cursor.take(self._quotes)) if (yield from self._cursor.spaces()) else None

    def _string(self, node: String, opener: str, closes: Callable[[int], Reading[bool]]) -> Reading[None]:
        is_delimiter = opener == self._delimiter
        native = is_delimiter or ARGUMENTS in self._open
        if opener != '"' and not native:
            self._repairs.add(Repair.PYTHON_LITERAL)
        quotes = Quotes(
            opener if is_delimiter else opener.lstrip("r"),
            python=native or opener != '"' or self._has_python_keys,
            raw=not is_delimiter and opener.startswith("r"),
            delimiter=is_delimiter,
            bare_keys=self._bare_keys,
        )
        return StringReader(self._cursor, quotes, closes, self._value_enders, self._repairs).read(node)

    def _bare_value(self) -> Reading[Value]:
        cursor = self._cursor
        start = self._cursor.at
        word = yield from cursor.run(BARE_VALUE)
        value = literal(word)
        if self._delimiter and (value is None or not (yield from cursor.lookahead(self._closes_value(0)))):
            cursor.rewind(start)
            return (yield from self._string_without_opener())
        if value is None:
            raise UnreadableError("a value is neither JSON nor a Python literal")
        if value.kind == "number" and self._open and (yield from self._turn_ends()):
            raise UnreadableError("the reply ends in a number")  # {"n": 12 may have been meant as 120
        if word != value.json and ARGUMENTS not in self._open:
            self._repairs.add(Repair.PYTHON_LITERAL)
        return value

    def _turn_ends(self) -> Reading[bool]:
        following = yield from self._cursor.peek()
        return not following or (following in "<[" and bool((yield from self._cursor.sees(self._turn_enders))))

    def _string_without_opener(self) -> Reading[String]:
        """Reads a string that has lost its first delimiter, as in Gemma's `city:Oslo<|"|>`."""
        cursor = self._cursor
        node = String()
        if cursor.text(cursor.at - 1).isspace():
            raise UnreadableError("a string has no opening delimiter, so it is not clear where it starts")
        closed = yield from cursor.until(markers(self._delimiter), node.parts.append)
        text = node.text
        overran = re.search(r"[,{]\s?[\w-]{1,64}:\Z", text[-70:]) or self._value_enders.find(text, 0, final=True) < len(
            text
        )
        if not closed or overran or not (yield from cursor.lookahead(self._closes_value(0))):
            raise UnreadableError("a value is neither a string nor a literal")
        self._repairs.add(Repair.MISSING_OPENER)
        node.done = True
        return node

    def _closes_key(self, inner: int) -> Reading[bool]:
        yield from ()
        return True


def read_whole(text: str, repairs: Repairs) -> Reading[Value | None]:
    """Returns the one value that `text` holds, padding and extra closing braces aside."""

    def read(cursor: Cursor) -> Reading[Value | None]:
        found: list[Value] = []
        yield from cursor.spaces()
        try:
            yield from LiteralReader(cursor, repairs).value(found.append)
        except UnreadableError:
            return None
        yield from cursor.spaces()
        while (yield from cursor.accept("}")):
            repairs.add(Repair.EXTRA_CLOSER)
            yield from cursor.spaces()
        return None if (yield from cursor.peek()) else found[0]

    return read_string(text, read)
