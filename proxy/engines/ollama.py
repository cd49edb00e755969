"""Ollama. Its parser cannot be switched off, and it ignores `tool_choice` and `n`."""

from proxy.core.events import Json
from proxy.engines.base import Engine, with_reasoning_as_message
from proxy.prompt.constraint import inlined
from proxy.prompt.plan import Plan, Profile
from proxy.request.chat import ChatRequest
from proxy.upstream.http import Link
from proxy.upstream.stream import Stream


class Ollama(Engine):
    """The recipe for `ollama serve`."""

    name = "ollama"
    counts_whole_prompt = False  # it leaves out what it has cached

    async def profile(self, link: Link, request: ChatRequest) -> Profile:
        async def takes_tools() -> bool:
            return "tools" in (await link.json("/api/show", {"model": request.model}))["capabilities"]

        tools_in_messages = not await self.probes.get(("ollama", request.model), takes_tools, True)
        # It lets a model think before a schema binds, so a forced call needs no step of its own for that.
        return Profile(
            tools_in_messages=tools_in_messages,
            ids=self.ids(request),
            constrains=True,
            has_n=False,
            reasoning_field="reasoning",
        )

    async def open(self, link: Link, plan: Plan) -> Stream:
        tools = {"tools": list(map(_without_references, plan.tools))} if plan.tools else {}
        return await self.chat(link, plan, with_reasoning_as_message(plan) | tools)


def _without_references(tool: Json) -> Json:
    """Ollama cuts a schema down to a few keywords, and `$ref` is not among them."""
    parameters = tool["function"].get("parameters")
    return tool | {"function": tool["function"] | {"parameters": inlined(parameters)}} if parameters else tool
