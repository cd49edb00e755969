"""Fitting a token limit to the room that the prompt leaves, and telling when that is too little."""

import re
from contextlib import suppress
from dataclasses import replace

from proxy.engines.recipes.base import Engine
from proxy.errors import OVERFLOW, TOO_LONG, OddAnswerError, ProxyError, RefusalError
from proxy.prompt.plan import Plan
from proxy.trace import Trace
from proxy.upstream.http import Link
from proxy.upstream.stream import Stream

LEAST_ROOM = 1024
_LEAST_ROOM_ON_OLLAMAS_API = 256
"""Ollama keeps every turn that fits, so its clients lose none for as long as a short reply has room."""
_BYTES_PER_TOKEN = 3
"""Only decides whether the prompt is counted before it is sent. A wrong estimate costs one refusal."""
_SLACK = 8
"""Engines keep a few tokens of the window for themselves."""
_NAMES_LIMIT = re.compile(r"completion|output|max_(new_)?tokens", re.IGNORECASE)
_WINDOW = re.compile(r"context length (?:is|of) (?:only )?(\d{1,9})|must be <= (\d{1,9})")
# vLLM's "at least 8961 input tokens" is only where it stopped counting.
_PROMPT = re.compile(r"(?<!least )\b(\d{1,9}) (?:in the (?:messages|prompt)|`?inputs?`? tokens|tokens from the input)")


def _number(pattern: re.Pattern[str], words: str) -> int | None:
    found = pattern.search(words)
    return int(found[found.lastindex or 0]) if found else None


def _limit(plan: Plan) -> int | None:
    """Returns the plan's token limit, or None if it has none or the client has the prompt cut to fit."""
    limit = plan.body.get("max_tokens")
    is_set = isinstance(limit, int) and limit > 0
    return limit if is_set and not plan.body.get("truncate_prompt_tokens") else None


def _without_limit(plan: Plan) -> Plan:
    return replace(plan, body={key: value for key, value in plan.body.items() if key != "max_tokens"})


