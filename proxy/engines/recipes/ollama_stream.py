"""The events of Ollama's own `/api/generate` and `/api/chat`. The latter sends each call whole."""

from proxy.core.events import PHASES, Json
from proxy.core.reader import Delta
from proxy.upstream.stream import Stream, checked_text, usage_of


class OllamaStream(Stream):
    read_keys = (
        *Stream.read_keys,
        *("response", "thinking", "done", "done_reason", "prompt_eval_count", "eval_count", "prompt_eval_cached_count"),
    )

    def _decode(self, event: Json, deltas: list[Delta]) -> None:
        if "done" not in event:
            super()._decode(event, deltas)
            return
        self._may_end_unannounced = True
        message = event.get("message") or {"content": event.get("response"), "thinking": event.get("thinking")}
        content, thought = (checked_text(message.get(key)) for key in ("content", "thinking"))
        delta = Delta(content, thought, message.get("tool_calls"))
        if tokens := event.get("logprobs"):
            delta.logprobs = {"content": [{"top_logprobs": []} | token for token in tokens]}
        if event["done"]:
            self._usage = usage_of(event.get("prompt_eval_count", 0), event.get("eval_count", 0))
            if cached := event.get("prompt_eval_cached_count"):
                self._usage["prompt_tokens_details"] = {"cached_tokens": cached}
            self.durations = {phase: int(event.get(f"{phase}_duration", 0)) for phase in PHASES}
            self._finish(delta, event.get("done_reason") or "error", "" if self._has_stop_strings else None)
        deltas.append(delta)
