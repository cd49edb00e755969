"""What has happened since the start, by model and by tool. Its size is bounded whatever names clients send."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from proxy.core.engine_calls import PARSED_BY_THE_ENGINE
from proxy.core.events import Call, FaultKind, Json, Rejected
from proxy.observe.explanations import State, rescue
from proxy.trace import AttemptRecord, Mode, Trace, Would

MAX_MODELS = 50
MAX_TOOLS = 500
OTHER = "(other)"
_LONGEST_NAME = 100
_LOSSES = (FaultKind.SCHEMA, FaultKind.UNREADABLE, FaultKind.UNKNOWN_TOOL, FaultKind.CUT_OFF)


class Figure(NamedTuple):
    """One cell of the totals. The row of a whole model has no `tool`."""

    mode: str
    model: str
    tool: str
    name: str


class Totals:
    def __init__(self) -> None:
        self._since = datetime.now(UTC)
        self._counts: Counter[Figure] = Counter()
        self._models: set[str] = set()
        self._tools: set[tuple[str, str]] = set()

    def add(self, trace: Trace, state: State) -> frozenset[Figure]:
        """Counts a turn that has ended, and returns the figures to which it has added."""
        model = self._row_of_model(trace)
        declared = {tool["function"]["name"] for tool in trace.tools}
        figures = [Figure(trace.mode, model, "", "turns")]
        if trace.mode is Mode.MEND and state is State.FAILED:
            figures.append(Figure(trace.mode, model, "", "failed"))
        for tool, name in _observed(trace) if trace.mode is Mode.OBSERVE else _mended(trace):
            if tool != "":
                figures.append(Figure(trace.mode, model, self._row_of_tool(model, tool, declared), name))
            if tool == "" or trace.mode is Mode.MEND:
                figures.append(Figure(trace.mode, model, "", name))
        figures += {figure._replace(name="turns") for figure in figures if figure.tool}
        self._counts.update(figures)
        return frozenset(figures)

    def view(self) -> Json:
        rows: defaultdict[tuple[str, ...], dict[str, int]] = defaultdict(dict)
        for figure, count in sorted(self._counts.items()):
            rows[figure[:3]][figure.name] = count
        listed = [dict(zip(Figure._fields, row, strict=False)) | {"counts": counts} for row, counts in rows.items()]
        return {"since": self._since.isoformat(), "rows": listed}

    def _row_of_model(self, trace: Trace) -> str:
        """Returns a turn's row. A name that the settings or the engine know has one even after a flood of others."""
        name = _shown(trace.known_model or trace.model or "(no model)")
        if len(self._models) < MAX_MODELS * (2 if trace.known_model else 1):
            self._models.add(name)
        return name if name in self._models else OTHER

    def _row_of_tool(self, model: str, tool: str | None, declared: set[str]) -> str:
        if tool not in declared or tool is None:
            return OTHER
        if len(self._tools) < MAX_TOOLS:
            self._tools.add((model, _shown(tool)))
        return _shown(tool) if (model, _shown(tool)) in self._tools else OTHER


def _shown(name: str) -> str:
    return name[:_LONGEST_NAME].encode(errors="replace").decode()


def _mended(trace: Trace) -> Iterator[tuple[str | None, str]]:
    """Yields a tool and a figure's name for each thing to count. Only what the client got counts as a call."""
    for attempt in trace.attempts:
        for call in attempt.calls:
            yield call.name, "calls"
            if not call.problem and (gain := _gain(attempt, call)):
                yield call.name, gain
    yield from ((tool or None, "lost") for tool in _lost(trace))


def _gain(attempt: AttemptRecord, call: Call) -> str | None:
    """Returns what toolmend did for a sound call. The engine's own call, as it came, is no gain."""
    if attempt.is_second:
        return "second_attempt"
    if call.repairs:
        return "repaired"
    if rescue(attempt, call):
        return "rescued"
    return None if call.dialect == PARSED_BY_THE_ENGINE else "from_raw_text"


def _lost(trace: Trace) -> list[str | None]:
    """Returns the tools of the lost calls. After an error, that is every call that was begun and not sent."""
    if not trace.error:
        return [fault.outcome.name for fault in trace.faults if fault.outcome and fault.kind in _LOSSES]
    firsts = {attempt.choice: attempt for attempt in reversed(trace.attempts)}.values()
    outcomes = (
        one for first in firsts if first.details and first.details.reply for one in first.details.reply.outcomes
    )
    begun = Counter(
        one.name
        for one in outcomes
        if not isinstance(one, Rejected) or one.is_failed_call or one.reason is FaultKind.CUT_OFF
    )
    return list((begun - Counter(call.name for attempt in trace.attempts for call in attempt.calls)).elements())


def _observed(trace: Trace) -> Iterator[tuple[str | None, str]]:
    """Yields the same for replies. Each counts once for its model, under the empty name, and once for each tool."""
    for one in trace.observations:
        for tool, verdict in (("", one.verdict), *one.tools.items()):
            yield tool, str(verdict)
            if one.would in (Would.MEND, Would.ASK_AGAIN) and not (tool and verdict.is_good):
                yield tool, f"would_{one.would}"
