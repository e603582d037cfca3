"""What the choices of both endpoints share."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator

from .._core import Logprobs
from .._llm import LLM
from .._reply import Reply
from .parameters import Json

_LEAST_LOGPROB = -9999.0  # JSON has no infinity.


class Choice(ABC):
    """One reply, as an element of a response's `choices`."""

    def __init__(self, llm: LLM, reply: Reply, index: int, with_logprobs: bool) -> None:
        self._llm, self.reply, self._index = llm, reply, index
        self._with_logprobs, self._scored = with_logprobs, 0

    @abstractmethod
    def pieces(self) -> AsyncIterator[Json]:
        """For a stream. The last one has the finish_reason."""

    @abstractmethod
    async def whole(self) -> Json: ...

    def _finish_reason(self) -> str:
        return "length" if self.reply.finish == "length" else "stop"

    def _new_logprobs(self) -> list[Logprobs]:
        new = self.reply.logprobs[self._scored :]
        self._scored += len(new)
        return new


def token_text(data: bytes) -> str:
    """A token that holds part of a character is spelled out in bytes, as OpenAI does."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)


def finite(logprob: float) -> float:
    return max(logprob, _LEAST_LOGPROB)
