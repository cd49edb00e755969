"""Replies with which a model ends its turn before it has done anything.

    <think>I should look it up.        I will look it up:        Looking it up.⏎<tool_call>

An agent takes such a reply for the final answer, and stops.
"""

import re

from proxy.core.dialects.table import Pair
from proxy.core.mending.faults import Cut
from proxy.core.reply import Reply
from proxy.core.scan.markers import markers

_ENDS_AT_A_COLON = re.compile(r"\S{0,40}[:：][*_]{0,2}\Z")
_NEAR = 200


def _ended_without_a_call(reply: Reply) -> bool:
    return bool(reply.rules.judge.tools.allowed) and not reply.cut and not reply.outcomes


def is_silent(reply: Reply) -> bool:
    """Returns whether the model has written nothing, or only reasoning."""
    return _ended_without_a_call(reply) and not reply.content.strip() and reply.found.empty_opener_end is None


def announced_call(reply: Reply) -> Cut | None:
    """Returns the place where a call belongs, if the reply ends at a colon or in an opener without a call."""
    if not _ended_without_a_call(reply):
        return None
    text = reply.raw
    content = reply.content.rstrip()
    last_words = content[-_NEAR:].split()[-1:]
    content_end = text.rfind(last_words[0]) + len(last_words[0]) if last_words else 0
    if reply.found.empty_opener_end is not None and reply.found.empty_opener_end >= content_end:
        return Cut(reply.found.empty_opener_end)
    return Cut(content_end, "\n") if _ENDS_AT_A_COLON.search(content[-_NEAR:]) else None


def reasoning_block_of(reply: Reply) -> Pair | None:
    """Returns the opener and the closer of the reasoning block with which the model began its reply."""
    vocabulary = reply.rules.vocabulary
    hit = markers(*vocabulary.reasoning_blocks).match(reply.raw.lstrip()[:_NEAR], 0)
    return (hit.text, vocabulary.closer_of(hit.text)) if hit else None
