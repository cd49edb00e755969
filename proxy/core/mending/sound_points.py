"""The last sound point of a call that cannot be read or has a misspelt name. The model can go on from there.

    {"name": "pay", "arguments": {"amount": 7, "to¦": "Alice}}        {"name¦": "do_pay", "arguments": {}}

It knows no dialect, only where each pair of the arguments stands in the reply.
"""

import re
from dataclasses import dataclass, replace
from itertools import islice, pairwise

from proxy.core.engine_calls import PARSED_BY_THE_ENGINE
from proxy.core.events import FaultKind, Rejected, Repair
from proxy.core.mending.names import JOINS_THE_NAME, meant_tool
from proxy.core.reader import Delta, read_reply
from proxy.core.reply import Reply
from proxy.core.rules import Live
from proxy.core.scan.cursor import Reading
from proxy.core.tools.toolset import Tool
from proxy.core.values.markdown import has_a_backslash
from proxy.core.values.tree import Candidate, Literal, Object, Place

LONGEST_REST = 600
"""If more characters of a call follow its sound point, writing them again takes too long for a step that may fail."""
_LONGEST_LEAD = 200
_MAX_REREADINGS = 3


@dataclass(frozen=True)
class SoundPoint:
    """The place from which the model goes on in a failed call: the reply up to `offset`, and then `added`."""

    call: Rejected
    tool: Tool
    offset: int
    pair_start: int = 0
    """Where the pair begins in which the damage lies."""
    added: str = ""


def sound_point(reply: Reply, call: Rejected) -> Reading[SoundPoint | None]:
    """Returns None if the call has no such point, or if a long value follows it."""
    candidate = reply.findings.candidate_of(call)
    text = reply.raw
    start = text[candidate.start : candidate.end][:_LONGEST_LEAD]
    stands_in_the_text = candidate.dialect != PARSED_BY_THE_ENGINE and start and start in call.raw
    if not stands_in_the_text:  # the engine sent it as a parsed call, or as reasoning
        return None
    if call.reason is FaultKind.UNREADABLE:
        point = yield from _before_the_damage(reply, call, text)
    else:
        point = _before_the_name(reply, call, text)
    return point if point and candidate.end - point.offset <= LONGEST_REST else None


def damaged_key(reply: Reply, call: Rejected) -> str | None:
    """Returns the key of the first argument that could not be read.

    A key that the tool lacks may be part of the damage, and is not returned.
    """
    tool = reply.rules.judge.tools.by_name.get(call.name or "")
    place = _damaged_pair(reply.findings.candidate_of(call), tool) if tool else None
    return place.key if tool and place and (place.key in tool.schema.keys or not tool.schema.keys) else None


def _before_the_name(reply: Reply, call: Rejected, text: str) -> SoundPoint | None:
    candidate = reply.findings.candidate_of(call)
    tool = meant_tool(reply, call)
    at = text.find(candidate.name or "", candidate.start)
    return SoundPoint(call, tool, len(text[:at].rstrip(JOINS_THE_NAME))) if tool and at > 0 else None


def _before_the_damage(reply: Reply, call: Rejected, text: str) -> Reading[SoundPoint | None]:
    """Returns the point after the damaged pair's key. A tokenizer joins the punctuation after it to the value."""
    tool = reply.rules.judge.tools.by_name.get(call.name or "")
    place = _damaged_pair(reply.findings.candidate_of(call), tool) if tool else None
    lead = _lead_of(place, text) if place else None
    if tool is None or place is None or lead is None:
        return None
    point = SoundPoint(call, tool, place.start + len(lead) + len(place.key or ""), place.start)
    return (yield from _at_a_lost_comma(reply, point, lead, text)) or point


def _damaged_pair(candidate: Candidate, tool: Tool) -> Place | None:
    """Returns the first pair that is not beyond doubt, or else the last one.

    A pair is beyond doubt if it was read without a guess, and the pair after it has a key that the tool knows. An
    unknown key may be the rest of a string that ended too early.
    """
    written = candidate.arguments
    if not isinstance(written, Object):
        return None
    guessed = {key for repair, key in written.repaired if repair == Repair.INNER_QUOTES}
    if Repair.ESCAPED_UNDERSCORE in candidate.repairs:
        guessed |= {key for key, value in written.pairs if has_a_backslash(value)}
    known = tool.schema.keys
    places = [place for place in written.places if place.key is not None]
    for at, (place, following) in enumerate(pairwise(places)):
        is_read = place.end is not None and at < len(written.pairs) and place.key not in guessed
        if not is_read or (known and following.key not in known and not isinstance(written.pairs[at][1], Literal)):
            return place
    return places[-1] if places else None


def _lead_of(place: Place, text: str) -> str | None:
    """Returns what stands before a key's name in its pair, such as `"` or `<parameter=`."""
    key = place.key or ""
    head = text[place.start : place.start + _LONGEST_LEAD + len(key)]
    # In `<parameter name="name">` the key is the second `name`.
    found = re.search(rf"(?:\A|(?<=[=\"'<>])){re.escape(key)}(?![\w-])", head)
    return head[: found.start()] if key and found else None


def _at_a_lost_comma(reply: Reply, point: SoundPoint, lead: str, text: str) -> Reading[SoundPoint | None]:
    """Returns the point after the next key, if a comma before that key is all that the call lacks.

    The model then only has to confirm that the key is no part of the value before it.
    """
    candidate = reply.findings.candidate_of(point.call)
    keys = point.tool.schema.keys
    if candidate.tags or candidate.ended_early or not keys:
        return None
    later_keys = re.compile(rf"(?<![\w\\]){re.escape(lead)}(?:{'|'.join(map(re.escape, keys))})(?![\w-])")
    for later in islice(later_keys.finditer(text, point.offset, candidate.end), _MAX_REREADINGS):
        before = text[: later.start()].rstrip()
        if not before.endswith(",") and (yield from _is_readable(reply, f"{before}, {text[later.start() :]}", point)):
            return replace(point, offset=len(before), added=f", {later[0]}")
    return None


def _is_readable(reply: Reply, text: str, point: SoundPoint) -> Reading[bool]:
    """Returns whether, in a changed text, the call at this point has one reading."""
    changed = yield from read_reply(replace(reply.rules, live=Live.NONE), Delta(text, finish="stop"), reply.opened)
    for call in changed.calls:
        candidate = changed.findings.candidate_of(call)
        if candidate.start <= point.offset < candidate.end:
            return Repair.INNER_QUOTES not in call.repairs
    return False
