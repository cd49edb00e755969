"""Stop strings that toolmend applies itself. They are for the answer, and an engine would end a thought at them."""

from proxy.core.dialects.table import Pair
from proxy.core.reader import Delta
from proxy.profile import Profile
from proxy.prompt.ask import Ask

_KEEPS_THE_STRING = ("include_stop_str_in_output", "no_stop_trim")


def kept_from_engine(ask: Ask, profile: Profile) -> list[str]:
    """Returns the client's stop strings that must wait until the thought is over. The block's own closer does not."""
    block = profile.reasoning_block
    if block is None or ask.reasoning is not None or ask.opening:
        return []
    return [string for string in ask.request.stop_strings if string and _end_of(block) not in string]


def engine_has_stops(ask: Ask, profile: Profile) -> bool:
    """Returns whether the engine applies some stop string of the client's."""
    return bool(set(ask.request.stop_strings) - set(kept_from_engine(ask, profile)))


def stops_for(ask: Ask, profile: Profile, opened: str | None) -> "Stops | None":
    """Returns what applies the stop strings to one reply, if the engine does not do all of that."""
    kept = kept_from_engine(ask, profile)
    strings = ask.request.stop_strings if profile.ignores_stops else kept
    if not strings:
        return None
    keeps_string = any(map(ask.request.options.get, _KEEPS_THE_STRING))
    thought = profile.reasoning_block if kept else None
    return Stops(strings, thought, is_open=opened is not None, keeps_string=keeps_string)


def _end_of(block: Pair) -> str:
    """Returns the token that ends a thought. gpt-oss's closer goes on into the next message's header."""
    return block[1].partition("<|start|>")[0]


class Stops:
    """Cuts one reply's content at the first stop string that follows its thought."""

    def __init__(self, strings: list[str], thought: Pair | None, *, is_open: bool, keeps_string: bool) -> None:
        self.found: str | None = None
        self.dropped = 0
        """How many deltas have come after that."""
        self._strings = [string for string in strings if string]
        self._opener = "" if is_open or not thought else thought[0]
        self._closer = _end_of(thought) if thought else ""
        self._keeps_string = keeps_string
        self._held = ""

    def apply(self, delta: Delta) -> None:
        if delta.reasoning:  # the engine takes the thought off itself
            self._opener = self._closer = ""
        if self.found is None:
            thought, text = self._after_the_thought(self._held + delta.content, is_last=bool(delta.finish))
            places = {} if self._closer else {string: text.find(string) for string in self._strings if string in text}
            self.found = min(places, key=places.__getitem__, default=None)
            if self.found:
                end = places[self.found] + len(self.found) * self._keeps_string
            else:
                end = len(text) if delta.finish else 0 if self._closer else len(text) - _begun(text, self._strings)
            delta.content, self._held = thought + text[:end], text[end:]
        else:
            self.dropped += 1
            delta.content = delta.reasoning = ""
            delta.calls = delta.logprobs = None
        if delta.finish and self.found:
            delta.finish, delta.stop = "stop", self.found

    def _after_the_thought(self, text: str, *, is_last: bool) -> tuple[str, str]:
        """Returns the part of a text that is known to be thought, and the rest."""
        if self._opener:
            start = text.lstrip()
            if len(start) < len(self._opener) and self._opener.startswith(start) and not is_last:
                return "", text
            self._closer = self._closer if start.startswith(self._opener) else ""
            self._opener = ""
        if not self._closer:
            return "", text
        if (at := text.find(self._closer)) >= 0:
            end = at + len(self._closer)
            self._closer = ""
        else:
            end = len(text) - _begun(text, [self._closer])
        return text[:end], text[end:]


def _begun(text: str, strings: list[str]) -> int:
    """Returns how many of the last characters may be the start of one of the strings."""
    sizes = ((string, size) for string in strings for size in range(1, min(len(string), len(text) + 1)))
    return max((size for string, size in sizes if text.endswith(string[:size])), default=0)
