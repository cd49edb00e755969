"""Ollama. Its parser swallows a damaged call and cannot be switched off, so the prompt is rendered and run raw.

Its own routes are used because only they can be told not to cut a prompt that is too long.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

from cachetools import LRUCache

from proxy import jsonio
from proxy.core.dialects.harmony import HARMONY_REASONING
from proxy.core.dialects.vocabulary import Vocabulary
from proxy.core.events import Json
from proxy.engines.probes import GRACE, Facts
from proxy.engines.recipes.base import Engine, Room, inline_data, with_reasoning_as_message
from proxy.engines.recipes.ollama_context import USUAL_SIZE, Context, full_name, loaded_sizes
from proxy.engines.recipes.ollama_fields import (
    RUNS_LLAMA_SERVER,
    chat_fields,
    effort_in,
    generation_fields,
    overflow_fields,
    plain_tools,
    think_value,
)
from proxy.engines.recipes.ollama_stream import OllamaStream
from proxy.engines.template import TIME_TO_LOAD, Template, learn
from proxy.errors import OddAnswerError, RefusalError
from proxy.profile import NO_THOUGHT, PARSED_CHAT, Profile
from proxy.prompt.plan import Plan
from proxy.request.chat import ChatRequest
from proxy.request.fields import Fields
from proxy.request.media import IMAGE, MEDIA
from proxy.upstream.http import Link
from proxy.upstream.stream import Stream

GENERATE = "render + generate"
OWN_CHAT = "api chat"
_HAS_RAW_ROUTE = (0, 12, 6)
"""From here on it renders without generating, and takes `truncate`."""
_CONTROL_TOKEN = re.compile(r"<[|｜][^<>\s]{1,40}>|\[[A-Z_]{4,40}\]|<start_function\w{1,40}>")
_KEEPS_CONTROL_TOKENS = (0, 24)
"""The last version that was seen to. In 0.33 the raw route asks its runner to keep none."""
_FIRST_TOKENS = ("〈|EOS|〉", "<|begin_of_text|>", "<BOS_TOKEN>", "<|startoftext|>")
"""What Ollama's renderers begin a prompt with. It takes `<bos>` off by itself."""
_STOP = re.compile(r'^stop\s+(".*")$', re.MULTILINE)
_NUMBER = re.compile(r"^(\w+) +([1-9]\d{0,9})$", re.MULTILINE)
_RAW = {"raw": True, "think": False}
"""The prompt decides whether the model thinks. `think` would only set a parser on its reply."""
_REPLY_ROOM = 2048
"""The context grows if a prompt leaves the reply fewer tokens, unless the request's limit is lower."""
_TEMPLATE_BYTES = 2048
"""More than a template's own words take."""
_BYTES_PER_TOKEN = 5
"""More than in most prompts, so that a guess skips no size that would have been enough."""
_CURES = {
    "request": "For a larger context, raise `num_ctx` in the request, or leave it out.",
    "modelfile": "For a larger context, raise `num_ctx` in the Modelfile, or leave it out.",
    "cap": "For a larger context, raise toolmend's --max-context.",
    "memory": "The model did not load with a larger context. Free some memory, or set OLLAMA_KV_CACHE_TYPE=q8_0.",
    "model": "The model takes no larger context.",
}
_MEDIA = {"vision": IMAGE, "audio": "audio"}


@dataclass(frozen=True)
class _Shown:
    """What `/api/show` tells of a model."""

    capabilities: frozenset[str]
    is_remote: bool
    stops: tuple[str, ...]
    adds_first_token: bool
    numbers: dict[str, int]
    """The Modelfile's parameters that are whole numbers above 0."""
    trained_length: int


