"""Reasoning that has stopped saying anything new: a long stretch of it compresses to almost nothing.

    …Wait, let me check the sum again. Or is it 12? Wait, let me check the sum again. Or is it 12? Or is it 12?…

It is for reasoning only, since a value or an answer may repeat on purpose.
"""

import re
import zlib
from collections.abc import Callable
from functools import cached_property

_STRETCH = 4000
_LOOK_EVERY = 500
_PACKED_SHARE = 0.1
_SAMPLE = 200
_COPIES = 3
"""A model may go through the prompt's own text a few times."""
_LAYOUTS = (re.compile(r"[\W_]+"), re.compile(r"[\W\d_]+"))
"""What a model changes when it copies: spacing and punctuation, and also numbers where it counts."""


class Loops:
    """Watches one growing text. It looks at a bounded end of it now and then, so each token costs the same.

    `prompt` gives the text that the model may be copying. It is called only once a loop seems to show.
    """

    def __init__(self, prompt: Callable[[], str] = str) -> None:
        self._prompt = prompt
        self._end = ""
        self._unseen = ""
        self._copied = 0

    def add(self, text: str) -> bool:
        """Adds text, and returns whether a loop has shown."""
        self._unseen += text
        if (new := len(self._unseen)) < _LOOK_EVERY:
            return False
        self._end = (self._end + self._unseen)[-_STRETCH:]
        self._unseen = ""
        data = self._end.encode(errors="replace")
        if len(self._end) < _STRETCH or len(zlib.compress(data)) >= _PACKED_SHARE * len(data):
            return False
        self._copied += new
        return self._copied > _COPIES * self._prompts[0] or not self._is_copied()

    @cached_property
    def _prompts(self) -> tuple[int, list[str]]:
        """Returns the prompt's length, and its text without each kind of layout."""
        prompt = self._prompt().casefold()
        return len(prompt), [layout.sub("", prompt) for layout in _LAYOUTS]

    def _is_copied(self) -> bool:
        for layout, prompt in zip(_LAYOUTS, self._prompts[1], strict=True):
            bare = layout.sub("", self._end.casefold())
            samples = (bare[at : at + _SAMPLE] for at in range(0, len(bare) - _SAMPLE + 1, 2 * _SAMPLE))
            if any(sample in prompt for sample in samples):
                return True
        return False
