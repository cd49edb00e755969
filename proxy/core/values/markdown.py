r"""Calls that a model has escaped as if they were Markdown, as Mixtral does. It knows no dialect.

    get\_weather(start\_date="today")

No name and no key has a backslash, so there `\_` has one reading. In a value the backslash may be meant.
"""

import re

from proxy.core.events import Repair
from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.scan.markers import markers
from proxy.core.tools.toolset import ESCAPED_UNDERSCORE, with_plain_underscores
from proxy.core.values.tree import Array, Candidate, Object, Repairs, String, UnreadableError, Value

NAME_CHARACTER = re.compile(r"[\w.-]")
_UNDERSCORE = markers(ESCAPED_UNDERSCORE)
# These two are sought in JSON, where a backslash is doubled.
_INSIDE_A_WORD = re.compile(r"[^\W_]\\\\_[^\W_]")
_ANY_ESCAPE = re.compile(r"\\\\[][_*#<>~|]")


def read_word(cursor: Cursor, characters: re.Pattern[str], limit: int) -> Reading[str]:
    """Consumes a name or a key of up to about `limit` characters, and returns it as it was written."""
    word = yield from cursor.run(characters, limit)
    while len(word) < limit and (yield from cursor.take(_UNDERSCORE)):
        word += ESCAPED_UNDERSCORE + (yield from cursor.run(characters, limit))
    return word


def next_letter(cursor: Cursor) -> Reading[str]:
    """Consumes and returns one character of a name, or an escaped underscore. It is empty at the name's end."""
    if NAME_CHARACTER.match(character := (yield from cursor.peek())):
        cursor.skip()
        return character
    return ESCAPED_UNDERSCORE if (yield from cursor.take(_UNDERSCORE)) else ""


def unescaped(word: str, repairs: Repairs) -> str:
    """Returns a name or a key without Markdown's backslashes, and notes the repair."""
    if ESCAPED_UNDERSCORE in word:
        repairs.add(Repair.ESCAPED_UNDERSCORE)
    return with_plain_underscores(word)


def has_a_backslash(value: Value) -> bool:
    match value:
        case String():
            return "\\" in value.text
        case Array():
            return any(map(has_a_backslash, value.items))
        case Object():
            return any(has_a_backslash(member) for _, member in value.pairs)
        case _:
            return False


def refuse_escaped_values(arguments: str, candidate: Candidate) -> None:
    """Raises if the JSON of a call's arguments has kept a backslash that may be only Markdown's."""
    repairs = candidate.repairs
    has_invalid_escape = Repair.INVALID_ESCAPE in repairs
    if has_invalid_escape and _INSIDE_A_WORD.search(arguments):
        repairs.add(Repair.ESCAPED_UNDERSCORE)
    may_keep_a_backslash = has_invalid_escape or bool(candidate.tags)
    if may_keep_a_backslash and Repair.ESCAPED_UNDERSCORE in repairs and _ANY_ESCAPE.search(arguments):
        raise UnreadableError("a value has a backslash as in Markdown; leave it out unless it is meant")
