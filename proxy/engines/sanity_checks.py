"""Signs, in a generation that the engine has accepted, that what we know of the engine does not fit it."""

from proxy import jsonio
from proxy.core.events import Json
from proxy.engines.recipes.base import Engine
from proxy.profile import PARSED_CHAT
from proxy.prompt.plan import Plan
from proxy.trace import Trace

TOOLS_MISSING = "The tools seem to be missing from the prompt. Run `toolmend doctor`, or set --write-tools."
CALL_SWALLOWED = "The engine counted tokens but sent no text. Its own parser may have swallowed a call."
_CHARACTERS_PER_TOKEN = 12
"""Far more than any tokenizer packs into a token of JSON."""
_TOKENS_OF_AN_EMPTY_REPLY = 8
"""An empty think block and an end token, with room to spare."""
_PUT_BACK = "Reasoning that the client had dropped was put back"


def check_prompt(prompt: str | None, plan: Plan, trace: Trace) -> None:
    """Notes whether the tools, and the newest reasoning that we have put back, have reached a prompt."""
    request = plan.ask.request
    names = request.tools.allowed
    if prompt is not None and names and not any(name in prompt for name in names):
        trace.warn(TOOLS_MISSING)
    if not request.given_back:
        return
    if prompt is None:
        trace.fall_back(f"{_PUT_BACK} into the messages. The template decides whether the model sees it.")
    elif request.messages[max(request.given_back)]["reasoning"].strip() in prompt:
        trace.fall_back(f"{_PUT_BACK}.")
    else:
        trace.fall_back("The template does not show the earlier reasoning that the client had dropped.")


def check_usage(usage: Json, engine: Engine, plan: Plan, trace: Trace, *, is_empty: bool) -> None:
    """Notes a prompt with fewer tokens than its tools alone would take, and an empty reply with many."""
    tools = plan.ask.request.declarations
    read, written = usage.get("prompt_tokens"), usage.get("completion_tokens")
    is_unseen = plan.profile.route == PARSED_CHAT and engine.counts_whole_prompt
    if is_unseen and isinstance(read, int) and 0 < read * _CHARACTERS_PER_TOKEN < len(jsonio.dumps(tools)):
        trace.warn(TOOLS_MISSING)
    if is_empty and tools and isinstance(written, int) and written > _TOKENS_OF_AN_EMPTY_REPLY:
        trace.warn(CALL_SWALLOWED)
