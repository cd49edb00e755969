"""Text beside a reply's real calls that looks like a further call, and has no marker.

    <tool_call>{"name": "trip", "arguments": {"to": "Oslo"}}</tool_call>⏎trip(to="Rome")

While a reply is read, such text may be the rest of a value, so it goes out as content. It is looked at afterwards.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import replace

from proxy.core.events import Call
from proxy.core.mending.arguments import loads
from proxy.core.reader import Delta, read_reply
from proxy.core.reply import Reply
from proxy.core.scan.cursor import Reading
from proxy.core.unmarked.reader import DIALECT, EXPRESSION_DIALECT

_BRACKET = re.compile(r"[({<]")
_PROSE = "So:\n"
"""The text does not start the reply, so a fence around it quotes it."""


def further_calls(reply: Reply) -> Reading[list[Call]]:
    """Returns the calls that stand on lines of their own in a closed reply's content, and that it has not made.

    Text that only repeats a real call explains it.
    """
    if reply.cut or not reply.calls or reply.rules.first_only or not _BRACKET.search(reply.content):
        return []
    rules = replace(reply.rules, calls_are_unmarked=True, live=False)
    content = yield from read_reply(rules, Delta(_PROSE + reply.content, finish="stop"))
    made = set(map(_identity, reply.calls))
    unmarked = (call for call in content.calls if call.dialect in (DIALECT, EXPRESSION_DIALECT) and not call.problem)
    return list({key: call for call in unmarked if (key := _identity(call)) not in made}.values())


def confirmed(further: Iterable[Call], answers: Iterable[Call]) -> list[Call]:
    """Returns those of a later attempt's calls that are one of the further calls, value for value."""
    wanted = set(map(_identity, further))
    return list({key: call for call in answers if (key := _identity(call)) in wanted}.values())


def _identity(call: Call) -> tuple[str, str]:
    """Returns what two calls share if they differ in nothing but the order of their keys."""
    return call.name, json.dumps(loads(call.arguments), sort_keys=True, default=repr)
