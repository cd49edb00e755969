"""The plan that fits an ask to one model on one engine. It knows no engine."""

from collections.abc import Set
from dataclasses import dataclass, field, replace

from proxy import jsonio
from proxy.core.dialects.table import Pair
from proxy.core.events import HANDOFFS, Json
from proxy.core.guard import Guard, guard_for
from proxy.profile import Profile, PromptEnd
from proxy.prompt.ask import Ask
from proxy.prompt.boundaries import guarded, guarded_messages, suspects
from proxy.prompt.declarations import with_whole_schemas
from proxy.prompt.efforts import with_effort
from proxy.prompt.messages import Additions, note_messages, styled
from proxy.prompt.prefill import reasoning_text
from proxy.prompt.remedies import Remedy
from proxy.prompt.stops import engine_has_stops, kept_from_engine
from proxy.request.chat import ChatRequest, text_of
from proxy.request.history import JoinedText
from proxy.request.media import text_part, with_media_after_results
from proxy.trace import SCHEMA_ADDED

CONTINUATION = ("continue_final_message", "add_generation_prompt")
_NEVER_STREAMED = ("use_beam_search", "return_meta_info")
_TOKEN_IDS = ("return_token_ids", "return_prompt_token_ids")
_FORMAT_NOTE = "Unless you call a function, answer with nothing but JSON that fits this schema: {schema}"


def for_request(profile: Profile, request: ChatRequest) -> Profile:
    """Returns the profile without what this request rules out."""
    if request.has_own_grammar or request.has_one_generation:
        constrains = profile.constrains and not request.has_own_grammar
        return profile._replace(constrains=constrains, continues=False, call_start=None, reasoning_block=None)
    return profile._replace(call_start=None) if profile.tools_in_messages or request.continues else profile


def is_streamed(request: ChatRequest, profile: Profile) -> bool:
    """Returns False only for a request whose answer the engine would refuse to stream, or would stream in part."""
    options = request.options
    wants_ids = any(map(options.get, _TOKEN_IDS)) and not profile.streams_token_ids
    needs_whole = options.get("prompt_logprobs") is not None or any(map(options.get, _NEVER_STREAMED))
    return request.stream or not (wants_ids or needs_whole or request.only_prefills)


@dataclass(frozen=True)
class Plan:
    """An attempt, made ready for the model's template. `body` has no tools yet."""

    ask: Ask
    profile: Profile
    body: Json
    tools: list[Json]
    additions: Additions
    tokenized: Json = field(default_factory=dict)
    """The engine's tokens for it, kept from counting them to sending them."""

    def note(self, heading: str, added: str) -> None:
        """Notes something that an engine's recipe adds."""
        if added and (heading, added) not in self.additions:
            self.additions.append((heading, added))

    @property
    def as_sent(self) -> tuple[object, ...]:
        """Returns all that decides what the engine gets."""
        route = self.profile.route, self.profile.continues, self.extends_prompt
        return self.body, self.tools, self.ask.request.choice, route

    @property
    def is_bound(self) -> bool:
        """Returns whether a format that we set binds the reply from its first token."""
        return "response_format" in self.body and (self.ask.constraint is not None or self.ask.answer_only)

    @property
    def has_stop_strings(self) -> bool:
        return engine_has_stops(self.ask, self.profile)

    @property
    def extends_prompt(self) -> bool:
        return bool(self.added(self.profile.prompt_end.opener, self.profile.reasoning_block))

    def added(self, opened: str | None, block: Pair | None) -> str:
        """Returns the start of the reply, which follows a rendered prompt that ends in `opened`."""
        opening = self.ask.opening
        gaps = self.profile.template.reasoning_gaps
        reasoning = reasoning_text(opened, block, gaps, self.ask.reasoning, may_call=opening is not None)
        return reasoning + (opening.text if opening else "")


