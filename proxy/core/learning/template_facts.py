"""From a template's renderings to what they teach. Nothing is kept that does not read those renderings back."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from proxy.core.dialects.table import Dialect, Pair, Shape
from proxy.core.dialects.vocabulary import Vocabulary
from proxy.core.dialects.well_formed import DialectError, check_dialect
from proxy.core.events import Repair
from proxy.core.judge import Judge
from proxy.core.learning.boundaries import boundary_tokens, turn_end, turn_header
from proxy.core.learning.call_start import CallStart, call_start
from proxy.core.learning.dialects import LEARNT, dialects_for, template
from proxy.core.learning.renderings import (
    ANSWER,
    NAME,
    OTHER_VALUES,
    PARAMETERS,
    REASONING,
    VALUES,
    Renderings,
    arguments,
)
from proxy.core.learning.turns import MARKER, USUAL_GAPS, Gaps, TurnMarkup
from proxy.core.reader import Delta, read_reply
from proxy.core.reply import Reply
from proxy.core.rules import Rules
from proxy.core.scan.cursor import run_to_end
from proxy.core.tools.toolset import Tool, Toolset


@dataclass(frozen=True)
class TemplateFacts:
    """What a chat template shows of a model. It has a `dialect` only if no known one reads its renderings."""

    dialect: Dialect | None = None
    reasoning_block: Pair | None = None
    call_start: CallStart | None = None
    reasoning_gaps: Gaps = USUAL_GAPS
    shows_reasoning: bool = False
    markup: str = ""
    """A sample of what the model writes around reasoning, an answer and a call."""
    calls_are_unmarked: bool = False
    turn_header: str = ""
    """The marker that begins the user's turn."""
    turn_end: str = ""
    """The token that ends the model's turn."""
    boundary_tokens: frozenset[str] = frozenset()
    """The control tokens between two turns."""


@lru_cache(maxsize=64)
def facts_of(renderings: Renderings, known: Vocabulary) -> TemplateFacts:
    turns = TurnMarkup(renderings, known)
    facts = _about_replies(turns, renderings, known)
    return replace(
        facts,
        calls_are_unmarked=bool(facts.call_start and facts.call_start.is_unmarked),
        reasoning_gaps=turns.reasoning_gaps,
        shows_reasoning=REASONING in renderings.reasoning,
        markup="".join((*(turns.reasoning_block or ()), turns.before_answer, turns.call)),
        turn_header=turn_header(turns),
        turn_end=turn_end(turns, known),
        boundary_tokens=boundary_tokens(turns, known),
    )


def _about_replies(turns: TurnMarkup, renderings: Renderings, known: Vocabulary) -> TemplateFacts:
    reads_calls: list[Dialect | None] = []
    for dialect in _candidates(turns):
        vocabulary = Vocabulary((*known.table, dialect), frozenset()) if dialect else known
        if not turns.call or _reads_calls(turns, vocabulary):
            reads_calls.append(dialect)
            if _reads_the_rest(turns, vocabulary, renderings.question):
                return TemplateFacts(dialect, turns.reasoning_block, call_start(turns))
    return TemplateFacts(reads_calls[0], None, call_start(turns)) if reads_calls else TemplateFacts()


def _candidates(turns: TurnMarkup) -> Iterator[Dialect | None]:
    """Yields the dialects to try: none, then one that reads everything but calls, then one for each form of a call."""
    yield None
    block = turns.reasoning_block
    before = turns.before_answer
    is_words = bool(before.strip()) and before.lstrip()[0].isalnum()  # Functionary's `all`
    frames = [] if is_words else MARKER.findall(before) + MARKER.findall(turns.after_answer)
    rest = Dialect(
        LEARNT,
        Shape.OBJECT,
        thinking=((template(block[0]), template(block[1])),) if block else (),
        frames=tuple(map(template, frames)),
        leads=(before.lstrip(),) if is_words else (),
        ends=_tokens(turns.end, turns.call_end),
    )
    message_ends = _tokens(*rest.ends, *MARKER.findall(block[1] if block else "")[:1])
    for dialect in (rest, *(dialects_for(turns.call, turns.two_calls, message_ends) if turns.call else ())):
        with_the_rest = replace(dialect, thinking=rest.thinking, frames=rest.frames, leads=rest.leads, ends=rest.ends)
        whole = dialect if dialect.message_ends else with_the_rest  # headers say what is reasoning
        try:
            check_dialect(whole)
        except DialectError:
            continue
        yield whole


def _tokens(*markers: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(marker for marker in markers if len(marker) > 2 and not marker[0].isalnum()))


def _read(text: str, vocabulary: Vocabulary, opened: str | None = None) -> Reply:
    rules = Rules(vocabulary, Judge(Toolset([Tool(NAME, PARAMETERS)])), only_dialects=True)
    return run_to_end(read_reply(rules, Delta(text, finish="stop"), opened))


def _reads_calls(turns: TurnMarkup, vocabulary: Vocabulary) -> bool:
    for text, values in ((turns.call, [VALUES]), (turns.two_calls, [VALUES, OTHER_VALUES])):
        if all(value in text for pair in values for value in pair):
            reply = _read(text, vocabulary)
            read = [json.loads(call.arguments) for call in reply.calls]
            # A wrapper that was only guessed to be one would not be asked for as a special token.
            guessed = any(Repair.INVENTED_WRAPPER in call.repairs for call in reply.calls)
            if read != [json.loads(arguments(pair)) for pair in values] or reply.content.strip() or guessed:
                return False
    return True


def _reads_the_rest(turns: TurnMarkup, vocabulary: Vocabulary, prompt: str) -> bool:
    answer = turns.before_answer + ANSWER + turns.after_answer
    if _read(answer, vocabulary).content.strip() != ANSWER:
        return False
    if turns.reasoning_block is None:
        return True
    opener, closer = turns.reasoning_block
    opened = vocabulary.opened_by(prompt)
    reply = _read(("" if opened else opener) + REASONING + closer + answer, vocabulary, opened)
    return (reply.reasoning.strip(), reply.content.strip()) == (REASONING, ANSWER)
