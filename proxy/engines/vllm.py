"""vLLM. docs/engines.md says which route each version and set of flags gets, and why."""

import re
from dataclasses import replace
from functools import partial
from typing import ClassVar

from proxy.core.dialects.harmony import HARMONY_REASONING, is_harmony_model
from proxy.core.events import Json
from proxy.engines.base import CHAT, RAW_TOKENS, with_reasoning_as_message, with_template_options
from proxy.engines.template import PROBE_TOOLS, QUESTION, learn
from proxy.engines.tokenizing import TokenizingEngine
from proxy.errors import BadRequestError, RefusalError
from proxy.prompt.plan import PARSED_CHAT, RAW_CHAT, Plan, Profile
from proxy.request.chat import ChatRequest
from proxy.upstream.http import Link
from proxy.upstream.stream import Stream

Version = tuple[int, ...]

COMPLETIONS = "tokenize + completions"
MISTRAL_CHAT = "mistral chat"
_CURRENT: Version = (0, 33, 0)
_CHAT_ONLY = (
    *("messages", "chat_template", "chat_template_kwargs", "add_generation_prompt", "continue_final_message"),
    *("documents", "reasoning_effort", "logprobs", "top_logprobs", "echo"),
)
_THINKING_SWITCHES = {"enable_thinking", "thinking"}


class Vllm(TokenizingEngine):
    """The recipe for `vllm serve`, from 0.6.3 on."""

    name = "vllm"
    keep_end_token: ClassVar = {"include_stop_str_in_output": True}

    async def version(self, link: Link) -> Version:
        async def probe() -> Version:
            version = tuple(map(int, re.findall(r"\d+", (await link.json("/version"))["version"])[:3]))
            return version if version >= (0, 3) else _CURRENT  # a build from source may say 0.1.dev…

        return await self.probes.get("vllm version", probe, _CURRENT)

    async def profile(self, link: Link, request: ChatRequest) -> Profile:
        version = await self.version(link)
        entry = self.listing(request.model)
        route = await self.probes.get(("vllm", request.model), partial(self._route, link, request, version), RAW_CHAT)
        profile = Profile(
            route,
            tools_in_messages=version < (0, 6, 4) and route != MISTRAL_CHAT,
            ids="mistral" if route == MISTRAL_CHAT else self.ids(request),
            constrains=True,
            reasoning_field="reasoning" if version >= (0, 12) else None,
        )
        profile = await learn(self, request, profile, partial(self._render, link, route, version))
        if profile.reasoning_block == HARMONY_REASONING or is_harmony_model(str(entry.get("root") or request.model)):
            return replace(profile, route=COMPLETIONS, reasoning_block=HARMONY_REASONING)
        if route == COMPLETIONS and not request.declarations:
            return replace(profile, route=RAW_CHAT)
        return replace(profile, route=PARSED_CHAT) if route == COMPLETIONS and request.media else profile

    def on_chat_only(self, profile: Profile) -> Profile:
        if profile.reasoning_block == HARMONY_REASONING:
            return profile  # chat would throw its calls away
        return replace(
            profile, route=PARSED_CHAT if profile.route == COMPLETIONS else profile.route, reasoning_block=None
        )

    async def end_token_request(self, link: Link, profile: Profile, chat: Json) -> tuple[str, Json] | None:
        request = await super().end_token_request(link, profile, chat)
        if request is None or profile.route == MISTRAL_CHAT:
            return None
        return ("/v1/completions", request[1] | {"prompt": "Say ok."}) if profile.route == COMPLETIONS else request

    async def _route(self, link: Link, request: ChatRequest, version: Version) -> str:
        """Nothing shows the parser flags but whether `auto` is refused."""
        body = {"messages": [QUESTION], "tools": PROBE_TOOLS, "max_tokens": 1, "stream": True}
        body |= {"model": request.model} if request.model else {}
        if refused := await _objection(link, body | {"tool_choice": "auto"}):
            if "tool-call-parser" not in refused.message and "tool-choice" not in refused.message:
                raise refused
            return RAW_CHAT
        if version >= (0, 6, 4):
            try:
                await (await Stream(await link.open(CHAT, _raw(body, PROBE_TOOLS))).begin()).close()
            except RefusalError as error:
                # Old versions fail only once they decode, and do not name the tokenizer.
                if re.search("mistral|skip_special_tokens", error.message, re.IGNORECASE):
                    return MISTRAL_CHAT
        return COMPLETIONS if version[:2] > (0, 20) else RAW_CHAT

    async def _render(self, link: Link, route: str, version: Version, body: Json, tools: list[Json]) -> str:
        if route == MISTRAL_CHAT:
            body = {key: value for key, value in body.items() if key != "chat_template_kwargs"}
        elif tools and version < (0, 9):  # /tokenize has no `tools` yet
            body = with_template_options(body, tools=tools)
            tools = []
        return await self.render(link, body, tools)

    async def open(self, link: Link, plan: Plan) -> Stream:
        route = plan.profile.route
        version = await self.version(link)
        request = plan.ask.request
        if route == MISTRAL_CHAT:
            return await self.chat(link, plan, _for_mistral(with_reasoning_as_message(plan), plan.tools))
        if route == PARSED_CHAT:
            return await self.chat(link, plan, self.parsed(plan) | RAW_TOKENS)
        can_continue = version >= (0, 9) and not request.media
        if route == COMPLETIONS or (plan.prefill and can_continue):
            return await self._complete(link, plan)
        body = _raw(with_reasoning_as_message(plan), plan.tools)
        stream = await self.chat(link, plan, body | {"return_prompt_text": True} if version >= (0, 24) else body)
        if stream.prompt is not None:
            stream.opened = self.vocabulary.opened_by(stream.prompt)
        return stream

    async def _complete(self, link: Link, plan: Plan) -> Stream:
        if plan.ask.request.media:
            raise BadRequestError("messages", "holds an image or other media, which this model's route cannot carry")
        answer = await self.prompt_ids(link, plan)
        body: Json = {key: value for key, value in plan.body.items() if key not in _CHAT_ONLY} | RAW_TOKENS
        body["prompt"] = answer["tokens"]
        # Without a limit this route stops after 16 tokens.
        room = answer.get("max_model_len") or self.listing(body.get("model")).get("max_model_len") or 0
        body.setdefault("max_tokens", max(1, room - len(body["prompt"])))
        if plan.body.get("logprobs"):
            body["logprobs"] = plan.body.get("top_logprobs") or 0
        return await self.chat(link, plan, body, "/v1/completions", continued=bool(plan.prefill))


async def _objection(link: Link, body: Json) -> RefusalError | None:
    """The status is all that is needed, so the engine is not left to generate."""
    try:
        await (await link.open(CHAT, body)).close()
    except RefusalError as error:
        return error
    return None


def _raw(body: Json, tools: list[Json]) -> Json:
    """Under `none`, some versions and flags drop `tools`, but never the template's own argument."""
    if tools:
        body = with_template_options(body, tools=tools) | {"tools": tools, "tool_choice": "none"}
    return body | RAW_TOKENS


def _for_mistral(body: Json, tools: list[Json]) -> Json:
    """This tokenizer refuses template options, and has no use for a thinking switch."""
    if (body.get("chat_template_kwargs") or {}).keys() <= _THINKING_SWITCHES:
        body = {key: value for key, value in body.items() if key != "chat_template_kwargs"}
    return body | {"tools": tools, "tool_choice": "auto"} if tools else body
