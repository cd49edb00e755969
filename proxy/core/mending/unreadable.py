"""The fault of a call that could not be read. The arguments before the damage and after it are still sound.

    {"to": "Oslo", "note": "say "hi, "days": 3}        `to` and `days` are sound, and `note` is asked for.

It knows no dialect: to read what follows the damage, it takes the damaged pair out and reads the reply again.
"""

import re
from dataclasses import replace
from itertools import islice

from proxy.core.events import Call, Json, Rejected, Repair
from proxy.core.mending.arguments import loads
from proxy.core.mending.faults import Cut, Fault, after_key, lead_of, text_around
from proxy.core.mending.old_text import Unread
from proxy.core.reader import Delta, read_reply
from proxy.core.reply import Reply
from proxy.core.scan.cursor import Reading
from proxy.core.tools.toolset import Tool
from proxy.core.tools.validation import Kind, Violation
from proxy.core.values.markdown import has_a_backslash
from proxy.core.values.tree import Candidate, Literal, Object, Place, String

_MAX_REREADINGS = 3


def unreadable_fault(reply: Reply, call: Rejected) -> Reading[Fault]:
    tool = reply.rules.judge.tools.by_name.get(call.name or "")
    candidate = reply.findings.candidate_of(call)
    reason = f"Your call{f' to {tool.name}' if tool else ''} could not be used: {call.detail}."
    fault = Fault(call, tool, {}, (), None, reason, Unread(call.raw, reply.rules.vocabulary.marker_words))
    written = candidate.arguments
    if tool is None or not isinstance(written, Object) or not written.places:
        return fault
    count = _sound_pairs(candidate, written, tool)
    head = yield from _typed(reply, tool, Object(written.pairs[:count], done=True))
    fault = replace(fault, arguments=head)
    text = text_around(reply, call)
    place = written.places[count] if count < len(written.places) else None
    if place is None or place.key is None:
        before = written.places[count - 1] if count else None
        return replace(fault, cut=after_key(before, text) if before and text else None)
    is_string = count < len(written.pairs) and not isinstance(written.pairs[count][1], Literal)
    fault = replace(_at_key(fault, tool, place.key), in_string=is_string)
    if text is None or not fault.violations:
        return fault
    return (yield from _with_later_pairs(replace(fault, cut=after_key(place, text)), tool, reply, place, text))


def _at_key(fault: Fault, tool: Tool, key: str) -> Fault:
    """Returns the fault with a violation at this key.

    A key that the tool lacks may be part of the damage, and gets none.
    """
    is_known = key in tool.schema.keys or not tool.schema.keys
    return replace(fault, violations=(Violation((key,), Kind.WRONG, fault.reason),) if is_known else ())


def _sound_pairs(candidate: Candidate, written: Object, tool: Tool) -> int:
    """Returns how many of the first pairs are beyond doubt: each was read without a guess, and the pair after it
    has a key that the tool knows. An unknown key may be the rest of a string that ended too early.
    """
    guessed = {key for repair, key in written.repaired if repair == Repair.INNER_QUOTES}
    if Repair.ESCAPED_UNDERSCORE in candidate.repairs:
        guessed |= {key for key, value in written.pairs if has_a_backslash(value)}
    known = tool.schema.keys
    for at, place in enumerate(written.places):
        following = written.places[at + 1] if at + 1 < len(written.places) else None
        is_read = place.end is not None and at < len(written.pairs) and place.key not in guessed
        if not is_read:
            return at
        value = written.pairs[at][1]
        if following is None:
            ended_well = written.done and not candidate.ended_early and isinstance(value, String | Literal)
            return at + ended_well
        if known and following.key not in known and not isinstance(value, Literal):
            return at
    return 0


def _typed(reply: Reply, tool: Tool, pairs: Object) -> Reading[Json]:
    outcome = yield from reply.rules.judge.verdict(Candidate("", 0, name=tool.name, arguments=pairs), "")
    return loads(outcome.arguments) if isinstance(outcome, Call) else {}


def _with_later_pairs(fault: Fault, tool: Tool, reply: Reply, damaged: Place, text: str) -> Reading[Fault]:
    """Returns the fault with the sound pairs that follow the damaged one."""
    candidate = reply.findings.candidate_of(fault.call)
    keys = tool.schema.keys - {*fault.arguments, damaged.key}
    lead = lead_of(damaged, text)
    if lead is None or not keys or candidate.ended_early:
        return fault
    names = "|".join(map(re.escape, keys))
    later_keys = re.compile(rf"(?<![\w\\]){re.escape(lead)}({names})(?![\w-])")
    for later in islice(later_keys.finditer(text, damaged.start + 1, candidate.end), _MAX_REREADINGS):
        before = text[: later.start()].rstrip()
        rest = text[later.start() :]
        lacks_comma = not candidate.tags and not before.endswith(",")
        if lacks_comma and (whole := (yield from _reread(reply, f"{before}, {rest}", damaged.start, tool))):
            # Every value has one reading. The model only has to confirm that this key is no part of the one before.
            cut = Cut(len(before), f", {later[0]}")
            return replace(fault, arguments=whole, violations=(), cut=cut)
        without = yield from _reread(reply, text[: damaged.start] + rest, damaged.start, tool)
        if without and damaged.key not in without:
            return replace(fault, arguments=without)
    return fault


def _reread(reply: Reply, text: str, at: int, tool: Tool) -> Reading[Json | None]:
    """Returns the arguments of the call at `at` in a changed text, if it has one reading and only declared keys."""
    changed = yield from read_reply(replace(reply.rules, live=False), Delta(text, finish="stop"), reply.opened)
    for call in changed.calls:
        candidate = changed.findings.candidate_of(call)
        if candidate.start <= at < candidate.end and call.name == tool.name and Repair.INNER_QUOTES not in call.repairs:
            arguments = loads(call.arguments)
            return arguments if arguments.keys() <= tool.schema.keys else None
    return None
