"""Reading a run of calls that no known marker announces.

    tide_table(harbour='Oban'), tide_table(harbour='Rye')        Action: tide_table⏎Action Input: {"harbour": "Deal"}
    <tide_table><harbour>Oban</harbour></tide_table>             [{"name": "tide_table", "arguments": {}}]

It reads on only where the first few hundred characters show a call. It does not know where in the reply the run stands,
and so not whether it is meant.
"""

import re

from proxy.core.dialects.table import Shape
from proxy.core.judge import ARGUMENT_KEYS
from proxy.core.markup.context import Context, NoCallError
from proxy.core.markup.envelope import LABEL_KEYS, NAME_KEYS, EnvelopeReader, refuse_more_keys
from proxy.core.markup.recovery import read_or_skip
from proxy.core.scan.cursor import Reading
from proxy.core.scan.markers import markers
from proxy.core.tools.spelling import tools_spelt_like
from proxy.core.tools.toolset import Tool, with_plain_underscores
from proxy.core.unmarked.wrapping import REACH, TAG, Wrapping
from proxy.core.values.literals import LiteralReader
from proxy.core.values.tree import Candidate, Object, String, Value

DIALECT = "unmarked"

_ENVELOPE_START = markers(
    *(f"{{ {quote}{key}" for key in (*NAME_KEYS, *LABEL_KEYS, *ARGUMENT_KEYS) for quote in ('"', "'", ""))
)
_ANYTHING = re.compile(r".*", re.DOTALL)
_KEY = re.compile(r"""(?<![\w-])([\w-]++)\\?["']?\s*+:""")
_NAME = re.compile(rf"""\b(?:{"|".join(NAME_KEYS)})["']?\s*+:\s*+["']([^"']++)["']""")
_FIRST_ARGUMENT = re.compile(r"""\s*+(?:[)}]|["']?([\w\\.-]++)["']?\s*+[:=])""")
_UP_TO_A_VALUE = re.compile(r"[^:=(){}]*")
_UP_TO_A_STRING = re.compile(r"""[^<"')\n]*""")
_MAX_UNDECLARED = 16
"""Each undeclared name is compared with every tool."""


