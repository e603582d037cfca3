"""Loads `mpk serve` with good, bad and abandoned requests and one NaN, on too small a cache.

It prints JSON, and fails unless every good request is answered, `repeatable` replies equal their
solo runs to the last bit of their logprobs, and memory and pages return to their start.
"""

import argparse
import asyncio
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import random_checkpoint
from http_client import Client, Json, Response, chat, served

KINDS = {"repeatable": 4, "ordinary": 4, "abandoned": 1, "bad": 1}
SOLO_RUNS = 48
CROWD_EVERY, CROWD_SIZE = 500, 32
# Each of the server's threads has a cache of the words that it has tokenised, of up to 3 MiB. With
# so few words, those caches and the 8 MiB of remembered messages stay well within the slack.
WORDS = 500
HOST_SLACK_MIB = 32
FEATURES: list[Json] = [
    {"temperature": 0},
    {"temperature": 0.8, "top_k": 20, "top_p": 0.9},
    {"temperature": 1, "top_k": 0, "min_p": 0.05, "repetition_penalty": 1.2},
    {"temperature": 1, "presence_penalty": 1, "frequency_penalty": 0.5, "top_logprobs": 5},
    {"temperature": 1, "structured_outputs": {"regex": "( [a-d]{1,3}){200}"}, "ignore_eos": False},
]


def gpu_mib() -> int | None:
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(int, subprocess.check_output(query, text=True).split()))


