"""mpk doctor. Each check is a process of its own, so that one fault does not hide the rest."""

import json
import platform
import subprocess
import time
from pathlib import Path

from . import _core
from ._programs import HOME

# The float64 reference takes minutes at a real model's size.
_MOST = {"layers": 2, "hidden": 1024, "inter": 2048}
_PATIENCE_S = 600


def _describe_machine() -> tuple[list[str], bool]:
    """Also says whether mpk can use what is there."""
    nvrtc = "{}.{}".format(*_core.nvrtc_version())
    system = f"Python {platform.python_version()}, {platform.platform()}"
    lines = [f"mpk {_core.version}, NVRTC {nvrtc}, {system}"]
    major, minor = _core.driver_version()
    release = Path("/sys/module/nvidia/version")
    name = f"{release.read_text().strip()}, " if release.exists() else ""
    lines.append(f"driver: {name}for CUDA {major}.{minor}" if major else "driver: none")
    try:
        gpu = _core.find_gpu()
        if gpu is None:
            return [*lines, "GPU: none, so graphs run on the host executor"], True
        lines.append(
            f"GPU: {gpu.name}, cc{gpu.cc}, {gpu.sms} SMs, {gpu.shared_bytes} bytes of shared memory"
        )
        rung = _core.find_rung(gpu.cc)
    except _core.Error as error:
        return [*lines, f"FAILED: {error}"], False
    copies = "TMA" if rung.bulk_copy else "cp.async"
    lines.append(
        f"rung: {rung.target}, {rung.task_set} tasks, {copies}, {rung.shared_bytes} shared bytes"
    )
    return lines, True


def _run(title: str, program: str, *arguments: str | Path) -> tuple[bool, list[str]]:
    """Returns whether it passed, and what a bug report should say of it."""
    print(f"{title:<28}", end="", flush=True)
    start = time.perf_counter()
    command = [HOME / "bin" / program, *arguments, "--json"]
    try:
        done = subprocess.run(
            command, capture_output=True, errors="replace", timeout=_PATIENCE_S, check=False
        )
    except subprocess.TimeoutExpired:
        print("FAILED")
        return False, [f"{title}: no result after {_PATIENCE_S} s"]
    notes = done.stderr.splitlines()[:2]
    report = json.loads(done.stdout or "{}")
    if "first_divergence" in report:
        notes.append(f"first to diverge is {report['first_divergence']}")
    if done.returncode != 0 and not notes:
        notes.append(f"exit status {done.returncode}")
    errors = [output["relative_l2"] for output in report.get("outputs", [])]
    error = f", relative L2 {max(errors):.1e}" if errors and done.returncode == 0 else ""
    print(
        f"{'FAILED' if done.returncode else 'passed'} in {time.perf_counter() - start:.1f} s{error}"
    )
    return done.returncode == 0, [f"{title}: {note}" for note in notes]


def doctor(cc: int | None) -> int:
    lines, usable = _describe_machine()
    print(*lines, "", sep="\n")
    if not usable:
        return 1
    rung = [] if cc is None else ["--cc", str(cc)]
    results = [_run("building a kernel", "mpk-compile", HOME / "graphs/diamond.json", *rung)]
    for graph in sorted((HOME / "graphs").glob("*.json")):
        dims = json.loads(graph.read_bytes()).get("dims", {})
        smaller = [
            f"--dim={name}={most}" for name, most in _MOST.items() if dims.get(name, 0) > most
        ]
        results.append(_run(graph.name, "mpk-run", graph, "--test", *smaller, *rung))
    passed = sum(ok for ok, _ in results)
    lines += [note for _, notes in results for note in notes][:8]
    lines.append(f"{passed} of {len(results)} checks passed" + (f" as cc{cc}" if rung else ""))
    print("\nFor a bug report:", *lines, sep="\n  ")
    return 0 if passed == len(results) else 1
