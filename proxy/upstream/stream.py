"""One generation, as deltas in our own form, whichever route it comes from."""

import asyncio
from contextlib import suppress
from itertools import takewhile
from typing import Any, ClassVar, NamedTuple, Protocol

from proxy.core.events import Json
from proxy.core.reader import Delta
from proxy.errors import EngineError, ProxyError, refusal
from proxy.profile import NOT_KNOWN, Profile, PromptEnd
from proxy.upstream.sse import EventSplitter, Repeats

_OWN_ENDINGS = ("stop", "eos", "eos_token", "end_turn", "tool_calls", "function_call")
_LIMITS = ("length", "limit", "max_tokens", "model_length", "repetition")
_FAILURES = ("abort", "aborted", "error", "cancelled")
_OWN_FIELDS = {"id", "object", "created", "model", "choices", "usage", "prompt_text"}
WRITTEN_IDS = ("token_ids", "output_ids", "response_token_ids")
WHAT_STOPPED = ("stop_reason", "matched_stop")
_OF_A_CHOICE = frozenset(
    {*WRITTEN_IDS, *WHAT_STOPPED, "prompt_token_ids", "prompt_logprobs", "meta_info", "weight_versions"}
)
_GRACE = 1.0
_AHEAD = 16 << 10


class Body(Protocol):
    """A response's bytes, from an engine or from a recording."""

    async def read(self) -> bytes: ...
    async def nap(self, seconds: float) -> None: ...
    async def close(self) -> None: ...


