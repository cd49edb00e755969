"""Whether a later call says what some unreadable markup said. It compares words, since the syntax is what was broken.

unreadable  {"to": "Alice, "amount": 1000}
taken       {"to": "Alice", "amount": 1000}
refused     {"to": "Al", "amount": 10}        {"to": "Alice", "amount": 1000, "note": "…"} is taken too
"""

import re
from collections import Counter
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import pairwise

from proxy.core.events import Json
from proxy.core.judge import ARGUMENT_KEYS
from proxy.core.markup.envelope import LABEL_KEYS, NAME_KEYS
from proxy.core.mending.arguments import dumps, words_of
from proxy.core.tools.toolset import Tool

_TAG = re.compile(r"<[^<>]{1,200}>")
_CALL_ID = re.compile(r"""(?<=\w):\d+(?=\s*[<{])|\bcall_\w+|\[CALL_ID]\w+""")
_SYNTAX = frozenset(words_of([*NAME_KEYS, *LABEL_KEYS, *ARGUMENT_KEYS, "functions", "json", "null", "none"]))
_WORDS_PER_CHANGE = 50
"""A model that writes a long text again may change one word in so many."""
_MAX_LOOKUPS = 32


@dataclass(frozen=True)
class Unread:
    """The markup of a call that could not be read, and the words of which the dialects' markers are made."""

    markup: str
    marker_words: frozenset[str]


def is_the_old_text(unread: Unread, tool: Tool, later: Json, read: Json) -> bool:
    """Returns whether a later call has the markup's words, under the same keys, and has put no others there.

    The arguments that could be `read` are compared elsewhere.
    """
    keys = set(words_of(sorted(tool.schema.keys)))
    syntax = (_SYNTAX | set(words_of(sorted(unread.marker_words)))) - keys

    def words(text: str) -> list[str]:
        def without_markup(tag: re.Match[str]) -> str:
            inside = words_of(tag[0])
            return " ".join(["", *(inside if syntax.isdisjoint(inside) else filter(keys.__contains__, inside)), ""])

        return [word for word in words_of(_TAG.sub(without_markup, _CALL_ID.sub(" ", text))) if word not in syntax]

    old = words(unread.markup)
    changes = len(old) // _WORDS_PER_CHANGE
    name = words(tool.name)
    envelope = [*name, *(_SYNTAX & keys)]  # a parameter may be called `name` too
    if _count_missing(old, [*envelope, *words(dumps(later | read)), *name], syntax) > changes:
        return False
    old_text = "".join(old)
    # Where the model never got to the end of its call, nothing says how the last value went on.
    is_unfinished = not unread.markup.rstrip().endswith(tuple("}])>"))
    for key, value in later.items():
        key_words = words(key)
        if key in read or not set(key_words) <= set(old):
            continue
        new = words(dumps(value))
        has_moved = "".join(key_words + new[:1]) not in old_text and not (is_unfinished and old[-1:] == key_words[-1:])
        old_starts = {after for before, after in pairwise([*old, ""]) if before in key_words[-1:]}
        is_emptied = not new and old_starts.isdisjoint({*keys, ""})
        if has_moved or is_emptied or (not is_unfinished and _count_missing(new, old, frozenset()) > changes):
            return False
    return True


def _count_missing(wanted: list[str], given: list[str], syntax: frozenset[str]) -> int:
    """Returns how many words are not given. Two may have run together, and a word of syntax may be misspelt."""
    missing = Counter(wanted) - Counter(given)
    joined = set(map("".join, pairwise(given)))
    whole = set(given)
    joined |= {part for pair in pairwise(wanted) if "".join(pair) in whole for part in pair}
    for word in list(missing)[:_MAX_LOOKUPS]:
        if word in joined or get_close_matches(word, syntax, cutoff=0.85):
            del missing[word]
    return missing.total()
