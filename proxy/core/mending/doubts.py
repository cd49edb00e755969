"""Content that looks like a call, and was not taken for one. Nobody is asked about it: it is only reported.

Here it is.⏎tide_table(harbour='Oban')        {"thought": "…", "action": "tide_table", "input": {"harbour": "Oban"}}
"""

import re
from itertools import islice

from proxy.core.events import FaultKind, Rejected
from proxy.core.prose.markdown import Quoting
from proxy.core.reply import Reply
from proxy.core.tools.toolset import with_plain_underscores
from proxy.core.unmarked.reader import DIALECT

_PARAGRAPH = re.compile(
    r"^ {0,3}(?:[-*]{1,2} ?|\d{1,3}\. )?(?:[\[{<]|[\w.\\:-]{1,200}+[({]|(?i:action|tool)[\w ]{0,8}:)"
    r"(?:[^\n]|\n(?![ \r]*\n)){0,400}",
    re.MULTILINE,
)
_NAME = re.compile(r"(?<![\w.-])(?:(?<!\w )|(?![\w.-]++ \w))\w[\w.-]*")
"""A word that does not stand between two others."""
_GOES_ON_IN_WORDS = re.compile(r"[^\n]*[)}\]]:? \w+ [^)}\]>\n]*(?:\n|$)")
_KEY = re.compile(r"""(?<![\w-])([\w-]++)\\?["']?\s*+[:=>]""")
_NO_ARGUMENTS = re.compile(r"\(\)|\{\}")
_WORD = re.compile(r"[^\W_]+")
_MOST_EXAMINED = 64


def doubts(reply: Reply) -> list[Rejected]:
    """Returns the unquoted lines that start like a call, and name a tool with one of its parameters."""
    tools = reply.rules.judge.tools
    has_failed_markup = any(isinstance(outcome, Rejected) and not outcome.withheld for outcome in reply.outcomes)
    if not tools.allowed or has_failed_markup:
        return []
    content = reply.content.lstrip().removeprefix("```")  # a fence quotes only after prose
    quoting = Quoting()
    followed = 0
    found = []
    for paragraph in islice(_PARAGRAPH.finditer(content), _MOST_EXAMINED):
        quoting.feed(content[followed : paragraph.start()])
        followed = paragraph.start()
        text = with_plain_underscores(paragraph[0])
        if quoting.quoted or _GOES_ON_IN_WORDS.match(text):
            continue
        keys = set(_KEY.findall(text))
        for tool in filter(None, map(tools.find, _NAME.findall(text))):
            has_arguments = not keys.isdisjoint(tool.schema.keys) if tool.schema.keys else _NO_ARGUMENTS.search(text)
            if has_arguments and not _repeats_a_call(reply, text):
                detail = "it looks like a call, but has no call markup"
                found.append(Rejected(FaultKind.IN_DOUBT, tool.name, detail, DIALECT, paragraph[0].strip()))
                break
    return found


def _repeats_a_call(reply: Reply, text: str) -> bool:
    words = _words(text.partition("\n")[0]) - {"name", "arguments", "parameters"}
    return any(words <= _words(f"{call.name} {call.arguments}") for call in reply.calls[:_MOST_EXAMINED])


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))
