"""Putting a later answer into a faulty call. Only the faulty or missing values are taken, whatever else it says.

    first   {"to": "Alice", "amount": 100, "currency": "euros"}
    answer  {"to": "Bob", "amount": 1000, "currency": "EUR"}
    mended  {"to": "Alice", "amount": 100, "currency": "EUR"}

Every check here may refuse an answer. None chooses between two.
"""

import re
from collections.abc import Iterable
from copy import deepcopy
from typing import Any

from proxy.core.events import Json
from proxy.core.mending.arguments import ABSENT, dumps, scalars, sound_scalars, value_at
from proxy.core.mending.faults import Fault, may_be_left_out
from proxy.core.tools.schema import Schema, listed
from proxy.core.tools.validation import Kind, Path, Violation

_WORD = re.compile(r"[^\W_]+")
_LONGEST_COPY = 200
"""A model that is asked again does not repeat a longer text word for word."""


def answer_to(fault: Fault, answers: list[Json], others: list[dict[Path, Any]]) -> Json | None:
    """Returns the one of a later reply's calls that is about this call. `others` holds the sound values of the first
    reply's other calls to the same tool: told that one of several calls failed, a model often writes another again.
    """
    own = sound_scalars(fault.arguments, fault.paths)
    agreeing = [answer for answer in answers if own and _has_all(answer, own)]
    unclaimed = [answer for answer in answers if not any(other and _has_all(answer, other) for other in others)]
    # Two calls may differ in nothing but the faulty value.
    fitting = [answer for answer in agreeing if answer in unclaimed] or agreeing or unclaimed
    distinct = {dumps(answer): answer for answer in fitting}
    return fitting[0] if len(distinct) == 1 else None


def _has_all(answer: Json, values: dict[Path, Any]) -> bool:
    return all(value_at(answer, path) == value for path, value in values.items())


def spliced(fault: Fault, answer: Json) -> Json | None:
    """Returns the call's arguments with the answer's values in the faulty places, or None if it lacks one of them."""
    if fault.unread_at is not None:
        return _with_unread_pairs(fault, answer, fault.unread_at)
    arguments = deepcopy(fault.arguments)
    if not _keeps_order_of_lists(fault, answer):
        return None
    unset = _unset_options(fault)
    arguments = {key: value for key, value in arguments.items() if (key,) not in unset}
    violations = (violation for violation in fault.violations if violation.path not in unset)
    taken = (_take(violation, arguments, answer, fault.tool.schema) for violation in violations)
    return arguments if all(taken) else None


def _unset_options(fault: Fault) -> set[Path]:
    """Returns the optional arguments that are faulty for being null. A model that is asked for one invents it."""
    required = listed(fault.tool.parameters.get("required"))
    nulls: set[Path] = {(key,) for key, value in fault.arguments.items() if value is None and key not in required}
    return nulls & fault.paths


def _keeps_order_of_lists(fault: Fault, answer: Json) -> bool:
    """Returns whether the sound items before a faulty one are the same, since only its index tells an item."""
    last_items: dict[Path, int] = {}
    for path in fault.paths:
        for depth, step in enumerate(path):
            if isinstance(step, int):
                last_items[path[:depth]] = max(step, last_items.get(path[:depth], 0))

    def stands_before_a_fault(path: Path) -> bool:
        return any(isinstance(step, int) and step <= last_items.get(path[:at], -1) for at, step in enumerate(path))

    sound = sound_scalars(fault.arguments, fault.paths)
    return _has_all(answer, {path: value for path, value in sound.items() if stands_before_a_fault(path)})


