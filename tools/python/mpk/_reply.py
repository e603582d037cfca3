"""A reply as it is generated."""

import select
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any, Literal, Self

from . import _core
from ._core import Finish, Logprobs
from ._message import Delta, Splitter, join_deltas
from ._transcript import Transcript
from ._waiting import Waiter


class Reply:
    """An iterator over a reply's text, with `for` or `async for`.

    Closing it, or dropping it, stops the reply.
    """

    def __init__(
        self,
        job: _core.Job,
        model: object,
        prompt_tokens: int,
        transcript: Transcript,
        splitter: Splitter,
    ) -> None:
        self._job: _core.Job | None = job
        self._model = model  # It stays open for as long as the reply runs.
        self._transcript, self._splitter = transcript, splitter
        self._waiter = Waiter()
        self._generated = 0
        self._deltas: list[Delta] = []
        self._pieces_split: int | None = 0  # None after the last.
        self._deltas_read = 0
        self.tokens = transcript.tokens
        self.logprobs = transcript.logprobs
        self.prompt_logprobs: list[Logprobs] = []
        self.finish: Literal["eos", "length", "stop"] | None = None
        self.prompt_tokens = prompt_tokens
        self.cached_tokens = 0
        self.drafted_tokens = self.accepted_tokens = 0
        self.queue_seconds: float | None = None
        self.first_token_seconds: float | None = None
        self.tokens_per_second: float | None = None

    @property
    def text(self) -> str:
        return "".join(self._transcript.pieces)

    @property
    def message(self) -> dict[str, Any]:
        """What has been read, as an assistant's message in OpenAI's form."""
        self._split()
        return join_deltas(self._deltas)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        try:
            while job := self._job:
                if piece := self._receive(job.take(True)):
                    return piece
        except BaseException:
            self.close()
            raise
        raise StopIteration

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        try:
            while job := self._job:
                await self._waiter.wait_for_news(job)
                if piece := self._receive(job.take(False)):
                    return piece
        except BaseException:
            self.close()
            raise
        raise StopAsyncIteration

    def messages(self) -> Iterator[Delta]:
        """Reads the reply with its reasoning and its tool calls split from its content."""
        for _ in self:
            yield from self._new_deltas()
        yield from self._new_deltas()

    async def amessages(self) -> AsyncIterator[Delta]:
        """`messages` for `async for`."""
        async for _ in self:
            for delta in self._new_deltas():
                yield delta
        for delta in self._new_deltas():
            yield delta

    def close(self) -> None:
        job, self._job = self._job, None
        if job:
            job.cancel()
            self._waiter.wake()
        self._model = None

    def _receive(self, news: _core.News) -> str:
        transcript, tokens, finish = self._transcript, news.tokens, news.finish
        if not self._job or (not tokens and finish is Finish.not_yet):
            return ""
        if not self._generated:
            self.prompt_logprobs = news.prompt_logprobs
            self.cached_tokens = news.cached_tokens
            self.queue_seconds = news.queue_seconds
            self.first_token_seconds = news.first_token_seconds
        self._generated += len(tokens)
        self.drafted_tokens, self.accepted_tokens = news.drafted_tokens, news.accepted_tokens
        if (seconds := news.decode_seconds) > 0:
            self.tokens_per_second = (self._generated - 1) / seconds
        first_piece = len(transcript.pieces)
        logprobs: Sequence[Logprobs | None] = news.logprobs or [None] * len(tokens)
        entries = list(zip(tokens, logprobs, strict=True))
        eos = entries.pop() if finish is Finish.eos else (None, None)
        if any(transcript.add(*entry) for entry in entries):
            self.finish = "stop"
        elif finish is not Finish.not_yet:
            transcript.finish(*eos)
            self.finish = "eos" if finish is Finish.eos else "length"
        if self.finish:
            self.close()
        return "".join(transcript.pieces[first_piece:])

    def _split(self) -> None:
        if self._pieces_split is None:
            return
        marked, last = self._transcript.marked, self._job is None
        if delta := self._splitter.add("".join(marked[self._pieces_split :]), last):
            self._deltas.append(delta)
        self._pieces_split = None if last else len(marked)

    def _new_deltas(self) -> list[Delta]:
        self._split()
        first, self._deltas_read = self._deltas_read, len(self._deltas)
        return self._deltas[first:]


def read_all(replies: Sequence[Reply]) -> None:
    """Reads each as its news comes, so that none runs on past a stop string."""
    inbox, poll = _core.Inbox(), select.poll()
    poll.register(inbox.fileno(), select.POLLIN)
    running = {key: reply._job for key, reply in enumerate(replies) if reply._job}
    for key, job in running.items():
        job.watch(inbox, key)
    while running:
        poll.poll()
        for key in inbox.drain():
            replies[key]._receive(running[key].take(False))
            if replies[key].finish:
                del running[key]
            else:
                running[key].watch(inbox, key)
