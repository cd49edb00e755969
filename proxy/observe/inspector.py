"""The recent turns that the inspector shows, kept within a bound on their number and their size."""

import itertools
from collections import OrderedDict
from dataclasses import dataclass

from proxy import jsonio
from proxy.core.events import Json
from proxy.observe.explanations import explain
from proxy.recording.format import recording_of
from proxy.trace import RawReply, Trace
from proxy.turn.policy import PolicyFor

MAX_TURNS = 200
MAX_BYTES = 32 << 20


@dataclass(frozen=True)
class Kept:
    summary: Json
    detail: bytes
    recording: bytes

    @property
    def size(self) -> int:
        return len(self.detail) + len(self.recording)


def highlighted(reply: RawReply) -> list[tuple[str, str]]:
    """The whole raw reply as stretches of one kind each. A span inside another shows through it."""
    kinds = ["content", "reasoning", "markup", "rejected", "call"]
    edges = [(span.start, 1, span.kind) for span in reply.spans] + [(span.end, -1, span.kind) for span in reply.spans]
    depths = dict.fromkeys(kinds, 0) | {"content": 1}
    stretches = []
    start = 0
    for at, step, kind in (*sorted(edges), (len(reply.text), 0, "content")):
        if at > start:
            stretches.append((next(k for k in reversed(kinds) if depths[k] > 0), reply.text[start:at]))
            start = at
        depths[kind] += step
    return stretches


class Inspector:
    def __init__(self, policy_for: PolicyFor) -> None:
        self.turns: OrderedDict[int, Kept] = OrderedDict()
        self._policy_for = policy_for
        self._numbers = itertools.count(1)
        self._size = 0

    def __call__(self, trace: Trace) -> None:
        if trace.body is None:
            return
        number = next(self._numbers)
        recording = recording_of(trace, self._policy_for(trace.model))
        summary = {
            "number": number,
            "id": trace.id,
            "time": recording.header.time,
            "api": trace.api,
            "model": (trace.model or "")[:100],
            "outcome": trace.outcome,
            "calls": [call.name[:100] for call in trace.calls[:10]],
            "trouble": trace.troubled,
        }
        detail = {
            "engine": f"{trace.engine}, {recording.header.recipe.route}" if trace.engine else "",
            "replies": list(map(highlighted, trace.replies)),
            "choices": [choice.model_dump() for choice in recording.result.choices],
            "notes": explain(trace),
        }
        kept = Kept(summary, jsonio.dumps(summary | detail), recording.encode())
        if kept.size > MAX_BYTES // 2:
            detail |= {"replies": [], "choices": [], "notes": ["This turn is too large to keep. Use --record."]}
            kept = Kept(summary, jsonio.dumps(summary | detail), b"")
        self.turns[number] = kept
        self._size += kept.size
        while len(self.turns) > MAX_TURNS or self._size > MAX_BYTES:
            self._size -= self.turns.popitem(last=False)[1].size
