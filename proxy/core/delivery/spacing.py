"""Whitespace around removed markup: it is dropped, except that between two texts one of the two runs stays."""


class Spacing:
    """A filter for one kind of text, which holds trailing whitespace until it is known whether markup touches it."""

    def __init__(self) -> None:
        self.begun = False
        self._blank: list[str] = []
        self._before_gap: str | None = None

    def add(self, text: str) -> str:
        """Returns what can be sent now."""
        body = text.rstrip()
        if not body:
            self._blank.append(text)
            return ""
        ready = "".join(self._blank) + body if self._blank else body
        self._blank = [text[len(body) :]] if len(body) < len(text) else []
        if self._before_gap is not None:
            if not self.begun:
                ready = ready.lstrip()
            elif not ready[0].isspace():
                ready = self._before_gap + ready
            self._before_gap = None
        self.begun = True
        return ready

    def gap(self) -> None:
        """Notes that markup was removed here."""
        self._before_gap = self._before_gap or "".join(self._blank)
        self._blank = []

    def finish(self) -> str:
        rest = "" if self._before_gap is not None else "".join(self._blank)
        self._blank = []
        return rest
