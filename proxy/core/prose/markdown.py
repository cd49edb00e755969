"""Whether Markdown quotes the place that the text has reached: in inline code, a blockquote or a code fence.

    Write `<tool_call>` first.

It knows no marker.
"""

import re

_BACKTICKS = re.compile(r"`+")
_FENCE = re.compile(r"(`{3,}+|~{3,}+)(?!\s*+\w)")
_CODE_THEN_FENCE = re.compile(r"[^`]++(?<!\s)`++")
_TILDES = re.compile(r"~{3,}")
_BLOCKQUOTE = re.compile(r"(?:[-*+] |\d{1,3}\. )?>")
_LANGUAGE = re.compile(r"[\w+-]*+\s*+\Z")


class Quoting:
    """The Markdown that is open. Text is fed in stretches that end at markers, never inside a run of backticks."""

    def __init__(self) -> None:
        self.inline = ""
        self.fence = ""
        self._blockquote = False
        self._line_is_blank = True
        self._may_be_fence = False
        self._line_ends_in_the_fence = False

    @property
    def quoted(self) -> bool:
        return bool(self.inline or self.fence or self._blockquote)

    def feed(self, text: str) -> None:
        first, *lines = text.split("\n")
        self._continue_line(first)
        for line in lines:
            if self.inline and self._may_be_fence:
                self.fence = self.inline
            elif self._line_ends_in_the_fence:
                self.fence = ""
            self._line_ends_in_the_fence = False
            self.inline = ""
            self._blockquote = False
            self._line_is_blank = True
            self._continue_line(line)

    def _continue_line(self, text: str) -> None:
        starts_line = self._line_is_blank
        if starts_line:
            text = text.lstrip()
            self._line_is_blank = not text
        if self.fence:
            closer = _FENCE.match(text) if starts_line else None
            if closer and closer[1].startswith(self.fence):
                self.fence = ""
            # Models also close a fence directly after its last word: "make all```".
            self._line_ends_in_the_fence = text.endswith(self.fence) and bool(_CODE_THEN_FENCE.fullmatch(text))
        elif starts_line and (tildes := _TILDES.match(text)):
            self.fence = tildes[0]
        elif starts_line and _BLOCKQUOTE.match(text):
            self._blockquote = True
        elif not self._blockquote:
            self._follow_backticks(text, starts_line)

    def _follow_backticks(self, text: str, starts_line: bool) -> None:
        for run in _BACKTICKS.finditer(text):
            if not self.inline:
                self.inline = run[0]
                # Models also open a fence at the end of a sentence: "Like this: ```json".
                leads = starts_line and run.start() == 0
                self._may_be_fence = len(run[0]) >= 3 and (leads or bool(_LANGUAGE.match(text, run.end())))
            elif run[0] == self.inline:
                self.inline = ""
