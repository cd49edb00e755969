"""Calls that the engine parsed itself, assembled from its `tool_calls` fragments and judged like any other.

    {"index": 0, "function": {"name": "get_weather", "arguments": "{\\"city"}}

It does not know which engine sent them.
"""

import json
from collections import Counter
from typing import Any

from proxy.core.delivery.output import Output
from proxy.core.dialects.harmony import without_control_token
from proxy.core.dialects.vocabulary import Vocabulary
from proxy.core.events import Outcome, ParsedCall, Rejected, Repair
from proxy.core.judge import Judge
from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.values.literals import LiteralReader, read_whole
from proxy.core.values.tree import Candidate, Object, Repairs, UnreadableError, Value

PARSED_BY_THE_ENGINE = "engine"


class _Assembly:
    """One call's fragments, read as they come."""

    def __init__(self, vocabulary: Vocabulary, *, echo: bool) -> None:
        self.candidate = Candidate(PARSED_BY_THE_ENGINE, 0, name="")
        self.cursor = Cursor()
        self.echo = echo
        """True if the engine only repeated a finished call's name. That is no call unless arguments follow."""
        self.has_id = False
        self.last_fragment = ""
        self._vocabulary = vocabulary
        self.reading = self._read()

    @property
    def text(self) -> str:
        return self.cursor.text(0, self.cursor.size)

    @property
    def complete(self) -> bool:
        return self.candidate.arguments is not None and self.candidate.arguments.done

    @property
    def is_whole_json(self) -> bool:
        """Returns whether the text so far is valid JSON.

        The reader cannot tell yet if it ends in a string, whose quote may be an inner one.
        """
        if not self.last_fragment.rstrip().endswith("}"):
            return False
        try:
            json.loads(self.text, parse_int=float)
        except (ValueError, RecursionError):
            return False
        return True

    def add(self, fragment: str) -> None:
        self.cursor.push(fragment)
        self.last_fragment = fragment

    def advance(self) -> bool:
        return self.cursor.advance(self.reading)

    def _read(self) -> Reading[None]:
        cursor = self.cursor
        candidate = self.candidate
        vocabulary = self._vocabulary
        first = ""
        try:
            while (yield from self._skip_debris()):
                start = cursor.at
                found = list[Value]()
                if first in ("", "{}"):  # some engines send {} before the real arguments
                    yield from LiteralReader(cursor, candidate.repairs, vocabulary).value(candidate.attach)
                    first = "".join(cursor.text(start).split())
                    continue
                yield from LiteralReader(cursor, Repairs(), vocabulary).value(found.append)
                if "".join(cursor.text(start).split()) != first:
                    raise UnreadableError("text follows the arguments")
                candidate.repairs.add(Repair.SENT_TWICE)
        except UnreadableError as error:
            candidate.problem = str(error)

    def _skip_debris(self) -> Reading[bool]:
        """Skips whitespace, and after the arguments extra braces and closers. Returns False at the end."""
        cursor = self.cursor
        while True:
            yield from cursor.spaces()
            if not self.complete and not self.echo:
                break
            if not (yield from cursor.accept("}")) and not (yield from cursor.take(self._vocabulary.value_enders)):
                break
            self.candidate.repairs.add(Repair.EXTRA_CLOSER)
        return bool((yield from cursor.peek()))


