"""The recipe for any OpenAI-compatible server, on which the others build. A recipe does not read the reply."""

import re
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from proxy.core.dialects.vocabulary import Vocabulary, with_dialect
from proxy.core.events import Json
from proxy.engines.probes import Facts
from proxy.errors import EngineError
from proxy.profile import NO_THOUGHT, Ids, Profile, PromptEnd
from proxy.prompt.messages import note_messages
from proxy.prompt.plan import Plan
from proxy.request.chat import ChatRequest, text_of, thinking_switches
from proxy.request.media import FILE, MEDIA, plain_word
from proxy.upstream.http import Link
from proxy.upstream.stream import Stream

CHAT = "/v1/chat/completions"
RAW_TOKENS = {"skip_special_tokens": False, "spaces_between_special_tokens": False}

_MISTRAL = re.compile(r"(mi[sx]|dev|mini|magi|code|pix)s?tral|\[AVAILABLE_TOOLS\]|\[TOOL_CALLS\]", re.IGNORECASE)
_END_OF_TURN = re.compile(r"<[|｜][^<>\s]+>|<end_of_turn>|</s>")
_LONGEST_ENDING = 200
_TIME_TO_TOKENIZE = 5.0
_USUAL_WINDOW = 4096
_KIMI = re.compile(r"kimi.?k2|<\|im_middle\|>", re.IGNORECASE)


def ids_for(clue: object) -> Ids:
    """Returns the form of call ids that a model needs, from its name or its rendered prompt."""
    text = clue if isinstance(clue, str) else ""
    return "kimi" if _KIMI.search(text) else "mistral" if _MISTRAL.search(text) else "any"


def inline_data(part: Json) -> str | None:
    media = part.get(part["type"])
    url = media.get("url") if isinstance(media, dict) else media
    if isinstance(url, str) and url.startswith("data:"):
        return url.partition(";base64,")[2] or None
    return media.get("data") if isinstance(media, dict) else None


def with_template_options(body: Json, **options: object) -> Json:
    return body | {"chat_template_kwargs": (body.get("chat_template_kwargs") or {}) | options}


def without_thinking(body: Json) -> Json:
    return with_template_options(body, **thinking_switches(is_on=False))


def thinking_switch(options: Json) -> bool | None:
    switches = options | (options.get("chat_template_kwargs") or {})
    return next((on for key in ("enable_thinking", "thinking") if isinstance(on := switches.get(key), bool)), None)


def with_reasoning_as_message(plan: Plan) -> Json:
    """Returns the plan's body with finished reasoning as a turn of its own, for a prompt that cannot be continued."""
    if not plan.ask.reasoning:
        return plan.body
    turn = [{"role": "assistant", "content": plan.ask.reasoning}, {"role": "user", "content": "Now give your reply."}]
    note_messages(plan.additions, turn)
    return plan.body | {"messages": [*plan.body["messages"], *turn]}


@dataclass(frozen=True)
class Room:
    """What an engine whose context can change says of it, for one plan."""

    size: int | None = None
    cure: str = ""
    """What to change if the context proves too small."""
    has_grown: bool = False


