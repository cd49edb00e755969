"""One choice of a turn: what to ask the model next, and what the client gets in the end. It does no I/O.

toolmend mends how a call is written, and never what it says. The calls that it delivers are those of one reply.
"""

from collections import deque

from proxy.core.rules import Live
from proxy.core.scan.cursor import Reading
from proxy.errors import ProxyError, StepError
from proxy.profile import Profile
from proxy.prompt.ask import Ask
from proxy.request.chat import ChatRequest
from proxy.turn.attempt import Attempt
from proxy.turn.budget import Budget
from proxy.turn.follow_ups.answer_format import FitTheFormat
from proxy.turn.follow_ups.base import FirstReply, FollowUp
from proxy.turn.follow_ups.faulty_calls import AnswerTheCalls, GoOnInTheCall
from proxy.turn.follow_ups.forbidden import AskForWords
from proxy.turn.follow_ups.forced import BeginTheCall, ConstrainTheCall, DemandAgain, ThinkFirst
from proxy.turn.follow_ups.stalls import GoOnAfterAnAnnouncement, GoOnAfterNothing, SayItWasEmpty
from proxy.turn.follow_ups.thoughts import EndTheThought
from proxy.turn.policy import Policy
from proxy.turn.replies import Replies
from proxy.turn.result import Result, result_of

_AFTER_A_STALL = (EndTheThought, GoOnAfterNothing, SayItWasEmpty, GoOnAfterAnAnnouncement)


def follow_ups_for(request: ChatRequest) -> tuple[type[FollowUp], ...]:
    """Returns what may be asked for a request, from what keeps the most of the model's reply to what keeps least."""
    if request.forced:
        return ThinkFirst, GoOnInTheCall, BeginTheCall, ConstrainTheCall, DemandAgain
    if request.forbids_calls:
        return FirstReply, EndTheThought, AskForWords
    may_stall = not request.has_own_grammar and not request.continues
    return FirstReply, *(_AFTER_A_STALL if may_stall else ()), GoOnInTheCall, AnswerTheCalls, FitTheFormat


class Choice:
    """Call `next`, and hand what came of its ask to `receive` or `fail`, until `next` returns a result.

    A first reply that was got without asking can be handed to `receive` at once.
    """

    def __init__(self, request: ChatRequest, policy: Policy, index: int = 0, *, live: Live = Live.NONE) -> None:
        self._policy = policy
        self._replies = Replies(request, live)
        self._budget = Budget(request, policy, index)
        self._follow_ups = follow_ups_for(request)
        self._untried = deque(self._follow_ups)
        self._asking: FollowUp = FirstReply(self._replies, policy)

    def next(self, profile: Profile) -> Reading[Ask | Result]:
        while self._untried:
            self._asking = self._untried.popleft()(self._replies, self._policy)
            ask = yield from self._asking.ask(profile)
            if ask and self._budget.allows(ask, profile):
                return self._budget.fitted(ask, profile)
        return result_of(self._replies, self._policy, is_out_of_tokens=self._budget.is_out_of_tokens)

    def receive(self, attempt: Attempt) -> Reading[None]:
        """Takes the answer to the last ask. If it is accepted, the reply has changed and is looked at anew."""
        self._budget.charge(attempt)
        if (yield from self._asking.accept(attempt)):
            self._untried = deque(self._follow_ups)

    def fail(self, error: ProxyError) -> None:
        """Takes the error of an attempt of which the client has seen nothing. It raises if the turn needed that one."""
        if self._asking.is_fatal(error):
            raise error
        if not isinstance(error, StepError):
            self._budget.note_failure()