class Ollama(Engine):
    """The recipe for `ollama serve`. It ignores `tool_choice` and `n`."""

    name = "ollama"
    can_continue = True
    speaks_ollama = True
    counts_whole_prompt = False  # older versions leave out what they have cached
    own_streams: ClassVar = {"/api/generate": OllamaStream, "/api/chat": OllamaStream}

    def __init__(self, vocabulary: Vocabulary, models: list[Json]) -> None:
        super().__init__(vocabulary, models)
        self._contexts: LRUCache[str, Context] = LRUCache(256)

    def take_over(self, earlier: Engine) -> None:
        if isinstance(earlier, Ollama):
            self._contexts = earlier._contexts

    def context_of(self, model: str | None) -> Context:
        name = full_name(model)
        return self._contexts.get(name) or Context(name)

    @classmethod
    async def answers_at(cls, link: Link, models: list[Json]) -> bool:
        return "version" in await link.json("/api/version")

    def probed_model(self, request: ChatRequest) -> tuple[str | None, bool]:
        return request.model, bool(self.listing(request.model))

    def listing(self, model: str | None) -> Json:
        return next((entry for entry in self.models if entry.get("id") in (model, f"{model}:latest")), {})

    async def profile(self, facts: Facts, request: ChatRequest) -> Profile:
        options = _options_of(request)
        version = await facts.get_if_offered("ollama version", _version) or ()
        shown = await self._shown(facts, request)
        context = self.context_of(request.model)
        context.use(is_loaded=not (context.grown or context.too_large) or bool(await _loaded(facts, request.model)))
        # On its chat routes a model thinks before a schema binds, so a forced call needs no step of its own for that.
        profile = Profile(
            tools_in_messages=shown is not None and "tools" not in shown.capabilities,
            ids=self.ids(request),
            constrains=True,
            has_n=False,
            reasoning_field="reasoning",
            engine_reads_reasoning=True,
            chat_route=PARSED_CHAT,
            model_thinks=shown is None or "thinking" in shown.capabilities,
            version=version,
            own_stops=shown.stops if shown else (),
            default_limit=_limit((shown.numbers if shown else {}) | options),
        )
        if shown is None or version < _HAS_RAW_ROUTE or not all(map(inline_data, request.media)):
            return profile
        profile = profile._replace(route=OWN_CHAT)
        needs_raw_route = request.declarations or request.continues
        if not (needs_raw_route or profile.model_thinks) or request.media or shown.is_remote:
            return profile
        if effort := effort_in(request.options):
            request = replace(request, options=request.options | {"reasoning_effort": effort})
        template = await learn(self, facts, request, partial(self._render, profile, options), patience=TIME_TO_LOAD)
        if template is None:
            return profile
        if version[:2] > _KEEPS_CONTROL_TOKENS and _writes_control_tokens(template):
            return profile._replace(
                shown_of_schemas=template.shown_of_schemas, shows_reasoning=template.shows_reasoning
            )
        only_loads = {"model": request.model, "options": context.in_options(options)}
        if not needs_raw_route and not await facts.offers("/api/generate", only_loads):
            return template.applied_to(profile, continues=False)
        adds_first_token = shown.adds_first_token and version >= RUNS_LLAMA_SERVER
        profile = template.applied_to(profile, continues=True)._replace(adds_first_token=adds_first_token)
        return profile._replace(route=GENERATE) if needs_raw_route else profile

    async def _shown(self, facts: Facts, request: ChatRequest) -> _Shown | None:
        model, is_listed = self.probed_model(request)
        return await facts.get_if_offered(("ollama", model), partial(_show, model), common=is_listed)

    async def window(self, facts: Facts, model: str | None) -> int | None:
        return self.context_of(model).grown or await _loaded(facts, model)

    async def make_room(self, facts: Facts, link: Link, plan: Plan, cap: int) -> Room:
        request = plan.ask.request
        size = request.size
        shown = await self._shown(facts, request)
        if shown is None or shown.is_remote or plan.profile.route == PARSED_CHAT:
            return Room()
        if fixed := _options_of(request).get("num_ctx"):
            return Room(min(fixed, shown.trained_length) if isinstance(fixed, int) else None, _CURES["request"])
        if fixed := shown.numbers.get("num_ctx"):
            return Room(min(fixed, shown.trained_length), _CURES["modelfile"])
        name = full_name(request.model)
        context = self._contexts.setdefault(name, self.context_of(name))
        largest = min(cap, shown.trained_length)
        window = await self.window(facts, name) or min(USUAL_SIZE, shown.trained_length)
        added = len(jsonio.text(plan.ask.added_messages) + plan.added(None, plan.profile.reasoning_block))
        room = min(_limit({"num_predict": plan.body.get("max_tokens")}) or _REPLY_ROOM, _REPLY_ROOM) + added // 3
        surely_fits = size + _TEMPLATE_BYTES + room <= window and not request.given_back  # a token has a byte or more
        has_grown = False
        if not surely_fits and context.can_grow(context.grown or 0, largest):
            guess = 0 if request.media else size // _BYTES_PER_TOKEN + room
            with suppress(RefusalError, OddAnswerError):  # the request itself will show what is wrong
                has_grown = await context.grow(link, partial(self._leaves, room, link, plan), guess, largest)
            context.use(is_loaded=True)
        cause = "memory" if context.too_large else "cap" if cap < shown.trained_length else "model"
        return Room(context.grown, _CURES[cause], has_grown)

    async def _leaves(self, room: int, link: Link, plan: Plan) -> bool:
        """Returns whether a prompt leaves so many tokens of the context.

        Ollama has no route that counts, but when it renders, it drops a first message that does not fit.
        """
        filler = "q7" * (room // 2 + 1)  # no tokenizer joins a letter and a digit
        messages = list(plan.body["messages"])
        first_turn = next((at for at, message in enumerate(messages) if message["role"] != "system"), 0)
        messages.insert(first_turn, {"role": "user", "content": filler})
        body = plan.body | {"messages": messages, "truncate": True}
        return filler in await self._render(plan.profile, plan.body.get("options") or {}, link, body, plan.tools)

    async def _render(self, profile: Profile, options: Json, link: Link, body: Json, tools: list[Json]) -> str:
        """Returns the prompt that Ollama renders.

        Rendering loads the model, so it needs the client's `options`: another `num_ctx` would load it again.
        """
        fields = chat_fields(profile, body, [] if profile.tools_in_messages else tools) | overflow_fields(profile, body)
        fields |= {"model": body.get("model"), "options": self.context_of(body.get("model")).in_options(options)}
        answer = await link.json("/api/chat", fields | {"_debug_render_only": True, "stream": False})
        prompt = (answer.get("_debug_info") or {}).get("rendered_template")
        if not isinstance(prompt, str):
            raise OddAnswerError("/api/chat")
        return prompt

    async def media(self, facts: Facts, request: ChatRequest) -> frozenset[str]:
        shown = await self._shown(facts, request)
        return frozenset(_MEDIA[name] for name in _MEDIA.keys() & shown.capabilities) if shown else MEDIA

    def in_own_words(self, ollama_fields: Json, window: int | None, notices: list[str]) -> Json:
        return ollama_fields

    def warning(self, profile: Profile) -> str | None:
        if profile.route != PARSED_CHAT:
            return None
        return "On this route Ollama may cut a long prompt without a word. Version 0.12.6 and later have a better one."

    async def open(self, link: Link, plan: Plan) -> Stream:
        profile = plan.profile
        if profile.route == GENERATE or (profile.continues and plan.extends_prompt):
            return await self._generate(link, plan)
        body = with_reasoning_as_message(plan)
        if profile.route == OWN_CHAT:
            return await self._native(link, plan, "/api/chat", chat_fields(profile, body, plan.tools))
        if think_value(profile, body) is False:
            body = body | {"reasoning_effort": "none"}
        return await self.chat(link, plan, body | ({"tools": plain_tools(plan.tools)} if plan.tools else {}))

    async def _generate(self, link: Link, plan: Plan) -> Stream:
        prompt = await self._render(plan.profile, plan.body.get("options") or {}, link, plan.body, plan.tools)
        whole, prompt_end = self.continuation(plan, prompt)
        if plan.profile.adds_first_token:
            whole = whole.removeprefix(next(filter(whole.startswith, _FIRST_TOKENS), ""))
        stream = await self._native(link, plan, "/api/generate", {"prompt": whole} | _RAW)
        stream.prompt_end = prompt_end
        stream.prompt = prompt
        return stream

    async def _native(self, link: Link, plan: Plan, path: str, fields: Json) -> Stream:
        fields = fields | generation_fields(plan)
        fields["options"] = self.context_of(fields.get("model")).in_options(fields["options"])
        download = await link.open(path, fields)
        stream = OllamaStream(download, has_stop_strings=plan.has_stop_strings, prompt_end=NO_THOUGHT)
        stream.extras["system_fingerprint"] = "fp_ollama"  # as its OpenAI route gives it
        return await stream.begin()


async def _version(link: Link) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", (await link.json("/api/version"))["version"])[:3]))


async def _loaded(facts: Facts, model: str | None) -> int | None:
    return (await facts.get_or_none("ollama windows", loaded_sizes, patience=GRACE) or {}).get(full_name(model))


def _options_of(request: ChatRequest) -> Json:
    return Fields(request.ollama_fields or request.options).object("options").data


async def _show(model: str | None, link: Link) -> _Shown:
    shown = await link.json("/api/show", {"model": model})
    about = shown.get("model_info") or {}
    return _Shown(
        frozenset(shown["capabilities"]),
        is_remote=bool(shown.get("remote_host")),
        stops=tuple(jsonio.loads(quoted.encode()) for quoted in _STOP.findall(shown.get("parameters") or "")),
        adds_first_token=about.get("tokenizer.ggml.add_bos_token") is True,
        numbers={name: int(number) for name, number in _NUMBER.findall(shown.get("parameters") or "")},
        trained_length=int(about.get(f"{about.get('general.architecture')}.context_length") or USUAL_SIZE),
    )


def _limit(options: Json) -> int | None:
    limit = options.get("num_predict")
    return limit if isinstance(limit, int) and limit > 0 else None


def _writes_control_tokens(template: Template) -> bool:
    """Returns whether the model marks calls or reasoning with tokens that a raw route may drop."""
    return template.reasoning_block == HARMONY_REASONING or bool(_CONTROL_TOKEN.search(template.learnt.markup))
