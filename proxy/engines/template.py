"""Learning what a chat template does, from renderings of a tiny stand-in for the request. It knows no route."""

import asyncio
import hashlib
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial

from proxy import jsonio
from proxy.core.dialects.harmony import HARMONY_REASONING, is_harmony_prompt
from proxy.core.dialects.table import Pair
from proxy.core.dialects.vocabulary import Vocabulary, unnarrowed, with_dialect
from proxy.core.events import Json
from proxy.core.learning import schemas
from proxy.core.learning.renderings import CONVERSATIONS, TOOLS, Renderings
from proxy.core.learning.schemas import Features
from proxy.core.learning.template_facts import TemplateFacts, facts_of
from proxy.core.scan.markers import markers
from proxy.engines.probes import PATIENCE, Facts
from proxy.engines.recipes.base import Engine, ids_for, thinking_switch, without_thinking
from proxy.errors import RefusalError
from proxy.profile import Ids, Profile, PromptEnd
from proxy.prompt.efforts import effort_of, nearest_efforts, with_effort
from proxy.prompt.messages import styled
from proxy.prompt.plan import CONTINUATION
from proxy.request.chat import ChatRequest
from proxy.upstream.http import Link

Render = Callable[[Link, Json, list[Json]], Awaitable[str]]

_NAME = "toolmend_probe"
_RESULT = "toolmend_result"
_PAST_CALL = "toolmend_earlier"
_SCHEMA = {"type": "object", "properties": {"text": {"type": "string", "description": "Any text."}}, "required": []}
PROBE_TOOLS = [{"type": "function", "function": {"name": _NAME, "description": "Echo.", "parameters": _SCHEMA}}]
QUESTION = {"role": "user", "content": "Hello."}
_CALL = {"id": "a1b2c3d4e", "type": "function", "function": {"name": _PAST_CALL, "arguments": '{"text": "a"}'}}
_TOOL_TURN: list[Json] = [
    {"role": "assistant", "content": "", "tool_calls": [_CALL]},
    {"role": "tool", "tool_call_id": _CALL["id"], "content": _RESULT},
]
# Words in a message with which some templates switch reasoning on or off.
_SWITCH = re.compile(r"/no_?think\b|/think\b|detailed thinking o(?:n|ff)")
_OFF = re.compile(r"/no|off")
TIME_TO_LOAD = 600.0
"""The patience for a rendering that may have to load the model."""
_LONG_OPTIONS = 512


def template_options(options: Json) -> Json:
    """Returns the fields that decide a prompt. Only chat routes hand `reasoning_effort` to the template by themselves.

    An effort does not switch thinking on here, since on llama.cpp that would overrule the operator's `--reasoning off`.
    """
    keys = ("model", "chat_template", "chat_template_kwargs", "add_generation_prompt", "continue_final_message")
    body = {key: options[key] for key in (*keys, "documents", "reasoning_effort") if options.get(key) is not None}
    if effort := options.get("reasoning_effort"):
        implied = {"reasoning_effort": effort} | ({"enable_thinking": False} if effort == "none" else {})
        body["chat_template_kwargs"] = implied | body.get("chat_template_kwargs", {})
    return body


def _switches(message: Json) -> str:
    content = message["content"]
    return " ".join(_SWITCH.findall(f"{content[:500]} {content[-500:]}")) if isinstance(content, str) else ""


@dataclass(frozen=True)
class Template:
    """What a template does with requests of one kind."""

    shows_tools: bool
    shows_calls: bool
    shows_results: bool
    opened: str | None
    reasoning_block: tuple[str, str] | None
    ids: Ids
    learnt: TemplateFacts
    shown_of_schemas: Features | None
    effort: str | None = None

    @property
    def shows_reasoning(self) -> bool:
        # gpt-oss's Jinja template knows reasoning under a name of its own, which the renderings do not have.
        return self.learnt.shows_reasoning or self.reasoning_block == HARMONY_REASONING

    def applied_to(self, profile: Profile, *, continues: bool) -> Profile:
        """Returns the profile with what the template has shown.

        `continues` says whether the engine can go on from text that we add to the prompt.
        """
        return profile._replace(
            tools_in_messages=profile.tools_in_messages or not self.shows_tools,
            knows_tools=self.shows_tools,
            shows_calls=self.shows_calls,
            shows_results=self.shows_results,
            template=self.learnt,
            continues=continues,
            call_start=self.learnt.call_start if continues else None,
            shown_of_schemas=self.shown_of_schemas,
            effort=self.effort,
            prompt_end=PromptEnd(self.opened),
            reasoning_block=self.reasoning_block,
            template_block=self.reasoning_block or self.learnt.reasoning_block,
            shows_reasoning=self.shows_reasoning,
            ids=profile.ids if profile.ids != "any" else self.ids,
        )


