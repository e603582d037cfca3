"""Holds a reply to a grammar, with a mask of the allowed tokens from llguidance."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from ._core import InputError, Request, RunError
from ._forms import ReplyForm
from ._grammar import CONSTRAINTS, write_grammar
from ._tokenizer import Tokenizer
from ._tools import Tools

_KEPT_GRAMMARS = 32
_MAX_ERROR_LENGTH = 500


class _Vocabulary(NamedTuple):
    compile: Callable[[str], Any]
    special_ids: Mapping[str, int]


def _fill_mask(matcher: Any, token: int | None, mask: memoryview) -> None:
    """Runs on the model's thread, before each token."""
    if token is not None:
        matcher.consume_token(token)
    bits = matcher.compute_bitmask()
    if matcher.is_error():
        cause = matcher.get_error()[:_MAX_ERROR_LENGTH]
        raise RunError(f"the reply cannot keep to its constraint: {cause}")
    mask.cast("B")[:] = bits[: mask.nbytes]


class Constraints:
    """Of one model. Its vocabulary takes a second to index, so that waits for the first use."""

    def __init__(self, tokenizer: Tokenizer, vocabulary: int, eos: Sequence[int]) -> None:
        self._tokenizer, self._size, self._eos = tokenizer, vocabulary, list(eos)
        self._lock = threading.Lock()
        self._vocabulary: _Vocabulary | None = None

    def apply(
        self, request: Request, given: Mapping[str, Any], form: ReplyForm, tools: Tools | None
    ) -> None:
        name = next((name for name in CONSTRAINTS if name in given), "tools")
        if not self._eos or given.get("ignore_eos"):
            cause = "ignore_eos is set" if self._eos else "the model has none"
            raise InputError(f"a reply that keeps to {name} ends with an EOS token, but {cause}")
        if request.min_new > 0:
            raise InputError(
                f"min_new must be 0, since a reply that keeps to {name} may end sooner"
            )
        with self._lock:
            vocabulary = self._vocabulary = self._vocabulary or self._index()
        try:
            matcher = vocabulary.compile(write_grammar(given, form, tools, vocabulary.special_ids))
        except UnicodeEncodeError as error:
            raise InputError(f"{name} is not valid Unicode: {error.reason}") from None
        if matcher.is_error():
            raise InputError(f"cannot use {name}: {matcher.get_error()[:_MAX_ERROR_LENGTH]}")
        request.constraint = partial(_fill_mask, matcher.deep_copy())

    def _index(self) -> _Vocabulary:
        from llguidance import LLMatcher, LLParserLimits, LLTokenizer

        backend = self._tokenizer.backend
        try:
            text = backend.backend_tokenizer.to_str()
            tokenizer = LLTokenizer(text, max(self._size, len(backend)), self._eos)
        except (AttributeError, ValueError) as error:
            raise InputError(f"llguidance cannot read this model's tokenizer: {error}") from error
        limits = LLParserLimits(verbose_errors=False)
        compile = partial(LLMatcher, tokenizer, log_level=0, limits=limits)
        added = self._tokenizer.added_ids.items()
        special_ids = {text: id for text, id in added if tokenizer.is_special_token(id)}
        return _Vocabulary(lru_cache(_KEPT_GRAMMARS)(compile), special_ids)
