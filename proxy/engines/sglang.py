"""SGLang. It drops the tools under `none`, and parses a reply only with a parser flag and tools in the request."""

from dataclasses import replace
from functools import partial
from typing import ClassVar

from proxy.engines.base import with_reasoning_as_message
from proxy.engines.template import learn
from proxy.engines.tokenizing import TokenizingEngine
from proxy.errors import RefusalError
from proxy.prompt.plan import PARSED_CHAT, RAW_CHAT, Plan, Profile
from proxy.request.chat import ChatRequest
from proxy.upstream.http import Link
from proxy.upstream.stream import Stream

INPUT_IDS = "tokenize + chat"
_RAW = {"separate_reasoning": False, "skip_special_tokens": False}


class Sglang(TokenizingEngine):
    """The recipe for SGLang's server."""

    name = "sglang"
    keep_end_token: ClassVar = {"no_stop_trim": True}

    async def profile(self, link: Link, request: ChatRequest) -> Profile:
        route = await self.probes.get("sglang", partial(_route, link), RAW_CHAT)
        profile = Profile(route, ids=self.ids(request), constrains=True)
        profile = await learn(self, request, profile, partial(self.render, link, skip_special_tokens=False))
        if route == INPUT_IDS and (request.media or not request.declarations):
            return replace(profile, route=PARSED_CHAT if request.declarations else RAW_CHAT)
        return profile

    def on_chat_only(self, profile: Profile) -> Profile:
        return replace(
            profile, route=PARSED_CHAT if profile.route == INPUT_IDS else profile.route, reasoning_block=None
        )

    async def open(self, link: Link, plan: Plan) -> Stream:
        if plan.profile.route == INPUT_IDS or (plan.prefill and not plan.ask.request.media):
            ids = (await self.prompt_ids(link, plan))["tokens"]
            return await self.chat(link, plan, plan.body | _RAW | {"input_ids": ids}, continued=bool(plan.prefill))
        tools = {"tools": plan.tools, "tool_choice": "auto"} if plan.tools else {}
        return await self.chat(link, plan, with_reasoning_as_message(plan) | tools | _RAW)


async def _route(link: Link) -> str:
    try:
        info = await link.json("/model_info")
    except RefusalError:
        info = await link.json("/get_server_info")  # before /model_info named the parsers
    return INPUT_IDS if info.get("tool_call_parser") else RAW_CHAT
