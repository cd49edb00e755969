"""What has happened since the start, by model and by tool. Its size is bounded whatever names clients send."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from proxy.core.events import Json, Reason, Rejected
from proxy.trace import Mode, Trace, Would

MAX_MODELS = 50
MAX_TOOLS = 500
OTHER = "(other)"
_LONGEST_NAME = 100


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

    def add(self, trace: Trace) -> frozenset[Figure]:
        """Counts a turn that has ended, and returns the figures to which it has added."""
        model = self._row_of_model(trace)
        declared = {tool["function"]["name"] for tool in trace.tools}
        figures = [Figure(trace.mode, model, "", "turns")]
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
            if not call.problem and (attempt.is_second or call.repairs):
                yield call.name, "second_attempt" if attempt.is_second else "repaired"
    yield from ((tool or None, "lost") for tool in _lost(trace))


def _lost(trace: Trace) -> list[str | None]:
    """Returns the tools of the lost calls. After an error, that is every call that was begun and not sent."""
    if not trace.error:
        return trace.lost
    firsts = {attempt.choice: attempt for attempt in reversed(trace.attempts)}.values()
    outcomes = (
        one for first in firsts if first.details and first.details.reply for one in first.details.reply.outcomes
    )
    begun = Counter(
        one.name
        for one in outcomes
        if not isinstance(one, Rejected) or one.is_failed_call or one.reason is Reason.CUT_OFF
    )
    return list((begun - Counter(call.name for attempt in trace.attempts for call in attempt.calls)).elements())


def _observed(trace: Trace) -> Iterator[tuple[str | None, str]]:
    """Yields the same for replies. Each counts once for its model, under the empty name, and once for each tool."""
    for one in trace.observations:
        names = [str(one.verdict)]
        names += [f"would_{one.would}"] if one.would in (Would.MEND, Would.ASK_AGAIN) else []
        yield from ((tool, name) for tool in ("", *dict.fromkeys(one.tools)) for name in names)