class Stream:
    """One generation, read from the events of Chat Completions or Completions."""

    read_keys: ClassVar[tuple[str, ...]] = (
        *("choices", "index", "delta", "message", "text", "content", "reasoning", "reasoning_content", "tool_calls"),
        *("finish_reason", "stop_reason", "matched_stop", "usage"),
    )
    """The keys of an event that a replay needs, and so all that a redacted recording keeps."""

    def __init__(
        self, body: Body, *, choices: int = 1, has_stop_strings: bool = False, prompt_end: PromptEnd = NOT_KNOWN
    ) -> None:
        self.prompt_end = prompt_end
        self.extras: Json = {}
        """Fields that the engine adds to its response, such as `timings`."""
        self.choice_extras: dict[int, Json] = {}
        self.lacks_reasoning_tokens = False
        """The engine's chat route would have counted them, and this route does not."""
        self.own_stops: tuple[str, ...] = ()
        """Stop strings that we have sent in the engine's place. One of them is the model's own ending."""
        self._stop_key = ""
        """The field of a choice in which this engine names the stop string."""
        self.top_logprobs = 0
        """How many were asked for. The completions route gives one even if none was."""
        self.counts_as_it_goes = False
        """Token counts have come with the text, so none are lost if the engine is stopped early."""
        self.token_limit: int | None = None
        """How many tokens the reply may have, by the client's limit or by the room in the context."""
        self._usage: Json | None = None
        self.prompt: str | None = None
        """The prompt, if the engine echoes it."""
        self.durations: dict[str, int] = {}
        """The nanoseconds for `load`, `prompt_eval` and `eval`, if the engine tells them."""
        self._body = body
        self._has_stop_strings = has_stop_strings
        self._splitter = EventSplitter()
        self._choices = choices
        self._unfinished = set(range(choices))
        self._ahead: list[Delta] | None = None
        self._failure: ProxyError | None = None
        self._over = False
        self._last_size = 0
        self._joins_text = False
        self._repeats: Repeats | None = None
        self._may_end_unannounced = False
        """The engine ends a reply that repeats one token by closing its stream in good order, with no last event."""

    @property
    def usage(self) -> Json | None:
        repeated = self._repeats and self._repeats.usage
        return repeated if isinstance(repeated, dict) else self._usage

    @property
    def tokens_written(self) -> int:
        count = (self.usage or {}).get("completion_tokens")
        return count if isinstance(count, int) else 0

    @property
    def early_prompt_tokens(self) -> int | None:
        """The prompt's length, if the engine tells it with the first token, as llama.cpp does.

        A count at the reply's end is left out even if it has arrived, since that depends on timing.
        """
        count = (self.usage or {}).get("prompt_tokens")
        return count if self.counts_as_it_goes and isinstance(count, int) else None

    def written_at(self, delta: Delta, read: list[Delta]) -> int:
        """Returns the engine's count of tokens up to one delta of the latest read, or 0 if it has not told that."""
        return delta.written or (self.tokens_written if self.counts_as_it_goes and delta is read[-1] else 0)

    def note_stop(self, index: int, string: str) -> None:
        """Notes a stop string that we have applied, as the engine would have."""
        if self._stop_key:
            self.choice_extras.setdefault(index, {})[self._stop_key] = string

    async def begin(self) -> "Stream":
        """Waits for the first event, since an engine may refuse in it, under HTTP 200."""
        try:
            self._ahead = await self.read()
        except BaseException:
            await self.close()
            raise
        return self

    async def nap(self, seconds: float) -> None:
        """Lets tokens gather, unless the engine is ahead of us as it is. The next read joins their text."""
        self._joins_text = True
        if self._last_size < _AHEAD:
            await self._body.nap(seconds)

    async def close(self) -> None:
        await self._body.close()

    async def read_all(self) -> list[Delta]:
        """Returns all deltas of a probe's short reply, and closes the stream."""
        deltas: list[Delta] = []
        try:
            while more := await self.read():
                deltas += more
        finally:
            await self.close()
        return deltas

    async def read(self) -> list[Delta]:
        """Returns the deltas of the next read that has any, or none once every choice has ended."""
        deltas, joins_text = self._ahead or [], self._joins_text
        self._ahead, self._joins_text = None, False
        while not deltas and not self._over and not self._failure:
            events: list[Any] = []
            data = b""
            try:
                data = await (self._last_bytes() if self._splitter.done else self._body.read())
                self._last_size = len(data)
                if self._repeats and (text := self._repeats.text_in(data)):
                    return [Delta(text)]
                self._usage = self.usage
                self._repeats = None
                self._over = not data
                self._splitter.feed(data, events)
            except EngineError as error:
                self._over = True
                self._failure = error if self._unfinished else None
            try:
                for event in events:
                    if event.get("error") or event.get("object") == "error":
                        raise refusal(200, event)
                    self._decode(event, deltas)
                may_repeat = self._splitter.between_events and not self.choice_extras
                if may_repeat and deltas and _is_only_text(deltas[-1]):
                    self._repeats = Repeats.of(data, deltas[-1].content)
            except ProxyError as error:
                self._failure = error
            except (AttributeError, TypeError, KeyError, ValueError):
                self._failure = EngineError(502, "The engine sent an event of an unknown shape.", "engine_failed")
        if not deltas and self._failure:
            raise self._failure
        if not deltas and self._unfinished and self._may_end_unannounced:
            deltas.append(Delta(""))
            self._finish(deltas[0], "repetition", None)
        if not deltas and self._unfinished:
            raise EngineError(502, "The engine's reply ended without a finish reason.", "engine_failed")
        return _with_text_joined(deltas) if joins_text else deltas

    async def _last_bytes(self) -> bytes:
        """Reads to the body's end if that comes at once, so that the connection can be used again."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_GRACE):
                await self._body.read()
        return b""

    def _decode(self, event: Json, deltas: list[Delta]) -> None:
        """Adds the deltas of one event. A subclass replaces this for a route that does not speak as OpenAI's do."""
        for key in event.keys() - _OWN_FIELDS:
            if event[key] is not None:
                self.extras[key] = event[key]
        if usage := event.get("usage"):
            self._usage = dict(usage)
            self.counts_as_it_goes |= any(not choice.get("finish_reason") for choice in event.get("choices") or ())
        if event.get("prompt_text"):
            self.prompt = self.prompt or checked_text(event["prompt_text"])
        for choice in event.get("choices") or ():
            part = choice.get("delta") or choice.get("message") or {"content": choice.get("text")}
            delta = Delta(
                checked_text(part.get("content")),
                checked_text(part.get("reasoning_content") or part.get("reasoning")),
                part.get("tool_calls"),
                index=choice.get("index") or 0,
                written=self.tokens_written if usage else 0,
            )
            if delta.index not in range(self._choices) or not isinstance(delta.calls, list | None):
                raise ValueError
            if logprobs := choice.get("logprobs"):
                delta.logprobs = _chat_logprobs(logprobs, self.top_logprobs)
            if reason := choice.get("finish_reason"):
                told = "stop_reason" in choice or "matched_stop" in choice
                matched = choice.get("stop_reason") or choice.get("matched_stop")
                unknown = "" if self._has_stop_strings and not told and reason == "stop" else None
                is_clients = isinstance(matched, str) and matched not in self.own_stops
                self._finish(delta, reason, matched if is_clients else unknown)
            if not _OF_A_CHOICE.isdisjoint(choice):
                self._keep_extras(choice, delta.index)
            deltas.append(delta)

    def _keep_extras(self, choice: Json, index: int) -> None:
        for key in _OF_A_CHOICE & choice.keys():
            self._stop_key = key if key in WHAT_STOPPED else self._stop_key
            if choice[key] is None:
                continue
            # vLLM's chat route has those of the prompt beside the choices.
            is_completion = "text" in choice and key.startswith("prompt_")
            extras = self.extras if is_completion else self.choice_extras.setdefault(index, {})
            if key in WRITTEN_IDS:
                extras.setdefault(key, []).extend(choice[key])
            else:
                extras[key] = choice[key]

    def _finish(self, delta: Delta, reason: str, stop: str | None) -> None:
        if reason in _FAILURES:
            raise EngineError(502, f"The engine ended the reply with the reason `{reason}`.", "engine_failed")
        self._unfinished.discard(delta.index)
        if reason in _LIMITS or reason == "content_filter":
            delta.finish = "length" if reason in _LIMITS else reason
        else:
            delta.finish = "stop"
            delta.stop = stop if reason in _OWN_ENDINGS else stop or ""


