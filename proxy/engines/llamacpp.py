"""llama.cpp: render with `/apply-template`, then generate with `/completion`, which keeps special tokens."""

from dataclasses import replace
from functools import cached_property, partial

from proxy.core.events import Json
from proxy.engines.base import Engine, with_reasoning_as_message, with_template_options
from proxy.engines.template import learn, template_options
from proxy.errors import EngineError, RefusalError
from proxy.prompt.plan import RAW_CHAT, Plan, Profile, prefill
from proxy.request.chat import ChatRequest
from proxy.upstream.http import Link
from proxy.upstream.stream import Stream

COMPLETION = "apply-template + completion"
_TRANSLATED = (
    *("messages", "chat_template_kwargs", "reasoning_effort", "stream_options", "max_tokens", "stop"),
    *("response_format", "logprobs", "top_logprobs"),
)
_FIELDS = ["content", "stop", "stop_type", "stopping_word", "tokens_evaluated", "tokens_predicted", "timings"]
_HERMES_OPENER = "<tool_call>\n"


def _base64(part: Json) -> str | None:
    """The data of a media part, if it is inline."""
    media = part.get(part["type"])
    url = media.get("url") if isinstance(media, dict) else media
    if isinstance(url, str) and url.startswith("data:"):
        return url.partition(";base64,")[2] or None
    return media.get("data") if isinstance(media, dict) else None


class LlamaCpp(Engine):
    """The recipe for `llama-server`."""

    name = "llamacpp"
    keeps_connections = False  # build 9222 closes one just after a stream, without having said that it will

    @cached_property
    def _preserved(self) -> list[str]:
        return self.vocabulary.special_tokens()

    async def profile(self, link: Link, request: ChatRequest) -> Profile:
        profile = Profile(COMPLETION, ids=self.ids(request), constrains=True, has_n=False)
        profile = await learn(self, request, profile, partial(_render_by_options, link))
        # Only the chat route fetches an image's URL.
        return profile if all(map(_base64, request.media)) else replace(profile, route=RAW_CHAT)

    def on_chat_only(self, profile: Profile) -> Profile:
        return replace(profile, route=RAW_CHAT)

    async def open(self, link: Link, plan: Plan) -> Stream:
        if plan.profile.route == RAW_CHAT:
            body = with_reasoning_as_message(plan) | {"reasoning_format": "none"}
            return await self.chat(link, plan, with_template_options(body, tools=plan.tools) if plan.tools else body)
        ask = plan.ask
        prompt = await _render(link, plan.body, plan.tools)
        opened = self.vocabulary.opened_by(prompt)
        reasoning_block = (opened, self.vocabulary.closer_of(opened)) if opened else plan.profile.reasoning_block
        added = prefill(opened, reasoning_block, ask.reasoning)
        one_call = ask.constraint is not None and ask.constraint.count == 1
        after_reasoning = bool(added) or not opened
        if one_call and after_reasoning and _HERMES_OPENER + "{" in prompt:
            added += _HERMES_OPENER  # a small model writes better calls where it expects one
        body = self._completion(plan.body, prompt + added, [_base64(part) for part in ask.request.media])
        download = await link.open("/completion", body, reuse=self.keeps_connections)
        stream = await Stream(download, opened=None if added else opened).begin()
        stream.prompt = prompt
        return stream

    def _completion(self, chat: Json, prompt: str, media: list[str | None]) -> Json:
        body = {key: value for key, value in chat.items() if key not in _TRANSLATED}
        body["prompt"] = {"prompt_string": prompt, "multimodal_data": media} if media else prompt
        body["preserved_tokens"] = self._preserved
        body["response_fields"] = _FIELDS
        if stop := chat.get("stop"):
            body["stop"] = [stop] if isinstance(stop, str) else stop
        if "max_tokens" in chat:
            body["n_predict"] = chat["max_tokens"]
        if chat.get("logprobs"):
            body["n_probs"] = chat.get("top_logprobs") or 1
        wanted = chat.get("response_format") or {}
        if wanted.get("type") in ("json_object", "json_schema"):
            schema = (wanted.get("json_schema") or wanted).get("schema")
            body["json_schema"] = schema or {"type": "object"}
        return body

    async def end_token_request(self, link: Link, profile: Profile, chat: Json) -> tuple[str, Json] | None:
        end = (await link.json("/props")).get("eos_token")
        only_ok = {"prompt": "Say ok.", "grammar": 'root ::= "ok"', "preserved_tokens": [end], "n_predict": 16}
        return "/completion", chat | only_ok

    async def count(self, link: Link, plan: Plan) -> int:
        if plan.ask.request.media:
            return await super().count(link, plan)
        body = template_options(plan.body) | {
            "content": await _render(link, plan.body, plan.tools),
            "add_special": True,
        }
        return len((await link.json("/tokenize", body)).get("tokens") or ())


async def _render(link: Link, body: Json, tools: list[Json]) -> str:
    if not tools:
        return await _apply_template(link, body)
    try:
        return await _apply_template(link, body, tools=tools, tool_choice="none")
    except RefusalError as error:
        if error.status != 500:
            raise
        return await _render_by_options(link, body, tools)


async def _render_by_options(link: Link, body: Json, tools: list[Json]) -> str:
    """Given this way, tools reach the template alone: build 6800 neither compiles their schemas nor adds a prompt."""
    return await _apply_template(link, with_template_options(body, tools=tools) if tools else body)


async def _apply_template(link: Link, body: Json, **more: object) -> str:
    answer = await link.json("/apply-template", template_options(body) | {"messages": body["messages"]} | more)
    if not isinstance(answer.get("prompt"), str):
        raise EngineError(502, "The engine's answer to /apply-template has no prompt.", "engine_failed")
    return str(answer["prompt"])
