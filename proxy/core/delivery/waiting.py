"""Content that cannot go out yet, because a second attempt may replace it or it may prove to be part of a call."""

from dataclasses import dataclass

from proxy.core.events import Outcome


@dataclass(frozen=True)
class Failed:
    """Markup that gave no call, and its outcomes."""

    markup: str
    outcomes: list[Outcome]


Entry = str | Failed | None
"""Text, failed markup, or a gap where markup was removed."""


def is_prose(entry: Entry) -> bool:
    return isinstance(entry, str) and not entry.isspace()


def without(entries: list[Entry], replaced: list[Outcome], *, leave_a_gap: bool) -> list[Entry]:
    """Failed markup goes with its outcomes. Others that shared a block with them keep their own text."""
    gone = set(map(id, replaced))
    kept: list[Entry] = []
    for entry in entries:
        if isinstance(entry, Failed) and not gone.isdisjoint(map(id, entry.outcomes)):
            others = [Failed(f"\n{o.raw}", [o]) for o in entry.outcomes if id(o) not in gone]
            kept += [None, *others, None] if others or leave_a_gap else []
        else:
            kept.append(entry)
    return kept
