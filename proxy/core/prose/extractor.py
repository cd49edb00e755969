"""From a reply's raw text to content, reasoning and calls. docs/reading.md has the rules.

    <think>Hm.</think>I will look. <tool_call>…</tool_call><|im_end|>

This follows the reply through what may stand before any prose, through prose, and across the frames between its
messages. It hands reasoning to `reasoning.py` and call markup to `call_sites.py`, and reads neither itself.
"""

import re

from proxy.core.delivery.output import Output
from proxy.core.dialects.harmony import HEADER_OPENERS, RECIPIENT_OPENER, MessageHeader, read_header
from proxy.core.dialects.table import OWN_HEADERS, TURN_HEADERS
from proxy.core.dialects.vocabulary import ENVELOPE_OPENER, ReasoningBlock, ends_reply
from proxy.core.events import FaultKind
from proxy.core.prose.call_sites import JSON_START, CallSites
from proxy.core.prose.json_answer import pass_json
from proxy.core.prose.position import Position
from proxy.core.prose.reasoning import ReasoningReader
from proxy.core.rules import Rules
from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.scan.markers import ANY_TOKEN, Hit, Markers, markers

_LINE_BREAK = "\n"
_OWN_HEADER = markers(*OWN_HEADERS)
_BLANK = re.compile(r"\s*")


