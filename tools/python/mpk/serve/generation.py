"""The life of a request for completions: admission, its replies, and its end."""

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from .._core import InputError
from .._llm import LLM
from . import limits
from .answer import Answer
from .chat import ChatRequest
from .choice import Choice
from .completions import TextRequest
from .errors import ApiError, explain
from .metrics import Metrics
from .parameters import parse

ENDPOINTS: dict[str, type[ChatRequest | TextRequest]] = {
    "/v1/chat/completions": ChatRequest,
    "/v1/completions": TextRequest,
}
_CLIENT_LEFT = 499
_QUICK_BYTES = 4096  # A plain request of this size takes a few milliseconds to start, at most.


class Generation:
    """The ASGI application behind the ENDPOINTS."""

    def __init__(self, llm: LLM, name: str, queue: int, metrics: Metrics) -> None:
        self._llm, self._name, self._metrics = llm, name, metrics
        self._free = self._places_in_all = llm.batch + queue
        self._most = min(limits.CHOICES, self._free)
        with suppress(InputError):  # The first use compiles the chat template, which is not quick.
            llm.encode("Hello")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer, status = Answer(send), 200
        try:
            body = await _read(Request(scope, receive))
            request = parse(body, ENDPOINTS[scope["path"]])
            if request.model is not None:
                self.check_model(request.model)
            with self._places(request.count()):
                started = request.start(self._llm) if self._is_quick(request, body) else None
                await _while_connected(self._generate(request, started, answer), receive)
        except ClientDisconnect:
            status = _CLIENT_LEFT
        except (Exception, asyncio.CancelledError) as cause:
            error = explain(cause)
            status = error.status
            answer.fail(error)
        self._metrics.count(status)
        await answer.end()

    def check_model(self, name: str) -> None:
        if name != self._name:
            message = f"this server has the model {self._name}, not {name:.200}"
            raise ApiError(message, "model", 404, "model_not_found")

    @contextmanager
    def _places(self, count: int) -> Iterator[None]:
        if count > self._most:
            raise ApiError(f"the request has {count} choices, and the limit is {self._most}", "n")
        if count > self._free:
            raise ApiError("the queue is full", status=429, code="queue_full")
        self._free -= count
        try:
            yield
        finally:
            self._free += count

    def _is_quick(self, request: ChatRequest | TextRequest, body: bytes) -> bool:
        """A quick request starts on the event loop, so its first token waits for no thread to wake.

        It must be the server's only reply, or a burst of them would pause the streams.
        """
        is_alone = self._free == self._places_in_all - 1
        return is_alone and len(body) <= _QUICK_BYTES and request.is_plain()

    async def _generate(
        self, request: ChatRequest | TextRequest, started: list[Choice] | None, answer: Answer
    ) -> None:
        # Tokenising and compiling a grammar can be slow. If the client leaves meanwhile, the
        # replies are dropped, which stops them.
        choices = started or await asyncio.to_thread(request.start, self._llm)
        try:
            await answer.deliver(request, choices, self._name)
        finally:
            for choice in choices:
                choice.reply.close()
                self._metrics.observe(choice.reply)


async def _while_connected(task: Coroutine[Any, Any, None], receive: Receive) -> None:
    work = asyncio.create_task(task)
    # After the body, the only message is that the client has left.
    left = asyncio.ensure_future(receive())
    try:
        done, _ = await asyncio.wait([work, left], return_when=asyncio.FIRST_COMPLETED)
    finally:
        work.cancel()
        left.cancel()
    if work not in done:
        raise ClientDisconnect
    work.result()


async def _read(request: Request) -> bytes:
    """A page's form can post any bytes, but cannot call them JSON."""
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind != "application/json":
        raise ApiError("the Content-Type must be application/json", status=415)
    too_large = f"the body is larger than the limit of {limits.BODY_BYTES} bytes"
    if int(request.headers.get("content-length", 0)) > limits.BODY_BYTES:
        raise ApiError(too_large, status=413)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limits.BODY_BYTES:
            raise ApiError(too_large, status=413)
    return bytes(body)
