"""Applying stop strings that the engine has ignored."""

from proxy.core.reader import Delta


class Stops:
    """Cuts one choice's content at its first stop string. The engine is read to its end, for its token counts."""

    def __init__(self, strings: list[str]) -> None:
        self._strings = [string for string in strings if string]
        self._held = ""
        self._found: str | None = None

    def apply(self, delta: Delta) -> None:
        if self._found is None:
            text = self._held + delta.content
            places = {string: text.find(string) for string in self._strings if string in text}
            self._found = min(places, key=places.__getitem__, default=None)
            end = places[self._found] if self._found else len(text) - (0 if delta.finish else self._begun(text))
            delta.content, self._held = text[:end], text[end:]
        else:
            delta.content = delta.reasoning = ""
            delta.calls = delta.logprobs = None
        if delta.finish and self._found:
            delta.finish, delta.stop = "stop", self._found

    def _begun(self, text: str) -> int:
        """Returns how many of the last characters may be the start of a stop string."""
        sizes = ((string, size) for string in self._strings for size in range(1, min(len(string), len(text) + 1)))
        return max((size for string, size in sizes if text.endswith(string[:size])), default=0)
