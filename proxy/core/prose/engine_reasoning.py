"""Reasoning that the engine has taken off itself. A call with which the model ends its turn there is still a call.

    {"delta": {"reasoning": "I will look. <tool_call>…</tool_call>"}}

It has a cursor of its own, and knows nothing of the reply's content.
"""

from proxy.core.delivery.output import Output
from proxy.core.dialects.vocabulary import ReasoningBlock
from proxy.core.prose.call_reader import CallReader
from proxy.core.prose.position import Position
from proxy.core.prose.reasoning import ReasoningReader
from proxy.core.rules import Rules
from proxy.core.scan.cursor import Cursor, Reading


class EngineReasoning:
    """One unbroken run of an engine's reasoning deltas."""

    def __init__(self, rules: Rules, output: Output) -> None:
        vocabulary = rules.vocabulary
        self._cursor = Cursor()
        self._output = output
        self._calls = CallReader(self._cursor, vocabulary, rules.judge, output)
        position = Position(self._cursor, vocabulary, output)
        reader = ReasoningReader(self._calls, position, ReasoningBlock("", frozenset()), vocabulary.in_prose)
        self._reading = reader.read_text()

    def add(self, text: str) -> Reading[None]:
        if self._cursor.push(text):
            yield from self._advance()

    def end(self, *, ends_the_turn: bool) -> Reading[None]:
        start = self._output.findings.mark()
        self._cursor.end(cut=not ends_the_turn)
        yield from self._advance()
        self._calls.leftovers.finish()
        # A span is a place in the reply's content, and this is another text.
        self._output.findings.forget_spans(start, range(self._cursor.size + 1))

    def _advance(self) -> Reading[None]:
        while self._cursor.advance(self._reading):
            yield
