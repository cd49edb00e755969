"""The requests of the test of sameness, and all that is compared of their results."""

import json
from dataclasses import dataclass, field

from tests.support.proxy import CITY, QUESTION, WEATHER, Proxy, chat_body, events, second_turn

JSON = {"content-type": "application/json"}
_DIFFER_BY_NATURE = ("id", "created", "index", "object", "prompt_tokens_details")


@dataclass(frozen=True)
class Turn:
    """`reply` follows a thought. `words` is prose, `call` the model's call to `get_weather`, and `spoil` changes it."""

    fields: dict = field(default_factory=dict)
    words: str = "It rains."
    calls: int = 0
    spoil: tuple[str, str] | None = None


def sorted_keys(value):
    return json.loads(json.dumps(value, sort_keys=True))


PARTS = [{"type": "text", "text": "Weather in"}, {"type": "text", "text": "Oslo?"}]
SAMPLING = {"temperature": 0.01, "top_p": 0.9, "seed": 7}
EXAMPLE = 'Like this:\n```\n<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>\n```'
LONG = "It rains all day long, and by night we expect some hail from the west."
SOUND = {
    "no tools": Turn({"tools": None}),
    "answer": Turn(),
    "call": Turn(words="", calls=1),
    "words and a call": Turn(words="Let me look.\n", calls=1),
    "streamed call": Turn({"stream": True, "stream_options": {"include_usage": True}}, words="", calls=1),
    "second turn": Turn({"messages": second_turn()}),
    "system message": Turn({"messages": [{"role": "system", "content": "Be brief."}, QUESTION]}),
    "parts of text": Turn({"messages": [{"role": "user", "content": PARTS}]}),
    "sorted keys": Turn({"tools": [sorted_keys(WEATHER)]}),
    "no description": Turn({"tools": [{"type": "function", "function": {"name": "get_weather", "parameters": CITY}}]}),
    "hidden schema": Turn(
        {"tools": [{"type": "function", "function": WEATHER["function"] | {"parameters": CITY | {"properties": {
            "city": {"anyOf": [{"type": "string", "minLength": 2}, {"type": "null"}]}
        }}}}]}
    ),
    "tool_choice none": Turn({"tool_choice": "none"}),
    "sampling": Turn(SAMPLING),
    "stop string": Turn({"stop": ["all d"]}, "It rains all day."),
    "token limit": Turn({"max_tokens": 24, "tools": None}, LONG * 2),
    "example": Turn({"tools": None}, EXAMPLE),
}  # fmt: skip
UNSOUND = {
    "unknown key": Turn(words="", calls=1, spoil=("city", "town")),
    "unknown tool": Turn(words="", calls=1, spoil=("get_weather", "order_pizza")),
    "odd value": Turn(words="", calls=1, spoil=("Oslo", " 007 ")),
    "lost quote": Turn(words="", calls=1, spoil=('Oslo"', "Oslo")),
    "strict": Turn(
        {"tools": [WEATHER | {"function": WEATHER["function"] | {"strict": True}}]}, "", 1, ("city", "town")
    ),
}
"""Of these, only the status and the calls that the engine alone delivers readably are compared."""


def reply_of(turn, thought, call, answer="{}"):
    call = call.replace(*turn.spoil) if turn.spoil else call
    words = answer.format(turn.words) if turn.words and not (turn.calls and answer != "{}") else ""
    return thought.format("Hm.") + words + call * turn.calls


def _folded(response):
    """Returns a response, or a stream as an SDK would put it together."""
    if not response.text.startswith("data:"):
        return response.json()
    whole, choice, message, calls = {}, {}, {}, {}
    for chunk in (event for event in events(response) if event != "[DONE]"):
        whole |= {key: value for key, value in chunk.items() if value is not None}
        for part in chunk.get("choices", []):
            choice |= {key: value for key, value in part.items() if value is not None and key != "delta"}
            for piece in part["delta"].pop("tool_calls", None) or []:
                function = calls.setdefault(piece["index"], {"function": {"name": "", "arguments": ""}})["function"]
                for key, text in (piece.get("function") or {}).items():
                    function[key] += text or ""
            for key, text in part["delta"].items():
                message[key] = text if key == "role" else message.get(key, "") + (text or "")
    return whole | {"choices": [choice | {"message": message | {"tool_calls": list(calls.values())}}]}


def _readable(call):
    try:
        return call["function"]["name"], json.loads(call["function"]["arguments"])
    except ValueError:
        return None


def _flat(fields):
    flat = {}
    for key, value in fields.items():
        if key in ("usage", "message", "completion_tokens_details"):
            flat |= _flat(value or {})
        elif key == "choices":
            flat |= _flat(value[-1]) | {"choices": len(value)}
        elif key == "tool_calls":
            flat["calls"] = list(filter(None, map(_readable, value or [])))
        elif key == "timings":
            flat[key] = sorted(value)
        elif key in ("content", "reasoning", "reasoning_content"):
            # The whitespace beside markup that was taken off is each parser's own affair.
            flat[key.removesuffix("_content")] = (value or "").strip()
        elif key not in _DIFFER_BY_NATURE:
            flat[key] = value
    return {key: value for key, value in flat.items() if value not in (None, "", [], 0)}


def result(url, turn, asked):
    """Returns all that a client got, with what the engine's core was `asked` for it."""
    client = Proxy(url)
    with client.http:
        response = client.chat(JSON, **{"temperature": 0} | ({"max_tokens": 300} if turn.spoil else {}) | turn.fields)
    if response.status_code != 200:
        return {"status": response.status_code}
    return {"status": 200} | _flat(_folded(response)) | {f"asked {key}": value for key, value in asked().items()}


def differences(direct, through, *, is_sound=True):
    """Returns each thing that differs, with both values."""
    if direct["status"] != 200 or through["status"] != 200:
        keys = {"status"}
    elif is_sound:
        keys = direct.keys() | through.keys()
    else:
        keys = direct.keys() & {"calls"}
    return {key: (direct.get(key), through.get(key)) for key in keys if direct.get(key) != through.get(key)}


def ollamas_result(url, turn, *, stream):
    """Returns all that a client of Ollama's own API got, apart from ids and times."""
    client = Proxy(url)
    with client.http:
        response = client.post(
            "/api/chat", chat_body(**{"stream": stream, "options": {"temperature": 0}} | turn.fields)
        )
    lines = [json.loads(line) for line in response.text.splitlines()]
    messages = [line.pop("message", {}) for line in lines]
    texts = {key: "".join(message.get(key, "") for message in messages).strip() for key in ("content", "thinking")}
    calls = [call["function"] for message in messages for call in message.get("tool_calls", ())]
    last = {key: value for key, value in lines[-1].items() if not key.endswith(("_duration", "_at"))}
    return {"status": response.status_code, "calls": calls} | texts | last
