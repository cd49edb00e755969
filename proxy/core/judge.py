"""From a candidate to a call or a rejection: its name, the form of its arguments, their types and the schema.

It does not know where in the reply the candidate stood.
"""

import json
from dataclasses import dataclass

from proxy.core.events import Call, FaultKind, Outcome, Rejected, Repair
from proxy.core.guard import NO_GUARD, Guard
from proxy.core.scan.cursor import Reading
from proxy.core.tools.schema import Schema
from proxy.core.tools.toolset import Tool, Toolset, undecorated
from proxy.core.tools.validation import Check, check_here
from proxy.core.values.keys import with_declared_keys
from proxy.core.values.literals import read_whole
from proxy.core.values.markdown import refuse_escaped_values, unescaped
from proxy.core.values.tree import MAX_DEPTH, NULL, Candidate, Object, Repairs, String, UnreadableError, Value
from proxy.core.values.writer import OddKey, write

ARGUMENT_KEYS = ("arguments", "parameters", "args")
_PIECES_PER_STEP = 500


@dataclass(frozen=True)
class Judge:
    """What a request lets a candidate become. `results` are the texts of the tool results in the history."""

    tools: Toolset
    results: tuple[str, ...] = ()
    unknown_tools_are_calls: bool = False
    check: Check = check_here
    answer_names: frozenset[str] = frozenset()
    """The names of the client's `response_format`, in lower case. A call to one of them is the answer."""
    guard: Guard = NO_GUARD

    def tool(self, candidate: Candidate) -> Tool | None:
        """Returns the tool that the candidate calls, if it may call it."""
        name = candidate.name or ""
        if tool := self.tools.find(name):
            return tool if tool.name in self.tools.allowed else None
        open_to_all = self.unknown_tools_are_calls and 0 < len(self.tools.allowed) == len(self.tools.by_name)
        may_be_a_tool = bool(undecorated(name)) and not self.is_answer(candidate)
        return Tool(undecorated(name), {}) if open_to_all and may_be_a_tool else None

    def is_answer(self, candidate: Candidate) -> bool:
        return undecorated(candidate.name or "").lower() in self.answer_names

    def in_results(self, markup: str) -> bool:
        """Returns whether markup stands in a tool result of the history.

        Results are often JSON, so the markup is also sought as a JSON string would hold it.
        """
        markup = self.guard.restored(markup)
        spellings = {markup, json.dumps(markup)[1:-1], json.dumps(markup, ensure_ascii=False)[1:-1]}
        return any(spelling in result for result in self.results for spelling in spellings)

    def verdict(self, candidate: Candidate, raw: str) -> Reading[Outcome]:
        """Returns the call or the rejection that a candidate is. It suspends now and then, but needs no more text."""
        declared = self.tools.find(unescaped(candidate.name or "", candidate.repairs))
        tool = self.tool(candidate)

        def rejected(reason: FaultKind, detail: str) -> Rejected:
            return Rejected(reason, declared.name if declared else None, detail, candidate.dialect, raw)

        if candidate.cut and (tool or candidate.name is None):
            return rejected(FaultKind.CUT_OFF, "the reply was cut off inside the call")
        if tool is None and declared:
            return rejected(FaultKind.NOT_ALLOWED, f"tool_choice does not allow {declared.name}")
        if tool is None and candidate.name is not None:
            return rejected(FaultKind.UNKNOWN_TOOL, f"no tool is called {candidate.name[:100]!r}")
        if tool is None or candidate.problem:
            return rejected(FaultKind.UNREADABLE, candidate.problem or "the call has no name")
        try:
            arguments = yield from _arguments(candidate, tool)
            text, has_odd_key = yield from self._json(arguments, candidate, tool)
            problem = yield from self.check(text, tool.schema)
            if problem and has_odd_key:
                arguments = with_declared_keys(arguments, tool.schema, candidate.repairs)
                text, _ = yield from self._json(arguments, candidate, tool)
                problem = yield from self.check(text, tool.schema)
        except UnreadableError as error:
            return rejected(FaultKind.UNREADABLE, str(error))
        if undecorated(candidate.name or "") != tool.name:
            candidate.repairs.add(Repair.NAME)
        repairs = tuple(sorted(candidate.repairs))
        return Call(tool.name, text, candidate.dialect, repairs, problem, raw, tuple(arguments.repaired))

    def _json(self, arguments: Object, candidate: Candidate, tool: Tool) -> Reading[tuple[str, bool]]:
        """Returns the arguments as JSON, and whether the schema spells one of their keys otherwise."""
        pieces: list[str] = []
        has_odd_key = False
        for piece in write(arguments, tool.schema, candidate.repairs):
            if piece is None:  # the writer waits for more text, and none will come
                raise UnreadableError("a value is never closed")
            pieces.append(piece)
            if len(pieces) % _PIECES_PER_STEP == 0 or not piece:
                has_odd_key |= isinstance(piece, OddKey)
                yield
        text = self.guard.restored("".join(pieces))
        refuse_escaped_values(text, candidate)
        return text, has_odd_key


