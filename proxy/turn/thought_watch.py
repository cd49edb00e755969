"""When a model that is still thinking has thought enough. It watches one reply until the first word of its answer."""

from functools import partial

from proxy.core.events import Event, Reasoning
from proxy.core.mending.loops import Loops
from proxy.request.chat import ChatRequest, text_of
from proxy.trace import Cause
from proxy.turn.attempt import Attempt
from proxy.turn.policy import Policy

_SHARE_OF_THE_ANSWER = 4
_MOST_KEPT_FOR_THE_ANSWER = 4096
_SHORT_THOUGHT = 16
_SHORT_CALL = 48
"""Less room than so many tokens would end the thought for nothing."""
_LONG_TOKEN = 4.5
"""Few texts have more characters in their average token. It tells when an engine sends several tokens at once."""


class ThoughtWatch:
    """Counts the tokens of one reply's thought, and says when it is to be ended. `limit` is the reply's room."""

    def __init__(self, attempt: Attempt, policy: Policy, limit: int | None) -> None:
        ask = attempt.ask
        self._attempt = attempt
        self._tokens = 0
        self._characters = 0
        self._limits: dict[Cause, int] = {}
        self._loops: Loops | None = None
        self._has_looped = False
        if not ask.may_end_thought or not attempt.profile.continues:
            return
        if ask.thought_limit is not None:
            self._limits[Cause.BUDGET] = ask.thought_limit
        limit = limit or 0
        least = _SHORT_CALL if limit >= _SHORT_CALL + _SHORT_THOUGHT else 0
        kept = min(max(limit // _SHARE_OF_THE_ANSWER, least), _MOST_KEPT_FOR_THE_ANSWER)
        if policy.reask and kept and ask.request.declarations:
            self._limits[Cause.TOKEN_LIMIT] = limit - kept
        self._loops = Loops(partial(_text_of, ask.request)) if policy.reask else None

    def trigger(self, events: list[Event], counted: int = 0) -> Cause | None:
        """Takes the events of one more delta, and the engine's own count of the tokens so far if there is one."""
        self._tokens += 1
        thought = "".join([event.text for event in events if type(event) is Reasoning])
        if not thought:
            return None
        attempt = self._attempt
        self._characters += len(thought)
        attempt.thought_tokens = self._tokens = counted or max(self._tokens, int(self._characters / _LONG_TOKEN))
        self._has_looped |= self._loops is not None and self._loops.add(thought)
        cause = Cause.LOOP if self._has_looped else None
        for limit_cause, limit in self._limits.items():
            if self._tokens >= limit:
                cause = cause or limit_cause
        return cause if cause and _can_be_cut(attempt) else None


def _can_be_cut(attempt: Attempt) -> bool:
    """Returns whether the model is thinking, and is not in the middle of a marker or of a call that it weighs."""
    reply = attempt.reply
    is_thinking = not (reply.finish or reply.outbox.content.size or reply.findings.outcome_count)
    return is_thinking and reply.cursor.at == reply.cursor.size and attempt.thought_block is not None


def _text_of(request: ChatRequest) -> str:
    """Returns what the model may copy. Its own earlier reasoning is not among that, since it may have looped too."""
    contents = (text_of(message["content"]) for message in request.messages)
    calls = (call["function"]["arguments"] for message in request.messages for call in message.get("tool_calls", ()))
    return "\n".join([*contents, *calls])
