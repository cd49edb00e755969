"""Sends each request both ways, a few at a time, and collects what changed."""

import asyncio
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from decimal import Decimal

from proxy.core.events import Call, Json
from proxy.core.tools.schema import folded
from proxy.errors import ProxyError
from proxy.observe.explanations import explain
from proxy.recording.capture import recording_of
from proxy.recording.format import Recording
from proxy.trace import Verdict
from proxy.trial.case import Case
from proxy.trial.runner import DIRECT, TOOLMEND, Runner, TracedAnswer
from proxy.trial.scoring import Change, Totals, change, shown, verdict_on


@dataclass(frozen=True)
class Pair:
    """One request as it was sent, and what came back each way."""

    case: Case
    direct: TracedAnswer
    toolmend: TracedAnswer
    direct_verdict: Verdict
    toolmend_verdict: Verdict

    @property
    def is_alike(self) -> bool:
        """Returns whether both ways gave the same.

        Two right replies may differ in their calls, but not in whether they leave one in the text.
        """
        has_same_calls = sorted(map(_value, self.direct.calls)) == sorted(map(_value, self.toolmend.calls))
        are_both_right = self.direct_verdict is self.toolmend_verdict is Verdict.RIGHT
        leave_the_same = self.direct.has_call_in_content == self.toolmend.has_call_in_content
        return (has_same_calls or are_both_right) and leave_the_same

    @property
    def has_other_values(self) -> bool:
        """Returns whether a call that the engine alone sent readably is not among toolmend's, with nobody to say why.

        A value that fits the schema is no better than the one that the model meant, unless `expected` says so.
        """
        ours = {_said(call) for call in self.toolmend.calls}
        theirs = {said for call in self.direct.calls if (said := _said(call))}
        return self.case.expected is None and bool(ours) and not theirs <= ours

    @property
    def change(self) -> Change:
        return _change([self])


def _change(pairs: list[Pair]) -> Change:
    return change(
        [pair.direct_verdict for pair in pairs],
        [pair.toolmend_verdict for pair in pairs],
        are_alike=all(pair.is_alike for pair in pairs),
        has_other_values=any(pair.has_other_values for pair in pairs),
    )


def _said(call: Call) -> str | None:
    """Returns a call's values as a person reads them, so that `"5"` and `5` are one. It is None if it is unreadable."""

    def plain(value: object) -> object:
        if isinstance(value, dict):
            return sorted((folded(key), repr(plain(one))) for key, one in value.items())
        if isinstance(value, list):
            return [plain(one) for one in value]
        if isinstance(value, str):
            with suppress(ValueError):
                return plain(json.loads(value, parse_int=Decimal, parse_float=Decimal))
        return value.normalize() if isinstance(value, Decimal) else value

    try:
        return repr(plain(json.loads(call.arguments, parse_int=Decimal, parse_float=Decimal)))
    except (ValueError, RecursionError):
        return None


def _value(call: Call) -> tuple[str, str]:
    """Returns a call's name and arguments, without their spacing and the order of their keys."""
    if call.problem:
        return call.name, call.arguments
    return call.name, json.dumps(json.loads(call.arguments, parse_int=Decimal), sort_keys=True, default=repr)


class Comparison:
    """Sends cases both ways, and counts the results.

    `finished` hears of each request when all its repeats are in, with the recording of its most telling one.
    """

    def __init__(self, runner: Runner, repeats: int, finished: Callable[[int, Json, Recording], None]) -> None:
        self._runner = runner
        self._repeats = repeats
        self._finished = finished
        self._totals = {DIRECT: Totals(), TOOLMEND: Totals()}
        self._results: dict[int, Json] = {}

    async def run(self, cases: list[Case], concurrency: int) -> None:
        waiting = enumerate(cases)
        await asyncio.gather(*(self._work(waiting) for _ in range(concurrency)))

    def report(self) -> Json:
        results = [result for _, result in sorted(self._results.items())]
        return {way: asdict(totals) for way, totals in self._totals.items()} | {"requests": results}

    async def _work(self, waiting: Iterator[tuple[int, Case]]) -> None:
        for at, case in waiting:
            with suppress(ProxyError):  # the turn will meet it again
                await self._runner.prepare(case)
            self._finish(at, [await self._pair(case, at, repeat) for repeat in range(self._repeats)])

    async def _pair(self, case: Case, at: int, repeat: int) -> Pair:
        """Sends one case both ways.

        Both ways get one seed, so that chance is not taken for a change. They take turns at the cold cache.
        """
        seed = case.body.get("seed")
        seeded = case.as_chat(seed=repeat + (seed if isinstance(seed, int) else at * self._repeats + 1))
        order = (TOOLMEND, DIRECT) if (at + repeat) % 2 else (DIRECT, TOOLMEND)
        answers = {way: await self._runner.ask(way, seeded) for way in order}
        direct = answers[DIRECT]
        toolmend = answers[TOOLMEND]
        return Pair(seeded, direct, toolmend, verdict_on(seeded, direct), verdict_on(seeded, toolmend))

    def _finish(self, at: int, pairs: list[Pair]) -> None:
        for pair in pairs:
            self._totals[DIRECT].add(pair.case, pair.direct, pair.direct_verdict)
            self._totals[TOOLMEND].add(pair.case, pair.toolmend, pair.toolmend_verdict)
        direct = [pair.direct_verdict for pair in pairs]
        toolmend = [pair.toolmend_verdict for pair in pairs]
        overall = _change(pairs)
        telling = max(
            pairs, key=lambda one: (one.change is overall, one.toolmend_verdict is Verdict.ERROR, one.has_other_values)
        )
        self._results[at] = {
            "name": telling.case.name,
            "change": overall,
            "other_values": telling.has_other_values,
            DIRECT: {"verdicts": direct} | shown(telling.direct),
            TOOLMEND: {"verdicts": toolmend} | shown(telling.toolmend),
            "notes": explain(telling.toolmend.trace),
        }
        self._finished(at, self._results[at], self._recording(telling))

    def _recording(self, pair: Pair) -> Recording:
        """Returns a recording of the turn through toolmend.

        The direct exchange stands first in it, and a replay passes over that.
        """
        trace = pair.toolmend.trace
        both = replace(trace, exchanges=[*pair.direct.trace.exchanges, *trace.exchanges])
        recording = recording_of(both, self._runner.policy)
        recording.header.about = f"Directly: {pair.direct_verdict}. Through toolmend: {pair.toolmend_verdict}."
        if pair.case.expected is not None:
            recording.request.expected = [c.model_dump(by_alias=True, exclude_unset=True) for c in pair.case.expected]
        return recording
