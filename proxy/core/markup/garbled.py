"""A dialect's markers that hold a name or a value, and gave no call. They are taken for a call that cannot be read.

    <tool_call>get_weather(Oslo)</tool_call>        <parameter=city>Oslo</parameter></function>

It finds the tool's name and the markup's end, so that the model can be asked again. It knows no shape.
"""

import re
from dataclasses import replace
from itertools import pairwise

from proxy.core.dialects.vocabulary import INVENTED_CLOSERS
from proxy.core.markup.block import Block
from proxy.core.markup.context import Context
from proxy.core.markup.envelope import LABEL_KEYS, NAME_KEYS
from proxy.core.scan.cursor import Reading
from proxy.core.values.tree import Candidate

_PROBLEM = "its markup is garbled: a tag, a bracket or a quote is missing or misspelt"

_ANYTHING = re.compile(r".*", re.DOTALL)
_WORD = re.compile(r"\w[\w.-]*")
_ARGUMENTS = re.compile(r"""[>\]]\s*+[\w.]++\(|\{\s*["']|\w:<\W|</[^<>\s]+>\s*<""")
_ENDS_AS_MARKUP = tuple(">}])\"'")
_HEAD = 200
_MAX_CLOSERS = 8


def tool_named_in(context: Context, markup: str) -> str | None:
    """Returns the declared tool that failed markup names, if it names exactly one outside its values."""
    tools = context.tools
    labels = context.vocabulary.marker_words | {*NAME_KEYS, *LABEL_KEYS}
    words = _WORD.findall(markup[:_HEAD] + " " + markup[_HEAD:][-_HEAD:])
    first = next((word for word in words if word not in labels or word in tools.by_name), "")
    after_a_label = {word for before, word in pairwise(words) if before in labels}
    named = {first} if tools.find(first) else set(filter(tools.find, after_a_label))
    return named.pop() if len(named) == 1 else None


def read_garbled(context: Context, before: str = "") -> Reading[Candidate | None]:
    """Reads failed markup that starts here. If it is talk, the cursor stays where the search ended.

    `before` is the word that stands directly before it.
    """
    cursor = context.cursor
    start = cursor.at
    head = before + (yield from cursor.lookahead(cursor.run(_ANYTHING, _HEAD), optional=True))
    has_a_value = _ARGUMENTS.search(head) or context.vocabulary.parameter_openers.occurs(head)
    if not has_a_value and not any(map(context.tools.find, _WORD.findall(head))):
        return None
    yield from cursor.take(context.vocabulary.in_prose)
    closed = yield from _skip_to_end(context)
    markup = cursor.text(start)
    if not closed and not markup.rstrip().endswith(_ENDS_AS_MARKUP):
        return None
    cut = not closed and cursor.cut and not (yield from cursor.peek())
    return Candidate("", start, cursor.at, tool_named_in(context, before + markup), problem=_PROBLEM, cut=cut)


def _skip_to_end(context: Context) -> Reading[bool]:
    """Moves past the closers and returns True, or else moves up to the next sound call or the message's end."""
    cursor = context.cursor
    vocabulary = context.vocabulary
    closers = {*vocabulary.closers, *INVENTED_CLOSERS}
    while hit := (yield from cursor.until(vocabulary.in_garbled_call)):
        start = cursor.at - len(hit.text)
        if cursor.text(start - 1, start) == " " == (yield from cursor.peek()):
            continue  # it stands in a sentence, in a value
        if hit.template in closers:
            for _ in range(_MAX_CLOSERS):
                if not (yield from cursor.lookahead(_skip_closer(context, closers))):
                    break
                yield from _skip_closer(context, closers)
            return True
        cursor.unread(hit)
        if hit.template not in vocabulary.firm_openers or (yield from _call_starts(context)):
            break
        yield from cursor.take(vocabulary.in_garbled_call)
    return False


def _skip_closer(context: Context, closers: set[str]) -> Reading[bool]:
    yield from context.cursor.spaces()
    hit = yield from context.cursor.take(context.vocabulary.in_garbled_call)
    return hit is not None and hit.template in closers


def _call_starts(context: Context) -> Reading[bool]:
    """Returns whether a sound call starts here. It reads no further than the start of that call's arguments."""

    def stop(candidate: Candidate) -> None:
        raise _BegunError

    mark = context.cursor.at
    try:
        return (yield from Block(replace(context, begin=stop)).next()) is not None
    except _BegunError:
        return True
    finally:
        context.cursor.retreat(mark)


class _BegunError(Exception):
    """The signal that a call's arguments have begun, which ends the lookahead of `_call_starts`."""
