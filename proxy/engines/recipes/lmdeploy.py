"""LMDeploy. It tells no version and renders no prompt, so the token counts of tiny replies show what it does.

From 0.14 on it gets `tool_choice: "none"`, since `auto` needs a flag. Up to 0.12, and with gpt-oss, it gets `auto`,
since `none` drops the tools. 0.6 gets the tools in the messages: with `tools` it does not stream, loses earlier calls
and fails on the `tool` role.
"""

import asyncio
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from proxy.core.events import Json
from proxy.engines.probes import Facts, is_missing
from proxy.engines.recipes.base import (
    CHAT,
    RAW_TOKENS,
    Engine,
    thinking_switch,
    with_reasoning_as_message,
    without_thinking,
)
from proxy.engines.template import PROBE_TOOLS, QUESTION
from proxy.errors import RefusalError
from proxy.profile import RAW_CHAT, Profile, PromptEnd
from proxy.prompt.plan import Plan
from proxy.request.chat import ChatRequest
from proxy.request.media import MEDIA, text_part
from proxy.upstream.http import Link
from proxy.upstream.stream import Stream

AUTO_CHAT = "auto chat"
PLAIN_CHAT = "plain chat"
_PLAIN = Profile(PLAIN_CHAT, tools_in_messages=True, constrains=True, has_n=False)
"""Every version takes tools that are written into the messages."""
_OPENER = "<think>"
_CLOSER = "</think>"
_BLACK_SQUARE = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQAAAACCEkxzAAAAD0lEQVR42mNgGAWjgHwAAAJAAAHgTR1EAAAAAElFTkSuQmCC"
)
_QUICK = 2.0
"""Probes that take longer are in the engine's queue, and no request waits for that."""


@dataclass(frozen=True)
class _Sample:
    """What a reply of one token shows."""

    prompt_tokens: int
    streamed: bool
    is_reasoning: bool


@dataclass(frozen=True)
class _Ending:
    """How the template's prompt ends by default, and how many tokens an opener takes."""

    is_open: bool
    is_closed: bool
    opener_lengths: frozenset[int]


class LmDeploy(Engine):
    """The recipe for `lmdeploy serve api_server`, from 0.6 on."""

    name = "lmdeploy"
    has_health_route = True
    hides_window = True
    ollama_options: ClassVar = {"repeat_penalty": "repetition_penalty"}
    no_top_k = 0
    keep_end_token: ClassVar = {"include_stop_str_in_output": True}

    async def profile(self, facts: Facts, request: ChatRequest) -> Profile:
        model, listed = self.probed_model(request)
        profile = await facts.get_or_none(("lmdeploy", model), partial(_probe, model), common=listed, patience=_QUICK)
        if profile is None:
            facts.fallbacks.append(
                "How the engine takes tools is not known yet, so they were written into the messages."
            )
        profile = (profile or _PLAIN)._replace(ids=self.ids(request), ignores_stops=True)
        ending = await facts.get_if_offered("lmdeploy ending", _ending)
        if ending is None:
            facts.fallbacks.append("The engine would not encode a prompt, so its template is not known.")
            return profile
        switch = thinking_switch(request.options)
        opens = ending.is_open or (switch is True and ending.is_closed)
        if switch is not None and switch != opens and not ending.is_closed:
            # /v1/encode knows only the template's defaults, and a template may ignore the switch.
            probe = partial(_added_by_switch, model, switch)
            added = await facts.get(("lmdeploy switch", model, switch), probe, common=listed)
            opens = added in ending.opener_lengths if switch else added == 0
        profile = profile._replace(prompt_end=PromptEnd(_OPENER if opens else None))
        if switch is False:  # a reasoning parser then passes everything on as content
            profile = profile._replace(engine_reads_reasoning=False)
        return profile._replace(reasoning_block=(_OPENER, _CLOSER)) if opens else profile

    async def media(self, facts: Facts, request: ChatRequest) -> frozenset[str]:
        """Returns the kinds of media that may be sent.

        0.18 refuses what a model cannot take. 0.6 writes it into the prompt, Base64 and all.
        """
        model, listed = self.probed_model(request)
        if (await self.profile(facts, request)).route != PLAIN_CHAT:
            return MEDIA
        probe = partial(_spells_media_out, model)
        return frozenset() if await facts.get_if_offered(("lmdeploy media", model), probe, common=listed) else MEDIA

    async def tokens_of(self, model: str | None, text: str, link: Link) -> int | None:
        return len((await link.json("/v1/encode", {"input": text, "add_bos": False}))["input_ids"])

    async def open(self, link: Link, plan: Plan) -> Stream:
        choice = "auto" if plan.tools and plan.profile.route == AUTO_CHAT else "none"
        tools = {"tools": plan.tools} if plan.tools else {}
        body = with_reasoning_as_message(plan) | tools | {"tool_choice": choice} | RAW_TOKENS
        if plan.is_bound:
            # Or JSON is forced inside a think block, and a reasoning parser hands all of it over as reasoning.
            body = without_thinking(body)
        return await self.chat(link, plan, body)


