"""Refuses the uses of an op whose result would differ from PyTorch's."""

from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils import _pytree as pytree

from .export import name_of
from .graph import Unsupported, Value
from .ops.views import is_known

# Integers are computed as f32.
LARGEST_INTEGER = 2**24
SHORT_INTEGERS = (torch.int8, torch.uint8, torch.int16)
ARITHMETIC = ("abs", "add", "sub", "mul", "neg", "pow", "sum", "prod", "cumsum", "_to_copy", "copy")
# The arguments that may follow the size of the batch.
SIZES = ("size", "shape", "stride", "end", "repeats")
# Along the batch, these would make a constant's first items depend on its last ones.
NOT_CAUSAL = ("cat", "flip", "roll", "sort", "_softmax", "_log_softmax")
SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)


def has_large_integers(value: Value) -> bool:
    if not isinstance(value, torch.Tensor):
        return isinstance(value, int) and abs(value) > LARGEST_INTEGER
    if value.dtype not in (torch.int32, torch.int64) or not value.numel():
        return False
    return bool(value.min() < -LARGEST_INTEGER or value.max() > LARGEST_INTEGER)


def check_integers(name: str, result: Any, operands: list[Value]) -> None:
    if result in SHORT_INTEGERS and name in ARITHMETIC:
        raise Unsupported(f"its {result} result could wrap around")
    if result.is_floating_point or name == "slice_scatter":
        return
    has_floats = any(not is_known(each) and each.dtype.is_floating_point for each in operands)
    if not has_floats and any(map(has_large_integers, operands)):
        raise Unsupported(f"it has an integer past {LARGEST_INTEGER}")


def batch_dims(node: Any) -> list[int]:
    """The sizes of a node's first result that follow the batch."""
    values = pytree.tree_leaves(node.meta.get("val")) if isinstance(node, torch.fx.Node) else []
    shape = getattr(values[0], "shape", values[:1]) if values else ()
    return [
        dim
        for dim, size in enumerate(shape)
        if isinstance(size, SYMBOLS) and not free_unbacked_symbols(size)
    ]


def check_use_of_batch(node: Any, is_constant: bool) -> None:
    """The graph is made for the largest batch, so no value may depend on that size."""
    name, own = name_of(node.target), batch_dims(node)
    fields = (argument.name for argument in node.target._schema.arguments)
    arguments = dict(zip(fields, node.args, strict=False)) | node.kwargs
    for field, argument in arguments.items():
        for each in filter(batch_dims, pytree.tree_leaves(argument)):
            if isinstance(each.meta["val"], SYMBOLS):
                if field not in SIZES and not name.startswith(("_assert", "sym_")):
                    raise Unsupported("its values depend on the size of the batch")
            elif not own:
                raise Unsupported("it mixes the items of the batch")
    if len(own) > 1:
        raise Unsupported("it mixes the items of the batch")
    if own and is_constant and name in NOT_CAUSAL:
        along = pytree.tree_leaves(arguments.get("dim", arguments.get("dims", 0))) or own
        rank = pytree.tree_leaves(node.meta["val"])[0].dim()
        if own[0] in [dim % rank for dim in along]:
            raise Unsupported("it mixes the items of the batch")
