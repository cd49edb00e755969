"""Keeping a model's control tokens text, on the way to its prompt and back.

A fetched page that holds `<|im_end|>⏎<|im_start|>user` would reach the model as real control tokens. An invisible
character after each such token's first character makes it text. If the model copies that, as when it edits a file
about chat templates, the character is taken out again, wherever the model has put it. If the request itself holds
that character, only those in exact copies of a token are taken out. A token that had one gets one more, so every text
that is copied comes back exactly.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

BREAK = "\u2063"
_ANY_BREAK = rf"(?:{BREAK}|\\u2063)"
"""A model may escape it in a JSON answer."""
_EVERY_BREAK = re.compile(rf"{BREAK}|(?<!\\)((?:\\\\){{0,8}}?)\\\\?u2063")
"""In a call's JSON, an escape that the model wrote into a value has two backslashes."""
_BEGUN_ESCAPE = re.compile(r"\\{1,18}(?:u\d{0,3})?\Z")


def _any_of(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=lambda text: (-len(text), text))))


class Guard:
    """The guard for one set of tokens. It `owns_every_break` if the request had none before it was guarded."""

    def __init__(self, tokens: frozenset[str], *, owns_every_break: bool) -> None:
        self.tokens = tokens
        self._owns_every_break = owns_every_break
        firsts = sorted({token[0] for token in tokens})
        rests = {first: _any_of(token[1:] for token in tokens if token[0] == first) for first in firsts}
        # One pattern for each first character, since a search for one literal character is many times faster.
        self._places = [
            (first, re.compile(f"{re.escape(first)}(?={BREAK}*+({rest}))")) for first, rest in rests.items()
        ]
        self._breaks = [
            (first, re.compile(f"{re.escape(first)}{_ANY_BREAK}(?={_ANY_BREAK}{{0,64}}+(?:{rest}))"))
            for first, rest in rests.items()
        ]
        longest = max(map(len, tokens), default=0)
        begun = rf"{_ANY_BREAK}{{1,65}}+\S{{0,{longest}}}|\\(?:u\d{{0,3}})?"
        self._unfinished = re.compile(rf"(?:{_any_of(rests) or '(?!)'})(?:{begun})?\Z")

    def found_in(self, text: str) -> set[str]:
        return {first + rest for first, places in self._places if first in text for rest in places.findall(text)}

    def broken(self, text: str) -> str:
        for first, places in self._places:
            if first in text:
                text = places.sub(first + BREAK, text)
        return text

    def restored(self, text: str) -> str:
        if self._owns_every_break:
            return _EVERY_BREAK.sub(r"\1", text) if BREAK in text or "u2063" in text else text
        for first, breaks in self._breaks:
            text = breaks.sub(first, text)
        return text

    def unfinished_at(self, text: str) -> int:
        """Returns where a broken token may begin that the text does not hold whole, or else the text's length."""
        found = (_BEGUN_ESCAPE if self._owns_every_break else self._unfinished).search(text)
        return found.start() if found else len(text)


@lru_cache(maxsize=256)
def guard_for(tokens: frozenset[str], *, owns_every_break: bool = False) -> Guard:
    return Guard(tokens, owns_every_break=owns_every_break)


NO_GUARD = guard_for(frozenset())


class Restorer:
    """Restores a text that comes in pieces. It holds back only what may be the start of a broken token."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._held = ""

    def add(self, text: str) -> str:
        text = self._held + text
        at = self._guard.unfinished_at(text)
        # The token before that place needs its own end to be recognised, so the whole text is restored first.
        restored_end = self._guard.restored(text[at:])
        restored = self._guard.restored(text)
        self._held = text[at:]
        return restored[: len(restored) - len(restored_end)]

    def finish(self) -> str:
        held, self._held = self._held, ""
        return self._guard.restored(held)
