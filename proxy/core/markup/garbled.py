"""Call markup in which no call can be found at all. It is never read as one, only taken for a failed one.

    <tool_call>⏎<function=get_weather⏎<parameter=city>…    <tool_call>get_weather(Oslo)</tool_call>

It finds the tool's name and the markup's end, so that the model can be asked again. It knows no shape.
"""

import re
from dataclasses import replace

from proxy.core.dialects.vocabulary import INVENTED_CLOSERS
from proxy.core.markup.block import Block
from proxy.core.markup.context import Context
from proxy.core.markup.envelope import LABEL_KEYS, NAME_KEYS
from proxy.core.scan.cursor import Reading
from proxy.core.scan.markers import ABOUT_CALLS
from proxy.core.values.tag_doubts import name_in
from proxy.core.values.tree import Candidate

_PROBLEM = "its markup is garbled: a tag, a bracket or a quote is missing or misspelt"

_ANYTHING = re.compile(r".*", re.DOTALL)
_WORD = re.compile(r"\w[\w.-]*")
_LABEL = re.compile(ABOUT_CALLS)
_NAME_PAIR = re.compile(r"""\bname["']?\s{0,16}+[:=]?\s{0,16}+["']?(\w[\w.-]*)""")
_STARTS_WITH_JSON = re.compile(r"[^{]{0,40}\{")
_ENDS_AS_MARKUP = tuple(">}])\"'")
_HEAD = 200
_FIRST_WORDS = 4
_MAX_CLOSERS = 8


def tool_named_in(context: Context, markup: str) -> str | None:
    """Returns the declared tool whose name stands in failed markup where a name belongs."""
    tools = context.tools
    first = next((word for word in _words(context, markup) if tools.find(word) or not _LABEL.search(word)), "")
    if tools.find(first):
        return first
    paired = {str(name) for name in _NAME_PAIR.findall(markup) if tools.find(name)}
    return paired.pop() if len(paired) == 1 else None


def _words(context: Context, markup: str) -> list[str]:
    """Returns the first words of some markup, without those that markers and envelopes are made of."""
    labels = context.vocabulary.marker_words | {*NAME_KEYS, *LABEL_KEYS}
    return [word for word in _WORD.findall(markup[:_HEAD]) if word not in labels or word in context.tools.by_name]


def _speaks_of_a_tool(context: Context, markup: str, *, known_marker: bool) -> bool:
    """Returns whether markup seems to be about a declared tool.

    After a marker that we know, a name anywhere will do. So will parameters whose call has lost its name.
    """
    tools = context.tools
    # `get_weathercity</arg_key>`: the name has run into its neighbour.
    if tool_named_in(context, markup) or any(map(tools.is_glued, _words(context, markup)[:_FIRST_WORDS])):
        return True
    if not known_marker:
        return False
    return any(map(tools.find, _WORD.findall(markup))) or context.vocabulary.parameter_openers.occurs(markup[:_HEAD])


def read_garbled(context: Context, *, known_marker: bool, before: str = "") -> Reading[Candidate | None]:
    """Reads failed markup that starts here. If it is talk, the cursor stays where the search ended.

    `before` is a tool's name that stands directly before it.
    """
    cursor = context.cursor
    start = cursor.at
    head = before + (yield from cursor.lookahead(cursor.run(_ANYTHING, _HEAD), optional=True))
    name_may_be_last = known_marker and _STARTS_WITH_JSON.match(head)
    if not name_may_be_last and not _speaks_of_a_tool(context, head, known_marker=known_marker):
        return None
    yield from cursor.take(context.vocabulary.in_prose)
    closed = yield from _skip_to_end(context)
    markup = cursor.text(start)
    cut = not closed and cursor.cut and not (yield from cursor.peek())
    # Without a marker that we know, only a closer shows that this was meant as a call.
    ends_as_markup = closed or (known_marker and markup.rstrip().endswith(_ENDS_AS_MARKUP))
    if not ends_as_markup or not _speaks_of_a_tool(context, before + markup, known_marker=known_marker):
        return None
    return Candidate("", start, cursor.at, tool_named_in(context, before + markup), problem=_PROBLEM, cut=cut)


def skip_headless_call(context: Context) -> Reading[bool]:
    """Moves past parameter tags and a call's closers. False unless the first tag names a declared parameter."""
    tag = yield from context.cursor.take(context.vocabulary.parameter_openers)
    is_declared = tag is not None and any(name_in(tag.name) in tool.schema.keys for tool in context.tools.callable)
    return is_declared and (yield from _skip_to_end(context))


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
