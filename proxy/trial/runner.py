"""The two ways to an engine, and what a client has in its hands after each. No tool is ever run."""

import asyncio
import time
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import TypeVar

from proxy.config.settings import EngineOptions, ModelOptions
from proxy.core.events import fold
from proxy.core.learning.template_facts import TemplateFacts
from proxy.core.rules import Live
from proxy.engines.recipes.base import CHAT, Engine
from proxy.engines.source import EngineSource
from proxy.errors import ProxyError
from proxy.fronts import Chat
from proxy.fronts.base import token_counts
from proxy.observe.verdicts import Examiner
from proxy.profile import Profile
from proxy.trace import Answer, Trace
from proxy.trial.case import Case
from proxy.turn.checks.checker import Checker
from proxy.turn.checks.pool import CheckPool
from proxy.turn.turn import Turn
from proxy.upstream.stream import Stream

DIRECT = "direct"
TOOLMEND = "toolmend"
TIMED_OUT = "no_reply_in_time"
T = TypeVar("T")


@dataclass(kw_only=True)
class TracedAnswer(Answer):
    """One reply with the trace of its turn. Tokens are those of all attempts."""

    trace: Trace
    prompt_tokens: int = 0
    completion_tokens: int = 0


class Runner:
    """Sends a request to the engine directly, or through toolmend. Call `close` to release its connections."""

    def __init__(self, options: EngineOptions, timeout: float) -> None:
        self.policy = options.policy()
        self.backend = options.backend(self.policy)
        self._timeout = timeout
        self._streams_arguments = options.stream_arguments if isinstance(options, ModelOptions) else None
        self._learnt = Profile()
        self._pool = CheckPool()

    async def close(self) -> None:
        await self.backend.close()
        await self._pool.aclose()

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
        profile = await self.in_time(EngineSource(self.backend, case.request).profile())
        if dialect := profile.template.dialect:
            self._learnt = Profile(template=TemplateFacts(dialect))
        return profile

    async def ask(self, way: str, case: Case) -> TracedAnswer:
        """Returns the answer to a case that is sent one way. A failure is in the answer's trace."""
        trace = Trace("", case.api, detailed=True, body=case.body, model=case.request.model)
        examiner = Examiner(case.request, self.policy, self._learnt, Checker(case.request, self._pool, trace.warn))
        ask = self._direct if way == DIRECT else self._through_toolmend
        answer = Answer()
        started = time.monotonic()
        try:
            answer = await self.in_time(ask(case, trace, examiner))
        except ProxyError as error:
            trace.error = error.copy()
        trace.seconds = time.monotonic() - started
        traced = TracedAnswer(**vars(answer), trace=trace)
        traced.prompt_tokens, traced.completion_tokens = trace.prompt_tokens, trace.completion_tokens
        if way == DIRECT:
            traced.prompt_tokens, _, traced.completion_tokens = token_counts(trace.usage)
        return traced

    async def _direct(self, case: Case, trace: Trace, examiner: Examiner) -> Answer:
        usage = {"stream_options": {"include_usage": True}} if case.request.stream else {}
        stream = Stream(await self.backend.upstream.link((), trace).open(CHAT, case.body | usage))
        await stream.read_all()
        trace.usage = stream.usage
        return await examiner.answer_in(Chat.received(b"".join(trace.exchanges[-1].response)).parts, Chat())

    async def _through_toolmend(self, case: Case, trace: Trace, examiner: Examiner) -> Answer:
        live = Chat().live(self._streams_arguments) if case.request.stream else Live.NONE
        source = EngineSource(self.backend, case.request, (), trace)
        await Turn(case.request, source, self.policy, self._pool, trace, live).run()
        (choice,) = fold(trace.events)
        answer = Answer("".join(choice.content), "".join(choice.reasoning), choice.calls, choice.finish)
        return await examiner.examined(answer)
