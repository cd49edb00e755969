"""Reasoning that repeats one passage word for word, again and again.

    …Wait, let me check the sum again. Wait, let me check the sum again. Wait, let me check the sum again.…

It is for reasoning only, since a value or an answer may repeat on purpose.
"""

_ROUNDS = 4
_SHORTEST_LOOP = 800
_LONGEST_PASSAGE = 4000
_LOOK_EVERY = 200
_SAMPLE = 48
_MOST_PASSAGES = 16


class Loops:
    """Watches one growing text. It looks at a bounded end of it now and then, so each token costs the same."""

    def __init__(self) -> None:
        self._end = ""
        self._unseen = ""

    def add(self, text: str) -> bool:
        """Adds text, and returns whether a loop has shown."""
        self._unseen += text
        if len(self._unseen) < _LOOK_EVERY:
            return False
        self._end = (self._end + self._unseen)[-_ROUNDS * _LONGEST_PASSAGE :]
        self._unseen = ""
        return _ends_in_a_loop(self._end)


def _ends_in_a_loop(text: str) -> bool:
    """Returns whether the text ends in several rounds of a passage. Each earlier place of its last words gives one."""
    sample = text[-_SAMPLE:]
    last = place = len(text) - len(sample)
    for _ in range(_MOST_PASSAGES):
        place = text.rfind(sample, max(0, last - _LONGEST_PASSAGE), place + len(sample) - 1)
        if place < 0:
            break
        passage = last - place
        loop = max(_ROUNDS * passage, _SHORTEST_LOOP)
        if loop <= len(text) and text[-loop:-passage] == text[passage - loop :]:
            return True
    return False
