"""Calls without a marker to names that no tool has. Such text is a failed call only if it is the whole reply.

[get_wether(city="Oslo")]    {"name": "order_pizza", "parameters": {"size": "large"}}

The first is a misspelling. The second is a call only from a model that writes all its calls without a marker.
"""

import re

from proxy.core.tools.spelling import tools_spelt_like
from proxy.core.tools.toolset import Toolset
from proxy.core.values.tree import Candidate, Object

_NAME = re.compile(r"[\w.\\-]{1,200}")
_MAX_NAMES = 16
"""Each name is compared with every tool."""


class UndeclaredNames:
    """The undeclared names in one block. With `any_name`, a name need not be spelt like a tool's."""

    def __init__(self, tools: Toolset, *, any_name: bool) -> None:
        self._tools = tools
        self._any_name = any_name
        self._admitted: set[str] = set()

    @property
    def any_admitted(self) -> bool:
        return bool(self._admitted)

    def admit(self, name: str) -> bool:
        """Returns whether the arguments after this name are worth reading."""
        is_new = name not in self._admitted
        if is_new and len(self._admitted) < _MAX_NAMES and _NAME.fullmatch(name) and self._may_be_meant(name, set()):
            self._admitted.add(name)
        return name in self._admitted

    def are_meant(self, candidates: list[Candidate]) -> bool:
        """Returns whether some of the candidates have these names, and the arguments of each show a call."""
        undeclared = [candidate for candidate in candidates if candidate.name in self._admitted]
        return 0 < len(undeclared) <= _MAX_NAMES and all(map(self._is_meant, undeclared))

    def _is_meant(self, candidate: Candidate) -> bool:
        arguments = candidate.arguments
        if candidate.problem or candidate.cut or not isinstance(arguments, Object):
            return False
        return self._may_be_meant(candidate.name or "", {key for key, _ in arguments.pairs})

    def _may_be_meant(self, name: str, keys: set[str]) -> bool:
        return self._any_name or bool(tools_spelt_like(name, keys, self._tools))
