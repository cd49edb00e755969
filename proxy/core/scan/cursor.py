"""The only code that knows that text comes in chunks. It knows no dialect and no tool.

A reader is a generator that calls the cursor with `yield from`. A call suspends until it can be answered in full or
the reply has ended, so a reader never sees a chunk boundary and cannot depend on one. The cursor shows one bounded
slice of text at a time, which keeps each step short however much text arrives at once.

Time stays linear if each `lookahead` and `rewind` is bounded, or crosses text that no other one crosses. Any
other going back must use `retreat`, which has a budget.
"""

import io
import re
from collections.abc import Callable, Generator
from typing import TypeVar

from proxy.core.scan.markers import Hit, Markers

T = TypeVar("T")
Reading = Generator[None, None, T]

_SLICE = 2048
_FREE_RETREAT = 256
_NO_LIMIT = 1 << 30
_SPACES = re.compile(r"\s*")


class Cursor:
    """A position in a reply that may still be growing. All of the text stays on its tape."""

    def __init__(self) -> None:
        self.size = 0
        self.ended = False
        self.cut = False
        """The reply was ended by something other than the model."""
        self._starved = False
        self._tape = io.StringIO(newline="")
        self._window = ""
        """The slice of the tape that is shown. It starts at `_base`, and has been read up to `_pos`."""
        self._base = 0
        self._pos = 0
        self._final = False
        """The window reaches to the end of a reply that has ended."""
        self._busy = False
        self._retreated = 0
        self._searching: tuple[Markers, Callable[[str], object]] | None = None
        """Set while `until` has handed out all the text so far, and waits for more."""

    def push(self, text: str) -> bool:
        """Adds text, and returns whether the reading must be advanced.

        Most tokens can go straight to the reader that waits.
        """
        self.size += self._tape.write(text)
        if self._searching and len(text) < _SLICE and self._searching[0].absent(text):
            self._window = text
            self._base = self.size - len(text)
            self._pos = len(text)
            self._searching[1](text)
            return False
        self._searching = None
        return True

    def end(self, *, cut: bool) -> None:
        self.ended = True
        self.cut = cut
        self._searching = None

    def advance(self, reading: Reading[object]) -> bool:
        """Runs `reading` over the next slice. Returns True if it can go on without more text."""
        loaded = self._base + len(self._window)
        kept = self._pos - 1 if self._pos else 0  # one character stays, for word boundaries
        stop = min(self.size, max(loaded, self._base + kept + _SLICE))
        self._window = self._window[kept:] + self._read(loaded, stop)
        self._base += kept
        self._pos -= kept
        self._final = self.ended and stop == self.size
        self._searching = None
        try:
            next(reading)
        except StopIteration:
            return False
        return self._busy or self.ended or self._base + len(self._window) < self.size

    def paced(self, work: Reading[T]) -> Reading[T]:
        """Runs long work that needs no more text. Each time it suspends, this step ends and other streams may run."""
        self._busy = True
        try:
            return (yield from work)
        finally:
            self._busy = False

    @property
    def at(self) -> int:
        return self._base + self._pos

    @property
    def starved(self) -> bool:
        """Returns whether a read since `begin` has met the reply's end, where more text might have changed it."""
        return self._starved

    @property
    def cut_short(self) -> bool:
        """Returns whether what is being read might have gone on, had the reply not been cut off."""
        return self.cut and self._starved

    def begin(self) -> int:
        """Returns the place at which a call or a header starts. From now on, `starved` is about that alone."""
        self._starved = False
        return self.at

    def text(self, start: int, end: int | None = None) -> str:
        base = self._base
        start = start if start > 0 else 0
        end = base + self._pos if end is None else end
        if start >= base and end <= base + len(self._window):
            return self._window[start - base : end - base]
        return self._read(start, end)

    def _read(self, start: int, end: int) -> str:
        self._tape.seek(start)
        text = self._tape.read(end - start)
        self._tape.seek(self.size)
        return text

    def rewind(self, mark: int) -> None:
        """Goes to a place that has been reached before."""
        if (mark <= self._base and self._base) or mark > self._base + len(self._window):
            self._window = self._read(max(mark - 1, 0), mark)
            self._base = mark - len(self._window)
            self._final = False
        self._pos = mark - self._base

    def lookahead(self, reading: Reading[T], *, optional: bool = False) -> Reading[T]:
        """Runs `reading` and comes back. If what it seeks is `optional`, meeting the end does not starve the cursor."""
        mark = self.at
        starved = self._starved
        answer = yield from reading
        self.rewind(mark)
        if optional:
            self._starved = starved
        return answer

    def unread(self, hit: Hit) -> None:
        """Goes back before the marker that has just been consumed."""
        self.rewind(self.at - len(hit.text))

    def retreat(self, mark: int) -> bool:
        """Goes back to `mark`, unless the reply has been reread too much already."""
        distance = self.at - mark
        if distance > _FREE_RETREAT:
            if self._retreated + distance > 4 * self.at:
                return False
            self._retreated += distance
        self.rewind(mark)
        return True

    def peek(self) -> Reading[str]:
        """Returns the next character, or an empty string at the end."""
        while self._pos == len(self._window):
            if self._final:
                self._starved = True
                return ""
            yield
        return self._window[self._pos]

    def skip(self) -> None:
        """Consumes the character that `peek` has just shown."""
        self._pos += 1

    def accept(self, characters: str) -> Reading[str]:
        """Consumes the next character if it is one of these."""
        character = self._window[self._pos : self._pos + 1] or (yield from self.peek())
        if character and character in characters:
            self._pos += 1
            return character
        return ""

    def run(self, pattern: re.Pattern[str], limit: int = _NO_LIMIT) -> Reading[str]:
        """Consumes and returns up to `limit` characters. The pattern is a character class with a star."""
        start = self._base + self._pos
        while True:
            window = self._window
            found = pattern.match(window, self._pos, start + limit - self._base)
            self._pos = found.end() if found else self._pos
            if self._pos < len(window) and start >= self._base:
                return window[start - self._base : self._pos]
            if self._pos < len(window) or self.at - start == limit or not (yield from self.peek()):
                return self.text(start)

    def shortcut(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Consumes a match in the text that has come so far, and never waits.

        Whether it matches depends on the chunks, so it may only do quickly what the reader would do without it.
        """
        found = pattern.match(self._window, self._pos)
        self._pos = found.end() if found else self._pos
        return found

    def spaces(self) -> Reading[str]:
        return self.run(_SPACES)

    def take(self, markers: Markers) -> Reading[Hit | None]:
        """Consumes the marker that starts here, if one does."""
        if self._window[self._pos : self._pos + 1] not in markers.starts:
            return None
        while (undecided := markers.undecided(self._window, self._pos)) and not self._final:
            yield
        hit = markers.match(self._window, self._pos)
        if hit:
            self._pos += len(hit.text)
        elif undecided:
            self._starved = True
        return hit

    def sees(self, markers: Markers) -> Reading[Hit | None]:
        if self._window[self._pos : self._pos + 1] not in markers.starts:
            return None
        hit = yield from self.take(markers)
        if hit:
            self._pos -= len(hit.text)
        return hit

    def until(self, markers: Markers, out: Callable[[str], object] | None = None) -> Reading[Hit | None]:
        """Hands text to `out` as it comes, up to the next marker, and consumes that marker. Returns None at the end."""
        while True:
            window = self._window
            start = self._pos
            stop = markers.find(window, start, final=self._final)
            self._pos = stop
            if out and stop > start:
                out(window[start:stop])
            if stop < len(window) and (self._final or not markers.undecided(window, stop)):
                return (yield from self.take(markers))
            if self._final:
                self._starved = True
                return None
            if out and self.at == self.size:
                self._searching = markers, out
            yield

    def drain(self) -> Reading[None]:
        while (yield from self.peek()):
            self._pos = len(self._window)


def read_string(text: str, read: Callable[[Cursor], Reading[T]]) -> Reading[T]:
    """Reads a text that is already whole, suspending between slices."""
    cursor = Cursor()
    cursor.push(text)
    cursor.end(cut=False)
    result: list[T] = []

    def keep() -> Reading[None]:
        result.append((yield from read(cursor)))

    reading = keep()
    while cursor.advance(reading):
        yield
    return result[0]


def run_to_end(reading: Reading[T]) -> T:
    """Runs a reading that needs no more text to its end."""
    try:
        while True:
            next(reading)
    except StopIteration as stop:
        result: T = stop.value
        return result
