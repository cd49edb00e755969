"""SGLang. It drops the tools under `none`, and parses a reply only with a parser flag and tools in the request."""

from dataclasses import replace
from functools import partial
from typing import ClassVar

from proxy.engines.base import with_reasoning_as_message, without_thinking
from proxy.engines.probes import Facts, is_missing
from proxy.engines.template import learn
from proxy.engines.tokenizing import TokenizingEngine
from proxy.errors import RefusalError
from proxy.profile import PARSED_CHAT, RAW_CHAT, Profile
from proxy.prompt.plan import Plan
from proxy.request.chat import ChatRequest
from proxy.request.media import MEDIA
from proxy.upstream.http import Link
from proxy.upstream.stream import Stream

INPUT_IDS = "tokenize + chat"
_QUICK = 1.0
_RAW = {"separate_reasoning": False, "skip_special_tokens": False}


class Sglang(TokenizingEngine):
    name = "sglang"
    keep_end_token: ClassVar = {"no_stop_trim": True}

    async def profile(self, facts: Facts, request: ChatRequest) -> Profile:
        # Token ids get past a parser and need none, so they are right whether or not there is one.
        has_parser = await facts.get_or_none("sglang parser", _has_parser, patience=_QUICK) is not False
        chat_route = PARSED_CHAT if has_parser and request.declarations else RAW_CHAT
        profile = Profile(chat_route, ids=self.ids(request), constrains=True, chat_route=chat_route)
        template = await learn(self, facts, request, partial(self.render, skip_special_tokens=False))
        if template is None:
            return profile
        profile = template.applied_to(profile, continues=not request.media)
        return replace(profile, route=INPUT_IDS) if chat_route == PARSED_CHAT and not request.media else profile

    async def media(self, facts: Facts, request: ChatRequest) -> frozenset[str]:
        """Returns the kinds of media that the model takes. SGLang would drop the others without a word."""
        return MEDIA.difference(await facts.get_or_none("sglang media", _lacking, patience=_QUICK) or ())

    async def open(self, link: Link, plan: Plan) -> Stream:
        if plan.profile.route == INPUT_IDS or (plan.extends_prompt and not plan.ask.request.media):
            body = plan.body | _RAW | {"input_ids": (await self.prompt_ids(link, plan))["tokens"]}
            if plan.is_bound:
                # Under a reasoning parser a grammar waits for `</think>`, even if the ids have closed the block.
                body = without_thinking(body)
                body.pop("reasoning_effort", None)
            return await self.chat(link, plan, body, continued=plan.starts_reply)
        tools = {"tools": plan.tools, "tool_choice": "auto"} if plan.tools else {}
        return await self.chat(link, plan, with_reasoning_as_message(plan) | tools | _RAW)


async def _lacking(link: Link) -> list[str]:
    info = await link.json("/model_info")
    return [kind for kind in MEDIA if info.get(f"has_{kind}_understanding") is False]


async def _has_parser(link: Link) -> bool:
    try:
        info = await link.json("/model_info")
    except RefusalError as error:
        if not is_missing(error):
            raise
        info = {}
    if "tool_call_parser" not in info:  # before /model_info named the parsers
        info = await link.json("/get_server_info")
    return bool(info["tool_call_parser"])