def make_plan(ask: Ask, profile: Profile, remedies: Set[Remedy] = frozenset()) -> Plan:
    request = ask.request
    if ask.reasoning_block and not profile.reasoning_block:
        profile = profile._replace(reasoning_block=ask.reasoning_block)
    if Remedy.CHAT_ROUTE in remedies and profile.chat_route:
        profile = profile._replace(route=profile.chat_route, reasoning_block=None, continues=False, call_start=None)
    if Remedy.TOOLS_IN_MESSAGES in remedies:
        profile = profile._replace(tools_in_messages=True, constrains=True)
    if Remedy.FREE_CHOICE in remedies and (request.choice or ask.constraint):
        profile = profile._replace(constrains=True)
        ask = ask._replace(request=replace(request, choice=None))
    profile = for_request(profile, request)
    if profile.guarded:
        ask = _with_text_as_text(ask, guard_for(profile.guarded))
        request = ask.request
    body = request.options | ask.options | {"stream": is_streamed(request, profile)}
    if request.continues and ask.added_messages:
        body = {key: value for key, value in body.items() if key not in CONTINUATION}
    elif request.continues:  # the prompt ends in the client's words, not as the template ends it
        profile = profile._replace(prompt_end=PromptEnd(None, profile.prompt_end.is_known), reasoning_block=None)
    if profile.effort is not None:
        body = with_effort(body, profile.effort)
    if kept := kept_from_engine(ask, profile):
        body["stop"] = [string for string in ask.options.get("stop") or request.stop_strings if string not in kept]
    if ask.is_later:
        body = {key: value for key, value in body.items() if key not in HANDOFFS}
    if Remedy.NO_CACHE_KEY in remedies:
        body.pop("prompt_cache_key", None)
    body.pop("include_reasoning", None)  # the reading needs it, and the front leaves it out
    additions: Additions = []
    body["messages"] = _messages(ask, profile, remedies, additions)
    if ask.answer_only:
        additions.append((SCHEMA_ADDED, request.answer_schema))
    elif request.has_tools_and_format:
        del body["response_format"]
        additions.append(("Left out, since it would forbid every call", "response_format"))
    if Remedy.NO_USAGE not in remedies and body["stream"]:
        body["stream_options"] = request.stream_options | {"include_usage": True}
    if ask.n > 1:
        body["n"] = ask.n
    if ask.constraint and profile.constrains and Remedy.NO_CONSTRAINT not in remedies:
        # SmolLM2 fills a list with guesses at one answer, and LangGraph then asks again without end.
        one_is_safer = not profile.knows_tools and request.parallel is None
        constraint = replace(ask.constraint, or_more=False) if one_is_safer else ask.constraint
        schema = constraint.schema(loose=Remedy.LOOSE_CONSTRAINT in remedies)
        body["response_format"] = {"type": "json_schema", "json_schema": {"name": "call", "schema": schema}}
        additions.append((SCHEMA_ADDED, schema))
    tools = [] if profile.tools_in_messages else with_whole_schemas(request.declarations, profile.shown_of_schemas)
    rewritten = (ours for ours, clients in zip(tools, request.declarations, strict=False) if ours != clients)
    additions += [("A tool, with what its template would hide", tool["function"]) for tool in rewritten]
    return Plan(ask, profile, body, tools, additions)


def _with_text_as_text(ask: Ask, guard: Guard) -> Ask:
    return ask._replace(
        request=guarded(ask.request, guard),
        added_messages=tuple(guarded_messages([*ask.added_messages], guard)),
        reasoning=ask.reasoning and guard.broken(ask.reasoning),
    )


def _messages(ask: Ask, profile: Profile, remedies: Set[Remedy], additions: Additions) -> list[Json]:
    request = ask.request
    note = ""
    if request.calls_or_answers_in_format:
        note = _FORMAT_NOTE.format(schema=jsonio.text(request.answer_schema))
    more = list(ask.added_messages)
    note_messages(additions, more)
    must_move_media = request.media and request.media_follows_results
    messages = with_media_after_results(request.messages) if must_move_media else request.messages
    if request.continues and more:  # the failed reply went on from the last message
        *messages, begun = messages
        more[0] = begun | more[0] | {"content": text_of(begun["content"]) + more[0]["content"]}
    messages = styled([*messages, *more], request.declarations, profile, remedies, note, additions)
    if not profile.takes_text_parts:
        return messages
    return [_in_parts(one, profile) if type(one["content"]) is JoinedText else one for one in messages]


def _in_parts(message: Json, profile: Profile) -> Json:
    """Returns a message with its text in the client's own parts, unless joining them could make a control token."""
    parts = message["content"].parts
    may_forge = suspects(profile).found_in("".join(part.strip() for part in parts))
    return message if may_forge else message | {"content": list(map(text_part, parts))}
