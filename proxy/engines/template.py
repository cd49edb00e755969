"""Learning what a chat template does, from renderings of a tiny stand-in for the request."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace

from proxy import jsonio
from proxy.core.dialects.harmony import HARMONY_REASONING, is_harmony_prompt
from proxy.core.events import Json
from proxy.core.scan.markers import markers
from proxy.engines.base import Engine, ids_for, with_template_options
from proxy.errors import RefusalError
from proxy.prompt.plan import Profile
from proxy.request.chat import ChatRequest

Render = Callable[[Json, list[Json]], Awaitable[str]]

_NAME = "toolmend_probe"
_RESULT = "toolmend_result"
_SCHEMA = {"type": "object", "properties": {"text": {"type": "string", "description": "Any text."}}, "required": []}
PROBE_TOOLS = [{"type": "function", "function": {"name": _NAME, "description": "Echo.", "parameters": _SCHEMA}}]
QUESTION = {"role": "user", "content": "Hello."}
_CALL = {"id": "a1b2c3d4e", "type": "function", "function": {"name": "earlier", "arguments": '{"text": "a"}'}}
_TOOL_TURN = [
    {"role": "assistant", "content": "", "tool_calls": [_CALL]},
    {"role": "tool", "tool_call_id": _CALL["id"], "content": _RESULT},
]
# Words in a message with which some templates switch reasoning on or off.
_SWITCH = re.compile(r"/no_?think\b|/think\b|detailed thinking o(?:n|ff)")


def template_options(options: Json) -> Json:
    """The fields that decide a prompt. Chat routes hand `reasoning_effort` to the template; rendering routes do not."""
    keys = ("model", "chat_template", "chat_template_kwargs", "add_generation_prompt", "continue_final_message")
    body = {key: options[key] for key in (*keys, "documents") if options.get(key) is not None}
    if effort := options.get("reasoning_effort"):
        implied = {"reasoning_effort": effort, "enable_thinking": effort != "none"}
        body["chat_template_kwargs"] = implied | body.get("chat_template_kwargs", {})
    return body


def _switches(message: Json) -> str:
    content = message["content"]
    return " ".join(_SWITCH.findall(f"{content[:500]} {content[-500:]}")) if isinstance(content, str) else ""


async def learn(engine: Engine, request: ChatRequest, profile: Profile, render: Render) -> Profile:
    """The profile, with what the template shows for a request like this one."""
    first = request.messages[0]
    last = request.messages[-1]
    system = _switches(first) if first["role"] == "system" else ""
    user = _switches(last) if last["role"] == "user" else ""
    history = any(message["role"] == "tool" for message in request.messages)
    tools = PROBE_TOOLS if request.declarations or history else []
    options = template_options(request.options)
    for unneeded in ("continue_final_message", "documents"):
        options.pop(unneeded, None)

    async def probe() -> Profile:
        start = [{"role": "system", "content": system}] if system else []
        question = [QUESTION | {"content": f"Hello. {user}".strip()}]
        body = options | {"messages": start + question}
        prompt = None
        if history:
            end = [] if last["role"] == "tool" else [{"role": "assistant", "content": "Done."}, *question]
            try:
                prompt = await render(options | {"messages": [*start, QUESTION, *_TOOL_TURN, *end]}, tools)
            except RefusalError as error:  # some templates raise an error for the tool role
                if error.status not in (400, 500):
                    raise
        prompt = prompt or await render(body, tools)
        shown = _NAME in prompt and (not history or _RESULT in prompt)
        opened = engine.vocabulary.opened_by(prompt)
        reasoning_block = (opened, engine.vocabulary.closer_of(opened)) if opened else None
        if is_harmony_prompt(prompt):
            reasoning_block = HARMONY_REASONING
        elif not opened and request.forced:
            reasoning_block = await _model_opened_block(engine, prompt, body, tools, render)
        ids = profile.ids if profile.ids != "any" else ids_for(prompt)
        tools_in_messages = profile.tools_in_messages or (bool(tools) and not shown)
        return replace(
            profile, tools_in_messages=tools_in_messages, opened=opened, reasoning_block=reasoning_block, ids=ids
        )

    key = (profile, jsonio.dumps(options), system, user, history, last["role"] == "tool", bool(tools), request.forced)
    return await engine.probes.get(key, probe, profile)


async def _model_opened_block(
    engine: Engine, prompt: str, body: Json, tools: list[Json], render: Render
) -> tuple[str, str] | None:
    """A model that opens its own block shows it in the empty one that its template writes when thinking is off."""
    openers = markers(*engine.vocabulary.reasoning_blocks)

    def opener(text: str) -> str | None:
        tail = text[-80:]
        hit = openers.match(tail, openers.find(tail, 0, final=True))
        return hit.text if hit else None

    if opener(prompt):
        return None  # the prompt has closed it already
    try:
        found = opener(await render(with_template_options(body, enable_thinking=False, thinking=False), tools))
    except RefusalError:
        return None
    return (found, engine.vocabulary.closer_of(found)) if found else None
