"""Arguments written as tags. It knows the tool's keys, and nothing of the text around the call.

    <parameter=city>Oslo</parameter>    <arg_key>city</arg_key><arg_value>Oslo</arg_value>

Values are raw text, so a marker ends one only where structure follows it.
"""

import re

from proxy.core.dialects.table import FENCE, Dialect
from proxy.core.dialects.vocabulary import INVENTED_CLOSERS, Vocabulary, Wrapper, ends_reply
from proxy.core.events import Repair
from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.scan.markers import Hit, Markers, markers
from proxy.core.tools.schema import Schema
from proxy.core.values.markdown import unescaped
from proxy.core.values.tag_doubts import name_in, runs_into_its_value, tag_doubts
from proxy.core.values.tree import MAX_DEPTH, Array, Object, Place, Repairs, String, UnreadableError, Value, same_value

_HINT = re.compile(r"""\s(string|type)\s?=\s?["']?(\w+)""")
_CDATA_OPENER = markers("<![CDATA[")
_CDATA_CLOSERS = markers("]]>", "]]><![CDATA[")
_NEWLINE = markers("\n", "\r\n")
_INDENT = re.compile(r"[ \t]*")
_END_TAG = "</{word}>"
_MAX_INDENT = 32


def attribute(hit: Hit, dialect: Dialect) -> str:
    """Returns the name in a tag, without its quotes and the attributes after it."""
    name = name_in(hit.name)
    return name.replace("&quot;", '"').replace("&amp;", "&") if dialect.entities else name


def self_closing(hit: Hit) -> bool:
    return hit.name.rstrip().endswith("/")


def _hint(hit: Hit) -> str | None:
    found = _HINT.search(hit.name)
    if found is None:
        return None
    return "string" if found[2].lower() == ("true" if found[1] == "string" else "string") else "other"


class _Lines:
    """Fills a string, but keeps back a last line break, which may belong to the tag after it."""

    def __init__(self, node: String) -> None:
        self._node = node
        self.tail = ""

    def add(self, text: str) -> None:
        text = self.tail + text
        at = len(text) - 1 if text.endswith("\r") else text.rfind("\n")
        if at < 0 or len(text) - at > _MAX_INDENT or text[at:].strip():
            at = len(text)
        elif text[at - 1 : at + 1] == "\r\n":
            at -= 1
        self.tail = text[at:]
        if at:
            self._node.parts.append(text[:at])

    def close(self, tail: str) -> None:
        self._node.parts.append(tail)
        self._node.done = True


