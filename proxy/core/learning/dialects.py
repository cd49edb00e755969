"""Proposes dialects that might read a rendered call, likeliest first. `template_facts.py` tries them.

    <zed:use tool="qzname"><zed:input id="qzkeya">Qzvaluea</zed:input>…</zed:use>

A call is taken apart at its sentinels: how its arguments are written, and how its name is, are told separately.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest

from proxy.core.dialects.table import FENCE, Dialect, Pair, Shape
from proxy.core.learning.renderings import CALL_IDS, KEYS, NAME, VALUES
from proxy.core.learning.turns import MARKER, shared_start

LEARNT = "learnt"
_HEADER = re.compile(r"\s*to=.*?<\|message\|>")
_TAG_PREFIX = re.compile(r"[^\w\s<]\S+?(?=<\w)")
_JSON_START = re.compile(r'(?:\[\s*)?\{\s*"')
_JSON_ARGUMENTS = re.compile(rf'\{{\s*"{KEYS[0]}"')
_FENCE = re.compile(FENCE + r"\w*")
_NAME_PREFIX = re.compile(r"(?:functions\.|call:|\[)\s*\Z")
_OPEN_TAG = re.compile(r"(?:<[^<>]*|[^\s>]+(?: [\w-]+[=:]?)? ?[\"']?)\Z")
_ATTRIBUTES = re.compile(r"[^<>\n]*(?=[<>])|[\"']?")
_UP_TO_A_BOUNDARY = re.compile(r".*[>\]\s]", re.DOTALL)


@dataclass(frozen=True)
class _Arguments:
    """A dialect as far as the arguments tell, and what stands before them (after the name) and after them."""

    dialect: Dialect
    before: str
    after: str


def template(text: str) -> str:
    """Returns rendered markup as a marker, in which any whitespace may vary, and so may a call's id."""
    return re.sub("|".join(CALL_IDS), "{word}", " ".join(text.split()))


def json_arguments(call: str) -> tuple[int, int] | None:
    """Returns where the arguments start and end, if they are a JSON object."""
    found = _JSON_ARGUMENTS.search(call)
    return _json_span(call, found.start()) if found else None


def envelope(call: str) -> tuple[int, int] | None:
    """Returns where the JSON starts and ends that holds the name as well."""
    found = _JSON_START.search(call)
    span = _json_span(call, found.start()) if found else None
    return span if span and span[0] < call.find(NAME) < span[1] else None


def _json_span(text: str, start: int) -> tuple[int, int] | None:
    try:
        return start, json.JSONDecoder().raw_decode(text, start)[1]
    except ValueError:
        return None


def dialects_for(call: str, two_calls: str, message_ends: tuple[str, ...]) -> Iterator[Dialect]:
    if header := _HEADER.match(call):
        body = call[header.end() :]
        dialects = _dialects(body, "") if NAME in body else [Dialect(LEARNT, Shape.NAMED_JSON)]
        yield from (replace(dialect, message_ends=message_ends) for dialect in dialects)
    prefix = _TAG_PREFIX.match(call)
    if prefix and call.count(prefix[0]) > len(KEYS):
        yield from (_prefixed(dialect, prefix[0]) for dialect in _dialects(call.replace(prefix[0], ""), ""))
    for dialect in _dialects(call, two_calls):
        yield dialect
        # <call 0>…<call 1>
        counted = tuple((re.sub(r"\d+", "{word}", opener), closer) for opener, closer in dialect.wrappers)
        if counted != dialect.wrappers:
            yield replace(dialect, wrappers=counted)


def _prefixed(dialect: Dialect, prefix: str) -> Dialect:
    """Returns the dialect with a prefix on its tags. MiniMax-M3 writes one more token before every tag."""

    def both(pair: Pair) -> Pair:
        return prefix + pair[0], pair[1] and prefix + pair[1]

    call = both(dialect.call) if dialect.call else None
    parameter = both(dialect.parameter) if dialect.parameter else None
    return replace(dialect, wrappers=tuple(map(both, dialect.wrappers)), call=call, parameter=parameter)


def _dialects(call: str, two_calls: str) -> Iterator[Dialect]:
    if span := envelope(call):
        yield from _around(Dialect(LEARNT, Shape.OBJECT), call[: span[0]], call[span[1] :])
        return
    before_name, _, rest = call.partition(NAME)
    for arguments in _arguments(rest):
        yield from _with_name_in_a_tag(arguments, before_name)
        yield from _with_bare_name(arguments, _NAME_PREFIX.sub("", before_name))
        if not before_name.strip():  # Functionary's prompt writes the first `>>>`
            between = MARKER.findall(two_calls.removeprefix(call).partition(NAME)[0])
            yield replace(arguments.dialect, wrappers=tuple((opener, "") for opener in between), loose=True, bare=True)


