"""What a turn asks for, what is known of the model, and the plan that joins the two. It knows no engine."""

from collections.abc import Set
from dataclasses import dataclass, field, replace

from proxy import jsonio
from proxy.core.dialects.table import Dialect, Pair
from proxy.core.events import Json
from proxy.core.learning.call_start import CallStart
from proxy.prompt.constraint import Constraint
from proxy.prompt.messages import Ids, Style, styled
from proxy.prompt.own_words import Opening, Retort, opening, reasoning_text, retorts_text
from proxy.prompt.remedies import Remedy
from proxy.request.chat import ChatRequest, text_of
from proxy.request.media import with_media_after_results

RAW_CHAT = "raw chat"
PARSED_CHAT = "parsed chat"
CONTINUATION = ("continue_final_message", "add_generation_prompt")
_COMMON_EFFORTS = {"minimal": "low", "xhigh": "high", "max": "high"}
_FORMAT_NOTE = "Unless you call a function, answer with nothing but JSON that fits this schema: {schema}"


@dataclass(frozen=True)
class Profile:
    """What is known of one model on one engine, for one kind of request."""

    route: str = PARSED_CHAT
    tools_in_messages: bool = False
    opened: str | None = None
    """The reasoning opener in which the prompt ends."""
    reasoning_block: tuple[str, str] | None = None
    """The model's reasoning block, whoever opens it, if it is known to have one."""
    ids: Ids = "any"
    constrains: bool = False
    """A call can be forced by a JSON Schema."""
    has_n: bool = True
    reasoning_field: str | None = "reasoning_content"
    opened_is_known: bool = False
    engine_reads_reasoning: bool = False
    """On its chat route the engine takes reasoning off itself, so content never starts inside a block."""
    model_thinks: bool = True
    """False if the engine says that it does not."""
    one_call_a_turn: bool = False
    chat_route: str = ""
    """The route that is left if the engine, or a gateway before it, refuses the others."""
    version: tuple[int, ...] = ()
    learnt: Dialect | None = None
    """The row that the template taught, if no other reads it."""
    call_start: CallStart | None = None
    """Set only if the prompt can be continued, and shows the tools as the template does."""
    shows_calls: bool = True
    """False if the template drops past calls, so that they are written into the content."""
    shows_results: bool = True
    knows_tools: bool = True
    """False if the model's own template has no place for tools, so that it may never have been trained for them."""

    @property
    def writes_calls(self) -> bool:
        """Whether the prompt shows calls in our form."""
        return self.tools_in_messages or not self.shows_calls

    def for_request(self, request: ChatRequest) -> "Profile":
        if request.has_own_grammar:
            return replace(self, constrains=False, call_start=None, reasoning_block=None)
        return replace(self, call_start=None) if self.tools_in_messages or request.continues else self


@dataclass(frozen=True)
class Ask:
    """One attempt at a request."""

    request: ChatRequest
    n: int = 1
    options: Json = field(default_factory=dict)
    """These replace the request's own."""
    more: tuple[Json, ...] = ()
    """Messages after the client's."""
    retorts: tuple[Retort, ...] = ()
    """The same as `more`, for a prompt that can be continued."""
    constraint: Constraint | None = None
    reasoning: str | None = None
    """Reasoning that is finished: the reply goes on after it."""
    answer_only: bool = False
    """Although there are tools, the reply must be an answer in the client's `response_format`."""
    in_own_words: bool = False
    """Where it can be, the constraint is met by beginning the call, and not by a schema."""

    def opening(self, profile: Profile) -> Opening | None:
        if self.in_own_words and self.constraint and profile.call_start:
            return opening(profile.call_start, self.constraint)
        return None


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
        """Whether a format that we set binds the reply from its first token."""
        return "response_format" in self.body and (self.ask.constraint is not None or self.ask.answer_only)

    @property
    def extends_prompt(self) -> bool:
        return bool(self.added(self.profile.opened, self.profile.reasoning_block))

    @property
    def starts_reply(self) -> bool:
        """Whether we write the reply's start, so that the model does not begin inside reasoning."""
        return bool(self.reply_start(self.profile.opened, self.profile.reasoning_block))

    def added(self, opened: str | None, block: Pair | None) -> str:
        """What follows a rendered prompt that ends in `opened`."""
        start = self.profile.call_start
        around_user = start.around_user if start else None
        earlier = retorts_text(opened, block, self.ask.retorts, around_user) if around_user else ""
        return earlier + self.reply_start(opened, block)

    def reply_start(self, opened: str | None, block: Pair | None) -> str:
        begun = self.ask.opening(self.profile)
        reasoning = reasoning_text(opened, block, self.ask.reasoning, before_call=begun is not None)
        return reasoning + (begun.text if begun else "")