class Generation(NamedTuple):
    """The stream that answers one attempt, and the profile under which the engine accepted its request."""

    stream: Stream
    profile: Profile


def _is_only_text(delta: Delta) -> bool:
    return not (delta.reasoning or delta.calls or delta.logprobs or delta.finish or delta.index)


def _with_text_joined(deltas: list[Delta]) -> list[Delta]:
    """Returns the deltas with the leading ones made one, as far as they have only text."""
    texts = list(takewhile(_is_only_text, deltas))
    joined = [Delta("".join([delta.content for delta in texts]), written=texts[-1].written)] if texts else []
    return joined + deltas[len(texts) :]


def usage_of(prompt_tokens: int, completion_tokens: int) -> Json:
    total = prompt_tokens + completion_tokens
    return {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens, "total_tokens": total}


def checked_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    raise TypeError


def _chat_logprobs(logprobs: Any, wanted: int) -> Json:
    if isinstance(logprobs, list):  # DJL's older formatter
        return {"content": [token for entry in logprobs for token in entry.get("content") or ()]}
    if "token_logprobs" not in logprobs:
        return dict(logprobs)

    def entry(token: str, logprob: float) -> Json:
        return {"token": token, "logprob": logprob, "bytes": list(token.encode(errors="replace"))}

    tokens = logprobs["tokens"]
    tops = logprobs.get("top_logprobs") or [None] * len(tokens)
    return {
        "content": [
            entry(token, logprob) | {"top_logprobs": [entry(*pair) for pair in _likeliest(top or {}, wanted)]}
            for token, logprob, top in zip(tokens, logprobs["token_logprobs"], tops, strict=False)
        ]
    }


def _likeliest(top: dict[str, float], count: int) -> list[tuple[str, float]]:
    return sorted(top.items(), key=lambda pair: -pair[1])[:count]
