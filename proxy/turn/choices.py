"""Asked again for `"home delivery"`, a model may pick `"24 hours"` over `"Home Delivery"`, and that fits the schema."""

from collections.abc import Iterator
from typing import NamedTuple

from proxy.core.events import Call, Outcome
from proxy.core.tools.schema import Schema
from proxy.turn.arguments import scalars


class Choice(NamedTuple):
    """One of an enum's strings as the schema spells it, with the nearest key above it."""

    key: str
    text: str


def misspelt(outcome: Outcome, schema: Schema) -> list[Choice]:
    """The choices that a call has written in another letter case, or with other gaps between their words."""
    if not isinstance(outcome, Call):
        return []
    return [choice for choice, written in _choices(outcome, schema) if written != choice.text]


def keeps_choices(faulty: Outcome, mending: Call, schema: Schema) -> bool:
    meant = set(misspelt(faulty, schema))
    return not meant or meant <= {choice for choice, _ in _choices(mending, schema)}


def _choices(call: Call, root: Schema) -> Iterator[tuple[Choice, str]]:
    """Each choice that the arguments make, and how they write it."""
    for key, value, schema in scalars(call, root):
        if isinstance(value, str) and (text := schema.choice_like(value)) is not None:
            yield Choice(key, text), value
