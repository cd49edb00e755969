"""llama.cpp: render with `/apply-template`, then generate with `/completion`, which keeps special tokens.

A `response_format` without tools takes the chat route, since only there can a model think before the format binds.
`/v1/chat/completions/control` works only on that route, so it cannot end a thought.
"""

from functools import partial
from typing import ClassVar
from urllib.parse import urlencode

from proxy.core.dialects.vocabulary import Vocabulary, header_tokens
from proxy.core.events import Json
from proxy.engines.probes import GRACE, PATIENCE, Facts
from proxy.engines.recipes.base import Engine, inline_data, with_reasoning_as_message, with_template_options
from proxy.engines.recipes.checkpoints import Checkpoints
from proxy.engines.recipes.llamacpp_stream import FIELDS, CompletionStream
from proxy.engines.recipes.router import ModelSlots
from proxy.engines.template import TIME_TO_LOAD, learn, template_options
from proxy.errors import EngineError, OddAnswerError, RefusalError
from proxy.profile import PARSED_CHAT, RAW_CHAT, Profile
from proxy.prompt.plan import Plan
from proxy.request.chat import BUDGET_FIELDS, ChatRequest, format_schema
from proxy.request.media import IMAGE, MEDIA
from proxy.upstream.http import Link
from proxy.upstream.stream import Stream

COMPLETION = "apply-template + completion"
_TRANSLATED = (
    *("messages", "chat_template_kwargs", "reasoning_effort", "stream_options", "max_tokens", "stop"),
    *("response_format", "logprobs", "top_logprobs", *BUDGET_FIELDS),
)
_USUAL_BLOCK = ("<think>", "</think>")
"""A model may think although its template never shows a thought, as SmolLM3 does."""
_CHOOSE_THE_CACHE = ("model", "id_slot", "lora")


class LlamaCpp(Engine):
    """The recipe for `llama-server`, with one model or as a router for several."""

    name = "llamacpp"
    can_continue = True
    has_health_route = True
    takes_text_parts = True
    counts_without_generating = True
    ollama_options: ClassVar = {name: name for name in ("repeat_penalty", "repeat_last_n", "typical_p")}
    no_top_k = 0
    own_streams: ClassVar = {"/completion": CompletionStream}

    def __init__(self, vocabulary: Vocabulary, models: list[Json]) -> None:
        super().__init__(vocabulary, models)
        self._build: str | None = None
        self._is_router = any("status" in entry for entry in models)
        self._checkpoints = Checkpoints()
        self._slots = ModelSlots()

    def take_over(self, earlier: Engine) -> None:
        if isinstance(earlier, LlamaCpp):
            self._checkpoints = earlier._checkpoints
            self._slots = earlier._slots

    async def profile(self, facts: Facts, request: ChatRequest) -> Profile:
        server = await _server_props(facts)
        self._build = server.get("build_info")
        self._slots.size = server.get("max_instances", 0)
        profile = Profile(_route(request), ids=self.ids(request), constrains=True, has_n=False, chat_route=RAW_CHAT)
        profile = profile._replace(default_limit=(await self._model_props(facts, request.model)).get("n_predict"))
        if profile.route == PARSED_CHAT:
            profile = profile._replace(chat_route=PARSED_CHAT, engine_reads_reasoning=True)
        patience = TIME_TO_LOAD if self._is_router else PATIENCE
        template = await learn(self, facts, request, self._render_by_options, patience=patience)
        return template.applied_to(profile, continues=profile.route == COMPLETION) if template else profile

    def lacks(self, model: str) -> bool:
        """Returns whether the server would refuse this name. With one model, it takes any name."""
        return len(self.models) > 1 and super().lacks(model)

    def is_loaded(self, model: str | None) -> bool:
        return not self._is_router or (self.listing(model).get("status") or {}).get("value") == "loaded"

    async def window(self, facts: Facts, model: str | None) -> int | None:
        return (await self._model_props(facts, model)).get("n_ctx") or None

    async def media(self, facts: Facts, request: ChatRequest) -> frozenset[str]:
        return MEDIA.difference((await self._model_props(facts, request.model)).get("lacking", ()))

    async def sees_images(self, facts: Facts, model: str | None) -> bool:
        return bool((await self._model_props(facts, model)).get("sees_images"))

    async def _model_props(self, facts: Facts, model: str | None) -> Json:
        """Returns a model's properties. A router tells them only for a loaded model, and must not load one for this."""
        if not self._is_router:
            return await _server_props(facts)
        name = self.listing(model).get("id")
        probe = partial(_props_if_loaded, str(name))
        return (await facts.get_or_none(("llama.cpp props", name), probe, patience=GRACE) if name else None) or {}

    async def open(self, link: Link, plan: Plan) -> Stream:
        async with self._slots.held_for(plan.body.get("model")):
            if plan.profile.route == COMPLETION:
                return await self._complete(link, plan)
            body = with_reasoning_as_message(plan)
            if (budget := plan.ask.request.thinking_budget) is not None:
                body = body | {"thinking_budget_tokens": budget}
            if (
                plan.profile.route == RAW_CHAT and plan.profile.prompt_end.is_known
            ):  # else only it can split reasoning off
                body = body | {"reasoning_format": "none"}
            return await self.chat(link, plan, with_template_options(body, tools=plan.tools) if plan.tools else body)

    async def _complete(self, link: Link, plan: Plan) -> Stream:
        request = plan.ask.request
        prompt = await self._render(link, plan.body, plan.tools)
        whole, prompt_end = self.continuation(plan, prompt)
        body = _completion(plan.body, whole, [inline_data(part) for part in request.media])
        body["preserved_tokens"] = self.vocabulary_of(plan).special_tokens
        if request.declarations:  # without its header, a turn that the model invents would look like its own words
            body["preserved_tokens"] = body["preserved_tokens"] + header_tokens(plan.profile.template.turn_header)
        if request.thinking_budget is None:
            # With these, newer builds apply the server's own --reasoning-budget, which no route tells us.
            opener, closer = plan.profile.template_block or _USUAL_BLOCK
            body = {"reasoning_budget_start_tag": opener, "reasoning_budget_end_tag": closer} | body
            body.setdefault("reasoning_budget_message", "")
        head = _head(plan, prompt)
        fields = {key: body[key] for key in _CHOOSE_THE_CACHE if key in body}
        on_timings = await self._checkpoints.make(link, self.listing(request.model), head, fields)
        stream = CompletionStream(await link.open("/completion", body), prompt_end=prompt_end)
        stream.on_timings = on_timings
        stream.prompt = prompt
        if self._build:
            stream.extras["system_fingerprint"] = self._build  # as its chat route gives it
        return await stream.begin()

    async def end_token_request(self, link: Link, profile: Profile, chat: Json) -> tuple[str, Json] | None:
        query = f"?{urlencode({'model': chat.get('model')})}" if self._is_router else ""
        end = (await link.json(f"/props{query}")).get("eos_token")
        only_ok = {"prompt": "Say ok.", "grammar": 'root ::= "ok"', "preserved_tokens": [end], "n_predict": 16}
        return "/completion", chat | only_ok

    async def count(self, link: Link, plan: Plan) -> int:
        if plan.ask.request.media:
            return await super().count(link, plan)
        prompt = await self._render(link, plan.body, plan.tools)
        body = template_options(plan.body) | {"content": prompt, "add_special": True}
        async with self._slots.held_for(plan.body.get("model")):
            return len((await link.json("/tokenize", body)).get("tokens") or ())

    async def tokens_of(self, model: str | None, text: str, link: Link) -> int | None:
        async with self._slots.held_for(model):
            return len((await link.json("/tokenize", {"model": model, "content": text}))["tokens"])

    async def _render(self, link: Link, body: Json, tools: list[Json]) -> str:
        if not tools:
            return await self._apply_template(link, body)
        try:
            return await self._apply_template(link, body, tools=tools, tool_choice="none")
        except RefusalError as error:
            if error.status not in (400, 500):
                raise
            return await self._render_by_options(link, body, tools)

    async def _render_by_options(self, link: Link, body: Json, tools: list[Json]) -> str:
        """Returns a prompt with the tools given as a template option.

        Build 6800 then neither compiles them nor adds a prompt.
        """
        return await self._apply_template(link, with_template_options(body, tools=tools) if tools else body)

    async def _apply_template(self, link: Link, body: Json, **more: object) -> str:
        async with self._slots.held_for(body.get("model")):
            answer = await link.json("/apply-template", template_options(body) | {"messages": body["messages"]} | more)
        if not isinstance(answer.get("prompt"), str):
            raise OddAnswerError("/apply-template")
        return str(answer["prompt"])


