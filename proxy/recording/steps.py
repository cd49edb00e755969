"""The migration of exchanges that do not name their step.

In such a recording a forced call was written after a start that the recording does not hold: the tool's name, and
for a single call the text up to its arguments. Its other second attempts answered asks that are no longer made.
"""

from proxy import jsonio
from proxy.prompt.ask import Ask
from proxy.recording.format import RecordedExchange, RecordedProfile
from proxy.trace import Step


def with_step(exchange: RecordedExchange, ask: Ask, recipe: RecordedProfile) -> RecordedExchange:
    """Returns the exchange as the answer to this ask, if it names no step and could have been that answer."""
    goes_on_from_a_start = ask.step is Step.CONTINUE or (ask.step is Step.COMPLAIN and recipe.call_start is not None)
    if exchange.step is not None or goes_on_from_a_start:
        return exchange
    start = _start_of_the_call(ask, recipe)
    if ask.step is Step.BEGIN and ask.opening:
        start = start.removeprefix(ask.opening.text)
    first_event = [f"data: {jsonio.text({'choices': [{'delta': {'content': start}}]})}\n\n"] if start else []
    is_ndjson = "".join(exchange.response[:1]).startswith("{")
    lines = [line.removeprefix("data: ") for line in first_event] if is_ndjson else first_event
    return exchange.model_copy(update={"step": ask.step, "response": lines + exchange.response})


def _start_of_the_call(ask: Ask, recipe: RecordedProfile) -> str:
    start = recipe.call_start
    if not start or ask.step is not Step.BEGIN:
        return ""
    if len(ask.expected) > 1 or start.before_name is None:
        return start.opener
    is_single = ask.request.parallel is False
    before_arguments = start.around_arguments[0] if is_single and start.around_arguments else ""
    return start.before_name + ask.expected[0].name + before_arguments