class Extractor:
    """The outermost reader of one reply.

    A method that takes the `start` of a marker returns False if what it has read since then is ordinary text.
    """

    def __init__(self, cursor: Cursor, rules: Rules, output: Output) -> None:
        self.position = Position(cursor, rules.vocabulary, output)
        self._cursor = cursor
        self._rules = rules
        self._vocabulary = rules.vocabulary
        self._output = output
        self._calls = CallSites(cursor, rules, output, self.position)
        self._leftovers = self._calls.reader.leftovers
        self._has_tools = bool(rules.judge.tools.allowed)
        self._seeks_calls = self._has_tools
        """False also within a message that is addressed to the user."""
        self._reasoning_until = -1
        self._follows_abandoned_header = False
        self._awaited_closer = "" if rules.closed_early in rules.vocabulary.ends else rules.closed_early
        self._turn_headers = {*TURN_HEADERS, rules.turn_header} - {""} if self._has_tools else set()
        turn_end = {rules.turn_end} - {""}
        line_break = [_LINE_BREAK] if rules.calls_are_unmarked else []
        more = (ANY_TOKEN, *line_break, *self._turn_headers, *turn_end)
        self._in_plain_prose = rules.vocabulary.in_plain_prose.with_more(*self._turn_headers, *turn_end)
        self._in_prose = rules.vocabulary.in_prose.with_more(*more)
        self._in_prose_after_call = rules.vocabulary.in_prose_after_call.with_more(*more)

    @property
    def _markers(self) -> Markers:
        if not self._seeks_calls:
            return self._in_plain_prose
        return self._in_prose_after_call if self._output.findings.outcome_count else self._in_prose

    def read(self, opened: str | None) -> Reading[None]:
        """Reads the whole reply. `opened` is the opener of the reasoning block in which the prompt ends."""
        cursor = self._cursor
        if opened is not None:
            yield from cursor.spaces()
            if not (self._rules.constrained and (yield from cursor.peek()) in ("{", "[")):
                kind = self._vocabulary.reasoning_block_of(opened)
                yield from cursor.take(markers(kind.opener or "<think>"))
                yield from self._reasoning(kind, 0)
        while not self._output.ran_away and (yield from self._next_part()):
            pass
        self._leftovers.finish()
        yield from cursor.drain()

    def _next_part(self) -> Reading[bool]:
        """Reads prose, and what the next marker starts. Returns False at the end."""
        cursor = self._cursor
        position = self.position
        if not self._leftovers.has_looked:
            yield from self._leftovers.look()
        if not position.after_prose and (yield from self._before_prose()):
            return True
        hit = yield from cursor.until(self._markers, position.content)
        if hit is None:
            self._leftovers.check(cursor.at, None)
            return False
        start = cursor.at - len(hit.text)
        if hit.template == _LINE_BREAK:
            position.content(hit.text + (yield from cursor.run(_BLANK)))
            yield from self._calls.at_line_start()
        elif not (yield from self._markup(hit, start)):
            position.content(cursor.text(start))
        return True

    def _reasoning(self, kind: ReasoningBlock, start: int, signs: Markers | None = None) -> Reading[bool]:
        self._leftovers.finish()
        usual = self._vocabulary.in_prose if self._has_tools else self._vocabulary.in_plain_prose
        yield from ReasoningReader(self._calls.reader, self.position, kind, signs or usual).read(start)
        self._reasoning_until = self._cursor.at
        return True

    def _before_prose(self) -> Reading[bool]:
        """Reads one thing that counts only while the reply has no prose. Returns False if there is none."""
        cursor = self._cursor
        position = self.position
        if blank := (yield from cursor.spaces()):
            self._output.add_content(blank)
        start = cursor.at
        if self._has_tools and not start and (yield from self._leading_end_token()):
            return position.remove(start)
        cursor.rewind(start)
        if self._has_tools and (yield from cursor.take(_OWN_HEADER)) and (yield from cursor.peek()) != " ":
            return position.remove(start)
        cursor.rewind(start)
        hit = yield from cursor.take(self._vocabulary.at_start)
        if hit and (yield from self._opening_marker(hit, start, blank)):
            return True
        cursor.rewind(start)
        may_be_a_header = not position.removed_until or start == self._reasoning_until
        if may_be_a_header and (yield from cursor.sees(RECIPIENT_OPENER)):
            return (yield from self._header(start, expected=False))
        if self._seeks_calls and (yield from self._calls.at_start(start)):
            return True
        if (yield from cursor.sees(JSON_START)) and (yield from pass_json(cursor, position.content)):
            position.pass_over()
        return False

    def _leading_end_token(self) -> Reading[bool]:
        """Consumes an end token that leads the reply, as in `<eos>Room 12 is free.` With a space after it, it is a word
        of a sentence.
        """
        if (yield from self._cursor.sees(self._vocabulary.call_openers)):  # GigaChat's begins with its end token
            return False
        if (yield from self._cursor.take(markers(*sorted(self._vocabulary.message_ends)))):
            yield from self._cursor.spaces()  # Agens opens its calls with the token that ends gpt-oss's
            return bool((yield from self._cursor.sees(self._vocabulary.call_openers)))
        token = yield from self._cursor.take(self._vocabulary.turn_ends)
        is_only_an_end = token is not None and token.template not in self._vocabulary.openers | self._turn_headers
        return is_only_an_end and (yield from self._cursor.peek()) != " "

    def _opening_marker(self, hit: Hit, start: int, blank: str) -> Reading[bool]:
        """Reads `<think>`, a `</think>` that closes nothing, or the `<answer>` directly after reasoning."""
        vocabulary = self._vocabulary
        if hit.template in vocabulary.reasoning_blocks:
            return (yield from self._reasoning(vocabulary.reasoning_blocks[hit.template], start))
        if hit.template in vocabulary.reasoning_closers or hit.template in vocabulary.answer_leads:
            self._awaited_closer = ""
            return self.position.remove(start)
        if start - len(blank) == self._reasoning_until:
            self._calls.answer_closer = vocabulary.answers[hit.template]
            return self.position.remove(start)
        return False

    def _markup(self, hit: Hit, start: int) -> Reading[bool]:
        vocabulary = self._vocabulary
        position = self.position
        template = hit.template
        if hit.text == self._awaited_closer and (yield from self._end_of_the_thought(start)):
            return True
        if template != ENVELOPE_OPENER and self._leftovers.check(start, hit):
            position.pass_over()
            return True
        ends_the_turn = template == self._rules.turn_end
        if (ends_the_turn or template in vocabulary.ends) and (yield from position.trails(hit, start)):
            return position.remove(start)
        if template in vocabulary.results and self._seeks_calls and (yield from self._calls.result(hit, start)):
            return True
        if (ends_the_turn or template in self._turn_headers) and (yield from self._is_meant(start)):
            return (yield from self._calls.run_away(start, "the model went on to write the next turn itself"))
        if template in vocabulary.ends or template in vocabulary.frames or template == self._calls.answer_closer:
            return (yield from self._boundary(hit, start))
        if position.quoted(start):
            return False
        if template in vocabulary.reasoning_blocks:
            return (yield from self._empty_block_at_the_end(hit, start))
        if template in vocabulary.reasoning_closers:
            yield from self._lone_closer(start)
        return (yield from self._calls.marker(hit, start))

    def _end_of_the_thought(self, start: int) -> Reading[bool]:
        """Reads the model's own closer of a thought that we had ended. All before it was still that thought.

        The cut may have fallen inside Markdown, so only the characters beside the closer can quote it.
        """
        position = self.position
        in_backticks = self._cursor.text(start - 1, start) == "`" and (yield from position.backtick_follows())
        if in_backticks or (yield from position.between_quotes(start)):
            return False
        self._awaited_closer = ""
        yield from self._withhold_drafts()
        position.begin_message(in_messages=False)
        position.after_prose = False
        self._reasoning_until = self._cursor.at
        return position.remove(start)

    def _withhold_drafts(self) -> Reading[None]:
        """Withholds the calls before the closer just read, unless the model ends its turn with them."""
        is_last = yield from self._cursor.lookahead(ends_reply(self._cursor, self._vocabulary))
        if not is_last or not self._output.findings.trailing_outcomes:
            self._leftovers.finish()
            self._output.withhold_drafts()

    def _is_meant(self, start: int) -> Reading[bool]:
        """Returns whether the token just read is meant: not quoted, not a word of a sentence, and not in a string."""
        position = self.position
        in_a_string = self._cursor.text(start - 1, start) in ('"', "'") or (yield from self._cursor.peek()) == "\\"
        return not (position.quoted(start) or in_a_string or (yield from position.mentioned(start)))

    def _boundary(self, hit: Hit, start: int) -> Reading[bool]:
        """Reads an end token that has text after it, or a frame's token."""
        if hit.template not in self._vocabulary.ends and (yield from self.position.trails(hit, start)):
            return self.position.remove(start)
        return (yield from self._is_frame(hit, start)) and (yield from self._frame(hit, start))

    def _lone_closer(self, start: int) -> Reading[None]:
        """Notes a `</think>` that closes no block.

        If the model has been thinking, or may have, the calls so far were only drafts.
        """
        findings = self._output.findings
        has_thought = self._output.has_reasoning or bool(self._rules.closed_early)
        if not has_thought:
            findings.note(FaultKind.LONE_CLOSER)
        may_follow_drafts = (has_thought or self._rules.may_start_in_reasoning) and findings.call_count
        if not may_follow_drafts:
            return
        if (yield from self.position.mentioned(start)) or (yield from self.position.between_quotes(start)):
            return
        yield from self._withhold_drafts()

    def _empty_block_at_the_end(self, hit: Hit, start: int) -> Reading[bool]:
        """Removes an empty reasoning block in which the reply ends, as in `High water is at six.⏎<think>`."""
        cursor = self._cursor
        closers = markers(*self._vocabulary.reasoning_blocks[hit.template].closers)
        if not self.position.in_sentence(start) and (yield from ends_reply(cursor, self._vocabulary, closers)):
            return self.position.remove(start)
        cursor.rewind(start + len(hit.text))
        return False

    def _is_frame(self, hit: Hit, start: int) -> Reading[bool]:
        """Returns whether a frame's token, or an end token with text after it, is meant as a boundary."""
        cursor = self._cursor
        vocabulary = self._vocabulary
        position = self.position
        stray_backtick = (
            position.in_messages and position.in_inline_code(start) and not (yield from position.backtick_follows())
        )
        if (position.quoted(start) and not stray_backtick) or (yield from position.mentioned(start)):
            return False
        if hit.template in vocabulary.frames or (position.in_messages and hit.template in vocabulary.message_ends):
            return True
        return (yield from cursor.lookahead(self._next_part_follows(hit)))

    def _next_part_follows(self, hit: Hit) -> Reading[bool]:
        cursor = self._cursor
        vocabulary = self._vocabulary
        yield from cursor.spaces()
        # ERNIE closes its answer before it calls: </response><tool_call>.
        before_call = hit.template == self._calls.answer_closer and (yield from cursor.sees(vocabulary.call_openers))
        before_result = self._output.findings.call_count and (yield from cursor.sees(vocabulary.result_openers))
        following = yield from cursor.sees(vocabulary.endings)
        before_result = before_result or (yield from cursor.sees(markers(*sorted(self._turn_headers))))
        before_frame = following and following.template in vocabulary.frames
        return bool(before_call or before_result or before_frame)

    def _frame(self, hit: Hit, start: int) -> Reading[bool]:
        cursor = self._cursor
        vocabulary = self._vocabulary
        position = self.position
        if hit.template in HEADER_OPENERS:
            cursor.rewind(start)
            if (yield from self._header(start, expected=position.follows_markup(start))):
                return True
            yield from cursor.take(self._markers)
            return False
        self._leftovers.finish()
        position.begin_message(in_messages=True)
        if hit.template in vocabulary.reasoning_blocks:
            return (yield from self._reasoning(vocabulary.reasoning_blocks[hit.template], start))
        position.remove(start)
        if (
            (dialect := vocabulary.call_frames.get(hit.template))
            and dialect in vocabulary.dialects
            and self._seeks_calls
        ):
            yield from self._calls.framed(dialect)
        return True

    def _header(self, start: int, *, expected: bool) -> Reading[bool]:
        cursor = self._cursor
        is_tool = self._rules.judge.tools.find
        after_reasoning = start == self._reasoning_until
        header = yield from read_header(cursor, is_tool, expected=expected, after_reasoning=after_reasoning)
        if header is None:
            cursor.rewind(start)
            return False
        self._leftovers.finish()
        self.position.begin_message(in_messages=True)
        self._seeks_calls = self._has_tools and (not header.to_user or self._rules.expects_call)
        yield from self._message(header, start)
        return True

    def _message(self, header: MessageHeader, start: int) -> Reading[None]:
        vocabulary = self._vocabulary
        # Having given up a call, the model thinks on, and may forget to name the channel.
        thinks_on = self._follows_abandoned_header and not (header.has_channel or header.to_user or header.is_abandoned)
        self._follows_abandoned_header = header.is_abandoned
        if (header.reasoning or thinks_on) and not header.recipient:
            kind = ReasoningBlock("", frozenset(vocabulary.message_ends), frame=True)
            yield from self._reasoning(kind, start, vocabulary.in_message_to_self if header.to_self else None)
            return
        self.position.remove(start)
        if header.recipient and self._seeks_calls and (dialect := vocabulary.addressed_dialect):
            yield from self._calls.framed(dialect, header.recipient, may_be_code=header.announces_code)