class Engine:
    """The recipe for a server that we do not know.

    Tools and `tool_choice` are sent as they are. The engine's own calls are mended and its content is searched.
    """

    name: ClassVar[str] = "generic"
    can_continue: ClassVar[bool] = False
    """Whether the engine has a route on which the model goes on from text that we add to the prompt."""
    counts_whole_prompt: ClassVar[bool] = True
    """Whether `prompt_tokens` can show that the tools are missing from the prompt."""
    has_tokenizer: ClassVar[bool] = False
    """Whether it refuses a token limit that does not fit, and `count` tells the room without generating."""
    counts_without_generating: ClassVar[bool] = False
    hides_window: ClassVar[bool] = False
    """True if the engine tells no context size, so a reply that stops short of its limit has filled the context."""
    keep_end_token: ClassVar[Json | None] = None
    """The fields that make a reply keep the token that ends it, if the engine has any."""
    takes_text_parts: ClassVar[bool] = False
    """Whether the engine leaves it to the template to join a message's parts of text."""
    speaks_ollama: ClassVar[bool] = False
    ollama_options: ClassVar[dict[str, str]] = {}
    """The engine's field for each of Ollama's `options` that Chat Completions lacks."""
    no_top_k: ClassVar[int | None] = None
    """The engine's value of `top_k` that keeps all tokens."""
    has_health_route: ClassVar[bool] = False
    """Whether `/health` shows a sick engine at no cost. On SGLang and LiteLLM it would generate a reply."""
    own_streams: ClassVar[dict[str, type[Stream]]] = {}
    """The decoder for each of its routes whose events are not OpenAI's."""

    @classmethod
    async def answers_at(cls, link: Link, models: list[Json]) -> bool:
        """Returns whether this is the engine that has just listed these models."""
        return cls.name in {str(entry.get("owned_by")) for entry in models} | {link.server.replace(".", "")}

    def __init__(self, vocabulary: Vocabulary, models: list[Json]) -> None:
        self.vocabulary = vocabulary
        self.models = models

    def take_over(self, earlier: "Engine") -> None:
        """Keeps the state of the recipe that this one replaces. Each new list of models makes a new recipe."""

    def probed_model(self, request: ChatRequest) -> tuple[str | None, bool]:
        """Returns the name with which to probe, and whether it is the engine's own and not only a client's word."""
        listed = self.listing(request.model).get("id")
        return (str(listed), True) if listed else (request.model, not request.model)

    def listing(self, model: str | None) -> Json:
        """Returns the entry of `/v1/models` for a model."""
        named = (entry for entry in self.models if entry.get("id") == model)
        return next(named, self.models[0] if len(self.models) == 1 else {})

    def lacks(self, model: str) -> bool:
        """Returns whether it lists its models, and would refuse this name."""
        return bool(self.models) and all(entry.get("id") not in (model, f"{model}:latest") for entry in self.models)

    def is_loaded(self, model: str | None) -> bool:
        return True

    def ids(self, request: ChatRequest) -> Ids:
        entry = self.listing(request.model)
        return ids_for(entry.get("root") or entry.get("id") or request.model)

    async def window(self, facts: Facts, model: str | None) -> int | None:
        """Returns how many tokens prompt and reply may have together, if the engine tells."""
        sizes = map(self.listing(model).get, ("max_model_len", "context_length", "context_window"))
        return next((size for size in sizes if isinstance(size, int) and size > 0), None)

    async def media(self, facts: Facts, request: ChatRequest) -> frozenset[str]:
        """Returns the kinds of media that the model is not known to lack. A refusal may still show that it does."""
        return MEDIA | {FILE} if self.name == Engine.name else MEDIA

    async def sees_images(self, facts: Facts, model: str | None) -> bool:
        """Returns True only if the engine says that the model does."""
        return False

    async def make_room(self, facts: Facts, link: Link, plan: Plan, cap: int) -> Room:
        """Has the context grown for a plan, up to `cap` tokens, if the engine can do that."""
        return Room()

    def in_own_words(self, ollama_fields: Json, window: int | None, notices: list[str]) -> Json:
        """Returns the fields of a request to Ollama's API as this engine takes them, and notes those it has not."""
        options = dict(ollama_fields["options"])
        body = {}
        if options.pop("top_k", None) is not None and self.no_top_k is not None:  # any other is in the chat request
            body["top_k"] = self.no_top_k
        if options.get("repeat_penalty") == 0:  # LiteLLM's word for none
            options["repeat_penalty"] = 1
        if options.get("repeat_last_n") == -1:
            options["repeat_last_n"] = window or _USUAL_WINDOW
        lacking = [*(ollama_fields.keys() & {"keep_alive"}), *(options.keys() - self.ollama_options.keys())]
        notices += [f"Ollama's {plain_word(name)} has no effect on this engine." for name in sorted(lacking)]
        return body | {own: options[name] for name, own in self.ollama_options.items() if name in options}

    async def profile(self, facts: Facts, request: ChatRequest) -> Profile:
        return Profile(ids=self.ids(request))

    async def open(self, link: Link, plan: Plan) -> Stream:
        return await self.chat(link, plan, self.parsed(plan))

    def warning(self, profile: Profile) -> str | None:
        """Returns what an operator must know of the route that a turn took."""
        return None

    def continuation(self, plan: Plan, prompt: str) -> tuple[str, PromptEnd]:
        """Returns a rendered prompt with what we add to it, and how it then ends."""
        if plan.body.get("continue_final_message"):
            prompt = _up_to(text_of(plan.body["messages"][-1]["content"]), prompt)
        added, end = self.start_of_reply(plan, prompt.rstrip().removesuffix(_unfinished_thought(plan)))
        return prompt + added, end

    def start_of_reply(self, plan: Plan, prompt: str) -> tuple[str, PromptEnd]:
        """Returns the text that we add to a rendered prompt, and how the prompt then ends."""
        vocabulary = self.vocabulary_of(plan)
        opened = vocabulary.opened_by(prompt)
        added = plan.added(opened, (opened, vocabulary.closer_of(opened)) if opened else plan.profile.reasoning_block)
        plan.note("Text after the rendered prompt", added)
        return added, NO_THOUGHT if added else PromptEnd(opened)

    def vocabulary_of(self, plan: Plan) -> Vocabulary:
        return with_dialect(self.vocabulary, plan.profile.template.dialect)

    async def count(self, link: Link, plan: Plan) -> int:
        """Returns the prompt's length in tokens. Without a tokenizer route, only a reply's usage tells."""
        return await prompt_tokens(await self.open(link, plan))

    async def may_be_one_token(self, facts: Facts, request: ChatRequest, text: str) -> bool:
        """Returns False if the engine's tokenizer is known to take a marker for plain text."""
        model, listed = self.probed_model(request)
        probe = partial(self.tokens_of, model, text)
        count = await facts.get_or_none(("tokens", model, text), probe, common=listed, patience=_TIME_TO_TOKENIZE)
        return count is None or count <= 2  # some tokenizers put a space before any text

    async def tokens_of(self, model: str | None, text: str, link: Link) -> int | None:
        """Returns how many tokens a text has, if the engine can tell."""
        return None

    async def end_token_request(self, link: Link, profile: Profile, chat: Json) -> tuple[str, Json] | None:
        """Returns a path and a body whose reply is `ok` and the end token.

        Returns None if the engine cannot be asked for that.
        """
        if self.keep_end_token is None:
            return None
        only_ok = {"type": "json_schema", "json_schema": {"name": "ok", "schema": {"type": "string", "enum": ["ok"]}}}
        return CHAT, chat | RAW_TOKENS | self.keep_end_token | {"response_format": only_ok}

    def parsed(self, plan: Plan) -> Json:
        """Returns a body for an engine whose own parser and `tool_choice` are in use."""
        ask = plan.ask
        body = with_reasoning_as_message(plan)
        if not plan.tools:
            return body
        choice = ask.request.choice
        if ask.answer_only:
            choice = "none"
        elif ask.constraint and plan.profile.constrains:
            choice = None
        elif ask.constraint and ask.added_messages and ask.constraint.is_one_known_call:
            choice = {"type": "function", "function": {"name": ask.constraint.tools[0].name}}
        chosen = {"tool_choice": choice, "parallel_tool_calls": ask.request.parallel}
        return body | {"tools": plan.tools} | {key: value for key, value in chosen.items() if value is not None}

    async def chat(self, link: Link, plan: Plan, body: Json, path: str = CHAT) -> Stream:
        """Opens a generation on a route whose events are those of Chat Completions."""
        download = await link.open(path, body)
        profile = plan.profile
        stream = Stream(download, choices=plan.ask.n, has_stop_strings=plan.has_stop_strings)
        stream.prompt_end = NO_THOUGHT if profile.engine_reads_reasoning else profile.prompt_end
        stream.own_stops = profile.own_stops if "input_ids" in body else ()
        stream.top_logprobs = plan.body.get("top_logprobs") or 0
        return await stream.begin()


def _unfinished_thought(plan: Plan) -> str:
    """Returns the reasoning of a last message that has nothing else. A prompt that ends in it has its block open."""
    last = plan.ask.request.messages[-1]
    is_only_a_thought = last["role"] == "assistant" and not last["content"] and "tool_calls" not in last
    return str(last.get("reasoning", "")).strip() if is_only_a_thought else ""


def _up_to(last_message: str, prompt: str) -> str:
    """Returns the prompt up to the end of its last message.

    Some of Ollama's templates close that even if it is the model's own.
    """
    words = last_message.strip()
    if prompt.rstrip().endswith(words):
        return prompt
    ends = (found.start() for found in _END_OF_TURN.finditer(prompt, max(0, len(prompt) - _LONGEST_ENDING)))
    return prompt[: max((end for end in ends if prompt[:end].rstrip().endswith(words)), default=len(prompt))]


async def prompt_tokens(stream: Stream) -> int:
    await stream.read_all()
    count = (stream.usage or {}).get("prompt_tokens")
    if not isinstance(count, int):
        raise EngineError(502, "The engine reports no token counts.", "engine_failed")
    return count
