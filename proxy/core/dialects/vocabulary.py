"""The dialects, merged into the sets of markers that the readers look for. It knows no tool."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache

from proxy.core.dialects.harmony import HEADER_OPENERS, HEADER_TOKENS, MESSAGE_ENDS, NEXT_RECIPIENT
from proxy.core.dialects.table import DIALECTS, FENCE, TURN_HEADERS, Dialect
from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.scan.markers import CALL_WORD, NAME, Markers, markers

ENVELOPE_OPENER = '{ "name"'
"""In prose it starts a call only if the call's closer follows."""
INVENTED_OPENER = "<" + CALL_WORD
INVENTED_CLOSERS = ("</" + CALL_WORD, "[/" + CALL_WORD)
"""Wrappers that no dialect has, or that are misspelt: `<toolcall>`, `</function_invocation>`, `[/TOOL_CALLS]`."""
_MAX_CLOSERS = 8
_SHORTEST_OPENER = 2
_TOKEN = re.compile(r"\]<\]minimax\[>\[|<[^<>{}\s]+>|\[[A-Z_/]+\]|｜\w+｜|◁[^▷]+▷|</?\w+(?= )")
_NAMESPACE = re.compile(r".*[:｜|](?=\w)")
_ABOUT_A_CALL = r"tool|func(?:tion)?|cal+|invo(?:ke|cation)|action"
_WRAPPER_NAME = re.compile(
    rf"(?=.*(?:{_ABOUT_A_CALL}))(?:{_ABOUT_A_CALL}|use|req(?:uest)?|code|start|begin|end|open|close|s|[\W\d_])++",
    re.IGNORECASE,
)


def names_a_call(tag: str) -> bool:
    """Returns whether an unknown wrapper's name says that it holds a call, and says nothing else.

    `<tool_use>` and `[TOOL_REQUEST]` do. `<example>`, `<do_not_call>` and `<tool_call_example>` do not.
    """
    return bool(_WRAPPER_NAME.fullmatch(_NAMESPACE.sub("", tag)))


@dataclass(frozen=True)
class ReasoningBlock:
    """A kind of reasoning block. A `frame` may stand anywhere in a reply, and any other frame ends it."""

    opener: str
    closers: frozenset[str]
    frame: bool = False


@dataclass(frozen=True)
class Wrapper:
    """An opener, with all dialects that share it and their closers."""

    opener: str
    closers: frozenset[str]
    dialects: tuple[Dialect, ...]

    @property
    def loose(self) -> bool:
        return all(dialect.loose for dialect in self.dialects)


