r"""Whether the call that a model finished from a sound point is the same text as the one that failed.

    failed   {"to": "Alice, "amount": 1000}
    taken    {"to": "Alice", "amount": 1000}
    refused  {"to": "Alice", "amount": 100}        {"to": "Alice", "amount": 1000, "force": true}

The later call shows which characters are keys and values. Those must stand in the failed text too, in the same order,
with only the call's own punctuation between them. Every check here may refuse a call, and none changes one.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from proxy.core.events import Call, FaultKind
from proxy.core.mending.names import as_call_to
from proxy.core.mending.sound_points import LONGEST_REST, SoundPoint
from proxy.core.reply import Reply
from proxy.core.scan.cursor import Reading
from proxy.core.scan.markers import Markers
from proxy.core.values.tree import Array, Literal, Object, String, Value

_ESCAPE = re.compile(r"""\\++(?:u([0-9a-fA-F]{4})|([nrtbf])|(?=["'_/]|\Z)())?""")
_CONTROLS = dict(zip("nrtbf", "\n\r\t\b\f", strict=True))
_QUOTES = re.compile(r"""['“”‘’]|<\|"\|>""")
_PIECE_OF_SYNTAX = re.compile(r'</?[\w:|｜]+|\w+|[^"]')
_PUNCTUATION = re.compile(r'[\s"{}\[\](),:;=]*')
_PYTHON_WORDS = {"true": "True", "false": "False", "null": "None"}


@dataclass(frozen=True)
class _Word:
    """A key or a scalar of the later call, as `_plain` spells it."""

    text: str
    is_string: bool = False
    other_spelling: str = ""

    def found_in(self, text: str, start: int) -> re.Match[str] | None:
        """Returns the first place at which the word stands, with any quotes inside it."""
        letters = self.text.replace('"', "")
        pattern = '"*+'.join(map(re.escape, letters)) + (f"|{self.other_spelling}" if self.other_spelling else "")
        before = r"(?<!\w)" if letters[0].isalnum() else ""
        after = r"(?!\w)" if letters[-1].isalnum() else ""
        return re.compile(f"{before}(?:{pattern}){after}").search(text, start)


def is_same_call(point: SoundPoint, failed: Reply, later: Reply, call: Call) -> Reading[bool]:
    """Returns whether `call`, of the reply that went on from a sound point, may take the failed call's place."""
    if call.name != point.tool.name:
        return False
    if point.call.reason is FaultKind.UNKNOWN_TOOL:
        meant = yield from as_call_to(failed, point.call, point.tool)
        return meant is not None and meant.arguments == call.arguments
    candidate = later.findings.candidate_of(call)
    arguments = candidate.arguments
    if not isinstance(arguments, Object) or candidate.end - point.offset > 2 * LONGEST_REST:
        return False
    # Both replies have the same text up to the point.
    places = [place for place in arguments.places if place.start >= point.pair_start]
    pairs = arguments.pairs[len(arguments.pairs) - len(places) :]
    words = [word for word in _words_in(Object(pairs)) if word.text.replace('"', "")]
    old = _plain(failed.raw[point.pair_start : failed.findings.candidate_of(point.call).end])
    new = _plain(later.raw[point.pair_start : candidate.end])
    missing_keys = point.tool.schema.keys - {key for key, _ in arguments.pairs}
    has_swallowed_a_key = any(f'"{key}":' in word.text for word in words for key in missing_keys)
    return not has_swallowed_a_key and _is_same_text(old, new, words, later.rules.vocabulary.value_enders)


def _plain(text: str) -> str:
    """Returns a text in one spelling, whatever quotes and escapes it has. Other backslashes stay, one for a run."""

    def unescaped(escape: re.Match[str]) -> str:
        if escape[1]:
            return chr(int(escape[1], 16))
        return _CONTROLS[escape[2]] if escape[2] else "\\" if escape[3] is None else ""

    joined = _ESCAPE.sub(unescaped, text).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    return _QUOTES.sub('"', joined)


def _words_in(value: Value) -> Iterator[_Word]:
    match value:
        case Object():
            for key, member in value.pairs:
                yield _Word(_plain(key))
                yield from _words_in(member)
        case Array():
            for item in value.items:
                yield from _words_in(item)
        case String():
            yield _Word(_plain(value.text), is_string=True)
        case Literal():
            yield _Word(value.json, other_spelling=_PYTHON_WORDS.get(value.json, ""))


def _is_same_text(old: str, new: str, words: list[_Word], closers: Markers) -> bool:
    old_at = new_at = 0
    follows_a_string = False
    for word in words:
        in_old = word.found_in(old, old_at)
        in_new = word.found_in(new, new_at)
        # Without its quote, `rm "my files` would name two files.
        if not in_old or not in_new or in_old[0].count('"') > in_new[0].count('"'):
            return False
        gaps = old[old_at : in_old.start()], new[new_at : in_new.start()]
        if not _is_only_syntax(*gaps, follows_a_string=follows_a_string, precedes_a_string=word.is_string):
            return False
        old_at, new_at, follows_a_string = in_old.end(), in_new.end(), word.is_string
    ends = _without(closers, old[old_at:]), _without(closers, new[new_at:])
    return _is_only_syntax(*ends, follows_a_string=follows_a_string, precedes_a_string=False)


def _is_only_syntax(old: str, new: str, *, follows_a_string: bool, precedes_a_string: bool) -> bool:
    """Returns whether nothing that stood between two words of the failed call can have been part of a value.

    That holds if the later call has it all too. Further punctuation is harmless only outside a string's quotes.
    """
    later_pieces = iter(_PIECE_OF_SYNTAX.findall(new))
    if all(piece in later_pieces for piece in _PIECE_OF_SYNTAX.findall(old)):
        return True
    is_between_quotes = (not follows_a_string or old.startswith('"')) and (not precedes_a_string or old.endswith('"'))
    return is_between_quotes and old.count('"') == new.count('"') and bool(_PUNCTUATION.fullmatch(old))


def _without(closers: Markers, text: str) -> str:
    """Returns the end of a call without the dialect's closers, which either call may lack."""
    for _, hit in list(closers.all_in(text)):
        text = text.replace(hit.text, "", 1)
    return text.rstrip()
