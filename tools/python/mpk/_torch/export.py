"""Has torch.export turn a module into the ops that mpk knows."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .._core import InputError
from .ops import OPS
from .ops.views import VIEWS

# PyTorch has decompositions for these, but does not use them unless it is asked.
ALSO_DECOMPOSED = (
    *("_native_batch_norm_legit", "_native_batch_norm_legit_no_training", "native_group_norm"),
    *("_native_batch_norm_legit_functional", "native_layer_norm", "_fused_rms_norm"),
    *("elu", "leaky_relu", "_thnn_fused_lstm_cell", "_adaptive_avg_pool2d"),
    *("upsample_nearest1d", "upsample_nearest2d", "upsample_linear1d", "upsample_bilinear2d"),
)
# PyTorch would take these apart, but mpk does better with each as it is.
WHOLE = ("layer_norm", "linear", "one_hot", "scaled_dot_product_attention")
# These have other arguments than their op's other overloads, and decompose into those.
OTHER_OVERLOADS = {"max.other", "min.other", "var.default", "var.dim", "where.default"}


def name_of(target: Any) -> str:
    """Of one of PyTorch's own ops, without its overload. Anything else has none."""
    is_own = getattr(target, "namespace", "") == "aten"
    return str(target.__name__).partition(".")[0] if is_own else ""


@cache
def decompositions() -> dict[Any, Any]:
    table = dict(torch.export.default_decompositions().materialize())
    table |= torch._decomp.get_decompositions([getattr(torch.ops.aten, n) for n in ALSO_DECOMPOSED])
    composite = torch._C.DispatchKey.CompositeImplicitAutograd

    def is_kept(target: Any) -> bool:
        name = name_of(target)
        is_simple = not target.has_kernel_for_dispatch_key(composite)
        is_mine = (name in OPS or name in VIEWS) and target.__name__ not in OTHER_OVERLOADS
        return name in WHOLE or (is_mine and is_simple)

    return {target: way for target, way in table.items() if not is_kept(target)}


class Function(torch.nn.Module):  # type: ignore[misc]
    """torch.export takes only modules."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function
        # Otherwise PyTorch records only the lines of functions that are called `forward`.
        getattr(torch.fx.proxy, "_register_stack_trace_anchor", id)(function)

    def forward(self, *inputs: Any, **named: Any) -> Any:
        return self.function(*inputs, **named)


@contextmanager
def without_fast_paths() -> Iterator[None]:
    """Those run a whole transformer layer as one op."""
    enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(enabled)


@contextmanager
def without_assignments() -> Iterator[None]:
    """torch.export drops an assignment to a plain attribute, and only warns of it."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "The tensor attribute")
        yield
    for each in caught:
        found = re.match(r"The tensor attributes? (.*) \w+ assigned", str(each.message))
        if found is None:
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
        # A recurrent layer lists its parameters there on each call.
        elif names := [name for name in found[1].split(", ") if "._flat_weights[" not in name]:
            raise InputError(
                f"the module assigns {', '.join(sorted(names))}, but only a buffer lasts from "
                "call to call: use register_buffer"
            )


def examples(arguments: Any, batch: int) -> tuple[Any, Any]:
    """Copies at the largest batch, and their dynamic sizes.

    torch.export would take a tensor that is given twice for one input.
    """
    tensors = [x for x in pytree.tree_leaves(arguments) if isinstance(x, torch.Tensor)]
    if batch > 1 and not (tensors and tensors[0].dim() and len(tensors[0])):
        raise InputError("with max_batch, the first input's first size must be the batch")
    shapes = torch.export.ShapesCollection() if batch > 1 else None
    symbol = torch.export.Dim("batch", max=max(batch, 2))

    def copy(x: Any) -> Any:
        if shapes is None or x.shape[:1] != tensors[0].shape[:1]:
            return x.detach().clone(memory_format=torch.contiguous_format)
        x = x.new_zeros(batch, *x.shape[1:])
        shapes[x] = {0: symbol}
        return x

    return pytree.tree_map_only(torch.Tensor, copy, arguments), shapes


def export(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], batch: int) -> Any:
    if not callable(module):
        raise InputError(f"from_torch takes a module or a function, not a {type(module).__name__}")
    module = module if isinstance(module, torch.nn.Module) else Function(module)
    mode = torch.inference_mode(any(each.is_inference() for each in module.parameters()))
    with mode, torch.no_grad(), without_fast_paths(), without_assignments():
        (args, kwargs), shapes = examples((args, kwargs), batch)
        try:
            program = torch.export.export(module, args, kwargs, dynamic_shapes=shapes, strict=False)
            return program.run_decompositions(decompositions())
        except Exception as error:
            raise InputError(f"torch.export cannot trace the module: {error}") from error
