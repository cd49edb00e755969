"""Replies with which a model ends its turn before it has done anything.

    <think>I should look it up.        Looking it up.⏎<tool_call>

An agent takes such a reply for the final answer, and stops.
"""

import re

from proxy.core.reply import Reply

_NOT_NOW = (
    *("you", "your", "你", "您"),
    *("(?<!check )(?<!see )if", "unless", "once", "when", "whenever", "until", "as soon as", "如果", "一旦", "等"),
    *("later", "tomorrow", "tonight", "soon", "next (?:time|week|month)", "future", "明天", "稍后", "以后", "下次"),
    *("not", "never", r"\w+n't", "know", "wait", "stop", "leave", "hold", "keep", "remember", "不", "停", "知道"),
    r"[:：]\Z",
)
"""A sentence with one of these speaks to the user, has a condition, puts the step off, or shows the opener."""
_ASKS_THE_USER = (r"\?", "？", r"confirm\w*", r"approv\w+", "permission", "go-ahead", "please", "请", "确认", "吗")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？\n])(?=.)")
_NEAR = 400


def _any_of(phrases: tuple[str, ...]) -> re.Pattern[str]:
    """Returns a pattern for the phrases. An English one must be whole words, and Chinese has no gaps between those."""
    patterns = (rf"\b{phrase}\b" if re.search("[a-z]", phrase) else phrase for phrase in phrases)
    return re.compile("|".join(patterns), re.IGNORECASE | re.ASCII)


_IS_NOT_NOW, _IS_ASKING = map(_any_of, (_NOT_NOW, _ASKS_THE_USER))


def is_silent(reply: Reply) -> bool:
    """Returns whether the model has written only reasoning, or nothing at all where it could have called."""
    may_go_on = bool(reply.rules.judge.tools.allowed) or reply.outbox.has_reasoning
    if not may_go_on or reply.cut or reply.outcomes:
        return False
    return not reply.content.strip() and reply.findings.empty_opener_end is None


def end_of_lone_opener(reply: Reply) -> int | None:
    """Returns where the model's text ends, if it ends in a call's opener and nothing says that no call is meant."""
    end = reply.findings.empty_opener_end
    if end is None or reply.cut or reply.outcomes:
        return None
    text = reply.raw
    words = reply.content.rstrip()[-_NEAR:]
    last_word = "".join(words.split()[-1:])
    if last_word and text.rfind(last_word) + len(last_word) > end:
        return None
    if opener := next(reply.rules.vocabulary.call_openers.all_in(words), None):
        words = words[: opener[0]].rstrip()  # the opener has become content already
    paragraph = words.rpartition("\n\n")[2]
    sentence = _SENTENCE_END.split(paragraph.replace("’", "'"))[-1]
    return (
        None if _IS_NOT_NOW.search(sentence) or _IS_ASKING.search(paragraph) else len(text) - len(text[end:].lstrip())
    )
