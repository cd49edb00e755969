"""The places in prose where a call may stand, and whether what stands there is meant as one.

    I will look. <tool_call>…</tool_call>    {"name": "f", "arguments": {}}    to=functions.f<|message|>{}

It knows the request's rules and what came before. The markup itself it leaves to `call_reader.py`.
"""

import re
from dataclasses import replace
from functools import cached_property

from proxy.core.delivery.entries import EmptyOpener
from proxy.core.delivery.output import Output
from proxy.core.dialects.table import FENCE, Dialect, Shape
from proxy.core.dialects.vocabulary import ENVELOPE_OPENER, INVENTED_CLOSERS, INVENTED_OPENER, ends_reply
from proxy.core.events import FaultKind, Repair, Span
from proxy.core.markup.arguments import declared_name
from proxy.core.prose.call_reader import CallReader, JudgedBlock
from proxy.core.prose.position import Position
from proxy.core.prose.unmarked_sites import UnmarkedSites
from proxy.core.rules import Rules
from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.scan.markers import ANY_TOKEN, Hit, markers
from proxy.core.values.tag_doubts import name_in
from proxy.core.values.tree import Candidate, Object, String

JSON_START = markers('{ "', '[ { "')
_CONSTRAINED = Dialect("constrained", Shape.OBJECT)
_LAST_WORD = re.compile(r"([\w.-]+)[\"'>\s]{0,8}\Z")
_ARGUMENTS_OR_QUOTING = re.compile(
    r"""[<"'`]|[\[(\s]*+\{\s*+(?:["'}]|\w++\s*+:\s*+["']|\Z)|[\[(]\s*+(?:["'].*["']\s*+)?[\])]\s*+\Z""", re.DOTALL
)
"""Code may begin with a bracket too, as `[k for k in keys]` does."""
_BEGUN_CALL = re.compile(r"(?:\A|\n|[.:!] ?)([\w.-]+)\{[^\n{}]*\Z")
_ANYTHING = re.compile(r".*", re.DOTALL)
_MAX_EMPTY_MARKERS = 8
_LOOK_BACK = 100


def _is_bare_value(body: str, key: str) -> bool:
    """Returns whether a message's body is plain text, and no attempt at arguments or quoting in any syntax."""
    names_the_key = re.match(rf"[\W\s]*{re.escape(key)}\W*[:=]", body)
    return bool(body) and not names_the_key and not _ARGUMENTS_OR_QUOTING.match(body)


