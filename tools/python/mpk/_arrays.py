"""What differs between NumPy, PyTorch and CuPy. The last two are used only if they are loaded."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from . import _core
from ._core import DType, InputError, TensorInfo

Array: TypeAlias = Any

# PyTorch has the same names, for those that it has.
_NAMES = {
    DType.bf16: "bfloat16",
    DType.f16: "float16",
    DType.f32: "float32",
    DType.i32: "int32",
    DType.fp8_e4m3: "float8_e4m3fn",
    DType.fp8_e5m2: "float8_e5m2",
    DType.fp6_e2m3: "float6_e2m3fn",
    DType.fp6_e3m2: "float6_e3m2fn",
    DType.fp4_e2m1: "float4_e2m1fn",
    DType.ue8m0: "float8_e8m0fnu",
    DType.int4: "int4",
}
_NUMPY = {dtype: np.dtype(getattr(ml_dtypes, name, name)) for dtype, name in _NAMES.items()}
_EXTENDED = {_NUMPY[dtype]: dtype for dtype, name in _NAMES.items() if hasattr(ml_dtypes, name)}
_PACKED_BITS = {DType.fp6_e2m3: 6, DType.fp6_e3m2: 6, DType.fp4_e2m1: 4, DType.int4: 4}


@dataclass(frozen=True, eq=False)
class Library:
    """A library's arrays on one device. Its members are on the path of every call."""

    export: Callable[[Array], object]
    stream: Callable[[], int]
    allocator: Callable[[TensorInfo], Callable[[], Array]]
    to_float32: Callable[[Array], Array]
    staged: bool = False


def _export_bits(array: Array, export: Callable[[Array], object]) -> object:
    """DLPack does not carry the types of ml_dtypes, so they travel as integers."""
    dtype = _EXTENDED.get(array.dtype)
    return export(array) if dtype is None else (export(array.view(f"u{array.itemsize}")), dtype)


def _packed_shape(tensor: TensorInfo) -> tuple[int, ...]:
    return (*tensor.shape[:-1], (tensor.shape[-1] * _PACKED_BITS[tensor.dtype] + 7) // 8)


def _expect(kind: type, array: Array) -> Array:
    if not isinstance(array, kind):
        raise TypeError("the arrays of a call must come from one library")
    return array


def _numpy() -> Library:
    return Library(
        export=lambda array: _export_bits(_expect(np.ndarray, array), np.asarray),
        stream=lambda: 0,
        allocator=lambda tensor: partial(np.empty, tensor.shape, _NUMPY[tensor.dtype]),
        to_float32=lambda array: array.astype(np.float32, copy=False),
        staged=True,
    )


def _torch(gpu: int) -> Library:
    import torch

    device = torch.device("cpu") if gpu < 0 else torch.device("cuda", gpu)

    def allocator(tensor: TensorInfo) -> Callable[[], Array]:
        if tensor.dtype in _PACKED_BITS:
            return partial(torch.empty, *_packed_shape(tensor), dtype=torch.uint8, device=device)
        dtype = getattr(torch, _NAMES[tensor.dtype])
        return partial(torch.empty, *tensor.shape, dtype=dtype, device=device)

    # Tensor.__dlpack__ and torch.cuda.current_stream are Python, and each costs more than a launch.
    on_gpu = gpu >= 0 and torch.cuda.is_available()
    return Library(
        export=torch.utils.dlpack.to_dlpack,
        stream=partial(torch._C._cuda_getCurrentRawStream, gpu) if on_gpu else lambda: 0,
        allocator=allocator,
        to_float32=lambda array: array.detach().cpu().float().numpy(),
    )


def _cupy() -> Library:
    import cupy

    def allocator(tensor: TensorInfo) -> Callable[[], Array]:
        if tensor.dtype in _PACKED_BITS:
            return partial(cupy.empty, _packed_shape(tensor), np.uint8)
        return partial(cupy.empty, tensor.shape, _NUMPY[tensor.dtype])

    def export(array: Array) -> object:
        return array.__dlpack__(stream=-1)  # The run is on the array's own stream.

    return Library(
        export=lambda array: _export_bits(_expect(cupy.ndarray, array), export),
        stream=lambda: cupy.cuda.get_current_stream().ptr,
        allocator=allocator,
        to_float32=lambda array: array.get().astype(np.float32, copy=False),
    )


@cache
def _find(kind: type, gpu: int) -> Library | None:
    if issubclass(kind, np.ndarray):
        return _numpy()
    if issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ())):
        return _torch(gpu)
    if issubclass(kind, getattr(sys.modules.get("cupy"), "ndarray", ())):
        return _cupy()
    return None


def library_of(array: Array, gpu: int, what: str) -> Library:
    kind: type = type(array)
    library = _find(kind, gpu)
    if library is None:
        raise InputError(f"{what} is a {kind.__name__}, but must be a NumPy, PyTorch or CuPy array")
    return library


def is_other_float(array: Array, dtype: DType) -> bool:
    """Whether both are floats of 16 bits or more, and of different types."""
    floats = {"float64", *(_NAMES[each] for each in (DType.bf16, DType.f16, DType.f32))}
    own = str(getattr(array, "dtype", "")).removeprefix("torch.")
    return own != _NAMES[dtype] and {own, _NAMES[dtype]} <= floats


def to_host(array: Array) -> Array:
    """A PyTorch or CuPy array from the GPU, and any other as it is."""
    if type(array).__module__ == "cupy":
        return array.get()
    return array.cpu() if hasattr(array, "cpu") else array


def astype(array: Array, dtype: DType) -> NDArray[Any]:
    """A NumPy copy in a float type, rounded as the kernel rounds. Narrow types saturate."""
    if dtype not in _NUMPY or dtype is DType.i32:
        raise InputError(f"astype converts to one of mpk's float types, not to {dtype}")
    values = np.asarray(library_of(array, -1, "the array").to_float32(array), order="C")
    result = np.zeros(values.shape, _NUMPY[dtype])
    _core.encode(values.reshape(-1), dtype, result.reshape(-1).view(np.uint8))
    return result
