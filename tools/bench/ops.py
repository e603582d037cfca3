"""Checks single ops against PyTorch, and times both."""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch_peer
from safetensors.torch import load_file, save_file
from torch import Tensor

ROOT = Path(__file__).resolve().parents[2]
E2M1 = [sign * size for sign in (1, -1) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]
# Relative L2 errors. A bf16 output is rounded by up to 2^-9, and a TF32 weight by 2^-11.
BOUNDS = {
    "grouped_linear": 3e-3,
    "mqa_logits": 1e-5,
    "batched_linear": 3e-3,
    "prenorm_linear": 5e-4,
}
L2_BYTES = 50e6

Tensors = dict[str, Tensor]


def logits(q: Tensor, k: Tensor, w: Tensor) -> Tensor:
    """Of queries [..., rows, heads, size] and keys [..., tokens, size]."""
    dots = (q.flatten(-3, -2) @ k.mT).unflatten(-2, q.shape[-3:-1])
    return (dots.relu() * w[..., None]).sum(-2)


def dense(t: Tensors, dtype: torch.dtype) -> Tensors:
    def widen(name: str) -> Tensor:
        codes = torch.stack((t[name] & 15, t[name] >> 4), -1).view(*t[f"{name}_scales"].shape, 32)
        scales = torch.exp2(t[f"{name}_scales"].float() - 127)
        return (t["e2m1"][codes.int()] * scales[..., None]).flatten(-2).to(dtype)

    j = torch.arange(len(t["k"]), device=t["k"].device)
    seen = (j >= t["starts"][:, None]) & (j < t["ends"][:, None])
    return {"logits": logits(widen("q"), widen("k"), t["w"]).where(seen, -math.inf)}


def paged(t: Tensors, dtype: torch.dtype) -> Tensors:
    k, scales = (t[name][t["pages"]].flatten(1, 2) for name in ("k", "k_scales"))
    seen = torch.arange(k.shape[1], device=k.device) < t["lengths"][..., None]
    scores = logits(t["q"].to(dtype), k.to(dtype), t["w"]) * scales.mT
    return {"logits": scores.where(seen, -math.inf)}