class CallSites:
    """Reads what a marker in prose starts, if it has to do with calls.

    A method that takes the `start` of a marker returns False if what it has read since then is ordinary text.
    """

    def __init__(self, cursor: Cursor, rules: Rules, output: Output, position: Position) -> None:
        self.reader = CallReader(cursor, rules.vocabulary, rules.judge, output)
        self.answer_closer = ""
        """The closer of an `<answer>` that is open."""
        self._cursor = cursor
        self._rules = rules
        self._vocabulary = rules.vocabulary
        self._output = output
        self._findings = output.findings
        self._position = position
        self._unmarked = UnmarkedSites(cursor, rules, self.reader, position)
        self._owed: set[str] = set()
        """Closers of wrappers that were left open. They are markup even after other text."""
        self._owed_by_failed: set[str] = set()
        """Closers that markup without a call has left open. They stay in its text, and do not count as prose."""
        self._searched_until = 0
        """No garbled call starts before here."""

    def at_start(self, start: int) -> Reading[bool]:
        """Reads a call that stands before any prose, and that starts with a tool's name, a fence or no marker."""
        cursor = self._cursor
        vocabulary = self._vocabulary
        if (yield from declared_name(cursor, self._rules.judge.tools)):
            if (yield from cursor.sees(markers(*vocabulary.call_frames))):
                return self._position.remove(start)  # Inkling's first header, of which the prompt wrote the rest
            opener_is_missing = yield from cursor.sees(
                markers(*sorted(vocabulary.parameter_leads | vocabulary.separators))
            )
            cursor.rewind(start)
            if opener_is_missing and (yield from self._garbled(start)):
                return True
        may_be_forced = self._rules.expects_call and (yield from cursor.sees(JSON_START))
        if (may_be_forced or (yield from cursor.sees(markers(FENCE)))) and (yield from self._block(start)):
            return True
        return (yield from self.at_line_start())

    def at_line_start(self) -> Reading[bool]:
        """Reads a call that starts a line with no marker at all. One that starts with a marker comes to `marker`."""
        marker = yield from self._cursor.sees(self._vocabulary.in_prose)
        return (not marker or marker.template == ENVELOPE_OPENER) and (yield from self._unmarked_call(self._cursor.at))

    def _unmarked_call(self, start: int) -> Reading[bool]:
        """Reads a call that no marker announces. If it returns False, the cursor is back at `start`."""
        if found := (yield from self._unmarked.read(start, self.answer_closer)):
            return self._deliver(found)
        self._position.content(self._cursor.text(start))
        return self._cursor.at > start

    def marker(self, hit: Hit, start: int) -> Reading[bool]:
        """Reads what a marker starts that is not quoted."""
        vocabulary = self._vocabulary
        template = hit.template
        if self._is_spare_closer(template, start):
            self._owed.discard(template)
            return self._position.remove(start)
        if template in self._owed_by_failed:
            self._owed_by_failed.discard(template)
            return (yield from self._scrap(start))
        if template in vocabulary.openers or template in (ENVELOPE_OPENER, INVENTED_OPENER):
            return not (yield from self._position.in_indented_example(start)) and (yield from self._opener(hit, start))
        if template in vocabulary.parameter_leads:
            return (yield from self._parameter_alone(hit, start))
        if template in vocabulary.parameter_closers:
            return (yield from self._closers_alone(hit, start))
        if template in vocabulary.quotes and (yield from self._quote_alone(start)):
            return True
        return (template == ANY_TOKEN or template in vocabulary.quotes) and (yield from self._scrap(start))

    def _quote_alone(self, start: int) -> Reading[bool]:
        """Reads the rest of a call that only its dialect's quotation token has given away: `tide{harbour:<|"|>`.

        Its start has gone out as prose, so it can only be asked for again.
        """
        begun = _BEGUN_CALL.search(self._cursor.text(start - _LOOK_BACK, start))
        if not begun or not self._rules.judge.tools.find(begun[1]):
            return False
        mark = self._cursor.at
        self._cursor.rewind(start)
        if (yield from self._garbled(start, begun[1])):
            return True
        self._cursor.rewind(mark)
        return False

    def _closers_alone(self, hit: Hit, start: int) -> Reading[bool]:
        """Removes the closers of a value and of its call, if they end the reply and nothing has opened them."""
        cursor = self._cursor
        closers = self._vocabulary.call_closers
        mark = cursor.at
        yield from cursor.spaces()
        starts_line = cursor.text(start - 1, start) == "\n"
        ends_a_call = starts_line and (yield from cursor.sees(closers))
        if ends_a_call and (yield from ends_reply(cursor, self._vocabulary, closers)):
            opener = hit.text.replace("/", "", 1).rstrip(">")
            if opener not in cursor.text(0, start):
                self._findings.note(FaultKind.UNREAD_MARKUP)
                return self._position.remove(start)
        cursor.rewind(mark)
        return False

    def _scrap(self, start: int) -> Reading[bool]:
        """Reads a stray token, or half an opener. Unless it is a word of a sentence, it is no prose."""
        if (yield from self._position.mentioned(start)):
            return False
        self._output.add_scrap(self._cursor.text(start))
        return True

    def _is_spare_closer(self, template: str, start: int) -> bool:
        """Returns whether a closer is one too many, as in `</tool_call></tool_call>`, or closes a wrapper in which
        words followed the call.
        """
        closer = template in self._vocabulary.closers or template in INVENTED_CLOSERS
        if closer and self._findings.outcome_count and self._position.follows_markup(start):
            return True
        return template in self._owed and template not in INVENTED_CLOSERS

    def _opener(self, hit: Hit, start: int) -> Reading[bool]:
        cursor = self._cursor
        firm = hit.template in self._vocabulary.firm_openers
        cursor.rewind(start)
        if (yield from self._block(start, firm=firm)) or (not firm and (yield from self._unmarked_call(start))):
            return True
        cursor.rewind(start + len(hit.text))
        if hit.template == INVENTED_OPENER and self._findings.outcome_count:
            return (yield from self._scrap(start))
        if not firm or (yield from self._position.mentioned(start)):
            return False
        stands_apart = not self._position.in_sentence(start)
        if stands_apart and (yield from self._empty_section()):
            self._findings.note(EmptyOpener(start + len(hit.text)))
            return self._position.remove(start)
        cursor.rewind(start)
        if (stands_apart or self._position.after_sentence(start)) and (yield from self._last_openers(start)):
            return True
        if (yield from self._garbled(start)):
            return True
        cursor.rewind(start + len(hit.text))
        if stands_apart:
            self._findings.note(FaultKind.UNREAD_MARKUP)
        return False

    def _last_openers(self, start: int) -> Reading[bool]:
        """Reads openers with which the model ends its turn. They wait, since a later attempt may bring their call."""
        cursor = self._cursor
        end = start
        for _ in range(_MAX_EMPTY_MARKERS):
            if not (yield from cursor.take(self._vocabulary.call_openers)):
                break
            end = cursor.at
            yield from cursor.spaces()
        ends_the_turn = end > start and (yield from ends_reply(cursor, self._vocabulary)) and not cursor.cut
        cursor.rewind(end if ends_the_turn else start)
        if ends_the_turn:
            self._findings.note(EmptyOpener(end))
            self._output.add_scrap(cursor.text(start))
            self._position.after_prose = True
        return ends_the_turn

    def _empty_section(self) -> Reading[bool]:
        """Consumes the closers that follow an opener with no call between, or the reply's end if calls came before."""
        cursor = self._cursor
        end = 0
        for _ in range(_MAX_EMPTY_MARKERS):
            yield from cursor.spaces()
            if (yield from cursor.take(self._vocabulary.call_closers)):
                end = cursor.at
            elif end or not (yield from cursor.take(self._vocabulary.call_openers)):
                break
        if end:
            cursor.rewind(end)
        return bool(end) or (self._findings.call_count > 0 and (yield from ends_reply(cursor, self._vocabulary)))

    def _parameter_alone(self, hit: Hit, start: int) -> Reading[bool]:
        """Reads parameter tags that no call has opened.

        In `function=get_weather>⏎<parameter=city>` only the name has gone out as prose.
        """
        cursor = self._cursor
        tools = self._rules.judge.tools
        word = _LAST_WORD.search(cursor.text(start - _LOOK_BACK, start))
        cursor.rewind(start)
        tag = yield from cursor.sees(self._vocabulary.parameter_openers)
        is_declared = tag is not None and any(name_in(tag.name) in tool.schema.keys for tool in tools.callable)
        name = word[1] if word and tools.find(word[1]) else ""
        may_be_a_call = (is_declared or name) and not self._position.in_sentence(start)
        if may_be_a_call and (yield from self._garbled(start, name, may_be_xml=self._position.after_prose)):
            return True
        cursor.rewind(start + len(hit.text))
        return False

    def _garbled(self, start: int, name: str = "", *, may_be_xml: bool = False) -> Reading[bool]:
        """Reads markers that gave no call, after the tool's `name`. If they are talk, the cursor is back at `start`.

        Where they `may_be_xml` of an answer, they count only with a tool's name or a call's closer.
        """
        cursor = self._cursor
        if start < self._searched_until:
            return False
        found = yield from self.reader.read_garbled(f"{name} ")
        if found and (not may_be_xml or name or self._vocabulary.call_closers.occurs(cursor.text(start))):
            return self._deliver(found)
        self._searched_until = cursor.at
        cursor.rewind(start)
        return False

    def result(self, hit: Hit, start: int) -> Reading[bool]:
        """Reads a result's opener after the model's own call. What the model invents from there on is withheld."""
        cursor = self._cursor
        has_called = self._findings.call_count or self._findings.trailing_outcomes
        if not has_called or self._position.quoted(start) or self._position.in_sentence(start):
            return False
        if hit.template in self._vocabulary.wrappers:  # <tool_response> is also a wrong wrapper for a call
            cursor.rewind(start)
            found = yield from self.reader.read(self.reader.block(), certain=False)
            if found.all_calls:
                return self._deliver(found)
        return (yield from self.run_away(start, "the model went on to invent the tool's result"))

    def run_away(self, start: int, detail: str) -> Reading[bool]:
        """Ends the model's turn at `start`, and withholds what it has invented after that. It always returns True."""
        cursor = self._cursor
        self.reader.leftovers.finish()
        self._output.run_away(invented := Candidate("", start, cursor.size), detail)
        yield from cursor.drain()
        invented.end = cursor.at
        self._findings.note(Span("rejected", start, cursor.at))
        return True

    def framed(self, dialect: Dialect, recipient: str | None = None, *, may_be_code: bool = False) -> Reading[None]:
        """Reads the body of a message that is a call."""
        cursor = self._cursor
        block = self.reader.block()
        block.enter_frame(dialect)
        tool = self._rules.judge.tools.find(recipient or "")
        key = tool.only_text_parameter if tool and may_be_code else None
        head = (yield from cursor.lookahead(cursor.run(_ANYTHING, _LOOK_BACK), optional=True)).lstrip() if key else ""
        is_code_in_brackets = key and head.startswith(("(", "[", "{")) and _is_bare_value(head, key)
        if not is_code_in_brackets:
            found = yield from self.reader.read(block, certain=True, announced=True, recipient=recipient)
            if self._deliver(found) or not recipient:
                return
        indent = yield from cursor.spaces()
        if (yield from cursor.sees(self._vocabulary.call_openers)):
            return  # Muse writes whole markup in the frame
        start = cursor.at
        if end := (yield from cursor.until(self._vocabulary.endings)):
            cursor.unread(end)
        problem = "the message's body is not an object of arguments"
        candidate = Candidate(dialect.name, start, cursor.at, recipient, problem=problem, cut=cursor.cut and not end)
        is_whole = end is None or end.template in dialect.message_ends
        if key and is_whole and _is_bare_value(cursor.text(start), key):
            value = String([indent + cursor.text(start)], done=True)
            candidate = replace(candidate, arguments=Object([(key, value)], done=True), problem=None)
            candidate.repairs.add(Repair.BARE_VALUE)
        self._deliver((yield from self.reader.judged(start, cursor.at, [candidate])))

    def _block(self, start: int, *, firm: bool = False) -> Reading[bool]:
        """Reads call markup in prose. If there is none, the cursor is back at `start`."""
        cursor = self._cursor
        after_prose = self._position.after_prose
        may_be_copied = after_prose and self._rules.live and self._results_hold_markup
        inline = self._position.in_sentence(start)
        block = self.reader.block(inline=inline)
        if self._rules.expects_call and not after_prose and (yield from cursor.sees(JSON_START)):
            block.enter_frame(_CONSTRAINED)
        if self._deliver(
            (yield from self.reader.read(block, certain=not may_be_copied, announced=firm and not inline))
        ):
            return True
        if block.end > block.start:  # it is text, and is not searched again
            self._position.content(cursor.text(start))
            return True
        cursor.rewind(start)
        return False

    @cached_property
    def _results_hold_markup(self) -> bool:
        return any(map(self._vocabulary.call_openers.occurs, self._rules.judge.results))

    def _deliver(self, found: JudgedBlock) -> bool:
        """Hands a block that has just been read to the output. Returns False if it has no candidate."""
        block = found.block
        position = self._position
        if not found.outcomes:
            return False
        removed = self.reader.accept(found, after_prose=position.after_prose)
        (self._owed if removed else self._owed_by_failed).update(block.owed)
        position.after_prose |= not removed
        if removed or self._cursor.text(block.start, block.start + len(FENCE)) != FENCE:
            position.pass_over(removed=removed)
        return True
