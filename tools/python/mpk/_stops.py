"""Finds stop strings in a text that comes in pieces."""

from collections.abc import Sequence

from ._core import InputError

MAX_COUNT = 64
MAX_LENGTH = 1000


class Stops:
    def __init__(self, strings: str | Sequence[str], keep: bool) -> None:
        """With `keep`, the piece that completes a stop string stays whole, as in transformers."""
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
        self._tail = ""  # The longest end of the text that a stop string starts with.

    def add(self, piece: str) -> str:
        """Returns the text that is now known to come before any stop string."""
        text = self._tail + piece
        if self._initials.isdisjoint(text):
            return text
        if starts := [start for string in self.strings if (start := text.find(string)) >= 0]:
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
