"""/v1/completions"""

from collections.abc import AsyncIterator
from typing import Annotated, ClassVar, NamedTuple, cast

from msgspec import Meta

from .._llm import LLM
from .._reply import Reply
from .choice import Choice, finite, token_text
from .errors import ApiError
from .parameters import Count, Json, Parameters, TopCount

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class Echo(NamedTuple):
    text: str
    ids: list[int]
    offsets: list[int]  # Of each token in the text.


_NO_ECHO = Echo("", [], [])


class TextRequest(Parameters, kw_only=True):
    ID: ClassVar[str] = "cmpl"
    OBJECT: ClassVar[str] = "text_completion"
    CHUNK: ClassVar[str] = "text_completion"

    prompt: str | Annotated[list[Count | str | list[Count]], Meta(min_length=1)]
    best_of: int | None = None
    echo: bool = False
    logprobs: TopCount | None = None

    def count(self) -> int:
        return self.n * len(self._prompts())

    def is_plain(self) -> bool:
        return super().is_plain() and not self.echo and self.logprobs is None

    def start(self, llm: LLM) -> list[Choice]:
        if self.best_of not in (None, self.n):
            raise ApiError("best_of is not supported, except as n", "best_of")
        settings: Json = self.settings(llm) | {
            "raw": True,
            "logprobs": self.logprobs,
            "prompt_logprobs": self.logprobs if self.echo else None,
        }
        hidden: set[int] = set()
        if self.logprobs is not None and self.skip_special_tokens:
            added = llm.tokenizer.added_tokens_decoder
            hidden = {token for token, spelling in added.items() if spelling.special}
        prompts, echoes = [], []
        for prompt in self._prompts():
            ids = self.encode(llm, prompt, "prompt", settings)
            prompts += [ids] * self.n
            echoes += [_echo(llm, prompt, ids) if self.echo else _NO_ECHO] * self.n
        return [
            TextChoice(llm, reply, index, self.logprobs is not None, echoes[index], hidden)
            for index, reply in enumerate(llm.stream_all(prompts, **settings))
        ]

    def _prompts(self) -> list[str | list[int]]:
        if isinstance(self.prompt, str):
            return [self.prompt]
        kinds = set(map(type, self.prompt))
        if int in kinds and len(kinds) > 1:
            raise ApiError("prompt mixes token ids with whole prompts", "prompt")
        return cast(list[str | list[int]], [self.prompt] if int in kinds else self.prompt)


class TextChoice(Choice):
    """`hidden` has the tokens that add nothing to the reply's text."""

    def __init__(
        self, llm: LLM, reply: Reply, index: int, with_logprobs: bool, echo: Echo, hidden: set[int]
    ) -> None:
        super().__init__(llm, reply, index, with_logprobs)
        self._echo, self._hidden = echo, hidden
        self._offset = len(echo.text)

    async def pieces(self) -> AsyncIterator[Json]:
        async for text in self.reply:
            yield self._wrap(text, None)
        yield self._wrap("", self._finish_reason())

    async def whole(self) -> Json:
        async for _ in self.reply:
            pass
        return self._wrap(self.reply.text, self._finish_reason())

    def _wrap(self, text: str, reason: str | None) -> Json:
        logprobs = self._logprobs() if self._with_logprobs else None
        text, self._echo = self._echo.text + text, _NO_ECHO
        return {"index": self._index, "text": text, "logprobs": logprobs, "finish_reason": reason}

    def _logprobs(self) -> Json:
        entries = self._new_logprobs()
        offsets = list(self._echo.offsets)
        for entry in entries:
            offsets.append(self._offset)
            if entry.token not in self._hidden:
                self._offset += _characters(self._llm.token_bytes(entry.token))
        first = self._echo.ids[:1]  # Nothing precedes it, so it has no probability.
        if first:
            entries = self.reply.prompt_logprobs + entries
        unknown: list[object] = [None] * len(first)
        tops = [[*entry.top, (entry.token, entry.logprob)] for entry in entries]
        return {
            "tokens": [self._text(token) for token in first + [entry.token for entry in entries]],
            "token_logprobs": unknown + [finite(entry.logprob) for entry in entries],
            "top_logprobs": unknown + [self._by_text(top) for top in tops],
            "text_offset": offsets,
        }

    def _by_text(self, top: list[tuple[int, float]]) -> dict[str, float]:
        """Of two tokens with one text, the likelier stays."""
        scores: dict[str, float] = {}
        for token, logprob in top:
            scores.setdefault(self._text(token), finite(logprob))
        return scores

    def _text(self, token: int) -> str:
        return token_text(self._llm.token_bytes(token))


def _echo(llm: LLM, prompt: str | list[int], ids: list[int]) -> Echo:
    """The tokenizer may have put a BOS and a space before the text."""
    if not isinstance(prompt, str):
        prompt = str(llm.tokenizer.decode(ids, clean_up_tokenization_spaces=False))
    offsets, offset, start = [], 0, prompt.encode()
    for token in ids:
        offsets.append(min(offset, len(prompt)))
        data = llm.token_bytes(token)
        if offset == 0 and not start.startswith(data):
            data = data[1:] if data.startswith(b" ") else b""
        offset += _characters(data)
    return Echo(prompt, ids, offsets)


def _characters(data: bytes) -> int:
    """That start in these bytes of UTF-8."""
    return len(data.translate(None, _CONTINUATION_BYTES))
