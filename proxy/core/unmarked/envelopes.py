"""The calls in a JSON value whose keys the model has chosen itself.

    {"action": "tide_table", "inputs": {"harbour": "Oban"}}        {"tool": "tide_table", "harbour": "Oban"}
    {"tide_table": {"harbour": "Oban"}}                             {"tool_calls": [{"function": {"name": …}}]}

It returns calls only if they explain every part of the value. Anything more, such as a thought, leaves it in doubt.
"""

from proxy.core.markup.envelope import LABEL_KEYS
from proxy.core.tools.toolset import Tool, Toolset
from proxy.core.values.tree import Array, Literal, Object, String, Value

Pairs = list[tuple[str, Value]]
NamedArguments = tuple[str, Value]
_MAX_NAMES = 4
_MAX_PAIRS = 256


def calls_in(value: Value, tools: Toolset) -> list[NamedArguments] | None:
    """Returns each call's name and arguments, or None if the value has no single reading as calls."""
    if isinstance(value, Array):
        each = [calls_in(item, tools) for item in value.items]
        return [call for calls in each for call in calls or ()] if each and all(each) else None
    if not isinstance(value, Object):
        return None
    if len(value.pairs) > _MAX_PAIRS:
        return None
    readings = [call for at in range(len(value.pairs)) if (call := _named_by(value.pairs, at, tools))]
    if readings:
        return readings if len(readings) == 1 else None
    rest = [member for key, member in value.pairs if not _says_nothing(key, member)]
    return calls_in(rest[0], tools) if len(rest) == 1 else None


def holds_a_call(value: Value, tools: Toolset) -> bool:
    """Returns whether a tool is named beside its own arguments somewhere in a value.

    Otherwise the value is only data.
    """
    if isinstance(value, Array):
        return any(holds_a_call(item, tools) for item in value.items)
    if isinstance(value, String):  # a call inside a string, which a first look has already seen
        name, bracket, _ = value.text.partition("(")
        return value.text.lstrip().startswith("{") or (bool(bracket) and tools.find(name) is not None)
    if not isinstance(value, Object):
        return False
    named = [tool for _, member in value.pairs if isinstance(member, String) and (tool := tools.find(member.text))]
    for key, member in value.pairs:
        is_beside_its_name = any(key in tool.schema.keys or _has_own_keys(member, tool) for tool in named[:_MAX_NAMES])
        if is_beside_its_name or _has_own_keys(member, tools.find(key)) or holds_a_call(member, tools):
            return True
    return False


def _has_own_keys(value: Value, tool: Tool | None) -> bool:
    return tool is not None and isinstance(value, Object) and _are_arguments(value, tool)


def _named_by(pairs: Pairs, at: int, tools: Toolset) -> NamedArguments | None:
    """Returns the call that an object is, if the pair at this place names its tool."""
    key, value = pairs[at]
    if (tool := tools.find(key)) and _are_arguments(value, tool):
        is_alone = all(_says_nothing(*pair) for place, pair in enumerate(pairs) if place != at)
        return (key, value) if is_alone else None
    if not isinstance(value, String) or not (tool := tools.find(value.text)):
        return None
    parameters = tool.schema.keys
    others = [pair for place, pair in enumerate(pairs) if place != at]
    if others and key not in parameters and all(name in parameters for name, _ in others):
        return value.text, Object(others, done=True)
    rest = [(name, member) for name, member in others if name in parameters or not _says_nothing(name, member)]
    if len(rest) == 1 and rest[0][0] not in parameters and _are_arguments(rest[0][1], tool):
        return value.text, rest[0][1]
    return None


def _are_arguments(value: Value, tool: Tool) -> bool:
    if isinstance(value, String):  # encoded twice, as the API carries them
        return value.text.lstrip().startswith("{")
    if not isinstance(value, Object):
        return False
    keys = {key for key, _ in value.pairs}
    is_definition = {"type", "properties"} <= keys and "properties" not in tool.schema.keys
    return not is_definition and (
        not keys.isdisjoint(tool.schema.keys) if keys else not tool.parameters.get("required")
    )


def _says_nothing(key: str, value: Value) -> bool:
    is_empty = value == Literal("null", "null") or (isinstance(value, String) and not value.text)
    return is_empty or (key in (*LABEL_KEYS, "role") and isinstance(value, String | Literal))