def _take(violation: Violation, arguments: Json, answer: Json, schema: Schema) -> bool:
    """Puts the answer's value at one path into `arguments`. Returns False if the answer has none that will do."""
    if not violation.path:
        # A rule about the arguments as a whole, such as "one of these two keys", blames no value.
        kept = {key: arguments.get(key, value) for key, value in answer.items()}
        arguments.clear()
        arguments.update(kept)
        return True
    *steps, key = violation.path
    ours = value_at(arguments, tuple(steps))
    theirs = value_at(answer, tuple(steps))
    if ours is ABSENT or type(ours) is not type(theirs):
        return False
    value = value_at(theirs, (key,))
    if value is ABSENT:
        return isinstance(ours, dict) and (key not in ours or _leave_out(violation, arguments, ours, theirs))
    if violation.kind is Kind.MISSING and isinstance(ours, dict):
        _drop_misnamed(ours, value, _schema_at(schema, steps))
    ours[key] = value
    return True


def _leave_out(violation: Violation, arguments: Json, ours: Json, theirs: Json) -> bool:
    """Removes a key that the answer lacks. If the answer has its value under a new key, the key is renamed."""
    if not may_be_left_out(violation, arguments):
        return False
    value = ours.pop(str(violation.path[-1]))
    if violation.kind is Kind.UNWANTED:
        ours.update({key: value for key in theirs.keys() - ours.keys() if theirs[key] == value})
    return True


def _drop_misnamed(ours: Json, value: Any, schema: Schema) -> None:
    """Removes an undeclared key that was the missing one under another name: `"town": "Oslo"` for `"city": "Oslo"`."""
    for key in ours.keys() - schema.keys:
        if ours[key] == value:
            del ours[key]


def _schema_at(schema: Schema, steps: Iterable[str | int]) -> Schema:
    for step in steps:
        schema = schema.at(step) if isinstance(step, int) else schema.under(step)
    return schema


def _with_unread_pairs(fault: Fault, answer: Json, unread_at: int) -> Json | None:
    """Returns the sound pairs, and between them those of the answer that stand for the unreadable text."""
    markup = fault.call.raw
    damaged = {str(path[0]) for path in fault.paths}
    if not damaged <= answer.keys():
        return None
    pairs = list(fault.arguments.items())
    # What looked like a later pair was a part of the damaged string, if the answer has it there.
    inside = " ".join(str(value) for key in damaged - fault.arguments.keys() for _, value in scalars(answer[key]))
    later = {key: value for key, value in pairs[unread_at:] if not _names_key(inside, key)}
    sound = dict(pairs[:unread_at]) | later
    named = {key for key in fault.tool.schema.keys - sound.keys() if _names_key(markup, key)}
    required = set(map(str, listed(fault.tool.parameters.get("required"))))
    # Where the model never got to its arguments, or to their end, nothing says which optional ones it meant.
    is_unfinished = not markup.rstrip().endswith(tuple("}])>")) or not (sound or named)
    taken = {}
    for key, value in answer.items():
        if key in sound:
            continue
        is_copy = _is_copied_from(markup, value)
        if key in named - damaged and not is_copy and not _names_key(inside, key):
            return None
        if key in damaged | named | required or is_copy or is_unfinished:
            taken[key] = value
    if any(not _names_key(dumps([*sound.values(), *taken.values()]), key) for key in named - taken.keys()):
        return None
    return dict(pairs[:unread_at]) | taken | later


def _names_key(text: str, key: str) -> bool:
    """Returns whether a text has this word as some dialect writes a key: `"days":`, `days=`, `=days>` or `>days<`."""
    return bool(re.search(rf"(?<![\w-]){re.escape(key)}(?:\\?[\"']\s?[:>]|[=>]|</)", text))


def _is_copied_from(markup: str, value: Any) -> bool:
    """Returns whether every word of a short value stands in the markup, so that it is not made up."""
    texts = [scalar if isinstance(scalar, str) else dumps(scalar) for _, scalar in scalars(value)]
    if sum(map(len, texts)) > _LONGEST_COPY:
        return True
    folded = markup.casefold()
    words = [word for text in texts for word in _WORD.findall(text.casefold())]
    return all(word in folded or word == "null" or not word.isascii() for word in words)
