"""Where a call ends whose body cannot be read. The text inside it is never searched for another call.

    <tool_call>{"name": "get_weather", "arguments": {"city": Oslo}}</tool_call>

It knows brackets, strings and closers, and nothing of why the body failed.
"""

import re

from proxy.core.markup.context import Context, NoCallError
from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.scan.markers import Markers, markers
from proxy.core.values.tree import Candidate, UnreadableError

_STRING_ENDS = markers('"', "\\")
_SEPARATORS = re.compile(r"[\s,;]*")
_WORD = re.compile(r"[\w.-]*")


def read_or_skip(
    context: Context, candidate: Candidate, body: Reading[None], closers: frozenset[str], *, tags: bool = False
) -> Reading[Candidate]:
    """Read a body. If that fails, note why and move to the end of the failed call, whose `closers` are left unread."""
    cursor = context.cursor
    start = context.cursor.at
    try:
        yield from body
        return candidate
    except UnreadableError as error:
        candidate.problem = str(error)
    if not cursor.cut_short:
        if candidate.bare and (yield from cursor.peek()):
            raise NoCallError
        if not cursor.retreat(start):
            return candidate
        if not tags:
            begun = candidate.arguments is not None
            yield from _skip_brackets(cursor, closers, context.vocabulary.call_openers, begun=begun)
        elif hit := (yield from cursor.until(markers(*sorted(closers)))):
            cursor.unread(hit)
        if (yield from cursor.peek()):
            return candidate
    if cursor.cut:
        yield from cursor.drain()
        candidate.cut = True
    else:
        _leave_end_token(context)
    return candidate


def _leave_end_token(context: Context) -> None:
    """A failed call that runs to the end of the reply does not take the end-of-turn token into the content."""
    cursor = context.cursor
    tail = cursor.text(cursor.at - 100)
    if token := context.vocabulary.endings.at_end(tail.rstrip()):
        cursor.rewind(cursor.at - len(tail) + tail.rindex(token.text))


def _skip_brackets(cursor: Cursor, closers: frozenset[str], openers: Markers, *, begun: bool) -> Reading[None]:
    """From the first bracket of an unreadable body, move to where it ends.

    That is its own closer, outside strings. If none comes before the next call or the end, it is where its brackets
    balance. An opener inside the brackets ends it only if there is no closer to wait for, or it has not `begun`.
    """
    signs = markers(*sorted(closers), *'"{}[]()')
    depth = 0
    balanced_at = None
    while True:
        start = cursor.at
        watchful = balanced_at is not None or not begun or not closers
        hit = yield from cursor.until(signs)
        stretch = cursor.text(start)
        if watchful and (at := openers.find(stretch, 0, final=True)) < len(stretch):
            cursor.rewind(start + at)
            break
        if hit is None:
            break
        if hit.template in closers:
            return cursor.unread(hit)
        if hit.text == '"':
            yield from _skip_string(cursor)
        elif hit.text in "{[(":
            cursor.rewind(cursor.at - 1)
            if watchful and (yield from cursor.sees(openers)):  # one that starts with a bracket
                break
            yield from cursor.accept(hit.text)
            depth += 1
        elif (depth := depth - 1) == 0:
            balanced_at = balanced_at or cursor.at
            if not closers or (yield from cursor.lookahead(_call_follows(cursor))):
                return None
    if balanced_at:
        cursor.retreat(balanced_at)
    return None


def _call_follows(cursor: Cursor) -> Reading[bool]:
    """Whether the next call of a list starts here: `, {` or `, get_weather(`."""
    yield from cursor.run(_SEPARATORS, 64)
    word = yield from cursor.run(_WORD, 128)
    return bool((yield from cursor.accept("(" if word else "{")))


def _skip_string(cursor: Cursor) -> Reading[None]:
    """Skip to the closing quote, if the string is sound."""
    mark = cursor.at
    while (hit := (yield from cursor.until(_STRING_ENDS))) and hit.text == "\\":
        yield from cursor.accept('"\\')
    yield from cursor.spaces()
    if not hit or (yield from cursor.peek()) not in (",", ":", "}", "]", ")"):
        cursor.retreat(mark)