class ParsedCalls:
    def __init__(self, vocabulary: Vocabulary, judge: Judge, output: Output) -> None:
        self._vocabulary = vocabulary
        self._judge = judge
        self._output = output
        self._calls: list[_Assembly] = []
        self._by_index: dict[int, _Assembly] = {}

    def add(self, fragment: Any) -> Reading[None]:
        function = fragment.get("function") if isinstance(fragment, dict) else None
        if not isinstance(function, dict):
            return
        index = fragment["index"] if isinstance(fragment.get("index"), int) else 0
        name = function["name"] if isinstance(function.get("name"), str) else ""
        arguments = function.get("arguments")
        call = self._by_index.get(index)
        if call is None or (name and self._starts_another(call, name, arguments)):
            call = _Assembly(self._vocabulary, echo=call is not None and call.candidate.name == name)
            self._by_index[index] = call
            self._calls.append(call)
        call.has_id |= bool(fragment.get("id"))
        known = call.candidate.name or ""
        if name and name != known:
            call.candidate.name = name if name.startswith(known) else known + name
        if arguments is not None and arguments != "":
            call.add(arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False))
            while call.advance():
                yield
            self._go_live(call)

    def _starts_another(self, call: _Assembly, name: str, arguments: object) -> bool:
        known = call.candidate.name or ""
        tools = self._judge.tools
        opens = not isinstance(arguments, str) or arguments.lstrip()[:1] in ("", "{")
        if call.complete or (opens and call.is_whole_json):
            return bool(known)
        # A name may come in pieces, `get` and `_weather`.
        both_declared = bool(tools.find(known) and tools.find(name))
        return name != known and both_declared and not tools.find(known + name)

    def _go_live(self, call: _Assembly) -> None:
        """Starts to send a call live.

        Only the first can be, since fragments of later ones may be mixed with its own.
        """
        candidate = call.candidate
        begun = isinstance(candidate.arguments, Object) and candidate.arguments.pairs
        is_first = call is self._calls[0] and not self._output.findings.outcome_count
        if self._output.live and begun and is_first and (tool := self._judge.tool(candidate)):
            self._output.live.start(candidate, tool)

    @property
    def as_sent(self) -> list[ParsedCall]:
        calls = (call for call in self._calls if call.text or not call.echo)
        return [ParsedCall(call.candidate.name or "", call.text, call.has_id) for call in calls]

    def stop_reading(self) -> None:
        for call in self._calls:
            call.reading.close()

    def finish(self, *, cut: bool) -> Reading[None]:
        output = self._output
        in_content = Counter(map(_identity, output.findings.outcomes))
        for call in self._calls:
            outcome = yield from self._verdict(call, cut)
            if outcome is None:
                continue
            if in_content[_identity(outcome)] > 0:
                in_content[_identity(outcome)] -= 1
                if not (output.live and output.live.has_begun(call.candidate)):
                    continue
                doubles = (seen for seen in output.findings.outcomes if _identity(seen) == _identity(outcome))
                output.findings.forget(next(doubles))
            outcome = output.decide(call.candidate, outcome)
            output.confirm()
            output.gap()
            if isinstance(outcome, Rejected) and not outcome.withheld:
                output.add_failed("\n" + outcome.raw, [outcome])

    def _verdict(self, call: _Assembly, cut: bool) -> Reading[Outcome | None]:
        candidate = call.candidate
        call.cursor.end(cut=cut)
        while call.advance():
            yield
        empty = candidate.arguments is None and not candidate.problem
        if empty and (call.echo or not candidate.name):
            return None
        yield from _prefer_resent(call)
        candidate.cut = cut and not call.complete
        name = without_control_token(candidate.name or "")
        candidate.name = name or (None if candidate.cut else "")
        raw = f'{{"name": {json.dumps(name, ensure_ascii=False)}, "arguments": {call.text.strip() or "{}"}}}'
        return (yield from self._judge.verdict(candidate, raw))


def _prefer_resent(call: _Assembly) -> Reading[None]:
    """Takes the last fragment for the arguments if it repeats all before it.

    Some engines stream a part, and then send the whole.
    """
    candidate = call.candidate
    whole = call.last_fragment
    earlier = call.text[: -len(whole)]
    damaged = candidate.problem or candidate.repairs - {Repair.SENT_TWICE}
    if damaged and earlier and whole.startswith(earlier):
        repairs = Repairs()
        value = yield from read_whole(whole, repairs)
        if isinstance(value, Object) and not repairs:
            candidate.arguments = value
            candidate.problem = None
            candidate.repairs = repairs
            repairs.add(Repair.SENT_TWICE)


def _identity(outcome: Outcome) -> tuple[str | None, str]:
    if isinstance(outcome, Rejected):
        return outcome.name, outcome.detail
    return outcome.name, json.dumps(json.loads(outcome.arguments, parse_int=float), sort_keys=True)
