"""Times what a user would run instead of mpk: PyTorch in a CUDA graph, on random bf16 weights.

gemms     only the cuBLAS matrix products: a floor for any engine built on cuBLAS
compiled  everything through torch.compile, a layer at a time, with coordinate-descent tuning
"""

import gc
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch._inductor.config as inductor
import torch.nn.functional as F
from torch import Tensor

VERSION = str(torch.__version__)
HIDDEN = 4096
# A small graph's weights would stay in the L2 cache, so one step runs it on this many sets.
WEIGHT_SETS = 16


class Workload(NamedTuple):
    matrices: list[Tensor]
    compiled_step: Callable[[], object]
    runs_per_step: int


def rand(*shape: int, std: float = 0.01) -> Tensor:
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16).mul_(std)


def norm(x: Tensor, gain: Tensor) -> Tensor:
    return F.rms_norm(x, gain.shape, gain, 1e-6)


def mlp(x: Tensor, residual: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    gate, up = F.linear(x, gate_up).chunk(2, -1)
    return F.linear(F.silu(gate) * up, down) + residual


def diamond(x: Tensor, gain: Tensor, wb: Tensor, wc: Tensor, wd: Tensor) -> Tensor:
    a = norm(x, gain)
    return F.linear(F.linear(a, wb), wd) + F.linear(a, wc)


def mlp_block(x: Tensor, gain: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    return mlp(norm(x, gain), x, gate_up, down)


def mlp_weights(inter: int, count: int) -> list[list[Tensor]]:
    return [[rand(2 * inter, HIDDEN), rand(HIDDEN, inter)] for _ in range(count)]


def rotated(
    graph: Callable[..., Tensor], inputs: list[Tensor], sets: list[list[Tensor]]
) -> Workload:
    compiled = torch.compile(graph, dynamic=False)
    matrices = [matrix for weights in sets for matrix in weights]
    return Workload(matrices, lambda: [compiled(*inputs, *weights) for weights in sets], len(sets))


def mlp_workload(batch: int) -> Workload:
    inputs = [rand(batch, HIDDEN, std=1), rand(batch, HIDDEN, std=1)]
    return rotated(mlp, inputs, mlp_weights(2048, WEIGHT_SETS))


def diamond_workload(batch: int) -> Workload:
    inputs = [rand(batch, HIDDEN, std=0.1), rand(HIDDEN, std=0.1)]
    sets = [[rand(HIDDEN, HIDDEN) for _ in range(3)] for _ in range(WEIGHT_SETS)]
    return rotated(diamond, inputs, sets)


def mlp_stack_workload(batch: int) -> Workload:
    first, gain = rand(batch, HIDDEN, std=1), rand(HIDDEN, std=1)
    layers = mlp_weights(12288, 36)
    # One block is compiled and run for every layer, which keeps the compile time short.
    block = torch.compile(mlp_block, dynamic=False)

    def step() -> Tensor:
        x = first
        for weights in layers:
            x = block(x, gain, *weights)
        return x

    return Workload([matrix for weights in layers for matrix in weights], step, 1)


def decoder_workload(config: dict[str, Any], batch: int, context: int) -> Workload:
    """One decode step with QKV and gate/up fused, a dense cache and greedy sampling."""
    hidden, inter = config["hidden_size"], config["intermediate_size"]
    heads, key_heads = config["num_attention_heads"], config["num_key_value_heads"]
    size = config.get("head_dim", hidden // heads)
    widths = [heads * size, key_heads * size, key_heads * size]
    family = config["model_type"]
    cos, sin, head_gain, gain = (rand(n, std=1) for n in (size, size, size, hidden))
    bias = rand(sum(widths)) if family == "qwen2" else None
    position = torch.tensor([context - 1], device="cuda")

    def rope(x: Tensor) -> Tensor:
        x = norm(x, head_gain) if family == "qwen3" else x
        low, high = x.chunk(2, -1)
        return x * cos + torch.cat([-high, low], -1) * sin

    def layer(x: Tensor, weights: list[Tensor], keys: Tensor, values: Tensor) -> Tensor:
        qkv, out, gate_up, down = weights
        parts = F.linear(norm(x, gain), qkv, bias).split(widths, -1)
        q, k, v = (part.view(batch, -1, 1, size) for part in parts)
        keys[:, :, position] = rope(k)
        values[:, :, position] = v
        mixed = F.scaled_dot_product_attention(rope(q), keys, values, enable_gqa=True)
        return mlp_block(x + F.linear(mixed.reshape(batch, -1), out), gain, gate_up, down)

    def pick(x: Tensor, table: Tensor) -> Tensor:
        return F.linear(norm(x, gain), table).argmax(-1)

    shapes = [(sum(widths), hidden), (hidden, widths[0]), (2 * inter, hidden), (hidden, inter)]
    cache = (batch, key_heads, context, size)
    layers = [
        ([rand(*shape) for shape in shapes], rand(*cache), rand(*cache))
        for _ in range(config["num_hidden_layers"])
    ]
    table = rand(config["vocab_size"], hidden)
    tokens = torch.randint(len(table), (batch,), device="cuda")
    fast_layer, fast_pick = (torch.compile(part, dynamic=False) for part in (layer, pick))

    def step() -> Tensor:
        x = F.embedding(tokens, table)
        for tensors in layers:
            x = fast_layer(x, *tensors)
        return fast_pick(x, table)

    return Workload([*(matrix for weights, *_ in layers for matrix in weights), table], step, 1)


GRAPHS = {"mlp": mlp_workload, "diamond": diamond_workload, "mlp_stack": mlp_stack_workload}


def products(matrices: list[Tensor], batch: int) -> Callable[[], object]:
    inputs = {k: rand(batch, k, std=1) for k in {matrix.shape[1] for matrix in matrices}}
    return lambda: [F.linear(inputs[matrix.shape[1]], matrix) for matrix in matrices]


def replay_microseconds(step: Callable[[], object], replays: int = 10) -> float:
    for _ in range(3):
        step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    times: list[float] = []
    for _ in range(9):
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(replays):
            graph.replay()
        stop.record()
        stop.synchronize()
        times.append(start.elapsed_time(stop) * 1e3 / replays)
    return statistics.median(times)


def time_workload(workload: Workload, batch: int) -> tuple[float, float]:
    """The median microseconds of one run, for `gemms` and for `compiled`."""
    inductor.coordinate_descent_tuning = True
    with torch.no_grad():
        gemms = replay_microseconds(products(workload.matrices, batch))
        compiled = replay_microseconds(workload.compiled_step)
    return gemms / workload.runs_per_step, compiled / workload.runs_per_step


def measure_graph(graph: str, batch: int) -> tuple[float, float]:
    return time_workload(GRAPHS[graph](batch), batch)


def measure_model(config: dict[str, Any], batch: int, context: int) -> tuple[float, float]:
    return time_workload(decoder_workload(config, batch, context), batch)


def measure_fp8_products(config: dict[str, Any], batch: int) -> float:
    """torch._scaled_mm on inputs that are FP8 already, with a scale a tensor, and a bf16 head."""
    *layers, table = decoder_workload(config, batch, 1).matrices
    layers = [matrix.to(torch.float8_e4m3fn) for matrix in layers]
    inputs = {m.shape[1]: rand(batch, m.shape[1], std=1).to(m.dtype) for m in layers}
    one, head = torch.ones((), device="cuda"), products([table], batch)

    def step() -> None:
        for matrix in layers:
            torch._scaled_mm(inputs[matrix.shape[1]], matrix.T, one, one, out_dtype=torch.bfloat16)
        head()

    return replay_microseconds(step)


def release_memory() -> None:
    """The next case may run in another process, and needs the room."""
    torch.compiler.reset()
    gc.collect()
    torch.cuda.empty_cache()