class Vocabulary:
    """The markers of a table of dialects, as sets of templates and as the `Markers` that each reader watches for.

    Calls are sought in the dialects named by `only`, or in all. Reasoning, frames and endings always are.
    """

    def __init__(self, table: tuple[Dialect, ...], only: frozenset[str]) -> None:
        self.table = table
        self.only = only
        self.dialects = tuple(dialect for dialect in table if not only or dialect.name in only)
        self._merge_calls(self.dialects)
        self._merge_the_rest(table)
        self._compile(narrowed=bool(only))

    def _merge_calls(self, dialects: tuple[Dialect, ...]) -> None:
        self.bare = {dialect.shape: dialect for dialect in reversed(dialects) if dialect.bare}
        in_messages = [dialect for dialect in dialects if dialect.message_ends]
        harmony = [dialect for dialect in in_messages if dialect.message_ends == MESSAGE_ENDS]
        self.addressed_dialect = next(iter(harmony or in_messages), None)
        """The dialect of a call whose name stands in a message's header."""
        self.wrappers = {opener: _wrapper(opener, dialects) for dialect in dialects for opener, _ in dialect.wrappers}
        self.heads = {dialect.call[0]: _with(dialects, "call", dialect.call) for dialect in dialects if dialect.call}
        """The tags that hold a tool's name."""
        self.parameters = {
            dialect.parameter[0]: _with(dialects, "parameter", dialect.parameter)
            for dialect in dialects
            if dialect.parameter
        }
        self.separators = {separator for dialect in dialects for separator in dialect.separators}
        self.closers = {closer for wrapper in self.wrappers.values() for closer in wrapper.closers} - {FENCE}
        self.closers |= {dialect.call[1] for dialect in dialects if dialect.call}
        # Prose stops at `<function=`, so that it does not wait for the rest of the tag.
        leads = {head.partition(NAME)[0].rstrip() for head in self.heads}
        self.openers = {*self.wrappers, *leads}
        self.firm_openers = {opener for opener, wrapper in self.wrappers.items() if not wrapper.loose} | leads
        """The openers that do not occur in ordinary text."""
        self.parameter_leads = {opener.partition(NAME)[0].rstrip() for opener in self.parameters}
        self.parameter_closers = {
            dialect.parameter[1] for dialect in dialects if dialect.parameter and not dialect.nested
        }
        self.quotes = {dialect.quote: dialect for dialect in dialects if dialect.quote}
        """The tokens that some dialects have in the place of a quotation mark."""
        markup = " ".join({*self.wrappers, *self.heads, *self.parameters} | self.separators)
        self.marker_words = frozenset(re.findall(r"\w+", markup))

    def _merge_the_rest(self, table: tuple[Dialect, ...]) -> None:
        pairs = [(pair, False) for dialect in table for pair in dialect.thinking]
        pairs += [(pair, True) for dialect in table for pair in dialect.thinking_frames]
        self.reasoning_blocks = {
            opener: ReasoningBlock(opener, _spellings(closer), frame) for (opener, closer), frame in pairs
        }
        self.reasoning_closers = {closer for (_, closer), frame in pairs if not frame}
        self.answers = dict(pair for dialect in table for pair in dialect.answer)
        self.message_ends = {end for dialect in table for end in dialect.message_ends}
        self.ends = self.message_ends | {end for dialect in table for end in dialect.ends}
        self.answer_leads = {lead for dialect in table for lead in dialect.leads}
        self.results = {result for dialect in table for result in dialect.results}
        self.call_frames = {frame: dialect for dialect in table for frame in dialect.call_frames}
        self.frames = {frame for dialect in table for frame in dialect.frames}
        self.frames |= {marker for pair, frame in pairs if frame for marker in pair} - self.ends
        self.frames |= {one for (_, closer), frame in pairs if frame for one in _spellings(closer)} - self.ends
        self.frames |= {*self.call_frames, *HEADER_OPENERS}

    def _compile(self, *, narrowed: bool) -> None:
        boundaries = self.ends | self.frames | self.reasoning_closers
        self.call_openers = Markers(self.firm_openers)
        self.call_closers = Markers(self.closers)
        self.turn_ends = Markers(self.ends - self.message_ends)
        self.endings = Markers(self.ends | self.frames)
        self.value_enders = Markers({FENCE} | self.closers | self.firm_openers | boundaries)
        """Before these, the closing brackets of a value may be missing."""
        self.separator_markers = Markers(self.separators)
        self.parameter_openers = Markers(self.parameters)
        # Where dialects were left out, their wrappers would look invented.
        invented = set() if narrowed else {INVENTED_OPENER, *INVENTED_CLOSERS}
        self.in_block = Markers({FENCE, *self.wrappers, *self.heads} | self.closers | self.separators)
        self.invented = Markers(invented)
        self.at_start = Markers({*self.reasoning_blocks, *self.answers} | self.reasoning_closers | self.answer_leads)
        plain = boundaries | set(self.answers.values()) | set(self.reasoning_blocks)
        self.in_plain_prose = Markers(plain)
        """For a reply in which no call is sought."""
        calls = self.openers | self.closers | self.parameter_leads | invented | {ENVELOPE_OPENER}
        calls |= set(self.quotes)
        self.in_prose = Markers(plain | calls | self.parameter_closers)
        self.in_prose_after_call = Markers(plain | calls | self.results)
        self.in_message_to_self = Markers(plain | calls | {NEXT_RECIPIENT})
        self.result_openers = Markers(self.results)
        self.in_garbled_call = Markers(self.firm_openers | self.closers | self.ends | self.frames | {*INVENTED_CLOSERS})

    def opened_by(self, prompt: str) -> str | None:
        """Returns the opener of the reasoning block in which a prompt ends, if it ends in one."""
        hit = markers(*self.reasoning_blocks).at_end(prompt[-200:].rstrip()[-100:])
        return hit.text if hit else None

    def reasoning_block_of(self, opener: str) -> ReasoningBlock:
        """Returns the block that `opener` begins. If it is unknown, any closer ends the block."""
        hit = markers(*self.reasoning_blocks).match(opener, 0)
        closers = frozenset(closer for kind in self.reasoning_blocks.values() for closer in kind.closers)
        return self.reasoning_blocks[hit.template] if hit else ReasoningBlock("", closers - self.ends)

    def closer_of(self, opener: str) -> str:
        kind = self.reasoning_block_of(opener)
        suffix = opener.rpartition(":")[2].rstrip(">")
        return max(kind.closers).replace("{word}", suffix) if kind.opener else "</think>"

    def dangling_opener(self, text: str) -> int:
        """Returns the start of the whole or half call opener in which a short text ends, or else the text's length."""
        body = text.rstrip()
        for at in range(len(body) - _SHORTEST_OPENER):
            hit = self.call_openers.match(body, at)
            whole = hit is not None and at + len(hit.text) == len(body)
            if whole or self.call_openers.undecided(body, at):
                return at
        return len(text)

    @cached_property
    def special_tokens(self) -> list[str]:
        """Returns each piece of a marker that may be one special token, apart from end-of-turn tokens."""
        templates = {*self.message_ends, *self.frames, *self.reasoning_blocks, *self.reasoning_closers, *HEADER_TOKENS}
        for dialect in self.table:
            pairs = [
                *dialect.wrappers,
                dialect.call or (),
                dialect.parameter or (),
                dialect.separators,
                set(dialect.results) - self.ends,
            ]
            templates |= {marker for pair in pairs for marker in pair} | {
                dialect.quote,
                dialect.hint,
                dialect.value_opener,
            }
        return sorted({token for template in templates for token in _tokens(template)})


