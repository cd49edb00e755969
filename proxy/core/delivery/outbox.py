"""The events of one reply that are ready for the client, and the text that they have carried so far."""

from proxy.core.delivery.spacing import Spacing
from proxy.core.events import Event, Reasoning, Text
from proxy.core.guard import Guard, Restorer


class Outbox:
    """A queue of events. Text goes in as it was read, and comes out without the whitespace around removed markup."""

    def __init__(self) -> None:
        self.content_size = 0
        self._content: list[str] = []
        self._reasoning: list[str] = []
        self._content_spacing = Spacing()
        self._reasoning_spacing = Spacing()
        self._content_restorer: Restorer | None = None
        self._reasoning_restorer: Restorer | None = None
        self._events: list[Event] = []
        self._deferred: list[Event] | None = None

    @property
    def content(self) -> str:
        return "".join(self._content)

    @property
    def reasoning(self) -> str:
        return "".join(self._reasoning)

    @property
    def has_reasoning(self) -> bool:
        return bool(self._reasoning)

    def restore_with(self, guard: Guard) -> None:
        self._content_restorer = Restorer(guard)
        self._reasoning_restorer = Restorer(guard)

    def take(self) -> list[Event]:
        events = self._events
        self._events = []
        return events

    def add_call_events(self, *events: Event) -> None:
        self._events += events

    def add_content(self, text: str) -> None:
        if self._content_restorer:
            text = self._content_restorer.add(text)
        if ready := self._content_spacing.add(text):
            self._send_content(ready)

    def add_reasoning(self, text: str) -> None:
        if self._reasoning_restorer:
            text = self._reasoning_restorer.add(text)
        if ready := self._reasoning_spacing.add(text):
            self._send_reasoning(ready)

    def content_gap(self) -> None:
        self._flush_content()
        self._content_spacing.gap()

    def reasoning_gap(self) -> None:
        self._flush_reasoning()
        self._reasoning_spacing.gap()

    def _flush_content(self) -> None:
        if self._content_restorer and (ready := self._content_spacing.add(self._content_restorer.finish())):
            self._send_content(ready)

    def _flush_reasoning(self) -> None:
        if self._reasoning_restorer and (ready := self._reasoning_spacing.add(self._reasoning_restorer.finish())):
            self._send_reasoning(ready)

    def defer_text(self) -> None:
        """Keeps text back until `resume_text`, since none may stand between two fragments of a live call."""
        self._deferred = []

    def resume_text(self) -> None:
        self._events += self._deferred or []
        self._deferred = None

    def finish_reasoning(self) -> None:
        """Sends the whitespace in which the reasoning ends. After the answer it would begin a second thought."""
        self._flush_reasoning()
        if rest := self._reasoning_spacing.finish():
            self._send_reasoning(rest)

    def finish(self) -> None:
        """Sends the whitespace in which the reply ends."""
        self.finish_reasoning()
        self._flush_content()
        if rest := self._content_spacing.finish():
            self._send_content(rest)

    def _send_content(self, text: str) -> None:
        self._content.append(text)
        self.content_size += len(text)
        (self._events if self._deferred is None else self._deferred).append(Text(text))

    def _send_reasoning(self, text: str) -> None:
        self._reasoning.append(text)
        (self._events if self._deferred is None else self._deferred).append(Reasoning(text))
