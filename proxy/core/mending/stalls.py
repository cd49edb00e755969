"""Replies with which a model ends its turn before it has done anything.

    <think>I should look it up.        Let me look it up.        Looking it up.⏎<tool_call>

An agent takes such a reply for the final answer, and stops.
"""

import re

from proxy.core.reply import Reply

_OWN_NEXT_STEP = (
    *("let me", "i'll", "i will", "i need to", "i'm going to", "i am going to"),
    *("让我", "我来", "我将", "我先", "我需要", "我现在", "接下来我"),
)
_NOT_NOW = (
    *("you", "your", "你", "您"),
    *("(?<!check )(?<!see )if", "unless", "once", "when", "whenever", "until", "as soon as", "如果", "一旦", "等"),
    *("later", "tomorrow", "tonight", "soon", "next (?:time|week|month)", "future", "明天", "稍后", "以后", "下次"),
    *("not", "never", r"\w+n't", "know", "wait", "stop", "leave", "hold", "keep", "remember", "不", "停", "知道"),
)
"""A sentence with one of these speaks to the user, has a condition, puts the step off, or declines it."""
_ASKS_THE_USER = (r"\?", "？", r"confirm\w*", r"approv\w+", "permission", "go-ahead", "please", "请", "确认", "吗")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？\n])(?=.)")
_QUOTES = re.compile(r"""["“「`>]|^\s*[#/]""")
_NEAR = 400


def _any_of(phrases: tuple[str, ...]) -> re.Pattern[str]:
    """Returns a pattern for the phrases. An English one must be whole words, and Chinese has no gaps between those."""
    patterns = (rf"\b{phrase}\b" if re.search("[a-z]", phrase) else phrase for phrase in phrases)
    return re.compile("|".join(patterns), re.IGNORECASE | re.ASCII)


_STATES_OWN_STEP, _IS_NOT_NOW, _IS_ASKING = map(_any_of, (_OWN_NEXT_STEP, _NOT_NOW, _ASKS_THE_USER))


def is_silent(reply: Reply) -> bool:
    """Returns whether the model has written only reasoning, or nothing at all where it could have called."""
    may_go_on = reply.rules.judge.tools.allowed or reply.outbox.reasoning.size
    if not may_go_on or reply.cut or reply.outcomes:
        return False
    return not reply.content.strip() and reply.findings.empty_opener_end is None


def end_of_announcement(reply: Reply) -> int | None:
    """Returns where the model's text ends, if its last words are an opener with no call or its own next step."""
    if not reply.rules.judge.tools.allowed or reply.cut or reply.outcomes:
        return None
    text = reply.raw
    words = reply.content.rstrip()[-_NEAR:]
    last_word = "".join(words.split()[-1:])
    words_end = text.rfind(last_word) + len(last_word) if last_word else 0
    end = max(words_end, reply.findings.empty_opener_end or 0)
    has_opener = end == reply.findings.empty_opener_end
    if opener := has_opener and next(reply.rules.vocabulary.call_openers.all_in(words), None):
        words = words[: opener[0]].rstrip()  # the opener has become content already
    paragraph = words.rpartition("\n\n")[2]
    return len(text) - len(text[end:].lstrip()) if _is_call_due(paragraph, has_opener=has_opener) else None


def _is_call_due(paragraph: str, *, has_opener: bool) -> bool:
    sentence = _SENTENCE_END.split(paragraph.replace("’", "'"))[-1]
    step = _STATES_OWN_STEP.search(sentence)
    states_own_step = step is not None and not _QUOTES.search(sentence[: step.start()])
    shows_the_opener = sentence.endswith((":", "："))  # as in `A call starts with this tag:`
    if not states_own_step and (shows_the_opener or not has_opener):
        return False
    return not _IS_NOT_NOW.search(sentence) and not _IS_ASKING.search(paragraph)
