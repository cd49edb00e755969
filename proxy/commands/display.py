"""Showing a model's text in a terminal, where it must stay text."""

import re

from proxy.recording.format import RecordedChoice

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LABEL_WIDTH = 14


def harmless(text: str) -> str:
    """Returns the text with control characters as escapes, which are also valid inside a JSON string."""
    return _CONTROL.sub(lambda character: f"\\u{ord(character[0]):04x}", text)


def show(label: str, text: str) -> None:
    print(f"  {label:<{_LABEL_WIDTH}}" + harmless(text).replace("\n", "\n" + " " * (_LABEL_WIDTH + 2)))


def show_choice(choice: RecordedChoice) -> None:
    for label, text in (("reasoning", choice.reasoning), ("content", choice.content)):
        if text:
            show(label, text)
    for call in choice.calls:
        show("call", f"{call.name} {call.arguments}")
    if choice.finish_reason:
        show("finish", choice.finish_reason)
