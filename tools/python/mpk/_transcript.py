"""Turns a reply's tokens into text as they come. The work for a token is of constant size."""

import codecs
from collections import deque
from collections.abc import Container

from ._core import Logprobs
from ._prompt import PromptIds
from ._stops import Stops
from ._tokenizer import Tokenizer

_MAX_UNFINISHED_BYTES = 3


class Transcript:
    """Holds back a character until all its bytes are in, and text that may begin a stop string.

    A token is shown along with the first character that it has a part in.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        prompt: PromptIds,
        stops: Stops,
        *,
        starts_text: bool,
        keep_specials: bool,
        markers: Container[str],
    ) -> None:
        self.tokens: list[int] = []
        self.logprobs: list[Logprobs] = []
        self.pieces: list[str] = []
        self.marked: list[str] = []  # The same text, with the hidden tokens that are `markers`.
        self._tokenizer = tokenizer
        self._stops = stops
        self._starts_text = starts_text
        self._hidden = {} if keep_specials else tokenizer.specials
        self._markers = markers
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._decode(b"".join(map(tokenizer.token_bytes, prompt[-_MAX_UNFINISHED_BYTES:])))
        self._decoded = self._shown = 0  # In characters.
        self._held: deque[tuple[int, int, Logprobs | None]] = deque()  # With where each starts.

    def add(self, token: int, logprobs: Logprobs | None) -> bool:
        """Returns whether the token completes a stop string. Nothing may be added after that."""
        if token in self._hidden:
            if self._hidden[token] in self._stops.strings:
                self.finish()
                return True
            self._held.append((self._decoded, token, logprobs))
            return False
        self._held.append((self._decoded, token, logprobs))
        if self._starts_text:
            self._starts_text = False
            text = self._decode(self._tokenizer.first_bytes(token))
        else:
            text = self._decode(self._tokenizer.token_bytes(token))
        self._decoded += len(text)
        if text := self._stops.add(text):
            self._show(text, everything=False)
        return self._stops.found

    def finish(self, eos: int | None = None, logprobs: Logprobs | None = None) -> None:
        """Shows what was held back, but for an unfinished character. The EOS adds no text."""
        self._show(self._stops.rest(), everything=True)
        if eos is not None:
            self._count(eos, logprobs)

    def _show(self, text: str, everything: bool) -> None:
        first, marked_up_to = self._shown, 0
        self._shown += len(text)
        while self._held and (everything or self._held[0][0] < self._shown):
            start, token, logprobs = self._held.popleft()
            self._count(token, logprobs)
            if token in self._hidden and self._hidden[token] in self._markers:
                self.marked += text[marked_up_to : start - first], self._hidden[token]
                marked_up_to = start - first
        self.marked.append(text[marked_up_to:])
        self.pieces.append(text)

    def _count(self, token: int, logprobs: Logprobs | None) -> None:
        self.tokens.append(token)
        if logprobs is not None:
            self.logprobs.append(logprobs)
