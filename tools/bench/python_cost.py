"""What Python adds: the host's time for a call, and a stream's rate beside mpk-generate's."""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import mpk
import torch
from native_rate import native_rate

CALLS, ROUNDS = 200, 50


def host_us(call: Callable[[], object]) -> float:
    """A round is shorter than the stream's queue, so no call waits for the GPU."""
    times = []
    for _ in range(ROUNDS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        times.append((time.perf_counter() - start) / CALLS * 1e6)
    return statistics.median(times)


def time_calls() -> None:
    graph = mpk.Graph()
    graph.output(graph.linear(graph.input("x", [8, 1024]), weight=graph.weight("w", [1024, 1024])))
    x, y, w = (torch.randn(n, 1024, device="cuda", dtype=torch.bfloat16) for n in (8, 8, 1024))
    program = mpk.compile(graph, {"w": w})
    print(f"program(x)          {host_us(lambda: program(x)):5.1f} us")
    print(f"program(x=x)        {host_us(lambda: program(x=x)):5.1f} us")
    print(f"program(x, out=y)   {host_us(lambda: program(x, out=y)):5.1f} us")
    print(f"F.linear(x, w)      {host_us(lambda: torch.nn.functional.linear(x, w)):5.1f} us")


def time_streams(folder: Path, count: int, context: int) -> None:
    llm = mpk.LLM(folder, context=context, draft="none")
    prompt = "Once upon a time"
    for _ in range(3):
        reply = llm.stream(prompt, raw=True, temperature=0, max_new=count)
        for _ in reply:
            pass
    native = native_rate(folder, llm.tokenizer.encode(prompt), len(reply.tokens), context)
    print(f"LLM.stream          {reply.tokens_per_second:.1f} tokens/s over {len(reply.tokens)}")
    print(f"mpk-generate        {native:.1f} tokens/s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, nargs="?", help="a checkpoint's folder")
    parser.add_argument("--tokens", type=int, default=1000)
    parser.add_argument("--context", type=int, default=8192)
    options = parser.parse_args()
    time_calls()
    if options.model:
        time_streams(options.model, options.tokens, options.context)
