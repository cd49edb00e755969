"""The events of llama.cpp's own `/completion`."""

from collections.abc import Callable

from proxy.core.events import Json
from proxy.core.reader import Delta
from proxy.upstream.stream import Stream, checked_text, usage_of

FIELDS = ("content", "stop", "stop_type", "stopping_word", "tokens_evaluated", "tokens_predicted", "timings")


class CompletionStream(Stream):
    read_keys = (*Stream.read_keys, *FIELDS)
    on_timings: Callable[[Json], None] | None = None
    """Called with `timings` before they are used, so that it can correct them."""

    def _decode(self, event: Json, deltas: list[Delta]) -> None:
        if "stop" not in event:
            super()._decode(event, deltas)
            return
        delta = Delta(checked_text(event.get("content")))
        if self.on_timings and event.get("timings"):
            self.on_timings(event["timings"])
        if "tokens_predicted" in event or event["stop"]:
            self._usage = usage_of(event.get("tokens_evaluated", 0), event.get("tokens_predicted", 0))
            if (cached := (event.get("timings") or {}).get("cache_n")) is not None:
                self._usage["prompt_tokens_details"] = {"cached_tokens": cached}
        if event["stop"]:
            if "timings" in event:
                self.extras["timings"] = event["timings"]
            self._finish(delta, event.get("stop_type") or "eos", event.get("stopping_word") or None)
        else:
            self.counts_as_it_goes = "tokens_predicted" in event
            delta.written = self.tokens_written
            if tokens := event.get("completion_probabilities"):
                delta.logprobs = {"content": tokens}
        deltas.append(delta)
