"""Writing a value tree as JSON text, with the types that the tool's schema asks for. It knows no dialect.

Whole mode and live mode share this writer, so the fragments of one are the text of the other. It yields a piece only
once nothing that is still to be read can change it, None while it waits, and an empty piece where it may pause.
"""

import json
import re
from collections.abc import Generator, Iterator
from decimal import Decimal

from proxy.core.events import Repair
from proxy.core.scan.cursor import Reading
from proxy.core.tools.schema import Schema
from proxy.core.values.literals import read_whole
from proxy.core.values.tree import MAX_DEPTH, NULL, Array, Literal, Object, Repairs, String, UnreadableError, Value
from proxy.core.values.words import literal

Pieces = Iterator[str | None]

_ENCODER = json.JSONEncoder(ensure_ascii=False)
_SURROGATE = re.compile("[\ud800-\udfff]")
_MAY_SPELL = re.compile(r"\s*+(?:[-+.\d{\[(]|true|false|null|True|False|None|.{0,4}\Z)", re.DOTALL)
_INTEGER = re.compile(r"-?\d++(?:\.0++)?(?:[eE]\+?\d++)?")
_STILL_PYTHON = {Repair.PYTHON_LITERAL, Repair.TRAILING_COMMA, Repair.INVALID_ESCAPE, Repair.RAW_NEWLINE}
_TELLING = 32
_WITH_POINT_OR_EXPONENT = re.compile(r"-?\d{1,40}+(?=[.eE])(?:\.\d{1,40}+)?(?:[eE][-+]?\d{1,2})?")


class OddKey(str):
    """An empty piece before a key that the schema spells otherwise. Only the check of the whole call decides on it."""


def escaped(text: str) -> str:
    """Returns the inside of a JSON string. Only half a surrogate pair, which UTF-8 cannot carry, becomes an escape."""
    return _SURROGATE.sub(lambda half: f"\\u{ord(half[0]):04x}", _ENCODER.encode(text)[1:-1])


def write(value: Value, schema: Schema, repairs: Repairs, depth: int = 0) -> Pieces:
    match value:
        case String():
            return _string(value, schema, repairs, depth)
        case Literal():
            return _literal(value, schema, repairs)
        case _:
            return _container(value, schema, repairs, depth)


def _fits(value: Value, schema: Schema) -> bool:
    match value:
        case Literal(kind="number"):
            return schema.allows("integer" if _INTEGER.fullmatch(value.json) else "number", float(value.json))
        case Literal():
            return schema.allows(value.kind, json.loads(value.json))
        case String():
            return schema.allows("string", value.text)
        case _:
            return ("array" if isinstance(value, Array) else "object") in schema.kinds


def _literal(value: Literal, schema: Schema, repairs: Repairs) -> Pieces:
    if "integer" in schema.kinds and "number" not in schema.kinds and (digits := _as_integer(value)):
        repairs.add(Repair.TYPE)
        yield digits
    elif value.kind == "number" and schema.allows("string", value.json) and not _fits(value, schema):
        repairs.add(Repair.TYPE)
        yield f'"{value.json}"'
    else:
        yield value.json


def _as_integer(value: Literal) -> str | None:
    """Returns `60` for `60.0`. JSON Schema takes both for an integer, but typed clients refuse the second."""
    if not _WITH_POINT_OR_EXPONENT.fullmatch(value.json):
        return None
    numerator, denominator = Decimal(value.json).as_integer_ratio()
    return str(numerator) if denominator == 1 else None


