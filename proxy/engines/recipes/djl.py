"""DJL Serving, with rolling batch or the async handler. It has only the chat route, and lists no models.

Under `tool_choice: "none"` both give the tools to the template and leave the reply alone. Under any other choice
rolling batch refuses the request, or drops the text of a streamed answer.
"""

from functools import partial

from proxy.core.events import Json
from proxy.engines.probes import Facts
from proxy.engines.recipes.base import CHAT, RAW_TOKENS, Engine, with_reasoning_as_message
from proxy.engines.template import PROBE_TOOLS, QUESTION
from proxy.errors import OddAnswerError
from proxy.profile import RAW_CHAT, Profile
from proxy.prompt.plan import Plan
from proxy.request.chat import ChatRequest
from proxy.upstream.http import Link
from proxy.upstream.stream import Stream


class Djl(Engine):
    """The recipe for DJL's large model inference container."""

    name = "djl"

    @classmethod
    async def answers_at(cls, link: Link, models: list[Json]) -> bool:
        if not models:
            await (await link.open("/ping")).close()
        return not models

    async def profile(self, facts: Facts, request: ChatRequest) -> Profile:
        profile = Profile(RAW_CHAT, ids=self.ids(request), constrains=True, has_n=False)
        if not request.declarations and not request.results:
            return profile
        probe = partial(_shows_tools, request.model)
        shows_tools = await facts.get_if_offered(("djl tools", request.model), probe, common=False)
        if shows_tools is None:
            facts.fallbacks.append("The engine refused a probe with tools, so they were written into the messages.")
        return profile._replace(tools_in_messages=not shows_tools, knows_tools=shows_tools is not False)

    async def open(self, link: Link, plan: Plan) -> Stream:
        return await self.chat(link, plan, with_reasoning_as_message(plan) | _raw(plan.tools))

    async def count(self, link: Link, plan: Plan) -> int:
        return await _prompt_tokens(link, plan.body | _raw(plan.tools))


def _raw(tools: list[Json]) -> Json:
    return RAW_TOKENS | ({"tools": tools, "tool_choice": "none"} if tools else {})


async def _prompt_tokens(link: Link, body: Json) -> int:
    """Returns the length of a prompt in tokens.

    Rolling batch gives token counts only with a reply that is not streamed.
    """
    whole = {key: value for key, value in body.items() if key != "stream_options"} | {"stream": False, "max_tokens": 1}
    count = ((await link.json(CHAT, whole)).get("usage") or {}).get("prompt_tokens")
    if not isinstance(count, int):
        raise OddAnswerError(CHAT)
    return count


async def _shows_tools(model: str | None, link: Link) -> bool:
    body: Json = {"messages": [QUESTION]} | ({"model": model} if model else {})
    return await _prompt_tokens(link, body | _raw(PROBE_TOOLS)) > await _prompt_tokens(link, body)
