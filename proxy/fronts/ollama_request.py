"""A request to Ollama's `/api/chat` or `/api/generate`, as Chat Completions."""

from collections import defaultdict, deque
from functools import cached_property
from operator import itemgetter

from proxy.core.events import Json
from proxy.request.chat import thinking_switches
from proxy.request.fields import Fields
from proxy.request.history import past_call
from proxy.request.media import text_part

_SAME_IN_CHAT = ("temperature", "top_p", "top_k", "min_p", "seed", "presence_penalty", "frequency_penalty", "stop")
_WHOLE_NUMBERS = ("top_k", "seed", "repeat_last_n")
_ONLY_FOR_OLLAMA = {
    "raw": "Send a prompt without a template to /v1/completions.",
    "suffix": "Send text with a gap to /v1/completions.",
    "template": "The engine applies the model's own.",
    "context": "Send the earlier turns to /api/chat.",
}
_MEDIA_TYPES = {"/9j/": "jpeg", "R0lG": "gif", "UklG": "webp"}
"""Ollama's images are bare Base64, whose start tells their type."""


def translate(fields: Fields) -> tuple[Json, Json]:
    """Returns the chat request, and the fields that only an Ollama takes as they are."""
    options = {key: value for key, value in fields.object("options").data.items() if value is not None}
    body = {key: fields.data[key] for key in ("model", "logprobs", "top_logprobs") if fields.data.get(key)}
    body |= _sampling(options)
    limit = options.pop("num_predict", None)
    if not isinstance(limit, int | float | None):
        raise fields.object("options").wrong("num_predict", "must be a number")
    if limit and 0 < limit < float("inf"):  # any other means no limit
        body["max_tokens"] = int(limit)
    messages = _messages(fields) if "messages" in fields.data else _one_question(fields)
    body |= {"messages": messages, "stream": fields.get("stream", bool) is not False}
    if tools := [{"type": "function", "function": tool.need("function", dict)} for tool in fields.objects("tools")]:
        body["tools"] = tools
    shifts = fields.get("shift", bool) is not False
    kept = {"keep_alive": fields.data["keep_alive"]} if fields.data.get("keep_alive") is not None else {}
    return body | _thinking(fields) | _format(fields), kept | {"options": options, "shift": shifts}


def _sampling(options: Json) -> Json:
    """Takes out the options that chat has a field for, with values that every engine takes."""
    for name in _WHOLE_NUMBERS:
        if isinstance(number := options.get(name), float) and number.is_integer():
            options[name] = int(number)
    if isinstance(seed := options.get("seed"), int) and seed < 0:  # Ollama's word for a random one
        del options["seed"]
    if options.get("top_p") == 0:
        options["top_p"] = 1e-6
    keeps_all_tokens = isinstance(options.get("top_k"), int) and options["top_k"] <= 0  # each engine has its own word
    names = [name for name in _SAME_IN_CHAT if name in options and not (name == "top_k" and keeps_all_tokens)]
    return {name: options.pop(name) for name in names}


def _one_question(fields: Fields) -> list[Json]:
    for name, instead in _ONLY_FOR_OLLAMA.items():
        if fields.data.get(name):
            raise fields.wrong(name, f"works only if the engine is Ollama. {instead}")
    system = [{"role": "system", "content": text}] if (text := fields.get("system", str)) else []
    return [*system, {"role": "user", "content": _content(fields, "prompt")}]


def _thinking(fields: Fields) -> Json:
    think = fields.data.get("think")
    if think in (None, ""):
        return {}
    if not isinstance(think, bool | str):
        raise fields.wrong("think", 'must be true, false, or a level such as "high"')
    effort = {} if isinstance(think, bool) else {"reasoning_effort": think}
    return effort | {"chat_template_kwargs": thinking_switches(is_on=think not in (False, "none"))}


def _format(fields: Fields) -> Json:
    wanted = fields.data.get("format")
    if wanted in (None, ""):
        return {}
    if wanted == "json" or wanted == {}:
        return {"response_format": {"type": "json_object"}}
    if not isinstance(wanted, dict):
        raise fields.wrong("format", 'must be "json" or a JSON Schema')
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": wanted}}}


def _messages(fields: Fields) -> list[Json]:
    messages = []
    waiting = _Waiting([])
    for at, given in enumerate(fields.objects("messages")):
        message: Json = {"role": given.need("role", str).lower(), "content": _content(given)}
        if "thinking" in given.data and (thought := given.get("thinking", str)):
            message["reasoning"] = thought
        if "tool_calls" in given.data and (calls := _calls(given, at)):
            message["tool_calls"] = calls
            waiting = _Waiting(calls)
        if message["role"] == "tool":
            message |= waiting.answered_by(given)
        messages.append(message)
    return messages


class _Waiting:
    """The calls of one turn that have no result yet. A result names its call by id, by tool, or only by its place."""

    def __init__(self, calls: list[Json]) -> None:
        self._calls = calls
        self._open = set(map(itemgetter("id"), calls))

    @cached_property
    def _by_tool(self) -> dict[str | None, deque[str]]:
        by_tool: defaultdict[str | None, deque[str]] = defaultdict(deque)
        for call in self._calls:
            by_tool[None].append(call["id"])
            by_tool[call["function"]["name"]].append(call["id"])
        return by_tool

    def answered_by(self, result: Fields) -> Json:
        """Returns the fields by which chat ties this result to its call."""
        tool = result.get("tool_name", str) or None
        call_id = result.get("tool_call_id", str)
        while call_id not in self._open and (candidates := self._by_tool.get(tool, self._by_tool[None])):
            call_id = candidates.popleft()
        if call_id is None or call_id not in self._open:
            return {"name": tool} if tool else {}
        self._open.remove(call_id)
        return {"tool_call_id": call_id}


def _calls(message: Fields, at: int) -> list[Json]:
    calls: list[Json] = []
    for call in message.objects("tool_calls"):
        function = call.object("function")
        call_id = call.get("id", str) or f"call_{at}_{len(calls)}"
        calls.append(past_call(call_id, function.need("name", str), function.data.get("arguments")))
    return calls


def _content(message: Fields, key: str = "content") -> str | list[Json]:
    text = message.get(key, str) or ""
    if "images" not in message.data or not (images := message.get("images", list)):
        return text
    if not all(isinstance(image, str) for image in images):
        raise message.wrong("images", "must be an array of Base64 strings")
    urls = (f"data:image/{_MEDIA_TYPES.get(image[:4], 'png')};base64,{image}" for image in images)
    return [*({"type": "image_url", "image_url": {"url": url}} for url in urls), text_part(text)]
