"""vLLM: `/tokenize`, `/detokenize` and then `/v1/completions`, since token ids get past every parser.

An image, a grammar, `echo`, a format without tools and a version before 0.9 take the chat route, where alone a model
can think before a grammar binds. Without a tool parser that refuses `auto`, so it gets `none`, and the tools also in
`chat_template_kwargs`, because some versions drop `tools` under `none`. 0.6.3 takes no tools under `none` at all.
A Mistral tokenizer refuses extension fields, and keeps its call tokens anyway, so it gets chat with `auto`.
"""

import re
from enum import Enum, auto
from functools import partial
from typing import ClassVar

from proxy import jsonio
from proxy.core.dialects.harmony import HARMONY_REASONING, is_harmony_model
from proxy.core.events import Json
from proxy.engines.probes import Facts, is_missing
from proxy.engines.recipes.base import CHAT, RAW_TOKENS, with_reasoning_as_message, with_template_options
from proxy.engines.recipes.tokenizing import TokenizingEngine
from proxy.engines.template import PROBE_TOOLS, QUESTION, RequestKind, learn
from proxy.errors import RefusalError
from proxy.profile import PARSED_CHAT, RAW_CHAT, Profile, PromptEnd
from proxy.prompt.plan import Plan
from proxy.request.chat import ChatRequest
from proxy.upstream.http import Link
from proxy.upstream.stream import Stream

Version = tuple[int, ...]

COMPLETIONS = "tokenize + completions"
MISTRAL_CHAT = "mistral chat"
_CURRENT: Version = (0, 33, 0)
_CHAT_ONLY = (
    *("messages", "chat_template", "chat_template_kwargs", "add_generation_prompt", "continue_final_message"),
    *("documents", "reasoning_effort", "logprobs", "top_logprobs", "echo", "return_prompt_text"),
)
_BUDGET = "thinking_token_budget"
_THINKING_SWITCHES = {"enable_thinking", "thinking"}
_NAMED_LIMIT = re.compile(r"max_tokens=(\d{1,9})")
_QUICK = 1.0
"""A probe that takes longer is in the engine's queue, and no request waits for that."""


class _Flags(Enum):
    """What the server does with `tool_choice: "auto"`."""

    NO_PARSER = auto()
    PARSER = auto()
    MISTRAL = auto()


