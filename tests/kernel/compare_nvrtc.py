"""Builds the same kernels with several NVRTC versions. Fails if their machine code differs much.

A compiler that stops folding a constant shows as more instructions, loads and calls. Such a kernel
is still right, but it can be three times slower.
"""

import argparse
import itertools
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ["graphs/mlp.json", "graphs/models/Qwen3-0.6B"]
RUNGS = [90, 120]
# A pattern for the opcodes, and by how many two counts may differ beside SHARE of the smaller one.
MEASURES = {
    "instructions": (r"\w+", 0),
    "loads": (r"LDG|LDL|LD", 4),  # From global or local memory.
    "calls": (r"CALL", 2),
}
SHARE = 0.1


def build(args, nvrtc, source, cc):
    """The plan's kernels, each with the rest of the file behind it."""
    with tempfile.TemporaryDirectory() as work:
        plan = Path(work) / "plan"
        # A preloaded library comes before the program's own search path. It opens its builtins.
        environment = {"LD_PRELOAD": f"{nvrtc}/libnvrtc.so.13", "LD_LIBRARY_PATH": str(nvrtc)}
        subprocess.run(
            [args.build / "bin/mpk-compile", ROOT / source, f"--cc={cc}", "--sms=132", "-o", plan],
            env=os.environ | environment | {"MPK_CACHE_DIR": str(args.build / "kernel-cache")},
            stdout=subprocess.DEVNULL,
            check=True,
        )
        data = plan.read_bytes()
    kernels = [data[match.start() :] for match in re.finditer(b"\x7fELF", data)]
    versions = {re.search(rb"release (\d+\.\d+)", kernel)[1].decode() for kernel in kernels}
    if len(versions) != 1 or not any(nvrtc.glob(f"libnvrtc-builtins.so.{min(versions)}")):
        sys.exit(f"{source}: expected kernels from {nvrtc}, but found those of {versions}")
    return min(versions), [measure(args, kernel) for kernel in kernels]


def measure(args, kernel):
    with tempfile.NamedTemporaryFile() as file:
        file.write(kernel)
        file.flush()
        text = subprocess.check_output([args.nvdisasm, "-c", file.name], text=True)
    opcodes = re.findall(r"^\s+/\*[0-9a-f]+\*/\s+(?:@\S+\s+)?(\w+)", text, re.MULTILINE)
    if "LDG" not in opcodes:
        sys.exit("the disassembly has no load, so it was not understood")
    return {
        name: sum(bool(re.fullmatch(pattern, opcode)) for opcode in opcodes)
        for name, (pattern, _) in MEASURES.items()
    }


def judge(title, kernels):
    """Prints one line for a kernel, given its counts under each NVRTC."""
    parts, failed = [], []
    for name, (_, slack) in MEASURES.items():
        counts = [kernel[name] for kernel in kernels]
        parts.append(f"{' / '.join(map(str, counts))} {name}")
        if max(counts) > min(counts) * (1 + SHARE) + slack:
            failed.append(name)
    verdict = f"FAILED in {', '.join(failed)}" if failed else "PASSED"
    print(f"{title}: {', '.join(parts)}: {verdict}", flush=True)
    return not failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nvrtc", nargs="+", type=Path, help="folders that have libnvrtc.so.13")
    parser.add_argument("--nvdisasm", default="nvdisasm")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    args = parser.parse_args()
    verdicts = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        builds = {
            case: [pool.submit(build, args, nvrtc.resolve(), *case) for nvrtc in args.nvrtc]
            for case in itertools.product(SOURCES, RUNGS)
        }
        for (source, cc), results in builds.items():
            versions, plans = zip(*(result.result() for result in results), strict=True)
            if len(set(versions)) < 2:
                sys.exit(f"there is only NVRTC {versions[0]} to compare")
            for index, kernels in enumerate(zip(*plans, strict=True)):
                title = f"{source}, cc{cc}, kernel {index}, NVRTC {' / '.join(versions)}"
                verdicts.append(judge(title, kernels))
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
