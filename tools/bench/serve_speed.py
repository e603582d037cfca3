"""Times whole requests through `mpk serve`, on random weights, and prints JSON."""

import argparse
import asyncio
import json
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from itertools import pairwise
from pathlib import Path
from statistics import median

import random_checkpoint
from http_client import Client, Json, Response, chat, served
from native_rate import native_rate

SMALL_CONTEXT = 8192
SAMPLING = {"temperature": 0.7, "top_k": 20, "top_p": 0.8, "seed": 1}
PENALTIES = {"repetition_penalty": 1.1, "presence_penalty": 0.5, "frequency_penalty": 0.5}
LOGPROBS = {"logprobs": True, "top_logprobs": 20}
RECORD = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 30},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "role": {"enum": ["admin", "user", "guest"]},
    },
    "required": ["name", "age", "role"],
    "additionalProperties": False,
}
SCHEMA = {"type": "array", "items": RECORD, "minItems": 100}  # Longer than any timed reply.


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def rate(response: Response) -> float:
    """In tokens per second, from the first event to the last."""
    return int(response.usage["completion_tokens"] - 1) / (response.times[-1] - response.times[0])


def slower(base: float, other: float) -> float:
    return 100 * (base / other - 1)


async def hear(stream: Response, task: asyncio.Task[Response], more: int) -> None:
    """Waits for more events of the stream that the task reads."""
    goal = len(stream.times) + more
    while len(stream.times) < goal:
        if task.done():
            raise task.exception() or RuntimeError("the stream ended too early")
        await asyncio.sleep(0.001)