class Vllm(TokenizingEngine):
    """The recipe for `vllm serve`, from 0.6.3 on."""

    name = "vllm"
    has_health_route = True
    keep_end_token: ClassVar = {"include_stop_str_in_output": True}
    takes_text_parts = True
    # gpt-oss's prompt shows the effort, and Kimi K3's the format.
    rendered_from = ("reasoning_effort", "response_format", "add_special_tokens")

    async def profile(self, facts: Facts, request: ChatRequest) -> Profile:
        version = await facts.get_if_offered("vllm version", _version) or _CURRENT
        model, listed = self.probed_model(request)
        flags = await facts.get_or_none(
            ("vllm", model), partial(_flags, model, version), common=listed, patience=_QUICK
        )
        if flags is None:
            facts.fallbacks.append("The engine's parser flags are not known yet, so a route that suits any was taken.")
        chat_route = _chat_route(request, flags, version)
        profile = Profile(
            chat_route,
            tools_in_messages=version < (0, 6, 4) and flags is not _Flags.MISTRAL,
            ids="mistral" if flags is _Flags.MISTRAL else self.ids(request),
            constrains=True,
            reasoning_field="reasoning" if version >= (0, 12) else None,
            chat_route=chat_route,
            version=version,
            streams_token_ids=True,
        )
        template = await learn(self, facts, request, partial(self._render, flags, version))
        root = str(self.listing(request.model).get("root") or request.model)
        is_harmony = is_harmony_model(root) or (template is not None and template.reasoning_block == HARMONY_REASONING)
        continues = template is not None and _takes_ids(version, request) and flags is not _Flags.MISTRAL
        if continues and (_needs_chat(request) or (is_harmony and _is_harmony_chat(request, version))):
            # The first generation will not show whether we can go on from it.
            one_token = {"prompt": QUESTION["content"], "max_tokens": 1, "stream": True}
            continues = await facts.offers("/v1/completions", one_token | ({"model": model} if model else {}))
        profile = template.applied_to(profile, continues=continues) if template else profile
        if continues:
            probe = partial(self._default_limit, model)
            limit = await facts.get_or_none(("vllm limit", model), probe, common=listed, patience=_QUICK)
            profile = profile._replace(default_limit=limit)
        if not continues or request.has_own_grammar:  # vLLM itself keeps to a budget only with a reasoning parser
            profile = profile._replace(own_budget=_BUDGET)
        if is_harmony:
            return _for_harmony(profile, request)
        if continues and not _needs_chat(request):
            return profile._replace(route=COMPLETIONS)
        if flags is _Flags.MISTRAL or (template and template.opened is None):
            return profile
        # Without a reasoning parser a grammar binds at once, so the content is the answer with and without one.
        starts_with_the_answer = _forbids_thinking(request, profile) or await self._reads_reasoning(facts, request)
        return profile._replace(engine_reads_reasoning=starts_with_the_answer)

    async def _reads_reasoning(self, facts: Facts, request: ChatRequest) -> bool:
        # A reasoning parser shows nothing of a block that the model closes at once, so the reply cannot tell.
        kind = RequestKind.of(request, self.probed_model(request)[0]).plain
        probe = partial(_first_token_is_reasoning, kind)
        return bool(await facts.get_or_none(("vllm reasoning", kind.key), probe, common=False, patience=_QUICK))

    async def _default_limit(self, model: str | None, link: Link) -> int | None:
        """Returns the model's own token limit, which only the chat route applies.

        No route tells it, but the refusal of a larger `min_tokens` names it.
        """
        body: Json = {"messages": [QUESTION]} | ({"model": model} if model else {})
        prompt = await self.tokenize(link, body, [])
        window = prompt["max_model_len"]
        try:
            await (await link.open(CHAT, body | {"min_tokens": window, "stream": True})).close()
        except RefusalError as error:
            if (named := _NAMED_LIMIT.search(error.message)) and int(named[1]) < window - len(prompt["tokens"]):
                return int(named[1])
        return None

    async def end_token_request(self, link: Link, profile: Profile, chat: Json) -> tuple[str, Json] | None:
        request = await super().end_token_request(link, profile, chat)
        if request is None or profile.route == MISTRAL_CHAT:
            return None
        return ("/v1/completions", request[1] | {"prompt": "Say ok."}) if profile.route == COMPLETIONS else request

    async def _render(self, flags: _Flags | None, version: Version, link: Link, body: Json, tools: list[Json]) -> str:
        if flags is _Flags.MISTRAL:
            body = {key: value for key, value in body.items() if key != "chat_template_kwargs"}
        elif tools and version < (0, 9):  # /tokenize has no `tools` yet
            return await self.render(link, with_template_options(body, tools=tools), [])
        return await self.render(link, body, tools)

    async def open(self, link: Link, plan: Plan) -> Stream:
        profile = plan.profile
        if profile.route == MISTRAL_CHAT:
            return await self.chat(link, plan, _for_mistral(with_reasoning_as_message(plan), plan.tools))
        if profile.route == COMPLETIONS or (plan.extends_prompt and _takes_ids(profile.version, plan.ask.request)):
            return await self._complete(link, plan)
        if profile.route == PARSED_CHAT:
            body = self.parsed(plan) | RAW_TOKENS
        else:
            body = _raw(with_reasoning_as_message(plan), plan.tools)
        if not profile.own_budget:
            body.pop(_BUDGET, None)
        stream = await self.chat(
            link, plan, body | {"return_prompt_text": True} if profile.version >= (0, 24) else body
        )
        if stream.prompt is not None and not profile.engine_reads_reasoning:
            stream.prompt_end = PromptEnd(self.vocabulary_of(plan).opened_by(stream.prompt))
        if plan.body.get("return_prompt_text"):
            stream.extras["prompt_text"] = stream.prompt
        return stream

    def to_render(self, plan: Plan) -> Json:
        if plan.profile.template_block != HARMONY_REASONING:
            return plan.body
        # For gpt-oss, /tokenize refuses every JSON Schema.
        return {key: value for key, value in plan.body.items() if key != "response_format"}

    async def _complete(self, link: Link, plan: Plan) -> Stream:
        if plan.ask.request.media:
            raise RefusalError(400, "This model's route cannot carry an image or other media.", "invalid_request")
        answer = await self.prompt_ids(link, plan)
        body: Json = {key: value for key, value in plan.body.items() if key not in (*_CHAT_ONLY, _BUDGET)} | RAW_TOKENS
        body["prompt"] = answer["tokens"]
        # Without a limit this route stops after 16 tokens.
        window = answer.get("max_model_len") or self.listing(body.get("model")).get("max_model_len") or 0
        kept = body.get("truncate_prompt_tokens")
        length = answer["length"]
        length = min(length, kept) if isinstance(kept, int) and kept > 0 else length
        room = max(1, window - length)
        body.setdefault("max_tokens", min(room, plan.profile.default_limit or room))
        if plan.body.get("logprobs"):
            body["logprobs"] = plan.body.get("top_logprobs") or 0
        stream = await self.generate_from(answer, link, plan, body, "/v1/completions")
        stream.lacks_reasoning_tokens = True
        if plan.body.get("return_prompt_text"):
            stream.extras["prompt_text"] = stream.prompt
        return stream


def _takes_ids(version: Version, request: ChatRequest) -> bool:
    return version >= (0, 9) and not request.media


