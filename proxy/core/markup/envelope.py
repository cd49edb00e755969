"""A JSON envelope as the body of a call. It does not know which wrapper it stands in.

{"name": "get_weather", "arguments": {"city": "Oslo"}}
"""

from proxy.core.events import Repair
from proxy.core.judge import ARGUMENT_KEYS
from proxy.core.markup.context import Context, NoCallError
from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.scan.markers import markers
from proxy.core.values.literals import LiteralReader
from proxy.core.values.tree import Candidate, Object, String, UnreadableError, Value

NAME_KEYS = ("name", "tool_name")
LABEL_KEYS = ("id", "type", "tool_call_id", "call_id", "index")

_NEXT_KEY = markers(', "{word}" :', ", '{word}' :")


class EnvelopeReader:
    """Reads `{"name": …, "arguments": …}`. If `ambiguous`, nothing but that form is a call."""

    def __init__(self, context: Context, candidate: Candidate, *, ambiguous: bool) -> None:
        self._context = context
        self._candidate = candidate
        self._ambiguous = ambiguous
        self._name: String | None = None
        self._envelope = Object()

    def read(self) -> Reading[None]:
        cursor = self._context.cursor
        candidate = self._candidate
        yield from self._read_object()
        if candidate.name is None and not self._ambiguous:
            self._read_other_forms()
        if candidate.name is None:
            raise NoCallError
        if self._ambiguous and (candidate.arguments is None or self._is_definition()):
            raise NoCallError
        if "description" in candidate.stray_keys and self._is_definition():
            raise UnreadableError("this is the tool's definition, not a call")
        if candidate.arguments is None and Repair.MISSING_CLOSER in candidate.repairs and cursor.starved:
            raise UnreadableError("no arguments follow the name")
        yield from refuse_more_keys(cursor)

    def _read_object(self) -> Reading[None]:
        cursor = self._context.cursor
        candidate = self._candidate
        try:
            reader = LiteralReader(cursor, candidate.repairs, self._context.vocabulary)
            yield from reader.object(self._envelope, self._on_pair)
        except UnreadableError:
            self._note_name()
            if self._is_whole_before_the_cut():
                return
            never_began = not self._envelope.pairs and not cursor.starved
            if never_began or (self._ambiguous and candidate.arguments is None):
                raise NoCallError from None
            raise
        self._note_name()

    def _is_definition(self) -> bool:
        """Returns whether this is a tool's definition, which has `name` and `parameters` too.

        Models do repeat those.
        """
        arguments = self._candidate.arguments
        tool = self._context.tools.find(self._candidate.name or "")
        keys = dict(arguments.pairs).keys() if isinstance(arguments, Object) else set()
        return {"type", "properties"} <= keys and not (tool and "properties" in tool.schema.keys)

    def _is_whole_before_the_cut(self) -> bool:
        """Returns whether the token limit took nothing but the envelope's own brace."""
        cursor = self._context.cursor
        candidate = self._candidate
        whole = isinstance(candidate.arguments, Object) and candidate.arguments.done
        last = whole and self._envelope.pairs[-1][1] is candidate.arguments
        sound = bool(last and candidate.name) and not candidate.repairs
        return sound and cursor.cut_short

    def _on_pair(self, key: str, value: Value) -> None:
        candidate = self._candidate
        self._note_name()
        if key in NAME_KEYS and isinstance(value, String):
            if self._name:
                raise UnreadableError("the call has two names")
            self._name = value
        elif key in ARGUMENT_KEYS:
            if candidate.arguments is not None:
                raise UnreadableError("the call has two sets of arguments")
            candidate.arguments = value
            if candidate.name is not None and not self._ambiguous and not candidate.stray_keys:
                self._context.begin(candidate)
        elif key not in LABEL_KEYS:
            if self._ambiguous and (candidate.name is None or self._has_bare_undeclared_name):
                raise NoCallError
            candidate.stray_keys.append(key)

    @property
    def _has_bare_undeclared_name(self) -> bool:
        return self._candidate.bare and not self._context.tools.find(self._candidate.name or "")

    def _note_name(self) -> None:
        candidate = self._candidate
        if candidate.name is None and self._name and self._name.done:
            candidate.name = self._name.text
            if candidate.bare and not self._context.admits(candidate.name):
                raise NoCallError

    def _read_other_forms(self) -> None:
        """Takes the name from the only key, as Apertus writes it, or from the API's own `function` object."""
        candidate = self._candidate
        if len(candidate.stray_keys) != 1 or candidate.arguments is not None:
            return
        key = candidate.stray_keys[0]
        value = dict(self._envelope.pairs)[key]
        if not isinstance(value, Object):
            return
        inner = dict(value.pairs)
        name = inner.get("name")
        if key == "function" and isinstance(name, String) and inner.keys() == {"name", "arguments"}:
            candidate.name = name.text
            candidate.arguments = inner["arguments"]
            candidate.stray_keys = []
        elif len(self._envelope.pairs) == 1:
            candidate.name = key
            candidate.arguments = value
            candidate.stray_keys = []


def refuse_more_keys(cursor: Cursor) -> Reading[None]:
    """Raises if a key follows the closing brace, as in `{"a": 1}, "b": 2}`. Otherwise that key would be lost."""
    if (yield from cursor.lookahead(_key_follows(cursor))):
        raise UnreadableError("a brace closes the call before its last key")


def _key_follows(cursor: Cursor) -> Reading[bool]:
    while (yield from cursor.accept("}")):
        pass
    yield from cursor.spaces()
    return bool((yield from cursor.sees(_NEXT_KEY)))
