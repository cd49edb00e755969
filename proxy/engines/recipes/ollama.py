"""Ollama. Its parser swallows a damaged call and cannot be switched off, so the prompt is rendered and run raw.

Its own routes are used because only they can be told not to cut a prompt that is too long.
"""

import re
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

from proxy import jsonio
from proxy.core.dialects.harmony import HARMONY_REASONING
from proxy.core.events import Json
from proxy.core.tools.schema import listed
from proxy.engines.probes import GRACE, Facts
from proxy.engines.recipes.base import Engine, inline_data, thinking_switch, with_reasoning_as_message
from proxy.engines.recipes.ollama_stream import OllamaStream
from proxy.engines.template import CONTROL_TOKEN, TIME_TO_LOAD, Template, learn
from proxy.errors import OddAnswerError
from proxy.profile import PARSED_CHAT, Profile
from proxy.prompt.declarations import inlined
from proxy.prompt.plan import Plan
from proxy.request.chat import ChatRequest, format_schema
from proxy.request.fields import Fields
from proxy.request.media import IMAGE, MEDIA
from proxy.upstream.http import Link
from proxy.upstream.stream import Stream

GENERATE = "render + generate"
OWN_CHAT = "api chat"
_HAS_RAW_ROUTE = (0, 12, 6)
"""From here on it renders without generating, and takes `truncate`."""
_KEEPS_CONTROL_TOKENS = (0, 24)
"""The last version that was seen to. In 0.33 the raw route asks its runner to keep none."""
_RUNS_LLAMA_SERVER = (0, 30)
"""From here on `shift` is a launch option, and the raw route leaves a renderer's first token in the prompt."""
_FIRST_TOKENS = ("〈|EOS|〉", "<|begin_of_text|>", "<BOS_TOKEN>", "<|startoftext|>")
"""What Ollama's renderers begin a prompt with. It takes `<bos>` off by itself."""
_STOP = re.compile(r'^stop\s+(".*")$', re.MULTILINE)
_NUMBER = re.compile(r"^(\w+) +([1-9]\d{0,9})$", re.MULTILINE)
_RAW = {"raw": True, "think": False}
"""The prompt decides whether the model thinks. `think` would only set a parser on its reply."""
_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "seed", "frequency_penalty", "presence_penalty")
_OPENAI_DEFAULTS = {"temperature": 1.0, "top_p": 1.0}
"""What Ollama's own OpenAI route sets, whatever the model's file says."""
_MEDIA = {"vision": IMAGE, "audio": "audio"}


@dataclass(frozen=True)
class _Shown:
    """What `/api/show` tells of a model."""

    capabilities: frozenset[str]
    is_remote: bool
    stops: tuple[str, ...]
    adds_first_token: bool
    numbers: dict[str, int]
    """The Modelfile's parameters that are whole numbers above 0."""


