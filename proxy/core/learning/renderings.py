"""A few turns made of sentinel words, and what a template's renderings of them show of the model's own reply.

Every assistant turn has a later message after it, since llama.cpp takes a last one for the start of the reply.
"""

import json
import re
from dataclasses import dataclass

from proxy.core.events import Json

QUESTION = "Hello. Qzask"
ANSWER = "Qzanswer"
NEXT_QUESTION = "Qznext"
REASONING = "Qzthought"
RESULT = "Qzresult"
NAME = "qzname"
KEYS = ("qzkeya", "qzkeyb")
VALUES = ("Qzvaluea", "Qzvalueb")
OTHER_VALUES = ("Qzvaluec", "Qzvalued")
CALL_IDS = ("qzcallid0", "qzcallid1")

PARAMETERS: Json = {
    "type": "object",
    "properties": {key: {"type": "string", "description": "Any text."} for key in KEYS},
    "required": list(KEYS),
}
TOOLS = [{"type": "function", "function": {"name": NAME, "description": "Echo.", "parameters": PARAMETERS}}]

_LONGEST = 8000
_PIECE = re.compile(r"<[^<>]*>|\[/?\w+\]|.", re.DOTALL)


def arguments(values: tuple[str, str]) -> str:
    return json.dumps(dict(zip(KEYS, values, strict=True)))


def _calling(*values: tuple[str, str], **more: str) -> list[Json]:
    calls = [
        {"id": CALL_IDS[at], "type": "function", "function": {"name": NAME, "arguments": arguments(one)}}
        for at, one in enumerate(values)
    ]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": RESULT} for call in calls]
    return [{"role": "assistant", "content": "", "tool_calls": calls, **more}, *results]


_ASKED = {"role": "user", "content": QUESTION}
CONVERSATIONS: dict[str, list[Json]] = {
    "question": [_ASKED],
    "answer": [_ASKED, {"role": "assistant", "content": ANSWER}, {"role": "user", "content": NEXT_QUESTION}],
    "call": [_ASKED, *_calling(VALUES)],
    "two_calls": [_ASKED, *_calling(VALUES, OTHER_VALUES)],
    "reasoning": [_ASKED, *_calling(VALUES, reasoning=REASONING)],
}


@dataclass(frozen=True)
class Renderings:
    """The prompt for each of the conversations. One that the template refused is empty."""

    question: str = ""
    answer: str = ""
    call: str = ""
    two_calls: str = ""
    reasoning: str = ""

    @classmethod
    def of(cls, prompts: dict[str, str]) -> "Renderings":
        """Returns the renderings from the question on.

        What stands before the question teaches nothing, and may hold the time. A huge prompt counts as refused.
        """
        tails = {name: "".join(prompt.partition(QUESTION)[1:]) for name, prompt in prompts.items()}
        return cls(**{name: tail for name, tail in tails.items() if len(tail) <= _LONGEST})

    def after_prompt(self, rendering: str) -> str:
        """Returns what a rendering has beyond the question's prompt.

        A marker counts as one piece, whole or not at all.
        """
        prompt, whole = (_PIECE.findall(text.partition(QUESTION)[2]) for text in (self.question, rendering))
        shared = next((at for at, piece in enumerate(prompt) if whole[at : at + 1] != [piece]), len(prompt))
        return "".join(whole[shared:])