class Cases:
    """Each figure is the median of a few rounds. `shrink` divides every length."""

    def __init__(self, client: Client, folder: Path, words: list[str], shrink: int) -> None:
        self.client, self.folder, self.words, self.shrink = client, folder, words, shrink
        self.texts = 0

    def text(self, tokens: int) -> str:
        """A new one each time, so that the prefix cache holds none of it."""
        self.texts += 1
        return random_checkpoint.text(self.words, max(tokens // self.shrink, 1), self.texts)

    async def engine_seconds(self, name: str) -> float:
        return (await self.client.metrics())[f"mpk_{name}_seconds_sum"]

    async def added_to_first_token(self) -> Json:
        """The client's time less the engine's, so it includes the template and the tokenizer."""
        added, whole = [], []
        for _ in range(21):
            before = await self.engine_seconds("first_token")
            response = await self.client.answer(chat(self.text(100), 2))
            whole.append(response.times[0])
            added.append(whole[-1] - (await self.engine_seconds("first_token") - before))
        return {"ms": 1e3 * median(added), "first_token_ms": 1e3 * median(whole)}

    async def second_user(self) -> Json:
        firsts, seconds, engine = [], [], []
        for _ in range(5):
            system = self.text(4000)
            first = await self.client.answer(chat(self.text(16), 2, system))
            before = await self.engine_seconds("first_token")
            second = await self.client.answer(chat(self.text(16), 2, system))
            engine.append(await self.engine_seconds("first_token") - before)
            firsts.append(first.times[0])
            seconds.append(second.times[0])
        return {
            "ms": 1e3 * median(seconds),
            "engine_ms": 1e3 * median(engine),
            "first_user_ms": 1e3 * median(firsts),
            "prompt_tokens": second.usage["prompt_tokens"],
            **second.usage["prompt_tokens_details"],
        }

    async def longest_pause(self) -> Json:
        pauses, arrivals = [], []
        for _ in range(3):
            stream, listener = Response(), Client(self.client.port)
            task = asyncio.create_task(listener.answer(chat(self.text(100), 4000), stream))
            await hear(stream, task, 8)
            arrivals.append((await self.client.answer(chat(self.text(8000), 1))).times[0])
            await hear(stream, task, 8)
            task.cancel()
            pauses.append(max(b - a for a, b in pairwise(stream.times)))
        return {"ms": 1e3 * median(pauses), "its_first_token_ms": 1e3 * median(arrivals)}

    async def features(self) -> Json:
        schema = {"type": "json_schema", "json_schema": {"name": "people", "schema": SCHEMA}}
        kinds: dict[str, Json] = {
            "plain": {},
            "penalties_and_logprobs": PENALTIES | LOGPROBS,
            "json_schema": {"response_format": schema, "ignore_eos": False},
        }
        rates: dict[str, list[float]] = {name: [] for name in kinds}
        for _ in range(3):
            for name, more in kinds.items():
                request = chat(self.text(100), 256 // self.shrink) | SAMPLING | more
                response = await self.client.answer(request)
                if "logprobs" in more and len(response.logprobs) != request["max_tokens"]:
                    raise RuntimeError("a token has no logprobs")
                if "response_format" in more and not response.text.lstrip().startswith("["):
                    raise RuntimeError(f"the reply breaks its schema: {response.text:.80}")
                rates[name].append(rate(response))
        plain = median(rates.pop("plain"))
        costs = {f"{name}_percent": slower(plain, median(rates[name])) for name in rates}
        return {"plain_tokens_per_s": plain} | costs

    async def one_request(self) -> Json:
        """The template adds a few tokens to the prompt."""
        requests = [chat(self.text(512), 128 // self.shrink) for _ in range(3)]
        return {"ms": 1e3 * median([(await self.client.answer(r)).times[-1] for r in requests])}

    async def many_at_once(self) -> Json:
        """The template adds a few tokens to each prompt."""
        requests = [chat(self.text(1024), 128 // self.shrink) for _ in range(64)]
        start = time.perf_counter()
        responses = await asyncio.gather(*(Client(self.client.port).answer(r) for r in requests))
        return {
            "seconds": time.perf_counter() - start,
            "median_first_token_ms": 1e3 * median(response.times[0] for response in responses),
            "prompt_tokens": responses[0].usage["prompt_tokens"],
        }

    async def stream(self) -> Json:
        count, rates, engine = 1000 // self.shrink, [], []
        for _ in range(3):
            before = await self.engine_seconds("token")
            response = await self.client.answer(chat(self.text(16), count, temperature=0))
            rates.append(rate(response))
            engine.append(1 / (await self.engine_seconds("token") - before))
        prompt = list(range(response.usage["prompt_tokens"]))
        native = await asyncio.to_thread(native_rate, self.folder, prompt, count, SMALL_CONTEXT)
        return {
            "percent": slower(native, median(rates)),
            "tokens_per_s": median(rates),
            "engine_tokens_per_s": median(engine),
            "mpk_generate_tokens_per_s": native,
        }


async def measure(case: Callable[[], Awaitable[Json]]) -> Json:
    """A case that fails does not cost the others."""
    try:
        async with asyncio.timeout(90):
            result = {name: round(value, 2) for name, value in (await case()).items()}
    except Exception as error:
        result = {"error": repr(error)}
    note(f"{case.__name__}: {result}")
    return {case.__name__: result}


async def benchmark(options: argparse.Namespace, work: Path) -> Json:
    async def start(stack: AsyncExitStack, role: str, name: str, *flags: str) -> Cases:
        folder, config = work / role, random_checkpoint.read_config(name, options.tiny)
        words = await asyncio.to_thread(random_checkpoint.write, folder, config)
        note(f"wrote {name} after {time.perf_counter() - began:.0f} s")
        # A random model repeats itself, and lookup would make it seem faster than it is.
        client = await stack.enter_async_context(served(folder, "--draft=none", *flags))
        await client.answer(chat("Hello", 8))
        note(f"{name} answers after {time.perf_counter() - began:.0f} s")
        return Cases(client, folder, words, 16 if options.tiny else 1)

    began = time.perf_counter()
    report: Json = {"model": options.model, "small_model": options.small_model}
    async with AsyncExitStack() as stack:
        # Both load at once, so their caches have fixed sizes. An idle server leaves the GPU alone.
        async with asyncio.TaskGroup() as group:
            flags = "--context=16384", "--cache=131072"
            loads_large = group.create_task(start(stack, "large", options.model, *flags))
            flags = f"--context={SMALL_CONTEXT}", f"--cache={SMALL_CONTEXT}"
            loads_small = group.create_task(start(stack, "small", options.small_model, *flags))
        large, small = loads_large.result(), loads_small.result()
        for case in (
            large.added_to_first_token,
            large.second_user,
            large.longest_pause,
            large.features,
            large.one_request,
            large.many_at_once,
            small.stream,
        ):
            report |= await measure(case)
    return report | {"seconds": round(time.perf_counter() - began)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="Qwen3-8B", help="a dense one in graphs/models")
    parser.add_argument("--small-model", default="Qwen3-0.6B", help="for the rate of a stream")
    parser.add_argument("--tiny", action="store_true", help="shrink everything, for a CPU")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        report = asyncio.run(benchmark(options, Path(work)))
    print(json.dumps(report, indent=2))
    return any(isinstance(result, dict) and "error" in result for result in report.values())


if __name__ == "__main__":
    sys.exit(main())