def _is_bound(request: ChatRequest) -> bool:
    return request.has_own_grammar or request.only_answers_in_format


def _forbids_thinking(request: ChatRequest, profile: Profile) -> bool:
    """Returns whether the request has a grammar that has no place for the end of a thought."""
    if not _is_bound(request):
        return False
    fields = jsonio.text(request.options)
    closer = profile.template_block[1] if profile.template_block else "</think>"
    return request.only_answers_in_format or not (closer in fields or "structural_tag" in fields)


def _needs_chat(request: ChatRequest) -> bool:
    """Returns whether only the chat route does what the request asks. Token ids serve all else, whatever the flags.

    Chat lets a model think before a grammar binds, and it can repeat a last message of the assistant's.
    """
    return _is_bound(request) or bool(request.options.get("echo") and request.messages[-1]["role"] == "assistant")


def _chat_route(request: ChatRequest, flags: _Flags | None, version: Version) -> str:
    if flags is _Flags.MISTRAL:
        return MISTRAL_CHAT
    may_swallow_calls = flags is not _Flags.NO_PARSER and version[:2] > (0, 20)  # even under `none`
    return PARSED_CHAT if may_swallow_calls and request.declarations else RAW_CHAT


def _is_harmony_chat(request: ChatRequest, version: Version) -> bool:
    """Returns whether gpt-oss gets the chat route, which throws its calls away. Before 0.33 only that renders right."""
    return not request.declarations and (_needs_chat(request) or version < (0, 33))


def _for_harmony(profile: Profile, request: ChatRequest) -> Profile:
    profile = profile._replace(template_block=HARMONY_REASONING, prompt_end=PromptEnd(profile.prompt_end.opener))
    if _is_harmony_chat(request, profile.version):
        return profile._replace(route=RAW_CHAT, reasoning_block=None)
    profile = profile._replace(
        route=COMPLETIONS,
        chat_route="" if request.declarations else RAW_CHAT,
        reasoning_block=HARMONY_REASONING,
    )
    # Before 0.33 /tokenize uses the Jinja template, which shows one call of a turn and knows no `reasoning`.
    return profile._replace(one_call_a_turn=True, reasoning_field="content") if profile.version < (0, 33) else profile


async def _version(link: Link) -> Version:
    version = tuple(map(int, re.findall(r"\d+", (await link.json("/version"))["version"])[:3]))
    return version if version >= (0, 3) else _CURRENT  # a build from source may say 0.1.dev…


async def _flags(model: str | None, version: Version, link: Link) -> _Flags:
    """Returns what the parser flags do.

    Nothing shows them but whether `auto` is refused, and a status comes before the queue.
    """
    body: Json = {"messages": [QUESTION], "tools": PROBE_TOOLS, "max_tokens": 1, "stream": True}
    body |= {"model": model} if model else {}
    try:
        await (await link.open(CHAT, body | {"tool_choice": "auto"})).close()
    except RefusalError as error:
        if "tool-call-parser" not in error.message and "tool-choice" not in error.message:
            raise
        return _Flags.NO_PARSER
    return _Flags.MISTRAL if version >= (0, 6, 4) and await _is_mistral(link, body, version) else _Flags.PARSER


async def _is_mistral(link: Link, body: Json, version: Version) -> bool:
    try:
        stream = Stream(await link.open(CHAT, _raw(body, PROBE_TOOLS)))
        if version < (0, 12):  # these fail only once they decode, and do not name the tokenizer
            await stream.begin()
        await stream.close()
    except RefusalError as error:
        if not is_missing(error):
            raise
        return bool(re.search("mistral|skip_special_tokens", error.message, re.IGNORECASE))
    return False


async def _first_token_is_reasoning(kind: RequestKind, link: Link) -> bool | None:
    """Returns whether the engine takes reasoning off itself.

    The first token of a reply that starts inside a block shows it, unless some parser has swallowed that token.
    """
    stream = Stream(await link.open(CHAT, kind.body() | {"max_tokens": 1, "stream": True} | RAW_TOKENS))
    return next((bool(delta.reasoning) for delta in await stream.read_all() if not delta.is_empty), None)


def _raw(body: Json, tools: list[Json]) -> Json:
    """Returns a chat body for raw text.

    Under `none`, some versions and flags drop `tools`, but never the template's own argument.
    """
    if tools:
        body = with_template_options(body, tools=tools) | {"tools": tools, "tool_choice": "none"}
    return body | RAW_TOKENS


def _for_mistral(body: Json, tools: list[Json]) -> Json:
    """Returns a chat body for Mistral's tokenizer, which refuses template options and needs no thinking switch."""
    if (body.get("chat_template_kwargs") or {}).keys() <= _THINKING_SWITCHES:
        body = {key: value for key, value in body.items() if key != "chat_template_kwargs"}
    return body | {"tools": tools, "tool_choice": "auto"} if tools else body
