"""Times the read limit, mpk and PyTorch on one GPU, and prints a Markdown table."""

import argparse
import copy
import itertools
import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import accuracy
import random_model
import torch_peer
import torch_prompt
import transformers

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
MODELS = ROOT / "graphs/models"
DEFAULT_BATCH = 8
DEFAULT_CASES = """
    mlp diamond mlp_stack:1 mlp_stack:8 mlp_stack:64 Qwen3-0.6B:1:128 Llama-3.2-1B:1:128
    Llama-3.2-1B:1:1024 Qwen3-8B:1:128 Qwen3-8B:1:8192 Qwen3-8B:8:1024 Qwen3-8B:64:1024
    Qwen3-8B:1:512 Qwen3-8B:1:2048 Qwen3-8B:1:128:fp8 Qwen3-8B:1:128:nvfp4 Qwen3-8B:1:128:int4
    Qwen3-8B:16:128:fp8 Qwen3-8B:16:128:nvfp4 Qwen2.5-3B:1:128 Llama-3.1-8B:1:128
    Qwen3-30B-A3B:1:128 Qwen3-30B-A3B:8:128 Qwen3-30B-A3B:1:128:fp8
    Qwen3-8B:1:128+lookup Qwen3-8B:1:2048+lookup
    Qwen3-8B:1:128+Qwen3-8B-DSpark Qwen3-8B:1:2048+Qwen3-8B-DSpark
    Qwen3.5-9B:1:128 Qwen3.5-9B:1:2048 Qwen3.5-9B:1:128+mtp Qwen3.5-27B:1:128:fp8
    Qwen3.5-35B-A3B:1:128 gemma-4-12B:1:128 gpt-oss-20b:1:128:mxfp4"""
CASE_FORM = "MODEL:BATCH:CONTEXT[:fp8|:nvfp4|:int4|:mxfp4][+DRAFT]"
# The most that fit in 80 GB in float32, to judge mpk.
JUDGED_PARAMETERS = 13e9
PEER_TYPES = ("llama", "qwen2", "qwen3")
REHEARSED_CC = 120
RUNGS = {"mpk_us": [], "rehearsed_us": ["--cc", str(REHEARSED_CC)]}

Row = dict[str, Any]


class BenchError(Exception):
    """A measurement that could not be made, or must not be reported."""


class Case(NamedTuple):
    name: str
    subject: str  # A graph or a model.
    batch: int
    context: int  # 0 for a graph.
    quantize: str
    draft: str  # lookup, mtp, or a drafter among the models.

    def config(self) -> Any:
        return json.loads((MODELS / self.subject / "config.json").read_text())

    def flags(self) -> list[object]:
        flags = ["--json", "--bench", "--batch", self.batch, "--context", self.context]
        if self.quantize:
            flags += ["--quantize", self.quantize]
        if self.draft:
            flags += ["--draft", MODELS / self.draft if self.has_drafter() else self.draft]
        return flags

    def has_drafter(self) -> bool:
        return self.draft not in ("", "lookup", "mtp")

    def can_be_judged(self) -> bool:
        """Whether transformers can write all its weights, and run the model in float32."""
        config = transformers.AutoConfig.from_pretrained(MODELS / self.subject)
        return (
            self.draft in ("", "lookup")
            and self.quantize in ("", *accuracy.ROUNDINGS)
            and random_model.count_parameters(config) <= JUDGED_PARAMETERS
        )


def parse_case(text: str) -> Case:
    name, size, mode = r"([\w.-]+)", r":([1-9]\d*)", ":(fp8|nvfp4|int4|mxfp4)"
    match = re.fullmatch(rf"{name}(?:{size})?(?:{size}(?:{mode})?(?:\+{name})?)?", text)
    models = sorted(folder.name for folder in MODELS.iterdir())
    if not match or match[1] not in (models if match[3] else torch_peer.GRAPHS):
        raise argparse.ArgumentTypeError(
            f'"{text}" is not GRAPH[:BATCH], with one of {", ".join(torch_peer.GRAPHS)}, '
            f"or {CASE_FORM}, with one of {', '.join(models)}"
        )
    subject, batch, context, quantize, draft = match.groups("")
    return Case(text, subject, int(batch or DEFAULT_BATCH), int(context or 0), quantize, draft)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases",
        nargs="*",
        type=parse_case,
        default=[parse_case(name) for name in DEFAULT_CASES.split()],
        metavar="CASE",
        help=f"GRAPH[:BATCH] or {CASE_FORM} (default: {DEFAULT_CASES})",
    )
    parser.add_argument(
        "--build", type=Path, default=ROOT / "build", metavar="DIR", help="holds bin/mpk-run"
    )
    parser.add_argument("--no-peers", action="store_true", help="do not time PyTorch")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    args = parser.parse_args()
    if not (args.build / "bin/mpk-run").is_file():
        parser.error(f"{args.build} has no bin/mpk-run; run `tools/dev build` first")
    return args


def run(*command: object) -> str:
    """The standard output of a command that has to succeed."""
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        output = result.stdout + result.stderr
        raise BenchError(f"`{shlex.join(words)}` exited with status {result.returncode}\n{output}")
    return result.stdout


def measure_read_limit() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "read_limit"
        flags = ["-O2", "-std=c++20", "-arch=native", f"-I{ROOT}", f"-I{ROOT}/tasks/include"]
        run("nvcc", *flags, HERE / "read_limit.cu", "-o", program)
        return json.loads(run(program))


