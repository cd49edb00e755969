"""The tools that a request declares, and which of them a name means. It knows no dialect."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from proxy.core.events import Json
from proxy.core.tools.schema import Schema

ESCAPED_UNDERSCORE = "\\_"
_NAMESPACES = ("functions.", "tools.", "default_api.")


@dataclass(frozen=True)
class Tool:
    """One declared tool. `parameters` is its JSON Schema."""

    name: str
    parameters: Json
    strict: bool = False

    @cached_property
    def schema(self) -> Schema:
        return Schema(self.parameters)

    @property
    def only_text_parameter(self) -> str | None:
        """Returns the name of the tool's one parameter, if it has no other, and that one is a required string."""
        keys = list(self.schema.keys)
        is_required = len(keys) == 1 and self.parameters.get("required") == keys
        return keys[0] if is_required and self.schema.under(keys[0]).kinds == {"string"} else None


def with_plain_underscores(word: str) -> str:
    return word.replace(ESCAPED_UNDERSCORE, "_")


def undecorated(name: str) -> str:
    name = with_plain_underscores(name.strip().strip("\"'`").strip())
    return name.partition(".")[2] if name.lower().startswith(_NAMESPACES) else name


class Toolset:
    """The declared tools. `allowed` narrows what may be called, as a named `tool_choice` does."""

    def __init__(self, tools: Iterable[Tool] = (), allowed: Iterable[str] | None = None) -> None:
        self.by_name = {tool.name: tool for tool in tools}
        self.allowed = frozenset(self.by_name if allowed is None else allowed)

    def only(self, names: Iterable[str]) -> "Toolset":
        return Toolset(self.by_name.values(), names)

    @property
    def callable(self) -> list[Tool]:
        return [tool for name, tool in self.by_name.items() if name in self.allowed]

    def find(self, name: str) -> Tool | None:
        if not name:
            return None
        if exact := self.by_name.get(name) or self.by_name.get(plain := undecorated(name)):
            return exact
        namespace, _, rest = plain.partition(".")
        if namespace == rest and rest in self.by_name:  # Muse's template shows each tool as `f.f`
            return self.by_name[rest]
        matches = self._by_folded_name.get(plain.lower(), [])
        return matches[0] if len(matches) == 1 else None

    def may_begin(self, text: str) -> bool:
        """Returns whether `text` is the start of some spelling of a declared name."""
        text = with_plain_underscores(text.lower())
        at = bisect_left(self._spellings, text)
        return at < len(self._spellings) and self._spellings[at].startswith(text)

    @cached_property
    def _by_folded_name(self) -> dict[str, list[Tool]]:
        groups: dict[str, list[Tool]] = {}
        for name, tool in self.by_name.items():
            groups.setdefault(undecorated(name).lower(), []).append(tool)
        return groups

    @cached_property
    def _spellings(self) -> list[str]:
        return sorted(space + name.lower() for name in self.by_name for space in ("", *_NAMESPACES))
