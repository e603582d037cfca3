"""Has transformers write a random model of any family, which it can then judge."""

import re
from pathlib import Path
from typing import Any

import torch
import transformers
from accuracy import DEVICE


def build(config: Any) -> Any:
    # AutoModelForCausalLM would leave Qwen3.5's tower out.
    has_tower = config.model_type in ("qwen3_5", "qwen3_5_moe")
    kind = (
        transformers.AutoModelForImageTextToText if has_tower else transformers.AutoModelForCausalLM
    )
    return kind.from_config(config, dtype=torch.bfloat16)


def count_parameters(config: Any) -> int:
    with torch.device("meta"):
        return int(build(config).num_parameters())


def spread_of(name: str, weight: torch.Tensor, config: Any) -> tuple[float, float]:
    """The mean and the deviation that let a tensor matter, and keep attention selective."""
    if config.model_type.startswith("gemma4") and "q_norm" in name:
        return 2 * len(weight) ** -0.5, 0.3 * len(weight) ** -0.5
    if "layer_scalar" in name:
        return 0.5, 0.1
    if "A_log" in name or "dt_bias" in name:
        return -1, 1
    if config.model_type.startswith("qwen3_5") and "norm" in name:
        return "linear_attn" in name, 0.3
    if "sinks" in name:
        return 3, 1
    if weight.dim() >= 2 and "bias" not in name:
        transposed = config.model_type == "gpt_oss" and "experts" in name
        return 0, weight.shape[-2 if transposed else -1] ** -0.5
    is_gain = re.search("norm|scale", name) and not config.model_type.startswith("gemma3")
    return 1 if is_gain else 0, 0.3


def separate_experts(tensors: dict[str, torch.Tensor], config: Any, experts: int) -> None:
    """A near tie between experts turns on rounding, and changes a token's logits by far more than
    rounding does. So the routers read only the first values of the stream, which are distinct in
    each token's embedding and which no layer writes."""
    is_gemma = config.model_type.startswith("gemma")
    for name, weight in tensors.items():
        if "embed_tokens" in name:
            ranks = torch.rand(len(weight), experts).argsort(1) * 2 / experts - 1
            weight[:, :experts] = ranks * (weight.shape[1] ** -0.5 if is_gemma else 1)
        elif "o_proj.bias" in name or ("down_proj" in name and config.model_type == "gpt_oss"):
            weight[..., :experts] = 0
        elif "o_proj" in name or "out_proj" in name or "down_proj" in name:
            weight[..., :experts, :] = 0
        elif "post_attention_layernorm" in name or "router.scale" in name:
            weight[:experts] = 16 if "router" in name else 1
        elif "router.bias" in name:
            weight.copy_(-20 * (torch.randperm(experts) < 2))
        elif name.endswith(".gate.weight") or ("router" in name and weight.dim() == 2):
            weight.copy_(2 * torch.eye(*weight.shape)[torch.randperm(experts)])


def write_random(folder: Path, config: Any) -> Any:
    """Saves and returns a model whose attention is selective, and whose every tensor matters."""
    torch.manual_seed(0)
    text = config.get_text_config()
    with torch.device(DEVICE), torch.no_grad():
        model = build(config)
        tensors = dict(model.named_parameters())
        tensors |= {name: value for name, value in model.named_buffers() if "layer_scalar" in name}
        for name, weight in tensors.items():
            weight.normal_(*spread_of(name, weight, text))
        if experts := getattr(text, "num_local_experts", 0) or getattr(text, "num_experts", 0):
            separate_experts(tensors, text, experts)
    model.save_pretrained(folder, max_shard_size="100MB")
    return model.eval()