def measure_graph(cases: list[Case], build: Path) -> Iterator[Row]:
    """mpk-run checks the very plan that it times, and its exit status reports a wrong result."""
    for case in cases:
        command = [build / "bin/mpk-run", ROOT / f"graphs/{case.subject}.json", "--json"]
        row: Row = {}
        for key, rung in RUNGS.items():
            flags = ["--dim", f"batch={case.batch}", "--test", "--bench", *rung]
            result = json.loads(run(*command, *flags))
            row |= {key: result["median_us"], "bytes": result["bytes"]}
        yield row


def add_decoding(row: Row, key: str, result: Any) -> None:
    row[key] = result["median_us"]
    row[f"first_token_{key}"] = result["first_token_us"]
    for name in ("bytes", "weight_bytes", "experts"):
        if name in result:
            row.setdefault(name, result[name])


def measure_model(cases: list[Case], build: Path) -> Iterator[Row]:
    """transformers writes the checkpoint, and judges the timed tokens of one sequence."""
    with tempfile.TemporaryDirectory() as work:
        folder, logits = Path(work) / "model", Path(work) / "logits.safetensors"
        config = transformers.AutoConfig.from_pretrained(MODELS / cases[0].subject)
        written = random_model.write_random(folder, config)
        for case in cases:
            model = written
            if case.quantize:
                model = copy.deepcopy(written)
                accuracy.round_to_format(model, case.quantize)
            command = [build / "bin/mpk-generate", folder, "--save-logits", logits, *case.flags()]
            row: Row = {}
            for key, rung in RUNGS.items():
                torch_peer.release_memory()
                result = json.loads(run(*command, *rung))
                verdict = accuracy.judge(model, result["prompt"], result["tokens"], logits)
                if not verdict.passed:
                    raise BenchError(f"{case.name} {' '.join(rung)} is wrong: {verdict}")
                add_decoding(row, key, result)
                row["error"] = max(verdict.error, row.get("error", 0))
            yield row


def measure_unjudged(cases: list[Case], build: Path) -> Iterator[Row]:
    """mpk draws the weights."""
    for case in cases:
        torch_peer.release_memory()
        command = [build / "bin/mpk-generate", MODELS / case.subject, "--random-weights"]
        row: Row = {}
        add_decoding(row, "mpk_us", json.loads(run(*command, *case.flags())))
        yield row


def measure_mpk(cases: list[Case], build: Path) -> Iterator[Row]:
    def way(case: Case) -> tuple[str, Callable[[list[Case], Path], Iterator[Row]]]:
        if not case.context:
            return case.subject, measure_graph
        return case.subject, measure_model if case.can_be_judged() else measure_unjudged

    for (_, measure), group in itertools.groupby(cases, way):
        yield from measure(list(group), build)


def measure_peers(case: Case) -> Row:
    if not case.context:
        times = torch_peer.measure_graph(case.subject, case.batch)
    elif case.draft or case.config()["model_type"] not in PEER_TYPES:
        return {}
    elif case.quantize == "fp8":
        return {"gemms_us": torch_peer.measure_fp8_products(case.config(), case.batch)}
    elif case.quantize:
        return {}
    else:
        times = torch_peer.measure_model(case.config(), case.batch, case.context)
    row = {"gemms_us": times[0], "compiled_us": times[1]}
    if case.context and case.batch == 1:
        torch_peer.release_memory()
        row["first_token_torch_us"] = torch_prompt.measure(case.config(), case.context)
    return row


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def format_microseconds(time: float | None) -> str:
    if time is None:
        return ""
    return f"{time:.1f}" if time < 100 else f"{time:,.0f}"


def benchmark(cases: list[Case], build: Path, peers: bool, json_file: Path | None) -> None:
    driver = run("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader").split()[0]
    report = {**measure_read_limit(), "driver": driver, "torch": torch_peer.VERSION, "cases": []}
    columns = {
        "read_limit_us": "Read limit",
        "mpk_us": f"mpk cc{report['cc']}",
        "rehearsed_us": f"mpk rehearsed as cc{REHEARSED_CC}",
    }
    if peers:
        columns |= {"gemms_us": "cuBLAS products alone", "compiled_us": "torch.compile"}

    print(f"{report['gpu']}, driver {driver}, PyTorch {torch_peer.VERSION}.", end=" ")
    print(f"Median microseconds per run or decode step; reads at {report['gb_per_s']:,.0f} GB/s.\n")

    def save() -> None:
        """After every measurement, so that an interrupted run keeps what it has."""
        if json_file:
            partial = json_file.with_name(f"{json_file.name}.partial")
            partial.write_text(json.dumps(report, indent=2) + "\n")
            partial.replace(json_file)

    for case, row in zip(cases, measure_mpk(cases, build), strict=True):
        row |= {"case": case.name, "read_limit_us": row["bytes"] / report["gb_per_s"] / 1e3}
        report["cases"].append(row)
        save()
        print(f"timed mpk on {case.name}", file=sys.stderr)
    print_row("Case", *columns.values())
    print_row("---", *["---:"] * len(columns))
    for case, row in zip(cases, report["cases"], strict=True):
        if peers:
            torch_peer.release_memory()
            row |= measure_peers(case)
            save()
        print_row(case.name, *(format_microseconds(row.get(key)) for key in columns))

    print("\nThe first token of such a prompt.\n")
    print_row("Case", columns["mpk_us"], columns["rehearsed_us"], "PyTorch")
    print_row("---", *["---:"] * 3)
    for row in report["cases"]:
        times = [row.get(f"first_token_{key}") for key in (*RUNGS, "torch_us")]
        if times[0]:
            print_row(row["case"], *map(format_microseconds, times))


def main() -> None:
    args = parse_arguments()
    try:
        benchmark(args.cases, args.build, not args.no_peers, args.json)
    except (BenchError, OSError) as error:
        sys.exit(f"bench: {error}")


if __name__ == "__main__":
    main()
