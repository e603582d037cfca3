"""Times small PyTorch modules at batch 1: eager, through torch.compile, and as one kernel.

Each is replayed from a CUDA graph. It fails if mpk's results differ, if it is not 1.3 times as fast
as the better of the others, or if it compiles for 20 s.
"""

import argparse
import importlib
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import mpk
import torch
from torch_peer import replay_microseconds

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests/python"))
build = importlib.import_module("torch_models").build

MODELS = ("policy", "minilm", "gpt2", "whisper")
LEAST_SPEEDUP, MOST_SECONDS = 1.3, 20
# Relative L2 errors, between two results of that type.
BOUNDS = {"float32": 1e-5, "float16": 1e-2, "bfloat16": 5e-2}


def measure(name: str, dtype: str) -> bool:
    def fresh() -> tuple[Any, tuple[Any, ...]]:
        """A decode step moves on with each replay, so each way starts from an empty cache."""
        module, calls = build(name, getattr(torch, dtype), "cuda", size="full")
        return module, tuple(x.int() if x.dtype is torch.int64 else x for x in calls[0])

    def microseconds(function: Any) -> float:
        return replay_microseconds(lambda: function(*inputs))

    module, inputs = fresh()
    start = time.perf_counter()
    program = mpk.from_torch(module, inputs, device="gpu")
    seconds = time.perf_counter() - start
    expected = module(*inputs).float()
    error = float((program(*inputs).float() - expected).norm() / expected.norm())
    own, eager = microseconds(program), microseconds(module)
    program.synchronize()
    compiled = microseconds(torch.compile(fresh()[0], mode="max-autotune-no-cudagraphs"))
    speedup = min(eager, compiled) / own
    print(
        f"| {name} | {dtype} | {eager:.1f} | {compiled:.1f} | {own:.1f} | {speedup:.2f} "
        f"| {seconds:.1f} | {error:.1e} |",
        flush=True,
    )
    return speedup >= LEAST_SPEEDUP and seconds < MOST_SECONDS and error <= BOUNDS[dtype]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--dtypes", nargs="+", choices=BOUNDS, default=["float32", "bfloat16"])
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("it needs a GPU, and a PyTorch that is built for it")
    print("| Module | Type | Eager, us | Compiled, us | mpk, us | Gain | Build, s | Error |")
    print("|---|---|---:|---:|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as cache, torch.no_grad():
        os.environ["MPK_CACHE_DIR"] = cache  # So that each kernel is built.
        passed = [measure(name, dtype) for name in options.models for dtype in options.dtypes]
    sys.exit(not all(passed))
