"""Times a prompt's first token as a serving engine computes it, on random bf16 weights.

The products are cuBLAS's, attention is the faster of cuDNN's and FlashAttention, and the rest goes
through torch.compile. All of it is replayed from one CUDA graph.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_peer import mlp_block, norm, rand, replay_microseconds


def measure(config: dict[str, Any], tokens: int) -> float:
    """In microseconds."""
    hidden, inter = config["hidden_size"], config["intermediate_size"]
    heads, key_heads = config["num_attention_heads"], config["num_key_value_heads"]
    size = config.get("head_dim", hidden // heads)
    widths = [heads * size, key_heads * size, key_heads * size]
    cos, sin = (rand(tokens, 1, size, std=1) for _ in range(2))
    head_gain, gain = rand(size, std=1), rand(hidden, std=1)

    def rope(x: Tensor) -> Tensor:
        x = norm(x, head_gain) if config["model_type"] == "qwen3" else x
        low, high = x.chunk(2, -1)
        return x * cos + torch.cat([-high, low], -1) * sin

    def project(x: Tensor, qkv: Tensor) -> list[Tensor]:
        parts = F.linear(norm(x, gain), qkv).split(widths, -1)
        q, k, v = (part.view(tokens, -1, size) for part in parts)
        return [rope(q), rope(k), v.contiguous()]

    def finish(x: Tensor, mixed: Tensor, out: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
        return mlp_block(x + F.linear(mixed, out), gain, gate_up, down)

    shapes = [(sum(widths), hidden), (hidden, widths[0]), (2 * inter, hidden), (hidden, inter)]
    layers = [[rand(*shape) for shape in shapes] for _ in range(config["num_hidden_layers"])]
    table = rand(config["vocab_size"], hidden)
    ids = torch.randint(len(table), (tokens,), device="cuda")
    fast_project = torch.compile(project, dynamic=False)
    fast_finish = torch.compile(finish, dynamic=False)

    def step() -> Tensor:
        x = F.embedding(ids, table)
        for qkv, *rest in layers:
            q, k, v = (part.transpose(0, 1)[None] for part in fast_project(x, qkv))
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
            x = fast_finish(x, mixed[0].transpose(0, 1).reshape(tokens, -1), *rest)
        return F.linear(norm(x[-1:], gain), table).argmax(-1)

    times = []
    for backend in (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION):
        with torch.no_grad(), sdpa_kernel(backend):
            times.append(replay_microseconds(step, replays=1))
    return min(times)