def make_plan(ask: Ask, profile: Profile, remedies: Set[Remedy] = frozenset()) -> Plan:
    request = ask.request
    if Remedy.CHAT_ROUTE in remedies and profile.chat_route:
        profile = replace(profile, route=profile.chat_route, reasoning_block=None, call_start=None)
    if Remedy.TOOLS_IN_MESSAGES in remedies:
        profile = replace(profile, tools_in_messages=True, constrains=True)
    if Remedy.FREE_CHOICE in remedies and (request.choice or ask.constraint):
        profile = replace(profile, constrains=True)
        ask = replace(ask, request=replace(request, choice=None))
    profile = profile.for_request(request)
    body = request.options | ask.options | {"stream": True}
    if request.continues and ask.more:
        body = {key: value for key, value in body.items() if key not in CONTINUATION}
    elif request.continues:  # the prompt ends in the client's words, not as the template ends it
        profile = replace(profile, opened=None, reasoning_block=None)
    if Remedy.COMMON_EFFORT in remedies and isinstance(effort := body.get("reasoning_effort"), str):
        body["reasoning_effort"] = _COMMON_EFFORTS.get(effort, effort)
    body.pop("include_reasoning", None)  # the reading needs it, and the front leaves it out
    if request.has_tools_and_format and not ask.answer_only:
        del body["response_format"]
    body["messages"] = _messages(ask, profile, remedies)
    if Remedy.NO_USAGE not in remedies:
        body["stream_options"] = request.stream_options | {"include_usage": True}
    if ask.n > 1:
        body["n"] = ask.n
    if ask.constraint and profile.constrains and Remedy.NO_CONSTRAINT not in remedies:
        # SmolLM2 fills a list with guesses at one answer, and LangGraph then asks again without end.
        one_is_safer = not profile.knows_tools and request.parallel is None
        constraint = replace(ask.constraint, or_more=False) if one_is_safer else ask.constraint
        body |= _format(constraint, ask.opening(profile), loose=Remedy.LOOSE_CONSTRAINT in remedies)
    return Plan(ask, profile, body, [] if profile.tools_in_messages else request.declarations)


def _format(constraint: Constraint, begun: Opening | None, *, loose: bool) -> Json:
    if begun and begun.closing is None:
        return {}
    schema = constraint.arguments_schema(loose=loose) if begun else constraint.schema(loose=loose)
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "call", "schema": schema}}}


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
    )
    note = ""
    if request.calls_or_answers_in_format:
        note = _FORMAT_NOTE.format(schema=jsonio.text(request.answer_schema))
    continues = profile.call_start and profile.call_start.around_user
    more = () if ask.retorts and continues else ask.more
    messages = with_media_after_results(request.messages) if request.media_follows_results else request.messages
    if request.continues and more:  # the failed reply went on from the last message
        *messages, begun = messages
        more = (begun | {"content": text_of(begun["content"]) + more[0]["content"]}, *more[1:])
    return styled([*messages, *more], request.declarations, style, note)
