"""Compiles a layer graph, or a Hugging Face checkpoint, into one persistent CUDA kernel."""

from . import _core
from ._arrays import astype
from ._core import DType, Error, InputError, Logprobs, RunError, Stats, TensorInfo
from ._graph import Graph, Tensor
from ._llm import LLM
from ._message import Delta, ToolCall
from ._program import Program, compile, from_torch, load
from ._reply import Reply

__version__ = _core.version

bf16 = DType.bf16
f16 = DType.f16
f32 = DType.f32
i32 = DType.i32
fp8_e4m3 = DType.fp8_e4m3
fp8_e5m2 = DType.fp8_e5m2
fp6_e2m3 = DType.fp6_e2m3
fp6_e3m2 = DType.fp6_e3m2
fp4_e2m1 = DType.fp4_e2m1
ue8m0 = DType.ue8m0
int4 = DType.int4

__all__ = [
    "LLM",
    "DType",
    "Delta",
    "Error",
    "Graph",
    "InputError",
    "Logprobs",
    "Program",
    "Reply",
    "RunError",
    "Stats",
    "Tensor",
    "TensorInfo",
    "ToolCall",
    "astype",
    "bf16",
    "compile",
    "f16",
    "f32",
    "fp4_e2m1",
    "fp6_e2m3",
    "fp6_e3m2",
    "fp8_e4m3",
    "fp8_e5m2",
    "from_torch",
    "i32",
    "int4",
    "load",
    "ue8m0",
]
