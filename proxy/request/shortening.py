"""What may be taken out of a history that does not fit the model's context."""

from dataclasses import replace

from proxy.request.chat import ChatRequest


def without_given_back(request: ChatRequest) -> ChatRequest:
    messages = [
        {key: value for key, value in message.items() if key != "reasoning"} if at in request.given_back else message
        for at, message in enumerate(request.messages)
    ]
    return replace(request, messages=messages, given_back=frozenset())
