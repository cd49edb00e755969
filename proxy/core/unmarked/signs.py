"""The first look at a line: whether a declared tool's name stands there with one of its parameters, in any syntax.

    tide_table(harbour=…    {"action": "tide_table", "inputs": {"harbour":…    Action: tide_table⏎Input: {"harbour":…

The line is held back during this look, so it gives up at the first word that is prose. It reads no value.
"""

import re

from proxy.core.judge import ARGUMENT_KEYS
from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.tools.toolset import Tool, Toolset, with_plain_underscores
from proxy.core.values.markdown import next_letter, read_word

WORD = re.compile(r"[\w.-]*")
_LABELS = frozenset({
    "action", "actions", "answer", "api", "args", "argument", "arguments", "call", "calling", "calls", "code",
    "command", "func", "function", "functions", "id", "index", "input", "inputs", "invoke", "name", "output",
    "params", "parameters", "print", "recipient", "request", "return", "to", "tool", "tools", "type", "use", "with",
})  # fmt: skip
"""Words that may stand around a call, and say nothing else."""
_LEADING_LABELS = ("action", "answer", "call", "func", "invoke", "name", "output", "print", "tool")
_LABEL_PARTS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\da-zA-Z_]+")
_BULLET = re.compile(r"[-*(\d.) ]*")
_AFTER_A_KEY = re.compile(r"""[\\"' \t]*""")
_AFTER_A_WORD = re.compile(r"""["':]*""")
_BEFORE_NOTHING = re.compile(r"""[\s({]*""")
_OPENERS = "{[(<"
_CLOSERS = "}])>"
_REACH = 400
_MAX_WORDS_IN_A_TAG = 6


def is_label(word: str) -> bool:
    """Returns whether a word only labels a part of a call, as `Action`, `func_name` and `toolCall` do."""
    parts = _LABEL_PARTS.findall(word)
    return bool(parts) and all(part.lower() in _LABELS for part in parts)


def may_start_a_call(first: str, *, starts_reply: bool) -> bool:
    """Returns whether a call may start with this character.

    A quote or a fence wraps only a whole reply; after prose it quotes.
    """
    return first.isalnum() or first in tuple("{[<(_-*") or (starts_reply and first in ("`", '"', "'"))


class Signs:
    """One look ahead from the start of a line. `look` leaves the cursor where the look has ended."""

    def __init__(self, cursor: Cursor, tools: Toolset) -> None:
        self._cursor = cursor
        self._tools = tools
        self.saw_a_parameter = False
        self._named: list[Tool] = []
        self._keys: set[str] = set()
        self._open: list[str] = []
        self._last_key = ""
        self._words_in_tag = 0
        self._is_code = False
        self._called_with_nothing: Tool | None = None

    def look(self) -> Reading[Tool | None]:
        """Returns the tool whose call may stand here. One with a parameter counts for more than one without."""
        return (yield from self._tool_with_a_parameter()) or self._called_with_nothing

    def _tool_with_a_parameter(self) -> Reading[Tool | None]:
        cursor = self._cursor
        start = cursor.at
        if not (yield from self._begins_well()):
            return None
        cursor.rewind(start)
        while cursor.at - start < _REACH and (character := (yield from cursor.peek())):
            if not (character.isalnum() or character == "_"):
                cursor.skip()
                self._follow_bracket(character)
                continue
            before = cursor.text(cursor.at - 2)
            word = with_plain_underscores((yield from read_word(cursor, WORD, _REACH)).rstrip("."))
            if not (yield from self._take(word, before)):
                return None
            if tool := next((tool for tool in self._named if not self._keys.isdisjoint(tool.schema.keys)), None):
                self.saw_a_parameter = True
                return tool
            yield from self._note_empty_call()
        return None

    def _begins_well(self) -> Reading[bool]:
        """Returns whether the line's first word may start a call.

        It gives up at the first wrong letter, so that prose is not held back.
        """
        cursor = self._cursor
        bullet = yield from cursor.run(_BULLET, 8)
        word = ""
        while letter := (yield from next_letter(cursor)):
            word += letter.lower()
            if word.startswith(_LEADING_LABELS):
                return True
            if not self._tools.may_begin(word) and not any(label.startswith(word) for label in _LEADING_LABELS):
                return False
        openers = tuple("{[<" if bullet else "{[<`\"'")
        return self._tools.find(word) is not None if word else (yield from cursor.peek()) in openers

    def _follow_bracket(self, character: str) -> None:
        if character in _OPENERS:
            self._open.append(character)
            self._words_in_tag = 0
        elif character in _CLOSERS and self._open:
            self._open.pop()
            self._is_code &= bool(self._open)

    def _take(self, word: str, before: str) -> Reading[bool]:
        """Notes one word. Returns False if it shows that this is no call."""
        cursor = self._cursor
        tools = self._tools
        tool = tools.find(word)
        if tool and tool.name in tools.allowed and tool not in self._named:
            self._named.append(tool)
        following = yield from cursor.lookahead(self._sign_after_key())
        is_value = before.rstrip("\"' ").endswith(("=", ":")) or before.startswith("=")
        in_tag = self._open[-1:] == ["<"]
        is_key = following in (":", "=") or in_tag or (following == "<" and before.endswith(">"))
        if is_key:
            self._keys.add(word)
            self._last_key = word
        self._is_code |= following in ("(", "=") and bool(self._open or tool)
        is_json_number = "{" in self._open and word[0].isdigit() and (is_value or before.endswith("["))
        if is_json_number and not self._named and not before.endswith(('"', "'")):
            return self._is_about_calls(self._last_key)  # or else this is data
        if tool or is_label(word) or word.isdigit() or self._is_code or "{" in self._open or word in self._parameters:
            return True
        self._words_in_tag += 1
        is_language = before == "``"
        return is_language or (in_tag and self._words_in_tag <= _MAX_WORDS_IN_A_TAG) or self._is_labelled_value(before)

    def _is_labelled_value(self, before: str) -> bool:
        """Returns whether the word just read is a label's value, as in `id=71c2`."""
        return before.endswith("=") and is_label(self._last_key)

    def _is_about_calls(self, key: str) -> bool:
        is_inside_arguments = not self._keys.isdisjoint(ARGUMENT_KEYS)
        return is_inside_arguments or is_label(key) or any(key in tool.schema.keys for tool in self._tools.callable)

    @property
    def _parameters(self) -> set[str]:
        return {key for tool in self._named for key in tool.schema.keys}

    def _sign_after_key(self) -> Reading[str]:
        yield from self._cursor.run(_AFTER_A_KEY, 4)
        return (yield from self._cursor.peek())

    def _note_empty_call(self) -> Reading[None]:
        last = self._named[-1] if self._named and not self._called_with_nothing else None
        needs_nothing = last is not None and not last.parameters.get("required")
        if needs_nothing and (yield from self._cursor.lookahead(self._nothing_follows())):
            self._called_with_nothing = last

    def _nothing_follows(self) -> Reading[bool]:
        """Returns whether empty arguments follow, as in `list_jobs()` or `"arguments": {}`."""
        cursor = self._cursor
        yield from cursor.run(_AFTER_A_WORD, 2)
        opened = (yield from cursor.run(_BEFORE_NOTHING, 3)).strip()
        return (opened, (yield from cursor.peek())) in (("(", ")"), ("{", "}"))