def _container(value: Array | Object, schema: Schema, repairs: Repairs, depth: int) -> Pieces:
    if depth > MAX_DEPTH:
        raise UnreadableError(f"values are nested more than {MAX_DEPTH} deep")
    wants_the_text = depth > 0 and schema.takes_any_string and not _fits(value, schema)
    if wants_the_text and value.source:
        while not value.done:
            yield None
        repairs.add(Repair.TYPE)
        yield f'"{escaped(value.source.text)}"'
        return
    yield "[" if isinstance(value, Array) else "{"
    members = value.items if isinstance(value, Array) else value.pairs
    index = 0
    comma = ""
    while index < len(members) or not value.done:
        if index == len(members):
            yield None
            continue
        if isinstance(value, Array):
            yield comma
            yield from write(value.items[index], schema.at(index), repairs, depth + 1)
            comma = ", "
        else:
            key, member = value.pairs[index]
            before = repairs.count
            if key not in schema.keys and schema.key_like(key):
                yield OddKey()
            if schema.needs_no_null(key) and (yield from _is_null(member, schema.under(key))):
                repairs.add(Repair.OPTIONAL_NULL)
            else:
                yield f'{comma}"{escaped(key)}": '
                yield from write(member, schema.under(key), repairs, depth + 1)
                comma = ", "
            value.note(key, repairs, before)
        index += 1
    yield "]" if isinstance(value, Array) else "}"


def _is_null(value: Value, schema: Schema) -> Generator[None, None, bool]:
    """Returns whether a value is null. Text that is only the word counts too, where no text is allowed."""
    if not isinstance(value, String) or "string" in schema.kinds:
        return value == NULL
    while not value.done and _may_spell(value):
        yield None
    return value.done and value.text.strip() in ("null", "None")


def _string(value: String, schema: Schema, repairs: Repairs, depth: int) -> Pieces:
    if value.done and not value.tagged and schema.takes_any_string:
        yield f'"{escaped(value.text)}"'
        return
    if not _stays_a_string(value, schema):
        while not value.done and _may_spell(value):
            yield None
        spelled = (yield from _paced(_spelled(value, schema))) if _may_spell(value) else None
        if spelled is not None:
            if not value.tagged:
                repairs.add(Repair.TYPE)
            yield from write(spelled, schema, repairs, depth)
            return
    if schema.has_string_choices:
        yield from _choice(value, schema, repairs)
        return
    yield '"'
    written = 0
    while written < len(value.parts) or not value.done:
        parts = value.parts[written:]
        written += len(parts)
        yield escaped("".join(parts)) if parts else None
    yield '"'


def _choice(value: String, schema: Schema, repairs: Repairs) -> Pieces:
    """Writes a value of an enum as the schema spells it: `"home delivery"` becomes `"Home Delivery"`."""
    while not value.done:
        yield None
    choice = schema.choice_like(value.text) or value.text
    if choice != value.text:
        repairs.add(Repair.CHOICE)
    yield f'"{escaped(choice)}"'


def _stays_a_string(value: String, schema: Schema) -> bool:
    if not value.tagged:
        return schema.takes_any_string or not schema.kinds
    return schema.kinds == {"string"} or (not schema.kinds and value.hint == "string")


def _may_spell(value: String) -> bool:
    """Returns False once the first characters show that the text spells no other type."""
    return bool(_MAY_SPELL.match("".join(part[:_TELLING] for part in value.parts[:_TELLING])[:_TELLING]))


def _spelled(value: String, schema: Schema) -> Reading[Value | None]:
    """Returns the value of another type that the text spells exactly, if the schema takes that one."""
    text = value.text.strip() if value.tagged else value.text
    if not value.tagged and (text != text.strip() or _fits(value, schema)):
        return None
    repairs = Repairs()
    spelled: Value | None = literal(text)
    if isinstance(spelled, Literal) and spelled.json != text:
        repairs.add(Repair.PYTHON_LITERAL)
    if text[:1] in ("{", "[", "("):
        spelled = yield from read_whole(text, repairs)
    if spelled is None or not repairs <= (_STILL_PYTHON if schema.kinds or value.hint else set()):
        return None
    return spelled if not schema.kinds or _fits(spelled, schema) else None


def _paced(reading: Reading[Value | None]) -> Generator[str, None, Value | None]:
    try:
        while True:
            next(reading)
            yield ""
    except StopIteration as stop:
        result: Value | None = stop.value
        return result
