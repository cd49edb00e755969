"""The one inner form of a request: Chat Completions, checked. Fields that we do not read are kept as they came."""

from dataclasses import dataclass
from functools import cached_property

from proxy.core.events import HANDOFFS, Json
from proxy.core.tools.toolset import Tool, Toolset
from proxy.errors import BadRequestError
from proxy.request.fields import Fields
from proxy.request.history import read_messages

MAX_CHOICES = 128
_GRAMMARS = (
    *("grammar", "json_schema", "structured_outputs", "regex", "ebnf"),
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar"),
)
_GRAMMAR_FORMATS = ("structural_tag", "regex_schema")
_MAIN_OPTIONS = (
    *("max_tokens", "response_format", "stop", "reasoning_effort"),
    *("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty"),
)
BUDGET_FIELDS = ("thinking_token_budget", "reasoning_budget_tokens", "thinking_budget_tokens")
"""vLLM's name for a thinking budget, and llama.cpp's two."""
CONTINUED = {"continue_final_message": True, "add_generation_prompt": False}
"""The options that make a reply go on from the last message."""
_READ_HERE = ("messages", "tools", "tool_choice", "parallel_tool_calls", "stream", "stream_options", "n")


@dataclass(frozen=True)
class ChatRequest:
    """A request that has been checked, from whichever API it came."""

    messages: list[Json]
    declarations: list[Json]
    """The tools as the client wrote them. Empty if none may be called."""
    tools: Toolset
    choice: str | Json | None
    forced: bool
    parallel: bool | None
    answer_schema: Json | None
    """What `response_format` asks of an answer."""
    n: int
    stream: bool
    stream_options: Json
    options: Json
    """Every other field, for the engine."""
    media_follows_results: bool = False
    """Images in tool results are moved to a user message. A chat client has chosen their place itself."""
    only_fills_cache: bool = False
    """The engine is to read the prompt, and the client gets no reply."""
    thinking_budget: int | None = None
    truncates: bool = False
    """The oldest turns may be left out if the history does not fit the context."""
    given_back: frozenset[int] = frozenset()
    """The indexes of the messages into which we have put their reasoning back."""
    ollama_fields: Json | None = None
    """In a request to Ollama's API: `keep_alive`, and those `options` for which chat has no field."""
    size: int = 0
    """The bytes of its body, with the stored items that it names."""

    @property
    def model(self) -> str | None:
        return self.options.get("model")

    @property
    def shows_reasoning(self) -> bool:
        return self.options.get("include_reasoning") is not False

    @property
    def main_options(self) -> Json:
        """Returns the options that shape a reply and that were set, for the inspector and for traces."""
        main = {
            "tool_choice": self.choice or ("auto" if self.tools.by_name else None),
            "parallel_tool_calls": self.parallel,
            "stream": self.stream,
            "n": self.n if self.n > 1 else None,
            **{name: self.options.get(name) for name in _MAIN_OPTIONS},
        }
        return {name: value for name, value in main.items() if value is not None}

    @property
    def has_tools_and_format(self) -> bool:
        """Returns whether there are both tools and a format.

        The engine cannot be given both, since the format would forbid every call.
        """
        return bool(self.declarations) and self.answer_schema is not None

    @property
    def calls_or_answers_in_format(self) -> bool:
        """Returns whether the model chooses between a call and an answer, so that we must make an answer fit."""
        return self.has_tools_and_format and not self.forced

    @property
    def only_answers_in_format(self) -> bool:
        """Returns whether no tool may be called, so that the engine itself holds the reply to the format."""
        return self.answer_schema is not None and not self.declarations

    @property
    def forbids_calls(self) -> bool:
        """Returns whether the client has tools, and wants words. A format or a grammar leaves no room for a call."""
        has_idle_tools = bool(self.tools.by_name) and not self.tools.allowed
        return has_idle_tools and self.answer_schema is None and not self.has_own_grammar and not self.continues

    @property
    def format_is_strict(self) -> bool:
        return self._named_format.get("strict") is True

    @property
    def answer_names(self) -> frozenset[str]:
        """Returns the names of `response_format` in lower case. A model may write its answer as a call to one."""
        names = (self._named_format.get("name"), (self.answer_schema or {}).get("title"))
        return frozenset(name.lower() for name in names if isinstance(name, str) and name)

    @property
    def _named_format(self) -> Json:
        named = (self.options.get("response_format") or {}).get("json_schema")
        return named if isinstance(named, dict) else {}

    @property
    def has_own_grammar(self) -> bool:
        """Returns whether the client has set a grammar.

        That binds from the first token, so we neither begin the reply nor constrain it.
        """
        format_type = (self.options.get("response_format") or {}).get("type")
        return format_type in _GRAMMAR_FORMATS or any(map(self.options.get, _GRAMMARS))

    @property
    def continues(self) -> bool:
        """Returns whether the reply goes on from the last message, which is the model's own."""
        return bool(self.options.get("continue_final_message"))

    @property
    def has_handoff(self) -> bool:
        """Returns whether one engine reads the prompt and another goes on from it, so that both need the same one."""
        return self.has_one_generation or any(map(self.options.get, HANDOFFS))

    @property
    def only_prefills(self) -> bool:
        handoff = self.options.get(HANDOFFS[0])
        return isinstance(handoff, dict) and bool(handoff.get("do_remote_decode"))

    @property
    def has_one_generation(self) -> bool:
        """Returns True for SGLang's handoff. Its decode engine would wait for a second prefill that never comes."""
        return self.options.get("bootstrap_room") is not None

    @property
    def stop_strings(self) -> list[str]:
        stop = self.options.get("stop") or []
        return [stop] if isinstance(stop, str) else stop

    @property
    def results(self) -> tuple[str, ...]:
        results = [message["content"] for message in self.messages if message["role"] == "tool"]
        return tuple(map(text_of, results))

    @cached_property
    def media(self) -> list[Json]:
        mixed = [message["content"] for message in self.messages if type(message["content"]) is list]
        return [part for parts in mixed for part in parts if part["type"] != "text"]


