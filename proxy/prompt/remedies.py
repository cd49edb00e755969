"""What may be changed in a request that the engine has refused, and what calls for each change. It sends nothing."""

import re
from collections.abc import Callable, Iterable
from enum import StrEnum
from itertools import pairwise

from proxy.core.events import Json
from proxy.request.media import IMAGE, MediaPlace


class Remedy(StrEnum):
    """One change to a refused request. The values reach logs and metrics."""

    ONE_CALL_A_TURN = "one_call_a_turn"
    MISTRAL_IDS = "mistral_ids"
    LEADING_SYSTEM_ONLY = "leading_system_only"
    ALTERNATING = "alternating"
    A_QUESTION = "a_question"
    TOOLS_IN_MESSAGES = "tools_in_messages"
    NO_USAGE = "no_usage"
    FREE_CHOICE = "free_choice"
    LOOSE_CONSTRAINT = "loose_constraint"
    NO_CONSTRAINT = "no_constraint"
    CHAT_ROUTE = "chat_route"
    COMMON_EFFORT = "common_effort"
    NO_MEDIA = "no_media"
    NO_CACHE_KEY = "no_cache_key"


_ABOUT_A_SCHEMA = r"schema|grammar|pattern|regex|\$ref|response_format|guided|structured"
_WORDS = {
    # Llama 3.1: "This model only supports single tool-calls at once!"
    Remedy.ONE_CALL_A_TURN: r"single tool.?call|one tool.?call",
    # Mistral: "Tool call IDs should be alphanumeric strings with length 9!"
    Remedy.MISTRAL_IDS: r"\bids?\b.*(length.{0,4} 9|\b9 (char|alpha))",
    # Qwen 3.5: "System message must be at the beginning."
    Remedy.LEADING_SYSTEM_ONLY: r"system message.*(beginning|first|start)|role 'system' after",
    # Qwen 3.5: "No user query found in messages."
    Remedy.A_QUESTION: r"no user (query|message)",
    # Gemma 2: "Conversation roles must alternate user/assistant/user/assistant/..."
    Remedy.ALTERNATING: r"must alternate|system role not supported",
    Remedy.TOOLS_IN_MESSAGES: r"does not support tools|--enable-auto-tool-choice|--tool-call-parser|requires --jinja",
    Remedy.NO_USAGE: r"stream_options",
    Remedy.FREE_CHOICE: r"tool.choice",
    Remedy.NO_CACHE_KEY: r"prompt_cache_key",
    Remedy.LOOSE_CONSTRAINT: _ABOUT_A_SCHEMA,
    Remedy.NO_CONSTRAINT: _ABOUT_A_SCHEMA,
}
ABOUT_THE_EFFORT = re.compile(r"effort|think value", re.IGNORECASE)
_ABOUT_THE_TEMPLATE = re.compile(r"template|jinja|preprocess|while executing|generate parser", re.IGNORECASE)
_LAST_RESORTS = [Remedy.MISTRAL_IDS, Remedy.TOOLS_IN_MESSAGES, Remedy.ALTERNATING]
_ABOUT_MEDIA = re.compile(
    r"(?<![a-z])(images?|audios?|videos?|multi.?modal\w*|modalit\w+|vision|mmproj|media"
    r"|(content|part).{0,20}types?)(?![a-z])",
    re.IGNORECASE,
)
_CANNOT_TAKE = re.compile(r"(not|n't|only) support|unsupported|\bnot an? \w+.?\w* model|missing data required", re.I)
MEDIA_STEPS: tuple[Callable[[str, MediaPlace], bool], ...] = (
    lambda kind, place: kind != IMAGE,
    lambda kind, place: place is MediaPlace.EARLIER,
    lambda kind, place: True,
)
"""What is left out after each refusal. A model that takes one image keeps the one that it has just asked for."""


def refuses_media(status: int, words: str) -> bool:
    """Returns whether a refusal shows that the engine does not take the request's media.

    A 500 may pass, as "out of memory while encoding an image" does, so it must say that in plain words.
    """
    if status >= 500:
        return bool(_ABOUT_MEDIA.search(words) and _CANNOT_TAKE.search(words))
    return bool(_ABOUT_MEDIA.search(words))


def remedies_for(words: str) -> list[Remedy]:
    return [remedy for remedy, pattern in _WORDS.items() if re.search(pattern, words, re.IGNORECASE)]


def remedies_for_history(messages: list[Json]) -> list[Remedy]:
    """Returns the remedies for histories that many templates refuse.

    LMDeploy 0.18 says only "Request preprocessing failed.".
    """
    roles = [message["role"] for message in messages]
    neighbours = list(pairwise(roles))
    reasons = {
        Remedy.A_QUESTION: "user" not in roles,
        Remedy.ONE_CALL_A_TURN: any(len(message.get("tool_calls", ())) > 1 for message in messages),
        Remedy.LEADING_SYSTEM_ONLY: any(before != role == "system" for before, role in neighbours),
        Remedy.ALTERNATING: any(before == role in ("user", "assistant") for before, role in neighbours),
    }
    return [remedy for remedy, applies in reasons.items() if applies]


def last_resorts(words: str) -> list[Remedy]:
    """Returns the remedies for a template that fails for a reason that we cannot tell."""
    return _LAST_RESORTS if _ABOUT_THE_TEMPLATE.search(words) else []


def names_an_option(words: str, options: Iterable[str]) -> bool:
    """Returns whether the refusal is about one of the client's own fields, such as its temperature."""
    return not set(re.findall(r"\w+", words)).isdisjoint(set(options) - {"model", "user"})
