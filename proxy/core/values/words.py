"""The small words of JSON and Python: numbers, keywords and comments. It knows nothing of what stands around them.

-1.50    True    // a note
"""

import re

from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.scan.markers import markers
from proxy.core.values.tree import Literal

_KEYWORDS = {"true": "boolean", "false": "boolean", "null": "null"}
_PYTHON_KEYWORDS = {"True": "true", "False": "false", "None": "null"}
_NUMBER = re.compile(r"(?:(-)|\+)?(?=\.?[0-9])(0|[1-9][0-9]*+)?(?:\.([0-9]*+))?([eE][-+]?[0-9]++)?")
_COMMENTS = markers("//", "#", "/*")
_REST_OF_LINE = re.compile(r"[^\n]*")
_NO_STAR = re.compile(r"[^*]*")
_SYNTAX = re.compile(r"""["']\s*[,}\])]|}\s*\Z|\\[n"]""")
_MAX_COMMENT = 500
_MAX_COMMENTS_AHEAD = 8


def literal(word: str) -> Literal | None:
    word = _PYTHON_KEYWORDS.get(word, word)
    if word in _KEYWORDS:
        return Literal(_KEYWORDS[word], word)
    number = _NUMBER.fullmatch(word)
    if number is None:
        return None
    sign, whole, fraction, exponent = number.groups("")
    point = f".{fraction or '0'}" if "." in word else ""
    return Literal("number", f"{sign}{whole or '0'}{point}{exponent}")


def skip_comment(cursor: Cursor) -> Reading[bool]:
    """Skips a comment, and returns whether there was one.

    In `"x = "a"  # note"}` the rest of the line is no comment: it holds the call's own syntax.
    """
    start = cursor.at
    if (yield from _comment(cursor)) and not _SYNTAX.search(cursor.text(start)):
        return True
    cursor.rewind(start)
    return False


def _comment(cursor: Cursor) -> Reading[bool]:
    start = cursor.at
    opener = yield from cursor.take(_COMMENTS)
    if opener and opener.text != "/*":
        yield from cursor.run(_REST_OF_LINE, _MAX_COMMENT)
        return bool((yield from cursor.accept("\n")))
    while opener and cursor.at - start < _MAX_COMMENT:
        yield from cursor.run(_NO_STAR, _MAX_COMMENT)
        if not (yield from cursor.accept("*")):
            break
        if (yield from cursor.accept("/")):
            return True
    return False


def skip_comments_ahead(cursor: Cursor) -> Reading[None]:
    """Skips comments during a lookahead, which may cross only a few."""
    for _ in range(_MAX_COMMENTS_AHEAD):
        if (yield from cursor.peek()) not in ("/", "#") or not (yield from skip_comment(cursor)):
            return
        yield from cursor.spaces()
