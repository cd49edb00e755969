"""Finding markers in text that may stop in the middle of one. It does not know what any marker means.

A marker is a template. `{name}` stands for a tool's or parameter's name with any attributes after it, `{word}` for a
word that does not matter, and a space for optional whitespace. A full-width bar may be doubled, spaced or written in
ASCII, as DeepSeek does. Everything else is literal. Every part is bounded, so that waiting for the rest of a marker
holds little text.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

NAME = "{name}"
CALL_WORD = "{\0}"
"""Stands for a tag name that speaks of calls, with its closing bracket if it has one. It is not for dialect files."""
ANY_TOKEN = "<|{word}|>"
"""The marker for any control token that no other marker matches."""
_ABOUT_CALLS = (
    r"(?i:tool[\W_]?(?:cal|use|req|code|invo)|func(?:tion)?[\W_]?(?:cal|invo)"
    r"|(?<![a-z])(?:tool|function|invoke|call|action)s?(?![a-z_]))"
)
_TAG_CHARACTER = r"[\w|｜▁:.-]"
_PARTS = {
    NAME: r"([^<>\n]{1,200}+)",
    "{word}": r"[\w.-]{0,64}+",
    " ": r"\s{0,16}+",
    "｜": r" ?+[｜|]{1,2}+ ?+",
    CALL_WORD: rf"(?={_TAG_CHARACTER}{{0,40}}?{_ABOUT_CALLS}){_TAG_CHARACTER}{{1,64}}+[>\]]?",
}
_UNFINISHED_PARTS = {CALL_WORD: rf"{_TAG_CHARACTER}{{0,64}}+", "｜": r" ?+(?:[｜|]{1,2}+ ?+|\Z)"}
_ATOM = re.compile(r"\{name\}|\{word\}|\{\0\}|.", re.DOTALL)
_REACH = 512


class Hit(NamedTuple):
    """A marker as it was found: its template, its text, and what stood for `{name}`."""

    template: str
    text: str
    name: str


def atoms(template: str) -> list[str]:
    return _ATOM.findall(template)


def _pattern(atom: str) -> str:
    return _PARTS.get(atom) or re.escape(atom)


def _patterns(template: str) -> list[str]:
    """Returns a pattern for each atom.

    In `[arg {name}]` the name ends at the bracket, as it always does at `<` and `>`.
    """
    parts = atoms(template)
    patterns = list(map(_pattern, parts))
    if NAME in parts[:-1]:
        at = parts.index(NAME)
        ender = next((atom for atom in parts[at + 1 :] if atom not in _PARTS), "<")
        patterns[at] = patterns[at].replace("[^", "[^" + re.escape(ender))
    return patterns


def _boundary(template: str) -> str:
    """Returns a lookbehind that keeps a marker from starting inside a word, or an invented opener inside a sentence."""
    if template == "<" + CALL_WORD:
        return r"(?<![ \w])"
    return r"(?<!\w)" if template[0].isalpha() else ""


def _whole(template: str) -> str:
    """Returns the pattern of a whole marker.

    It has exactly one group, so that `lastindex` tells which marker matched.
    """
    return _boundary(template) + "".join(_patterns(template)) + ("" if NAME in template else "()")


def _unfinished(template: str) -> str:
    """Returns a pattern for a start of the marker that reaches to the end of the text."""
    first, *rest = atoms(template)
    if rest[-1] not in _PARTS:
        rest.pop()
    parts = (_UNFINISHED_PARTS.get(atom) or part for atom, part in zip(rest, _patterns(template)[1:], strict=False))
    return _boundary(template) + _pattern(first) + "".join(rf"(?:{part}|\Z)" for part in parts)


def _precedence(template: str) -> tuple[bool, bool, int, str]:
    return template == ANY_TOKEN, CALL_WORD in template, -len(template), template


class Markers:
    """A set of templates. Where several match, the longest template wins, and a known one over an invented one."""

    def __init__(self, templates: Iterable[str]) -> None:
        self._templates = sorted(set(templates), key=_precedence)
        self.starts = frozenset(template[0] for template in self._templates) | {"", "|"}
        """The characters with which a marker may start. The empty one stands for text that has not come yet."""

    # Most sets are never searched in a given process, and compiling them all would double the time of a first parse.
    @cached_property
    def _plain(self) -> list[str]:
        return [template for template in self._templates if _PARTS.keys().isdisjoint(atoms(template))]

    @cached_property
    def _prefixes(self) -> frozenset[str]:
        return frozenset(template[:size] for template in self._plain for size in range(1, len(template)))

    @cached_property
    def _unfinished(self) -> re.Pattern[str]:
        patterned = [template for template in self._templates if template not in self._plain]
        return re.compile(rf"(?:{'|'.join(map(_unfinished, patterned)) or '(?!)'})\Z")

    @cached_property
    def _whole(self) -> re.Pattern[str]:
        return re.compile("|".join(map(_whole, self._templates)) or "(?!)")

    @cached_property
    def _start(self) -> re.Pattern[str]:
        starts = sorted({_boundary(template) + re.escape(template[0]) for template in self._templates})
        return re.compile("|".join(starts) or "(?!)")

    def with_more(self, *templates: str) -> "Markers":
        return _with_more(self, templates)

    def absent(self, text: str) -> bool:
        """Returns whether no marker can start anywhere in the text, whatever stands before it."""
        return self._start.search(text) is None

    def occurs(self, text: str) -> bool:
        """Returns whether a text that is whole holds a marker."""
        return self.find(text, 0, final=True) < len(text)

    def all_in(self, text: str) -> Iterator[tuple[int, Hit]]:
        """Yields each marker in a text that is whole, with its start."""
        at = self.find(text, 0, final=True)
        while hit := self.match(text, at):
            yield at, hit
            at = self.find(text, at + len(hit.text), final=True)

    def undecided(self, text: str, at: int) -> bool:
        """Returns whether more text could make a marker, or a longer one, start at `at`."""
        left = len(text) - at
        if left >= _REACH:
            return False
        return left == 0 or text[at:] in self._prefixes or bool(self._unfinished.match(text, at))

    def match(self, text: str, at: int) -> Hit | None:
        found = self._whole.match(text, at)
        if found is None or found.lastindex is None:
            return None
        return Hit(self._templates[found.lastindex - 1], found[0], found[found.lastindex])

    def at_end(self, text: str) -> Hit | None:
        """Returns the marker in which a short text ends."""
        hits = ((start.start(), self.match(text, start.start())) for start in self._start.finditer(text))
        return next((hit for at, hit in hits if hit and at + len(hit.text) == len(text)), None)

    def find(self, text: str, at: int, *, final: bool) -> int:
        """Returns where the first marker starts or, unless `final`, may be starting; or else the text's length."""
        while start := self._start.search(text, at):
            at = start.start()
            if self._whole.match(text, at) or (not final and self.undecided(text, at)):
                return at
            at += 1
        return len(text)


@lru_cache(maxsize=256)
def _with_more(known: Markers, more: tuple[str, ...]) -> Markers:
    return Markers({*known._templates, *more})


@lru_cache(maxsize=1024)
def markers(*templates: str) -> Markers:
    return Markers(templates)
