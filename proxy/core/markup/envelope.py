"""A JSON envelope as the body of a call, inside a wrapper or outside any.

    {"name": "get_weather", "arguments": {"city": "Oslo"}}        {"action": "get_weather", "input": {"city": "Oslo"}}
    {"function": {"name": "get_weather", "arguments": {}}}        {"tool": "get_weather", "city": "Oslo"}

Only the keys listed here can name a tool. Under any other key, a tool's name is data.
"""

from proxy.core.events import Repair
from proxy.core.judge import ARGUMENT_KEYS
from proxy.core.markup.context import Context, NoCallError
from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.scan.markers import markers
from proxy.core.values.literals import LiteralReader
from proxy.core.values.tree import Candidate, Object, String, UnreadableError, Value

_TOOL_KEYS = ("tool", "tool_name", "tool_call", "function")
"""These say that a tool is meant, so its arguments may stand directly beside them. Records have the other two too."""
NAME_KEYS = ("name", "action", *_TOOL_KEYS)
LABEL_KEYS = ("id", "type", "tool_call_id", "call_id", "index")

_NEXT_KEY = markers(', "{word}" :', ", '{word}' :")


class EnvelopeReader:
    """Reads one envelope into a candidate.

    If it is `ambiguous`, no marker vouches for it, and it may be data. Broken JSON is then no call either, unless its
    arguments have begun or a first look has `shown` a call.
    """

    def __init__(self, context: Context, candidate: Candidate, *, ambiguous: bool, shown: bool = False) -> None:
        self._context = context
        self._candidate = candidate
        self._ambiguous = ambiguous
        self._shown = shown
        self._envelope = Object()
        self._has_arguments = False

    def read(self) -> Reading[None]:
        cursor = self._context.cursor
        candidate = self._candidate
        yield from self._read_object()
        if candidate.name is None and not self._ambiguous:
            self._take_the_key_for_the_name()
        may_be_data = self._ambiguous and (candidate.arguments is None or self._is_definition())
        if candidate.name is None or may_be_data:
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
            self._take_apart(self._envelope)
            if self._is_whole_before_the_cut():
                return
            never_began = not self._envelope.pairs and not cursor.starved
            if not self._shown and (never_began or (self._ambiguous and candidate.arguments is None)):
                raise NoCallError from None
            raise
        self._take_apart(self._envelope)

    def _on_pair(self, key: str, value: Value) -> None:
        candidate = self._candidate
        if key in ARGUMENT_KEYS and not self._has_arguments:
            self._has_arguments = True
            self._take_apart(self._envelope)
            if candidate.name is not None and not self._ambiguous and not candidate.stray_keys:
                self._context.begin(candidate)
        elif self._ambiguous and self._shows_data(key, value):
            raise NoCallError

    def _shows_data(self, key: str, value: Value) -> bool:
        """Returns whether a pair that has just begun has no place in a call, so that the text need wait no longer."""
        if key in (*NAME_KEYS, *LABEL_KEYS):
            return False
        if self._candidate.name is None:
            self._take_apart(self._envelope)
        tool = self._context.tools.find(self._candidate.name or "")
        return tool is None or not (key in tool.schema.keys or isinstance(value, Object))

    def _take_apart(self, envelope: Object) -> None:
        """Finds the name and the arguments in an envelope, as far as it has been read."""
        candidate = self._candidate
        rest = [(key, value) for key, value in envelope.pairs if key not in LABEL_KEYS]
        if len(rest) == 1 and rest[0][0] in _TOOL_KEYS and _has_a_name(inner := rest[0][1]):
            assert isinstance(inner, Object)
            return self._take_apart(inner)
        name_key = self._name_key(rest)
        rest = [(key, value) for key, value in rest if key != name_key]
        arguments = [value for key, value in rest if key in ARGUMENT_KEYS]
        candidate.stray_keys = [key for key, _ in rest if key not in ARGUMENT_KEYS]
        candidate.arguments = arguments[0] if arguments else None
        if len(arguments) > 1:
            raise UnreadableError("the call has two sets of arguments")
        if not arguments and (unlisted := self._unlisted_arguments(envelope, name_key)):
            candidate.arguments = unlisted
            candidate.stray_keys = []
        return None

    def _name_key(self, pairs: list[tuple[str, Value]]) -> str | None:
        """Notes the call's name, and returns the key that it stands under."""
        tools = self._context.tools
        names = [(key, name.text) for key, name in pairs if key in NAME_KEYS and isinstance(name, String) and name.done]
        declared = [(key, name) for key, name in names if tools.find(name)]
        key, self._candidate.name = next(iter(declared or names), (None, None))
        if len({name for _, name in declared}) > 1 or len(dict(names)) < len(names):
            raise UnreadableError("the call has two names")
        return key

    def _unlisted_arguments(self, envelope: Object, name_key: str | None) -> Object | None:
        """Returns the arguments if they stand beside the name, or under a key of the model's own choice."""
        tool = self._context.tools.find(self._candidate.name or "")
        strays = self._candidate.stray_keys
        if tool is None:
            return None
        own = tool.schema.keys
        if len(strays) == 1 and strays[0] not in own and isinstance(holder := dict(envelope.pairs)[strays[0]], Object):
            is_empty_call = holder.done and not holder.pairs and not own
            return holder if is_empty_call or any(key in own for key, _ in holder.pairs) else None
        pairs = [(key, value) for key, value in envelope.pairs if key != name_key and key in own]
        if name_key not in _TOOL_KEYS or name_key in own or not pairs or not own.issuperset(strays):
            return None
        return Object(pairs, done=envelope.done, places=[place for place in envelope.places if place.key in own])

    def _take_the_key_for_the_name(self) -> None:
        """Reads `{"get_weather": {"city": "Oslo"}}`, as Apertus writes a call."""
        pairs = self._envelope.pairs
        if len(pairs) == 1 and self._candidate.stray_keys and isinstance(pairs[0][1], Object):
            self._candidate.name, self._candidate.arguments = pairs[0]
            self._candidate.stray_keys = []

    def _is_definition(self) -> bool:
        """Returns whether this is a tool's definition. That has `name` and `parameters` too, and models repeat it."""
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


def _has_a_name(value: Value) -> bool:
    return isinstance(value, Object) and any(key in NAME_KEYS for key, _ in value.pairs)


def refuse_more_keys(cursor: Cursor) -> Reading[None]:
    """Raises if a key follows the closing brace, as in `{"a": 1}, "b": 2}`. Otherwise that key would be lost."""
    if (yield from cursor.lookahead(_key_follows(cursor))):
        raise UnreadableError("a brace closes the call before its last key")


def _key_follows(cursor: Cursor) -> Reading[bool]:
    while (yield from cursor.accept("}")):
        pass
    yield from cursor.spaces()
    return bool((yield from cursor.sees(_NEXT_KEY)))
