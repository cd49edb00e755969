"""What a turn asks for, and the plan that fits it to one model on one engine. It knows no engine."""

from collections.abc import Set
from dataclasses import dataclass, field, replace

from proxy import jsonio
from proxy.core.dialects.table import Pair
from proxy.core.events import Json
from proxy.core.guard import Guard, guard_for
from proxy.core.tools.toolset import Tool
from proxy.profile import Profile
from proxy.prompt.boundaries import guarded, guarded_messages
from proxy.prompt.constraint import Constraint
from proxy.prompt.declarations import with_whole_schemas
from proxy.prompt.efforts import with_effort
from proxy.prompt.messages import Style, styled
from proxy.prompt.own_words import Complaint, Opening, complaints_text, reasoning_text
from proxy.prompt.remedies import Remedy
from proxy.request.chat import ChatRequest, text_of
from proxy.request.media import with_media_after_results
from proxy.trace import Cause, Step

CONTINUATION = ("continue_final_message", "add_generation_prompt")
_FORMAT_NOTE = "Unless you call a function, answer with nothing but JSON that fits this schema: {schema}"


def for_request(profile: Profile, request: ChatRequest) -> Profile:
    """Returns the profile without what this request rules out."""
    if request.has_own_grammar:
        return replace(profile, constrains=False, continues=False, call_start=None, reasoning_block=None)
    return replace(profile, call_start=None) if profile.tools_in_messages or request.continues else profile


@dataclass(frozen=True)
class Ask:
    """What one attempt asks of the model."""

    request: ChatRequest
    n: int = 1
    choice: int = 0
    """The index of its choice, or of the first of its `n` choices."""
    options: Json = field(default_factory=dict)
    """These replace the request's own."""
    cause: Cause = Cause.REQUEST
    step: Step = Step.ASK
    reason: str = ""
    """What was wrong with the reply before. It is for the inspector, and the model hears only `complaints`."""
    tool_errors: tuple[Json, ...] = ()
    """Messages that follow the client's: calls of this turn to tools that do not exist, and our results for them."""
    complaints: tuple[Complaint, ...] = ()
    """Earlier replies of this turn, each with what we say to it."""
    reasoning: str | None = None
    """Reasoning that is finished: the reply goes on after it."""
    reasoning_block: Pair | None = None
    """The markers of that reasoning, if a reply has shown them and the profile does not know them."""
    opening: Opening | None = None
    """The start of the reply, which the model goes on from. Only a profile that `continues` can serve this."""
    expected: tuple[Tool, ...] = ()
    """The reply should be a call to one of these."""
    constraint: Constraint | None = None

    @property
    def answer_only(self) -> bool:
        """Returns whether the reply must be an answer in the client's `response_format`, although there are tools."""
        return self.cause is Cause.FORMAT


@dataclass(frozen=True)
class Plan:
    """An attempt, made ready for the model's template. `body` has no tools yet."""

    ask: Ask
    profile: Profile
    body: Json
    tools: list[Json]
    tokenized: Json = field(default_factory=dict)
    """The engine's tokens for it, kept from counting them to sending them."""

    @property
    def is_bound(self) -> bool:
        """Returns whether a format that we set binds the reply from its first token."""
        return "response_format" in self.body and (self.ask.constraint is not None or self.ask.answer_only)

    @property
    def extends_prompt(self) -> bool:
        return bool(self.added(self.profile.opened, self.profile.reasoning_block))

    @property
    def starts_reply(self) -> bool:
        """Returns whether we write the reply's start, so that the model does not begin inside reasoning."""
        return bool(self.reply_start(self.profile.opened, self.profile.reasoning_block))

    def added(self, opened: str | None, block: Pair | None) -> str:
        """Returns what follows a rendered prompt that ends in `opened`."""
        start = self.profile.call_start
        around_user = start.around_user if start else None
        gaps = self.profile.reasoning_gaps
        earlier = complaints_text(opened, block, gaps, self.ask.complaints, around_user) if around_user else ""
        return earlier + self.reply_start(opened, block)

    def reply_start(self, opened: str | None, block: Pair | None) -> str:
        opening = self.ask.opening
        gaps = self.profile.reasoning_gaps
        reasoning = reasoning_text(opened, block, gaps, self.ask.reasoning, may_call=opening is not None)
        return reasoning + (opening.text if opening else "")


