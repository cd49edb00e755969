"""The model's own words, cut out of a template's renderings: its reasoning, its answer, its call and its end.

    …<|im_start|>assistant⏎ ¦ <ponder>Qzthought</ponder><do>{"name": "qzname", …}</do> ¦ <|im_end|>⏎<|im_start|>tool…

It knows where the sentinels stand, and no shape of a call.
"""

import re
from itertools import takewhile
from typing import NamedTuple

from proxy.core.dialects.table import Pair
from proxy.core.dialects.vocabulary import Vocabulary
from proxy.core.learning.renderings import (
    ANSWER,
    NAME,
    NEXT_QUESTION,
    OTHER_VALUES,
    REASONING,
    RESULT,
    VALUES,
    Renderings,
)
from proxy.core.scan.markers import markers

MARKER = re.compile(r"<[^<>]*>|\[/?[A-Za-z_]+\]|[^\s<]+?(?=\[/?[A-Za-z_]+\]|[\s<]|\Z)")
"""A tag, a word in square brackets, or whatever else stands between two of those or between spaces."""
_LAST_TAG = re.compile(r"<([\w:.-]+)>\s*\Z")
_CLOSING_SYNTAX = re.compile(r"""["'\s}\])`,]*""")
_STEM = re.compile(r"[A-Za-z]{4,}")


def shared_start(one: str, other: str) -> str:
    return "".join(pair[0] for pair in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))


def _leading_space(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]


class Gaps(NamedTuple):
    """The whitespace of a reasoning block."""

    after_opener: str
    before_closer: str
    after_closer: str


USUAL_GAPS = Gaps("\n", "\n", "\n\n")


class TurnMarkup:
    """What one template writes for the model. A part that it does not render is empty."""

    def __init__(self, renderings: Renderings, known: Vocabulary) -> None:
        self._renderings = renderings
        self._known = known
        answer = renderings.after_prompt(renderings.answer)
        self._after_answer, _, self.to_model = answer.partition(ANSWER)[2].partition(NEXT_QUESTION)
        """What follows a user's message, up to where the model writes."""
        self.end = self._end()
        self.reasoning_block = self._reasoning_block()
        self.before_answer = self._after_reasoning(answer.partition(ANSWER)[0]) if ANSWER in answer else ""
        self.call, self.call_end = self._calls(renderings.call, VALUES[-1])
        self.two_calls = self._calls(renderings.two_calls, OTHER_VALUES[-1])[0]

    @property
    def after_answer(self) -> str:
        return self._after_answer.partition(self.end)[0] if self.end else ""

    @property
    def to_user(self) -> str:
        """Returns what ends the model's turn and begins the user's."""
        return self._after_answer.removeprefix(self.after_answer)

    @property
    def reasoning_gaps(self) -> Gaps:
        """Returns the template's whitespace around reasoning, or the usual one if it shows no reasoning."""
        before, found, after = self._renderings.reasoning.partition(REASONING)
        if not found or not self.reasoning_block:
            return USUAL_GAPS
        after_closer = after.partition(self.reasoning_block[1])[2]
        return Gaps(before[len(before.rstrip()) :], _leading_space(after), _leading_space(after_closer))

    def _tail(self, rendering: str, last_value: str) -> str:
        return self._renderings.after_prompt(rendering).partition(last_value)[2].partition(RESULT)[0]

    def _end(self) -> str:
        """Returns the first marker after an answer that also ends another kind of turn.

        Those before it close the answer.
        """
        after_answer: list[str] = MARKER.findall(self._after_answer)
        after_call = self._tail(self._renderings.call, VALUES[-1])
        known = [marker for marker in after_answer if marker in self._known.ends]
        shared = [marker for marker in after_answer[:3] if marker in after_call or self.to_model.startswith(marker)]
        return next((marker for marker in (*known, *shared, *after_answer[:1]) if not marker.isalnum()), "")

    def _reasoning_block(self) -> Pair | None:
        renderings = self._renderings
        before, found, after = renderings.after_prompt(renderings.reasoning).partition(REASONING)
        if not found:
            # A template that keeps no past reasoning still shows the opener, in its prompt alone.
            opener = _LAST_TAG.search(renderings.question)
            return (
                (opener[0].strip(), f"</{opener[1]}>") if opener and opener[0].strip() not in renderings.call else None
            )
        in_prompt = MARKER.findall(renderings.reasoning.partition(REASONING)[0][-100:])[-1:]
        with_reasoning = after.partition(NAME)[0].strip()
        without = renderings.after_prompt(renderings.call).partition(NAME)[0].strip()
        # A closer of several markers is all that the call has before it only after reasoning.
        whole = with_reasoning.removesuffix(without).strip() if with_reasoning.endswith(without) else ""
        closers = [whole, *MARKER.findall(with_reasoning)[:1]]
        opener_text = before.rstrip() or "".join(in_prompt)
        return (opener_text.lstrip("\n"), next(filter(None, closers))) if opener_text and any(closers) else None

    def _after_reasoning(self, text: str) -> str:
        """Returns the text without the empty reasoning block that some templates write into every past turn."""
        known = {closer for block in self._known.reasoning_blocks.values() for closer in block.closers}
        hits = list(markers(*sorted(known - self._known.ends)).all_in(text))
        if hits:
            return text[hits[0][0] + len(hits[0][1].text) :].lstrip()
        if self.reasoning_block and self.reasoning_block[1] in text:
            return text.partition(self.reasoning_block[1])[2].lstrip()
        return text

    def _calls(self, rendering: str, last_value: str) -> tuple[str, str]:
        """Returns the reply, and the marker that ends it."""
        text = self._renderings.after_prompt(rendering).partition(RESULT)[0]
        head, found, tail = text.partition(last_value)
        if not found:
            return "", ""
        start, name, rest = head.partition(NAME)
        length = self._closers_length(head, tail)
        reply = self._after_reasoning(start) + name + rest + found + tail[:length]
        end = "".join(MARKER.findall(tail[length:])[:1])
        return (reply.rstrip(), end) if NAME in reply else ("", "")

    def _closers_length(self, head: str, tail: str) -> int:
        """Returns how much of what follows the last value still belongs to the call."""
        ends = [at for at, _ in self._known.turn_ends.all_in(tail)][:1]
        ends += [tail.index(self.end)] if self.end and self.end in tail else []
        ends += [at for at, hit in self._known.endings.all_in(tail) if hit.template in self._known.message_ends][:1]
        if ends:
            return min(ends)
        # The turn ends in a marker of its own. Closers also stand between two calls, or resemble an opener.
        two_calls = self._renderings.two_calls
        between = self._tail(two_calls, VALUES[-1]).partition(NAME)[0] if OTHER_VALUES[0] in two_calls else ""
        shared = len(shared_start(between, tail))
        stems = set(_STEM.findall(head.partition(NAME)[0]))
        syntax = _CLOSING_SYNTAX.match(tail)
        length = syntax.end() if syntax else 0
        for marker in MARKER.finditer(tail, length):
            resembles = not between and not stems.isdisjoint(_STEM.findall(marker[0]))
            if marker.end() > shared and not resembles and marker[0].replace("/", "", 1) not in head:
                break
            length = marker.end()
        return length
