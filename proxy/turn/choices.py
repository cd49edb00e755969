"""Asked again for `"home delivery"`, a model may pick `"24 hours"` over `"Home Delivery"`, and that fits the schema."""

import json
from contextlib import suppress
from typing import NamedTuple

from proxy.core.events import Call, Outcome
from proxy.core.tools.schema import Schema


class Choice(NamedTuple):
    """One of an enum's strings as the schema spells it, with the nearest key above it."""

    key: str
    text: str


def misspelt(outcome: Outcome, schema: Schema) -> list[Choice]:
    """The choices that a call has written in another letter case, or with other gaps between their words."""
    return list(dict.fromkeys(choice for choice, written in _choices(outcome, schema) if written != choice.text))


def keeps_choices(faulty: Outcome, mending: Call, schema: Schema) -> bool:
    return {choice for choice, _ in _choices(mending, schema)}.issuperset(misspelt(faulty, schema))


def _choices(outcome: Outcome, root: Schema) -> list[tuple[Choice, str]]:
    """Each choice that the arguments make, and how they write it."""
    choices = []
    with suppress(ValueError, RecursionError):
        arguments = json.loads(outcome.arguments, parse_int=float) if isinstance(outcome, Call) else None
        waiting = [("", arguments, root)]
        while waiting:
            key, node, schema = waiting.pop()
            if isinstance(node, dict):
                waiting += [(name, member, schema.under(name)) for name, member in node.items()]
            elif isinstance(node, list):
                waiting += [(key, item, schema.at(index)) for index, item in enumerate(node)]
            elif isinstance(node, str) and (text := schema.choice_like(node)) is not None:
                choices.append((Choice(key, text), node))
    return choices