class TagReader:
    """Reads parameters up to the closer of the innermost of `wrappers`, which it leaves unread.

    A model may mix the spellings of two `dialects`: that of its call's tag and that of its first parameter.
    """

    def __init__(
        self, cursor: Cursor, vocabulary: Vocabulary, dialects: list[Dialect], wrappers: list[Wrapper], repairs: Repairs
    ) -> None:
        self._cursor = cursor
        self._vocabulary = vocabulary
        self._dialect = dialects[-1]
        self._repairs = repairs
        self._lines_apart = self._starts_a_line()
        """Whether the model starts each parameter on a line of its own."""
        self._tags = dict(
            dialect.parameter for dialect in dialects if dialect.parameter and dialect.nested == self._dialect.nested
        )
        # Only the markers of this call's own dialect and wrappers are structure. Those of others are text in a value.
        pairs = [pair for dialect in dialects for pair in (*dialect.wrappers, dialect.call) if pair]
        pairs += [(wrapper.opener, closer) for wrapper in wrappers for closer in wrapper.closers]
        closers = sorted({closer for _, closer in pairs if closer})
        self._openers = markers(*self._tags)
        self._closers = markers(*self._tags.values())
        self._own_closers = markers(*sorted(wrappers[-1].closers))
        self._outer_closers = markers(*sorted({closer for wrapper in wrappers for closer in wrapper.closers} - {FENCE}))
        self._call_openers = markers(*sorted({opener for opener, _ in pairs if opener}))
        self._call_closers = markers(*closers)
        self._any_call_closers = markers(*closers, *INVENTED_CLOSERS)
        self._swallowed: set[str] = set()
        self._next_tag_line = (-1, False)
        self._has_inner_tags = False
        self._doubts = tag_doubts(*dialects)
        self._in_value = markers(*self._tags, *self._tags.values(), _END_TAG, *closers)

    def read(self, node: Object, schema: Schema) -> Reading[None]:
        unseen = set(schema.keys)
        values: dict[str, Value] = {}
        while not (yield from self._call_ends()):
            node.places.append(place := Place(self._cursor.at))
            hit = yield from self._cursor.take(self._openers)
            if hit is None:
                raise UnreadableError("text stands between two parameters")
            key = attribute(hit, self._dialect)
            key = key if key in schema.keys else unescaped(key, self._repairs)
            if hit.name.strip() not in schema.keys and runs_into_its_value(hit.name):
                raise UnreadableError("a parameter's tag is not closed")
            place.key = key
            unseen.discard(key)
            before = self._repairs.count
            # A repeated key is read aside, so that live mode does not send it.
            pairs = [] if key in values else node.pairs
            if self._dialect.nested:
                pairs.append((key, (yield from self._nested(hit, schema.under(key), 1))))
            else:
                pairs.append((key, value := String(tagged=True, hint=_hint(hit), done=self_closing(hit))))
                if not value.done:
                    yield from self._value(key, value, unseen)
            node.note(key, self._repairs, before)
            if not same_value(values.setdefault(key, pairs[-1][1]), pairs[-1][1]):
                raise UnreadableError(f"the parameter {key[:100]!r} has two different values")
            place.end = place.start + len(self._cursor.text(place.start).rstrip())
            if pairs is not node.pairs:
                node.places.pop()  # each pair has the place with its own index
        if self._swallowed & unseen:
            raise UnreadableError("a value holds the tag of a parameter that the call lacks")
        node.done = True

    def _call_ends(self) -> Reading[bool]:
        """Skips whitespace, and returns whether the call's closer follows, or an ending that stands in for it."""
        cursor = self._cursor
        yield from cursor.spaces()
        if (yield from cursor.sees(self._own_closers)):
            return True
        # </parameter>⏎</tool_call>: the wrapper's closer stands in for the call's.
        ends = self._starts_a_line() and bool((yield from cursor.sees(self._outer_closers)))
        ends = ends or (yield from cursor.lookahead(self._only_closers_follow(self._any_call_closers)))
        if ends:
            self._repairs.add(Repair.MISSING_CLOSER)
        return ends

    def _starts_a_line(self) -> bool:
        return self._cursor.text(self._cursor.at - _MAX_INDENT).rstrip(" \t").endswith("\n")

    def _only_closers_follow(self, closers: Markers) -> Reading[bool]:
        """Returns whether the model's own ending or the next call comes after any closers."""
        cursor = self._cursor
        if (yield from ends_reply(cursor, self._vocabulary, closers)):
            return not cursor.cut
        opener = yield from cursor.take(self._call_openers)
        yield from cursor.spaces()
        return opener is not None and (yield from cursor.peek()) not in ("{", "[", "")

    def _value(self, key: str, node: String, unseen: set[str]) -> Reading[None]:
        cursor = self._cursor
        opened = not self._dialect.value_opener or (yield from self._value_opener(node))
        if self._dialect.cdata and (yield from cursor.take(_CDATA_OPENER)):
            return (yield from self._cdata(node))
        self._has_inner_tags = False
        closed = yield from self._text(key, node, unseen)
        doubt = None if opened and closed else self._doubts.about_supplied(node.text)
        if doubt := doubt or self._doubts.about_any(node.text, only_line_ends=self._has_inner_tags and closed):
            raise UnreadableError(doubt)
        self._swallowed |= self._doubts.swallowed_keys(node.text)
        return None

    def _text(self, key: str, node: String, unseen: set[str]) -> Reading[bool]:
        """Reads a value's text. Returns False if its closer had to be supplied."""
        cursor = self._cursor
        frame = (yield from cursor.take(_NEWLINE)) if self._dialect.framed else None
        lines = _Lines(node)
        start = cursor.at
        while hit := (yield from cursor.until(self._in_value, lines.add)):
            after = cursor.at
            own = self._closers.match(hit.text, 0)
            follows_text = frame and node.parts and not lines.tail
            if follows_text and (yield from self._is_inside_a_line(unseen, is_closer=bool(own))):
                self._has_inner_tags = True
            elif own or hit.text == f"</{key}>":
                # The key's name may close its value, unless the value is such an element itself.
                if (yield from self._structure_follows()) and (own or f"<{key}" not in cursor.text(start, start + 999)):
                    lines.close(lines.tail.removesuffix(frame.text) if frame else lines.tail)
                    return True
            elif (yield from self._stands_in_for_closer(hit, lines.tail, node, unseen)):
                cursor.rewind(after - len(hit.text))
                self._close_for_the_model(lines, framed=frame is not None)
                return False
            cursor.rewind(after)
            lines.add(hit.text)
        raise UnreadableError("a value is never closed")

    def _is_inside_a_line(self, unseen: set[str], *, is_closer: bool) -> Reading[bool]:
        """Returns whether the marker just read is text of a value that stands on lines of its own.

        That is so if its line goes on, other than with a missing parameter, and the value's closer is still to come.
        """
        cursor = self._cursor
        mark = cursor.at
        yield from cursor.run(_INDENT, _MAX_INDENT)
        following = yield from cursor.sees(self._openers)
        goes_on = (yield from cursor.peek()) not in ("", "\r", "\n")
        cursor.rewind(mark)
        ends_a_line_of_tags = self._has_inner_tags and not is_closer
        if not (goes_on or ends_a_line_of_tags) or (following and attribute(following, self._dialect) in unseen):
            return False
        if self._next_tag_line[0] < mark:
            self._next_tag_line = yield from self._find_tag_line()
            cursor.rewind(mark)
        return self._next_tag_line[1]

    def _find_tag_line(self) -> Reading[tuple[int, bool]]:
        """Returns where the next tag on a line of its own ends, and whether it is a value's closer."""
        cursor = self._cursor
        while hit := (yield from cursor.until(self._in_value)):
            start = cursor.at - len(hit.text)
            if cursor.text(start - 1, start) == "\n" and (yield from cursor.peek()) in ("", "\r", "\n"):
                is_closer = self._closers.match(hit.text, 0) is not None
                if is_closer or hit.template != _END_TAG:
                    return cursor.at, is_closer
        return cursor.at, False

    def _close_for_the_model(self, lines: _Lines, *, framed: bool) -> None:
        if lines.tail and self._lines_apart and not framed:
            raise UnreadableError("a value is not closed, so the line break after it may or may not belong to it")
        self._repairs.add(Repair.MISSING_CLOSER)
        lines.close("" if framed else lines.tail)

    def _structure_follows(self) -> Reading[bool]:
        yield from self._cursor.spaces()
        return bool((yield from self._cursor.sees(self._openers))) or (yield from self._call_ends())

    def _stands_in_for_closer(self, hit: Hit, tail: str, node: String, unseen: set[str]) -> Reading[bool]:
        """Returns whether the marker shows that the value's closer was left out: `Oslo⏎<parameter=days>`,
        `Oslo</function>`.
        """
        if hit.template in self._tags:
            starts_line = "\n" in tail or (self._dialect.framed and not node.parts)
            return starts_line and attribute(hit, self._dialect) in unseen
        return self._call_closers.match(hit.text, 0) is not None and (
            yield from self._only_closers_follow(self._call_closers)
        )

    def _value_opener(self, node: String) -> Reading[bool]:
        """Consumes what stands between a key and its value. Returns False if the opener had to be supplied."""
        cursor = self._cursor
        dialect = self._dialect
        mark = self._cursor.at
        yield from cursor.spaces()
        if dialect.hint and (hint := (yield from cursor.take(markers(dialect.hint)))):
            node.hint = "string" if hint.name.strip() == "string" else "other"
            mark = cursor.at
            yield from cursor.spaces()
        if (yield from cursor.take(markers(dialect.value_opener))):
            return True
        if (yield from cursor.sees(self._openers)) or (yield from cursor.sees(self._own_closers)):
            raise UnreadableError("a key has no value")
        # <arg_key>city</arg_key>Oslo</arg_value>
        cursor.rewind(mark)
        if self._lines_apart:
            yield from cursor.take(_NEWLINE)
        self._repairs.add(Repair.MISSING_OPENER)
        return False

    def _cdata(self, node: String) -> Reading[None]:
        cursor = self._cursor
        node.hint = "string"
        while hit := (yield from cursor.until(_CDATA_CLOSERS, node.parts.append)):
            if hit.text == "]]>":
                mark = cursor.at
                yield from cursor.spaces()
                if (yield from cursor.take(self._closers)):
                    node.done = True
                    return
                cursor.rewind(mark)
                node.parts.append(hit.text)
        raise UnreadableError("a CDATA section is never closed")

    def _nested(self, opener: Hit, schema: Schema, depth: int) -> Reading[Value]:
        """Reads a value whose keys are tags, as MiniMax-M3 writes it: `<days><item>1</item></days>`."""
        cursor = self._cursor
        key = opener.name
        if depth > MAX_DEPTH or key.startswith("/"):
            raise UnreadableError("tags are nested wrongly or too deeply")
        text = String(tagged=True, done=True)
        pairs: list[tuple[str, Value]] = []
        while not self_closing(opener):
            hit = yield from cursor.until(self._openers, text.parts.append)
            if hit is None:
                raise UnreadableError("a value is never closed")
            if hit.name == f"/{key}":
                break
            listing = hit.name == "item" and "item" not in schema.keys
            inner = schema.at(len(pairs)) if listing else schema.under(hit.name)
            pairs.append((attribute(hit, self._dialect), (yield from self._nested(hit, inner, depth + 1))))
        may_be_text = "string" in schema.kinds or not schema.kinds & {"array", "object"}
        if text.text.strip() or (not pairs and may_be_text):
            if pairs:
                raise UnreadableError("text stands between two tags")
            return text
        if all(name == "item" for name, _ in pairs) and ("array" in schema.kinds or "object" not in schema.kinds):
            return Array([value for _, value in pairs], done=True)
        return Object(pairs, done=True)
