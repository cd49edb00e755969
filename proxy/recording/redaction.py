"""A copy of a recording for a bug report: it replays the same, without messages, rendered prompts or token ids."""

from typing import Any

from proxy import jsonio
from proxy.core.events import FaultKind, Json
from proxy.engines.recipes import stream_for
from proxy.errors import EngineError
from proxy.recording.format import Failure, Header, RecordedExchange, RecordedProfile, Recording, Request, Result
from proxy.request.chat import ChatRequest
from proxy.trace import Trace
from proxy.upstream.sse import EventSplitter

_REDACTED = "[redacted]"
_OPTIONS = ("model", "stop", "max_tokens", "response_format")
_WALKED = ("choices", "delta", "message")


def redacted(recording: Recording, request: ChatRequest | None, replayed: Trace) -> Recording:
    """Returns a recording without its prompts.

    Only what is listed here is copied, so a field that we do not know cannot carry a prompt out.
    """
    header = Header(**{key: getattr(recording.header, key) for key in Header.model_fields})
    header.redacted = True
    header.recipe = _recipe(header.recipe)
    body = _body(request, replayed) if request else {}
    exchanges = [_exchange(exchange) for exchange in recording.exchanges if exchange.answers]
    result = Result(**{key: getattr(recording.result, key) for key in Result.model_fields})
    result.error = _failure(result.error)
    return Recording(header, Request(api="chat", body=body), exchanges, result)


def _recipe(recipe: RecordedProfile) -> RecordedProfile:
    """Returns the profile without the text around a user's message, which may hold the client's options."""
    start = recipe.call_start and recipe.call_start.model_copy(update={"around_user": None})
    return recipe.model_copy(update={"call_start": start})


def _body(request: ChatRequest, replayed: Trace) -> Json:
    # Markup that the model copied from a result is part of the reply, and the reading depends on it.
    copied = any(rejected.reason is FaultKind.COPIED for rejected in replayed.rejections)
    replies = (one.details.reply for one in replayed.attempts if one.details and one.details.reply)
    spans = ((reply.cursor, span) for reply in replies for span in reply.findings.spans if span.kind == "rejected")
    markup = [cursor.text(span.start, span.end).strip() for cursor, span in spans] if copied else []
    results = [{"role": "tool", "content": text} for text in markup]
    tools = [
        {"type": "function", "function": {"name": tool.name, "parameters": tool.parameters, "strict": tool.strict}}
        for tool in request.tools.by_name.values()
    ]
    body = {"messages": [{"role": "user", "content": _REDACTED}, *results], "tools": tools, "n": request.n}
    body |= {"tool_choice": request.choice, "parallel_tool_calls": request.parallel, "stream": request.stream}
    if request.thinking_budget is not None:
        body["thinking_budget_tokens"] = request.thinking_budget
    return body | {key: request.options[key] for key in _OPTIONS if key in request.options}


def _failure(failure: Failure | None) -> Failure | None:
    """Returns a failure without its message, since an engine's error may quote the prompt."""
    return failure and Failure(status=failure.status, code=failure.code, message=_REDACTED)


def _exchange(exchange: RecordedExchange) -> RecordedExchange:
    events: list[Any] = []
    lines = []
    splitter = EventSplitter()
    try:
        for line in (*exchange.body(), b"") if (exchange.status or 500) < 300 else ():
            splitter.feed(line, events)
    except EngineError:
        lines = [_REDACTED]
    keys = stream_for(exchange.path).read_keys
    kept = [f"data: {jsonio.dumps(_event(event, keys)).decode()}\n\n" for event in events]
    return RecordedExchange(
        **{key: getattr(exchange, key) for key in ("method", "path", "status", "answers", "opened", "opened_unknown")},
        step=exchange.step,
        token_limit=exchange.token_limit,
        recipe=exchange.recipe and _recipe(exchange.recipe),
        failure=_failure(exchange.failure),
        response=kept + lines,
    )


def _event(event: Any, keys: tuple[str, ...]) -> Any:
    if isinstance(event, list):
        return [_event(one, keys) for one in event]
    if not isinstance(event, dict):
        return None
    if event.get("error") or event.get("object") == "error":
        error = event["error"] if isinstance(event.get("error"), dict) else event
        return {"error": {"message": _REDACTED, "code": error.get("code")}}
    kept = {key: _event(value, keys) if key in _WALKED else value for key, value in event.items() if key in keys}
    # A number here is the id of the token that ended the reply.
    return kept | {key: None for key in ("stop_reason", "matched_stop") if isinstance(kept.get(key), int)}