def _around(dialect: Dialect, before: str, after: str) -> Iterator[Dialect]:
    """Yields the dialect with the text around a call as its wrappers: one for each marker, or else one for all."""
    if not before.strip():
        yield replace(dialect, bare=True)
        return
    loose = before.strip()[0].isalpha()  # `Action:` may be prose
    if not loose:
        yield replace(dialect, wrappers=_paired(MARKER.findall(before), MARKER.findall(after)))
    yield replace(dialect, wrappers=((template(before), template(after)),), loose=loose)
    yield replace(dialect, wrappers=((template(before), template(after)),))


def _paired(openers: list[str], closers: list[str]) -> tuple[Pair, ...]:
    """Returns openers paired with closers, from the inside out. Outer wrappers may have no closer."""
    pairs = zip_longest(reversed(openers), closers[: len(openers)], fillvalue="")
    return tuple((template(opener), template(closer)) for opener, closer in reversed(list(pairs)))


def _with_name_in_a_tag(arguments: _Arguments, before_name: str) -> Iterator[Dialect]:
    """Yields the dialects for calls whose name stands in a tag, such as `<function=qzname>`."""
    dialect = arguments.dialect
    tag = _OPEN_TAG.search(before_name)
    closers = MARKER.findall(arguments.after)
    if tag and closers and arguments.before.strip():
        head = _named(tag[0], arguments.before)
        shape = Shape.TAGS if dialect.parameter else dialect.shape
        wrappers = _paired(MARKER.findall(before_name[: tag.start()]), closers[1:])
        yield replace(dialect, shape=shape, call=(head, template(closers[0])), wrappers=wrappers)
        yield replace(dialect, shape=shape, call=(head, template(arguments.after)))  # `[[/call]]` is one marker


def _named(before: str, after: str) -> str:
    """Returns the marker of a tag that holds a name.

    `{name}` takes in the quotes around a name, and the attributes after it.
    """
    attributes = _ATTRIBUTES.match(after)
    return template(before.rstrip("\"'") + "{name}" + after[attributes.end() if attributes else 0 :])


def _with_bare_name(arguments: _Arguments, before_name: str) -> Iterator[Dialect]:
    """Yields the dialects for calls such as `<call>function<sep>qzname<args>`.

    The first markers are wrappers, and the others separators.
    """
    before, between, after = (_markers(text) for text in (before_name, arguments.before, arguments.after))
    for count in range(len(before), 0, -1):
        inner = max(0, len(after) - count)
        separators = tuple(dict.fromkeys(map(template, [*before[count:], *between, *after[:inner]])))
        yield replace(arguments.dialect, wrappers=_paired(before[:count], after[inner:]), separators=separators)
    if not arguments.before.strip():
        yield from _around(arguments.dialect, before_name, arguments.after)


def _markers(text: str) -> list[str]:
    """Returns the markers in a text, without fences, labels and counters.

    An id after the name stays with the marker before it.
    """
    found: list[str] = []
    for marker in MARKER.findall(_FENCE.sub(" ", text)):
        if marker in CALL_IDS and found and not text.rstrip().endswith(">"):
            found[-1] += marker
        elif not re.fullmatch(r"\w+|:\d+", marker):
            found.append(marker)
    return found


def _arguments(rest: str) -> Iterator[_Arguments]:
    """Yields each way in which the arguments may be written. `rest` is the call after its name."""
    if span := json_arguments(rest):
        yield _Arguments(Dialect(LEARNT, Shape.NAMED_JSON), rest[: span[0]], rest[span[1] :])
        return
    pattern = f"(.*?){KEYS[0]}(.*?){VALUES[0]}(.*?){KEYS[1]}.*?{VALUES[1]}(.*)"
    parts = re.fullmatch(pattern, rest, re.DOTALL)
    if parts is None:
        return
    before, after_key, between, after = parts.groups()
    if before.rstrip().endswith(("(", "{")):
        quote = after_key.lstrip(" :=")
        dialect = Dialect(LEARNT, Shape.EXPRESSION, quote=quote if len(quote) > 1 else "")
        yield _Arguments(dialect, before.rstrip()[:-1], after.removeprefix(quote).lstrip(" \n)}]"))
    else:
        yield from _tags(before, after_key, between, after)


def _tags(before: str, after_key: str, between: str, after: str) -> Iterator[_Arguments]:
    nested = KEYS[0] in between  # <qzkeya>Qzvaluea</qzkeya>
    after = after.replace(KEYS[1], KEYS[0])
    shared = shared_start(between, after)
    whole_markers = _UP_TO_A_BOUNDARY.match(shared)
    for closer in dict.fromkeys([whole_markers[0] if whole_markers else shared, shared]):
        key_opener = between[len(closer) :].lstrip()
        opener = _named(key_opener, after_key)
        # <arg_key>{name}</arg_key><arg_value>: the last marker opens the value.
        split = re.fullmatch(r"(.*\{name\}.*?>) ?(<[^<>]+>)", opener)
        dialect = Dialect(
            LEARNT,
            Shape.KEY_VALUE,
            parameter=(split[1] if split else opener, template(closer.replace(KEYS[0], "{name}"))),
            value_opener=split[2] if split else "",
            framed=after_key.endswith("\n") and between.startswith("\n"),
            nested=nested,
        )
        yield _Arguments(dialect, before.removesuffix(key_opener), after[len(closer) :])
