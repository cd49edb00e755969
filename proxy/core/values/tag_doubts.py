"""When the text between two tags is in doubt: it may hold markup that was meant as structure.

    ls⏎</parameter>⏎</parameter>    ls</arg_value><arg_keydays</arg_key><arg_value>3    ls⏎</parametr>

It looks at a value that has been read, and does not know where in the reply it stood.
"""

import re
from difflib import get_close_matches
from functools import lru_cache

from proxy.core.dialects.table import Dialect
from proxy.core.scan.markers import NAME, markers

_WORD = re.compile(r"[A-Za-z_]{3,}")
_ATTRIBUTE = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|(.*?)(?=\s+\w+=|\s*/?\s*$))""")
_MORE_ATTRIBUTES = re.compile(r"""(?:\s*+[\w-]++\s?=\s?(?:"[^"]*+"|'[^']*+'|[\w.-]++))*+\s*+/?\s*+""")
_LINE_END = re.compile(r"[ \t]*+(?:\r?\n|\Z)")
_LAST_CLOSER = re.compile(r"</([^<>\s]{1,64})>?\s*\Z")
_PREFIXED_CLOSER = re.compile(r"</\W*+(\w++)[^\w<>]{1,3}+(\w++)>")
_STEM = 5


def name_in(attributes: str) -> str:
    """Returns the name at the start of a tag's attributes, without its quotes."""
    found = _ATTRIBUTE.match(attributes)
    return "".join(found.groups("")) if found else attributes


def runs_into_its_value(attributes: str) -> bool:
    """Returns whether a tag has lost its `>` and found one in the value, as in `<parameter name="line"sort a > b`."""
    found = _ATTRIBUTE.match(attributes)
    assert found
    unquoted_words = found[3] is not None and len(found[3].split()) > 1
    return unquoted_words or not _MORE_ATTRIBUTES.fullmatch(attributes, found.end())


def _tag_name(marker: str) -> str:
    """Returns the name of a tag, such as `argument` for `<|close|>argument<|sep|>`."""
    words = _WORD.findall(marker.replace(NAME, "").replace("{word}", ""))
    words = [word for word in words if word not in ("name", "key", "tool", "open", "close", "sep")]
    return words[-1] if words else ""


class TagDoubts:
    """The checks for the values of one dialect."""

    def __init__(self, dialects: tuple[Dialect, ...]) -> None:
        parameters = [dialect.parameter for dialect in dialects if dialect.parameter]
        value_openers = [dialect.value_opener for dialect in dialects if dialect.value_opener]
        self._keys = markers(*(opener for opener, _ in parameters))
        self._value_openers = markers(*value_openers)
        self._closers = markers(*(closer for _, closer in parameters))
        own = [
            marker
            for dialect in dialects
            for pair in (*dialect.wrappers, dialect.call, dialect.parameter)
            if pair
            for marker in pair
        ]
        names = {name for marker in (*own, *value_openers) if (name := _tag_name(marker))}
        stems = "|".join(sorted({name[:_STEM] for name in names})) or "(?!)"
        self._garbled = re.compile(rf"<[^<>\s]{{0,24}}?>? ?(?:{stems})|\b(?:{'|'.join(sorted(names)) or '(?!)'})>")
        value_tags = "|".join(_tag_name(closer) or "(?!)" for _, closer in parameters)
        self._closer_words = {word for _, closer in parameters for word in _WORD.findall(closer)}
        self._opens = re.compile(rf"<(?!/|\|close)(?:[^<>\s]{{0,24}}[\W_] ?|\|open\|>)?(?:{value_tags})\b")

    def about_supplied(self, text: str) -> str | None:
        """Returns why a value is in doubt whose opener or closer we supplied."""
        last = _LAST_CLOSER.search(text[-100:])
        if self._garbled.search(text) or (last and f"<{last[1]}" not in text):
            return "a value lacks one of its tags, and holds what may be that tag, misspelt"
        return None

    def about_any(self, text: str, *, only_line_ends: bool = False) -> str | None:
        """Returns why any value is in doubt. With `only_line_ends`, a closer in the middle of a line is no reason."""
        words = self._closer_words
        for prefix, name in set(_PREFIXED_CLOSER.findall(text)):
            if prefix in words and name not in words and get_close_matches(name, words, cutoff=0.8):
                return "a value holds its own closing tag, misspelt"
        is_unopened, _ = self.unopened_closer(text, 0, only_line_ends=only_line_ends)
        return "a value holds a closing tag that it has not opened" if is_unopened else None

    def swallowed_keys(self, text: str) -> set[str]:
        """Returns the keys that stand in a value as if its closer were missing: `ls<arg_key>days</arg_key>`."""
        keys = set()
        last_closer = max((at for at, _ in self._closers.all_in(text)), default=-1)
        for at, hit in self._keys.all_in(text):
            end = at + len(hit.text)
            glued = at > 0 and text[at - 1] not in " \t\n\"'`(>"
            with_its_value = self._value_openers.match(text[end : end + 100].lstrip(), 0)
            if at > last_closer and (glued or with_its_value):
                keys.add(name_in(hit.name))
        return keys

    def unopened_closer(self, text: str, depth: int, *, only_line_ends: bool = False) -> tuple[bool, int]:
        """Returns whether a value's closer stands like structure with no tag open, and how many tags stay open."""
        checked = 0
        for at, hit in self._closers.all_in(text):
            depth += len(self._opens.findall(text, checked, at))
            checked = at + len(hit.text)
            if depth:
                depth -= 1
            elif _LINE_END.match(text, checked) or (not only_line_ends and self._tag_follows(text, checked)):
                return True, 0
        return False, depth + len(self._opens.findall(text, checked))

    def _tag_follows(self, text: str, at: int) -> bool:
        """Returns whether the next tag comes here, whole or garbled."""
        word = re.match(r"[ \t]*+[\w.-]*+", text[at : at + 64])
        return bool(word and self._garbled.match(text, at + word.end()))


@lru_cache(maxsize=256)
def tag_doubts(*dialects: Dialect) -> TagDoubts:
    return TagDoubts(dialects)