def _route(request: ChatRequest) -> str:
    if not all(map(inline_data, request.media)):  # only the chat route fetches an image's URL
        return RAW_CHAT
    # On `/completion` a format binds from the first token, so that the model cannot think.
    return PARSED_CHAT if request.only_answers_in_format and not request.continues else COMPLETION


def _head(plan: Plan, prompt: str) -> str:
    """Returns the prompt up to a question that has just been asked. Empty if it has none, or is not to be cached."""
    request = plan.ask.request
    is_new_question = request.messages[-1]["role"] == "user" and not plan.ask.added_messages
    is_cached_as_text = plan.body.get("cache_prompt") is not False and not request.media
    if not (plan.profile.template.turn_header and is_new_question and is_cached_as_text):
        return ""
    # With the header it is longer than the last turn. Build 9222 aborts on a prompt that has nothing new.
    return "".join(prompt.rpartition(plan.profile.template.turn_header)[:2])


def _completion(chat: Json, prompt: str, media: list[str | None]) -> Json:
    body = {key: value for key, value in chat.items() if key not in _TRANSLATED}
    body["prompt"] = {"prompt_string": prompt, "multimodal_data": media} if media else prompt
    body |= {"response_fields": list(FIELDS), "stream": True}
    if stop := chat.get("stop"):
        body["stop"] = [stop] if isinstance(stop, str) else stop
    if "max_tokens" in chat:
        body["n_predict"] = chat["max_tokens"]
    if chat.get("logprobs"):
        body["n_probs"] = chat.get("top_logprobs") or 1
    if schema := format_schema(chat):
        body["json_schema"] = schema
    return body


async def _server_props(facts: Facts) -> Json:
    return await facts.get_or_none("llama.cpp props", partial(_props, "/props"), patience=GRACE) or {}


async def _props_if_loaded(model: str, link: Link) -> Json:
    try:
        return await _props(f"/props?{urlencode({'model': model, 'autoload': 'false'})}", link)
    except RefusalError as error:
        # Unlike a refusal, this error is not remembered: the next request may find the model loaded.
        raise EngineError(503, error.message, "engine_not_known") from None


async def _props(path: str, link: Link) -> Json:
    props = await link.json(path)
    modalities = props.get("modalities") or {}
    defaults = props.get("default_generation_settings") or {}
    limit = int((defaults.get("params") or {}).get("n_predict") or 0)
    return {
        "n_predict": limit if limit > 0 else None,
        "build_info": props.get("build_info"),
        "max_instances": int(props.get("max_instances") or 0),
        "n_ctx": int(defaults.get("n_ctx") or 0),
        "sees_images": modalities.get("vision"),
        "lacking": [IMAGE if name == "vision" else name for name, has in modalities.items() if not has],
    }