class Ollama(Engine):
    """The recipe for `ollama serve`. It ignores `tool_choice` and `n`."""

    name = "ollama"
    speaks_ollama = True
    counts_whole_prompt = False  # older versions leave out what they have cached
    own_streams: ClassVar = {"/api/generate": OllamaStream, "/api/chat": OllamaStream}

    @classmethod
    async def answers_at(cls, link: Link, models: list[Json]) -> bool:
        return "version" in await link.json("/api/version")

    def probed_model(self, request: ChatRequest) -> tuple[str | None, bool]:
        return request.model, bool(self.listing(request.model))

    def listing(self, model: str | None) -> Json:
        return next((entry for entry in self.models if entry.get("id") in (model, f"{model}:latest")), {})

    async def profile(self, facts: Facts, request: ChatRequest) -> Profile:
        options = Fields(request.ollama_fields or request.options).object("options").data
        version = await facts.get_if_offered("ollama version", _version) or ()
        shown = await self._shown(facts, request)
        # On its chat routes a model thinks before a schema binds, so a forced call needs no step of its own for that.
        profile = Profile(
            tools_in_messages=shown is not None and "tools" not in shown.capabilities,
            ids=self.ids(request),
            constrains=True,
            has_n=False,
            reasoning_field="reasoning",
            engine_reads_reasoning=True,
            chat_route=PARSED_CHAT,
            model_thinks=shown is None or "thinking" in shown.capabilities,
            version=version,
            own_stops=shown.stops if shown else (),
            default_limit=_limit((shown.numbers if shown else {}) | options),
        )
        if shown is None or version < _HAS_RAW_ROUTE or not all(map(inline_data, request.media)):
            return profile
        profile = replace(profile, route=OWN_CHAT)
        needs_raw_route = request.declarations or request.continues
        if not (needs_raw_route or profile.model_thinks) or request.media or shown.is_remote:
            return profile
        if effort := _effort(request.options):
            request = replace(request, options=request.options | {"reasoning_effort": effort})
        template = await learn(self, facts, request, partial(_render, profile, options), patience=TIME_TO_LOAD)
        if template is None:
            return profile
        if version[:2] > _KEEPS_CONTROL_TOKENS and _writes_control_tokens(template):
            return replace(
                profile, shown_of_schemas=template.shown_of_schemas, shows_reasoning=template.shows_reasoning
            )
        only_loads = {"model": request.model, "options": options}
        if not needs_raw_route and not await facts.offers("/api/generate", only_loads):
            return template.applied_to(profile, continues=False)
        adds_first_token = shown.adds_first_token and version >= _RUNS_LLAMA_SERVER
        profile = replace(template.applied_to(profile, continues=True), adds_first_token=adds_first_token)
        return replace(profile, route=GENERATE) if needs_raw_route else profile

    async def _shown(self, facts: Facts, request: ChatRequest) -> _Shown | None:
        model, is_listed = self.probed_model(request)
        return await facts.get_if_offered(("ollama", model), partial(_show, model), common=is_listed)

    async def window(self, facts: Facts, model: str | None) -> int | None:
        loaded = await facts.get_or_none("ollama windows", _windows, patience=GRACE) or {}
        return loaded.get(str(model)) or loaded.get(f"{model}:latest")

    async def media(self, facts: Facts, request: ChatRequest) -> frozenset[str]:
        shown = await self._shown(facts, request)
        return frozenset(_MEDIA[name] for name in _MEDIA.keys() & shown.capabilities) if shown else MEDIA

    def in_own_words(self, ollama_fields: Json, notices: list[str]) -> Json:
        return ollama_fields

    def warning(self, profile: Profile) -> str | None:
        if profile.route != PARSED_CHAT:
            return None
        return "On this route Ollama may cut a long prompt without a word. Version 0.12.6 and later have a better one."

    async def open(self, link: Link, plan: Plan) -> Stream:
        profile = plan.profile
        if profile.route == GENERATE or (profile.continues and plan.extends_prompt):
            return await self._generate(link, plan)
        body = with_reasoning_as_message(plan)
        if profile.route == OWN_CHAT:
            return await self._native(link, plan, "/api/chat", _chat(profile, body, plan.tools))
        if _think(profile, body) is False:
            body = body | {"reasoning_effort": "none"}
        return await self.chat(link, plan, body | ({"tools": _plain_tools(plan.tools)} if plan.tools else {}))

    async def _generate(self, link: Link, plan: Plan) -> Stream:
        prompt = await _render(plan.profile, plan.body.get("options") or {}, link, plan.body, plan.tools)
        whole, opened = self.continuation(plan, prompt)
        if plan.profile.adds_first_token:
            whole = whole.removeprefix(next(filter(whole.startswith, _FIRST_TOKENS), ""))
        stream = await self._native(link, plan, "/api/generate", {"prompt": whole} | _RAW)
        stream.opened = opened
        stream.prompt = prompt
        return stream

    async def _native(self, link: Link, plan: Plan, path: str, fields: Json) -> Stream:
        download = await link.open(path, fields | _generation(plan))
        stream = OllamaStream(download, has_stop_strings=plan.has_stop_strings)
        stream.opened_is_known = True
        stream.extras["system_fingerprint"] = "fp_ollama"  # as its OpenAI route gives it
        return await stream.begin()


async def _version(link: Link) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", (await link.json("/api/version"))["version"])[:3]))


async def _windows(link: Link) -> dict[str, int]:
    """Returns the context size of each model that is loaded. Ollama tells none for the others."""
    loaded = (await link.json("/api/ps"))["models"]
    return {model["name"]: int(model.get("context_length") or 0) for model in loaded}


async def _show(model: str | None, link: Link) -> _Shown:
    shown = await link.json("/api/show", {"model": model})
    return _Shown(
        frozenset(shown["capabilities"]),
        is_remote=bool(shown.get("remote_host")),
        stops=tuple(jsonio.loads(quoted.encode()) for quoted in _STOP.findall(shown.get("parameters") or "")),
        adds_first_token=(shown.get("model_info") or {}).get("tokenizer.ggml.add_bos_token") is True,
        numbers={name: int(number) for name, number in _NUMBER.findall(shown.get("parameters") or "")},
    )


def _limit(options: Json) -> int | None:
    limit = options.get("num_predict")
    return limit if isinstance(limit, int) and limit > 0 else None