def make_plan(ask: Ask, profile: Profile, remedies: Set[Remedy] = frozenset()) -> Plan:
    request = ask.request
    if ask.reasoning_block and not profile.reasoning_block:
        profile = replace(profile, reasoning_block=ask.reasoning_block)
    if Remedy.CHAT_ROUTE in remedies and profile.chat_route:
        profile = replace(profile, route=profile.chat_route, reasoning_block=None, continues=False, call_start=None)
    if Remedy.TOOLS_IN_MESSAGES in remedies:
        profile = replace(profile, tools_in_messages=True, constrains=True)
    if Remedy.FREE_CHOICE in remedies and (request.choice or ask.constraint):
        profile = replace(profile, constrains=True)
        ask = replace(ask, request=replace(request, choice=None))
    profile = for_request(profile, request)
    if profile.guarded:
        ask = _with_text_as_text(ask, guard_for(profile.guarded))
        request = ask.request
    body = request.options | ask.options | {"stream": request.is_streamed_by_engine}
    if request.continues and (ask.complaints or ask.tool_errors):
        body = {key: value for key, value in body.items() if key not in CONTINUATION}
    elif request.continues:  # the prompt ends in the client's words, not as the template ends it
        profile = replace(profile, opened=None, reasoning_block=None)
    if profile.effort is not None:
        body = with_effort(body, profile.effort)
    if Remedy.NO_CACHE_KEY in remedies:
        body.pop("prompt_cache_key", None)
    body.pop("include_reasoning", None)  # the reading needs it, and the front leaves it out
    if request.has_tools_and_format and not ask.answer_only:
        del body["response_format"]
    body["messages"] = _messages(ask, profile, remedies)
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
    tools = [] if profile.tools_in_messages else with_whole_schemas(request.declarations, profile.shown_of_schemas)
    return Plan(ask, profile, body, tools)


def _with_text_as_text(ask: Ask, guard: Guard) -> Ask:
    complaints = tuple(
        Complaint(
            one.raw, one.reasoning and guard.broken(one.reasoning), guard.broken(one.said), guard.broken(one.reason)
        )
        for one in ask.complaints
    )
    return replace(
        ask,
        request=guarded(ask.request, guard),
        complaints=complaints,
        tool_errors=tuple(guarded_messages([*ask.tool_errors], guard)),
        reasoning=ask.reasoning and guard.broken(ask.reasoning),
    )


def _messages(ask: Ask, profile: Profile, remedies: Set[Remedy]) -> list[Json]:
    request = ask.request
    style = Style(
        ids="mistral" if Remedy.MISTRAL_IDS in remedies else profile.ids,
        reasoning_field=profile.reasoning_field,
        tools_in_messages=profile.tools_in_messages,
        shows_calls=profile.shows_calls,
        shows_results=profile.shows_results,
        one_call_a_turn=profile.one_call_a_turn or Remedy.ONE_CALL_A_TURN in remedies,
        alternating=Remedy.ALTERNATING in remedies,
        leading_system_only=Remedy.LEADING_SYSTEM_ONLY in remedies,
        needs_a_question=Remedy.A_QUESTION in remedies,
    )
    note = ""
    if request.calls_or_answers_in_format:
        note = _FORMAT_NOTE.format(schema=jsonio.text(request.answer_schema))
    are_added_to_the_prompt = profile.call_start and profile.call_start.around_user
    complaints = () if are_added_to_the_prompt else ask.complaints
    more = [*ask.tool_errors, *(message for one in complaints for message in one.messages)]
    messages = with_media_after_results(request.messages) if request.media_follows_results else request.messages
    if request.continues and more:  # the failed reply went on from the last message
        *messages, begun = messages
        more[0] = begun | more[0] | {"content": text_of(begun["content"]) + more[0]["content"]}
    return styled([*messages, *more], request.declarations, style, note)
