"""SGLang. It drops the tools under `none`, and parses a reply only with a parser flag and tools in the request."""

from typing import ClassVar

from proxy.core.tools.schema import listed
from proxy.engines.probes import Facts, is_missing
from proxy.engines.recipes.base import CHAT, with_reasoning_as_message, without_thinking
from proxy.engines.recipes.tokenizing import TokenizingEngine
from proxy.engines.template import learn
from proxy.errors import RefusalError
from proxy.profile import PARSED_CHAT, RAW_CHAT, Profile
from proxy.prompt.plan import Plan
from proxy.request.chat import ChatRequest
from proxy.request.media import IMAGE, MEDIA
from proxy.upstream.http import Link
from proxy.upstream.stream import Stream

INPUT_IDS = "tokenize + chat"
_QUICK = 1.0
_THINKING_SWITCHES = ("reasoning_effort", "reasoning", "thinking")
_ANY_TEXT = {"type": "structural_tag", "format": {"type": "any_text"}}
_END_OF_CALLS = {"kimi_k3": "<|close|>tools<|sep|>"}
_RAW = {"separate_reasoning": False, "skip_special_tokens": False}


class Sglang(TokenizingEngine):
    name = "sglang"
    keep_end_token: ClassVar = {"no_stop_trim": True}
    rendered_from = _THINKING_SWITCHES
    keep_special_tokens: ClassVar = {"skip_special_tokens": False}
    continues_without_a_header = False
    _parser: str | None = None

    async def profile(self, facts: Facts, request: ChatRequest) -> Profile:
        # Token ids get past a parser and need none, so they are right whether or not there is one.
        self._parser = await facts.get_or_none("sglang parser", _parser, patience=_QUICK)
        chat_route = PARSED_CHAT if self._parser != "" and request.declarations else RAW_CHAT
        profile = Profile(chat_route, ids=self.ids(request), constrains=True, chat_route=chat_route)
        template = await learn(self, facts, request, self.render)
        if template is None:
            return profile
        profile = template.applied_to(profile, continues=not request.media)
        # Its chat route adds these stop strings only to a prompt that it renders itself.
        has_named_template = await facts.get_or_none("sglang template", _has_named_template, patience=_QUICK)
        stops = (
            has_named_template and profile.template.turn_end,
            request.declarations and _END_OF_CALLS.get(self._parser or ""),
        )
        profile = profile._replace(own_stops=tuple(stop for stop in stops if isinstance(stop, str) and stop))
        return profile._replace(route=INPUT_IDS) if chat_route == PARSED_CHAT and not request.media else profile

    async def media(self, facts: Facts, request: ChatRequest) -> frozenset[str]:
        """Returns the kinds of media that the model takes. SGLang would drop the others without a word."""
        return MEDIA.difference(kind for kind, has in (await _understood(facts)).items() if has is False)

    async def sees_images(self, facts: Facts, model: str | None) -> bool:
        return (await _understood(facts)).get(IMAGE) is True

    async def open(self, link: Link, plan: Plan) -> Stream:
        if plan.profile.route == INPUT_IDS or (plan.extends_prompt and not plan.ask.request.media):
            prompt = await self.prompt_ids(link, plan)
            body = plan.body | _RAW | {"input_ids": prompt["tokens"]}
            if plan.is_bound:
                # Under a reasoning parser a grammar waits for `</think>`, even if the ids have closed the block.
                body = {key: value for key, value in without_thinking(body).items() if key not in _THINKING_SWITCHES}
            if plan.profile.own_stops:
                stop = body.get("stop")
                body["stop"] = [*([stop] if isinstance(stop, str) else listed(stop)), *plan.profile.own_stops]
            if self._parser == "beam" and not plan.ask.request.has_own_grammar:
                # Without `tools`, Beam's parser would apply a grammar that forbids calls, unless there is another.
                body.setdefault("response_format", _ANY_TEXT)
            return await self.generate_from(prompt, link, plan, body, CHAT)
        tools = {"tools": plan.tools, "tool_choice": "auto"} if plan.tools else {}
        return await self.chat(link, plan, with_reasoning_as_message(plan) | tools | _RAW)


async def _understood(facts: Facts) -> dict[str, object]:
    async def probe(link: Link) -> dict[str, object]:
        info = await link.json("/model_info")
        return {kind: info.get(f"has_{kind}_understanding") for kind in MEDIA}

    return await facts.get_or_none("sglang media", probe, patience=_QUICK) or {}


async def _has_named_template(link: Link) -> bool:
    """Returns whether the server runs one of its built-in conversation templates, and not a Jinja one."""
    template = (await link.json("/server_info")).get("chat_template")
    return bool(template) and not str(template).endswith(".jinja")


async def _parser(link: Link) -> str:
    try:
        info = await link.json("/model_info")
    except RefusalError as error:
        if not is_missing(error):
            raise
        info = {}
    if "tool_call_parser" not in info:  # before /model_info named the parsers
        info = await link.json("/get_server_info")
    return str(info["tool_call_parser"] or "")