def _writes_control_tokens(template: Template) -> bool:
    """Returns whether the model marks calls or reasoning with tokens that a raw route may drop."""
    return template.reasoning_block == HARMONY_REASONING or bool(CONTROL_TOKEN.search(template.lesson.markup))


def _uncut(profile: Profile) -> Json:
    """Returns the fields that keep Ollama from cutting a long prompt.

    As a launch option, `shift` would restart the model whenever another client has used it.
    """
    return {"truncate": False} | ({"shift": False} if profile.version < _RUNS_LLAMA_SERVER else {})


async def _render(profile: Profile, options: Json, link: Link, body: Json, tools: list[Json]) -> str:
    """Returns the prompt that Ollama renders.

    Rendering loads the model, so it needs the client's `options`: another `num_ctx` would load it again.
    """
    fields = _chat(profile, body, [] if profile.tools_in_messages else tools) | _uncut(profile)
    fields |= {"model": body.get("model"), "options": options}
    answer = await link.json("/api/chat", fields | {"_debug_render_only": True, "stream": False})
    prompt = (answer.get("_debug_info") or {}).get("rendered_template")
    if not isinstance(prompt, str):
        raise OddAnswerError("/api/chat")
    return prompt


def _chat(profile: Profile, body: Json, tools: list[Json]) -> Json:
    names = {call["id"]: call["function"]["name"] for m in body["messages"] for call in m.get("tool_calls", ())}
    fields: Json = {"messages": [_message(message, names) for message in body["messages"]]}
    if tools:
        fields["tools"] = _plain_tools(tools)
    think = _think(profile, body)
    return fields if think is None else fields | {"think": think}


def _effort(body: Json) -> str | None:
    """Returns the reasoning effort, which Ollama's OpenAI route takes in two forms."""
    return body.get("reasoning_effort") or Fields(body).object("reasoning").get("effort", str)


def _think(profile: Profile, body: Json) -> bool | str | None:
    """Returns the value of `think`, or None to leave it out.

    A model that does not think refuses any wish that it should.
    """
    effort = _effort(body) or (body.get("chat_template_kwargs") or {}).get("reasoning_effort")
    switch = thinking_switch(body)
    if switch is False or effort == "none":
        return False
    if not profile.model_thinks:
        return None
    return "low" if effort == "minimal" else effort or switch


def _message(message: Json, names: dict[str, str]) -> Json:
    content = message["content"]
    native = {"role": message["role"], "content": content}
    if isinstance(content, list):
        native["content"] = "\n".join(part["text"] for part in content if part["type"] == "text")
        native["images"] = [inline_data(part) for part in content if part["type"] != "text"]
    if message.get("reasoning"):
        native["thinking"] = message["reasoning"]
    if "tool_calls" in message:
        native["tool_calls"] = list(map(_call, message["tool_calls"]))
    if answered := message.get("tool_call_id"):
        native |= {"tool_call_id": answered, "tool_name": message.get("name") or names.get(answered, "")}
    return native


def _call(call: Json) -> Json:
    arguments = jsonio.loads(call["function"]["arguments"].encode(errors="surrogatepass"))
    return {"id": call["id"], "function": {"name": call["function"]["name"], "arguments": arguments}}


def _generation(plan: Plan) -> Json:
    """Returns a chat request's fields in the words of Ollama's own routes. OpenAI's names overrule `options`."""
    profile = plan.profile
    body = plan.body
    defaults = _OPENAI_DEFAULTS if plan.ask.request.ollama_fields is None else {}
    options: Json = defaults | (body.get("options") or {})
    options |= {key: body[key] for key in _SAMPLING if body.get(key) is not None}
    if stop := body.get("stop"):
        others = listed(options.get("stop")) or profile.own_stops
        options["stop"] = [*([stop] if isinstance(stop, str) else stop), *others]
    if "max_tokens" in body:
        options["num_predict"] = body["max_tokens"]
    fields = {
        key: body[key] for key in ("model", "keep_alive", "logprobs", "top_logprobs") if body.get(key) is not None
    }
    if schema := format_schema(body):
        fields["format"] = schema
    return fields | _uncut(profile) | {"options": options, "stream": True}


def _plain_tools(tools: list[Json]) -> list[Json]:
    """Returns the tools with their references written out, since `$ref` is not among the keywords that Ollama keeps."""
    return [
        tool | {"function": tool["function"] | {"parameters": inlined(parameters)}}
        if (parameters := tool["function"].get("parameters"))
        else tool
        for tool in tools
    ]