def ends_reply(cursor: Cursor, vocabulary: Vocabulary, closers: Markers | None = None) -> Reading[bool]:
    """Consumes whitespace, end tokens and `closers`, and returns whether nothing else is left."""
    for _ in range(_MAX_CLOSERS):
        yield from cursor.spaces()
        if not (closers and (yield from cursor.take(closers))) and not (yield from cursor.take(vocabulary.endings)):
            break
    return not (yield from cursor.peek())


def _spellings(closer: str) -> frozenset[str]:
    """Returns a closer, and if it is a word between two tokens, the same without the second: `<|close|>think`."""
    short = re.fullmatch(r"(<\|\w+\|>\w+)<\|\w+\|>", closer)
    return frozenset({closer, short[1]} if short else {closer})


def _with(dialects: tuple[Dialect, ...], field: str, value: object) -> tuple[Dialect, ...]:
    return tuple(dialect for dialect in dialects if getattr(dialect, field) == value)


def _wrapper(opener: str, dialects: tuple[Dialect, ...]) -> Wrapper:
    owners = tuple(dialect for dialect in dialects if opener in dict(dialect.wrappers))
    closers = frozenset(
        closer for dialect in owners for start, closer in dialect.wrappers if start == opener and closer
    )
    return Wrapper(opener, closers, owners)


@lru_cache(maxsize=64)
def header_tokens(learnt: str) -> list[str]:
    """Returns the special tokens with which a turn's header may begin, the template's own included."""
    return sorted({token for header in (*TURN_HEADERS, learnt) for token in _tokens(header)})


def _tokens(template: str) -> list[str]:
    spelled = template.replace(":{word}", ":opensource")  # the suffix of Hunyuan's public checkpoints
    return _TOKEN.findall(spelled) or re.findall(r"^[^{\s]+", spelled)


@lru_cache(maxsize=64)
def vocabulary(only: frozenset[str] = frozenset(), extra: tuple[Dialect, ...] = ()) -> Vocabulary:
    return Vocabulary((*extra, *DIALECTS), only)


@lru_cache(maxsize=64)
def with_dialect(known: Vocabulary, dialect: Dialect | None) -> Vocabulary:
    """Returns the vocabulary with a learnt dialect.

    That comes last, so any dialect that shares a marker with it is tried first.
    """
    return Vocabulary((*known.table, dialect), known.only) if dialect else known


@lru_cache(maxsize=64)
def unnarrowed(known: Vocabulary) -> Vocabulary:
    return Vocabulary(known.table, frozenset()) if known.only else known
