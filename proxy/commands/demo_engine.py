"""The demo's engine. It behaves like a vLLM without parser flags, and answers from recordings, chosen by model name."""

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse

from proxy import jsonio
from proxy.core.events import Json
from proxy.engines.recipes import stream_for
from proxy.recording.format import RecordedExchange, Recording
from proxy.recording.replay import RecordedBody
from proxy.turn.follow_ups.faulty_calls import NOT_RUN
from proxy.upstream.stream import Stream

# For a model name that is no recording's.
QUESTION = "llamacpp/smollm2-call"
ANSWER = "llamacpp/smollm2-answer"


def _refusal(message: str) -> Response:
    return JSONResponse({"error": {"message": message, "type": "BadRequestError", "code": 400}}, 400)


async def _as_chat(exchange: RecordedExchange) -> list[str]:
    """Returns a reply as the chat route sends it, also one that was captured on an engine's own route."""
    if stream_for(exchange.path) is Stream:
        return exchange.response
    deltas = await stream_for(exchange.path)(RecordedBody(exchange)).read_all()
    chunks = ({"choices": [{"delta": {"content": delta.content}, "finish_reason": delta.finish}]} for delta in deltas)
    return [f"data: {jsonio.text(chunk)}\n\n" for chunk in chunks]


def demo_engine(recordings: dict[str, Recording]) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.get("/health")
    @app.get("/version")
    async def version() -> Json:
        return {"version": "0.33.0"}

    @app.get("/v1/models")
    async def models() -> Json:
        entries = [
            {"id": name, "root": "demo", "object": "model", "created": 0, "owned_by": "vllm"} for name in recordings
        ]
        return {"object": "list", "data": entries}

    @app.post("/v1/chat/completions")
    async def chat(request: Request) -> Response:
        body = jsonio.loads(await request.body())
        if body.get("tool_choice") == "auto":
            return _refusal('"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set')
        last = body["messages"][-1]
        recording = recordings.get(body.get("model"), recordings[QUESTION])
        is_second_attempt = str(last.get("content")).startswith(NOT_RUN)
        is_users_result = last["role"] == "tool" and last not in recording.request.body.get("messages", ())
        if is_users_result and not is_second_attempt:
            recording = recordings[ANSWER]
        answers = [exchange for exchange in recording.exchanges if exchange.answers]
        exchange = answers[-1 if is_second_attempt else 0]
        if exchange.status != 200:
            return _refusal("This recording holds no second reply.")
        prompt = f"{jsonio.text(body.get('tools'))}\n{' ' * 200}assistant\n{exchange.opened or ''}"
        lines = [
            f"data: {jsonio.dumps({'choices': [], 'prompt_text': prompt}).decode()}\n\n",
            *await _as_chat(exchange),
        ]
        return StreamingResponse(iter(lines), media_type="text/event-stream")

    return app
