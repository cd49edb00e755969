"""Which declared tools a misspelt name may mean. It only compares names and keys, and renames nothing.

do_getWeather(city=…)    get_wether(city=…)    weather_api.get_weather(city=…)
"""

import re
from collections.abc import Set
from difflib import SequenceMatcher

from proxy.core.tools.toolset import Tool, Toolset

_NAMESPACE = re.compile(r".*(?:\.|:|/|__)")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\da-zA-Z_]+")
_FILLERS = frozenset(
    {"api", "call", "do", "execute", "fn", "func", "function", "get", "my", "run", "the", "tool", "use"}
)
_TYPO_SIMILARITY = 0.8
_LONGEST_NAME = 200


def tools_spelt_like(name: str, keys: Set[str], tools: Toolset) -> list[Tool]:
    """Returns the allowed tools whose names differ from this one by a slip, and that have most of these keys."""
    # A model that misspells the name may misspell a key too.
    near = [tool for tool in tools.callable if not keys or 2 * len(keys & tool.schema.keys) > len(keys)]
    return [tool for tool in near if _is_spelt_alike(name[:_LONGEST_NAME], tool.name)]


def _is_spelt_alike(written: str, declared: str) -> bool:
    """Returns whether two names differ by a slip.

    `do_getWeather` is like `get_weather`, and `get_weather_history` is not.
    """
    for one, other in ((written, declared), (_NAMESPACE.sub("", written), _NAMESPACE.sub("", declared))):
        ours, theirs = ([word.lower() for word in _WORD.findall(name)] for name in (one, other))
        ours, theirs = ([word for word in words if word not in _FILLERS] or words for words in (ours, theirs))
        if ours and ("".join(ours) == "".join(theirs) or sorted(ours) == sorted(theirs)):
            return True
        if ours and len(ours) == len(theirs) and all(map(_is_typo, ours, theirs)):
            return True
    return False


def _is_typo(written: str, declared: str) -> bool:
    """Returns whether two words differ by a typo. `encode` and `decode` do not, since they start differently."""
    if written == declared:
        return True
    may_be_a_typo = written[:2] == declared[:2] and not written.isdigit()
    return may_be_a_typo and SequenceMatcher(None, written, declared).ratio() >= _TYPO_SIMILARITY
