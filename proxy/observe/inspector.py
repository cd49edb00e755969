"""The recent turns that the inspector shows, kept within a bound on their number and their size."""

import secrets
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from operator import itemgetter

from proxy import jsonio
from proxy.core.events import Json
from proxy.observe.explanations import Remark, State, remarks_on, state_of
from proxy.observe.totals import Figure, Totals
from proxy.observe.turn_view import request_view, view_of
from proxy.recording.capture import recording_of
from proxy.trace import Trace
from proxy.turn.policy import PolicyFor

MAX_TURNS = 200
MAX_BYTES = 32 << 20
"""Both limits apply to good and to troubled turns separately, so that good ones never push the others out."""
MAX_UNREAD = 20
"""Requests that were refused unread, as for a wrong key. Anyone can send them, so they have a small shelf."""
_LONGEST_REASON = 200
_TOO_LARGE = Remark(State.OK, "This turn is too large to keep. Use --record.")
_SEARCHED = ("id", "trace_id", "ids", "model", "outcome", "notes", "received", "attempts", "messages", "body")
_NOT_TEXT = ("kind", "state", "role", "used", "ending", "title", "additions")
_RUNNING = "running"


@dataclass(frozen=True)
class Kept:
    """One turn. `words` is its text without letter case, for the search."""

    summary: Json
    detail: bytes
    recording: bytes
    words: bytes
    shelf: str
    figures: frozenset[Figure]

    @property
    def size(self) -> int:
        return len(self.detail) + len(self.recording) + len(self.words)


def _folded(text: str) -> bytes:
    return text.casefold().encode(errors="replace")


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _texts([inner for key, inner in value.items() if key not in _NOT_TEXT])
    elif isinstance(value, list):
        for inner in value:
            yield from _texts(inner)
    elif isinstance(value, tuple):  # a stretch of a reply, after its kind
        yield value[1]


def _words(detail: Json) -> bytes:
    return _folded("\n".join(_texts([detail.get(name) for name in _SEARCHED])))


def _is_small(trace: Trace) -> bool:
    return trace.size + sum(map(len, trace.sent or ())) < MAX_BYTES


@dataclass
class _Begun:
    """A turn with its key and its start. The key is random, so that after a restart an old address leads nowhere."""

    trace: Trace
    key: str = field(default_factory=lambda: secrets.token_hex(8))
    time: datetime = field(default_factory=lambda: datetime.now(UTC))

    def summary(self, state: str, reason: str = "") -> Json:
        trace = self.trace
        observed = f"observed: {trace.observations[0].verdict}" if trace.observations else ""
        return {
            "key": self.key,
            "id": trace.id,
            "trace_id": trace.spans and trace.spans.trace_id,
            "time": self.time.isoformat(timespec="microseconds"),
            "api": trace.api,
            "engine": ", ".join(filter(None, [trace.engine, trace.route])),
            "model": (trace.model or "")[:100],
            "outcome": "in progress" if state == _RUNNING else observed or trace.outcome,
            "calls": [call.name[:100] for call in trace.calls[:10]],
            "state": state,
            "mode": trace.mode,
            "reason": reason[:_LONGEST_REASON],
        }

    @cached_property
    def request_words(self) -> bytes:
        return _words(self.summary(_RUNNING) | (request_view(self.trace) if _is_small(self.trace) else {}))

    def has(self, word: bytes) -> bool:
        """Returns whether a turn in progress has a word. That may be an id which the client has just had."""
        sent = b"".join(self.trace.sent or ()) if _is_small(self.trace) else b""
        return word in self.request_words or word in _folded(self.trace.response_id) or word in sent.lower()

    def detail_so_far(self) -> bytes:
        seconds = (datetime.now(UTC) - self.time).total_seconds()
        note = Remark(State.OK, f"This turn has been in progress for {seconds:.0f} s.")
        view = view_of(self.trace) if _is_small(self.trace) else {}
        return jsonio.dumps(self.summary(_RUNNING) | view | {"notes": [asdict(note)], "has_recording": False})


class Inspector:
    """The turns that are in progress, and the latest of those that have ended. A turn keeps its key when it ends."""

    def __init__(self, policy_for: PolicyFor) -> None:
        self.turns: dict[str, Kept] = {}
        self._running: dict[int, _Begun] = {}
        self._policy_for = policy_for
        self._totals = Totals()
        self._dropped: Counter[str] = Counter()

    def totals(self) -> Json:
        return self._totals.view() | {"dropped": dict(self._dropped)}

    def search(self, query: str, figure: Figure | None = None) -> list[Json]:
        """Returns the turns that have every word and have added to the figure, the one that began last first."""
        wanted = _folded(query).split()
        counted = (turn for turn in self.turns.values() if figure is None or figure in turn.figures)
        found = [turn.summary for turn in counted if all(word in turn.words for word in wanted)]
        running = (turn for turn in self._running.values() if figure is None and all(map(turn.has, wanted)))
        return sorted([*found, *(turn.summary(_RUNNING) for turn in running)], key=itemgetter("time"), reverse=True)

    def detail(self, key: str) -> bytes | None:
        if key in self.turns:
            return self.turns[key].detail
        return next((turn.detail_so_far() for turn in self._running.values() if turn.key == key), None)

    def begin(self, trace: Trace) -> None:
        """Lists a turn whose request has been read."""
        if trace.sent is not None:
            self._running[id(trace)] = _Begun(trace)

    def __call__(self, trace: Trace) -> None:
        if trace.sent is None:
            return
        begun = self._running.pop(id(trace), None) or _Begun(trace)
        self.turns[begun.key] = kept = self._kept(begun)
        shelf = [key for key, turn in self.turns.items() if turn.shelf == kept.shelf]
        size = sum(self.turns[key].size for key in shelf)
        while len(shelf) > (MAX_UNREAD if kept.shelf == "unread" else MAX_TURNS) or size > MAX_BYTES:
            size -= self.turns.pop(shelf.pop(0)).size
            self._dropped[kept.shelf] += 1

    def _kept(self, begun: _Begun) -> Kept:
        trace = begun.trace
        notes = remarks_on(trace)
        state = state_of(notes)
        failures = [note.text for note in notes if note.state is State.FAILED]
        summary = begun.summary(state, failures[-1 if trace.error else 0] if failures else "")
        shelf = "unread" if trace.body is None else "good" if state is State.OK else "troubled"
        figures = frozenset() if shelf == "unread" else self._totals.add(trace, state)

        def kept(view: Json, notes: list[Remark], recording: bytes) -> Kept:
            detail = summary | view | {"notes": list(map(asdict, notes)), "has_recording": bool(recording)}
            return Kept(summary, jsonio.dumps(detail), recording, _words(detail), shelf, figures)

        if _is_small(trace):
            recording = b"" if trace.body is None else recording_of(trace, self._policy_for(trace.model)).encode()
            whole = kept(view_of(trace), notes, recording)
            if whole.size < MAX_BYTES:
                return whole
        return kept({}, [_TOO_LARGE, *notes], b"")
