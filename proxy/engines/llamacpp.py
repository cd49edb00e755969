"""llama.cpp: render with `/apply-template`, then generate with `/completion`, which keeps special tokens."""

from proxy.core.dialects.vocabulary import header_tokens
from proxy.core.events import Json
from proxy.engines.base import Engine, format_schema, inline_data, with_reasoning_as_message, with_template_options
from proxy.engines.probes import GRACE, Facts
from proxy.engines.template import learn, template_options
from proxy.errors import OddAnswerError, RefusalError
from proxy.profile import RAW_CHAT, Profile
from proxy.prompt.plan import Plan
from proxy.request.chat import ChatRequest
from proxy.request.media import IMAGE, MEDIA
from proxy.upstream.http import Link
from proxy.upstream.stream import Stream

COMPLETION = "apply-template + completion"
_TRANSLATED = (
    *("messages", "chat_template_kwargs", "reasoning_effort", "stream_options", "max_tokens", "stop"),
    *("response_format", "logprobs", "top_logprobs"),
)
_FIELDS = ["content", "stop", "stop_type", "stopping_word", "tokens_evaluated", "tokens_predicted", "timings"]


class LlamaCpp(Engine):
    """The recipe for `llama-server`."""

    name = "llamacpp"

    _build: str | None = None

    async def profile(self, facts: Facts, request: ChatRequest) -> Profile:
        # Only the chat route fetches an image's URL.
        route = COMPLETION if all(map(inline_data, request.media)) else RAW_CHAT
        profile = Profile(route, ids=self.ids(request), constrains=True, has_n=False, chat_route=RAW_CHAT)
        self._build = (await _props(facts)).get("build_info")
        template = await learn(self, facts, request, _render_by_options)
        return template.applied_to(profile, continues=route == COMPLETION) if template else profile

    def lacks(self, model: str) -> bool:
        """With one model it takes any name."""
        return len(self.models) > 1 and super().lacks(model)

    async def window(self, facts: Facts, model: str | None) -> int | None:
        return (await _props(facts)).get("n_ctx") or None

    async def media(self, facts: Facts, request: ChatRequest) -> frozenset[str]:
        lacking = (await _props(facts)).get("lacking", ())
        return MEDIA.difference(lacking)

    async def open(self, link: Link, plan: Plan) -> Stream:
        if plan.profile.route == RAW_CHAT:
            body = with_reasoning_as_message(plan) | {"reasoning_format": "none"}
            return await self.chat(link, plan, with_template_options(body, tools=plan.tools) if plan.tools else body)
        ask = plan.ask
        prompt = await _render(link, plan.body, plan.tools)
        whole, opened = self.continuation(plan, prompt)
        body = _completion(plan.body, whole, [inline_data(part) for part in ask.request.media])
        body["preserved_tokens"] = self.vocabulary_of(plan).special_tokens
        if ask.request.declarations:  # without its header, a turn that the model invents would look like its own words
            body["preserved_tokens"] = body["preserved_tokens"] + header_tokens(plan.profile.turn_header)
        download = await link.open("/completion", body)
        stream = await Stream(download, opened=opened).begin()
        stream.prompt = prompt
        stream.opened_is_known = True
        if self._build:
            stream.extras["system_fingerprint"] = self._build  # as its chat route gives it
        return stream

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


def _completion(chat: Json, prompt: str, media: list[str | None]) -> Json:
    body = {key: value for key, value in chat.items() if key not in _TRANSLATED}
    body["prompt"] = {"prompt_string": prompt, "multimodal_data": media} if media else prompt
    body["response_fields"] = _FIELDS
    if stop := chat.get("stop"):
        body["stop"] = [stop] if isinstance(stop, str) else stop
    if "max_tokens" in chat:
        body["n_predict"] = chat["max_tokens"]
    if chat.get("logprobs"):
        body["n_probs"] = chat.get("top_logprobs") or 1
    if schema := format_schema(chat):
        body["json_schema"] = schema
    return body


async def _props(facts: Facts) -> Json:
    return await facts.if_at_hand("llama.cpp props", _read_props, patience=GRACE) or {}


async def _read_props(link: Link) -> Json:
    props = await link.json("/props")
    modalities = props.get("modalities") or {}
    return {
        "build_info": props.get("build_info"),
        "n_ctx": int((props.get("default_generation_settings") or {}).get("n_ctx") or 0),
        "lacking": [IMAGE if name == "vision" else name for name, has in modalities.items() if not has],
    }


async def _render(link: Link, body: Json, tools: list[Json]) -> str:
    if not tools:
        return await _apply_template(link, body)
    try:
        return await _apply_template(link, body, tools=tools, tool_choice="none")
    except RefusalError as error:
        if error.status not in (400, 500):
            raise
        return await _render_by_options(link, body, tools)


async def _render_by_options(link: Link, body: Json, tools: list[Json]) -> str:
    """Given this way, tools reach the template alone: build 6800 neither compiles their schemas nor adds a prompt."""
    return await _apply_template(link, with_template_options(body, tools=tools) if tools else body)


async def _apply_template(link: Link, body: Json, **more: object) -> str:
    answer = await link.json("/apply-template", template_options(body) | {"messages": body["messages"]} | more)
    if not isinstance(answer.get("prompt"), str):
        raise OddAnswerError("/apply-template")
    return str(answer["prompt"])
