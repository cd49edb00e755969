"""Asked for one of several calls again, a model may write another of them, and the first would be lost unseen."""

import json
import re

from proxy.core.events import Call, Outcome
from proxy.core.tools.schema import Schema
from proxy.jsonio import Verbatim
from proxy.turn.arguments import Scalar, scalars

_WORD = re.compile(r"\w+")


class Siblings:
    """The values of a reply's sound calls to one tool."""

    def __init__(self) -> None:
        self._values: set[tuple[str, str]] = set()

    def add(self, call: Call) -> None:
        self._values |= _values(call)

    def first_mending(self, faulty: Outcome, fresh: list[Call]) -> Call | None:
        """Takes calls from the end of `fresh` until one is `faulty` put right. What it has kept then is a sibling's."""
        written = set(_WORD.findall(f"{faulty.raw} {faulty.arguments if isinstance(faulty, Call) else ''}"))
        while fresh:
            call = fresh.pop()
            if not self._are_rewritten_in(call, written):
                self._values |= {(key, value) for key, value in _values(call) if _stands_in(value, written)}
                return call
        return None

    def _are_rewritten_in(self, call: Call, written: set[str]) -> bool:
        """Whether more of the faulty call's values have given way to a sibling's than it has kept of its own."""
        borrowed = 0
        kept = 0
        for key, value in _values(call):
            was_written = _stands_in(value, written)
            if (key, value) not in self._values:
                kept += was_written
            elif not was_written:
                borrowed += _stands_in(key, written)
        return borrowed > kept


def _stands_in(text: str, words: set[str]) -> bool:
    return words.issuperset(_WORD.findall(text))


def _values(call: Call) -> set[tuple[str, str]]:
    """Each scalar of the arguments as text, with the nearest key above it."""
    return {(key, _text(value)) for key, value, _ in scalars(call, Schema({}))}


def _text(value: Scalar) -> str:
    if isinstance(value, Verbatim):
        return value.text
    return value if isinstance(value, str) else json.dumps(value)
