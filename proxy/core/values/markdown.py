r"""Calls that a model has escaped as if they were Markdown, as Mixtral does. It knows no dialect.

    get\_weather(start\_date="today")

No name and no key has a backslash, so there `\_` has one reading. In a value the backslash may be meant.
"""

import re

from proxy.core.events import Repair
from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.scan.markers import markers
from proxy.core.tools.toolset import ESCAPED_UNDERSCORE
from proxy.core.values.tree import Repairs, UnreadableError

_UNDERSCORE = markers(ESCAPED_UNDERSCORE)
_LETTER = re.compile(r"[\w.-]")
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
    if _LETTER.match(character := (yield from cursor.peek())):
        cursor.skip()
        return character
    return ESCAPED_UNDERSCORE if (yield from cursor.take(_UNDERSCORE)) else ""


def unescaped(word: str, repairs: Repairs) -> str:
    """Returns a name or a key without Markdown's backslashes, and notes the repair."""
    if ESCAPED_UNDERSCORE in word:
        repairs.add(Repair.ESCAPED_UNDERSCORE)
    return word.replace(ESCAPED_UNDERSCORE, "_")


def refuse_escaped_values(arguments: str, repairs: Repairs) -> None:
    """Raises if the JSON of a call's arguments has kept a backslash that may be only Markdown's."""
    if Repair.INVALID_ESCAPE not in repairs:
        return
    if _INSIDE_A_WORD.search(arguments):
        repairs.add(Repair.ESCAPED_UNDERSCORE)
    if Repair.ESCAPED_UNDERSCORE in repairs and _ANY_ESCAPE.search(arguments):
        raise UnreadableError("a value has a backslash as in Markdown; leave it out, or double it if it is meant")
