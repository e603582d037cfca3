"""Sends the choices of one request, whole or as server-sent events."""

import asyncio
import secrets
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar

from msgspec.json import encode
from starlette.responses import Response
from starlette.types import Send

from .chat import ChatRequest
from .choice import Choice
from .completions import TextRequest
from .errors import ApiError
from .parameters import Json

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # Or nginx would hold the events back.
]

T = TypeVar("T")


class Answer:
    """A stream's headers wait for its first token. Until then a failure still gets its own status,
    and a router can try another replica.

    The last bytes wait for `end`, so that a client's next request finds this one's place free."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._streaming = False
        self._last: Response | bytes | None = None  # A whole response, or a stream's last event.

    async def deliver(
        self, request: ChatRequest | TextRequest, choices: Sequence[Choice], model: str
    ) -> None:
        head: Json = {
            "id": f"{request.ID}-{secrets.token_hex(12)}",
            "object": request.CHUNK if request.stream else request.OBJECT,
            "created": int(time.time()),
            "model": model,
        }
        if not request.stream:
            wholes = await _for_each(choices, lambda choice: choice.whole())
            body = head | {"choices": wholes, "usage": _usage(choices, request.n)}
            self._last = Response(encode(body), media_type="application/json")
            return
        if with_usage := request.stream_options.include_usage:
            head["usage"] = None

        async def forward(choice: Choice) -> None:
            async for piece in choice.pieces():
                await self._event(encode(head | {"choices": [piece]}))

        await _for_each(choices, forward)
        if with_usage:
            await self._event(encode(head | {"choices": [], "usage": _usage(choices, request.n)}))
        self._last = b"[DONE]"

    def fail(self, error: ApiError) -> None:
        self._last = encode(error.body()) if self._streaming else error.response()

    async def end(self) -> None:
        if isinstance(self._last, bytes):
            await self._event(self._last, more=False)
        elif self._last:
            await self._start(self._last.status_code, self._last.raw_headers)
            await self._send({"type": "http.response.body", "body": self._last.body})

    async def _start(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def _event(self, data: bytes, more: bool = True) -> None:
        if not self._streaming:
            self._streaming = True
            await self._start(200, _STREAM_HEADERS)
        body = b"data: %b\n\n" % data
        await self._send({"type": "http.response.body", "body": body, "more_body": more})


async def _for_each(
    choices: Sequence[Choice], work: Callable[[Choice], Coroutine[Any, Any, T]]
) -> list[T]:
    """The first failure ends them all."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(work(choice)) for choice in choices]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]


def _usage(choices: Sequence[Choice], n: int) -> Json:
    """A prompt counts once, however many choices it has."""
    prompt = sum(choice.reply.prompt_tokens for choice in choices[::n])
    cached = sum(choice.reply.cached_tokens for choice in choices[::n])
    new = sum(len(choice.reply.tokens) for choice in choices)
    drafted = sum(choice.reply.drafted_tokens for choice in choices)
    accepted = sum(choice.reply.accepted_tokens for choice in choices)
    return {
        "prompt_tokens": prompt,
        "completion_tokens": new,
        "total_tokens": prompt + new,
        "prompt_tokens_details": {"cached_tokens": cached},
        "draft_tokens_details": {"drafted_tokens": drafted, "accepted_tokens": accepted},
    }
