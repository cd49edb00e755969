"""From the trace of a turn to its recording."""

from datetime import UTC, datetime

from proxy.config.dialect_file import write_dialect
from proxy.core.events import Json, fold
from proxy.core.rules import Live
from proxy.errors import ProxyError
from proxy.recording.format import (
    Failure,
    Header,
    RecordedCall,
    RecordedChoice,
    RecordedExchange,
    RecordedProfile,
    Recording,
    Request,
    Result,
    Settings,
)
from proxy.trace import Answer, Exchange, Mode, NoteKind, Trace
from proxy.turn.policy import Policy


def _failure(error: ProxyError | None) -> Failure | None:
    return Failure(status=error.status, code=error.label, message=error.message) if error else None


def _observed_choice(answer: Answer) -> RecordedChoice:
    calls = [RecordedCall(name=call.name, arguments=call.arguments) for call in answer.calls]
    return RecordedChoice(content=answer.content, reasoning=answer.reasoning, calls=calls, finish_reason=answer.finish)


def result_of(trace: Trace) -> Result:
    choices = [
        RecordedChoice(
            content="".join(choice.content),
            reasoning="".join(choice.reasoning),
            calls=[RecordedCall(name=call.name, arguments=call.arguments) for call in choice.calls],
            finish_reason=choice.finish,
        )
        for choice in fold(trace.events)
    ]
    if trace.mode is Mode.OBSERVE:
        choices = [_observed_choice(one.answer) for one in trace.observations]
    notes = [f"repaired: {repair}" for call in trace.calls for repair in call.repairs]
    notes += [f"rejected: {rejected.reason}" for rejected in trace.rejections]
    notes += [f"asked again: {'mended' if attempt.used else 'failed'}" for attempt in trace.second_attempts]
    notes += [f"remedy: {remedy}" for remedy in trace.noted(NoteKind.REMEDY)]
    notes += [f"verdict: {one.verdict}, would: {one.would}" for one in trace.observations]
    interrupted = trace.client_left or trace.outcome == "shutting_down"
    return Result(choices=choices, usage=trace.usage, error=_failure(trace.error), interrupted=interrupted, notes=notes)


def _exchange(exchange: Exchange, first: RecordedProfile) -> RecordedExchange:
    recipe = RecordedProfile.of(exchange.profile, first.engine) if exchange.profile else first
    attempt: Json = {"step": str(exchange.step)} if exchange.step else {}
    if recipe != first:
        attempt["recipe"] = recipe
    return RecordedExchange(
        **attempt,
        method=exchange.method,
        path=exchange.path,
        request=exchange.request,
        status=exchange.status,
        answers=exchange.answers,
        opened=exchange.prompt_end.opener,
        opened_unknown=not exchange.prompt_end.is_known,
        token_limit=exchange.token_limit,
        failure=_failure(exchange.failure),
        response=[line.decode(errors="surrogateescape") for line in b"".join(exchange.response).splitlines(True)],
    )


def recording_of(trace: Trace, policy: Policy) -> Recording:
    settings = Settings(
        dialects=sorted(policy.dialects),
        extra_dialects=list(map(write_dialect, policy.extra_dialects)),
        unknown_tools="call" if policy.unknown_tools_are_calls else "content",
        reask=policy.reask,
        on_cut_off="error" if policy.cut_off_is_error else "length",
        max_held=int(policy.max_held),
        stream_arguments=trace.live == Live.ALL,
        stream_long_calls=trace.live == Live.LONG or None,
        reasoning_budget=policy.reasoning_budget,
    )
    recipe = RecordedProfile.of(trace.profile, trace.engine)
    time = datetime.now(UTC).isoformat(timespec="seconds")
    header = Header(origin="captured", id=trace.id, time=time, settings=settings, recipe=recipe)
    header.response_id = trace.response_id
    header.mode = trace.mode.value
    request = Request.model_validate({"api": trace.api, "body": trace.body or {}})
    return Recording(header, request, [_exchange(one, recipe) for one in trace.exchanges], result_of(trace))
