"""The recent turns that the inspector shows, kept within a bound on their number and their size."""

import secrets
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import UTC, datetime

from proxy import jsonio
from proxy.core.events import Json
from proxy.observe.explanations import Note, State, notes_on, state_of
from proxy.observe.turn_view import view_of
from proxy.recording.format import recording_of
from proxy.trace import Trace
from proxy.turn.policy import PolicyFor

MAX_TURNS = 200
MAX_BYTES = 64 << 20
MAX_UNREAD = 20
"""Requests that were refused unread, as for a wrong key. Anyone can send them, so they must not push the rest out."""
_TOO_LARGE = Note(State.OK, "This turn is too large to keep. Use --record.")
_SEARCHED = ("id", "model", "outcome", "notes", "received", "attempts", "messages", "body")
_NOT_TEXT = ("kind", "state", "role", "used", "finish")


@dataclass(frozen=True)
class Kept:
    """One turn. `words` is its text without letter case, for the search."""

    summary: Json
    detail: bytes
    recording: bytes
    words: bytes
    is_unread: bool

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


class Inspector:
    """The recent turns, by key.

    A turn's key is random, so that after a restart an old address leads to no other turn.
    """

    def __init__(self, policy_for: PolicyFor) -> None:
        self.turns: dict[str, Kept] = {}
        self._policy_for = policy_for
        self._size = 0

    def search(self, query: str) -> list[Json]:
        """Returns the turns that have every word, newest first."""
        wanted = _folded(query).split()
        return [turn.summary for turn in reversed(self.turns.values()) if all(word in turn.words for word in wanted)]

    def __call__(self, trace: Trace) -> None:
        if trace.sent is None:
            return
        key = secrets.token_hex(8)
        self.turns[key] = self._kept(key, trace)
        self._size += self.turns[key].size
        unread = [key for key, turn in self.turns.items() if turn.is_unread]
        if len(unread) > MAX_UNREAD:
            self._size -= self.turns.pop(unread[0]).size
        while len(self.turns) > MAX_TURNS or self._size > MAX_BYTES:
            self._size -= self.turns.pop(next(iter(self.turns))).size

    def _kept(self, key: str, trace: Trace) -> Kept:
        assert trace.sent
        notes = notes_on(trace)
        summary = {
            "key": key,
            "id": trace.id,
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "api": trace.api,
            "engine": ", ".join(filter(None, [trace.engine, trace.route])),
            "model": (trace.model or "")[:100],
            "outcome": trace.outcome,
            "calls": [call.name[:100] for call in trace.calls[:10]],
            "state": state_of(notes),
        }

        def kept(view: Json, notes: list[Note], recording: bytes) -> Kept:
            detail = summary | view | {"notes": list(map(asdict, notes)), "has_recording": bool(recording)}
            words = _folded("\n".join(_texts([detail.get(name) for name in _SEARCHED])))
            return Kept(summary, jsonio.dumps(detail), recording, words, is_unread=trace.body is None)

        if trace.size + len(trace.sent.body) < MAX_BYTES // 2:
            recording = b"" if trace.body is None else recording_of(trace, self._policy_for(trace.model)).encode()
            whole = kept(view_of(trace), notes, recording)
            if whole.size < MAX_BYTES // 2:
                return whole
        return kept({}, [_TOO_LARGE, *notes], b"")
