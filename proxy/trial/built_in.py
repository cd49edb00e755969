"""The requests that `doctor` sends, and those that `compare` sends when it is given none. They are model-written."""

from proxy.core.events import Json
from proxy.trial.case import Case, ExpectedCall

MAX_TOKENS = 1024
_TEXT = {"type": "string"}
_SOURCE = 'print("a\\tb")'


def _tool(name: str, description: str, **properties: Json) -> Json:
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


_WEATHER = _tool("get_weather", "Get the current weather for a city.", city=_TEXT)
_TIMER = _tool("set_timer", "Start a timer.", minutes={"type": "integer"}, silent={"type": "boolean"})
_WRITE = _tool("write_file", "Write a text file.", path=_TEXT, content=_TEXT)
_TAG = _tool("add_tags", "Add tags to an order.", order_id=_TEXT, tags={"type": "array", "items": _TEXT})

_OSLO = "What is the weather in Oslo?"
_CALL = {"id": "a1b2c3d4e", "type": "function", "function": {"name": "get_weather", "arguments": '{"city": "Oslo"}'}}
_ANSWERED: list[Json] = [
    {"role": "user", "content": _OSLO},
    {"role": "assistant", "content": None, "tool_calls": [_CALL]},
    {"role": "tool", "tool_call_id": _CALL["id"], "content": "4 degrees and raining"},
]
_NAMED = {"type": "function", "function": {"name": "get_weather"}}


def _case(name: str, asked: str | list[Json], expected: list[Json] | None, **fields: object) -> Case:
    messages = [{"role": "user", "content": asked}] if isinstance(asked, str) else asked
    body = {"messages": messages, "tools": [_WEATHER, _TIMER, _WRITE, _TAG], "temperature": 0, "max_tokens": MAX_TOKENS}
    return Case(name, body | fields, None if expected is None else tuple(map(ExpectedCall.model_validate, expected)))


def _weather(*cities: str) -> list[Json]:
    """Returns the expected call for the weather, in which a model may add the country."""
    return [{"name": "get_weather", "schema": {"properties": {"city": {"pattern": f"^{city}"}}}} for city in cities]


CHECKS = (
    _case("call", _OSLO, None, tools=[_WEATHER]),
    _case("forced_call", _OSLO, None, tools=[_WEATHER], tool_choice=_NAMED),
    _case("second_turn", _ANSWERED, None, tools=[_WEATHER]),
)
CASES = (
    _case("one call", _OSLO, _weather("Oslo")),
    _case("one call, streamed", "Is it raining in Lima now?", _weather("Lima"), stream=True),
    _case("two calls", "Get the weather in Cairo and in Toronto.", _weather("Cairo", "Toronto"), stream=True),
    _case(
        "a number and a switch",
        "Set a silent timer for 45 minutes.",
        [{"name": "set_timer", "arguments": {"minutes": 45, "silent": True}}],
    ),
    _case(
        "digits as text, and a list",
        'Add the tags "gift" and "urgent" to order 00731.',
        [{"name": "add_tags", "arguments": {"order_id": "00731", "tags": ["gift", "urgent"]}}],
    ),
    _case(
        "quotes and a backslash",
        f"Write the file a.py with exactly this one line: {_SOURCE}",
        [{"name": "write_file", "schema": {"properties": {"content": {"enum": [_SOURCE, f"{_SOURCE}\n"]}}}}],
        stream=True,
    ),
    _case("required", "Do I need a coat in Nairobi today?", _weather("Nairobi"), tool_choice="required"),
    _case("a named tool", "I land in Tokyo soon.", _weather("Tokyo"), tool_choice=_NAMED, stream=True),
    _case("an answer after a result", _ANSWERED, []),
    _case(
        "a call after a result",
        [
            *_ANSWERED,
            {"role": "assistant", "content": "It rains in Oslo."},
            {"role": "user", "content": "And in Madrid?"},
        ],
        _weather("Madrid"),
    ),
    _case("no tool is needed", "Who wrote Hamlet?", [], stream=True),
    _case("no tool is allowed", _OSLO, [], tool_choice="none"),
)