async def _sample(link: Link, model: str | None, fields: Json) -> _Sample:
    body = {"model": model, "messages": [QUESTION], "max_tokens": 1, "stream": True, "tool_choice": "none"}
    download = await link.open(CHAT, body | {"stream_options": {"include_usage": True}} | fields)
    stream = Stream(download)
    deltas = await stream.read_all()
    streamed = "event-stream" in download.header(b"content-type")
    return _Sample(int((stream.usage or {})["prompt_tokens"]), streamed, any(delta.reasoning for delta in deltas))


async def _sample_with_tools(link: Link, model: str | None, choice: str) -> _Sample | None:
    try:
        return await _sample(link, model, {"tools": PROBE_TOOLS, "tool_choice": choice})
    except RefusalError as error:
        if not is_missing(error):
            raise
        return None


async def _probe(model: str | None, link: Link) -> Profile:
    """Returns how the engine takes tools. The probes are sent all at once, so that they pass its queue together."""
    plain, under_none, under_auto = await asyncio.gather(
        _sample(link, model, {}), _sample_with_tools(link, model, "none"), _sample_with_tools(link, model, "auto")
    )
    for route, sample in ((RAW_CHAT, under_none), (AUTO_CHAT, under_auto)):
        # 0.6 stops streaming when it has tools, loses past calls and fails on the tool role.
        if sample and sample.prompt_tokens > plain.prompt_tokens and sample.streamed:
            return Profile(route, constrains=True, has_n=route == RAW_CHAT, engine_reads_reasoning=plain.is_reasoning)
    return _PLAIN._replace(engine_reads_reasoning=plain.is_reasoning)


async def _spells_media_out(model: str | None, link: Link) -> bool:
    """Returns whether the engine writes a media part into the prompt as text.

    A meaningless key then makes the prompt longer.
    """
    image = {"type": "image_url", "image_url": {"url": _BLACK_SQUARE}}
    questions = (QUESTION | {"content": [text_part("Hello."), image | {"note": note}]} for note in ("", "a b c d"))
    plain, noted = await asyncio.gather(*(_sample(link, model, {"messages": [question]}) for question in questions))
    return noted.prompt_tokens > plain.prompt_tokens


async def _added_by_switch(model: str | None, switch: bool, link: Link) -> int:
    """Returns how many tokens longer the prompt is with thinking switched on or off."""
    options = {"chat_template_kwargs": {"enable_thinking": switch, "thinking": switch}}
    plain, switched = await asyncio.gather(_sample(link, model, {}), _sample(link, model, options))
    return switched.prompt_tokens - plain.prompt_tokens


async def _ending(link: Link) -> _Ending:
    async def encode(text: str, *, as_prompt: bool = False) -> list[int]:
        body = {"input": text, "do_preprocess": as_prompt, "add_bos": False}
        return list((await link.json("/v1/encode", body))["input_ids"])

    prompt = await encode("Hello.", as_prompt=True)
    openers = [await encode(_OPENER + space) for space in ("", "\n")]
    closers = [await encode(_CLOSER + space) for space in ("", "\n", "\n\n")]

    def ends_in(endings: list[list[int]]) -> bool:
        return any(ids and prompt[-len(ids) :] == ids for ids in endings)

    return _Ending(ends_in(openers), ends_in(closers), frozenset(map(len, openers)))
