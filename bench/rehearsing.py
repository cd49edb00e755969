"""What a turn would do with a reply from a log. The product's own `Choice` decides, and no engine is asked."""

from proxy.core.reader import Delta
from proxy.core.scan.cursor import run_to_end
from proxy.profile import Profile
from proxy.request.chat import read_request
from proxy.turn.follow_ups.base import first_ask
from proxy.turn.policy import Policy
from proxy.turn.rehearsal import Rehearsal, rehearse

PIECE = 64
"""The most characters in a delta. Each delta counts as one token, so a limit is scaled to match."""
PROFILE = Profile(continues=True)


def rehearsed(
    raw: str, functions: list[dict], *, finish: str = "stop", room: float | None = None, prompt: str = ""
) -> Rehearsal:
    """`room` is the token limit, as a multiple of the reply's length."""
    tools = [{"type": "function", "function": function} for function in functions]
    request = read_request({"messages": [{"role": "user", "content": prompt or "Go."}], "tools": tools})
    size = min(PIECE, max(4, len(raw) // 1000))
    deltas = [Delta(raw[at : at + size], written=at // size + 1) for at in range(0, len(raw), size)]
    limit = room and round(room * len(deltas))
    policy = Policy()
    return run_to_end(
        rehearse(first_ask(request, policy), policy, PROFILE, [*deltas, Delta(finish=finish)], token_limit=limit)
    )
