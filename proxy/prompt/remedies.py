"""What may be changed in a request that the engine has refused, and which words of its refusal call for each change."""

import re
from enum import StrEnum


class Remedy(StrEnum):
    """One change to a refused request. They are tried in this order."""

    ONE_CALL_A_TURN = "one_call_a_turn"
    MISTRAL_IDS = "mistral_ids"
    LEADING_SYSTEM_ONLY = "leading_system_only"
    ALTERNATING = "alternating"
    TOOLS_IN_MESSAGES = "tools_in_messages"
    NO_USAGE = "no_usage"
    FREE_CHOICE = "free_choice"
    LOOSE_CONSTRAINT = "loose_constraint"
    NO_CONSTRAINT = "no_constraint"


_ABOUT_A_SCHEMA = r"schema|grammar|pattern|regex|\$ref|response_format|guided|structured"
_WORDS = {
    # Llama 3.1: "This model only supports single tool-calls at once!"
    Remedy.ONE_CALL_A_TURN: r"single tool.?call|one tool.?call",
    # Mistral: "Tool call IDs should be alphanumeric strings with length 9!"
    Remedy.MISTRAL_IDS: r"\bids?\b.*(length.{0,4} 9|\b9 (char|alpha))",
    # Qwen 3.5: "System message must be at the beginning."
    Remedy.LEADING_SYSTEM_ONLY: r"system message.*(beginning|first|start)|role 'system' after",
    # Gemma 2: "Conversation roles must alternate user/assistant/user/assistant/..."
    Remedy.ALTERNATING: r"must alternate|system role not supported",
    Remedy.TOOLS_IN_MESSAGES: r"does not support tools|--enable-auto-tool-choice|--tool-call-parser|requires --jinja",
    Remedy.NO_USAGE: r"stream_options",
    Remedy.FREE_CHOICE: r"tool.choice",
    Remedy.LOOSE_CONSTRAINT: _ABOUT_A_SCHEMA,
    Remedy.NO_CONSTRAINT: _ABOUT_A_SCHEMA,
}
_MAX_MESSAGE = 2000


def remedies_for(message: str) -> list[Remedy]:
    """Those that the words of a refusal call for."""
    return [remedy for remedy, words in _WORDS.items() if re.search(words, message[:_MAX_MESSAGE], re.IGNORECASE)]
