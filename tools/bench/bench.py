"""Times the read limit, mpk and PyTorch on one GPU, and prints a Markdown table."""

import argparse
import importlib.util
import json
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
GRAPHS = ("mlp", "diamond", "mlp_stack")
DEFAULT_BATCH = 8
DEFAULT_CASES = ("mlp", "diamond", "mlp_stack:1", "mlp_stack:8", "mlp_stack:64")
REHEARSED_CC = 120


class BenchError(Exception):
    """A measurement that could not be made, or must not be reported."""


class Case(NamedTuple):
    name: str
    graph: str
    batch: int


def parse_case(text: str) -> Case:
    match = re.fullmatch(r"(\w+)(?::([1-9]\d*))?", text)
    if not match or match[1] not in GRAPHS:
        raise argparse.ArgumentTypeError(
            f'"{text}" is not GRAPH or GRAPH:BATCH, with GRAPH one of {", ".join(GRAPHS)}'
        )
    return Case(text, match[1], int(match[2] or DEFAULT_BATCH))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases",
        nargs="*",
        type=parse_case,
        default=[parse_case(name) for name in DEFAULT_CASES],
        metavar="GRAPH[:BATCH]",
        help=f"default: {' '.join(DEFAULT_CASES)}; BATCH defaults to {DEFAULT_BATCH}",
    )
    parser.add_argument(
        "--build", type=Path, default=ROOT / "build", metavar="DIR", help="holds bin/mpk-run"
    )
    parser.add_argument("--no-peers", action="store_true", help="leave out PyTorch")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    args = parser.parse_args()
    if not (args.build / "bin/mpk-run").is_file():
        parser.error(f"{args.build} has no bin/mpk-run; run `tools/dev build` first")
    if not args.no_peers and importlib.util.find_spec("torch") is None:
        parser.error(f"{sys.executable} has no PyTorch; install it, or pass --no-peers")
    return args


def run(*command: str | Path) -> str:
    """The standard output of a command that has to succeed."""
    words = [str(word) for word in command]
    result = subprocess.run(words, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode != 0:
        raise BenchError(
            f"`{shlex.join(words)}` exited with status {result.returncode}\n{result.stdout}".strip()
        )
    return result.stdout


def measure_read_limit() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "read_limit"
        flags = ["-O2", "-std=c++20", "-arch=native", f"-I{ROOT}", f"-I{ROOT}/tasks/include"]
        run("nvcc", *flags, HERE / "read_limit.cu", "-o", program)
        return json.loads(run(program))


def measure_mpk(build: Path, case: Case, *options: str) -> Any:
    """mpk-run checks the very plan that it times, and its exit status reports a wrong result."""
    graph = ROOT / "graphs" / f"{case.graph}.json"
    flags = ["--dim", f"batch={case.batch}", *options, "--test", "--bench", "--json"]
    return json.loads(run(build / "bin/mpk-run", graph, *flags))


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def format_microseconds(time: float) -> str:
    return f"{time:.1f}" if time < 100 else f"{time:,.0f}"


def benchmark(cases: list[Case], build: Path, peers: bool, json_file: Path | None) -> None:
    driver = run("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader").split()[0]
    report = {**measure_read_limit(), "driver": driver, "cases": []}
    setting = f"{report['gpu']}, driver {driver}"
    columns = {
        "read_limit_us": "Read limit",
        "mpk_us": f"mpk cc{report['cc']}",
        "rehearsed_us": f"mpk rehearsed as cc{REHEARSED_CC}",
    }
    if peers:
        import torch_peer  # Needs PyTorch, which --no-peers does without.

        report["torch"] = torch_peer.VERSION
        setting += f", PyTorch {torch_peer.VERSION}"
        columns |= {"gemms_us": "cuBLAS products alone", "compiled_us": "torch.compile"}

    print(f"{setting}. Median microseconds per run; reads at {report['gb_per_s']:,.0f} GB/s.\n")
    print_row("Case", *columns.values())
    print_row("---", *["---:"] * len(columns))
    for case in cases:
        native = measure_mpk(build, case)
        row = {
            "case": case.name,
            "bytes": native["bytes"],
            "read_limit_us": native["bytes"] / report["gb_per_s"] / 1e3,
            "mpk_us": native["median_us"],
            "rehearsed_us": measure_mpk(build, case, "--cc", str(REHEARSED_CC))["median_us"],
        }
        if peers:
            row["gemms_us"], row["compiled_us"] = torch_peer.measure(case.graph, case.batch)
        print_row(case.name, *(format_microseconds(row[key]) for key in columns))
        report["cases"].append(row)
        if json_file:  # After every case, so that an interrupted run keeps what it measured.
            json_file.write_text(json.dumps(report, indent=2) + "\n")


def main() -> None:
    args = parse_arguments()
    try:
        benchmark(args.cases, args.build, not args.no_peers, args.json)
    except (BenchError, OSError) as error:
        sys.exit(f"bench: {error}")


if __name__ == "__main__":
    main()
