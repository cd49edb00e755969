"""The two ways to an engine, and what a client has in its hands after each. No tool is ever run."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from proxy import jsonio
from proxy.config.settings import EngineOptions, ModelOptions
from proxy.core.events import Call, Hint, Json, Reason, Rejected, fold
from proxy.core.mending.doubts import doubts
from proxy.core.reader import Delta, read_reply
from proxy.core.scan.cursor import run_to_end
from proxy.core.tools.schema import Schema
from proxy.core.tools.validation import problem_with
from proxy.engines.base import CHAT, Engine
from proxy.errors import ProxyError
from proxy.fronts.base import token_counts
from proxy.profile import Profile
from proxy.prompt.plan import Ask
from proxy.request.chat import ChatRequest
from proxy.trace import Trace
from proxy.trial.case import Case
from proxy.turn.attempts import rules_for
from proxy.turn.policy import Policy
from proxy.turn.turn import Turn, discard
from proxy.upstream.stream import Stream

DIRECT = "direct"
TOOLMEND = "toolmend"
TIMED_OUT = "no_reply_in_time"
T = TypeVar("T")


@dataclass
class Answer:
    """One reply. A call's `problem` says why a client could not use it. Tokens are those of all attempts."""

    trace: Trace
    content: str = ""
    reasoning: str = ""
    calls: list[Call] = field(default_factory=list)
    finish: str | None = None
    has_call_in_content: bool = False
    prompt_tokens: int = 0
    completion_tokens: int = 0


class BothWays:
    """Sends a request to the engine directly, or through toolmend. Call `close` to release its connections."""

    def __init__(self, options: EngineOptions, timeout: float) -> None:
        self.policy = options.policy()
        self.backend = options.backend(self.policy)
        self._timeout = timeout
        self._streams_arguments = isinstance(options, ModelOptions) and options.stream_arguments
        self._learnt = Profile()

    async def close(self) -> None:
        await self.backend.close()

    async def in_time(self, work: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(self._timeout):
                return await work
        except TimeoutError:
            raise ProxyError(504, f"No reply came within {self._timeout:g} s.", TIMED_OUT) from None

    async def detect(self) -> Engine:
        return await self.in_time(self.backend.detect())

    async def prepare(self, case: Case) -> Profile:
        """Probes the engine beforehand. A server does that only once, so it is kept out of every reply's time."""
        profile = await self.in_time(self.backend.source((), Trace("", "chat")).profile(case.request))
        self._learnt = Profile(learnt=profile.learnt or self._learnt.learnt)
        return profile

    async def ask(self, way: str, case: Case) -> Answer:
        """Returns the answer to a case that is sent one way. A failure is in the answer's trace."""
        answer = Answer(Trace("", case.api, detailed=True, body=case.body, model=case.request.model))
        ask: Callable[[Case, Answer], Awaitable[None]] = self._direct if way == DIRECT else self._through_toolmend
        started = time.monotonic()
        try:
            await self.in_time(ask(case, answer))
        except ProxyError as error:
            answer.trace.error = error.copy()
        answer.trace.seconds = time.monotonic() - started
        answer.prompt_tokens += answer.trace.prompt_tokens
        answer.completion_tokens += answer.trace.completion_tokens
        answer.has_call_in_content = self._holds_a_call(case.request, answer)
        return answer

    async def _direct(self, case: Case, answer: Answer) -> None:
        usage = {"stream_options": {"include_usage": True}} if case.request.stream else {}
        stream = Stream(await self.backend.upstream.link((), answer.trace).open(CHAT, case.body | usage))
        deltas = await stream.read_all()
        answer.content = "".join(delta.content for delta in deltas)
        answer.reasoning = "".join(delta.reasoning for delta in deltas)
        answer.finish = stream.finish_reason
        pieces = [piece if isinstance(piece, dict) else {} for delta in deltas for piece in delta.calls or ()]
        calls: dict[str, list[Json]] = {}
        for at, piece in enumerate(pieces):
            calls.setdefault(str(piece.get("index") if case.request.stream else at), []).append(piece)
        answer.calls = [_assembled(parts, case.request) for parts in calls.values()]
        answer.prompt_tokens, _, answer.completion_tokens = token_counts(stream.usage)

    async def _through_toolmend(self, case: Case, answer: Answer) -> None:
        trace = answer.trace
        trace.live = self._streams_arguments and case.request.stream
        await Turn(case.request, self.backend.source((), trace), self.policy, trace, discard).run()
        (choice,) = fold(trace.events)
        answer.content = "".join(choice.content)
        answer.reasoning = "".join(choice.reasoning)
        answer.finish = choice.finish
        answer.calls = [replace(call, problem=_problem(call, case.request)) for call in choice.calls]

    def _holds_a_call(self, request: ChatRequest, answer: Answer) -> bool:
        """Returns whether a call, sound or not, is left in the text. Every dialect counts, whatever --dialect says."""
        policy = Policy(extra_dialects=self.policy.extra_dialects)
        ask = Ask(replace(request, tools=request.tools.only(request.tools.by_name), answer_schema=None))
        whole = Delta(answer.content, answer.reasoning, finish="length" if answer.finish == "length" else "stop")
        reply = run_to_end(read_reply(rules_for(ask, policy, self._learnt, live=False), whole))
        outcomes = [o for o in reply.outcomes if not (isinstance(o, Rejected) and o.reason is Reason.COPIED)]
        return bool(outcomes or doubts(reply)) or Hint.UNREAD_MARKUP in reply.findings.hints


def _assembled(pieces: list[Json], request: ChatRequest) -> Call:
    """Returns a call from its streamed pieces, joined as an SDK joins them, with nothing repaired."""
    functions = [piece["function"] for piece in pieces if isinstance(piece.get("function"), dict)]
    arguments: list[Any] = [function["arguments"] for function in functions if function.get("arguments") is not None]
    name = "".join(str(function.get("name") or "") for function in functions)
    if not all(isinstance(piece, str) for piece in arguments):
        return Call(name, "".join(map(jsonio.text, arguments)), problem="its arguments are not a string")
    call = Call(name, "".join(arguments))
    has_id = any(piece.get("id") for piece in pieces)
    return replace(call, problem=_problem(call, request) if has_id else "it has no id")


def _problem(call: Call, request: ChatRequest) -> str | None:
    if call.name not in request.tools.by_name:
        return "there is no such tool"
    schemas = (Schema({"type": "object"}), request.tools.by_name[call.name].schema)
    return next(filter(None, (problem_with(call.arguments, schema) for schema in schemas)), None)
