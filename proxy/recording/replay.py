"""Running a recorded turn through today's code, with the recording in the engine's place."""

from collections import deque
from collections.abc import Iterable
from contextlib import aclosing

from proxy import jsonio
from proxy.core.events import Json
from proxy.engines.recipes import stream_for
from proxy.errors import OVERFLOW, EngineError, ProxyError, RefusalError, StepError
from proxy.fronts import FRONTS
from proxy.fronts.responses_request import is_reference
from proxy.profile import Profile, PromptEnd
from proxy.prompt.ask import Ask
from proxy.prompt.stops import engine_has_stops
from proxy.recording.format import RecordedChoice, RecordedExchange, RecordedProfile, Recording, Result
from proxy.recording.steps import with_step
from proxy.request.chat import ChatRequest
from proxy.request.fields import Fields
from proxy.trace import Trace
from proxy.turn.checks.pool import CheckPool
from proxy.turn.turn import Turn
from proxy.upstream.stream import Generation, Stream


def _error(exchange: RecordedExchange) -> ProxyError | None:
    """Returns the failure that came from the engine. Errors that we raised ourselves must come about again."""
    failure = exchange.failure
    if failure is None or not (failure.code.startswith("engine_") or (exchange.status or 500) >= 300):
        return None
    kind = RefusalError if failure.code == "engine_refused" else EngineError
    return kind(failure.status, failure.message, failure.code)


class RecordedBody:
    def __init__(self, exchange: RecordedExchange) -> None:
        self._lines = exchange.body()
        self._failure = _error(exchange)

    async def read(self) -> bytes:
        data = next(self._lines, b"")
        if not data and isinstance(self._failure, EngineError):
            raise self._failure
        return data

    async def nap(self, seconds: float) -> None:
        """Does nothing, since all of it has come."""

    async def close(self) -> None:
        """Does nothing, since there is nothing to release."""


class RecordedSource:
    """A recording as the source of one turn's replies. It serves only the steps that were made then."""

    def __init__(self, recipe: RecordedProfile, exchanges: Iterable[RecordedExchange]) -> None:
        self._first_recipe = recipe
        self._profile = recipe.profile()
        self._answers = deque(exchange for exchange in exchanges if exchange.answers)

    async def profile(self) -> Profile:
        return self._profile

    async def ask(self, ask: Ask) -> Generation:
        exchange = with_step(self._answers[0], ask, self._first_recipe) if self._answers else None
        if exchange is None or exchange.step != ask.step:
            raise StepError(502, "The recording holds no further reply.", "not_recorded")
        self._answers.popleft()
        self._profile = (exchange.recipe or self._first_recipe).profile()
        if exchange.failure and exchange.failure.code == OVERFLOW:  # it depended on the window, which is not recorded
            raise ProxyError(400, exchange.failure.message, OVERFLOW)
        if (exchange.status or 500) >= 300:
            raise _error(exchange) or RefusalError(exchange.status or 502, "The engine refused.")
        body = RecordedBody(exchange)
        has_stop_strings = engine_has_stops(ask, self._profile)
        stream = stream_for(exchange.path)(body, choices=ask.n, has_stop_strings=has_stop_strings)
        stream.prompt_end = PromptEnd(exchange.opened, not exchange.opened_unknown)
        stream.own_stops = self._profile.own_stops
        stream.token_limit = exchange.token_limit
        return Generation(await stream.begin(), self._profile)

    async def tokens_in(self, text: str) -> int | None:
        return None

    def failed(self, error: ProxyError) -> None:
        """Does nothing, since a recording has nothing to learn."""

    def finished(self, ask: Ask, stream: Stream, *, empty: bool, cut: bool) -> None:
        """Does nothing, since a recording has nothing to learn."""


def _without_references(recording: Recording) -> Json:
    """Returns the recorded body. Only one from before there was a store holds references, which that turn left out."""
    body = recording.request.body
    if recording.result.error or not isinstance(body.get("input"), list) or recording.request.api != "responses":
        return body
    return body | {"input": [item.data for item in Fields(body).parts("input") if not is_reference(item)]}


async def replay(recording: Recording) -> tuple[ChatRequest | None, Trace]:
    header = recording.header
    request = None
    trace = Trace(header.id, recording.request.api, detailed=True)
    try:
        request = FRONTS[recording.request.api]().parse(_without_references(recording))
        source = RecordedSource(header.recipe, recording.exchanges)
        async with aclosing(CheckPool()) as pool:
            await Turn(request, source, header.settings.policy(), pool, trace, header.settings.live).run()
    except ProxyError as error:
        trace.error = error
    return request, trace


def differences(recorded: Result, now: Result) -> list[tuple[str, str, str]]:
    """Returns each thing that differs, as its name, the recorded value and today's."""
    if recorded.interrupted:
        return []
    before, after = (result.error and f"{result.error.status} {result.error.code}" for result in (recorded, now))
    if before or after:
        return [] if before == after else [("error", str(before), str(after))]
    pairs: list[tuple[str, object, object]] = [("choices", len(recorded.choices), len(now.choices))]
    for old, new in zip(recorded.choices, now.choices, strict=False):
        pairs += [(key, getattr(old, key), getattr(new, key)) for key in ("content", "reasoning", "finish_reason")]
        pairs.append(("calls", _calls(old), _calls(new)))
    return [(key, jsonio.text(old), jsonio.text(new)) for key, old, new in pairs if old != new]


def _calls(choice: RecordedChoice) -> list[str]:
    return [f"{call.name} {call.arguments}" for call in choice.calls]
