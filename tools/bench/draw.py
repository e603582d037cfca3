"""Draws the pictures in docs/performance.md. It needs matplotlib."""

import argparse
import json
import re
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

BARS = {"mpk_us": "mpk", "rehearsed_us": "mpk rehearsed as cc120", "compiled_us": "torch.compile"}
PARTS = {"event": "#d9d9d9", "inputs": "#f0b44c", "weights": "#d1495b", "math": "#1f6f9f"}
LEGEND = {"loc": "outside upper center", "ncols": 4, "frameon": False}


def draw_results(figure: Any, report: Any) -> None:
    axes = figure.subplots()
    cases = report["cases"]
    for place, (key, label) in enumerate(BARS.items()):
        rows = [(i, case) for i, case in enumerate(cases) if key in case]
        shares = [100 * case["read_limit_us"] / case[key] for _, case in rows]
        bars = axes.barh([i + 0.28 * (place - 1) for i, _ in rows], shares, 0.26, label=label)
        axes.bar_label(bars, fmt="%.0f", padding=2, fontsize=7)
    axes.set_yticks(range(len(cases)), [case["case"] for case in cases])
    axes.set(xlim=(0, 100), xlabel=f"Per cent of the read limit, {report['gpu']}")
    axes.invert_yaxis()
    figure.legend(**LEGEND)


def draw_slices(axes: Any, slices: list[Any]) -> None:
    for part, colour in PARTS.items():
        own = [e for e in slices if e["cat"] == "part" and e["name"] == part]
        ends = [e["ts"] + e["dur"] for e in own]
        tracks, starts = [e["tid"] - 1 for e in own], [e["ts"] for e in own]
        axes.hlines(tracks, starts, ends, colour, linewidth=1.8, label=part)
    axes.set(xlabel="Microseconds", ylabel="SM")
    axes.margins(x=0)
    axes.invert_yaxis()


def draw_timeline(figure: Any, trace: Any, args: argparse.Namespace) -> None:
    """The whole run, and below it a part in which each step's result is named where it ends."""
    whole, part = figure.subplots(2)
    slices = [e for e in trace["traceEvents"] if e["ph"] == "X"]
    draw_slices(whole, slices)
    whole.axvspan(args.start, args.end, fill=False)
    figure.legend(**LEGEND)
    slices = [e for e in slices if e["ts"] + e["dur"] > args.start and e["ts"] < args.end]
    draw_slices(part, slices)
    part.set_xlim(args.start, args.end)
    ends: dict[str, float] = {}
    for task in (e for e in slices if e["cat"] == "task"):
        ends[task["name"]] = max(ends.get(task["name"], 0), task["ts"] + task["dur"])
    labels: dict[float, list[str]] = {}
    for name, end in ends.items():
        near = [place for place in labels if abs(place - end) < (args.end - args.start) / 40]
        labels.setdefault([*near, end][0], []).append(re.findall(r'-> "(.*?)"', name)[-1])
    for end, names in labels.items():
        if end < args.end:
            part.text(end, -1.5, ", ".join(names), ha="right", fontsize=8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="bench.py's --json file, or a --trace file")
    parser.add_argument("picture", type=Path)
    parser.add_argument(
        "--start", type=float, default=0, help="of the enlarged part, in microseconds"
    )
    parser.add_argument("--end", type=float, default=100)
    args = parser.parse_args()
    source = json.loads(args.source.read_text())
    figure = plt.figure(figsize=(9, 7.5), layout="constrained")
    if "cases" in source:
        draw_results(figure, source)
    else:
        draw_timeline(figure, source, args)
    figure.savefig(args.picture, dpi=110)


if __name__ == "__main__":
    main()
