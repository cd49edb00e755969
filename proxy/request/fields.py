"""Reading a request's fields, with errors that name the field."""

from collections.abc import Iterator
from itertools import count, repeat
from typing import Any, TypeVar

from proxy.core.events import Json
from proxy.errors import BadRequestError

T = TypeVar("T")

_NAMES = {str: "a string", int: "an integer", bool: "true or false", list: "an array", dict: "an object"}
_NO_OBJECT = "The body must be a JSON object."


class Fields:
    """One JSON object of a request, and the path that leads to it. A null field counts as absent."""

    __slots__ = ("_at", "_key", "_parent", "data")

    def __init__(self, data: object, parent: "Fields | None" = None, key: str = "", at: int | None = None) -> None:
        self._parent = parent
        self._key = key
        self._at = at
        if not isinstance(data, dict):
            raise BadRequestError(self.path or None, "must be an object" if key else _NO_OBJECT)
        self.data: Json = data

    @property
    def path(self) -> str:
        """It is put together only for an error, since a long history has thousands of objects."""
        name = self._parent.name(self._key) if self._parent else self._key
        return name if self._at is None else f"{name}[{self._at}]"

    def name(self, key: str) -> str:
        return f"{self.path}.{key}" if self._key else key

    def wrong(self, key: str, problem: str) -> BadRequestError:
        return BadRequestError(self.name(key), problem)

    def get(self, key: str, kind: type[T]) -> T | None:
        value = self.data.get(key)
        if value is None or type(value) is kind:
            return value
        raise self.wrong(key, f"must be {_NAMES[kind]}")

    def need(self, key: str, kind: type[T]) -> T:
        value = self.data.get(key)
        if type(value) is kind:
            return value
        raise self.wrong(key, f"{'is required, and ' if value is None else ''}must be {_NAMES[kind]}")

    def choice(self, key: str, *choices: str) -> str:
        value = self.data.get(key)
        if value not in choices:
            raise self.wrong(key, f"must be one of: {', '.join(choices)}")
        return str(value)

    def object(self, key: str) -> "Fields":
        """Returns the object under a key. An absent one reads as empty."""
        return Fields(self.get(key, dict) or {}, self, key)

    def objects(self, key: str) -> Iterator["Fields"]:
        return map(Fields, self.get(key, list) or (), repeat(self), repeat(key), count())

    def parts(self, key: str, text_type: str = "text") -> Iterator["Fields"]:
        """Yields the parts of content that is a string or an array of typed parts. A bare string is text."""
        value = self.data.get(key)
        if isinstance(value, str):
            yield Fields({"type": text_type, "text": value}, self, key)
        elif isinstance(value, list):
            for at, part in enumerate(value):
                yield Fields({"type": text_type, "text": part} if isinstance(part, str) else part, self, key, at)
        elif value is not None:
            raise self.wrong(key, "must be a string or an array")

    def without(self, *keys: str) -> dict[str, Any]:
        return {key: value for key, value in self.data.items() if key not in keys}