@dataclass(frozen=True)
class RequestKind:
    """All of a request that can change what a template does with it. It is the key of what is learnt."""

    options: bytes
    """The fields that reach the template, as JSON."""
    system: str
    user: str
    """The words with which each of the two messages switches reasoning."""
    has_results: bool
    ends_in_result: bool
    has_tools: bool
    needs_block: bool
    """True if the turn must know whether the model is going to open a think block itself."""

    @classmethod
    def of(cls, request: ChatRequest, model: str | None) -> "RequestKind":
        first = request.messages[0]
        last = request.messages[-1]
        has_results = any(message["role"] == "tool" for message in request.messages)
        options = template_options(request.options | {"model": model})
        options |= {key: request.options[key] for key in ("reasoning", "thinking") if key in request.options}
        for unneeded in ("documents", *(CONTINUATION if request.continues else CONTINUATION[:1])):
            options.pop(unneeded, None)
        return cls(
            jsonio.dumps(options),
            system=_switches(first) if first["role"] == "system" else "",
            user=_switches(last) if last["role"] == "user" else "",
            has_results=has_results,
            ends_in_result=last["role"] == "tool",
            has_tools=bool(request.declarations) or has_results,
            needs_block=request.forced or bool(request.stop_strings),
        )

    @property
    def key(self) -> "RequestKind":
        """Returns this kind with long options as a digest. A client's own template may be large, and keys are kept."""
        return (
            self if len(self.options) < _LONG_OPTIONS else replace(self, options=hashlib.sha256(self.options).digest())
        )

    @property
    def plain(self) -> "RequestKind":
        """Returns this kind with only its options and switches."""
        return replace(self, has_results=False, ends_in_result=False, has_tools=False, needs_block=False)

    def with_effort(self, effort: str) -> "RequestKind":
        return replace(self, options=jsonio.dumps(with_effort(jsonio.loads(self.options), effort)))

    def body(self, *, with_results: bool = False) -> Json:
        start = [{"role": "system", "content": self.system}] if self.system else []
        question: list[Json] = [QUESTION | {"content": f"Hello. {self.user}".strip()}]
        if with_results:
            end = [] if self.ends_in_result else [{"role": "assistant", "content": "Done."}, *question]
            question = [QUESTION, *_TOOL_TURN, *end]
        return dict(jsonio.loads(self.options), messages=start + question)


async def learn(
    engine: Engine, facts: Facts, request: ChatRequest, render: Render, *, patience: float = PATIENCE
) -> Template | None:
    """Returns what the template does with a request like this one. Returns None if the engine will not render it."""
    model, listed = engine.probed_model(request)
    kind = RequestKind.of(request, model)
    common = listed and not request.options.keys() & {"chat_template", "chat_template_kwargs", "reasoning_effort"}
    effort = None
    if effort_of(request.options):
        key = (engine.name, "effort", kind.plain.key)
        effort = await facts.get_if_offered(key, partial(_effort, kind.plain, render), common=False, patience=patience)
    if effort is not None:
        facts.fallbacks.append(f"The template refuses the request's reasoning effort, and got {effort or 'none'}.")
        kind = kind.with_effort(effort)
    study = partial(_study, engine.vocabulary, kind.plain, render)
    learnt = await facts.get_if_offered(
        (engine.name, "learnt", kind.plain.key), study, common=common, patience=patience
    )
    template = None
    if learnt is not None:
        probe = partial(_probe, engine.vocabulary, learnt, kind, render)
        template = await facts.get_if_offered((engine.name, kind.key, learnt), probe, common=common, patience=patience)
    if template is None:
        facts.fallbacks.append("The engine would not render a prompt, so its template is not known.")
    return template and replace(template, effort=effort)


