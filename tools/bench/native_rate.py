"""The rate of a stream from mpk-generate."""

import subprocess
import time
from pathlib import Path

import mpk


def native_rate(folder: Path, prompt: list[int], count: int, context: int) -> float:
    """From the first token that it prints to the last."""
    command: list[str | Path] = [Path(mpk.__file__).parent / "bin/mpk-generate", folder]
    command += ["--tokens", ",".join(map(str, prompt)), "--max-new", str(count), "--ignore-eos"]
    command += ["--dim", f"context={context}", "--draft", "none"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        process.stdout.readline()
        process.stdout.read(1)
        start = time.perf_counter()
        process.stdout.readline()
        return (count - 1) / (time.perf_counter() - start)
