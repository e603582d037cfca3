"""Tokenises chats, and remembers their long parts, which the next request is likely to repeat."""

import re
import sys
import threading
from array import array
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

KEPT_BYTES = 8 << 20
_PART_CHARACTERS = 1024  # At least. A shorter text is quick to tokenise.
_MARKER = re.compile(r"[<\[][^<\[>\]\s]{1,64}[>\]]")


def _find_markers(backend: Any) -> set[str]:
    """The tokenizer splits a text at its added tokens first, so a cut before one changes no id.

    That holds for a token that no other can overlap, and that does not look at what precedes it.
    """
    added = backend.added_tokens_decoder.values()
    others = "".join(token.content for token in added if not _MARKER.fullmatch(token.content))
    if not backend.is_fast or backend.split_special_tokens or "<" in others or "[" in others:
        return set()
    return {t.content for t in added if not (t.lstrip or t.single_word or t.normalized)}


class ChatEncoder:
    """For the output of the chat template, which writes its own BOS."""

    def __init__(self, backend: Any) -> None:
        self._backend, self._markers = backend, _find_markers(backend)
        self._lock = threading.Lock()
        self._kept: OrderedDict[tuple[str, str], array[int]] = OrderedDict()  # The oldest first.
        self._bytes = 0

    def encode(self, text: str, salt: str) -> list[int]:
        """The time that it takes shows nothing of the texts that came with another salt."""
        ids: list[int] = []
        for part in self._parts(text):
            ids += self._encode(part) if len(part) < _PART_CHARACTERS else self._recall(part, salt)
        return ids

    def _parts(self, text: str) -> Iterator[str]:
        start, search_from = 0, _PART_CHARACTERS
        while match := _MARKER.search(text, search_from):
            search_from = match.end()
            if match[0] in self._markers:
                yield text[start : match.start()]
                start, search_from = match.start(), match.start() + _PART_CHARACTERS
        yield text[start:]

    def _encode(self, part: str) -> list[int]:
        return list(self._backend.encode(part, add_special_tokens=False, verbose=False))

    def _recall(self, part: str, salt: str) -> "array[int]":
        key = (part, salt)
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
                return self._kept[key]
        ids = array("i", self._encode(part))
        with self._lock:
            if key not in self._kept and (size := _size(key, ids)) <= KEPT_BYTES:
                self._kept[key] = ids
                self._bytes += size
                while self._bytes > KEPT_BYTES:
                    self._bytes -= _size(*self._kept.popitem(last=False))
        return ids


def _size(key: tuple[str, str], ids: "array[int]") -> int:
    """At most. Unless a text is ASCII, Python holds it both as code points and as UTF-8."""
    return sum(len(text) * (1 if text.isascii() else 8) for text in key) + sys.getsizeof(ids)
