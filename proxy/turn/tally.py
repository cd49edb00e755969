"""What the engine has told of a turn's generations, added up as the client is told it: tokens, times, own fields."""

import time
from dataclasses import dataclass, field

from proxy.core.events import PHASES, Json
from proxy.prompt.ask import Ask
from proxy.turn.attempt import Attempt
from proxy.upstream.stream import WHAT_STOPPED, WRITTEN_IDS, Stream

_CHARACTERS_PER_TOKEN = 3


@dataclass
class Tally:
    usage: Json | None = None
    """The first attempt's prompt, and the output of all."""
    extras: Json = field(default_factory=dict)
    """Fields that the engine added to its response."""
    choice_extras: dict[int, Json] = field(default_factory=dict)
    """Fields that it added to each choice, such as `token_ids`."""
    durations: dict[str, int] = field(default_factory=dict)

    def add(self, attempts: list[Attempt], stream: Stream) -> None:
        """Adds one generation, and gives each of its attempts its share of the tokens."""
        usage = self._usage_of(attempts, stream)
        if usage:
            self.usage = _with_output(self.usage, usage) if self.usage else usage
        of_the_prompt = {key: value for key, value in self.extras.items() if key.startswith("prompt_")}
        self.extras |= stream.extras | of_the_prompt
        first = attempts[0].record
        first.prompt_tokens = _count(usage, "prompt_tokens")
        first.completion_tokens = written = _count(usage, "completion_tokens")
        first.cached_tokens = _count(usage.get("prompt_tokens_details") or {}, "cached_tokens")
        sizes = [attempt.reader.size - len(attempt.reply.our_start) for attempt in attempts]
        for index, (attempt, size) in enumerate(zip(attempts, sizes, strict=True)):
            _add_choice_extras(
                self.choice_extras.setdefault(attempt.ask.choice + index, {}), stream, index, attempt.ask
            )
            share = written * size // sum(sizes) if any(sizes) else written
            attempt.tokens = share if "completion_tokens" in usage else size // _CHARACTERS_PER_TOKEN
            if attempt.stopped_by:  # the engine may have run ahead of the place where we cut
                attempt.tokens = attempt.thought_tokens

    def add_durations(self, stream: Stream, asked: float, begun: float) -> None:
        """Adds the engine's own figures, or else the time before its first event and the time after it."""
        measured = {"prompt_eval": begun - asked, "eval": time.monotonic() - begun}
        for phase in PHASES:
            spent = stream.durations.get(phase, round(measured.get(phase, 0) * 1e9))
            self.durations[phase] = self.durations.get(phase, 0) + spent

    def _usage_of(self, attempts: list[Attempt], stream: Stream) -> Json:
        """Returns a generation's token counts, with those that the engine has left out.

        An engine that counts only at the end tells nothing of a thought that we stop, and then counts it as prompt.
        """
        usage = stream.usage or {}
        if not usage and attempts[0].stopped_by:
            return {"completion_tokens": attempts[0].thought_tokens}
        if usage and (thought := sum(attempt.reasoning_tokens for attempt in attempts)):
            usage = usage | {"completion_tokens_details": {"reasoning_tokens": thought}}
        if usage and self.usage and "prompt_tokens" not in self.usage:
            before = _count(self.usage, "completion_tokens")
            self.usage["prompt_tokens"] = max(0, _count(usage, "prompt_tokens") - before)
        return usage


def _add_choice_extras(extras: Json, stream: Stream, index: int, ask: Ask) -> None:
    """Adds what the engine has added to one choice. Token ids add up over the attempts, as their count does."""
    for key in WHAT_STOPPED:
        extras.pop(key, None)
    for key, value in stream.choice_extras.get(index, {}).items():
        if key in WRITTEN_IDS:
            extras[key] = extras.get(key, []) + value
        elif key not in WHAT_STOPPED or value not in (ask.own_stop, *stream.own_stops):
            extras.setdefault(key, value)


def _count(usage: Json, key: str) -> int:
    count = usage.get(key)
    return count if isinstance(count, int) and count > 0 else 0


def _with_output(first: Json, later: Json) -> Json:
    """Returns the first usage with a later attempt's output added.

    Agents take the prompt's tokens for the conversation's size, so those are not added.
    """
    written = _count(first, "completion_tokens") + _count(later, "completion_tokens")
    usage = first | {"completion_tokens": written, "total_tokens": _count(first, "prompt_tokens") + written}
    details = [found for part in (first, later) if isinstance(found := part.get("completion_tokens_details"), dict)]
    if details:
        keys = dict.fromkeys(key for found in details for key in found)
        usage["completion_tokens_details"] = {key: sum(_count(found, key) for found in details) for key in keys}
    return usage
