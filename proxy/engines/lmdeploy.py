"""LMDeploy. It tells no version and renders no prompt, so token counts show which `tool_choice` keeps the tools."""

from dataclasses import replace
from functools import partial
from typing import ClassVar

from proxy.core.events import Json
from proxy.engines.base import CHAT, RAW_TOKENS, Engine, prompt_tokens, with_reasoning_as_message
from proxy.engines.template import PROBE_TOOLS, QUESTION
from proxy.errors import RefusalError
from proxy.prompt.plan import RAW_CHAT, Plan, Profile
from proxy.request.chat import ChatRequest
from proxy.upstream.http import Link
from proxy.upstream.stream import Stream

AUTO_CHAT = "auto chat"
PLAIN_CHAT = "plain chat"
_TOOLS_IN_MESSAGES = Profile(PLAIN_CHAT, tools_in_messages=True, constrains=True, has_n=False)
_THINK_BLOCK = ("<think>", "</think>")


class LmDeploy(Engine):
    """The recipe for `lmdeploy serve api_server`, from 0.6 on."""

    name = "lmdeploy"
    keep_end_token: ClassVar = {"include_stop_str_in_output": True}

    async def profile(self, link: Link, request: ChatRequest) -> Profile:
        profile = await self.probes.get(
            ("lmdeploy", request.model), partial(_probe, link, request.model), _TOOLS_IN_MESSAGES
        )
        profile = replace(profile, ids=self.ids(request))
        switches = (request.options.get("chat_template_kwargs") or {}) | request.options
        if switches.get("enable_thinking") is False:
            return profile
        opens = await self.probes.get("lmdeploy thinks", partial(_opens_thinking, link), False)
        return replace(profile, opened=_THINK_BLOCK[0], reasoning_block=_THINK_BLOCK) if opens else profile

    async def open(self, link: Link, plan: Plan) -> Stream:
        choice = "auto" if plan.tools and plan.profile.route == AUTO_CHAT else "none"
        tools = {"tools": plan.tools} if plan.tools else {}
        return await self.chat(
            link, plan, with_reasoning_as_message(plan) | tools | {"tool_choice": choice} | RAW_TOKENS
        )


async def _probe(link: Link, model: str | None) -> Profile:
    async def measure(fields: Json) -> tuple[int, bool]:
        """The prompt's length, and whether the reply was streamed."""
        body = {"model": model, "messages": [QUESTION], "max_tokens": 1, "stream": True}
        download = await link.open(CHAT, body | {"stream_options": {"include_usage": True}} | fields)
        return await prompt_tokens(Stream(download)), "event-stream" in download.header(b"content-type")

    plain, _ = await measure({"tool_choice": "none"})
    for choice, route in (("none", RAW_CHAT), ("auto", AUTO_CHAT)):
        try:
            length, streamed = await measure({"tools": PROBE_TOOLS, "tool_choice": choice})
        except RefusalError as error:
            if error.status not in (400, 422, 500):
                raise
            continue
        # 0.6 stops streaming when it has tools, loses past calls and fails on the tool role.
        if length > plain and streamed:
            return Profile(route, constrains=True, has_n=route == RAW_CHAT)
    return _TOOLS_IN_MESSAGES


async def _opens_thinking(link: Link) -> bool:
    async def encode(text: str, *, as_prompt: bool) -> list[int]:
        body = {"input": text, "do_preprocess": as_prompt, "add_bos": False}
        return list((await link.json("/v1/encode", body))["input_ids"])

    prompt = await encode("Hello.", as_prompt=True)
    for ending in (_THINK_BLOCK[0], _THINK_BLOCK[0] + "\n"):
        ids = await encode(ending, as_prompt=False)
        if ids and prompt[-len(ids) :] == ids:
            return True
    return False
