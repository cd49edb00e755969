"""What may be taken out of a history that does not fit the model's context."""

from dataclasses import replace

from proxy.core.events import Json
from proxy.request.chat import ChatRequest, text_of

_SIZE_OF_A_TURN = 20


def without_given_back(request: ChatRequest) -> ChatRequest:
    messages = [
        {key: value for key, value in message.items() if key != "reasoning"} if at in request.given_back else message
        for at, message in enumerate(request.messages)
    ]
    return replace(request, messages=messages, given_back=frozenset())


def without_oldest_turns(request: ChatRequest, *, as_few_as_may_be: bool) -> ChatRequest | None:
    """Returns the request without a quarter to a half of its history, or a sixteenth, or None if nothing more may go.

    System messages, the newest question and the newest turn stay, and a call is never parted from its results.
    """
    messages = request.messages
    starts = [at for at, message in enumerate(messages) if message["role"] in ("user", "assistant")]
    question = max((at for at in starts if messages[at]["role"] == "user"), default=-1)
    old = [at for at in range(max(starts, default=0)) if at != question and messages[at]["role"] != "system"]
    if not old:
        return None
    # A power of two stays the same while the history grows, so the prompt's start does too, and the cache hits.
    size = sum(_size(messages[at]) for at in old)
    to_drop = size // 16 if as_few_as_may_be else 1 << (size // 4).bit_length()
    dropped = set()
    for at in old:
        may_come_first = messages[at]["role"] == ("user" if at < question else "assistant")
        if to_drop <= 0 and may_come_first:
            break
        dropped.add(at)
        to_drop -= _size(messages[at])
    return replace(request, messages=[message for at, message in enumerate(messages) if at not in dropped])


def _size(message: Json) -> int:
    arguments = sum(len(call["function"]["arguments"]) for call in message.get("tool_calls", ()))
    return _SIZE_OF_A_TURN + len(text_of(message["content"])) + arguments
