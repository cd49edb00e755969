"""What a model puts around a call that has no marker, and that says nothing else.

    Action: …    [Tool Call] name=…    <|reserved_7|>…    ```json⏎…⏎```    {"tool_calls": […]}

The line is held back while this looks at it, so it gives up at the first letters that are prose.
"""

import re

from proxy.core.dialects.table import FENCE
from proxy.core.dialects.vocabulary import names_a_call
from proxy.core.markup.context import Context
from proxy.core.scan.cursor import Reading
from proxy.core.scan.markers import markers
from proxy.core.values.markdown import next_letter, read_word

REACH = 400
"""Text that has not shown itself to be a call within this many characters is none."""
TAG = markers("<{name}>")

_LABELS = frozenset({
    "action", "answer", "args", "arguments", "call", "calling", "calls", "func", "function", "id", "input", "invoke",
    "name", "params", "parameters", "print", "return", "tool", "with",
})  # fmt: skip
_LABEL_STARTS = frozenset(label[:size] for label in _LABELS for size in (1, 2, 3))
_LABEL_PARTS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\da-zA-Z_]+")
_LIST_OPENER = markers(*(f'{{ "{key}" : [' for key in ("tool_calls", "function_calls", "calls")))
_TELLING_LETTERS = 3
_WORD = re.compile(r"[\w.-]*")
_PUNCTUATION = re.compile(r"""[\s,;:=\[\]()"'>]*""")
_CLOSING_PUNCTUATION = """])},;."'"""
_SQUARE_CLOSER = markers("[/{word}]")
_SQUARE_TAG = markers("[{word}]")
_BACKTICKS = re.compile("`*")
_MAX_CLOSERS = 32


def _is_label(word: str) -> bool:
    parts = _LABEL_PARTS.findall(word)
    return bool(parts) and all(part.lower() in _LABELS for part in parts)


class Wrapping:
    """The wrapping of one run of calls. If it must be `plain`, it is only punctuation and a fence."""

    def __init__(self, context: Context, *, may_be_fenced: bool, plain: bool) -> None:
        self.is_listed = False
        """A square bracket has opened before the call."""
        self.is_labelled = False
        """True if a word or a tag stands before the call, which is then in no dialect."""
        self.has_call_closer = False
        """True if a dialect's closer follows, which shows that a call is meant."""
        self._cursor = context.cursor
        self._vocabulary = context.vocabulary
        self._tools = context.tools
        self._may_be_fenced = may_be_fenced
        self._plain = plain
        self._in_fence = False
        self._is_in_a_call = False
        """A tag has said so, and tags such as `<name>` may follow it."""

    def skip(self) -> Reading[None]:
        """Goes up to a tool's name, a brace, or anything else that is no wrapping."""
        cursor = self._cursor
        start = cursor.at
        while cursor.at - start < REACH:
            self.is_listed |= "[" in (yield from cursor.run(_PUNCTUATION, 64))
            mark = cursor.at
            if not (yield from self._skip_piece()):
                return cursor.rewind(mark)
        return None

    def word(self) -> Reading[str]:
        """Consumes a word that may be a tool's name or a label. It is empty if its first letters show that it isn't."""
        cursor = self._cursor
        word = ""
        while len(word) < _TELLING_LETTERS and (letter := (yield from next_letter(cursor))):
            word += letter
            if not (self.is_listed or word.lower() in _LABEL_STARTS or self._tools.may_begin(word)):
                return ""
        return word + (yield from read_word(cursor, _WORD, 200))

    def _skip_piece(self) -> Reading[bool]:
        cursor = self._cursor
        first = yield from cursor.peek()
        if first == "`" and self._may_be_fenced:
            if len((yield from cursor.run(_BACKTICKS, 8))) < len(FENCE):  # inline code only shows a call
                return False
            self._in_fence = True
            yield from cursor.run(_WORD, 32)
            return True
        if self._plain:
            return False
        if first == "{":
            is_piece = bool((yield from cursor.take(_LIST_OPENER)))
        else:
            is_piece = yield from (self._skip_tag() if first == "<" else self._skip_label())
        self.is_labelled |= is_piece
        return is_piece

    def _skip_tag(self) -> Reading[bool]:
        cursor = self._cursor
        if (yield from cursor.sees(self._vocabulary.value_enders)):
            return False
        tag = yield from cursor.take(TAG)
        if tag is None or any(map(self._tools.find, re.findall(r"[\w.-]+", tag.name))):
            return False
        name = tag.name.split(" ")[0]
        is_control_token = name.startswith(("|", "｜"))
        self._is_in_a_call |= names_a_call(name)
        return is_control_token or names_a_call(name) or (self._is_in_a_call and _is_label(name))

    def _skip_label(self) -> Reading[bool]:
        """Consumes a word that only labels a part of a call, as `Action`, `func_name` and `toolCall` do."""
        word = yield from self.word()
        if word == "id" and (yield from self._cursor.accept("=")):
            yield from self._cursor.run(_WORD, 200)
        return (_is_label(word) or (self.is_listed and names_a_call(word))) and not self._tools.find(word)

    def close(self) -> Reading[None]:
        """Consumes what closes the wrapping, and nothing that may begin the text after it."""
        cursor = self._cursor
        for _ in range(_MAX_CLOSERS):
            end = cursor.at
            space = yield from cursor.spaces()
            if not (yield from self._closer(on_next_line="\n" in space)):
                return cursor.rewind(end)
        return None

    def _closer(self, *, on_next_line: bool) -> Reading[bool]:
        cursor = self._cursor
        if (yield from cursor.sees(self._vocabulary.endings)) or (
            yield from cursor.sees(self._vocabulary.call_openers)
        ):
            return False
        if (yield from cursor.take(self._vocabulary.call_closers)):
            self.has_call_closer = True
            return True
        if self._in_fence and (yield from cursor.accept("`")):
            yield from cursor.run(_BACKTICKS, 8)
            return True
        if not self._plain and (tag := (yield from cursor.take(TAG))):
            return tag.name.startswith(("/", "|", "｜"))
        if self.is_listed and (tag := (yield from cursor.sees(_SQUARE_TAG))) and names_a_call(tag.text):
            return bool((yield from cursor.take(_SQUARE_TAG)))
        closing = "])}" if on_next_line else _CLOSING_PUNCTUATION
        return bool((yield from cursor.take(_SQUARE_CLOSER)) or (yield from cursor.accept(closing)))
