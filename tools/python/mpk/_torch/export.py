"""Has torch.export turn a module into the ops that mpk knows."""

from functools import cache
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .._core import InputError
from .ops import OPS
from .ops.views import VIEWS
from .tracing import Function, Repairs, plain_paths, without_assignments

# PyTorch has decompositions for these, but does not use them unless it is asked.
ALSO_DECOMPOSED = (
    *("_native_batch_norm_legit", "_native_batch_norm_legit_no_training", "native_group_norm"),
    *("_native_batch_norm_legit_functional", "native_layer_norm", "_fused_rms_norm"),
    *("elu", "leaky_relu", "_thnn_fused_lstm_cell", "_adaptive_avg_pool2d"),
    *("upsample_nearest1d", "upsample_nearest2d", "upsample_linear1d", "upsample_bilinear2d"),
    *("bucketize", "grid_sampler_2d", "linalg_vector_norm"),
)
# PyTorch would take these apart, but mpk does better with each as it is.
WHOLE = ("layer_norm", "linear", "one_hot", "scaled_dot_product_attention")
# These have other arguments than their op's other overloads, and decompose into those.
OTHER_OVERLOADS = {"max.other", "min.other", "var.default", "var.dim", "where.default"}
BATCH_HINT = "with max_batch it must work for any batch, so write x.shape[0] for len(x). "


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
    if any(map(torch.nn.parameter.is_lazy, module.parameters())):
        raise InputError("the module is lazy, and has no weights yet: call it once first")
    mode = torch.inference_mode(any(each.is_inference() for each in module.parameters()))
    with mode, torch.no_grad(), plain_paths(), without_assignments(module):
        (args, kwargs), shapes = examples((args, kwargs), batch)
        try:
            with Repairs():
                program = torch.export.export(
                    module, args, kwargs, dynamic_shapes=shapes, strict=False
                )
            return program.run_decompositions(decompositions())
        except Exception as error:
            hint = BATCH_HINT if "Constraints violated (batch)" in str(error) else ""
            raise InputError(f"torch.export cannot trace the module: {hint}{error}") from error