async def _effort(kind: RequestKind, render: Render, link: Link) -> str | None:
    """Returns the nearest effort that the template takes, if it refuses the request's own."""
    if await _unless_refused(render(link, kind.body(), [])) is None:
        for effort in nearest_efforts(effort_of(kind.body())):
            if await _unless_refused(render(link, kind.with_effort(effort).body(), [])) is not None:
                return effort
    return None


async def _study(known: Vocabulary, kind: RequestKind, render: Render, link: Link) -> TemplateFacts:
    """Has the sentinel conversations rendered, and returns what they teach."""
    body = kind.body()
    system = body["messages"][:-1]
    tools = TOOLS
    question = await _unless_refused(render(link, body | {"messages": system + CONVERSATIONS["question"]}, tools))
    if question is None:
        tools = []
        question = await render(link, body | {"messages": system + CONVERSATIONS["question"]}, tools)
    prompts = {"question": question}
    for name in sorted(CONVERSATIONS.keys() - {"question"}):
        messages = styled(
            system + CONVERSATIONS[name], tools, Profile(ids=ids_for(question), reasoning_field="reasoning")
        )
        # Engines know past reasoning under one of these two names.
        messages = [m | {"reasoning_content": m["reasoning"]} if "reasoning" in m else m for m in messages]
        prompts[name] = await _unless_refused(render(link, body | {"messages": messages}, tools)) or ""
    return await asyncio.to_thread(facts_of, Renderings.of(prompts), unnarrowed(known))


async def _probe(known: Vocabulary, learnt: TemplateFacts, kind: RequestKind, render: Render, link: Link) -> Template:
    vocabulary = with_dialect(known, learnt.dialect)
    tools = PROBE_TOOLS if kind.has_tools else []
    history = None
    if kind.has_results:
        history = await _unless_refused(render(link, kind.body(with_results=True), tools))
    prompt = history
    if tools and not prompt:
        prompt = await _unless_refused(render(link, kind.body(), tools))
    if not prompt:
        tools = []
        prompt = await render(link, kind.body(), tools)
    opened = vocabulary.opened_by(prompt)
    block = (opened, vocabulary.closer_of(opened)) if opened else None
    if not opened and kind.needs_block and not _last_opener(vocabulary, prompt):
        # A model that opens its own block shows it in the empty one that its template writes when thinking is off.
        closed = await _unless_refused(render(link, without_thinking(kind.body()), tools))
        opener = _last_opener(vocabulary, closed or "")
        block = (opener, vocabulary.closer_of(opener)) if opener else _block_of(learnt, kind, prompt)
    return Template(
        shows_tools=not kind.has_tools or _NAME in prompt,
        shows_calls=not kind.has_results or _PAST_CALL in (history or ""),
        shows_results=not kind.has_results or _RESULT in (history or ""),
        opened=opened,
        reasoning_block=HARMONY_REASONING if is_harmony_prompt(prompt) else block,
        ids=ids_for(prompt),
        learnt=learnt,
        shown_of_schemas=await _shown_of_schemas(kind, render, link) if tools and _NAME in prompt else None,
    )


async def _shown_of_schemas(kind: RequestKind, render: Render, link: Link) -> Features | None:
    prompt = await _unless_refused(render(link, kind.body(), schemas.TOOLS))
    return schemas.PLAINEST if prompt is None else schemas.shown_features(prompt)


def _block_of(learnt: TemplateFacts, kind: RequestKind, prompt: str) -> Pair | None:
    """Returns the block in which the template shows past reasoning, unless the model is not to think now."""
    block = learnt.reasoning_block
    switched_off = thinking_switch(kind.body()) is False or _OFF.search(kind.system + kind.user)
    return None if block is None or switched_off or prompt.rstrip().endswith(block[1]) else block


async def _unless_refused(rendering: Awaitable[str]) -> str | None:
    """Returns a rendering, or None if the template raises an error, as some do for the tool role or for an option."""
    try:
        return await rendering
    except RefusalError as error:
        if error.status not in (400, 500):
            raise
        return None


def _last_opener(vocabulary: Vocabulary, prompt: str) -> str | None:
    """Returns the opener of a reasoning block near the prompt's end, open or closed."""
    return next((hit.text for _, hit in markers(*vocabulary.reasoning_blocks).all_in(prompt[-80:])), None)
