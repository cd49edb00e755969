"""Where a call ends whose body cannot be read. The text inside it is never searched for another call.

    <tool_call>{"name": "get_weather", "arguments": {"city": Oslo}}</tool_call>

It knows brackets, strings and closers, and nothing of why the body failed.
"""

import re
from dataclasses import dataclass, field

from proxy.core.events import Repair
from proxy.core.markup.context import Context
from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.scan.markers import Markers, markers
from proxy.core.values.tree import Candidate, UnreadableError

_STRING_ENDS = markers('"', "\\")
_PAIRS = {"{": "}", "[": "]", "(": ")"}
_SEPARATORS = re.compile(r"[\s,;]*")
_WORD = re.compile(r"[\w.-]*")


@dataclass
class _Brackets:
    """The brackets of an unreadable body. Once they are `tangled`, their balance no longer shows where it ends."""

    open: list[str] = field(default_factory=list)
    tangled: bool = False
    end: int | None = None
    """Where they first balanced or, if they are tangled, where the last one closed after that."""

    def close(self, bracket: str, at: int) -> bool:
        """Takes a closing bracket, and returns whether it surely ends the body."""
        self.tangled |= not self.open or _PAIRS[self.open.pop()] != bracket
        if self.end is None and self.open:
            return False
        if self.end is None or self.tangled:
            self.end = at
        return not self.open and not self.tangled


def read_or_skip(
    context: Context, candidate: Candidate, body: Reading[None], closers: frozenset[str], *, tags: bool = False
) -> Reading[Candidate]:
    """Reads a call's body.

    If that fails, it notes why and moves to the end of the call, whose `closers` stay unread.
    """
    cursor = context.cursor
    start = context.cursor.at
    try:
        yield from body
        if Repair.MISSING_CLOSER in candidate.repairs and not tags:
            candidate.stopped_by_opener = bool((yield from cursor.sees(context.vocabulary.call_openers)))
        return candidate
    except UnreadableError as error:
        candidate.problem = str(error)
    if not cursor.cut_short:
        if not cursor.retreat(start):
            return candidate
        if not tags:
            begun = candidate.arguments is not None
            yield from _skip_brackets(cursor, closers, context.vocabulary.call_openers, begun=begun)
        elif hit := (yield from cursor.until(markers(*sorted(closers)))):
            cursor.unread(hit)
        if (yield from cursor.peek()):
            candidate.stopped_by_opener = yield from cursor.lookahead(_opener_follows(context), optional=True)
            return candidate
    if cursor.cut:
        yield from cursor.drain()
        candidate.cut = True
    else:
        _leave_end_token(context)
    return candidate


def _opener_follows(context: Context) -> Reading[bool]:
    yield from context.cursor.spaces()
    return bool((yield from context.cursor.sees(context.vocabulary.call_openers)))


def _leave_end_token(context: Context) -> None:
    """Goes back before the end-of-turn token, so that a failed call does not take it into the content."""
    cursor = context.cursor
    tail = cursor.text(cursor.at - 100)
    if token := context.vocabulary.endings.at_end(tail.rstrip()):
        cursor.rewind(cursor.at - len(tail) + tail.rindex(token.text))


def _skip_brackets(cursor: Cursor, closers: frozenset[str], openers: Markers, *, begun: bool) -> Reading[None]:
    """Moves from the first bracket of an unreadable body to where that body ends.

    That is its own closer, outside strings. If none comes before the next call or the end, it is where its brackets
    balance. An opener inside the brackets ends it only if there is no closer to wait for, or it has not `begun`.
    """
    signs = markers(*sorted(closers), *'"{}[]()')
    brackets = _Brackets()
    while True:
        start = cursor.at
        watchful = brackets.end is not None or not begun or not closers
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
            brackets.tangled |= not (yield from _skip_string(cursor))
        elif hit.text in _PAIRS:
            cursor.unread(hit)
            if watchful and (yield from cursor.sees(openers)):  # one that starts with a bracket
                break
            brackets.open.append((yield from cursor.accept(hit.text)))
        elif brackets.close(hit.text, cursor.at) and (
            not closers or (yield from cursor.lookahead(_call_follows(cursor)))
        ):
            return None
    if brackets.end:
        cursor.retreat(brackets.end)
    return None


def _call_follows(cursor: Cursor) -> Reading[bool]:
    """Returns whether the next call of a list starts here: `, {` or `, get_weather(`."""
    yield from cursor.run(_SEPARATORS, 64)
    word = yield from cursor.run(_WORD, 128)
    return bool((yield from cursor.accept("(" if word else "{")))


def _skip_string(cursor: Cursor) -> Reading[bool]:
    """Skips to the closing quote, if the string is sound. Returns False if it is not."""
    mark = cursor.at
    while (hit := (yield from cursor.until(_STRING_ENDS))) and hit.text == "\\":
        yield from cursor.accept('"\\')
    yield from cursor.spaces()
    if not hit or (yield from cursor.peek()) not in (",", ":", "}", "]", ")"):
        cursor.retreat(mark)
        return False
    return True
