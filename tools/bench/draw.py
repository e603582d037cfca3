"""Draws the pictures in docs/performance.md. It needs matplotlib."""

import argparse
import json
import re
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

BARS = {"mpk_us": "mpk", "rehearsed_us": "mpk rehearsed as cc120", "compiled_us": "torch.compile"}
PARTS = {"event": "#d9d9d9", "inputs": "#f0b44c", "weights": "#d1495b", "math": "#1f6f9f"}


def draw_results(axes: Any, report: Any, _args: argparse.Namespace) -> None:
    cases = report["cases"]
    for place, (key, label) in enumerate(BARS.items()):
        rows = [(i, case) for i, case in enumerate(cases) if key in case]
        shares = [100 * case["read_limit_us"] / case[key] for _, case in rows]
        bars = axes.barh([i + 0.28 * (place - 1) for i, _ in rows], shares, 0.26, label=label)
        axes.bar_label(bars, fmt="%.0f", padding=2, fontsize=7)
    axes.set_yticks(range(len(cases)), [case["case"] for case in cases])
    axes.set(xlim=(0, 100), xlabel=f"Per cent of the read limit, {report['gpu']}")


def draw_timeline(axes: Any, trace: Any, args: argparse.Namespace) -> None:
    slices = [e for e in trace["traceEvents"] if e["ph"] == "X"]
    slices = [e for e in slices if e["ts"] + e["dur"] > args.start and e["ts"] < args.end]
    for part, colour in PARTS.items():
        own = [e for e in slices if e["cat"] == "part" and e["name"] == part]
        tracks, lengths, starts = ([e[key] for e in own] for key in ("tid", "dur", "ts"))
        axes.barh([track - 1 for track in tracks], lengths, 1, starts, color=colour, label=part)
    ends: dict[str, float] = {}
    for task in (e for e in slices if e["cat"] == "task"):
        ends[task["name"]] = max(ends.get(task["name"], 0), task["ts"] + task["dur"])
    for name, end in ends.items():
        if end < args.end:
            axes.text(end, -1, re.findall(r'-> "(.*?)"', name)[-1], ha="right", fontsize=7)
    axes.set(xlim=(args.start, args.end), xlabel="Microseconds", ylabel="SM")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="bench.py's --json file, or a --trace file")
    parser.add_argument("picture", type=Path)
    parser.add_argument("--start", type=float, default=0, help="of a trace, in microseconds")
    parser.add_argument("--end", type=float, default=100)
    args = parser.parse_args()
    source = json.loads(args.source.read_text())
    figure, axes = plt.subplots(figsize=(9, 6), layout="constrained")
    (draw_results if "cases" in source else draw_timeline)(axes, source, args)
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(args.picture, dpi=110)


if __name__ == "__main__":
    main()
