"""Reading a request's fields, with errors that name the field."""

from collections.abc import Iterator
from typing import Any, TypeVar

from proxy.core.events import Json
from proxy.errors import BadRequestError

T = TypeVar("T")

_NAMES = {str: "a string", int: "an integer", bool: "true or false", list: "an array", dict: "an object"}


class Fields:
    """One JSON object of a request, and the path that leads to it. A null field counts as absent."""

    __slots__ = ("data", "path")

    def __init__(self, data: object, path: str = "") -> None:
        if not isinstance(data, dict):
            raise BadRequestError(path or None, "must be an object" if path else "The body must be a JSON object.")
        self.data: Json = data
        self.path = path

    def name(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key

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
        return Fields(self.get(key, dict) or {}, self.name(key))

    def objects(self, key: str) -> Iterator["Fields"]:
        path = self.name(key)
        return (Fields(item, f"{path}[{at}]") for at, item in enumerate(self.get(key, list) or ()))

    def parts(self, key: str, text_type: str = "text") -> Iterator["Fields"]:
        """Yields the parts of content that is a string or an array of typed parts. A bare string is text."""
        value = self.data.get(key)
        if isinstance(value, str):
            return iter([Fields({"type": text_type, "text": value}, self.name(key))])
        if value is not None and not isinstance(value, list):
            raise self.wrong(key, "must be a string or an array")
        path = self.name(key)
        parts = ({"type": text_type, "text": part} if isinstance(part, str) else part for part in value or ())
        return (Fields(part, f"{path}[{at}]") for at, part in enumerate(parts))

    def without(self, *keys: str) -> dict[str, Any]:
        return {key: value for key, value in self.data.items() if key not in keys}
