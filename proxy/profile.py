"""What is known of one model on one engine. Probes fill it, prompts follow it, and each attempt's record keeps it."""

from typing import Literal, NamedTuple

from proxy.core.learning.call_start import CallStart
from proxy.core.learning.schemas import Features
from proxy.core.learning.template_facts import TemplateFacts

RAW_CHAT = "raw chat"
PARSED_CHAT = "parsed chat"

Ids = Literal["any", "mistral", "kimi"]
"""The form of call ids that a model needs."""


class PromptEnd(NamedTuple):
    """Whether a prompt ends inside a reasoning block. `opener` is that block's, or empty if its marker is not known."""

    opener: str | None = None
    is_known: bool = True


NO_THOUGHT = PromptEnd()
NOT_KNOWN = PromptEnd(is_known=False)


class Profile(NamedTuple):
    """What is known of one model on one engine, for one kind of request."""

    route: str = PARSED_CHAT
    tools_in_messages: bool = False
    template: TemplateFacts = TemplateFacts()
    prompt_end: PromptEnd = NOT_KNOWN
    reasoning_block: tuple[str, str] | None = None
    """The model's reasoning block, whoever opens it, if it is known to have one."""
    template_block: tuple[str, str] | None = None
    """The block in which the template writes reasoning, whether or not the model is going to think."""
    shows_reasoning: bool = False
    """The template is known to show the reasoning before an earlier call."""
    ids: Ids = "any"
    constrains: bool = False
    """A call can be forced by a JSON Schema."""
    has_n: bool = True
    reasoning_field: str | None = "reasoning_content"
    engine_reads_reasoning: bool = False
    """On its chat route the engine takes reasoning off itself, so content never starts inside a block."""
    model_thinks: bool = True
    """False if the engine says that it does not."""
    own_budget: str = ""
    """The request's field for a thinking budget that the engine itself keeps to, on every route that we take."""
    default_limit: int | None = None
    """The engine's own token limit for a request that has none."""
    streams_token_ids: bool = False
    takes_text_parts: bool = False
    one_call_a_turn: bool = False
    chat_route: str = ""
    """The route that is left if the engine, or a gateway before it, refuses the others."""
    version: tuple[int, ...] = ()
    continues: bool = False
    """The engine can go on from text that we add to the prompt."""
    call_start: CallStart | None = None
    """Set only if the prompt can be continued, and shows the tools as the template does."""
    own_stops: tuple[str, ...] = ()
    """The engine's stop strings for this model, if they apply on our route only when we send them."""
    ignores_stops: bool = False
    """The engine goes on past a stop string of several tokens."""
    adds_first_token: bool = False
    """The engine puts the tokenizer's first token before a raw prompt, even if the prompt has it."""
    shown_of_schemas: Features | None = None
    """What the template shows of a tool's schema. None if it shows all, or if that is not known."""
    guarded: frozenset[str] = frozenset()
    """The control tokens that are broken in this prompt, so that a copy of one in the reply must be restored."""
    effort: str | None = None
    """The nearest reasoning effort that the template takes, if it refuses the request's. It is empty for none."""
    shows_calls: bool = True
    """False if the template drops past calls, so that they are written into the content."""
    shows_results: bool = True
    knows_tools: bool = True
    """False if the model's own template has no place for tools, so that it may never have been trained for them."""

    @property
    def writes_calls(self) -> bool:
        """Returns whether the prompt shows calls in our form."""
        return self.tools_in_messages or not self.shows_calls