def may_be_nested(first_key: str, tool: Tool) -> bool:
    return first_key in ("name", *ARGUMENT_KEYS) and first_key not in tool.schema.keys


def _arguments(candidate: Candidate, tool: Tool) -> Reading[Object]:
    stray = candidate.stray_keys
    keys = tool.schema.keys
    if stray and (candidate.arguments is None or not keys.isdisjoint(stray)):
        raise UnreadableError("arguments stand outside the arguments object")
    arguments = yield from _as_object(candidate.arguments, candidate.repairs)
    if arguments is None:
        raise UnreadableError("the arguments are not an object")
    # {"arguments": {"name": "f", "arguments": {…}}}: the model has written the envelope twice.
    for _ in range(MAX_DEPTH):
        pairs = dict(arguments.pairs)
        name = pairs.get("name")
        named = isinstance(name, String) and undecorated(name.text) == tool.name and "name" not in keys
        if named:
            del pairs["name"]
        key = next(iter(pairs), "")
        # Without the name, only `arguments` says clearly enough that it is no argument itself.
        holds_them = key in ARGUMENT_KEYS if named else key == "arguments"
        if len(pairs) != 1 or not holds_them or key in keys:
            break
        inner = yield from _as_object(pairs[key], candidate.repairs)
        if inner is None:
            break
        candidate.repairs.add(Repair.NESTED_ARGUMENTS)
        arguments = inner
    if Repair.MISSING_CLOSER in candidate.repairs and not candidate.tags:
        _check_last_members(arguments, tool.schema)
    return arguments


def _check_last_members(node: Object, schema: Schema) -> None:
    """Raises if a brace that we supplied at the end may belong earlier, as in `{"to": {"city": "Oslo", "days": 3}`."""
    outer_keys: set[str] = set()
    value: Value = node
    while isinstance(value, Object) and value.pairs:
        if any(key in outer_keys and key not in schema.keys for key, _ in value.pairs):
            raise UnreadableError("a closing brace is missing, and it is not clear where")
        outer_keys |= schema.keys
        key, value = value.pairs[-1]
        schema = schema.under(key)


def _as_object(value: Value | None, repairs: Repairs) -> Reading[Object | None]:
    # "arguments": "{\"city\": \"Oslo\"}", as the API itself carries them, and once more at most.
    for _ in range(2):
        if isinstance(value, String) and value.text.strip():
            value = yield from read_whole(value.text, repairs)
            if value is None:
                return None
            repairs.add(Repair.ENCODED_TWICE)
    if isinstance(value, Object):
        return value
    empty = isinstance(value, String) and not value.text.strip()
    return Object(done=True) if value is None or empty or value == NULL else None