def thinking_switches(*, is_on: bool) -> Json:
    """Returns the template options that switch thinking. Qwen reads the first, and Kimi and DeepSeek the second."""
    return {"enable_thinking": is_on, "thinking": is_on}


def text_of(content: str | list[Json]) -> str:
    return (
        content if isinstance(content, str) else "\n".join(part["text"] for part in content if part["type"] == "text")
    )


def read_request(body: object, *, is_translated: bool = False, truncates: bool = False) -> ChatRequest:
    """Checks a chat body. Unless it `is_translated` from another API, the client has arranged its parts itself."""
    fields = Fields(body)
    fields.get("model", str)
    fields.object("stream_options").get("include_usage", bool)
    fields.get("chat_template_kwargs", dict)
    if not fields.need("messages", list):
        raise fields.wrong("messages", "must not be empty")
    n = fields.get("n", int)
    if n is not None and not 1 <= n <= MAX_CHOICES:
        raise fields.wrong("n", f"must be between 1 and {MAX_CHOICES}")
    stop = fields.data.get("stop")
    if not isinstance(stop, str | None) and not (isinstance(stop, list) and all(isinstance(s, str) for s in stop)):
        raise fields.wrong("stop", "must be a string or an array of strings")
    options = fields.without(*_READ_HERE, "max_tokens", "max_completion_tokens")
    limits = (fields.get("max_completion_tokens", int), fields.get("max_tokens", int))
    if (limit := next((limit for limit in limits if limit is not None), None)) is not None:
        options["max_tokens"] = limit
    tools = list(map(read_tool, fields.objects("tools")))
    budgets = [fields.get(name, int) for name in BUDGET_FIELDS]
    allowed, forced = _allowed(fields, [tool.name for tool in tools])
    return ChatRequest(
        messages=read_messages(fields, is_translated=is_translated),
        declarations=fields.data["tools"] if allowed else [],
        tools=Toolset(tools, allowed),
        choice=fields.data.get("tool_choice"),
        forced=forced,
        parallel=fields.get("parallel_tool_calls", bool),
        answer_schema=format_schema(fields.data),
        n=n or 1,
        stream=bool(fields.get("stream", bool)),
        stream_options=fields.object("stream_options").data,
        options=options,
        media_follows_results=is_translated,
        truncates=truncates,
        thinking_budget=next((budget for budget in budgets if budget is not None and budget >= 0), None),
    )


def read_tool(declaration: Fields) -> Tool:
    if declaration.data.get("type", "function") != "function":
        raise declaration.wrong("type", "must be `function` or `custom`")
    function = Fields(declaration.need("function", dict), declaration, "function")
    if not function.need("name", str).strip():
        raise function.wrong("name", "must not be empty")
    return Tool(function.data["name"], function.get("parameters", dict) or {}, bool(function.get("strict", bool)))


def _allowed(fields: Fields, declared: list[str]) -> tuple[list[str], bool]:
    """Returns the tools that may be called, and whether one must be."""
    choice = fields.data.get("tool_choice")
    if choice is None:
        return declared, False
    if not isinstance(choice, dict):
        mode = fields.choice("tool_choice", "auto", "none", "required")
        names = declared
    elif (named := fields.object("tool_choice")).choice("type", "function", "allowed_tools") == "function":
        mode = "required"
        names = [named.object("function").need("name", str)]
    else:
        subset = named.object("allowed_tools")
        mode = subset.choice("mode", "auto", "required")
        names = [tool.object("function").need("name", str) for tool in subset.objects("tools")]
    if missing := sorted(set(names) - set(declared)):
        raise BadRequestError("tool_choice", f"names {missing[0]!r}, which is not in `tools`")
    if mode == "required" and not names:
        raise BadRequestError("tool_choice", "requires a call, but `tools` is empty")
    return [] if mode == "none" else names, mode == "required"


def format_schema(body: Json) -> Json | None:
    wanted = Fields(body).object("response_format")
    match wanted.get("type", str):
        case "json_object":
            return wanted.get("schema", dict) or {"type": "object"}
        case "json_schema":
            return wanted.object("json_schema").get("schema", dict) or wanted.get("schema", dict) or {"type": "object"}
        case _:
            return None
