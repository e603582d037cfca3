"""Judges mpk's logits by transformers, which scores the same tokens in float32 and in bfloat16.

mpk's logits may be at most twice as far from float32 as bfloat16's are. A greedy token may differ
from float32's choice only at a tie that the bfloat16 error could turn.
"""

from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from safetensors.torch import load_file

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
transformers.logging.disable_progress_bar()


class Verdict(NamedTuple):
    error: float  # As a share of bfloat16's.
    other_tokens: int
    passed: bool


def round_to_format(model: Any, mode: str) -> None:
    """Gives a dense model's layers the values that `--quantize MODE` does, as near as bf16 can."""
    for weight in model.get_decoder().layers.parameters():
        if weight.dim() == 2:
            weight.data = ROUNDINGS[mode](weight.data.float()).to(weight.dtype)


# On a GPU, PyTorch divides by a plain number through its reciprocal, which would turn ties.
def as_fp8(matrix: torch.Tensor) -> torch.Tensor:
    scales = matrix.abs().amax(1, keepdim=True) / matrix.new_tensor(448)
    return (matrix / scales).to(torch.float8_e4m3fn).float() * scales


def as_nvfp4(matrix: torch.Tensor) -> torch.Tensor:
    six, most = matrix.new_tensor(6), matrix.new_tensor(448)
    groups, whole = matrix.view(-1, 16), matrix.abs().max() / most / six
    scales = (groups.abs().amax(1, keepdim=True) / whole / six).to(torch.float8_e4m3fn).float()
    codes = (groups / (scales * whole)).clamp(-6, 6)
    steps = torch.exp2(codes.abs().clamp(min=1).log2().floor() - 1)
    return ((codes / steps).round() * steps * scales * whole).view_as(matrix)


def as_int4(matrix: torch.Tensor) -> torch.Tensor:
    groups = matrix.view(-1, 64)
    scales = groups.gather(1, groups.abs().argmax(1, keepdim=True)) / -8
    return ((groups / scales).round().clamp(-8, 7) * scales).view_as(matrix)


ROUNDINGS = {"fp8": as_fp8, "nvfp4": as_nvfp4, "int4": as_int4}


def judge(model: Any, prompt: list[int], tokens: list[int], logits_file: Path) -> Verdict:
    """It leaves `model` in bfloat16."""
    ids = torch.tensor([prompt + tokens[:-1]], device=DEVICE)

    def score(dtype: torch.dtype) -> torch.Tensor:
        # model.to would round RoPE's frequencies too.
        for weight in model.parameters():
            weight.data = weight.data.to(dtype)
        with torch.no_grad():
            return model(ids, logits_to_keep=len(tokens), use_cache=False).logits[0].float()

    exact, rough = score(torch.float32), score(torch.bfloat16)
    logits = load_file(logits_file)["logits"].to(DEVICE)
    error = float((logits - exact).norm() / (rough - exact).norm())
    gaps = exact.amax(1) - exact[range(len(tokens)), tokens]
    near_ties = gaps <= 2 * (rough - exact).abs().amax(1)
    return Verdict(error, int((gaps > 0).sum()), error <= 2 and bool(near_ties.all()))