class RunReader:
    """Reads one run from the cursor.

    With `any_name`, a name need not be declared, or spelt like one that is. With `only_dialects`, only the forms of
    the vocabulary's dialects count.
    """

    def __init__(self, context: Context, *, starts_reply: bool, any_name: bool, only_dialects: bool) -> None:
        self.wrapping = Wrapping(context, may_be_fenced=starts_reply, plain=only_dialects)
        self._context = context
        self._cursor = context.cursor
        self._tools = context.tools
        self._any_name = any_name
        self._only_dialects = only_dialects
        self._candidates: list[Candidate] = []

    def read(self) -> Reading[list[Candidate]]:
        """Returns the calls, with the cursor after their wrapping. Without any, the cursor is where the look ended."""
        cursor = self._cursor
        candidates = self._candidates
        end = cursor.at
        if (yield from cursor.peek()) == ">":  # Markdown quotes this line
            return []
        while not (candidates and candidates[-1].cut) and (candidate := (yield from self._next())):
            candidate.end = end = cursor.at
            candidates.append(candidate)
        if candidates:
            cursor.retreat(end)
            yield from self.wrapping.close()
        return candidates

    def has_plausible_names(self) -> bool:
        """Returns whether each name is declared, or is one that the model may have meant as a tool's."""
        undeclared = [one for one in self._candidates if one.name and not self._tools.find(one.name)]
        return len(undeclared) <= _MAX_UNDECLARED and all(map(self._is_plausible, undeclared))

    def _is_plausible(self, candidate: Candidate) -> bool:
        arguments = candidate.arguments
        if candidate.problem or not isinstance(arguments, Object):
            return False
        # Lines of a program may call anything, but a list or JSON that begins with a sound call is all calls.
        is_a_list = self.wrapping.is_listed or self._cursor.text(candidate.start, candidate.start + 1) == "{"
        follows_a_call = is_a_list and self._tools.find(self._candidates[0].name or "") is not None
        return follows_a_call or self._may_be_meant(candidate.name or "", {key for key, _ in arguments.pairs})

    def _may_be_meant(self, name: str, keys: set[str]) -> bool:
        is_any_name = self._any_name and " " not in name
        return is_any_name or bool(self._tools.find(name) or tools_spelt_like(name, keys, self._tools))

    def _next(self) -> Reading[Candidate | None]:
        cursor = self._cursor
        cursor.begin()
        yield from self.wrapping.skip()
        start = cursor.at
        try:
            if (yield from cursor.peek()) == "{":
                return (yield from self._envelope(start))
            if tag := (yield from cursor.take(TAG)):
                return (yield from self._element(tag.name, start))
            return (yield from self._named((yield from self.wrapping.word()), start))
        except NoCallError:
            may_be_a_cut_call = bool(self._candidates) and cursor.cut_short and start < cursor.size
            if not may_be_a_cut_call:
                return None
        yield from cursor.drain()
        return Candidate(DIALECT, start, cut=True)

    def _dialect(self, shape: Shape) -> str:
        dialect = self._context.vocabulary.bare.get(shape)
        if dialect is None and self._only_dialects:
            raise NoCallError
        return dialect.name if dialect and not self.wrapping.is_labelled else DIALECT

    def _envelope(self, start: int) -> Reading[Candidate]:
        candidate = Candidate(self._dialect(Shape.OBJECT), start)
        if not (yield from self._cursor.sees(_ENVELOPE_START)):
            raise NoCallError
        if not self._candidates and not (yield from self._head_shows_a_call()):
            raise NoCallError
        body = EnvelopeReader(self._context, candidate, ambiguous=True, shown=True).read()
        yield from read_or_skip(self._context, candidate, body, frozenset())
        if candidate.stray_keys and not candidate.problem:
            raise NoCallError
        return candidate

    def _head_shows_a_call(self) -> Reading[bool]:
        """Returns whether the start of some JSON has two of these: a name, a key for arguments, and a parameter."""
        cursor = self._cursor
        head = with_plain_underscores((yield from cursor.lookahead(cursor.run(_ANYTHING, REACH), optional=True)))
        keys = set(_KEY.findall(head))
        names = _NAME.findall(head)[:_MAX_UNDECLARED]
        if keys.isdisjoint(ARGUMENT_KEYS):
            tools = filter(None, map(self._tools.find, names))
            return any(not tool.schema.keys or not keys.isdisjoint(tool.schema.keys) for tool in tools)
        has_a_parameter = any(not keys.isdisjoint(tool.schema.keys) for tool in self._tools.callable)
        return has_a_parameter or any(self._may_be_meant(name, set()) for name in names)

    def _named(self, name: str, start: int) -> Reading[Candidate]:
        """Reads `(harbour='Oban')` directly after the name, or an object after any labels."""
        cursor = self._cursor
        tool = self._tools.find(name)
        is_expression = bool(name) and (yield from cursor.lookahead(self._keywords_follow()))
        if tool and not is_expression:
            yield from self.wrapping.skip()
        if not is_expression and not (tool and (yield from cursor.peek()) == "{"):
            raise NoCallError
        if not (yield from cursor.lookahead(self._arguments_show_a_call(name, tool))):
            raise NoCallError
        arguments = Object()
        candidate = Candidate(self._dialect(Shape.EXPRESSION if is_expression else Shape.NAMED_JSON), start, 0, name)
        candidate.attach(arguments)

        vocabulary = self._context.vocabulary
        quote = yield from cursor.lookahead(self._first_quote(), optional=True)

        def body() -> Reading[None]:
            yield from LiteralReader(cursor, candidate.repairs, vocabulary, quote).object(arguments)
            yield from refuse_more_keys(cursor)

        return (yield from read_or_skip(self._context, candidate, body(), frozenset()))

    def _first_quote(self) -> Reading[str]:
        """Returns a dialect's own quotation token, if that opens the first string of the arguments."""
        yield from self._cursor.run(_UP_TO_A_STRING, REACH)
        hit = yield from self._cursor.take(markers(*self._context.vocabulary.quotes))
        return hit.text if hit else ""

    def _keywords_follow(self) -> Reading[bool]:
        if not (yield from self._cursor.accept("(")):
            return False
        yield from self._cursor.spaces()
        return (yield from self._cursor.peek()) != "{"

    def _arguments_show_a_call(self, name: str, tool: Tool | None) -> Reading[bool]:
        """Returns whether the brackets after a name begin as its arguments would. `run()` in a program does not."""
        cursor = self._cursor
        if (yield from cursor.accept("({")) == "(" and tool and tool.only_text_parameter:
            yield from cursor.spaces()
            if (yield from cursor.peek()) in ('"', "'"):  # a value without its key, which the model is asked for
                return True
        first = _FIRST_ARGUMENT.match((yield from cursor.run(_UP_TO_A_VALUE, REACH)) + (yield from cursor.peek()))
        if first is None:
            return False
        key = first[1] and with_plain_underscores(first[1])
        if self._candidates or (self.wrapping.is_listed and self._may_be_meant(name, set())):
            return True
        if tool is None:
            return bool(key and tools_spelt_like(name, {key}, self._tools))
        return key in tool.schema.keys if key else not tool.parameters.get("required")

    def _element(self, name: str, start: int) -> Reading[Candidate]:
        """Reads `<tide_table>` around JSON, or around one element for each argument."""
        cursor = self._cursor
        tool = self._tools.find(name)
        if tool is None or self._only_dialects:
            raise NoCallError
        yield from cursor.spaces()
        if (yield from cursor.peek()) != "<":
            return (yield from self._named(name, start))
        values: dict[str, Value] = {}
        while (tag := (yield from cursor.take(TAG))) and tag.name in tool.schema.keys - values.keys():
            values[tag.name] = value = String(tagged=True, done=True)
            end = yield from cursor.until(markers(f"</{tag.name}>", tag.text), value.parts.append)
            # Nothing says whether a line break beside a tag belongs to the value.
            if not end or end.text == tag.text or value.text != value.text.strip("\r\n"):
                raise NoCallError
            yield from cursor.spaces()
        if tag is None or tag.name != f"/{name}" or not values:
            raise NoCallError
        return Candidate(DIALECT, start, name=name, arguments=Object(list(values.items()), done=True))