def sparse(t: Tensors, dtype: torch.dtype) -> Tensors:
    j = (t["blocks"][..., None] * 16 + torch.arange(16, device=t["k"].device)).flatten(-2)
    seen = (j >= 0) & (j < t["lengths"][..., None])
    page = t["pages"].gather(1, j.clamp(min=0).flatten(1) // 64).view_as(j)
    k, scales = (t[name][page, j % 64] for name in ("k", "k_scales"))
    scores = logits(t["q"].to(dtype)[:, :, None], k.to(dtype), t["w"][:, :, None]) * scales.mT
    return {"logits": scores[:, :, 0].where(seen, -math.inf)}


def batched(t: Tensors, dtype: torch.dtype) -> Tensors:
    y = torch.einsum("bhr,hdr->bhd", t["x"].to(dtype), t["w"].to(dtype))
    return {"y": torch.cat((y[..., :64], torch.zeros_like(y[..., :64]), y[..., 64:]), -1)}


def reduced(t: Tensors, dtype: torch.dtype) -> Tensors:
    return {"y": t["d"] + torch.einsum("bmk,bnk->mn", t["a"].to(dtype), t["b"].to(dtype))}


def prenorm(t: Tensors, _: torch.dtype) -> Tensors:
    x = t["x"].float()
    return {"y": x @ t["w"].T, "squares": x.square().sum(-1, keepdim=True)}


def grouped(t: Tensors, _: torch.dtype) -> Tensors:
    return {"y": torch._grouped_mm(t["x"], t["w"].mT, t["offsets"])}


class Case(NamedTuple):
    graph: str
    formula: Callable[[Tensors, torch.dtype], Tensors]
    dims: dict[str, int]
    ragged: bool = True


DECODE = {"batch": 16, "next": 1, "table": 1024, "pool": 16384}
HEADS = {"heads": 128, "out": 128, "gap_at": 64}
EXPERTS = {"groups": 32, "in": 2048, "out": 1536}
CASES = {
    "paged": Case("mqa_logits_paged", paged, DECODE, ragged=False),
    "paged_ragged": Case("mqa_logits_paged", paged, DECODE),
    "sparse": Case("mqa_logits_sparse", sparse, DECODE | {"slots": 1024}),
    "dense": Case("mqa_logits", dense, {"batch": 512, "tokens": 8192}),
    "batched:4": Case("batched_linear", batched, HEADS),
    "batched:128": Case("batched_linear", batched, HEADS | {"batch": 128}),
    "reduce": Case("batched_linear_reduce", reduced, {"terms": 129}),
    "prenorm:13": Case("prenorm_linear", prenorm, {}),
    "prenorm:4096": Case("prenorm_linear", prenorm, {"batch": 4096}),
    "grouped:67": Case("grouped_linear", grouped, EXPERTS),
    "grouped:1000": Case("grouped_linear", grouped, EXPERTS | {"batch": 1000}),
    "grouped:8192": Case("grouped_linear", grouped, EXPERTS | {"batch": 8192}),
}


def draw(case: Case, graph: dict[str, Any], device: str) -> Tensors:
    """Ragged ranges include an empty and a full one, and a fifth of the blocks are absent."""
    dims = graph["dims"] | case.dims
    tokens = dims.get("tokens", dims.get("table", 0) * dims.get("page", 0))
    tensors = {"e2m1": torch.tensor(E2M1, device=device)} if case.formula is dense else {}
    for name, info in (graph["inputs"] | graph.get("weights", {})).items():
        shape = [dims.get(size, size) for size in info["shape"]]
        dtype = info.get("dtype", "bf16")
        x = torch.rand(shape, device=device)
        if name == "pages":
            x = x.flatten().argsort().view(shape)
        elif name == "blocks":
            x = ((x * 1.25 - 0.25) * tokens / 16).floor()
        elif name in ("lengths", "ends"):
            x.view(-1)[:2] = torch.arange(2)
            x = (x if case.ragged else torch.ones_like(x)) * tokens
        elif name == "offsets":
            x = (x.cumsum(0) / x.sum() * dims["batch"]).round()
        elif name == "starts":
            x *= tokens / 4
        elif dtype == "fp4_e2m1":
            x = x[..., ::2] * 256
        elif dtype == "ue8m0":
            x = x * 4 + 125
        elif not name.endswith("scales"):
            x = torch.randn_like(x)
        types = {"bf16": "bfloat16", "f32": "float32", "i32": "int32", "fp8_e4m3": "float8_e4m3fn"}
        tensors[name] = x.to(getattr(torch, types.get(dtype, "uint8"))).contiguous()
    return tensors


def error_of(actual: Tensor, expected: Tensor) -> float:
    masked = expected.isneginf()
    if not torch.equal(actual.isneginf(), masked):
        return math.inf
    return float((actual - expected)[~masked].norm() / expected[~masked].norm())


class Trial:
    def __init__(self, case: Case, folder: Path, args: argparse.Namespace) -> None:
        path = ROOT / f"graphs/{case.graph}.json"
        graph = json.loads(path.read_text())
        self.case, self.op, self.outputs = case, graph["layers"][0]["op"], folder / "out"
        self.tensors = draw(case, graph, args.device)
        folder.mkdir()
        save_file(self.tensors, folder / "in")
        self.command = [args.build / "bin/mpk-run", path, "--json", "--tensors", folder / "in"]
        self.command += [f"--dim={name}={size}" for name, size in case.dims.items()]
        self.command += [f"--cc={args.cc}"] if args.cc else []

    def run_mpk(self, *flags: object) -> Any:
        command = [str(word) for word in (*self.command, *flags)]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    def error(self) -> float:
        torch.set_float32_matmul_precision("highest")
        actual = load_file(self.outputs)
        expected = self.case.formula(self.tensors, torch.float32)
        errors = [
            error_of(actual[name].float(), value.float().cpu()) for name, value in expected.items()
        ]
        return float(torch.tensor(errors).max())

    def torch_microseconds(self) -> float:
        """In bf16 or TF32, and on enough copies of the data that L2 holds none, as mpk-run does."""
        torch.set_float32_matmul_precision("high")
        formula = self.case.formula
        if self.op == "mqa_logits":
            formula = torch.compile(formula, dynamic=False)
        count = min(16, math.ceil(16 * L2_BYTES / sum(x.nbytes for x in self.tensors.values())))
        copies = [{name: x.clone() for name, x in self.tensors.items()} for _ in range(count)]
        step = torch_peer.replay_microseconds(lambda: [formula(t, torch.bfloat16) for t in copies])
        return step / count


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="holds bin/mpk-run")
    parser.add_argument("--cc", type=int, help="rehearse this rung")
    parser.add_argument("--no-peers", action="store_true", help="do not time PyTorch")
    parser.add_argument("--no-times", action="store_true", help="only check, which needs no GPU")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"unknown case {unknown.pop()}")
    args.device = "cuda" if torch.cuda.is_available() else "cpu"
    if args.device == "cpu" and not args.no_times:
        parser.error("there is no GPU to time; use --no-times")
    torch.manual_seed(0)
    passed = True
    with tempfile.TemporaryDirectory() as folder:
        trials = {
            name: Trial(CASES[name], Path(folder, name), args) for name in args.cases or CASES
        }
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda trial: trial.run_mpk("--save", trial.outputs), trials.values()))
        print("| Case | Error | mpk, us | PyTorch, us |\n|---|---|---|---|")
        for name, trial in trials.items():
            error = trial.error()
            cells = [name, f"{error:.1e}", "", ""]
            if not error <= BOUNDS[trial.op]:
                cells[1] += " FAILED"
                passed = False
            elif not args.no_times:
                cells[2] = f"{trial.run_mpk('--bench')['median_us']:.1f}"
                cells[3] = "" if args.no_peers else f"{trial.torch_microseconds():.1f}"
            print("|", " | ".join(cells), "|", flush=True)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