class Window:
    """The model's context, as one turn uses it. Only its first attempt must find `LEAST_ROOM`."""

    def __init__(self, link: Link, trace: Trace) -> None:
        self.size: int | None = None
        self.has_lost_turns = False
        self._link = link
        self._trace = trace
        self._needed = LEAST_ROOM
        self._has_replied = False

    async def open(self, engine: Engine, plan: Plan) -> Stream:
        stream = await self._open(engine, plan)
        prompt = stream.early_prompt_tokens
        room = self.size - prompt if self.size and prompt is not None else None
        stream.token_limit = min(filter(None, [_limit(plan) or plan.profile.default_limit, room]), default=None)
        return stream

    async def has_room_to_spare(self, engine: Engine, plan: Plan) -> bool:
        """Returns whether a prompt leaves the reply all the room that it may want, up to half the context."""
        if not self.size:
            return True
        limit = plan.ask.request.options.get("max_tokens") or plan.profile.default_limit or self.size
        most = self.size - min(limit, self.size // 2)
        request = plan.ask.request
        put_back = "".join(request.messages[at]["reasoning"] for at in request.given_back)
        size = request.size + len(put_back.encode(errors="replace"))
        if size + LEAST_ROOM <= most:  # no token is shorter than a byte, and a template adds little
            return True
        with suppress(RefusalError, OddAnswerError):
            if engine.counts_without_generating:
                return await engine.count(self._link, plan) <= most
        return size // _BYTES_PER_TOKEN <= most

    async def _open(self, engine: Engine, plan: Plan) -> Stream:
        request = plan.ask.request
        drops_turns = request.truncates and request.ollama_fields is not None and not engine.speaks_ollama
        limit = _limit(plan) or (self.size if drops_turns else None)
        if limit is None:
            return await engine.open(self._link, plan)
        least = _LEAST_ROOM_ON_OLLAMAS_API if drops_turns and not self.has_lost_turns else LEAST_ROOM
        self._needed = min(1 if self._has_replied else least, limit)
        if limit > self._needed and self.size and limit + request.size // _BYTES_PER_TOKEN > self.size:
            plan = self._fitted(plan, await self._count(engine, plan))
        try:
            stream = await engine.open(self._link, plan)
        except RefusalError as refusal:
            if not refusal.is_overflow or limit <= self._needed or not _NAMES_LIMIT.search(refusal.message):
                raise
            stream = await self._open_again(engine, plan, refusal)
        try:
            self._check_room(stream.early_prompt_tokens)  # llama.cpp fits the limit itself, and refuses nothing
        except ProxyError:
            await stream.close()
            raise
        return stream

    async def _open_again(self, engine: Engine, refused: Plan, refusal: RefusalError) -> Stream:
        """Sends a refused plan with the room as its limit, and failing that with none.

        An engine then takes what room there is.
        """
        self.size = _number(_WINDOW, refusal.message) or self.size
        prompt = _number(_PROMPT, refusal.message) or await self._count(engine, refused)
        fitted = self._fitted(refused, prompt, refusal.message)
        if fitted is not refused:
            try:
                return await engine.open(self._link, fitted)
            except RefusalError as again:
                if not again.is_overflow:
                    raise
        self._trace.fall_back("The token limit did not fit the context, so the engine chose one.")
        return await engine.open(self._link, _without_limit(refused))

    async def _count(self, engine: Engine, plan: Plan) -> int | None:
        """Returns the prompt's length in tokens, if the engine tells.

        If not, its answer to the request will say what is wrong.
        """
        with suppress(RefusalError, OddAnswerError):
            return await engine.count(self._link, plan) if engine.has_tokenizer else None
        return None

    def _fitted(self, plan: Plan, prompt: int | None, engines_words: str = "") -> Plan:
        self._check_room(prompt, engines_words)
        if prompt is None or self.size is None or (_limit(plan) or 0) <= self.size - prompt:
            return plan
        self._trace.fall_back("The token limit was lowered to the room that the prompt leaves.")
        return replace(plan, body=plan.body | {"max_tokens": self.size - prompt})

    def _check_room(self, prompt: int | None, engines_words: str = "") -> None:
        if prompt is not None and self.size and self.size - prompt < self._needed:
            raise self._overflow(prompt, self.size, engines_words)

    def finished(self, engine: Engine, plan: Plan, stream: Stream, *, cut: bool) -> ProxyError | None:
        """Returns an overflow if the reply has run into the window's end, and so shown that there was no room."""
        usage = stream.usage or {}
        prompt = usage.get("prompt_tokens")
        written = usage.get("completion_tokens")
        # With neither a limit nor tools, half an answer is still of use.
        cannot_use_half = _limit(plan) is not None or bool(plan.ask.request.declarations)
        if (
            cut
            and cannot_use_half
            and not plan.body.get("shift")
            and isinstance(prompt, int)
            and isinstance(written, int)
        ):
            stopped_short = prompt > LEAST_ROOM and written + _SLACK < (_limit(plan) or 0)
            size = self.size or (prompt + written if engine.hides_window and stopped_short else None)
            if size and prompt + written >= size - _SLACK and written < self._needed:
                return self._overflow(prompt, size)
        self._needed = 1
        self._has_replied = True
        return None

    def _overflow(self, prompt: int, size: int, engines_words: str = "") -> ProxyError:
        """Returns the error for a prompt that leaves too little room.

        Claude Code reads from the first two numbers how much it must drop.
        """
        message = (
            f"{TOO_LONG}: {prompt} tokens > {max(0, size - self._needed)} maximum. This model's maximum context "
            f"length is {size} tokens, and a reply needs at least {self._needed}. {engines_words}"
        )
        return ProxyError(400, message.strip(), OVERFLOW, param="messages")
