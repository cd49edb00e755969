"""Signs, in a generation that the engine has accepted, that what we know of the engine does not fit it."""

from proxy import jsonio
from proxy.core.events import Json
from proxy.engines.recipes.base import Engine
from proxy.profile import PARSED_CHAT
from proxy.prompt.plan import Plan

TOOLS_MISSING = "The tools seem to be missing from the prompt. Run `toolmend doctor`, or set --write-tools."
CALL_SWALLOWED = "The engine counted tokens but sent no text. Its own parser may have swallowed a call."
_CHARACTERS_PER_TOKEN = 12
"""Far more than any tokenizer packs into a token of JSON."""
_TOKENS_OF_AN_EMPTY_REPLY = 8
"""An empty think block and an end token, with room to spare."""


def names_no_tool(prompt: str, plan: Plan) -> bool:
    names = plan.ask.request.tools.allowed
    return bool(names) and not any(name in prompt for name in names)


def is_too_short_for_the_tools(engine: Engine, plan: Plan, usage: Json) -> bool:
    """Returns whether a prompt that we have not seen had fewer tokens than its tools alone would take."""
    tokens = usage.get("prompt_tokens")
    if plan.profile.route != PARSED_CHAT or not engine.counts_whole_prompt or not isinstance(tokens, int):
        return False
    return 0 < tokens * _CHARACTERS_PER_TOKEN < len(jsonio.dumps(plan.ask.request.declarations))


def counts_more_than_an_empty_reply(usage: Json) -> bool:
    written = usage.get("completion_tokens")
    return isinstance(written, int) and written > _TOKENS_OF_AN_EMPTY_REPLY
