"""What a turn would do with a first reply that it has not asked for itself. No engine is asked.

Observing, the tests of the cases and the benchmarks all come here, so that they cannot differ from mending.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from proxy.core.events import Event
from proxy.core.reader import Delta, Reader
from proxy.core.rules import Live
from proxy.core.scan.cursor import Reading
from proxy.core.tools.validation import Check, check_here
from proxy.profile import Profile
from proxy.prompt.ask import Ask
from proxy.trace import AttemptRecord
from proxy.turn.attempt import Attempt, rules_for
from proxy.turn.budget import Budget
from proxy.turn.choice import Choice
from proxy.turn.policy import Policy
from proxy.turn.result import Result
from proxy.turn.thought_watch import ThoughtWatch


@dataclass(frozen=True)
class Rehearsal:
    attempt: Attempt
    events: list[Event]
    """What would have gone out while the reply was read."""
    next_step: Ask | Result

    @property
    def asks_again(self) -> bool:
        return isinstance(self.next_step, Ask)


def rehearse(
    ask: Ask,
    policy: Policy,
    profile: Profile,
    deltas: Iterable[Delta],
    *,
    token_limit: int | None = None,
    live: Live = Live.NONE,
    check: Check = check_here,
) -> Reading[Rehearsal]:
    """Reads the reply to `ask`, whose last delta has the finish reason."""
    request = ask.request
    ask = Budget(request, policy, 0).fitted(ask, profile)
    reader = Reader(rules_for(ask, policy, profile, live=live, check=check), profile.prompt_end.opener)
    attempt = Attempt(ask, profile, reader, AttemptRecord(ask.cause, ask.step))
    watch = ThoughtWatch(attempt, policy, token_limit)
    events: list[Event] = []
    for delta in deltas:
        events += (new := (yield from attempt.read(delta)))
        if cause := watch.trigger(new, delta.written):
            events += yield from attempt.stop_in_the_thought(cause)
            break
    choice = Choice(request, policy, live=live)
    yield from choice.receive(attempt)
    return Rehearsal(attempt, events, (yield from choice.next(profile)))
