"""Finds stop strings in a text that comes in pieces."""

from collections.abc import Sequence

from ._core import InputError

MAX_COUNT = 64
MAX_LENGTH = 1000


class Stops:
    def __init__(self, strings: str | Sequence[str], keep: bool, prompt: str = "") -> None:
        """`keep` is transformers' way: a stop string may start in the prompt, and the piece that
        completes it stays whole."""
        self.strings = [strings] if isinstance(strings, str) else list(strings)
        if len(self.strings) > MAX_COUNT:
            raise InputError(f"stop has {len(self.strings)} strings, but the limit is {MAX_COUNT}")
        for string in self.strings:
            if not isinstance(string, str) or not 0 < len(string) <= MAX_LENGTH:
                raise InputError(
                    f"a stop string has 1 to {MAX_LENGTH} characters, but one is {string!r:.80}"
                )
        self.found = False
        self._keep = keep
        self._initials = {string[0] for string in self.strings}
        self._tail = prompt[-MAX_LENGTH:] if keep else ""  # A stop string may start in it.

    def add(self, piece: str) -> str:
        """Returns the text that is now known to come before any stop string."""
        text = self._tail + piece
        if self._initials.isdisjoint(text):
            self._tail = ""
            return piece
        found = (text.find(s, max(len(self._tail) - len(s) + 1, 0)) for s in self.strings)
        if starts := [start for start in found if start >= 0]:
            self.found, end, self._tail = True, min(starts), ""
        else:
            end = next((at for at in range(len(text)) if self._may_start(text, at)), len(text))
            self._tail = text[end:]
        return piece if self._keep else text[:end]

    def rest(self) -> str:
        """The text that is held back."""
        return "" if self._keep else self._tail

    def _may_start(self, text: str, at: int) -> bool:
        return text[at] in self._initials and any(s.startswith(text[at:]) for s in self.strings)
