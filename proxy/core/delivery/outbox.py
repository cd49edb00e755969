"""The events of one reply that are ready for the client, and the text that they have carried so far."""

from proxy.core.events import Event, Reasoning, Text
from proxy.core.guard import Guard, Restorer


class Channel:
    """The content or the reasoning of a reply. Text goes in as it was read, and comes out as events in `queue`.

    Whitespace around removed markup is dropped, except that between two texts one of the two runs stays. So trailing
    whitespace waits until it is known whether markup touches it.
    """

    def __init__(self, kind: type[Text | Reasoning], queue: list[Event], guard: Guard) -> None:
        self.queue = queue
        self.size = 0
        self._kind = kind
        self._restorer = Restorer(guard) if guard.tokens else None
        self._sent: list[str] = []
        self._blank: list[str] = []
        self._before_gap: str | None = None

    @property
    def text(self) -> str:
        return "".join(self._sent)

    def add(self, text: str, *, is_restored: bool = False) -> None:
        if self._restorer and not is_restored:
            text = self._restorer.add(text)
        body = text.rstrip()
        if not body:
            self._blank.append(text)
            return
        ready = "".join(self._blank) + body if self._blank else body
        self._blank = [text[len(body) :]] if len(body) < len(text) else []
        if self._before_gap is not None:
            if not self.size:
                ready = ready.lstrip()
            elif not ready[0].isspace():
                ready = self._before_gap + ready
            self._before_gap = None
        self._send(ready)

    def gap(self) -> None:
        """Notes that markup was removed here."""
        blank = self._take_blank()
        self._before_gap = self._before_gap or blank

    def finish(self) -> None:
        """Sends the whitespace in which the text ends."""
        if (blank := self._take_blank()) and self._before_gap is None:
            self._send(blank)

    def _take_blank(self) -> str:
        if self._restorer:
            self.add(self._restorer.finish(), is_restored=True)
        blank, self._blank = self._blank, []
        return "".join(blank)

    def _send(self, text: str) -> None:
        self._sent.append(text)
        self.size += len(text)
        self.queue.append(self._kind(text))


class Outbox:
    def __init__(self, guard: Guard) -> None:
        self.events: list[Event] = []
        self.content = Channel(Text, self.events, guard)
        self.reasoning = Channel(Reasoning, self.events, guard)

    def take(self) -> list[Event]:
        events = self.events.copy()
        self.events.clear()
        return events

    def defer_text(self) -> None:
        """Keeps text back until `resume_text`, since none may stand between two fragments of a live call."""
        self.content.queue = self.reasoning.queue = []

    def resume_text(self) -> None:
        if self.content.queue is not self.events:
            self.events += self.content.queue
            self.content.queue = self.reasoning.queue = self.events