class Soak:
    def __init__(self, client: Client, words: list[str], context: int, cache: int) -> None:
        self.client, self.words, self.context, self.cache = client, words, context, cache
        self.solo: list[tuple[Json, Response]] = []
        self.passed = Counter[str]()
        self.failures: list[str] = []

    def request(self, draw: random.Random) -> Json:
        """Most share one of a few system prompts, so that the prefix cache is busy too."""
        topic, most = draw.randrange(8), self.context // 8
        system = random_checkpoint.text(self.words, topic * most // 7, topic)
        user = random_checkpoint.text(self.words, draw.randint(1, most), draw.random())
        request = chat(user, draw.randint(1, 64), system, stream=draw.random() < 0.5)
        return request | {"seed": draw.getrandbits(32), "logprobs": True} | draw.choice(FEATURES)

    async def meet_tokens(self, vocabulary: int) -> None:
        """The server remembers the bytes of each token that it has met. The last is the poison."""
        ids = list(range(vocabulary - 1))
        for start in range(0, len(ids), self.context):
            await self.client.echo(ids[start : start + self.context])

    async def run_solo(self) -> None:
        """The salt keeps each of them from the others' cache."""
        for index in range(SOLO_RUNS):
            request = self.request(random.Random(index)) | {"repeatable": True}
            response = await self.client.answer(request | {"cache_salt": str(index)})
            self.solo.append((request, response))

    async def repeatable(self, client: Client, draw: random.Random) -> None:
        request, alone = draw.choice(self.solo)
        response = await client.answer(request | {"stream": draw.random() < 0.5})
        if (response.text, response.logprobs) != (alone.text, alone.logprobs):
            pairs = zip(response.logprobs, alone.logprobs, strict=False)
            first = next(((i, a, b) for i, (a, b) in enumerate(pairs) if a != b), "its text")
            raise RuntimeError(f"it differs from its solo run, first at {first}")

    async def ordinary(self, client: Client, draw: random.Random) -> None:
        await client.answer(self.request(draw))

    async def crowd(self, client: Client, draw: random.Random) -> None:
        """Its choices outgrow the cache together, so that replies are set aside."""
        tokens = 4 * self.cache // (3 * CROWD_SIZE)
        await client.answer(chat("Hi", tokens, stream=False, n=CROWD_SIZE, temperature=1))

    async def abandoned(self, client: Client, draw: random.Random) -> None:
        """Some leave while they wait, and some while they run."""
        request = self.request(draw) | {"max_tokens": self.context // 2, "structured_outputs": None}
        with suppress(TimeoutError):
            async with asyncio.timeout(10 ** draw.uniform(-3.5, 0)):
                await client.answer(request | {"ignore_eos": True})

    async def bad(self, client: Client, draw: random.Random) -> None:
        good = self.request(draw)
        too_long = random_checkpoint.text(self.words, self.context + 1, 0)
        requests: list[Json | bytes] = [
            b'{"messages": [',
            chat(too_long, 1),
            good | {"top_p": 2},
            good | {"no_such_parameter": 1},
            good | {"logit_bias": {str(1 << 30): 1}},
            good | {"structured_outputs": {"regex": "("}},
        ]
        index = draw.randrange(len(requests))
        response = await client.post(requests[index])
        if response.status != 400 or not response.error:
            raise RuntimeError(f"number {index} got status {response.status}")

    async def nan(self, client: Client, draw: random.Random) -> None:
        around = random_checkpoint.text(self.words, self.context // 8, draw.random())
        response = await client.post(chat(around + random_checkpoint.POISON + around, 8))
        if response.status != 500 or not response.error:
            raise RuntimeError(f"it got status {response.status}")

    async def load(self, clients: int, count: int, with_nan: bool) -> None:
        kinds = random.Random(count).choices(list(KINDS), list(KINDS.values()), k=count)
        for index in range(100, count, CROWD_EVERY):
            kinds[index] = "crowd"
        if with_nan:
            kinds[count // 3] = "nan"
        work = enumerate(kinds)

        async def run(client: Client) -> None:
            for index, kind in work:
                try:
                    async with asyncio.timeout(60):
                        await getattr(self, kind)(client, random.Random(f"{count} {index}"))
                    self.passed[kind] += 1
                except Exception as error:
                    self.failures.append(f"{kind} request {index}: {error!r:.400}")
                    if isinstance(error, TimeoutError):
                        break
            client.close()

        await asyncio.gather(*(run(Client(self.client.port)) for _ in range(clients)))

    async def at_rest(self) -> Json:
        await asyncio.sleep(0.5)  # The server has yet to hear of the last clients that left.
        metrics = await self.client.metrics()
        return {
            "replies": int(metrics["mpk_replies_running"] + metrics["mpk_replies_waiting"]),
            "used_pages": int(metrics["mpk_cache_pages_used"]),
            "gpu_mib": gpu_mib(),
            "host_mib": round(metrics["process_resident_memory_bytes"] / 2**20),
        }


async def soak(options: argparse.Namespace, folder: Path) -> Json:
    config = random_checkpoint.read_config(options.model, options.tiny)
    words = random_checkpoint.write(folder, config, poisoned=True)[:WORDS]
    context, cache = (512, 4096) if options.tiny else (2048, 8192)
    async with served(folder, f"--context={context}", f"--cache={cache}") as client:
        test = Soak(client, words, context, cache)
        await test.meet_tokens(config["vocab_size"])
        await test.run_solo()
        # The start is taken once the server has made its threads and its buffers.
        await test.load(options.clients, options.requests // 10, with_nan=False)
        test.passed.clear()
        start, began = await test.at_rest(), time.perf_counter()
        print(f"warmed up: {start}", file=sys.stderr, flush=True)
        await test.load(options.clients, options.requests, with_nan=True)
        seconds = time.perf_counter() - began
        end, metrics = await test.at_rest(), await client.metrics()
    checks = {
        "requests": test.passed.total() == options.requests and not test.failures,
        "pages": end["replies"] == end["used_pages"] == start["used_pages"] == 0,
        "gpu_memory": end["gpu_mib"] == start["gpu_mib"],
        "host_memory": end["host_mib"] <= start["host_mib"] + HOST_SLACK_MIB,
        "cache_ran_out": metrics["mpk_preemptions_total"] > 0,
    }
    totals = ("preemptions", "prompt_tokens", "cached_tokens", "generated_tokens")
    return {
        "passed": all(checks.values()),
        "checks": checks,
        "seconds": round(seconds, 1),
        "requests": test.passed,
        "failures": len(test.failures),
        "first_failures": test.failures[:8],
        "start": start,
        "end": end,
        **{name: int(metrics[f"mpk_{name}_total"]) for name in totals},
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="Qwen3-0.6B", help="a dense one in graphs/models")
    parser.add_argument("--requests", type=int, default=5000)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--tiny", action="store_true", help="shrink the model, for a CPU")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        report = asyncio.run(soak(options, Path(work) / "model"))
    print(json.dumps(report, indent=2))
    return 0 if report["passed"] else 1


if __name__ == "__main__":
    sys.exit(main())
