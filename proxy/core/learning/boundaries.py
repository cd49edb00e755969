"""The control tokens with which a template sets one turn apart from the next."""

import re

from proxy.core.dialects.vocabulary import Vocabulary
from proxy.core.learning.turns import TurnMarkup

_TOKEN = re.compile(r"<[^<>{}\s\"]{1,40}>|\[/?[A-Z_]{4,40}\]|\[e~\[|\]~!?b\]")
_ROLE = re.compile(r"\w{0,16}")


def turn_header(turns: TurnMarkup) -> str:
    """Returns the control token that begins the user's turn, with the role after it. Empty if there is none."""
    text = turns.to_user.removeprefix(turns.end).lstrip()
    token = _TOKEN.match(text)
    role = token and _ROLE.match(text, token.end())
    header = text[: role.end()] if role else ""
    return "" if header in turns.to_model + turns.call else header


def turn_end(turns: TurnMarkup, known: Vocabulary) -> str:
    """Returns the token that ends the model's turn. Empty if it ends only a message, or is also a tag of HTML."""
    is_ambiguous = turns.end in known.message_ends or turns.end == "</s>" or turns.end in turns.call
    return turns.end if _TOKEN.fullmatch(turns.end) and not is_ambiguous else ""


def boundary_tokens(turns: TurnMarkup, known: Vocabulary) -> frozenset[str]:
    """Returns the tokens around a user's message, but for those of a reasoning block that the prompt opens."""
    of_reasoning = {*known.reasoning_blocks, *known.reasoning_closers, *(turns.reasoning_block or ())}
    return frozenset(_TOKEN.findall(turns.to_user + turns.to_model)) - of_reasoning
