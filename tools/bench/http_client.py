"""Starts `mpk serve` and calls it, with the standard library alone."""

import asyncio
import json
import re
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]


@dataclass
class Response:
    status: int = 0
    events: list[Json] = field(default_factory=list)  # Only one, unless it was a stream.
    times: list[float] = field(default_factory=list)  # Of each event, in seconds from the request.

    @property
    def error(self) -> Json | None:
        return self.events[-1].get("error")

    @property
    def usage(self) -> Json:
        return dict(self.events[-1]["usage"])

    @property
    def choices(self) -> list[Json]:
        return [choice for event in self.events for choice in event["choices"]]

    @property
    def text(self) -> str:
        parts = (choice["delta" if "delta" in choice else "message"] for choice in self.choices)
        return "".join(part.get("content") or "" for part in parts)

    @property
    def logprobs(self) -> list[Json]:
        lists = (choice["logprobs"]["content"] for choice in self.choices if choice["logprobs"])
        return [entry for entries in lists for entry in entries]


def chat(user: str, max_tokens: int, system: str = "", stream: bool = True, **more: Any) -> Json:
    """A request for exactly that many tokens."""
    messages = [{"role": "system", "content": system}] if system else []
    messages.append({"role": "user", "content": user})
    request = {"messages": messages, "max_tokens": max_tokens, "ignore_eos": True, "stream": stream}
    return request | {"stream_options": {"include_usage": True}} | more


class Client:
    """One connection, which it keeps open from request to request."""

    def __init__(self, port: int) -> None:
        self.port = port
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()
        self._streams = None

    async def post(self, request: Json | bytes, response: Response | None = None) -> Response:
        """Cancelling it leaves the server as a client would. `response` fills as events come."""
        response = response or Response()
        body = request if isinstance(request, bytes) else json.dumps(request).encode()
        start, rest = time.perf_counter(), b""
        try:
            async for response.status, data in self._exchange("POST /v1/chat/completions", body):
                now = time.perf_counter() - start
                *events, rest = (rest + data).split(b"\n\n")
                if rest.startswith(b"{"):
                    events, rest = [rest], b""
                for event in events:
                    if event != b"data: [DONE]":
                        response.events.append(json.loads(event.removeprefix(b"data: ")))
                        response.times.append(now)
        except BaseException:
            self.close()
            raise
        return response

    async def answer(self, request: Json, response: Response | None = None) -> Response:
        """Of a request that has to succeed."""
        response = await self.post(request, response)
        if response.error:
            raise RuntimeError(f"status {response.status}: {response.error['message']}")
        count, asked = response.usage["completion_tokens"], request["max_tokens"]
        if count != asked * request.get("n", 1):
            raise RuntimeError(f"the replies have {count} tokens, not {asked} each")
        return response

    async def echo(self, ids: list[int]) -> None:
        """Has the server spell out these tokens."""
        body = json.dumps({"prompt": ids, "echo": True, "max_tokens": 0}).encode()
        [(status, data)] = [part async for part in self._exchange("POST /v1/completions", body)]
        if status != 200:
            raise RuntimeError(f"status {status}: {data.decode()}")

    async def metrics(self) -> dict[str, float]:
        text = b"".join([data async for _, data in self._exchange("GET /metrics", b"")]).decode()
        return {name: float(value) for name, value in re.findall(r"(?m)^([^#\s]+) (\S+)$", text)}

    async def _exchange(self, line: str, body: bytes) -> AsyncIterator[tuple[int, bytes]]:
        if not self._streams or self._streams[0].at_eof():
            self._streams = await asyncio.open_connection("127.0.0.1", self.port)
        reader, writer = self._streams
        fields = f"host: 127.0.0.1\r\ncontent-type: application/json\r\ncontent-length: {len(body)}"
        writer.write(f"{line} HTTP/1.1\r\n{fields}\r\n\r\n".encode() + body)
        head = await reader.readuntil(b"\r\n\r\n")
        status = int(head.split()[1])
        if length := re.search(rb"content-length: (\d+)", head):
            yield status, await reader.readexactly(int(length[1]))
            return
        while size := int(await reader.readline(), 16):
            yield status, (await reader.readexactly(size + 2))[:-2]
        await reader.readline()


@asynccontextmanager
async def served(folder: Path, *flags: object) -> AsyncIterator[Client]:
    """The server's log goes on to standard error."""
    command = ["-m", "mpk", "serve", str(folder), "--port=0", "--drain=5", *map(str, flags)]
    process = await asyncio.create_subprocess_exec(
        sys.executable, *command, stderr=asyncio.subprocess.PIPE
    )
    port = asyncio.get_running_loop().create_future()

    async def read_log() -> None:
        assert process.stderr
        async for line in process.stderr:
            print(line.decode(), end="", file=sys.stderr, flush=True)
            if found := re.match(rb"Serving .*:(\d+)/v1", line):
                port.set_result(int(found[1]))
        if not port.done():
            port.set_exception(RuntimeError("the server did not start"))

    log = asyncio.create_task(read_log())
    try:
        yield Client(await port)
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        try:
            await asyncio.wait_for(process.wait(), 15)
        except TimeoutError:
            process.kill()
        await log
