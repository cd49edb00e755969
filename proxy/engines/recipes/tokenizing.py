"""What vLLM and SGLang share: `/tokenize` renders a prompt to ids, from which generation bypasses their parsers."""

from typing import ClassVar

from proxy.core.events import Json
from proxy.engines.recipes.base import CHAT, Engine
from proxy.engines.template import template_options
from proxy.errors import OddAnswerError
from proxy.jsonio import TokenIds, loads_with_ids
from proxy.prompt.plan import Plan
from proxy.upstream.http import Link
from proxy.upstream.stream import Stream

_ENDING = 48


class TokenizingEngine(Engine):
    """An engine that renders a prompt to token ids, and back to text."""

    can_continue = True
    has_tokenizer = True
    counts_without_generating = True
    ollama_options: ClassVar = {"repeat_penalty": "repetition_penalty"}
    no_top_k = -1
    rendered_from: ClassVar[tuple[str, ...]] = ()
    """Fields of a chat request that `/tokenize` takes as they are."""
    keep_special_tokens: ClassVar[Json] = {}
    """The fields with which `/detokenize` keeps them."""
    continues_without_a_header: ClassVar[bool] = True
    """`/tokenize` takes `add_generation_prompt: false` beside `continue_final_message`."""

    async def chat(self, link: Link, plan: Plan, body: Json, path: str = CHAT) -> Stream:
        request = plan.ask.request
        may_think = plan.profile.template_block or plan.profile.reasoning_block
        may_be_stopped = request.declarations or request.thinking_budget is not None or may_think
        if may_be_stopped and "stream_options" in body:
            # With counts in every chunk, a reply can be stopped early and its usage is still true.
            body = body | {"stream_options": body["stream_options"] | {"continuous_usage_stats": True}}
        return await super().chat(link, plan, body, path)

    async def generate_from(self, prompt: Json, link: Link, plan: Plan, body: Json, path: str) -> Stream:
        """Opens a generation whose body has the ids of `prompt`."""
        stream = await self.chat(link, plan, body, path)
        stream.prompt = prompt["text"]
        stream.prompt_end = prompt["end"]
        return stream

    async def tokenize(self, link: Link, body: Json, tools: list[Json]) -> Json:
        fields = template_options(body) | {"messages": body["messages"]}
        if fields.pop("reasoning_effort", None):  # on these engines' chat routes an effort switches thinking on
            fields["chat_template_kwargs"] = {"enable_thinking": True} | fields["chat_template_kwargs"]
        fields |= {key: body[key] for key in self.rendered_from if body.get(key) is not None}
        if fields.get("continue_final_message") and not self.continues_without_a_header:
            fields.pop("add_generation_prompt", None)
        return await _tokenized(link, fields | {"tools": tools} if tools else fields)

    def to_render(self, plan: Plan) -> Json:
        """Returns the plan's body without what `/tokenize` would refuse."""
        return plan.body

    async def prompt_ids(self, link: Link, plan: Plan) -> Json:
        """Returns the answer of `/tokenize`, with the ids of what we add, and the prompt's `end`."""
        if plan.tokenized:
            return plan.tokenized
        answer = await self.tokenize(link, self.to_render(plan), plan.tools)
        is_shown = link.is_recorded or plan.body.get("return_prompt_text")
        # Any message of a history may switch thinking, so only this prompt's own end tells whether a block is open.
        text = await self.detokenize(link, plan.body, answer["tokens"] if is_shown else answer["tokens"].last(_ENDING))
        added, answer["end"] = self.start_of_reply(plan, text)
        answer["text"] = text + added if is_shown else None
        answer["length"] = answer.get("count") or len(answer["tokens"])
        if added:
            more = _model(plan.body) | {"prompt": added, "add_special_tokens": False}
            answer["tokens"] = answer["tokens"].followed_by((await _tokenized(link, more))["tokens"])
            answer["length"] = len(answer["tokens"])
        plan.tokenized.update(answer)
        return answer

    async def render(self, link: Link, body: Json, tools: list[Json]) -> str:
        return await self.detokenize(link, body, (await self.tokenize(link, body, tools))["tokens"])

    async def detokenize(self, link: Link, body: Json, ids: TokenIds | list[int]) -> str:
        answer = await link.json("/detokenize", _model(body) | {"tokens": ids} | self.keep_special_tokens)
        if "prompt" not in answer and "text" not in answer:
            raise OddAnswerError("/detokenize")
        return str(answer["prompt"] if "prompt" in answer else answer["text"])

    async def tokens_of(self, model: str | None, text: str, link: Link) -> int | None:
        body = _model({"model": model}) | {"prompt": text, "add_special_tokens": False}
        return len((await _tokenized(link, body))["tokens"])

    async def count(self, link: Link, plan: Plan) -> int:
        return int((await self.prompt_ids(link, plan))["length"])


def _model(body: Json) -> Json:
    return {"model": body["model"]} if body.get("model") else {}


async def _tokenized(link: Link, body: Json) -> Json:
    answer = await link.json("/tokenize", body, loads_with_ids)
    if not isinstance(answer.get("tokens"), TokenIds):
        raise OddAnswerError("/tokenize")
    return answer
